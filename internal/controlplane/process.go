package controlplane

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

var errPortTaken = errors.New("a port was taken")

// A workspace is a temporary folder and the programs that run in it. Neither
// outlives this process, even after a panic or SIGKILL, because two guards clean up.
type workspace struct {
	dir string
	// killer leads the programs' process group, and kills that group when this process ends.
	killer *guard
	// sweeper removes dir. The programs hold its pipe too, so it runs only when
	// nothing is left that could write to dir.
	sweeper *guard
}

func newWorkspace() (*workspace, error) {
	dir, err := os.MkdirTemp("", "kube-controlplane-")
	if err != nil {
		return nil, err
	}
	return &workspace{dir: dir, killer: startGuard(`kill -9 -$$`), sweeper: startGuard(`command -p rm -rf -- "$1"`, dir)}, nil
}

// remove deletes the folder. The caller has killed the programs.
func (w *workspace) remove() {
	w.killer.run()
	w.sweeper.run()
	_ = os.RemoveAll(w.dir) // for a system without guards
}

type process struct {
	cmd    *exec.Cmd
	log    string // the path of its output
	exited chan struct{}
}

func (w *workspace) start(program string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command(program, args...), log: filepath.Join(w.dir, filepath.Base(program)+".log"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = w.dir, log, log
	if w.killer != nil && w.sweeper != nil {
		p.cmd.SysProcAttr, p.cmd.ExtraFiles = inProcessGroup(w.killer.cmd.Process.Pid), []*os.File{w.sweeper.pipe}
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

func (p *process) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// failure describes what went wrong, with the end of the program's log.
func (p *process) failure(what string) error {
	log, _ := os.ReadFile(p.log)
	tail := string(log[max(0, len(log)-2000):])
	err := fmt.Errorf("%s %s; its log ends:\n%s", p.cmd.Path, what, tail)
	if strings.Contains(tail, "address already in use") {
		return errors.Join(errPortTaken, err)
	}
	return err
}

// A guard is a shell that runs a script once every holder of its pipe has closed
// the pipe or died. It has a process group of its own, so that a signal to our
// group does not reach it.
type guard struct {
	cmd  *exec.Cmd
	pipe *os.File // the end for writing
}

// startGuard returns nil on a system without /bin/sh or process groups.
func startGuard(script string, args ...string) *guard {
	cmd := exec.Command("/bin/sh", append([]string{"-c", `trap "" INT TERM HUP; read -r line; ` + script, "guard"}, args...)...)
	cmd.SysProcAttr = inProcessGroup(0)
	if cmd.SysProcAttr == nil {
		return nil
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil
	}
	defer func() { _ = r.Close() }()
	// go test waits for every holder of a test binary's output. So by holding
	// stderr, the guard makes sure that it has cleaned up before go test returns.
	cmd.Stdin, cmd.Stderr = r, os.Stderr
	if cmd.Start() != nil {
		_ = w.Close()
		return nil
	}
	return &guard{cmd, w}
}

// run closes our end of the pipe, and waits for the script.
func (g *guard) run() {
	if g != nil {
		_ = g.pipe.Close()
		_ = g.cmd.Wait()
	}
}
