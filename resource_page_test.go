package kube_test

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
)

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

// A first page that is read again is of a newer snapshot, so its successor must be too.
func TestPageRequestedAheadIsDroppedWithItsSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		firsts := 0
		got, err := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if token := req.URL.Query().Get("continue"); token != "" {
				return answer(200, pageJSON("1", "", itemJSON("second of "+token, "1")))
			}
			if firsts++; firsts == 1 {
				return slowly(req, strings.TrimSuffix(pageJSON("1", "old", itemJSON("first of old", "1")), "]}")+",", time.Second, io.ErrUnexpectedEOF)
			}
			return answer(200, pageJSON("2", "new", itemJSON("first of new", "1")))
		})).List(t.Context())
		check(t, err)
		equal(t, names(got), []string{"first of new", "second of new"})
	})
}
