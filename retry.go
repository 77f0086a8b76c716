package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"runtime/debug"
	"time"
)

// This file has the timeouts of requests, the rule for which failures are retried, and
// the pauses between attempts. It ends with the helpers for contexts and goroutines that those need.

// Timeouts limits each request, with its retries. Zero means the default, and a
// negative value no limit. Only time spent waiting for the server or for a
// credential counts. Time in the caller's function or loop, or between its reads of
// a log, does not.
//
// A request that gets a 429 is retried until its timeout, except by [Client.Do],
// Exec, Attach and Dial. If a page of a list times out while its objects are still arriving,
// List and the watches ask for smaller pages, each with a new timeout.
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
	return target == ErrTimeout || target == context.DeadlineExceeded
}

// timedOut reports whether err is one of our own timeouts, and not the caller's deadline.
func timedOut(err error) bool { return errors.As(err, new(timeout)) }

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

// stop ends the stopwatch and cancels its context.
func (w *stopwatch) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// timedBody runs a paused stopwatch during each Read, and stops it on Close.
type timedBody struct {
	src   io.ReadCloser
	ctx   context.Context
	clock *stopwatch
}

func (b timedBody) Read(p []byte) (int, error) {
	b.clock.resume()
	n, err := b.src.Read(p)
	b.clock.pause()
	// After a cancellation the body may end with io.EOF, which must not look like success.
	if err != nil && b.ctx.Err() != nil {
		err = causeOf(b.ctx)
	}
	return n, err
}

func (b timedBody) Close() error {
	defer b.clock.stop()
	return b.src.Close()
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

const (
	maxAttempts   = 5               // not counting those that the server throttles
	maxRetryAfter = 5 * time.Minute // a longer Retry-After counts as this long
)

// A finalError ends the retries of a request, whatever its cause.
type finalError struct{ error }

// retry calls attempt until it succeeds, or until another call is pointless or would not
// fit into the timeout. Only the timeout ends the retries of a throttled request.
func (c *Client) retry(ctx context.Context, clock *stopwatch, r *request, attempt func() error) error {
	for attempts, throttled := 1, 0; ; attempts++ {
		err := attempt()
		if final, ok := err.(finalError); ok {
			return final.error
		}
		if errors.Is(err, ErrThrottled) {
			throttled++
		}
		lastAttempt := r.once || attempts-throttled == maxAttempts || ctx.Err() != nil
		if err == nil || lastAttempt || !mayRetry(r.method, err) {
			return err
		}
		pause := requestBackoff(attempts, err)
		if pause >= clock.remaining() {
			return err
		}
		c.log.debug(ctx, "retrying a request", "error", err, "delay", pause)
		if cause := c.sleep(ctx, pause); cause != nil {
			return fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
}

// mayRetry reports whether sending a request again could help, and is safe.
func mayRetry(method string, err error) bool {
	switch status := statusOf(err); {
	case isPermanent(err):
		return false
	case wasNotCarriedOut(err):
		return true
	case method != http.MethodGet:
		return false // the write may have been carried out
	case status.Code == 0:
		return true // the connection broke
	case status.Code >= 500 && status.RetryAfter > 0:
		return true
	default: // not a plain 500, which is as often the request's fault as the server's
		return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrTimeout) || status.etcdBusy
	}
}

// wasNotCarriedOut reports whether err proves that the request has had no effect.
func wasNotCarriedOut(err error) bool {
	var network *net.OpError // from a transport that WrapTransport put in the place of ours
	notConnected := errors.As(err, &network) && (network.Op == "dial" || network.Op == "proxyconnect")
	refusedEarly := errors.Is(err, ErrThrottled) || isShuttingDown(statusOf(err)) || statusOf(err).quotaRace
	return errors.As(err, new(unsentError)) || errors.Is(err, errNoCredentialYet) || notConnected || refusedEarly
}

// isShuttingDown recognises the message of k8s.io/apiserver/pkg/server/filters/waitgroup.go, which
// all supported versions send before any handler runs.
func isShuttingDown(e *StatusError) bool {
	return e.Code == http.StatusServiceUnavailable && e.Message == "apiserver is shutting down"
}

// isPermanent reports whether err will recur until someone changes something.
func isPermanent(err error) bool {
	switch code := statusOf(err).Code; code {
	case 0:
		var untrusted *tls.CertificateVerificationError
		return errors.As(err, &untrusted) || errors.As(err, new(credentialError)) || errors.Is(err, http.ErrSchemeMismatch) ||
			errors.Is(err, errClosed) || errors.Is(err, errTooLarge) || errors.Is(err, errTooDeep)
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusGone, http.StatusTooManyRequests:
		return false
	default:
		return code < 500
	}
}

func requestBackoff(failures int, err error) time.Duration {
	return backoff(100*time.Millisecond, 5*time.Second, failures, err)
}

// conflictBackoff is the pause after another writer has got there first.
func conflictBackoff(conflicts int) time.Duration {
	return backoff(4*time.Millisecond, time.Second, conflicts, nil)
}

// backoff returns the pause after that many failures in a row. The pause doubles from first
// up to most, has jitter, and is never less than err's Retry-After.
func backoff(first, most time.Duration, failures int, err error) time.Duration {
	most = max(most, orForever(first)/2*3) // a long first pause is never cut
	pause := orForever(first)
	for ; failures > 1 && pause < most; failures-- {
		pause *= 2
	}
	// Jitter lengthens the first pause but shortens the longest, to stay within both bounds.
	low := min(pause, max(most-most/3, orForever(first)))
	after := retryAfter(err)
	return max(randomBetween(low, low+low/2), min(randomBetween(after, after+after/10), maxRetryAfter))
}

// retryAfter returns how long the server asked us to wait, up to maxRetryAfter.
func retryAfter(err error) time.Duration { return min(statusOf(err).RetryAfter, maxRetryAfter) }

func randomBetween(low, high time.Duration) time.Duration {
	return low + rand.N(max(high-low, 1))
}

// sleep waits between requests. It returns an error if ctx ends
// or the client is closed first.
func (c *Client) sleep(ctx context.Context, d time.Duration) error {
	ctx, stop := mergeCancel(ctx, c.transport.ctx)
	defer stop()
	return sleep(ctx, d)
}

// causeOf is context.Cause, except that it hides a StatusError from errors.As. An
// errgroup cancels with the error of another goroutine, and a 404 from there would
// make our Delete look successful.
func causeOf(ctx context.Context) error {
	cause := context.Cause(ctx)
	if cause != nil && statusOf(cause).Code != 0 {
		return fmt.Errorf("%w: %v", ctx.Err(), cause)
	}
	return cause
}

// mergeCancel returns a context that also ends when other does, with other's cause.
func mergeCancel(ctx, other context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// sleep waits for d. If ctx ends first, sleep returns the cause.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-elapsed(d):
	}
	return causeOf(ctx)
}

// forwardPanic, when deferred, hands a panic in the caller's filter or unmarshaler
// over to the caller's goroutine, where it can be recovered.
func forwardPanic(handOver func(raise func())) {
	if p := recover(); p != nil {
		text := fmt.Sprintf("%v\n\n%s", p, debug.Stack())
		handOver(func() { panic(text) })
	}
}

// elapsed is time.After, but starts no timer if d is not positive. Under testing/synctest, timers that
// have expired already can crash the race detector; see maybeRunChan in runtime/time.go of Go 1.26.
func elapsed(d time.Duration) <-chan time.Time {
	if d > 0 {
		return time.After(d)
	}
	ready := make(chan time.Time)
	close(ready)
	return ready
}
