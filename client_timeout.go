package kube

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"time"
)

// Timeouts limits each request, with its retries. Zero means the default, and a
// negative value no limit. Only time spent waiting for the server or for a
// credential counts. Time in the caller's function or loop, or between its reads of
// a log, does not.
type Timeouts struct {
	Read   time.Duration // a Get, each page of a list, a log that is not followed; 30 s
	Create time.Duration // Create and Evict; 2 min
	Update time.Duration // Apply, Patch, Replace, and an Update with all its attempts; 2 min
	Delete time.Duration // Delete and DeleteAll; 3 min
	Stream time.Duration // to the response headers of a watch, a followed log, Exec, Attach or Dial; 15 s
}

// A timeout is a setting of Timeouts, and also the error for having reached it.
type timeout struct {
	after           time.Duration
	likely, setting string // the likely cause, and the name of the setting
}

const (
	slowServer  = "the server may be overloaded or unreachable"
	slowWebhook = "an admission webhook may be slow or unreachable, and the write may yet be carried out"
)

type timeoutSet struct{ read, create, update, delete, stream timeout }

func (t Timeouts) withDefaults() timeoutSet {
	return timeoutSet{
		read:   timeout{cmp.Or(t.Read, 30*time.Second), slowServer, "Config.Timeouts.Read"},
		create: timeout{cmp.Or(t.Create, 2*time.Minute), slowServer, "Config.Timeouts.Create"},
		update: timeout{cmp.Or(t.Update, 2*time.Minute), slowServer, "Config.Timeouts.Update"},
		delete: timeout{cmp.Or(t.Delete, 3*time.Minute), slowServer, "Config.Timeouts.Delete"},
		stream: timeout{cmp.Or(t.Stream, 15*time.Second), slowServer, "Config.Timeouts.Stream"},
	}
}

func (t timeout) Error() string {
	return fmt.Sprintf("timed out after %s: %s; to wait longer, raise %s", t.after, t.likely, t.setting)
}

func (t timeout) Is(target error) bool {
	return target == ErrTimeout || target == context.DeadlineExceeded || target == errNoResponse
}

// Timeout and Temporary make it a net.Error.
func (t timeout) Timeout() bool   { return true }
func (t timeout) Temporary() bool { return true }

const forever = time.Duration(math.MaxInt64 / 4) // with room for jitter

// orForever reads a setting for which a negative value means never.
func orForever(d time.Duration) time.Duration {
	if d < 0 {
		return forever
	}
	return min(d, forever)
}

// A stopwatch cancels a context once it has run for the length of a timeout.
type stopwatch struct {
	timer  *time.Timer
	cancel context.CancelCauseFunc
	left   time.Duration
	since  time.Time
}

func (t timeout) start(ctx context.Context) (context.Context, *stopwatch) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &stopwatch{cancel: cancel, left: orForever(t.after), since: time.Now()}
	w.timer = time.AfterFunc(w.left, func() { cancel(t) })
	return ctx, w
}

func (w *stopwatch) remaining() time.Duration { return w.left - time.Since(w.since) }

func (w *stopwatch) pause() {
	w.timer.Stop()
	w.left = w.remaining()
}

func (w *stopwatch) resume() {
	w.since = time.Now()
	w.timer.Reset(w.left)
}

// stop cancels the context too.
func (w *stopwatch) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// timedReader runs a paused stopwatch during each Read.
type timedReader struct {
	src   io.Reader
	ctx   context.Context
	clock *stopwatch
}

func (b timedReader) Read(p []byte) (int, error) {
	b.clock.resume()
	n, err := b.src.Read(p)
	b.clock.pause()
	// After a cancellation the body may end with io.EOF, which must not look like success.
	if err != nil && b.ctx.Err() != nil {
		err = causeOf(b.ctx)
	}
	return n, err
}

// timedBody also stops the stopwatch when it is closed.
type timedBody struct {
	timedReader
	body io.Closer
}

func (b timedBody) Close() error {
	defer b.clock.stop()
	return b.body.Close()
}

func (c *Client) timeoutFor(method string) timeout {
	switch method {
	case http.MethodPost:
		return c.timeouts.create
	case http.MethodPut, http.MethodPatch:
		return c.timeouts.update
	case http.MethodDelete:
		return c.timeouts.delete
	}
	return c.timeouts.read
}

// wholeSeconds rounds up.
func wholeSeconds(d time.Duration) int64 {
	return int64((min(d, forever) + time.Second - 1) / time.Second)
}
