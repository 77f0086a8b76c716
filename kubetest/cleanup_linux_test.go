package kubetest_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// child returns this test binary, set to run only the calling test with
// $KUBETEST_CHILD set, and with tmp as its working and temporary folder.
func child(t *testing.T, tmp string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), testkit.Must(os.Executable())(t), append(args, "-test.run=^"+t.Name()+"$")...)
	cmd.Dir, cmd.Env = tmp, append(os.Environ(), "KUBETEST_CHILD=1", "TMPDIR="+tmp)
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, testkit.WaitLimit
	return cmd
}

func isChild() bool { return os.Getenv("KUBETEST_CHILD") != "" }

// descendants returns the command lines of the processes that work in tmp or
// below it, which are the child and all that it started.
func descendants(tmp string) (commands []string) {
	paths, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range paths {
		// A process that has ended meanwhile has no working directory and no command line.
		dir, _ := os.Readlink(path + "/cwd")
		command, _ := os.ReadFile(path + "/cmdline")
		if strings.HasPrefix(dir, tmp) && len(command) > 0 {
			commands = append(commands, strings.ReplaceAll(string(command), "\x00", " "))
		}
	}
	return commands
}

func TestNothingIsLeft(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a real server, which -short leaves out")
	}
	// serving starts the shared server, and tells the parent if descendants finds it.
	serving := func(t *testing.T) {
		kubetest.Client(t)
		if strings.Contains(fmt.Sprint(descendants(os.TempDir())), "kube-apiserver") {
			fmt.Println("serving")
		}
	}
	for _, c := range []struct {
		name, output string
		args         []string
		child        func(*testing.T)
	}{
		{name: "exit", output: "serving\nPASS", child: serving},
		{name: "panic", output: "panic: on purpose", child: func(t *testing.T) {
			kubetest.Start(t, &kubetest.Options{Controllers: true})
			go panic("on purpose") // outside the test's goroutine, so that no Cleanup runs
			select {}
		}},
		// The timeout mostly comes while the server is still starting.
		{name: "timeout", output: "test timed out", args: []string{"-test.timeout=2s"}, child: func(t *testing.T) {
			serving(t)
			select {}
		}},
		{name: "SIGKILL", output: "serving", child: func(t *testing.T) {
			serving(t)
			testkit.Check(t, syscall.Kill(-os.Getpid(), syscall.SIGKILL)) // the whole group, which the child leads
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if isChild() {
				c.child(t)
				return
			}
			t.Parallel()
			tmp := t.TempDir()
			// Like go test, CombinedOutput waits for everyone who holds the child's output.
			out, err := child(t, tmp, c.args...).CombinedOutput()
			if !strings.Contains(string(out), c.output) || errors.Is(err, exec.ErrWaitDelay) {
				t.Errorf("got %v and this output, want %q in it:\n%s", err, c.output, out)
			}
			if files := testkit.Must(os.ReadDir(tmp))(t); len(files) > 0 {
				t.Errorf("got the files %v, want none", files)
			}
			if left := descendants(tmp); len(left) > 0 {
				t.Errorf("got the processes %q, want none", left)
			}
		})
	}
}

func TestShortNeedsNoServer(t *testing.T) {
	if isChild() {
		kubetest.Client(t)
		return
	}
	t.Parallel()
	empty := t.TempDir()
	for flag, want := range map[string]string{"-test.short": "--- SKIP", "-test.short=false": "$KUBEBUILDER_ASSETS: "} {
		cmd := child(t, empty, "-test.v", flag)
		cmd.Env = append(cmd.Env, "KUBEBUILDER_ASSETS="+empty)
		if out, _ := cmd.CombinedOutput(); !strings.Contains(string(out), want) {
			t.Errorf("with %s and no programs: got this output, want %q in it:\n%s", flag, want, out)
		}
	}
}
