//go:build !linux && !darwin

package controlplane

import "syscall"

// lock cannot exclude other processes on this system. Let one package's tests
// fetch the programs before you run several packages at once.
func lock(string) (unlock func(), err error) { return func() {}, nil }

// inProcessGroup returns nil, so this system has no guards.
func inProcessGroup(int) *syscall.SysProcAttr { return nil }
