package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"
)

const (
	maxRetryDelay = 30 * time.Second
	briefStream   = 500 * time.Millisecond // one that ends sooner with nothing said has failed
	auditDelay    = 5 * time.Second        // from the end of an outage to the list that checks for damage
)

// A follower consumes a watch. An error from it ends the watch.
type follower[T any] struct {
	apply  func(changes []change[T], first bool) error // one event, or all that one list found
	synced func() error                                // every namespace has had its first list
	stale  func(namespace string, why *StaleError)     // nil when it is live again
}

// A watcher is what the feeds of one watch share.
type watcher[T any] struct {
	Resource[T]
	follower[T]
	opts     WatchOptions
	id       string
	log      *slog.Logger
	calls    chan func() error // from the feeds, to run in the consumer's goroutine
	unsynced int
}

// follow runs a feed for each namespace until there is an error to return.
func (r Resource[T]) follow(ctx context.Context, opts WatchOptions, to follower[T]) error {
	if err := r.checkCollection(); err != nil {
		return err
	}
	if opts.RetryDelay < 0 || opts.ServerTimeout < 0 {
		return r.errorf("RetryDelay and ServerTimeout may not be negative")
	}
	r.retriesItself = true
	w := &watcher[T]{
		Resource: r, follower: to, opts: opts.withDefaults(), id: fmt.Sprintf("%08x", rand.Uint32()),
		calls: make(chan func() error, 32), unsynced: len(r.listNamespaces()),
	}
	w.log = r.client.log.With("watch", w.id, "kind", r.kind.String())
	var feeds sync.WaitGroup
	defer feeds.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, namespace := range r.listNamespaces() {
		f := &feed[T]{watcher: w, ctx: ctx, namespace: namespace, reader: r.pruner()}
		feeds.Go(f.run)
	}
	for ctx.Err() == nil {
		select {
		case call := <-w.calls:
			if err := call(); err != nil {
				return err
			}
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (o WatchOptions) withDefaults() WatchOptions {
	o.RetryDelay = orForever(cmp.Or(o.RetryDelay, 500*time.Millisecond))
	o.IdleTimeout = orForever(cmp.Or(o.IdleTimeout, 5*time.Minute))
	o.ServerTimeout = orForever(cmp.Or(o.ServerTimeout, 10*time.Minute))
	o.Relist = orForever(cmp.Or(o.Relist, 10*time.Minute))
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	if o.OnReport == nil {
		o.OnReport = func(WatchReport) {}
	}
	return o
}

// A feed keeps up with one namespace, or with all. It is a state machine:
//
//	listing ──▶ streaming ──▶ resuming ──▶ streaming ...
//	   ▲            │             │
//	   └────────────┴─────────────┘ when the version is no use
type feed[T any] struct {
	*watcher[T]
	ctx       context.Context
	namespace string
	reader    *pruner

	phase   phase
	known   map[Key]*entry // what the consumer was told; nil before the first list
	version string         // of known; opaque
	listed  string         // the version of the last list
	auditAt time.Time
	horizon string // the server's version when an audit fell due

	connected  bool // ever
	outage     bool // the server could not be reached, and may have lost data meanwhile
	failures   int  // in a row
	listFailed bool // the last of them was a list
	barren     int  // streams in a row that brought nothing
	staleSince time.Time
}

type phase int

const (
	listing phase = iota
	streaming
	resuming
)

func (f *feed[T]) run() {
	defer forwardPanic(f.tell)
	for f.ctx.Err() == nil {
		var err error
		was := f.phase
		switch f.phase {
		case listing:
			err = f.list()
		case streaming:
			err = f.stream()
		case resuming:
			err = f.resume()
		}
		if err != nil && f.ctx.Err() == nil {
			f.listFailed = was == listing
			if err = f.retry(err); err != nil {
				f.report(WatchReport{Type: WatchGaveUp, Err: err})
				f.post(func() error { return err })
				return
			}
		}
	}
}

// retry waits after a failure, or returns the error that ends the watch.
func (f *feed[T]) retry(err error) error {
	f.failures++
	badStart := f.known == nil && f.opts.ResourceVersion != "" && isVersionUnavailable(err)
	switch {
	case badStart || !f.connected && isPermanent(err) || errors.Is(err, errClosed):
		return err
	case f.opts.MaxRetries > 0 && f.failures > f.opts.MaxRetries:
		return fmt.Errorf("kube: watch of %s: giving up after %d retries: %w", f.kind, f.opts.MaxRetries, err)
	}
	delay := backoff(f.opts.RetryDelay, max(maxRetryDelay, f.opts.RetryDelay*3/2), f.failures, err)
	f.reconnecting(err, delay)
	f.tell(func() { f.opts.OnError(err) })
	_ = sleep(f.ctx, delay) // run sees the end of the context
	return nil
}

func isVersionUnavailable(err error) bool {
	return errors.Is(err, ErrExpired) || hasCause(err, "ResourceVersionTooLarge")
}

func (f *feed[T]) list() error {
	version := ""
	if f.known == nil && f.opts.ResourceVersion != "0" {
		version = f.opts.ResourceVersion
	}
	return f.listAt(version)
}

// listAt sends the difference between a list and what is known, or nothing if
// the list fails.
func (f *feed[T]) listAt(version string) error {
	found := make(map[Key]*entry, len(f.known))
	version, err := followPages(PageOptions{ResourceVersion: version}, func(opts PageOptions) (listMeta, error) {
		return f.readPage(f.ctx, f.reader, f.namespace, opts, func(it *item) error {
			if c := f.examine(it); c.now != nil {
				found[c.key] = c.now
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	changes, first := difference[T](f.known, found), f.known == nil
	f.known, f.version, f.listed, f.horizon, f.phase, f.outage = found, version, version, "", streaming, false
	f.auditAt = time.Now().Add(randomBetween(f.opts.Relist-f.opts.Relist/10, f.opts.Relist))
	if f.listFailed { // otherwise it is streams that fail, and a list proves nothing
		f.failures = 0
	}
	if !first {
		f.report(WatchReport{Type: WatchRelisted, Missed: len(changes)})
	}
	f.post(func() error { return f.deliverList(changes, first) })
	return nil
}

func (f *feed[T]) deliverList(changes []change[T], first bool) error {
	if err := f.apply(changes, first); err != nil || !first {
		return err
	}
	f.stale(f.namespace, nil)
	if f.unsynced--; f.unsynced > 0 {
		return nil
	}
	return f.synced()
}

// resume decides whether the stream can go on from the last version.
func (f *feed[T]) resume() error {
	if f.listed == "" { // the server has no versions
		f.phase = listing
		return nil
	}
	// After a failure the stream catches up first.
	if !time.Now().Before(f.auditAt) && f.staleSince.IsZero() {
		return f.audit()
	}
	// A watch from a version that the server has not reached, as after its storage
	// was restored, is silent. Only a list at that version says so.
	switch _, err := f.probe(f.version); {
	case err == nil || errors.Is(err, ErrExpired): // the watch cache may still reach back that far
		f.phase = streaming
	case isVersionUnavailable(err) || errors.Is(err, ErrInvalid):
		f.phase = listing
	default:
		return f.unreachable(err)
	}
	return nil
}

// probe returns the version of the shortest possible list.
func (f *feed[T]) probe(version string) (string, error) {
	meta, err := f.readPage(f.ctx, f.reader, f.namespace, PageOptions{Limit: 1, ResourceVersion: version}, func(*item) error { return nil })
	return meta.ResourceVersion, err
}

// audit lists at a version that the stream has passed. So it finds only what the
// stream dropped, and lets it go on without skipping an event.
func (f *feed[T]) audit() (err error) {
	switch {
	case f.version != f.listed:
		err = f.listAt(f.version)
	case f.horizon != "":
		err = f.listAt(f.horizon)
	default: // quiet or mute: one more brief stream may bring what has happened by now
		f.horizon, err = f.probe("")
		f.phase = streaming
	}
	if err == nil {
		return nil
	}
	if isVersionUnavailable(err) || !mayRetry(http.MethodGet, err) {
		f.phase = listing
		return nil
	}
	f.phase, f.auditAt = resuming, time.Now().Add(min(f.opts.Relist, maxRetryDelay))
	return f.unreachable(err)
}

func (f *feed[T]) unreachable(err error) error {
	f.outage = f.outage || statusOf(err).Code != http.StatusTooManyRequests
	return err
}

func (f *feed[T]) stream() error {
	f.phase = resuming
	s, err := f.openStream(f.ctx, f.namespace, f.version, f.opts.ServerTimeout)
	if isVersionUnavailable(err) {
		return f.streamEnded(err, false)
	} else if err != nil {
		return f.unreachable(err)
	}
	// Restored storage that has already passed our version resumes without complaint.
	if soon := time.Now().Add(auditDelay); f.outage && soon.Before(f.auditAt) {
		f.auditAt = soon
	}
	f.connected, f.outage = true, false
	f.tell(func() { f.stale(f.namespace, nil) })
	f.report(WatchReport{Type: WatchConnected})

	from, opened := f.version, time.Now()
	err = s.read(f.reader, f.opts.IdleTimeout, max(time.Until(f.auditAt), min(f.opts.Relist, briefStream)), f.onEvent)
	if errors.Is(err, errRoutine) {
		return f.streamEnded(nil, true)
	}
	long := briefStream
	if statusOf(err).Code != 0 {
		long = maxRetryDelay // a server may think for seconds before it sends an error
	}
	return f.streamEnded(err, f.version != from || time.Since(opened) >= long)
}

// streamEnded returns an error if the end counts as a failure. One break does not.
func (f *feed[T]) streamEnded(err error, worked bool) error {
	if f.barren++; worked {
		f.failures, f.barren, f.staleSince = 0, 0, time.Time{}
	}
	if isVersionUnavailable(err) || errors.Is(err, errUnreadable) || f.barren >= 3 {
		f.phase = listing
	}
	switch {
	case f.barren >= 2:
		return cmp.Or(err, fmt.Errorf("kube: watch of %s: the server keeps closing the stream at once", f.kind))
	case errors.Is(err, errUnreadable) || statusOf(err).Code != 0 && !errors.Is(err, ErrExpired):
		return err
	}
	f.reconnecting(err, 0)
	return nil
}

func (f *feed[T]) reconnecting(err error, delay time.Duration) {
	if err != nil {
		if f.staleSince.IsZero() {
			f.staleSince = time.Now()
		}
		why := &StaleError{Since: f.staleSince, Err: err}
		f.tell(func() { f.stale(f.namespace, why) })
	}
	f.report(WatchReport{Type: WatchReconnecting, Err: err, Delay: delay})
}

func (f *feed[T]) report(r WatchReport) {
	r.ID, r.Kind, r.Namespace = f.id, f.kind, f.namespace
	f.tell(func() {
		level := slog.LevelDebug
		if r.Delay > 0 || r.Type == WatchGaveUp {
			level = slog.LevelWarn
		}
		f.log.Log(f.ctx, level, "watch "+string(r.Type), "namespace", r.Namespace, "error", r.Err, "delay", r.Delay, "missed", r.Missed)
		f.opts.OnReport(r)
	})
}

// post has the consumer's goroutine make a call. It blocks while that is behind.
func (f *feed[T]) post(call func() error) {
	if f.ctx.Err() != nil {
		return
	}
	select {
	case f.calls <- call:
	case <-f.ctx.Done():
	}
}

func (f *feed[T]) tell(call func()) {
	f.post(func() error {
		call()
		return nil
	})
}
