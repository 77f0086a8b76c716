package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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

func TestPageHasFiveAttemptsAndOneTimeout(t *testing.T) {
	for silence, want := range map[time.Duration]struct {
		requests int
		err      error
	}{0: {requests: 5, err: kube.ErrUnavailable}, 20 * time.Second: {requests: 4, err: kube.ErrTimeout}} {
		synctest.Test(t, func(t *testing.T) {
			requests, start := 0, time.Now()
			_, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
				if requests++; requests%2 == 1 {
					return answer(503, "down")
				}
				return slowly(req, `{"items":[`, silence, io.ErrUnexpectedEOF)
			})).List(t.Context())
			fails(t, err, want.err)
			equal(t, requests, want.requests)
			inRange(t, "the time taken", time.Since(start), 0, 30*time.Second)
		})
	}
}

func TestPagesThatGoRoundInACycle(t *testing.T) {
	_, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		return answer(200, pageJSON("1", map[string]string{"": "a", "a": "b", "b": "c", "c": "a"}[req.URL.Query().Get("continue")]))
	})).List(t.Context())
	fails(t, err, nil, "again and again")
}

// slowPages has six pages of one object, each of which takes 20 s after its metadata.
func slowPages(t *testing.T, throttle int) kube.Resource[configMap] {
	var throttled atomic.Bool
	return configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		n := len(req.URL.Query().Get("continue"))
		if n == throttle && !throttled.Swap(true) {
			return answer(429, "", "Retry-After", "1")
		}
		head, tail, _ := strings.Cut(pageJSON("1", strings.Repeat("x", (n+1)%6), itemJSON(strconv.Itoa(n), "1")), `"items"`)
		r, w := io.Pipe()
		timer := time.AfterFunc(20*time.Second, func() {
			_, _ = io.WriteString(w, `"items"`+tail)
			_ = w.Close()
		})
		context.AfterFunc(req.Context(), func() {
			timer.Stop()
			_ = w.CloseWithError(req.Context().Err())
		})
		return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(strings.NewReader(head), r))}, nil
	}))
}

func TestPagesOverlap(t *testing.T) {
	want := []string{"0", "1", "2", "3", "4", "5"}
	for name, tc := range map[string]struct {
		throttle int
		filter   time.Duration
		took     time.Duration
	}{
		"two at a time":                     {throttle: -1, took: 60 * time.Second},
		"not after a 429":                   {throttle: 1, took: 121 * time.Second},
		"waiting for its turn is not timed": {throttle: -1, filter: time.Hour, took: 6*time.Hour + 20*time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				maps := slowPages(t, tc.throttle).Where(func(configMap) bool { <-time.After(tc.filter); return true })
				equal(t, names(must(maps.List(t.Context()))(t)), want)
				equal(t, time.Since(start).Truncate(time.Second), tc.took)
			})
		})
	}
}

func TestOverlapEndsForTheWholeCallAfterA429(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		must(slowPages(t, 0).InNamespace("a", "b").List(t.Context()))(t)
		equal(t, time.Since(start).Truncate(time.Second), 241*time.Second)
	})
	synctest.Test(t, func(t *testing.T) {
		start, cache := time.Now(), runCache(t, slowPages(t, 0))
		check(t, cache.WaitSynced(t.Context()))
		equal(t, time.Since(start).Truncate(time.Second), 121*time.Second)
	})
}

// tricklingPages has three pages of ten objects. Each object takes the time that pause
// returns, which is told whether a later page has been requested and is still wanted.
func tricklingPages(t *testing.T, pause func(shared bool) time.Duration) kube.Resource[configMap] {
	var wanted [4]atomic.Bool
	return configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), "")
		}
		if !isFullList(req) {
			return answer(200, pageJSON("1", ""))
		}
		n := len(req.URL.Query().Get("continue"))
		wanted[n].Store(true)
		r, w := io.Pipe()
		context.AfterFunc(req.Context(), func() {
			wanted[n].Store(false)
			_ = w.CloseWithError(req.Context().Err())
		})
		go func() {
			_, _ = io.WriteString(w, unfinishedPageJSON("1", strings.Repeat("x", (n+1)%3), itemJSON(fmt.Sprint(n, "-0"), "1")))
			for i := 1; i < 10; i++ {
				select {
				case <-req.Context().Done():
					return
				case <-time.After(pause(wanted[n+1].Load())):
					_, _ = io.WriteString(w, ","+itemJSON(fmt.Sprint(n, "-", i), "1"))
				}
			}
			_, _ = io.WriteString(w, "]}")
			_ = w.Close()
		}()
		return &http.Response{StatusCode: 200, Body: r}, nil
	}))
}

// slowLink carries a page within its timeout only if the page has the link to itself.
func slowLink(shared bool) time.Duration {
	if shared {
		return 5 * time.Second
	}
	return 2500 * time.Millisecond
}

func TestOverlapCausesNoTimeoutOnASlowLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		equal(t, len(must(tricklingPages(t, slowLink).List(t.Context()))(t)), 30)
	})
}

func TestOverlapFailsAWatchOnlyOnceOnASlowLink(t *testing.T) {
	for name, slowAfter := range map[string]time.Duration{"in the first list": 0, "in a check": time.Minute} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				w := startWatch(t, tricklingPages(t, func(shared bool) time.Duration {
					if time.Since(start) < slowAfter {
						return 0
					}
					return slowLink(shared)
				}), kube.WatchOptions{Relist: time.Hour, IdleTimeout: -1, ServerTimeout: 1000 * time.Hour})
				pass(3*time.Hour + 30*time.Minute)
				equal(t, w.totals(), watchTotals{Errors: 1, Delays: 1, Relists: 3})
			})
		})
	}
}

// The scanner may hold a whole item until more arrives or the page times out.
func TestOverlappedPageThatStallsHasOneTimeout(t *testing.T) {
	text := unfinishedPageJSON("1", "x", itemJSON(strings.Repeat("a", 200), "1")) + ","
	for cut := range len(text) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			_, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
				resp, err := hanging(req.Context(), text[cut:])
				resp.Body = io.NopCloser(io.MultiReader(strings.NewReader(text[:cut]), resp.Body))
				return resp, err
			})).List(t.Context())
			fails(t, err, kube.ErrTimeout)
			equal(t, time.Since(start), 30*time.Second)
		})
	}
}

func TestOverlappedPageHasFiveAttempts(t *testing.T) {
	for name, tc := range map[string]struct {
		silence     time.Duration // after the first attempt's item at 16 s, until its connection breaks
		hangs, want int           // which attempt hangs, and how many there are
		err         error
	}{
		"it times out beside the next": {silence: time.Hour, want: 5, err: kube.ErrUnavailable},
		"it times out alone":           {hangs: 3, want: 3, err: kube.ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				_, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if req.URL.Query().Has("continue") {
						return hanging(req.Context(), "")
					}
					switch attempts++; attempts {
					case 1:
						return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(
							strings.NewReader(unfinishedPageJSON("1", "x")), silentReader{req.Context(), 16 * time.Second, io.EOF},
							strings.NewReader(itemJSON("a", "1")+","), silentReader{req.Context(), tc.silence, io.ErrUnexpectedEOF},
						))}, nil
					case tc.hangs:
						return hanging(req.Context(), "")
					}
					return answer(503, "down")
				})).List(t.Context())
				fails(t, err, tc.err)
				equal(t, attempts, tc.want)
			})
		})
	}
}

func TestOverlappedPageStillTimesOut(t *testing.T) {
	for name, tc := range map[string]struct{ pause, took time.Duration }{
		"stalled":        {pause: time.Hour, took: 30 * time.Second},
		"too slow alone": {pause: 4 * time.Second, took: 60 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				fails(t, errOf(tricklingPages(t, func(bool) time.Duration { return tc.pause }).List(t.Context())), kube.ErrTimeout)
				equal(t, time.Since(start), tc.took)
			})
		})
	}
}

func TestPageRequestedAheadIsTimedFromItsTurn(t *testing.T) {
	for name, tc := range map[string]struct {
		headersAfter, took time.Duration
		err                error
	}{
		"in time": {headersAfter: 80 * time.Second, took: 80 * time.Second},
		"late":    {headersAfter: time.Hour, took: 90 * time.Second, err: kube.ErrTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				_, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					if !req.URL.Query().Has("continue") {
						return answer(200, pageJSON("1", "x", itemJSON("a", "1")))
					}
					select {
					case <-req.Context().Done():
						return nil, req.Context().Err()
					case <-time.After(tc.headersAfter):
						return answer(200, pageJSON("1", ""))
					}
				})).Where(func(configMap) bool { <-time.After(time.Minute); return true }).List(t.Context())
				if !errors.Is(err, tc.err) {
					t.Errorf("got error %v, want %v", err, tc.err)
				}
				equal(t, time.Since(start), tc.took)
			})
		})
	}
}

// A first page that is read again is of a newer snapshot, so its successor must be too.
func TestPageRequestedAheadIsDroppedWithItsSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		firsts := 0
		got, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if token := req.URL.Query().Get("continue"); token != "" {
				return answer(200, pageJSON("1", "", itemJSON("second of "+token, "1")))
			}
			if firsts++; firsts == 1 {
				return slowly(req, unfinishedPageJSON("1", "old", itemJSON("first of old", "1"))+",", time.Second, io.ErrUnexpectedEOF)
			}
			return answer(200, pageJSON("2", "new", itemJSON("first of new", "1")))
		})).List(t.Context())
		check(t, err)
		equal(t, names(got), []string{"first of new", "second of new"})
	})
}
