//go:build !linux && !darwin

package controlplane

// lock cannot exclude other processes here: fetch once, with the quickstart,
// before running tests side by side.
func lock(string) (unlock func(), err error) { return func() {}, nil }
