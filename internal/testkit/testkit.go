// Package testkit gives this repository's tests a real control plane.
package testkit

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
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

var shared struct {
	once  sync.Once
	plane *controlplane.Plane
	err   error
}

// Main runs the tests away from the user's kubeconfig, stops the
// shared control plane, and fails if a goroutine is left.
func Main(m *testing.M) {
	_ = os.Setenv("KUBECONFIG", filepath.Join(os.TempDir(), "no-kubeconfig-"+rand.Text()))
	_ = os.Unsetenv("KUBERNETES_SERVICE_HOST")
	code := m.Run()
	if shared.plane != nil {
		shared.plane.Stop()
	}
	if code == 0 && flag.Lookup("test.fuzz").Value.String() == "" && !poll(10*time.Second, func() bool { return leaked() == "" }) {
		fmt.Printf("FAIL: goroutines are left:\n%s\n", leaked())
		code = 1
	}
	os.Exit(code)
}

func leaked() string {
	buf := make([]byte, 8<<20)
	var left []string
	for _, stack := range strings.Split(string(buf[:runtime.Stack(buf, true)]), "\n\n")[1:] { // the first is ours
		if !strings.Contains(stack, "os/signal.") {
			left = append(left, stack)
		}
	}
	return strings.Join(left, "\n\n")
}

func needServer(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("needs a real server, which -short leaves out")
	}
}

// Plane returns the control plane that the tests of a package share.
func Plane(t testing.TB) *controlplane.Plane {
	t.Helper()
	needServer(t)
	shared.once.Do(func() { shared.plane, shared.err = controlplane.Start(context.Background(), os.Stderr) })
	Check(t, shared.err)
	return shared.plane
}

// OwnPlane returns a control plane that the test may kill, started with flags.
func OwnPlane(t testing.TB, flags ...string) *controlplane.Plane {
	t.Helper()
	needServer(t)
	p, err := controlplane.Start(t.Context(), os.Stderr, flags...)
	Check(t, err)
	t.Cleanup(p.Stop)
	return p
}

// Config returns the administrator's settings, with a new namespace.
func Config(t testing.TB, p *controlplane.Plane) *kube.Config {
	t.Helper()
	config := &kube.Config{Server: p.URL, CAData: p.CA.PEM, Token: p.AdminToken, Namespace: "t-" + strings.ToLower(rand.Text()[:10])}
	c := Connect(t, config)
	defer c.Close()
	_, err := kube.For[kube.Object](c, kube.Namespaces).WithName(config.Namespace).Create(t.Context(), kube.Object{})
	Check(t, err)
	return config
}

// Connect returns a client that is closed with the test.
func Connect(t testing.TB, config *kube.Config) *kube.Client {
	t.Helper()
	c, err := kube.NewClient(config)
	Check(t, err)
	t.Cleanup(c.Close)
	return c
}

// Client returns the shared plane's administrator, in a new namespace.
func Client(t testing.TB) *kube.Client {
	t.Helper()
	return Connect(t, Config(t, Plane(t)))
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

// Rule is a rule of a Role.
type Rule struct {
	APIGroups     []string `json:"apiGroups"`
	Resources     []string `json:"resources"`
	ResourceNames []string `json:"resourceNames,omitempty"`
	Verbs         []string `json:"verbs"`
}

// Allow returns the rule that allows verbs on a kind.
func Allow(kind kube.Kind, verbs ...string) Rule {
	return Rule{APIGroups: []string{kind.Group}, Resources: []string{kind.Plural}, Verbs: verbs}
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

// Grant gives a service account of the client's namespace permissions in a namespace,
// or everywhere if that is empty, and waits until they take effect.
func Grant(t testing.TB, c *kube.Client, account, namespace string, rules ...Rule) {
	t.Helper()
	roles, bindings, kind := kube.For[kube.Object](c, kube.ClusterRoles), kube.For[kube.Object](c, kube.ClusterRoleBindings), "ClusterRole"
	if namespace != "" {
		roles, kind = kube.For[kube.Object](c, kube.Roles).InNamespace(namespace), "Role"
		bindings = kube.For[kube.Object](c, kube.RoleBindings).InNamespace(namespace)
	}
	name := account + "-" + rand.Text()
	_, err := roles.WithName(name).Create(t.Context(), kube.Object{"rules": rules})
	Check(t, err)
	_, err = bindings.WithName(name).Create(t.Context(), kube.Object{
		"roleRef":  kube.Object{"kind": kind, "name": name},
		"subjects": []kube.Object{{"kind": "ServiceAccount", "name": account, "namespace": c.Namespace()}},
	})
	Check(t, err)
	asked := kube.Object{"namespace": namespace, "group": rules[0].APIGroups[0], "resource": rules[0].Resources[0], "verb": rules[0].Verbs[0]}
	if names := rules[0].ResourceNames; names != nil {
		asked["name"] = names[0]
	}
	Eventually(t, "the permissions to take effect", func() bool {
		review, err := kube.For[kube.Object](c, kube.SubjectAccessReviews).Create(t.Context(), kube.Object{"spec": kube.Object{
			"user": "system:serviceaccount:" + c.Namespace() + ":" + account, "resourceAttributes": asked,
		}})
		Check(t, err)
		return review.GetBool("status", "allowed")
	})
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
	if !poll(WaitLimit, done) {
		t.Fatalf("gave up waiting for %s", what)
	}
}

func poll(limit time.Duration, done func() bool) bool {
	ticks, end := time.Tick(10*time.Millisecond), time.Now().Add(limit)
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

// Go runs a blocking call until the test ends, or until stop, which returns its result.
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
