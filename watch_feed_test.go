package kube_test

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
)

// The faults in this file are those that a real server cannot be made to show, or
// that take minutes, which pass at once on synctest's clock.

func TestWatchBacksOffAndGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{RetryDelay: time.Second, MaxRetries: 8}, func(int, *http.Request) (*http.Response, error) {
			return answer(503, "down")
		})
		pass(time.Hour)
		fails(t, w.end(), kube.ErrUnavailable, "giving up after 8 retries")
		got := w.totals()
		equal(t, got, watchTotals{Errors: 8, Delays: 8, GaveUp: 1, Relists: got.Relists})
		for i, delay := range w.delays() {
			if low := min(time.Second<<i, 20*time.Second); delay < low || delay > low*3/2 {
				t.Errorf("retry %d came after %s", i+1, delay)
			}
		}
	})
}

func TestWatchRetryCountResets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{MaxRetries: 2}, func(n int, req *http.Request) (*http.Response, error) {
			switch {
			case n > 30:
				return hanging(req.Context(), eventLine("ADDED", "last", "z"))
			case n%3 == 0:
				return answer(200, eventLine("BOOKMARK", "", "v"+strconv.Itoa(n)))
			}
			return answer(429, "slow down", "Retry-After", "2")
		})
		w.expect("ADDED last")
		equal(t, len(w.delays()), 20)
		for _, delay := range w.delays() {
			inRange(t, "the pause after a Retry-After of 2 s", delay, 2*time.Second, 2200*time.Millisecond)
		}
	})
}

func TestWatchResumesFromOpaqueBookmarks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from journal[string]
		w := faultyStreams(t, kube.WatchOptions{}, func(n int, req *http.Request) (*http.Response, error) {
			from.add(req.URL.Query().Get("resourceVersion"))
			switch n {
			case 1:
				return answer(200, eventLine("ADDED", "a", "zz")+eventLine("BOOKMARK", "", "a&b"))
			case 2: // a replayed event, and one that is cut off
				cut := strings.NewReader(eventLine("ADDED", "a", "zz") + eventLine("ADDED", "b", "0x")[:40])
				return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(cut, iotest.ErrReader(io.ErrUnexpectedEOF)))}, nil
			}
			return hanging(req.Context(), eventLine("ADDED", "b", "0x"))
		})
		w.expect("ADDED a", "ADDED b")
		equal(t, from.all(), []string{"start", "a&b", "zz"})
		equal(t, w.totals(), watchTotals{})
	})
}

func TestWatchRelistsWithoutUIDs(t *testing.T) {
	for name, expired := range map[string]func() (*http.Response, error){
		"as a status": func() (*http.Response, error) { return answer(410, "gone") },
		"in the stream": func() (*http.Response, error) {
			return answer(200, `{"type":"ERROR","object":{"code":410,"reason":"Expired"}}`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				items := itemJSON("a", "1") + "," + itemJSON("b", "1") + "," + itemJSON("c", "1")
				first := true
				w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					switch {
					case !isWatch(req):
						return answer(200, `{"metadata":{"resourceVersion":"1"},"items":[`+items+`]}`)
					case first:
						first, items = false, itemJSON("b", "1")+","+itemJSON("c", "2")+","+itemJSON("d", "2")
						return expired()
					}
					return hanging(req.Context(), eventLine("DELETED", "b", "3"))
				})), kube.WatchOptions{})
				w.expect("ADDED a", "ADDED b", "ADDED c", "DELETED a", "MODIFIED c", "ADDED d", "DELETED b")
				equal(t, w.totals(), watchTotals{Relists: 1, Missed: 3})
			})
		})
	}
}

func TestWatchNoticesUselessStreams(t *testing.T) {
	for body, want := range map[string]string{
		"":                        "keeps closing the stream at once",
		"<html>\n":                "unreadable watch event",
		eventLine("ODD", "a", ""): "its type is unknown",
	} {
		synctest.Test(t, func(t *testing.T) {
			w := faultyStreams(t, kube.WatchOptions{MaxRetries: 5}, func(int, *http.Request) (*http.Response, error) { return answer(200, body) })
			fails(t, w.end(), nil, "giving up", want)
			equal(t, len(w.delays()), 5)
			inRange(t, "relists", w.count(kube.WatchRelisted), 1, 5)
		})
	}
}

func TestWatchWaitsFiveMinutesAtMostAndEndsWithTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faulty(t, func(*http.Request) (*http.Response, error) { return answer(503, "maintenance", "Retry-After", "86400") })
		w := startWatch(t, configMaps(c), kube.WatchOptions{})
		pass(6 * time.Minute)
		equal(t, w.delays(), []time.Duration{5 * time.Minute, 5 * time.Minute})
		closed := time.Now()
		c.Close()
		fails(t, w.end(), nil, "the client is closed")
		equal(t, time.Since(closed), 0)
	})
}
