package kube

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestHomeFolderOnWindows(t *testing.T) {
	root := t.TempDir()
	t.Setenv("HOME", filepath.Join(root, "home"))
	t.Setenv("HOMEDRIVE", root)
	t.Setenv("HOMEPATH", string(filepath.Separator)+"drive")
	t.Setenv("USERPROFILE", filepath.Join(root, "profile"))
	for _, home := range []string{"profile", "drive", "home"} { // each wins over those before it
		want := filepath.Join(root, home, ".kube")
		if err := errors.Join(os.MkdirAll(want, 0o700), os.WriteFile(filepath.Join(want, "config"), nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		if got, err := kubeFolder("windows"); got != want || err != nil {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
	}
}
