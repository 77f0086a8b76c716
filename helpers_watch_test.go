package kube_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

// watching is a watch that runs beside a test.
type watching[T any] struct {
	t        *testing.T
	events   chan kube.WatchEvent[T]
	ended    chan error
	reports  journal[kube.WatchReport]
	problems journal[error]
}

func startWatch[T any](t *testing.T, r kube.Resource[T], opts kube.WatchOptions) *watching[T] {
	w := &watching[T]{t: t, events: make(chan kube.WatchEvent[T], 10_000), ended: make(chan error, 1)}
	opts.OnReport, opts.OnError = w.reports.add, w.problems.add
	if opts.RetryDelay == 0 {
		opts.RetryDelay = 10 * time.Millisecond
	}
	testkit.Go(t, func(ctx context.Context) error {
		for event, err := range r.Watch(ctx, &opts) {
			if err != nil {
				w.ended <- err
			} else {
				w.events <- event
			}
		}
		return nil
	})
	return w
}

// expect checks the next events, written as "ADDED name", and returns the last.
func (w *watching[T]) expect(want ...string) (event kube.WatchEvent[T]) {
	w.t.Helper()
	for _, want := range want {
		event = testkit.Receive(w.t, w.events)
		if got := strings.TrimSpace(fmt.Sprint(event.Type, " ", event.Key.Name)); got != want {
			w.t.Fatalf("got event %q, want %q", got, want)
		}
	}
	return event
}

func (w *watching[T]) end() error { return testkit.Receive(w.t, w.ended) }

func (w *watching[T]) count(typ kube.ReportType) int {
	return w.reports.count(func(r kube.WatchReport) bool { return r.Type == typ })
}

func (w *watching[T]) missed() (n int) {
	for _, r := range w.reports.all() {
		n += r.Missed
	}
	return n
}

func (w *watching[T]) connected(times int) {
	w.t.Helper()
	eventually(w.t, "the watch to connect", func() bool { return w.count(kube.WatchConnected) >= times })
}

func (w *watching[T]) delays() (delays []time.Duration) {
	for _, r := range w.reports.all() {
		if r.Delay > 0 {
			delays = append(delays, r.Delay)
		}
	}
	return delays
}

const emptyList = `{"metadata":{"resourceVersion":"start"},"items":[]}`

func itemJSON(name, version string) string {
	return `{"metadata":{"name":"` + name + `","resourceVersion":"` + version + `"}}`
}

func eventLine(typ, name, version string) string {
	return `{"type":"` + typ + `","object":` + itemJSON(name, version) + "}\n"
}

// faultyStreams watches an empty collection whose nth stream is what stream gives.
func faultyStreams(t *testing.T, opts kube.WatchOptions, stream func(n int, req *http.Request) (*http.Response, error)) *watching[configMap] {
	var n atomic.Int32
	return startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return stream(int(n.Add(1)), req)
		}
		return answer(200, emptyList)
	})), opts)
}

// scripted returns a resource whose watch brings what is written to the pipe. It
// gives the queue more events, and more exact timing, than a server could.
func scripted(t *testing.T, kind kube.Kind) (kube.Resource[configMap], func(typ, name string, version int)) {
	r, w := io.Pipe()
	c := faulty(t, func(req *http.Request) (*http.Response, error) {
		if !isWatch(req) {
			return answer(200, emptyList)
		}
		context.AfterFunc(req.Context(), func() { _ = r.Close() })
		return &http.Response{StatusCode: 200, Body: r}, nil
	})
	return kube.For[configMap](c, kind), func(typ, name string, version int) {
		_, _ = io.WriteString(w, eventLine(typ, name, strconv.Itoa(version))) // fails once the watch has ended
	}
}

var untiring = &kube.WatchOptions{IdleTimeout: -1, Relist: -1, ServerTimeout: 1000 * time.Hour}

// watchTotals counts what a watch has told its OnReport and OnError.
type watchTotals struct{ Errors, Delays, Relists, Missed, GaveUp int }

func (w *watching[T]) totals() watchTotals {
	return watchTotals{len(w.problems.all()), len(w.delays()), w.count(kube.WatchRelisted), w.missed(), w.count(kube.WatchGaveUp)}
}

// isFullList tells a list from a watch, and from the one-item list before a resume.
func isFullList(req *http.Request) bool { return !isWatch(req) && req.URL.Query().Get("limit") != "1" }
