package kubetest_test

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// This package has no TestMain, like the tests of a user.

func objects(c *kube.Client, kind kube.Kind) kube.Resource[kube.Object] {
	return kube.For[kube.Object](c, kind)
}

func create(t *testing.T, c *kube.Client, kind kube.Kind, text string) kube.Object {
	t.Helper()
	var obj kube.Object
	testkit.Check(t, json.Unmarshal([]byte(text), &obj))
	return testkit.Must(objects(c, kind).Create(t.Context(), obj))(t)
}

// recorder is a test whose Fatal, Fatalf and Errorf only note their message.
type recorder struct {
	testing.TB
	message string // of Fatal
	errors  []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}

func (r *recorder) Fatal(args ...any) { r.Fatalf("%s", fmt.Sprint(args...)) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func record(t *testing.T, f func(testing.TB)) *recorder {
	r := &recorder{TB: t}
	var running sync.WaitGroup
	running.Go(func() { f(r) })
	running.Wait()
	return r
}

// wantFatal checks that f fails its test with a message that holds part.
func wantFatal(t *testing.T, part string, f func(testing.TB)) {
	t.Helper()
	if r := record(t, f); !strings.Contains(r.message, part) {
		t.Errorf("got the failure %q, want one with %q", r.message, part)
	}
}

func TestParallelTestsShareAServerButNoNamespace(t *testing.T) {
	t.Parallel()
	first := kubetest.Config(t)
	for i := range 8 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			if got := kubetest.Config(t).Server; got != first.Server {
				t.Errorf("got the server %s, want the shared %s", got, first.Server)
			}
			c := kubetest.Client(t)
			create(t, c, kube.ConfigMaps, `{"metadata":{"name":"same"}}`)
			if all := testkit.Must(objects(c, kube.ConfigMaps).List(t.Context()))(t); len(all) != 1 {
				t.Errorf("got %d ConfigMaps, want only this test's", len(all))
			}
		})
	}
}

func TestKubeconfig(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	create(t, kubetest.Connect(t, config), kube.ConfigMaps, `{"metadata":{"name":"a"}}`)
	loaded := testkit.Must(kube.LoadKubeconfig("", kubetest.Kubeconfig(t, config)))(t)
	testkit.Must(objects(kubetest.Connect(t, loaded), kube.ConfigMaps).Get(t.Context(), "a"))(t)
}

func TestPrivilegedContainersAreAllowed(t *testing.T) {
	t.Parallel()
	create(t, kubetest.Client(t), kube.Pods,
		`{"metadata":{"name":"agent"},"spec":{"containers":[{"name":"c","image":"x","securityContext":{"privileged":true}}]}}`)
}
