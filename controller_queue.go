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

// Queue runs the callbacks of [Resource.Handle] and [Resource.Reconcile]. Work
// appendCopy the same key runs one at a time, first in, first out; different keys run
// side by side. Give one Queue to several calls to share its keys and workers.
//
// It is safe for concurrent use, and holds no goroutine while it is idle.
type Queue struct {
	name    string
	workers int
	room    chan struct{} // holds a value for each event that is waiting or running

	mu    sync.Mutex
	lanes map[string]*lane // only those with work
	ready []*lane          // those whose first task waits for a worker, oldest first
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
	Depth        int   // waiting, also for a retry of Handle
	Running      int   // callbacks under way
	Keys         int   // keys with work that is waiting or running
	Done, Failed int64 // calls that have succeeded, and that have failed or panicked
}

// A lane is the work of one key.
type lane struct {
	key     string
	tasks   []*task
	running bool        // the first task is
	pause   *time.Timer // until the first task's retry
}

// A controller is one call of Handle or Reconcile.
type controller struct {
	ctx     context.Context
	queue   *Queue
	kind    Kind
	log     *slog.Logger
	pending sync.WaitGroup // its tasks, waiting or running

	reporting sync.Mutex
	onError   func(error)
}

type task struct {
	controller *controller
	object     Key
	hasRoom    bool
	call       func() error
	// settle gets the result of call. It returns how long to wait before calling
	// again, or zero if the task is over.
	settle func(error) time.Duration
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

func (s scope) newController(ctx context.Context, queue *Queue, workers int, onError func(error)) (*controller, error) {
	switch err := s.checkCollection(); {
	case err != nil:
		return nil, err
	case workers < 0:
		return nil, s.errorf("Workers is negative")
	case queue == nil:
		queue = NewQueue(&QueueOptions{Name: s.kind.Plural, Workers: workers})
	case queue.lanes == nil:
		return nil, s.errorf("the Queue was not made by NewQueue")
	case workers != 0:
		return nil, s.errorf("Workers cannot apply to a Queue that is given; set it in QueueOptions")
	}
	log := s.client.log.With("queue", queue.name, "kind", s.kind.String())
	return &controller{ctx: ctx, queue: queue, kind: s.kind, log: log, onError: onError}, nil
}

// watchOptions makes the controller's OnError serve a watch that has none.
func (ctl *controller) watchOptions(opts *WatchOptions) *WatchOptions {
	o := orZero(opts)
	if o.OnError == nil {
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

// failed reports a callback's error, unless that only echoes the controller's end.
func (ctl *controller) failed(object Key, err error) {
	if ctl.ctx.Err() == nil || !errors.Is(err, ctl.ctx.Err()) && !errors.Is(err, context.Cause(ctl.ctx)) {
		ctl.log.WarnContext(ctl.ctx, "callback failed", "object", object.String(), "error", err)
		ctl.report(fmt.Errorf("kube: %s %s: %w", ctl.kind, object, err))
	}
}

// wait returns when the controller has no task left. Once its context ends, those that
// have not started are dropped.
func (ctl *controller) wait() {
	defer context.AfterFunc(ctl.ctx, func() { ctl.queue.drop(ctl) })()
	ctl.pending.Wait()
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

func (q *Queue) add(key string, t *task) {
	t.controller.pending.Add(1)
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[key]
	if l == nil {
		l = &lane{key: key}
		q.lanes[key], q.ready = l, append(q.ready, l)
	}
	l.tasks = append(l.tasks, t)
	q.stats.Depth++
	q.dispatchLocked()
}

// dispatch, like the other methods that do not lock, needs q.mu held.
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
	if t.controller.ctx.Err() != nil {
		q.finish(l, nil, 0)
		return
	}
	t.controller.log.DebugContext(t.controller.ctx, "callback starts", "object", t.object.String(), "key", l.key)
	err := errors.New("the callback ended its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			if t.controller.onError == nil && !t.controller.log.Enabled(t.controller.ctx, slog.LevelWarn) { // a panic is never silent
				slog.Error("kube: callback failed", "kind", t.controller.kind.String(), "object", t.object.String(), "error", err)
			}
		}
		counter := &q.stats.Done
		if isFailure(err) {
			counter = &q.stats.Failed
			t.controller.failed(t.object, err)
		}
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
		q.pauseLocked(l, retryIn)
		return
	}
	l.tasks[0], l.tasks = nil, l.tasks[1:]
	q.advanceLocked(l)
	q.forgetLocked(t)
}

func (q *Queue) pauseLocked(l *lane, d time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if l.pause == timer {
			l.pause = nil
			q.advanceLocked(l)
			q.dispatchLocked()
		}
	})
	l.pause = timer
}

// advance lines a lane up for a worker, or frees it if it has no work.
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

// drop removes a controller's waiting tasks, which may be stuck behind another controller's.
func (q *Queue) drop(ctl *controller) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		first := l.tasks[0]
		l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool {
			dropped := t.controller == ctl && (t != first || !l.running)
			if dropped {
				q.stats.Depth--
				q.forgetLocked(t)
			}
			return dropped
		})
		if l.pause != nil && first.controller == ctl {
			l.pause.Stop()
			l.pause = nil
			q.advanceLocked(l)
		} else if len(l.tasks) == 0 {
			delete(q.lanes, l.key)
		}
	}
	q.ready = slices.DeleteFunc(q.ready, func(l *lane) bool { return len(l.tasks) == 0 })
	q.dispatchLocked()
}
