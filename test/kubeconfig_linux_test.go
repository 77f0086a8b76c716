package kube_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/kube/kube"
)

// loadConfigWithoutRoot returns the error of LoadConfig for a user whom file permissions bind.
func loadConfigWithoutRoot(t *testing.T) error {
	if os.Geteuid() == 0 {
		runtime.LockOSThread() // Setfsuid affects only this thread
		defer runtime.UnlockOSThread()
		check(t, syscall.Setfsuid(65532))
		defer func() { check(t, syscall.Setfsuid(0)) }()
	}
	return errOf(kube.LoadConfig())
}

// Many images set HOME=/root, and their pods run as another user.
func TestHomeThatCannotBeEnteredHasNoKubeconfig(t *testing.T) {
	home := t.TempDir()
	path := writeFile(t, filepath.Join(home, ".kube", "config"), kubeconfigWith("server: 'https://home'", ""))
	t.Setenv("HOME", home)
	t.Setenv("KUBECONFIG", "")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	check(t, os.Chmod(home, 0))
	fails(t, loadConfigWithoutRoot(t), nil, "no kubeconfig", "permission denied", "no service account")

	// A kubeconfig that exists but cannot be read may be for another cluster, so it is an error.
	for _, dir := range []string{filepath.Dir(home), home, filepath.Dir(path)} {
		check(t, os.Chmod(dir, 0o755))
	}
	check(t, os.Chmod(path, 0))
	fails(t, loadConfigWithoutRoot(t), fs.ErrPermission, path)

	t.Setenv("HOME", os.DevNull)
	fails(t, loadConfigWithoutRoot(t), nil, "no kubeconfig", "not a directory", "no service account")
}
