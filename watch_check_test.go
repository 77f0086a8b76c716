package kube_test

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestRelistRepairsAMuteStream(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	relay.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		if isWatch(req) {
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
		return isWatch(req)
	})
	w := startWatch(t, configMaps(through), kube.WatchOptions{Relist: 100 * time.Millisecond})
	w.connected(1)
	must(configMaps(direct).Create(t.Context(), newMap("a")))(t)
	w.expect("ADDED a")
	equal(t, w.missed(), 1)
}

func TestRelistSkipsNoEventAroundAnOutage(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	maps, ctx := configMaps(direct), t.Context()
	w := startWatch(t, configMaps(through), kube.WatchOptions{Relist: 200 * time.Millisecond})
	comeAndGo := func() {
		must(maps.Create(ctx, newMap("a")))(t)
		check(t, maps.Delete(ctx, "a"))
	}
	for _, code := range []int{503, 429, 0} {
		w.connected(w.count(kube.WatchConnected) + 1)
		// The changes fall between a stream's end and the list, which may then fail.
		once, failing := sync.OnceFunc(comeAndGo), refuse(3, code, func(req *http.Request) bool { return code != 0 && !isWatch(req) })
		relists := w.count(kube.WatchRelisted)
		eventually(t, "a relist", func() bool { return w.count(kube.WatchRelisted) > relists })
		relay.Intercept(func(rw http.ResponseWriter, req *http.Request) bool {
			if !isWatch(req) {
				once()
			}
			return failing(rw, req)
		})
		w.expect("ADDED a", "DELETED a")
	}
	equal(t, []int{w.missed(), len(w.problems.all())}, []int{0, 6})
}

func TestRelistSkipsNoEventForASlowConsumer(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(testkit.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a", "n", "0")))(t)
	next, relists := 0, 0
	opts := &kube.WatchOptions{Relist: time.Second, IdleTimeout: time.Second, OnError: func(err error) { t.Error(err) }, OnReport: func(r kube.WatchReport) {
		if equal(t, r.Missed, 0); r.Type == kube.WatchRelisted {
			relists++
		}
		// The consumer is away for longer than both timers, while changes pile up.
		for n, start := 1, time.Now(); r.Type == kube.WatchConnected && next == 1 && time.Since(start) < 1500*time.Millisecond; n++ {
			must(maps.Apply(ctx, "m", newMap("a", "n", strconv.Itoa(n), "pad", strings.Repeat("x", 20<<10)), kube.Force()))(t)
		}
		if relists == 1 && r.Type == kube.WatchRelisted {
			check(t, maps.Delete(ctx, "a"))
		}
	}}
	for event, err := range maps.Watch(ctx, opts) {
		if check(t, err); event.Type == kube.Deleted {
			break
		}
		equal(t, event.Object.Data["n"], strconv.Itoa(next))
		next++
	}
}
