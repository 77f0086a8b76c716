package controlplane

import (
	"context"
	"os"
	"sync"
	"testing"
)

// shared is the one control plane that the tests of a binary share.
var shared struct {
	once  sync.Once
	plane *Plane
	err   error
}

// Shared returns the test binary's control plane, and starts it on the first call.
// Nobody has to stop it, since its guards clean up when the binary ends.
func Shared(t testing.TB) *Plane {
	t.Helper()
	skipIfShort(t)
	shared.once.Do(func() { shared.plane, shared.err = Start(context.Background(), os.Stderr, Options{}) })
	if shared.err != nil {
		t.Fatal(shared.err)
	}
	return shared.plane
}

// StopShared stops the shared control plane, if there is one. Call it only after
// the last test.
func StopShared() {
	if shared.plane != nil {
		shared.plane.Stop()
	}
}

// ForTest returns a new control plane, which stops when the test ends.
func ForTest(t testing.TB, opts Options) *Plane {
	t.Helper()
	skipIfShort(t)
	p, err := Start(t.Context(), os.Stderr, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Stop)
	return p
}

func skipIfShort(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a real server, which -short leaves out")
	}
}
