package kube

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"
)

// A source is what a watch needs of a Resource, without its type parameter.
type source struct {
	scope
	// where applies the Where functions to an object, and fails if that does not decode.
	where func(key Key, pruned string) (bool, error)
}

func (r Resource[T]) source() source {
	if len(r.where) == 0 {
		return source{r.scope, func(key Key, pruned string) (bool, error) { return true, r.checkDecodes(key, pruned) }}
	}
	return source{r.scope, func(key Key, pruned string) (bool, error) {
		obj, err := r.decode(key, pruned)
		return err == nil && r.passes(obj), err
	}}
}

// A consumer receives the results of a watch. Its methods are called one at a time,
// by the goroutine that called watch. An error from one of them ends the watch.
type consumer interface {
	apply(batch) error
	// synced is called once, when every namespace has had its first list.
	synced() error
	// setOutage is given the zero outage when the namespace is up to date again.
	setOutage(namespace string, o outage)
}

// A batch is the result of one watch event or one list. It may have no changes.
type batch struct {
	namespace string // empty for all
	changes   []change
	version   string    // the resourceVersion that the watch has now reached
	listedAt  time.Time // when the list was requested; zero for an event
	first     bool      // it is the namespace's first list
}

// An outage says since when and why a watch is behind the server.
type outage struct {
	since time.Time
	err   error
}

// A watcher connects the feeds of one watch, each of which has its own goroutine, to
// the consumer, which runs in the caller's.
type watcher struct {
	// These never change, so every goroutine may read them.
	source source
	opts   WatchOptions
	id     string
	log    *slog.Logger
	calls  chan func() error // from the feeds to the caller's goroutine

	// Only the caller's goroutine uses these.
	consumer consumer
	unsynced int // namespaces that wait for their first list
}

// watch runs a feed for each namespace until there is an error to return.
func (s source) watch(ctx context.Context, opts WatchOptions, to consumer) error {
	if err := s.checkCollection(); err != nil {
		return err
	}
	if opts.RetryDelay < 0 || opts.ServerTimeout < 0 {
		return s.errorf("RetryDelay and ServerTimeout may not be negative")
	}
	w := &watcher{
		source: s, opts: opts.withDefaults(), id: fmt.Sprintf("%08x", rand.Uint32()),
		calls: make(chan func() error, 32), consumer: to, unsynced: len(s.listNamespaces()),
	}
	w.log = s.client.log.With("watch", w.id, "kind", s.kind.String())
	var feeds sync.WaitGroup
	defer feeds.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, namespace := range s.listNamespaces() {
		feeds.Go(newFeed(ctx, w, namespace).run)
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

func (w *watcher) apply(b batch) error {
	if err := w.consumer.apply(b); err != nil || !b.first {
		return err
	}
	w.consumer.setOutage(b.namespace, outage{})
	if w.unsynced--; w.unsynced > 0 {
		return nil
	}
	return w.consumer.synced()
}

// An outbox is how a feed reaches the caller's goroutine. Its methods block while
// that goroutine is behind.
type outbox struct {
	ctx       context.Context
	watcher   *watcher
	namespace string
}

func (o outbox) post(call func() error) {
	if o.ctx.Err() != nil {
		return
	}
	select {
	case o.watcher.calls <- call:
	case <-o.ctx.Done():
	}
}

// run is post for a call that cannot end the watch.
func (o outbox) run(call func()) {
	o.post(func() error {
		call()
		return nil
	})
}

func (o outbox) send(b batch) {
	b.namespace = o.namespace
	o.post(func() error { return o.watcher.apply(b) })
}

func (o outbox) setOutage(current outage) {
	o.run(func() { o.watcher.consumer.setOutage(o.namespace, current) })
}

func (o outbox) onError(err error) { o.run(func() { o.watcher.opts.OnError(err) }) }

// skipObject reports an object that does not decode.
func (o outbox) skipObject(err error) {
	o.run(func() { o.watcher.log.WarnContext(o.ctx, "watch skips an object", "error", err) })
	o.onError(err)
}

func (o outbox) report(r WatchReport) { o.run(func() { o.reportNow(r) }) }

// reportNow runs in the caller's goroutine.
func (o outbox) reportNow(r WatchReport) {
	w := o.watcher
	r.ID, r.Kind, r.Namespace = w.id, w.source.kind, o.namespace
	level := slog.LevelDebug
	if r.Delay > 0 || r.Type == WatchGaveUp {
		level = slog.LevelWarn
	}
	w.log.Log(o.ctx, level, "watch "+string(r.Type), "namespace", r.Namespace, "error", r.Err, "delay", r.Delay, "missed", r.Missed)
	w.opts.OnReport(r)
}

// giveUp ends the watch with err.
func (o outbox) giveUp(err error) {
	o.post(func() error { // in one call, so that no other feed's report comes after this one
		o.reportNow(WatchReport{Type: WatchGaveUp, Err: err})
		return err
	})
}
