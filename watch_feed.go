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
	outageCheck   = 5 * time.Second // from the end of an outage to the list that checks for lost data
	// maxStepFailures is how often a step fails in a row before the feed tries a list instead.
	maxStepFailures = 3
)

// failureLimit is higher for a busy server, on which a list would only add to the load.
func failureLimit(err error) int {
	if errors.Is(err, ErrThrottled) || errors.Is(err, ErrUnavailable) {
		return 10
	}
	return maxStepFailures
}

// A feed keeps up with one namespace, or with all. It is a state machine, and only
// the feed's own goroutine uses it.
//
//	state       goes on to
//	listing     streaming
//	streaming   resuming; or listing, if its version is of no use or streams keep failing
//	resuming    streaming; checking, every Relist; or listing, if storage was restored
//	checking    streaming; catchingUp, if its list differs; or resuming, if its list fails
//	catchingUp  the same states as streaming
type feed struct {
	// These never change.
	ctx       context.Context
	source    source
	opts      WatchOptions
	namespace string
	out       outbox
	reader    *pruner

	known   known
	health  health
	streams streamHistory
}

// A state is what a feed does next. Its step does that, and returns the state after
// it. With an error, the feed backs off before it takes the next step.
type state interface {
	step(*feed) (next state, err error)
}

// known is what the consumer has been told.
type known struct {
	entries   map[Key]*entry // nil before the first list
	version   string         // of entries
	resumable bool           // the last list had a version
	listedAt  time.Time
	checkAt   time.Time // when to compare entries with a list again
}

// health is how the feed's requests have gone.
type health struct {
	connected    bool      // a stream has been opened at least once
	unreachable  bool      // the server could not be reached, and may have lost data meanwhile
	behindSince  time.Time // zero while streams work
	failures     int       // in a row, of any step; it sets the backoff
	brokenLists  int       // in a row, that had to start again
	failedStarts int       // lists in a row whose first page had a temporary error
	listFailed   bool      // a list has failed, perhaps because its pages overlapped, so they no longer do
}

// streamHistory is what the latest streams say about whether streams work at all.
type streamHistory struct {
	empty          int           // in a row, that ended early without an event; they lead to a list
	brief          int           // in a row, that ended at once; they lead to a pause
	relistInterval time.Duration // how long after a list empty streams may cause another
	headers        headerState
}

// A headerState says what to make of a stream that times out waiting for its headers.
type headerState int

const (
	headersArrive headerState = iota // the last stream opened
	headersHeld                      // it timed out, so a proxy may be holding them until the first event
	headersLost                      // a list has since found changes, so such timeouts are failures
)

func newFeed(ctx context.Context, w *watcher, namespace string) *feed {
	return &feed{
		ctx: ctx, source: w.source, opts: w.opts, namespace: namespace,
		out: outbox{ctx, w, namespace}, reader: w.source.pruner(),
	}
}

func (f *feed) run() {
	defer forwardPanic(f.out.run)
	var current state = listing{}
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

// pager returns a pager that leaves retries to the feed.
func (f *feed) pager(first pageQuery) *pager {
	pages := f.source.pager(f.namespace, first)
	pages.reader, pages.once = f.reader, true
	return pages
}

// noteUnreachable records a request that failed, and returns its error.
func (f *feed) noteUnreachable(err error) error {
	f.health.unreachable = f.health.unreachable || statusOf(err).Code != http.StatusTooManyRequests
	return err
}

func (f *feed) noteConnected() {
	f.health.connected, f.health.unreachable, f.streams.headers = true, false, headersArrive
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
