package kube

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file has Reconcile and its triggers, and decides when each key runs. A run is one call of
// the callback for one key. A change or a trigger wakes a key, which asks for a run.
//
//	state          the key                               goes on to
//	keyWaiting     is idle, or waits for its timer       keyQueued, if it is woken or its requeue or resync is due;
//	                                                     keyInLine, if its backoff is over
//	keyInLine      waits in the retryLine                keyQueued, in its turn or if it is woken
//	keyQueued      waits for a pause, then a worker      keyRunning
//	keyRunning     has a run under way                   keyWaiting, when the run ends; keyRunsAgain, if it is woken
//	keyRunsAgain   was woken during the run under way    keyQueued, when the run ends
//
// A waiting key without a timer is forgotten. The event of a key's own write wakes the key only if
// the run succeeds, so that a failed run cannot end its own backoff. A streak is a series of runs
// that each changed a watched object, and a pause is the wait between the runs of a long streak.
// controller_writes.go tracks those writes and streaks, and decides which state a run is given.

// Reconcile calls reconcile with the latest state of each object, once the cache has
// synced and after every change. The state is nil if the object is gone, or is not
// selected. Each call is called a run.
//
// The state is never older than the last write to that object that reconcile made with
// its context. Until that write has reached the cache, the state comes from a list of that
// one object. If the list fails, the run fails without calling reconcile.
// Objects that reconcile reads from other caches may still lag, and so may the indirect
// effects of a write, such as the deletion of an owner's children. The promise can also fail if
// the watch falls more than 15 minutes behind without any error, or if the server's storage was
// restored and the write gets the same resourceVersion as the cached object. The next relist
// then corrects the cache.
//
// A key never runs twice at once. All changes that arrive while a key waits lead to one run, and
// those during a run lead to one more. After an error or a panic, the key is retried with backoff
// until a run succeeds, even if its object is gone. A change usually ends the backoff early, unless
// the failed run made that change. At most 100 retries start each second, and they take turns
// with other runs, so a retry can be late if very many keys fail. See also [RequeueAfter].
//
// A key whose own writes keep triggering it is slowed down. After 20 runs in a row that each
// changed an object of a watched kind, the key pauses between runs. The pause doubles from 10 ms to
// 5 s, and then a warning names the key. A pause is never longer than RequeueAfter asks for.
//
// When ctx ends, the client is closed or a watch has a permanent error, Reconcile
// cancels the running calls, waits for them, and returns that error, or [context.Cause]
// of ctx. A panic in a watch's filter is a permanent error.
func (r Resource[T]) Reconcile(ctx context.Context, reconcile func(context.Context, Key, *T) error, opts *ReconcileOptions) error {
	return reconcileCache(ctx, r, nil, reconcile, orZero(opts))
}

// Reconcile is [Resource.Reconcile] for a cache that the caller runs, so it opens no
// watch. It waits until this cache and the triggers' caches have synced. If the Run of
// one of those caches ends, Reconcile returns its error.
//
// Several calls may share a cache, and may start and stop while it runs. Each call
// begins with a run for every object.
func (c *Cache[T]) Reconcile(ctx context.Context, reconcile func(context.Context, Key, *T) error, opts *ReconcileOptions) error {
	return reconcileCache(ctx, c.resource, c, reconcile, orZero(opts))
}

// ReconcileOptions configures [Resource.Reconcile] and [Cache.Reconcile].
type ReconcileOptions struct {
	// Set Queue to share workers with other calls, or to read its Stats; the queue keys are
	// [ByName]. If Queue is nil, the call makes its own queue with this many Workers.
	Queue   *Queue
	Workers int
	// Triggers wake keys when something other than their own object changes.
	Triggers []Trigger
	// SkipSameGeneration ignores changes that leave metadata.generation as it was,
	// such as those to status or labels. It never ignores the start of a deletion,
	// nor any change to a kind that has no generation.
	SkipSameGeneration bool
	// RetryDelay is the backoff after a key's first error, which doubles up to
	// 5 min; 100 ms if zero.
	RetryDelay time.Duration
	// OnError receives errors and panics from the callback and from triggers, one at a
	// time. It also receives retried watch errors, unless Watch.OnError is set.
	OnError func(error)
	// Watch applies to all watches that the call starts, including those of [Owned] and
	// [Mapped]. Those watches may call its OnError and OnReport concurrently.
	Watch *WatchOptions
	// Resync runs each object again once it has had no run for this long, plus up to
	// a tenth as jitter; never if zero. It reads the cache, and does not relist.
	Resync time.Duration
}

// RequeueAfter returns a value for a callback of [Resource.Reconcile] to return. It means
// that the run has succeeded, and that the key should run again after d, or sooner if there
// is a change. If d is not positive, RetryDelay is used.
func RequeueAfter(d time.Duration) error { return requeue(d) }

// Trigger wakes keys of a Reconcile when something other than their own object
// changes. Make one with [Owned], [Mapped], [Cache.Trigger] or [FromChannel].
// Keys outside the reconciled namespaces are ignored.
type Trigger struct {
	open    func(*reconciler) input // nil for a channel
	channel <-chan Key
}

// Owned wakes the owner of an object in r when that object is created, changed or deleted.
// It follows owner references, and fetches only the metadata of r. An owner must be in its
// child's namespace or be cluster-scoped. For other children, use a label and [Mapped].
//
// Owned has its own watch, so a run may start before the change reaches your cache of the
// children. If the callback reads such a cache, use [Cache.Trigger] of that cache instead.
func Owned[U any](r Resource[U]) Trigger {
	return Trigger{open: func(rec *reconciler) input {
		owned := As[ownedObject](r)
		if rec.kind.Name == "" {
			owned = owned.withErr(errors.New("Owned needs the Name of the owner's kind"))
		}
		return triggerCache(rec, owned).input(rec, false, func(key Key, obj ownedObject) (owners []Key) {
			for _, ref := range obj.Metadata.OwnerReferences {
				group := ref.APIVersion[:max(0, strings.Index(ref.APIVersion, "/"))]
				owner := rec.keyFor(Key{key.Namespace, ref.Name})
				// Skip an owner that the cache lacks, since another controller may have selected it.
				if ref.Kind == rec.kind.Name && group == rec.kind.Group && rec.store.entry(owner) != nil {
					owners = append(owners, owner)
				}
			}
			return owners
		})
	}}
}

// Mapped wakes the keys that an object in r maps to, both before and after it is
// created, changed or deleted. A panic in keys is reported like one in the callback.
func Mapped[U any](r Resource[U], keys func(U) []Key) Trigger {
	return Trigger{open: func(rec *reconciler) input {
		return triggerCache(rec, r).input(rec, false, func(_ Key, obj U) []Key { return keys(obj) })
	}}
}

// Trigger is [Mapped] for a cache that the caller runs, so it opens no watch. The
// function may read any cache, including this one, which already has the change. The
// cache waits for the function, so the function must not wait for a later change, nor
// for a Reconcile that uses this cache to start or to return.
func (c *Cache[T]) Trigger(keys func(T) []Key) Trigger {
	return Trigger{open: func(rec *reconciler) input {
		return c.input(rec, true, func(_ Key, obj T) []Key { return keys(obj) })
	}}
}

// FromChannel wakes each key that it receives. Reconcile receives from its first
// sync until it returns, so the callback may send too. Reconcile ignores the keys that
// come while it is stopping, and goes on running if the channel is closed.
func FromChannel(keys <-chan Key) Trigger { return Trigger{channel: keys} }

type requeue time.Duration

func (r requeue) Error() string { return "kube: requeue after " + time.Duration(r).String() }

// asRequeue finds a RequeueAfter in a wrapped error. A joined error stays a failure.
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

// reconcileCache runs a cache of its own if it is given none.
func reconcileCache[T any](ctx context.Context, r Resource[T], cache *Cache[T], reconcile func(context.Context, Key, *T) error, o ReconcileOptions) error {
	if o.RetryDelay < 0 || o.Resync < 0 {
		return r.errorf("RetryDelay and Resync may not be negative")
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
	rec := &reconciler{controller: ctl, opts: o, store: cache.store, keys: map[Key]*keyState{}, marks: map[Key]*write{}, writers: map[string]Key{}}
	rec.retries.placed = map[Key]bool{}
	rec.call = func(ctx context.Context, key Key, e *entry) error {
		if e == nil {
			return reconcile(ctx, key, nil)
		}
		if obj, ok := cache.decode(key, e); ok {
			return reconcile(ctx, key, &obj)
		}
		return nil // the object exists but does not decode, which the watch has reported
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
	if o.SkipSameGeneration && c.modifies() {
		sameGeneration := c.now.generation != 0 && c.now.generation == c.was.generation
		if sameGeneration && c.now.deleting == c.was.deleting {
			return nil
		}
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

	mu        sync.Mutex
	active    bool              // all inputs have synced, and ctx has not ended
	keys      map[Key]*keyState // only those with a run under way or to come, or with a streak
	retries   retryLine
	writers   map[string]Key // the key that changed each object first; kept for idleTime
	marks     map[Key]*write // the last write to each object, while the cache may lack that write
	expiredAt time.Time      // when markLocked last cleared old marks
}

// run returns when ctx has ended, and all that it started has ended too.
func (rec *reconciler) run() {
	var following, receiving sync.WaitGroup
	done := make(chan struct{})
	defer receiving.Wait()
	defer close(done) // only at the end, since a callback or a mapping function may be sending to a channel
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
		receiving.Go(func() { rec.receive(trigger.channel, done) })
	}
	following.Wait()
	rec.stop()
	rec.wait()
}

func (rec *reconciler) start() {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.active = rec.ctx.Err() == nil
	keys, _, _ := rec.store.snapshot() // it includes the changes that came before active was set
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
}

// onBatch runs in the goroutine of the input's watch.
func (rec *reconciler) onBatch(in input, b batch) {
	for _, c := range b.changes {
		rec.wake(in.keys(c), &inputEvent{c, in.store, cmp.Or(orZero(c.now).version, b.version), !b.listedAt.IsZero()})
	}
	if in.store == rec.store && !b.listedAt.IsZero() {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		rec.clearMarksLocked(b.namespace, b.listedAt)
	}
}

// An inputEvent is a change in the cache of an input.
type inputEvent struct {
	change
	store   *store
	version string
	listed  bool // a list found the change, and may have folded several writers' changes into it
}

func (e *inputEvent) uid() string { return cmp.Or(e.now, e.was).uid }

// An input is a cache whose changes wake keys of one reconciler.
type input struct {
	store  *store
	shared bool // the user runs the cache; otherwise the reconciler does
	keys   func(change) []Key
}

type ownedObject struct {
	Metadata struct {
		OwnerReferences []OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
}

func triggerCache[U any](rec *reconciler, r Resource[U]) *Cache[U] {
	opts := rec.watchOptions(rec.opts.Watch)
	opts.ResourceVersion = "" // the version belongs to the reconciled kind
	return NewCache(r, opts)
}

// input wakes the keys that the old and the new state of an object map to.
func (c *Cache[T]) input(rec *reconciler, shared bool, keys func(Key, T) []Key) input {
	keysOf := func(key Key, e *entry) []Key {
		defer func() {
			if p := recover(); p != nil {
				rec.failed(c.resource.kind, key, panicError(p))
			}
		}()
		if obj, ok := c.decode(key, e); ok {
			return keys(key, obj)
		}
		return nil
	}
	return input{c.store, shared, func(changed change) []Key {
		return rec.inScope(slices.Concat(keysOf(changed.key, changed.was), keysOf(changed.key, changed.now))...)
	}}
}

// follow runs the input's cache, or waits while the user does. When that cache
// stops, so does the reconciler.
func (rec *reconciler) follow(in input) {
	defer func() {
		_ = recover() // a filter's panic, which the store has turned into its error
		rec.cancel(in.store.endErr())
	}()
	if !in.shared {
		_ = in.store.run(rec.ctx)
	}
	select {
	case <-in.store.ended:
	case <-rec.ctx.Done():
	}
}

// receive wakes the keys that a channel brings, until done is closed. A nil channel brings none.
func (rec *reconciler) receive(keys <-chan Key, done <-chan struct{}) {
	for {
		select {
		case key, open := <-keys:
			if !open {
				return
			}
			rec.wake(rec.inScope(key), nil)
		case <-done:
			return
		}
	}
}

// keyFor clears the key's namespace if the reconciled kind has none.
func (rec *reconciler) keyFor(key Key) Key {
	if !rec.kind.Namespaced {
		key.Namespace = ""
	}
	return key
}

// inScope returns those of the keys that are in a reconciled namespace, each once.
func (rec *reconciler) inScope(keys ...Key) (kept []Key) {
	for _, key := range keys {
		key = rec.keyFor(key)
		if rec.store.watches(key.Namespace) {
			kept = append(kept, key)
		}
	}
	slices.SortFunc(kept, compareKeys)
	return slices.Compact(kept)
}

const (
	maxReconcileDelay = 5 * time.Minute
	retryInterval     = 10 * time.Millisecond // between the starts of two retries, over all keys
)

// A keyPhase is one of the states in the table at the top of this file.
type keyPhase int

const (
	keyWaiting keyPhase = iota
	keyInLine
	keyQueued
	keyRunning
	keyRunsAgain
)

// A keyState says when a key runs next. The reconciler's mu guards it.
type keyState struct {
	phase       keyPhase
	cancelTimer func() // of a pause, a backoff, a requeue, a resync, or the end of a streak
	failures    int    // in a row
	streak      streak

	writes    map[writeID]*write // since the last run that succeeded
	writing   int                // writes that have no response yet
	undecided []*inputEvent      // events that came during those writes, and may come from them
	ownChange bool               // the event of one of the writes has come since the run began
}

func (s keyState) isRunning() bool { return s.phase == keyRunning || s.phase == keyRunsAgain }

// A retryLine holds the keys whose backoff is over. They enter the Queue one at a
// time, so that retries neither flood the server nor pile up ahead of a fresh change.
type retryLine struct {
	keys    []Key
	placed  map[Key]bool // the same keys; one that is woken and fails again keeps its place
	current *keyState    // the retry that is in the Queue
	busy    bool         // there is such a retry, or one has just started
}

// wake wakes the keys for an event, or for a channel if e is nil.
func (rec *reconciler) wake(keys []Key, e *inputEvent) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.wakeLocked(e, keys...)
}

// wakeLocked asks for a run of each key, unless the event comes from that key's own write, in a
// run that has failed or may still fail.
func (rec *reconciler) wakeLocked(e *inputEvent, keys ...Key) {
	if e != nil {
		rec.unmarkLocked(e)
	}
	for _, key := range keys {
		switch state := rec.keys[key]; {
		case state == nil || e == nil || e.listed:
			rec.enqueueLocked(key)
		case state.isRunning() && state.writing > 0:
			state.undecided = append(state.undecided, e)
		case state.isOwn(e):
			state.ownChange = true
		default:
			rec.enqueueLocked(key)
		}
	}
}

// enqueueLocked asks for a run, unless one waits already.
func (rec *reconciler) enqueueLocked(key Key) {
	state := cmp.Or(rec.keys[key], &keyState{cancelTimer: func() {}, writes: map[writeID]*write{}})
	switch {
	case !rec.active:
	case state.isRunning():
		state.phase = keyRunsAgain // settle goes on from here
	case state.phase != keyQueued:
		state.cancelTimer()
		rec.keys[key] = state
		rec.addAfterPauseLocked(key, state)
	}
}

// addAfterPauseLocked gives a run to the Queue once the key's pause, if any, is over.
func (rec *reconciler) addAfterPauseLocked(key Key, state *keyState) {
	state.phase = keyQueued
	left := time.Until(state.streak.pauseEnd)
	if left < -idleTime {
		state.streak = streak{}
	}
	if left > 0 {
		state.cancelTimer = afterFuncWithLock(&rec.mu, left, func() { rec.addLocked(key, state) })
	} else {
		rec.addLocked(key, state)
	}
}

// addLocked gives a run to the Queue. It reports whether the run waits only for a worker.
func (rec *reconciler) addLocked(key Key, state *keyState) (ready bool) {
	var given *entry
	return rec.queue.add(ByName(rec.kind, key), &task{
		controller: rec.controller, object: key, isRetry: rec.retries.current == state,
		call: func() (err error) {
			rec.begin(state)
			given, err = rec.latest(key)
			if err != nil {
				return err
			}
			return rec.call(context.WithValue(rec.ctx, hookKey{}, rec.hook(key, state, given != nil)), key, given)
		},
		settle: func(err error) time.Duration {
			rec.settle(key, state, err, given != nil)
			return 0
		},
	})
}

// begin notes that a key's run has got a worker.
func (rec *reconciler) begin(state *keyState) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if rec.retries.current == state {
		rec.paceRetriesLocked()
	}
	state.phase, state.ownChange = keyRunning, false // a change from here on needs another run
	maps.DeleteFunc(state.writes, func(_ writeID, w *write) bool { return time.Since(w.at) > maxLag })
}

// settle plans the key's next run, given the result of the last.
func (rec *reconciler) settle(key Key, state *keyState, err error, exists bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	// Events are still undecided if a write outlives its run. They do not wait for that write.
	woken := state.phase == keyRunsAgain || len(state.undecided) > 0
	state.phase, state.undecided = keyWaiting, nil
	if isFailure(err) {
		state.failures++
	} else {
		state.failures = 0
		woken = woken || state.ownChange
		state.streak.writes, state.writes = state.writes, map[writeID]*write{}
	}
	delay := rec.opts.delay(err, state.failures, exists)
	rec.countRunLocked(key, &state.streak, delay)
	switch {
	case !rec.active: // nothing runs any more
	case woken:
		rec.addAfterPauseLocked(key, state)
	case delay != forever:
		state.cancelTimer = afterFuncWithLock(&rec.mu, delay, func() { rec.dueLocked(key, state) })
	case state.streak.runs > 0:
		state.cancelTimer = afterFuncWithLock(&rec.mu, time.Until(state.streak.pauseEnd)+idleTime, func() { delete(rec.keys, key) })
	default:
		delete(rec.keys, key)
	}
}

// delay returns how long after a run the next one is due if nothing changes.
func (o ReconcileOptions) delay(err error, failures int, exists bool) time.Duration {
	delay, first := forever, cmp.Or(o.RetryDelay, 100*time.Millisecond)
	if after, requeued := asRequeue(err); requeued {
		delay = orForever(cmp.Or(max(after, 0), first))
	} else if err != nil {
		delay = backoff(first, maxReconcileDelay, failures, err)
	}
	if resync := orForever(o.Resync); resync > 0 && exists {
		delay = min(delay, randomBetween(resync, resync+resync/10))
	}
	return delay
}

// dueLocked queues a requeue or a resync at once, and puts a retry in line.
func (rec *reconciler) dueLocked(key Key, state *keyState) {
	state.streak = streak{} // nothing has woken the key
	if state.failures == 0 {
		rec.enqueueLocked(key)
		return
	}
	state.phase = keyInLine
	if line := &rec.retries; !line.placed[key] {
		line.keys, line.placed[key] = append(line.keys, key), true
	}
	rec.nextRetryLocked()
}

// nextRetryLocked moves the oldest retry into the Queue, if its turn has come.
func (rec *reconciler) nextRetryLocked() {
	line := &rec.retries
	for rec.active && !line.busy && len(line.keys) > 0 {
		key := line.keys[0]
		line.keys = line.keys[1:]
		delete(line.placed, key)
		if state := rec.keys[key]; state != nil && state.phase == keyInLine { // otherwise a change has woken it
			line.busy, line.current = true, state
			state.phase = keyQueued
			if !rec.addLocked(key, state) { // the retry waits behind another call's task, which must not stall the line
				rec.paceRetriesLocked()
			}
		}
	}
}

// paceRetriesLocked gives the next retry its turn after retryInterval.
func (rec *reconciler) paceRetriesLocked() {
	rec.retries.current = nil
	afterFuncWithLock(&rec.mu, retryInterval, func() {
		rec.retries.busy = false
		rec.nextRetryLocked()
	})
}
