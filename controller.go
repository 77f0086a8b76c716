package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"
)

// This file has Handle, and what Handle shares with Reconcile: the Queue that orders and
// runs callbacks, and the controller that reports their errors and waits for them.

// Handle watches, and calls handle for every event, in order for each queue key.
// An error or a panic in handle is reported to OnError and the log, and the next event runs.
//
// When ctx ends or the client is closed, Handle discards the waiting events, cancels the
// running calls, waits for them, and returns the cause. If the watch has a permanent error,
// Handle first handles the events that it has received, and then returns that error.
func (r Resource[T]) Handle(ctx context.Context, handle func(context.Context, WatchEvent[T]) error, opts *HandleOptions) error {
	o := orZero(opts)
	if err := o.validate(r.scope); err != nil {
		return err
	}
	if o.QueueKey == nil {
		o.QueueKey = ByName
	}
	ctl, err := r.newController(ctx, o.Queue, o.Workers, o.OnError)
	if err != nil {
		return err
	}
	defer ctl.wait()
	defer ctl.cancel(nil) // first, or after a filter's panic wait would block on calls that wait for ctx
	for event, err := range r.Watch(ctl.ctx, ctl.watchOptions(o.Watch)) {
		if err != nil {
			ctl.wait()
			return err
		}
		if len(o.Types) == 0 || slices.Contains(o.Types, event.Type) {
			call := func() error { return refuseRequeue(handle(ctl.ctx, event)) }
			ctl.queue.addBounded(o.QueueKey(r.kind, event.Key), &task{controller: ctl, object: event.Key, call: call, settle: o.retrier()})
		}
	}
	return nil
}

// HandleOptions configures [Resource.Handle].
type HandleOptions struct {
	// Types are the events to handle, of Added, Modified and Deleted; all if empty.
	// Objects that exist at the start arrive as Added.
	Types []EventType
	// QueueKey says which events must run in order: those with the same key. It is
	// [ByName] if nil, or [ByNamespace], [ByKind], [Global], or a function of yours.
	QueueKey func(Kind, Key) string
	// Set Queue to share workers with other calls, or to read its Stats. If Queue is nil,
	// the call makes its own queue with this many Workers.
	Queue   *Queue
	Workers int
	// Retries is how often a failed call is repeated before the key's next event is handled. The
	// pause starts at RetryDelay, 100 ms if zero, and doubles up to 30 s.
	Retries    int
	RetryDelay time.Duration
	// OnError receives errors and panics from the callback, one at a time. It also
	// receives retried watch errors, unless Watch.OnError is set.
	OnError func(error)
	Watch   *WatchOptions
}

// Global is a QueueKey that runs all events of a [Queue] in one order.
func Global(Kind, Key) string { return "" }

// ByKind is a QueueKey that orders the events of each kind.
func ByKind(kind Kind, _ Key) string { return kind.Group + "/" + kind.Plural }

// ByNamespace is a QueueKey that orders the events of each kind in each
// namespace. Objects of a cluster-scoped kind share one key.
func ByNamespace(kind Kind, key Key) string { return ByKind(kind, key) + "/" + key.Namespace }

// ByName is a QueueKey that orders the events of each object.
func ByName(kind Kind, key Key) string { return ByNamespace(kind, key) + "/" + key.Name }

// Queue runs the callbacks of [Resource.Handle] and [Resource.Reconcile]. Work
// with the same key runs one at a time, first in, first out; different keys run
// side by side. Give one Queue to several calls to share its keys and workers.
//
// It is safe for concurrent use, and holds no goroutine while it is idle.
type Queue struct {
	name    string
	workers int
	room    chan struct{} // holds a value for each event that is waiting or running

	mu    sync.Mutex       // guards these fields and the lanes
	lanes map[string]*lane // only those with work
	ready []*lane          // those whose first task waits for a worker, in their turn
	stats QueueStats
}

// QueueOptions configures a [Queue].
type QueueOptions struct {
	Name    string // for logs and statistics
	Workers int    // how many callbacks run at once; 8 unless positive
	// Backlog is how many events Handle keeps before it stops reading its watch;
	// 1,024 unless positive. Reconcile needs none: it keeps one run for each key.
	Backlog int
}

// QueueStats is a [Queue] at one moment.
type QueueStats struct {
	Name         string
	Depth        int   // waiting for a worker or for a retry of Handle; a key that Reconcile delays does not count
	Running      int   // callbacks under way
	Keys         int   // keys with work that is waiting or running
	Done, Failed int64 // calls that have succeeded, and that have failed or panicked
}

// NewQueue returns an empty queue.
func NewQueue(opts *QueueOptions) *Queue {
	o := orZero(opts)
	return &Queue{
		name: o.Name, workers: cmp.Or(max(o.Workers, 0), 8),
		room: make(chan struct{}, cmp.Or(max(o.Backlog, 0), 1024)), lanes: map[string]*lane{},
	}
}

// Stats returns the current figures.
func (q *Queue) Stats() QueueStats {
	q.mu.Lock()
	defer q.mu.Unlock()
	stats := q.stats
	stats.Name, stats.Keys = q.name, len(q.lanes)
	return stats
}

func (o HandleOptions) validate(s scope) error {
	for _, typ := range o.Types {
		if typ != Added && typ != Modified && typ != Deleted {
			return s.errorf("Handle has no events of type %q", typ)
		}
	}
	switch {
	case o.Watch != nil && o.Watch.SendSynced:
		return s.errorf("Handle cannot honour SendSynced, since that event has no key to be ordered by")
	case o.Retries < 0 || o.RetryDelay < 0:
		return s.errorf("Retries and RetryDelay may not be negative")
	}
	return nil
}

func refuseRequeue(err error) error {
	if _, requeued := asRequeue(err); requeued {
		return errors.New("RequeueAfter is for Reconcile; Handle has Retries")
	}
	return err
}

// retrier returns the settle function for one event.
func (o HandleOptions) retrier() func(error) time.Duration {
	failures := 0
	return func(err error) time.Duration {
		failures++
		if err == nil || failures > o.Retries {
			return 0
		}
		return backoff(cmp.Or(o.RetryDelay, 100*time.Millisecond), 30*time.Second, failures, err)
	}
}

// A controller is one call of Handle or Reconcile.
type controller struct {
	ctx     context.Context // ends with the caller's, and when the client is closed
	cancel  context.CancelCauseFunc
	queue   *Queue
	kind    Kind
	log     logger
	pending sync.WaitGroup // its tasks, waiting or running

	reporting sync.Mutex // held to call onError
	onError   func(error)
}

// newController returns a controller, whose cancel the caller must call.
func (s scope) newController(ctx context.Context, queue *Queue, workers int, onError func(error)) (*controller, error) {
	if err := s.checkCollection(); err != nil {
		return nil, err
	}
	switch {
	case workers < 0:
		return nil, s.errorf("Workers is negative")
	case queue == nil:
		queue = NewQueue(&QueueOptions{Name: s.kind.Plural, Workers: workers})
	case workers != 0:
		return nil, s.errorf("Workers cannot apply to a Queue that is given; set it in QueueOptions")
	}
	ctl := &controller{queue: queue, kind: s.kind, log: s.client.log.with("queue", queue.name), onError: onError}
	ctl.ctx, ctl.cancel = context.WithCancelCause(ctx)
	unhook := context.AfterFunc(s.client.transport.ctx, func() { ctl.cancel(fmt.Errorf("kube: %w", errClosed)) })
	context.AfterFunc(ctl.ctx, func() { unhook() })
	return ctl, nil
}

// watchOptions gives the controller's OnError, if it has one, to a watch that has none.
func (ctl *controller) watchOptions(opts *WatchOptions) *WatchOptions {
	o := orZero(opts)
	if o.OnError == nil && ctl.onError != nil {
		o.OnError = ctl.report
	}
	return &o
}

func (ctl *controller) report(err error) {
	ctl.reporting.Lock()
	defer ctl.reporting.Unlock()
	if ctl.onError != nil {
		ctl.onError(err)
	}
}

// panicError turns a recovered value into an error with the stack.
func panicError(p any) error { return fmt.Errorf("panic: %v\n%s", p, debug.Stack()) }

// failed reports the error of one of the user's functions, unless the error only
// repeats that the controller is stopping.
func (ctl *controller) failed(kind Kind, object Key, err error) {
	if errors.Is(err, ctl.ctx.Err()) || errors.Is(err, context.Cause(ctl.ctx)) { // both are nil until it stops
		return
	}
	log := ctl.log
	log.hasOnError = ctl.onError != nil
	log.warn(ctl.ctx, "callback failed", ByName(kind, object), "kind", kind.String(), "object", object.String(), "error", err)
	ctl.report(fmt.Errorf("kube: %s %s: %w", kind, object, err))
}

// wait returns when the controller has no task left. Once its context ends, the
// tasks that have not started are discarded.
func (ctl *controller) wait() {
	defer context.AfterFunc(ctl.ctx, func() { ctl.queue.discard(ctl) })()
	ctl.pending.Wait()
}

// A lane holds the tasks of one queue key, in order.
type lane struct {
	key         string
	tasks       []*task
	running     bool   // the first task has a worker
	cancelRetry func() // nil unless the first task waits for a retry
}

// A task is one event of Handle, or one run of Reconcile.
type task struct {
	controller *controller
	object     Key
	hasRoom    bool // it takes a place in the backlog
	isRetry    bool // of Reconcile, which has waited its turn outside the Queue
	call       func() error
	// settle gets the result of call. It returns how long to wait before calling
	// again, or zero if the task is over.
	settle func(error) time.Duration
}

// debug logs a step in a task's life. Depth counts the other tasks that wait.
func (q *Queue) debug(message, key string, t *task, attrs ...any) {
	if ctl := t.controller; ctl.log.enabled(ctl.ctx, slog.LevelDebug) {
		attrs = append(attrs, "kind", ctl.kind.String(), "object", t.object.String(), "key", key, "depth", q.Stats().Depth)
		ctl.log.debug(ctl.ctx, message, attrs...)
	}
}

// addBounded is add, after waiting for room in the backlog.
func (q *Queue) addBounded(key string, t *task) {
	select {
	case q.room <- struct{}{}:
		t.hasRoom = true
		q.add(key, t)
	case <-t.controller.ctx.Done():
	}
}

// add queues a task. It reports whether the task is the first of its key, and so waits
// only for a worker.
func (q *Queue) add(key string, t *task) (first bool) {
	q.debug("callback queued", key, t)
	t.controller.pending.Add(1)
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[key]
	if l == nil {
		l = &lane{key: key}
		q.lanes[key], q.ready = l, slices.Insert(q.ready, q.placeLocked(t), l)
	}
	l.tasks = append(l.tasks, t)
	q.stats.Depth++
	q.dispatchLocked()
	return len(l.tasks) == 1
}

// placeLocked returns a task's place among the ready lanes, which is usually at the end. A retry
// goes right behind the first task that is not a retry, so that retries and other tasks take turns.
func (q *Queue) placeLocked(t *task) int {
	for i := 0; t.isRetry && i < len(q.ready); i++ {
		if !q.ready[i].tasks[0].isRetry {
			return i + 1
		}
	}
	return len(q.ready)
}

// dispatchLocked gives the ready lanes to the free workers.
func (q *Queue) dispatchLocked() {
	for len(q.ready) > 0 && q.stats.Running < q.workers {
		l := q.ready[0]
		q.ready[0], q.ready = nil, q.ready[1:]
		l.running = true
		q.stats.Depth--
		q.stats.Running++
		go q.work(l, l.tasks[0])
	}
}

func (q *Queue) work(l *lane, t *task) {
	ctl := t.controller
	if ctl.ctx.Err() != nil {
		q.finish(l, nil, 0)
		return
	}
	q.debug("callback starts", l.key, t)
	start, err := time.Now(), errors.New("the callback ended its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = panicError(p)
		}
		counter := &q.stats.Done
		if isFailure(err) {
			counter = &q.stats.Failed
			ctl.failed(ctl.kind, t.object, err)
		}
		q.debug("callback ends", l.key, t, "took", time.Since(start), "failed", isFailure(err))
		q.finish(l, counter, t.settle(err))
	}()
	err = t.call()
}

// finish frees the worker. A task that will be retried goes on holding its lane.
func (q *Queue) finish(l *lane, counter *int64, retryIn time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.dispatchLocked()
	if counter != nil {
		*counter++
	}
	t := l.tasks[0]
	l.running = false
	q.stats.Running--
	if retryIn > 0 && t.controller.ctx.Err() == nil {
		q.stats.Depth++
		l.cancelRetry = afterFuncWithLock(&q.mu, retryIn, func() {
			l.cancelRetry = nil
			q.advanceLocked(l)
			q.dispatchLocked()
		})
		return
	}
	l.tasks[0], l.tasks = nil, l.tasks[1:]
	q.advanceLocked(l)
	q.forgetLocked(t)
}

// afterFuncWithLock is time.AfterFunc for an f that needs mu. A caller that holds mu can always cancel f.
func afterFuncWithLock(mu *sync.Mutex, d time.Duration, f func()) (cancel func()) {
	cancelled := false
	timer := time.AfterFunc(d, func() {
		mu.Lock()
		defer mu.Unlock()
		if !cancelled {
			f()
		}
	})
	return func() {
		cancelled = true
		timer.Stop()
	}
}

// advanceLocked puts a lane in line for a worker, or frees the lane if it has no work.
func (q *Queue) advanceLocked(l *lane) {
	if len(l.tasks) == 0 {
		delete(q.lanes, l.key)
	} else {
		q.ready = append(q.ready, l)
	}
}

func (q *Queue) forgetLocked(t *task) {
	if t.hasRoom {
		<-q.room
	}
	t.controller.pending.Done()
}

// discard removes a controller's waiting tasks, which may be stuck behind another controller's.
func (q *Queue) discard(ctl *controller) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		first := l.tasks[0]
		l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool {
			started := t == first && l.running
			unwanted := t.controller == ctl && !started
			if unwanted {
				q.stats.Depth--
				q.forgetLocked(t)
			}
			return unwanted
		})
		if l.cancelRetry != nil && first.controller == ctl {
			l.cancelRetry()
			l.cancelRetry = nil
			q.advanceLocked(l)
		} else if len(l.tasks) == 0 {
			delete(q.lanes, l.key)
		}
	}
	q.ready = slices.DeleteFunc(q.ready, func(l *lane) bool { return len(l.tasks) == 0 })
	q.dispatchLocked()
}
