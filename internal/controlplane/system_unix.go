//go:build linux || darwin

package controlplane

import (
	"os"
	"syscall"
)

// lock waits for a lock that the system releases if this process dies.
func lock(path string) (unlock func(), err error) {
	f, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = f.Close() }
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// inProcessGroup starts a process in the group with that id, or in a new one for 0.
func inProcessGroup(id int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: id}
}
