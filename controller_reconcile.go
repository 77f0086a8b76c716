package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// ReconcileOptions configures [Resource.Reconcile] and [Cache.Reconcile].
type ReconcileOptions struct {
	// Queue is shared with other calls, or gives statistics; the keys are [ByName].
	// If it is nil, the call has its own, with this many Workers.
	Queue   *Queue
	Workers int
	// Triggers wake keys when something other than their own object changes.
	Triggers []Trigger
	// SkipSameGeneration ignores changes that leave metadata.generation as it was,
	// such as those to status or labels. It never ignores the start of a deletion,
	// nor any change to a kind that has no generation.
	SkipSameGeneration bool
	// RetryDelay is the pause after a key's first error, which doubles up to
	// 5 min; 100 ms if zero.
	RetryDelay time.Duration
	// OnError gets each error or panic of the callback or of a trigger's function, one
	// at a time, and what the call's own watches survive unless Watch has an OnError.
	OnError func(error)
	// Watch applies to the watches that the call starts. Those of [Owned] and [Mapped]
	// are among them, and call its functions concurrently.
	Watch *WatchOptions
	// Resync runs each object again once it has had no run for this long, plus up to
	// a tenth as jitter; never if zero. It makes no request.
	Resync time.Duration
}

func (o ReconcileOptions) check(s scope) error {
	switch {
	case o.RetryDelay < 0 || o.Resync < 0:
		return s.errorf("RetryDelay and Resync may not be negative")
	case slices.ContainsFunc(o.Triggers, func(t Trigger) bool { return t.open == nil && t.channel == nil }):
		return s.errorf("a Trigger lacks its function, cache or channel, or was not made by Cache.Trigger, FromChannel, Owned or Mapped")
	}
	return nil
}

// RequeueAfter returns a value for a callback of [Resource.Reconcile] to return:
// it has succeeded, and wants to run again after d, or sooner if there is a change.
// Unless d is positive, it waits for RetryDelay.
func RequeueAfter(d time.Duration) error { return requeue(d) }

type requeue time.Duration

func (r requeue) Error() string { return "kube: requeue after " + time.Duration(r).String() }

// asRequeue looks through wrapping, but not into a join, whose other errors count.
func asRequeue(err error) (time.Duration, bool) {
	for ; err != nil; err = errors.Unwrap(err) {
		if after, ok := err.(requeue); ok {
			return time.Duration(after), true
		}
	}
	return 0, false
}

func isFailure(err error) bool {
	_, requeued := asRequeue(err)
	return err != nil && !requeued
}

// Reconcile calls reconcile with the latest state of each object, from the first
// sync on and after every change. The state is nil if the object is gone, or is
// not selected.
//
// The state comes from a cache, but is not older than the last write to that object
// that reconcile made with its context: the key's next run waits until the cache
// has caught up. Objects that reconcile reads from other caches may still lag.
//
// A key never runs twice at once. Changes that arrive while it waits are folded
// into that run, and those during a run cause one more. After an error or a panic
// the key is retried with backoff, which anyone's change ends early, except a write
// of the failed run itself. At most 100 retries start each second. See also
// [RequeueAfter].
//
// When ctx ends, the client is closed or a watch has a permanent error, Reconcile
// cancels the running calls, waits for them, and returns the cause. A panic in a
// filter is such an error.
func (r Resource[T]) Reconcile(ctx context.Context, reconcile func(context.Context, Key, *T) error, opts *ReconcileOptions) error {
	return reconcileCache(ctx, r, nil, reconcile, orZero(opts))
}

// Reconcile is [Resource.Reconcile] for a cache that the caller runs, so it opens no
// watch. It waits for the first sync of this cache and of those of its triggers, and
// returns the error of their Run if one of them ends.
//
// Several calls may share a cache, and may start and stop while it runs. Each call
// begins with a run for every object.
func (c *Cache[T]) Reconcile(ctx context.Context, reconcile func(context.Context, Key, *T) error, opts *ReconcileOptions) error {
	if c.isZero() {
		return errZeroCache
	}
	return reconcileCache(ctx, c.resource, c, reconcile, orZero(opts))
}

// reconcileCache runs a cache of its own if it is given none.
func reconcileCache[T any](ctx context.Context, r Resource[T], cache *Cache[T], reconcile func(context.Context, Key, *T) error, o ReconcileOptions) error {
	if err := o.check(r.scope); err != nil {
		return err
	}
	if reconcile == nil {
		return r.errorf("Reconcile needs a function")
	}
	ctl, err := r.newController(ctx, o.Queue, o.Workers, o.OnError)
	if err != nil {
		return err
	}
	defer ctl.cancel(nil)
	shared := cache != nil
	if !shared {
		cache = NewCache(r, ctl.watchOptions(o.Watch))
	}
	rec := &reconciler{controller: ctl, opts: o, store: cache.store, keys: map[Key]*keyState{}, holds: map[Key][]*hold{}}
	rec.call = func(ctx context.Context, key Key, e *entry) error {
		if e == nil {
			return reconcile(ctx, key, nil)
		}
		if obj, ok := cache.decode(key, e); ok {
			return reconcile(ctx, key, &obj)
		}
		return nil // it exists but does not decode, which the watch has reported
	}
	rec.inputs = []input{{cache.store, shared, o.changedKey}}
	for _, trigger := range o.Triggers {
		if trigger.open != nil {
			rec.inputs = append(rec.inputs, trigger.open(rec))
		}
	}
	rec.run()
	return context.Cause(rec.ctx)
}

// changedKey returns the key that a change of a reconciled object wakes, if any.
func (o ReconcileOptions) changedKey(c change) []Key {
	if o.SkipSameGeneration && c.modifies() && c.now.generation != 0 && c.now.generation == c.was.generation && c.now.deleting == c.was.deleting {
		return nil
	}
	return []Key{c.key}
}

// A reconciler is one call of Reconcile.
type reconciler struct {
	// These never change once it runs.
	*controller
	opts   ReconcileOptions
	store  *store  // of the reconciled objects
	inputs []input // that store, and those of the triggers
	call   func(context.Context, Key, *entry) error

	mu      sync.Mutex
	active  bool              // all inputs have synced, and ctx has not ended
	keys    map[Key]*keyState // only those with a run under way or to come
	holds   map[Key][]*hold
	retries retryLine
}

// run returns when ctx has ended, and all that it started has ended too.
func (rec *reconciler) run() {
	var following, receiving sync.WaitGroup
	done := make(chan struct{})
	defer receiving.Wait()
	defer close(done) // not sooner, since a callback or a mapping function may be sending
	for _, in := range rec.inputs {
		defer in.store.listen(func(b batch) { rec.onBatch(in, b) })()
		following.Go(func() { rec.follow(in) })
	}
	for _, in := range rec.inputs {
		if err := cmp.Or(in.store.waitSynced(rec.ctx), in.store.endErr()); err != nil {
			rec.cancel(err)
		}
	}
	rec.start()
	for _, trigger := range rec.opts.Triggers {
		if trigger.channel != nil {
			receiving.Go(func() { rec.receive(trigger.channel, done) })
		}
	}
	following.Wait()
	rec.stop()
	rec.wait()
}

func (rec *reconciler) start() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.active = rec.ctx.Err() == nil
	keys, _, _ := rec.store.snapshot() // it has all the changes that were ignored until now
	for _, key := range keys {
		rec.enqueueLocked(key)
	}
}

func (rec *reconciler) stop() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.active = false
	for _, state := range rec.keys {
		state.cancelTimer()
	}
	for key := range rec.holds {
		rec.releaseLocked(key, func(*hold) bool { return true })
	}
}

// onBatch runs in the goroutine of the input's watch.
func (rec *reconciler) onBatch(in input, b batch) {
	for _, c := range b.changes {
		var why cause
		if b.listedAt.IsZero() { // a list may fold anyone's changes into one
			why = cause{in.store.source.kind, c, b.version}
		}
		rec.wake(in.keys(c), why)
	}
	if in.store == rec.store {
		rec.catchUp(b)
	}
}
