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
			n++
			if n == 1 {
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
				requests++
				if requests%2 == 1 {
					return respond(503, "down")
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
		return respond(200, pageJSON("1", map[string]string{"": "a", "a": "b", "b": "c", "c": "a"}[req.URL.Query().Get("continue")]))
	})).List(t.Context())
	fails(t, err, nil, "again and again")
}

// slowPages has six pages of one object, each of which takes a second after its metadata.
func slowPages(t *testing.T, throttle int) kube.Resource[configMap] {
	var throttled atomic.Bool
	return configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		n := len(req.URL.Query().Get("continue"))
		if n == throttle && !throttled.Swap(true) {
			return respond(429, "", "Retry-After", "1")
		}
		head, tail, _ := strings.Cut(pageJSON("1", strings.Repeat("x", (n+1)%6), itemJSON(strconv.Itoa(n), "1")), `"items"`)
		r, w := io.Pipe()
		timer := time.AfterFunc(time.Second, func() {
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

func TestFastPagesOverlapUnlessTheServerThrottles(t *testing.T) {
	want := []string{"0", "1", "2", "3", "4", "5"}
	const inTurn = 6 * time.Second // for one page after another
	for name, tc := range map[string]struct {
		throttle  int
		filter    time.Duration
		low, high time.Duration
	}{
		"two at a time":           {throttle: -1, high: inTurn * 3 / 4},
		"not after a 429":         {throttle: 1, low: inTurn, high: 2 * inTurn},
		"a filter's time is free": {throttle: -1, filter: time.Hour, low: 6 * time.Hour, high: 6*time.Hour + inTurn},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				maps := slowPages(t, tc.throttle).Where(func(configMap) bool { <-time.After(tc.filter); return true })
				equal(t, names(must(maps.List(t.Context()))(t)), want)
				inRange(t, "the time of List", time.Since(start), tc.low, tc.high)
			})
		})
	}
	synctest.Test(t, func(t *testing.T) {
		start, cache := time.Now(), runCache(t, slowPages(t, 0))
		check(t, cache.WaitSynced(t.Context()))
		inRange(t, "the time to sync after a 429", time.Since(start), inTurn, 2*inTurn)
	})
}

// tricklingPages has three pages of ten objects. Each object takes the time that pause returns,
// which is told the page, and whether a later one has been requested and is still wanted.
func tricklingPages(t *testing.T, timeout time.Duration, pause func(page int, shared bool) time.Duration) kube.Resource[configMap] {
	var wanted [4]atomic.Bool
	return configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), "")
		}
		if !isFullList(req) {
			return respond(200, pageJSON("1", ""))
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
				case <-time.After(pause(n, wanted[n+1].Load())):
					_, _ = io.WriteString(w, ","+itemJSON(fmt.Sprint(n, "-", i), "1"))
				}
			}
			_, _ = io.WriteString(w, "]}")
			_ = w.Close()
		}()
		return &http.Response{StatusCode: 200, Body: r}, nil
	}, func(config *kube.Config) { config.Timeouts.Read = timeout }))
}

// Two pages in flight each get half of the link.
func TestListWorksIfEachPageAloneFitsItsTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{time.Second, 30 * time.Second, 55 * time.Second, 75 * time.Second} {
		for _, percent := range []time.Duration{1, 10, 15, 45, 55, 80} {
			for firstSlowPage := range 2 {
				t.Run(fmt.Sprint(timeout, " ", int(percent), "% from page ", firstSlowPage), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						link := func(page int, shared bool) time.Duration {
							switch alone := timeout * percent / 100 / 9; {
							case page < firstSlowPage:
								return 0
							case shared:
								return 2 * alone
							default:
								return alone
							}
						}
						equal(t, len(must(tricklingPages(t, timeout, link).List(t.Context()))(t)), 30)
						w := startWatch(t, tricklingPages(t, timeout, link), kube.WatchOptions{Relist: time.Hour, IdleTimeout: -1, ServerTimeout: 1000 * time.Hour})
						pass(90 * time.Minute)
						equal(t, w.totals(), watchTotals{Relists: 1})
					})
				})
			}
		}
	}
}

// The scanner may hold a whole item until more arrives or the page times out.
func TestPageThatStallsHasOneTimeout(t *testing.T) {
	text := unfinishedPageJSON("1", "x", itemJSON("first", "1"), itemJSON("second", "1"), itemJSON(strings.Repeat("a", 200), "1")) + ","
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

// This server ignores the limit, so asking for smaller pages is tried only once.
func TestOverlappedPageStillTimesOut(t *testing.T) {
	for pause, want := range map[time.Duration]time.Duration{time.Hour: 30 * time.Second, 4 * time.Second: time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			maps := tricklingPages(t, 30*time.Second, func(page int, _ bool) time.Duration { return pause * time.Duration(page) })
			fails(t, errOf(maps.List(t.Context())), kube.ErrTimeout)
			equal(t, time.Since(start), want)
		})
	}
}

// largeObjects serves 600 objects, of which each takes a while to arrive. Like kube-apiserver, it
// obeys the limit, and breaks off a response after a minute. Only its first response has the object "gone".
func largeObjects(t *testing.T, each, timeout time.Duration) kube.Resource[configMap] {
	var responses atomic.Int32
	return configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), "")
		}
		from, _ := strconv.Atoi(req.URL.Query().Get("continue"))
		to, next := min(from+must(strconv.Atoi(req.URL.Query().Get("limit")))(t), 600), ""
		if to < 600 {
			next = strconv.Itoa(to)
		}
		text := unfinishedPageJSON("1", next, itemJSON(fmt.Sprint(from), "1"))
		if responses.Add(1) == 1 {
			text += "," + itemJSON("gone", "1")
		}
		parts := []io.Reader{strings.NewReader(text)}
		for i := from + 1; i < to; i++ {
			end := io.EOF
			if time.Duration(i-from)*each > time.Minute {
				end = io.ErrUnexpectedEOF
			}
			parts = append(parts, silentReader{req.Context(), each, end}, strings.NewReader(","+itemJSON(fmt.Sprint(i), "1")))
		}
		return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(append(parts, strings.NewReader("]}"))...))}, nil
	}, func(config *kube.Config) { config.Timeouts.Read = timeout }))
}

func TestPagesDoNotShrinkForASlowServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limits []string
		maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if limits = append(limits, req.URL.Query().Get("limit")); len(limits) > 1 {
				return respond(200, pageJSON("1", ""))
			}
			pass(10 * time.Second)
			return slowly(req, unfinishedPageJSON("1", "", itemJSON("a", "1"), itemJSON("b", "1"), itemJSON("c", "1"))+",", 0, io.ErrUnexpectedEOF)
		}))
		must(maps.List(t.Context()))(t)
		equal(t, limits, []string{"500", "500"})
	})
}

func TestPagesShrinkOnASlowLink(t *testing.T) {
	for _, timeout := range []time.Duration{30 * time.Second, -1} {
		for _, each := range []time.Duration{200 * time.Millisecond, 7 * time.Second} {
			synctest.Test(t, func(t *testing.T) {
				enough, start := 600*each+time.Minute+each, time.Now()
				equal(t, len(must(largeObjects(t, each, timeout).List(t.Context()))(t)), 600)
				inRange(t, "the time for the list", time.Since(start), 0, enough)
				cache := runCache(t, largeObjects(t, each, timeout))
				pass(enough)
				equal(t, cache.Len(), 600)
			})
		}
	}
}

// The third page is requested beside the second, whose object the filter takes a minute for.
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
					switch req.URL.Query().Get("continue") {
					case "":
						return respond(200, pageJSON("1", "second"))
					case "second":
						return respond(200, pageJSON("1", "third", itemJSON("a", "1")))
					}
					select {
					case <-req.Context().Done():
						return nil, req.Context().Err()
					case <-time.After(time.Until(start.Add(tc.headersAfter))):
						return respond(200, pageJSON("1", ""))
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
				return respond(200, pageJSON("1", "", itemJSON("second of "+token, "1")))
			}
			firsts++
			if firsts == 1 {
				return slowly(req, unfinishedPageJSON("1", "old", itemJSON("first of old", "1"))+",", time.Second, io.ErrUnexpectedEOF)
			}
			return respond(200, pageJSON("2", "new", itemJSON("first of new", "1")))
		})).List(t.Context())
		check(t, err)
		equal(t, names(got), []string{"first of new", "second of new"})
	})
}
