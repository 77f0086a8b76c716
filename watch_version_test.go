package kube_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestWatchNoticesWipedStorage(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.OwnPlane(t), t.Context()
	direct, through, relay := relayed(t, p, true)
	maps := configMaps(direct).InNamespace("default")
	filler := kube.For[kube.Object](direct, kube.Secrets).InNamespace("default")
	fill(t, filler, 100, kube.Object{})
	must(maps.Create(ctx, newMap("a")))(t)
	w := startWatch(t, configMaps(through).InNamespace("default"), kube.WatchOptions{Relist: -1})
	w.expect("ADDED a")
	w.connected(1)
	during(relay, func() { // the new version is behind the watch's
		check(t, errors.Join(p.Wipe(), p.Restart(ctx)))
		must(maps.Create(ctx, newMap("b")))(t)
	})
	w.expect("DELETED a", "ADDED b")

	fill(t, filler, 100, kube.Object{})
	must(maps.Create(ctx, newMap("c")))(t)
	w.expect("ADDED c")
	relay.Intercept(refuse(1<<30, 503, func(*http.Request) bool { return true }))
	check(t, errors.Join(p.Wipe(), p.Restart(ctx)))
	must(maps.Create(ctx, newMap("d")))(t)
	fill(t, filler, 200, kube.Object{}) // now it has passed the watch's, so resuming succeeds
	relay.Intercept(nil)
	w.expect("DELETED b", "DELETED c", "ADDED d")
}
