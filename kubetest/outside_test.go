//go:build linux || darwin

package kubetest_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube/kube/internal/testkit"
)

// A module outside this one cannot import internal packages, so this shows that
// the public API is enough to test a real operator. All its tests must compile there.
// One of them runs, since the others would only repeat what they prove in this module.
func TestOperatorExampleWorksInAnotherModule(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a real server, which -short leaves out")
	}
	t.Parallel()
	dir, tmp := t.TempDir(), t.TempDir()
	testkit.Check(t, os.CopyFS(dir, os.DirFS("../examples/operator")))
	goMod := fmt.Appendf(nil, "module example.com/operator\ngo 1.25\nrequire %s v0.0.0\nreplace %[1]s => %q\n",
		"github.com/kube/kube", testkit.Must(filepath.Abs(".."))(t))
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "go.mod"), goMod, 0o600))
	cmd := exec.Command("go", "test", "-count=1", "-v", "-run=^TestTypes$", ".")
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off", "GOFLAGS=-buildvcs=false", "TMPDIR="+tmp)
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS") || strings.Contains(string(out), "--- SKIP") {
		t.Errorf("got %v and this output, want the test to pass:\n%s", err, out)
	}
	if files := testkit.Must(os.ReadDir(tmp))(t); len(files) > 0 {
		t.Errorf("got the temporary files %v after go test, want none", files)
	}
}
