package main

import (
	"context"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestTypes(t *testing.T) {
	kubetest.CheckType[endpointSlice](t, kubetest.Client(t), kube.EndpointSlices)
}

func TestResolver(t *testing.T) {
	plane, ctx := testkit.OwnPlane(t), t.Context()
	config := testkit.Config(t, plane)
	slices := kube.For[kube.Object](kubetest.Connect(t, config), kube.EndpointSlices)
	set := func(name, service, address string, ready bool) {
		_, err := slices.Apply(ctx, "test", kube.Object{
			"metadata":    kube.ObjectMeta{Name: name, Labels: map[string]string{"kubernetes.io/service-name": service}},
			"addressType": "IPv4", "ports": []kube.Object{{"name": "http", "port": 80}, {"name": "other", "port": 81}},
			"endpoints": []kube.Object{{"addresses": []string{address}, "conditions": kube.Object{"ready": ready}}},
		})
		testkit.Check(t, err)
	}
	set("a", "web", "192.0.2.1", true)
	set("b", "web", "192.0.2.2", true)
	set("c", "web", "192.0.2.2", true)
	set("d", "db", "192.0.2.9", true)

	relay, relayed := testkit.Relay(t, plane, config, true)
	c, published := kubetest.Connect(t, relayed), make(chan string, 100)
	testkit.Go(t, func(ctx context.Context) error {
		return resolve(ctx, c, "web", "http", func(addresses []string) { published <- strings.Join(addresses, " ") })
	})
	expect := func(want string) {
		t.Helper()
		if got := testkit.Receive(t, published); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	expect("192.0.2.1:80 192.0.2.2:80")
	testkit.Check(t, slices.Delete(ctx, "b"))
	set("a", "web", "192.0.2.1", false)
	expect("192.0.2.2:80")

	// The only address moves to another slice while the watch is cut off, and the
	// restart makes the server forget those changes.
	relay.CutOff(true)
	testkit.Check(t, slices.Delete(ctx, "c"))
	set("e", "web", "192.0.2.3", true)
	plane.Kill()
	testkit.Check(t, plane.Restart(ctx))
	relay.CutOff(false)
	expect("192.0.2.3:80")
	testkit.Check(t, slices.Delete(ctx, "e"))
	expect("")
}
