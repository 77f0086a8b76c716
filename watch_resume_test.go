package kube_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// Whichever request keeps failing, and with whatever error, a list brings the change.
func TestNoStepFailsForEver(t *testing.T) {
	for step, failing := range map[string]func(*http.Request) bool{
		"the watch":           isWatch,
		"the one-item list":   func(req *http.Request) bool { return !isWatch(req) && !isFullList(req) },
		"a list at a version": func(req *http.Request) bool { return !isWatch(req) && req.URL.Query().Has("resourceVersion") },
	} {
		for _, code := range []int{400, 403, 404, 429, 500, 503} {
			t.Run(fmt.Sprint(step, " ", code), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					restored := false
					w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
						switch {
						case !restored && isWatch(req):
							restored = true
							return slowly(req, "", time.Second, io.EOF)
						case !restored:
							return answer(200, pageJSON("900", "", itemJSON("old", "900")))
						case failing(req):
							return answer(code, "no")
						case isWatch(req):
							return slowly(req, "", 20*time.Second, io.EOF)
						}
						return answer(200, pageJSON("5", "", itemJSON("new", "5")))
					})), kube.WatchOptions{Relist: -1})
					pass(5 * time.Minute)
					w.expect("ADDED old", "DELETED old", "ADDED new")
				})
			})
		}
	}
}

func TestStreamsThatEndEarly(t *testing.T) {
	for _, lasts := range []time.Duration{0, 600 * time.Millisecond, 20 * time.Second, 4 * time.Minute} {
		t.Run(lasts.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var lists atomic.Int32
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if isWatch(req) {
						return slowly(req, "", lasts, io.EOF)
					}
					if isFullList(req) && lists.Add(1) > 1 {
						return answer(200, pageJSON("9", "", itemJSON("a", "9")))
					}
					return answer(200, pageJSON("9", ""))
				})), kube.WatchOptions{Relist: -1})
				pass(3*lasts + time.Second)
				w.expect("ADDED a")
				fails(t, errors.Join(w.problems.all()...), nil, "watch of v1 ConfigMap")
				pass(2 * time.Hour) // now the kind is quiet
				inRange(t, "lists in two hours", lists.Load(), 10, 18)
			})
		})
	}
}

func TestHeldHeadersDelayNoEvent(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	config.Timeouts.Stream = 300 * time.Millisecond
	sent := spy(config)
	maps := configMaps(kubetest.Connect(t, config))
	relay.HoldHeaders(true)
	w := startWatch(t, maps, kube.WatchOptions{RetryDelay: time.Hour, MaxRetries: 1}) // any backoff would outlast the test
	eventually(t, "five streams", func() bool { return sent.count(isWatch) >= 5 })
	must(maps.Create(t.Context(), newMap("a")))(t)
	w.expect("ADDED a")
	equal(t, w.delays(), nil)
}

func TestOldVersionOnAnEventReplaysNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from journal[string]
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if !isWatch(req) {
				return answer(200, pageJSON("100", "", itemJSON("a", "9"), itemJSON("b", "50")))
			}
			if from.add(req.URL.Query().Get("resourceVersion")); len(from.all()) > 1 {
				return hanging(req.Context(), eventLine("ADDED", "c", "101"))
			}
			return answer(200, eventLine("MODIFIED", "b", "40")+eventLine("DELETED", "a", "9")+
				`{"type":"DELETED","object":{"metadata":{"name":"b","uid":"an earlier b","resourceVersion":"30"}}}`)
		})), kube.WatchOptions{})
		w.expect("ADDED a", "ADDED b", "DELETED a", "ADDED c")
		equal(t, from.all(), []string{"100", "100"})
	})
}

func TestThrottledStreamsLoseNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{}, func(n int, req *http.Request) (*http.Response, error) {
			if n < 10 {
				return answer(429, "slow down")
			}
			return hanging(req.Context(), eventLine("ADDED", "a", "1")+eventLine("DELETED", "a", "2"))
		})
		pass(4 * time.Minute)
		w.expect("ADDED a", "DELETED a")
		equal(t, w.totals(), watchTotals{Errors: 9, Delays: 9})
	})
}

func TestStreamsThatNeverAnswerAreFailuresOnceTheyMissAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if isWatch(req) {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			if time.Since(start) > 0 {
				return answer(200, pageJSON("2", "", itemJSON("a", "2")))
			}
			return answer(200, pageJSON("1", ""))
		})), kube.WatchOptions{MaxRetries: 3})
		pass(3 * time.Minute)
		w.expect("ADDED a")
		fails(t, w.end(), kube.ErrTimeout, "giving up")
	})
}

func TestStreamsThatEndAtOnceWithProgressAreNoBusyLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{RetryDelay: time.Second}, func(n int, req *http.Request) (*http.Response, error) {
			if n > 1000 {
				return hanging(req.Context(), "")
			}
			return answer(200, eventLine("BOOKMARK", "", strconv.Itoa(n)))
		})
		pass(time.Minute)
		inRange(t, "streams in a minute", w.count(kube.WatchConnected), 60, 100)
	})
}
