package kube_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestWatchLeavesADeadConnection(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		direct, through, relay := relayed(t, testkit.Plane(t), http2)
		busy := startWatch(t, kube.For[configMap](through, kube.Secrets), kube.WatchOptions{}) // keeps the connection in use
		busy.connected(1)
		w := startWatch(t, configMaps(through), kube.WatchOptions{IdleTimeout: time.Second})
		w.connected(1)
		relay.Stall()
		must(configMaps(direct).Create(t.Context(), newMap("a")))(t)
		w.expect("ADDED a")
		equal(t, len(w.problems.all()), 0)
		equal(t, busy.count(kube.WatchReconnecting), 0)
	})
}

func TestWatchTimers(t *testing.T) {
	for name, tc := range map[string]struct {
		opts      kube.WatchOptions
		low, high time.Duration // when the silent stream is replaced; zero for 1.1 times what was asked
		relists   int
	}{
		"idle":           {low: 300 * time.Second, high: 300 * time.Second},
		"server timeout": {opts: kube.WatchOptions{IdleTimeout: -1, Relist: -1}},
		"relist":         {opts: kube.WatchOptions{IdleTimeout: -1, ServerTimeout: time.Hour}, low: 540 * time.Second, high: 600 * time.Second, relists: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, lasted := time.Now(), make(chan time.Duration, 10)
				w := faultyStreams(t, tc.opts, func(n int, req *http.Request) (*http.Response, error) {
					if n == 1 && tc.low == 0 {
						tc.low = must(time.ParseDuration(req.URL.Query().Get("timeoutSeconds")+"s"))(t) / 10 * 11
						tc.high = tc.low
					} else if n == 2 {
						lasted <- time.Since(start)
					}
					return hanging(req.Context(), "")
				})
				if d := <-lasted; d < tc.low || d > tc.high {
					t.Errorf("the stream lasted %s, want %s to %s", d, tc.low, tc.high)
				}
				pass(time.Second)
				equal(t, w.totals(), watchTotals{Relists: tc.relists})
			})
		})
	}
}

func TestWatchLineLimit(t *testing.T) {
	line := func(size int) string {
		const frame = `{"type":"ADDED","object":{"metadata":{"name":"a"},"pad":"%s"}}`
		return fmt.Sprintf(frame, strings.Repeat("x", size-len(frame)+2)) + "\n"
	}
	w := faultyStreams(t, kube.WatchOptions{}, func(n int, req *http.Request) (*http.Response, error) {
		if n > 1 {
			return hanging(req.Context(), "")
		}
		return answer(200, line(64<<20)+line(64<<20+1))
	})
	w.expect("ADDED a", "DELETED a") // the list that follows is empty
	fails(t, errors.Join(w.problems.all()...), nil, "larger than 64 MiB")
}
