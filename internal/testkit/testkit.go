// Package testkit adds to kubetest what only this repository's tests need: the
// control plane behind a server, relays and canned responses that inject faults,
// fixtures, assertions, a check for leaked goroutines, and helpers that wait.
package testkit

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
)

// WaitLimit is how long a test waits for what should happen at once.
const WaitLimit = 90 * time.Second

// Main runs the tests away from the user's kubeconfig, stops the
// shared control plane, and fails if a goroutine is left.
func Main(m *testing.M) {
	_ = os.Setenv("KUBECONFIG", filepath.Join(os.TempDir(), "no-kubeconfig-"+rand.Text()))
	_ = os.Unsetenv("KUBERNETES_SERVICE_HOST")
	code := m.Run()
	controlplane.StopShared()
	if code == 0 && flag.Lookup("test.fuzz").Value.String() == "" && !poll(10*time.Second, func() bool { return leaked() == "" }) {
		fmt.Printf("FAIL: goroutines are left:\n%s\n", leaked())
		code = 1
	}
	os.Exit(code)
}

func leaked() string {
	buf := make([]byte, 8<<20)
	var left []string
	for _, stack := range strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")[1:] { // the first is this goroutine
		if !strings.Contains(stack, "os/signal.") {
			left = append(left, stack)
		}
	}
	return strings.Join(left, "\n\n")
}

// SeedFlag adds the flag -seed, and returns a function that gives numbered streams
// of random numbers for that seed.
func SeedFlag() func(stream int) *mathrand.Rand {
	seed := flag.Uint64("seed", 1, "the seed of the fault and property tests")
	return func(stream int) *mathrand.Rand { return mathrand.New(mathrand.NewPCG(*seed, uint64(stream))) }
}

// Root returns the folder of the library's source: the nearest one with a LICENSE,
// from the test's own folder upward.
func Root(t testing.TB) string {
	t.Helper()
	for dir := Must(os.Getwd())(t); ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "LICENSE")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatal("the test runs outside the repository")
		}
	}
}

// Plane returns the control plane behind [kubetest.Config] and [kubetest.Client].
func Plane(t testing.TB) *controlplane.Plane {
	t.Helper()
	return controlplane.Shared(t)
}

// OwnPlane is [kubetest.Start] for a test that needs the control plane itself, to
// wipe or compact it or to put a relay before it.
func OwnPlane(t testing.TB, flags ...string) *controlplane.Plane {
	t.Helper()
	return controlplane.ForTest(t, controlplane.Options{Flags: flags})
}

// Config is [kubetest.Config] for any control plane.
func Config(t testing.TB, p *controlplane.Plane) *kube.Config {
	t.Helper()
	return &kube.Config{Server: p.URL, CAData: p.CA.PEM, Token: p.AdminToken, Namespace: Must(p.NewNamespace(t.Context()))(t)}
}

// NeedKubernetes skips the test, and says why, if the server is older than 1.minor.
func NeedKubernetes(t testing.TB, c *kube.Client, minor int, why string) {
	t.Helper()
	version := Must(c.ServerVersion(t.Context()))(t)
	if Must(strconv.Atoi(strings.TrimSuffix(version.Minor, "+")))(t) < minor {
		t.Skipf("needs Kubernetes 1.%d for %s, and the server is %s", minor, why, version.GitVersion)
	}
}

// Kubectl returns the path of kubectl, which it fetches if the machine has none.
// Like a test that needs a server, the caller is skipped under -short.
func Kubectl(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("needs kubectl, which -short leaves out")
	}
	return Must(controlplane.Kubectl(t.Context(), os.Stderr))(t)
}

// Relay returns a relay to the plane, and a copy of config that goes through it.
func Relay(t testing.TB, p *controlplane.Plane, config *kube.Config, http2 bool) (*controlplane.Relay, *kube.Config) {
	relay, relayed := p.NewRelay(http2), *config
	t.Cleanup(relay.Close)
	relayed.Server = relay.URL
	return relay, &relayed
}

// Account creates a service account in the client's namespace, and returns a token for it.
func Account(t testing.TB, c *kube.Client, name string) string {
	t.Helper()
	accounts := kube.For[kube.Object](c, kube.ServiceAccounts).WithName(name)
	_, err := accounts.Apply(t.Context(), "test", kube.Object{})
	Check(t, err)
	request, err := accounts.Subresource("token").Create(t.Context(), kube.Object{})
	Check(t, err)
	return request.GetString("status", "token")
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must returns a function that gives v, or ends its test if there is an error.
// It takes two steps because Go passes a call's results only on their own: Must(f())(t).
func Must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return v
	}
}

// Eventually waits until a condition is true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	Within(t, WaitLimit, what, done)
}

// Within is Eventually with a limit of the caller's.
func Within(t testing.TB, limit time.Duration, what string, done func() bool) {
	t.Helper()
	if !poll(limit, done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func poll(timeout time.Duration, done func() bool) bool {
	ticks, end := time.Tick(10*time.Millisecond), time.Now().Add(timeout)
	for !done() {
		if (<-ticks).After(end) {
			return false
		}
	}
	return true
}

// Receive waits for a value.
func Receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(WaitLimit):
		t.Fatal("gave up waiting on a channel")
		panic("unreachable")
	}
}

// Go runs a blocking call until the test ends or stop is called. The function stop
// returns the call's result.
func Go(t testing.TB, run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- run(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	t.Cleanup(func() { _ = stop() })
	return stop
}
