package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const (
	maxRetryDelay = 30 * time.Second
	briefStream   = 500 * time.Millisecond // a stream that ends sooner, with no event, has failed
	outageCheck   = 5 * time.Second        // from the end of an outage to the list that checks for lost data
)

// A feed keeps up with one namespace, or with all, by stepping through the states
// in watch_states.go. Only the feed's own goroutine uses it.
type feed struct {
	// These never change.
	ctx       context.Context
	source    source
	opts      WatchOptions
	namespace string
	out       outbox
	reader    *pruner

	known  known
	health health
}

// known is what the consumer has been told.
type known struct {
	entries     map[Key]*entry // nil before the first list
	version     string         // of entries
	listVersion string         // of the last list
	checkAt     time.Time      // when to compare entries with a list again
}

// health is how the feed's requests have gone.
type health struct {
	connected    bool      // a stream has been opened at least once
	unreachable  bool      // the server could not be reached, and may have lost data meanwhile
	failures     int       // in a row
	emptyStreams int       // in a row
	behindSince  time.Time // zero while streams work
}

func newFeed(ctx context.Context, w *watcher, namespace string) *feed {
	return &feed{
		ctx: ctx, source: w.source, opts: w.opts, namespace: namespace,
		out: outbox{ctx, w, namespace}, reader: w.source.pruner(),
	}
}

func (f *feed) run() {
	defer forwardPanic(f.out.run)
	var current state = listing{version: f.opts.startVersion()}
	for f.ctx.Err() == nil {
		next, err := current.step(f)
		if err != nil && f.ctx.Err() == nil {
			if err := f.retry(err); err != nil {
				f.out.giveUp(err)
				return
			}
		}
		current = next
	}
}

// retry waits after a failure, or returns the error that ends the watch.
func (f *feed) retry(err error) error {
	f.health.failures++
	badStart := f.known.entries == nil && f.opts.ResourceVersion != "" && isVersionUnavailable(err)
	switch {
	case badStart || !f.health.connected && isPermanent(err) || errors.Is(err, errClosed):
		return err
	case f.opts.MaxRetries > 0 && f.health.failures > f.opts.MaxRetries:
		return fmt.Errorf("kube: watch of %s: giving up after %d retries: %w", f.source.kind, f.opts.MaxRetries, err)
	}
	delay := backoff(f.opts.RetryDelay, maxRetryDelay, f.health.failures, err)
	f.reconnecting(err, delay)
	f.out.onError(err)
	return f.source.client.sleep(f.ctx, delay)
}

func isVersionUnavailable(err error) bool {
	return errors.Is(err, ErrExpired) || hasCause(err, "ResourceVersionTooLarge")
}

// noteUnreachable records a request that failed, and returns its error.
func (f *feed) noteUnreachable(err error) error {
	f.health.unreachable = f.health.unreachable || statusOf(err).Code != http.StatusTooManyRequests
	return err
}

func (f *feed) noteConnected() {
	// Restored storage that has already passed our version resumes without an error.
	if soon := time.Now().Add(outageCheck); f.health.unreachable && soon.Before(f.known.checkAt) {
		f.known.checkAt = soon
	}
	f.health.connected, f.health.unreachable = true, false
	f.out.setOutage(outage{})
	f.out.report(WatchReport{Type: WatchConnected})
}

// reconnecting reports the end of a stream. The error is nil if the end was routine.
func (f *feed) reconnecting(err error, delay time.Duration) {
	if err != nil {
		if f.health.behindSince.IsZero() {
			f.health.behindSince = time.Now()
		}
		f.out.setOutage(outage{f.health.behindSince, err})
	}
	f.out.report(WatchReport{Type: WatchReconnecting, Err: err, Delay: delay})
}
