package kube_test

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// Events are the kind whose pages come from etcd, and so expire with a compaction.
func TestPages(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.OwnPlane(t), t.Context()
	c := kubetest.Connect(t, testkit.Config(t, p))
	events := kube.For[configMap](c, kube.CoreEvents)
	fill(t, kube.As[kube.Object](events), 1001, eventIn(c.Namespace()))
	all := names(must(events.List(ctx))(t))
	equal(t, len(all), 1001)
	for i, name := range all {
		equal(t, name, fmt.Sprintf("n%04d", i))
	}

	first := must(events.ListPage(ctx, &kube.PageOptions{Limit: 2}))(t)
	check(t, events.Delete(ctx, "n0002"))
	second := must(events.ListPage(ctx, &kube.PageOptions{Limit: 2, Continue: first.Continue}))(t)
	equal(t, names(second.Items), []string{"n0002", "n0003"})
	equal(t, second.ResourceVersion, first.ResourceVersion)
	equal(t, names(must(events.ListPage(ctx, &kube.PageOptions{Limit: 3, ResourceVersion: first.ResourceVersion}))(t).Items), all[:3])
	fails(t, errOf(events.ListPage(ctx, &kube.PageOptions{Continue: first.Continue, ResourceVersion: "1"})), nil, "exclude")
	must(kube.As[kube.Object](events).WithName("n0002").Create(ctx, eventIn(c.Namespace())))(t)

	interrupted := func(ctx context.Context, interrupt func()) (n int, last error) {
		for _, last = range events.All(ctx) {
			if n++; n == 1 {
				interrupt()
			}
		}
		return n, last
	}
	n, err := interrupted(ctx, func() { check(t, p.Compact(ctx)) })
	equal(t, n, 501)
	fails(t, err, kube.ErrExpired)
	cancelled, cancel := context.WithCancelCause(ctx)
	n, err = interrupted(cancelled, func() { cancel(io.ErrClosedPipe) })
	equal(t, n, 2)
	fails(t, err, io.ErrClosedPipe)
}

func TestMetadataOnlyIsChosen(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	type header struct {
		Kind, APIVersion string
		Metadata         struct{ Name string }
	}
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		r, before := kube.For[header](c, kind), len(sent.all())
		equal(t, must(r.List(ctx))(t), []header{})
		w := startWatch(t, r, kube.WatchOptions{})
		w.connected(1)
		for _, req := range sent.all()[before:] {
			contains(t, req.Header.Get("Accept"), "as=PartialObjectMetadata")
		}
		must(kube.As[kube.Object](r).Create(ctx, object(t, deploymentJSON)))(t)
		want := header{kind.Name, kind.APIVersion(), struct{ Name string }{"web"}}
		equal(t, w.expect("ADDED web").Object, want)
		equal(t, must(r.List(ctx))(t), []header{want})
	}
}

func TestListRetriesAPageThatBreaksOff(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		direct, through, relay := relayed(t, testkit.Plane(t), http2)
		fill(t, kube.For[kube.Object](direct, kube.ConfigMaps), 3, kube.Object{})
		relay.Tear()
		equal(t, names(must(configMaps(through).List(t.Context()))(t)), []string{"n0000", "n0001", "n0002"})
	})
}
