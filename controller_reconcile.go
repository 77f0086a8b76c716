package kube

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

// ReconcileOptions configures [Resource.Reconcile].
type ReconcileOptions struct {
	// Queue is shared with other calls, or gives statistics; the keys are [ByName].
	// If it is nil, the call has its own, with this many Workers.
	Queue   *Queue
	Workers int
	// Triggers are other objects whose changes wake a key.
	Triggers []Trigger
	// SkipSameGeneration ignores changes that leave metadata.generation as it was,
	// such as those to status or labels. It never ignores the start of a deletion,
	// nor any change to a kind that has no generation.
	SkipSameGeneration bool
	// RetryDelay is the pause after a key's first error, which doubles up to
	// 5 min; 100 ms if zero.
	RetryDelay time.Duration
	// OnError gets each error or panic of the callback, one at a time, and what the
	// watches survive unless they have an OnError of their own.
	OnError func(error)
	// Watch applies to the triggers' watches too, which call its functions concurrently.
	Watch *WatchOptions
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
// not selected. It comes from a cache, so it may lag behind the caller's own writes.
//
// A key never runs twice at once. Changes that arrive while it waits are folded
// into that run, and those during a run cause one more. After an error or a panic
// the key is retried with backoff; see also [RequeueAfter].
//
// When ctx ends or a watch fails for good, Reconcile cancels the running calls,
// waits for them, and returns the cause.
func (r Resource[T]) Reconcile(ctx context.Context, reconcile func(context.Context, Key, *T) error, opts *ReconcileOptions) error {
	o := orZero(opts)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	ctl, err := r.newController(ctx, o.Queue, o.Workers, o.OnError)
	switch {
	case err != nil:
		return err
	case reconcile == nil:
		return r.errorf("Reconcile needs a function")
	case o.RetryDelay < 0:
		return r.errorf("RetryDelay may not be negative")
	case slices.ContainsFunc(o.Triggers, func(t Trigger) bool { return t.watch == nil }):
		return r.errorf("a Trigger lacks its function, or was not made by Owned or Mapped")
	}
	cache := NewCache(r, ctl.watchOptions(o.Watch))
	rec := &reconciler{controller: ctl, scope: r.scope, opts: o, store: cache.store, keys: map[Key]*keyState{}}
	rec.call = func(key Key) error {
		e := cache.store.entry(key)
		if e == nil {
			return reconcile(ctx, key, nil)
		}
		if obj, ok := cache.decode(key, e); ok {
			return reconcile(ctx, key, &obj)
		}
		return nil // it exists but does not decode, which the watch has reported
	}
	cache.store.onChange = func(c change) {
		if !o.SkipSameGeneration || !c.modifies() || c.was.isNewGeneration(c.now) {
			rec.wake(c.key)
		}
	}
	rec.run(cancel)
	return context.Cause(ctx)
}

// isNewGeneration reports whether next has a new generation, or starts a deletion.
func (e *entry) isNewGeneration(next *entry) bool {
	return next.generation == 0 || next.generation != e.generation || next.deleting != e.deleting
}

type reconciler struct {
	*controller
	scope scope
	opts  ReconcileOptions
	call  func(Key) error
	store *store

	mu      sync.Mutex
	started bool
	keys    map[Key]*keyState // only those with a run to come
}

type keyState struct {
	queued   bool
	failures int
	later    *time.Timer
}

func (rec *reconciler) run(cancel context.CancelCauseFunc) {
	caches := []*store{rec.store}
	for _, trigger := range rec.opts.Triggers {
		caches = append(caches, trigger.watch(rec))
	}
	var running sync.WaitGroup
	for _, cache := range caches {
		running.Go(func() { cancel(cache.run(rec.ctx)) })
	}
	if !slices.ContainsFunc(caches, func(cache *store) bool { return cache.waitSynced(rec.ctx) != nil }) {
		rec.mu.Lock()
		rec.started = true
		entries, _ := rec.store.snapshot() // it has all the changes that wake has ignored
		for _, key := range slices.SortedFunc(maps.Keys(entries), compareKeys) {
			rec.enqueueLocked(key)
		}
		rec.mu.Unlock()
	}
	running.Wait()
	rec.mu.Lock()
	rec.started = false
	for _, state := range rec.keys {
		state.cancelLater()
	}
	rec.mu.Unlock()
	rec.wait()
}

func (rec *reconciler) wake(key Key) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.started {
		rec.enqueueLocked(key)
	}
}

func (rec *reconciler) enqueueLocked(key Key) {
	state := cmp.Or(rec.keys[key], &keyState{})
	if state.queued {
		return
	}
	state.cancelLater()
	rec.keys[key], state.queued = state, true
	rec.queue.add(ByName(rec.kind, key), &task{
		controller: rec.controller, object: key,
		call: func() error {
			rec.mu.Lock()
			state.queued = false // a change from here on needs another run
			rec.mu.Unlock()
			return rec.call(key)
		},
		settle: func(err error) time.Duration {
			rec.settle(key, state, err)
			return 0
		},
	})
}

func (rec *reconciler) settle(key Key, state *keyState, err error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	delay := cmp.Or(rec.opts.RetryDelay, 100*time.Millisecond)
	if isFailure(err) {
		state.failures++
		delay = backoff(delay, 5*time.Minute, state.failures, err)
	} else {
		state.failures = 0
	}
	if after, _ := asRequeue(err); after > 0 {
		delay = after
	}
	switch {
	case state.queued:
	case err != nil && rec.started:
		state.later = time.AfterFunc(delay, func() { rec.wake(key) })
	default:
		delete(rec.keys, key)
	}
}

func (s *keyState) cancelLater() {
	if s.later != nil {
		s.later.Stop()
	}
}
