// Package kubetest gives a test a real Kubernetes control plane, as
// net/http/httptest gives it an HTTP server. It needs no TestMain.
//
//	func TestGreeting(t *testing.T) {
//		t.Parallel()
//		c := kubetest.Client(t)
//		kubetest.Apply(t, c, "crd.yaml")
//		kubetest.CheckType[greeting](t, c, greetingKind)
//		...
//	}
//
// [Client] and [Config] use one server for the whole test binary, and give each
// call a new namespace. Cluster-scoped objects, such as CRDs, are shared by all
// the tests. [Start] gives a test a server of its own, which can also run
// Kubernetes' controllers. There are no nodes, so pods never start.
//
// The servers listen on loopback, and your kubeconfig is never read. With
// go test -short, a test that asks for a server is skipped.
//
// # Where the programs come from
//
// etcd and kube-apiserver are taken from the folder $KUBEBUILDER_ASSETS if that
// is set, and else from PATH. If they are not on PATH they are fetched once, into
// kube-controlplane in [os.UserCacheDir]: from conda-forge with micromamba, mamba
// or conda, or else with setup-envtest. A line on standard error says what is
// fetched. Later runs need no network. If no way works, the test fails and says why.
//
// # Cleaning up
//
// On Linux and macOS, the servers and their files go away however the test binary
// ends, also by a panic, a timeout or SIGKILL. Other systems clean up only the
// servers of [Start], and only when their test ends.
package kubetest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
)

// manager is the field manager of what this package applies.
const manager = "kubetest"

// Config returns the administrator of the shared server, in a new namespace. The
// first call starts the server, which takes a few seconds.
func Config(t testing.TB) *kube.Config {
	t.Helper()
	return adminConfig(t, controlplane.Shared(t))
}

// Client returns a client for a new [Config].
func Client(t testing.TB) *kube.Client {
	t.Helper()
	return Connect(t, Config(t))
}

// Connect returns a client for config, which is closed when the test ends.
func Connect(t testing.TB, config *kube.Config) *kube.Client {
	t.Helper()
	c, err := kube.NewClient(config)
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

// Kubeconfig writes the Server, CAData, Token and Namespace of config to a
// temporary file, and returns the path. Give it to a program under test, or to
// kubectl, as $KUBECONFIG.
func Kubeconfig(t testing.TB, config *kube.Config) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, os.WriteFile(path, controlplane.Kubeconfig(config.Server, config.CAData, config.Token, config.Namespace), 0o600))
	return path
}

func adminConfig(t testing.TB, p *controlplane.Plane) *kube.Config {
	t.Helper()
	namespace, err := p.NewNamespace(t.Context())
	check(t, err)
	return &kube.Config{Server: p.URL, CAData: slices.Clone(p.CA.PEM), Token: p.AdminToken, Namespace: namespace}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("kubetest: %v", err)
	}
}

// waitFor calls ready until it returns nil. After a minute it fails the test with
// the last error.
func waitFor(t testing.TB, ready func() error) {
	t.Helper()
	ticks, deadline := time.Tick(10*time.Millisecond), time.Now().Add(time.Minute)
	for err := ready(); err != nil; err = ready() {
		if (<-ticks).After(deadline) {
			t.Fatalf("kubetest: gave up waiting: %v", err)
		}
	}
}
