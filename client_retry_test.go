package kube_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestRetries(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	for _, tc := range []struct {
		name          string
		code          int
		retryAfter    string
		err           error
		reads, writes int
	}{
		{name: "throttled", code: 429, retryAfter: "2", reads: 5, writes: 5},
		{name: "never sent", err: refused, reads: 5, writes: 5},
		{name: "broken connection", err: io.ErrUnexpectedEOF, reads: 5, writes: 1},
		{name: "reset", err: &net.OpError{Op: "read", Err: errors.New("reset")}, reads: 5, writes: 1},
		{name: "bad gateway", code: 502, reads: 5, writes: 1},
		{name: "unavailable", code: 503, retryAfter: "2", reads: 5, writes: 1},
		{name: "gateway timeout", code: 504, retryAfter: "2", reads: 5, writes: 1},
		{name: "bare 500", code: 500, reads: 1, writes: 1},
		{name: "500 that asks for it", code: 500, retryAfter: "2", reads: 5, writes: 1},
		{name: "forbidden", code: 403, reads: 1, writes: 1},
		{name: "Retry-After beyond the timeout", code: 429, retryAfter: "3600", reads: 1, writes: 1},
		{name: "Retry-After as a date", code: 429, retryAfter: "Sun, 02 Jan 2000 00:00:00 GMT", reads: 1, writes: 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var times []time.Time
				c := faulty(t, func(*http.Request) (*http.Response, error) {
					if times = append(times, time.Now()); tc.err != nil {
						return nil, tc.err
					}
					return answer(tc.code, "try later", "Retry-After", tc.retryAfter)
				})
				for verb, want := range map[string]int{"Get": tc.reads, "List": tc.reads, "Create": tc.writes, "Patch": tc.writes, "Delete": tc.writes} {
					times = nil
					fails(t, verbs(t.Context(), c)[verb](), tc.err)
					equal(t, len(times), want)
					for i := 1; i < len(times); i++ {
						least := map[string]time.Duration{"2": 2 * time.Second, "": 100 * time.Millisecond << (i - 1)}[tc.retryAfter]
						if pause := times[i].Sub(times[i-1]); pause < least || pause > 2*least {
							t.Errorf("%s: pause %d is %s, want %s with jitter", verb, i, pause, least)
						}
					}
				}
			})
		})
	}
}

func TestRetryResendsTheBody(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	relay.Intercept(refuse(2, http.StatusTooManyRequests, func(*http.Request) bool { return true }))
	maps := configMaps(kubetest.Connect(t, config))
	equal(t, must(maps.Create(t.Context(), newMap("a", "k", "v")))(t).Data["k"], "v")
	relay.Tear()
	equal(t, must(maps.Get(t.Context(), "a"))(t).Data["k"], "v")
	relay.Tear()
	fails(t, errOf(maps.Create(t.Context(), configMap{Metadata: kube.ObjectMeta{GenerateName: "once-"}})), nil)
	equal(t, len(must(maps.List(t.Context()))(t)), 2)
}

func TestCloseEndsTheWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := faulty(t, func(*http.Request) (*http.Response, error) { return answer(429, "", "Retry-After", "20") }), time.Now()
		time.AfterFunc(time.Second, c.Close)
		fails(t, errOf(c.ServerVersion(t.Context())), nil, "closed")
		equal(t, time.Since(start), time.Second)
	})
}

func TestWriteIsRetriedIfTheProxyIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dials := 0
		c := kubetest.Connect(t, &kube.Config{Server: "https://127.0.0.1:1", ProxyURL: "http://127.0.0.1:2", Dial: func(context.Context, string, string) (net.Conn, error) {
			dials++
			return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
		}})
		fails(t, errOf(configMaps(c).Create(t.Context(), newMap("a"))), net.ErrClosed)
		equal(t, dials, 5)
	})
}

func TestWriteIsRetriedWhileTheServerShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			if requests++; requests == 1 {
				return answer(503, statusJSON(503, "ServiceUnavailable", "apiserver is shutting down", ""), "Retry-After", "1")
			}
			return answer(201, itemJSON("a", "1"))
		})
		check(t, errOf(kube.For[configMap](c, kube.Secrets).Create(t.Context(), newMap("a"))))
	})
}
