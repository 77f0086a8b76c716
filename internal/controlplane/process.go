package controlplane

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

var errPortTaken = errors.New("a port was taken")

type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func startProcess(dir, logName, program string, args ...string) (*process, error) {
	p := &process{cmd: exec.Command(program, args...), log: filepath.Join(dir, logName), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = dir, log, log
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	killer := startGuard(`kill -9 "$1"`, strconv.Itoa(p.cmd.Process.Pid))
	go func() {
		_ = p.cmd.Wait()
		killer.dismiss()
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

// A guard is a shell that cleans up if this process dies without doing so, even
// by SIGKILL or a panic: it runs its script when our end of a pipe closes.
type guard struct {
	cmd  *exec.Cmd
	pipe io.Closer
}

// startGuard returns nil where there is no sh, which leaves cleaning up to Stop.
func startGuard(script, arg string) *guard {
	cmd := exec.Command("/bin/sh", "-c", `trap "" INT TERM HUP; read -r line; `+script, "guard", arg)
	pipe, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return nil
	}
	return &guard{cmd, pipe}
}

func (g *guard) dismiss() {
	if g != nil {
		_ = g.cmd.Process.Kill()
		_ = g.cmd.Wait()
		_ = g.pipe.Close()
	}
}
