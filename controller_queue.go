package kube

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"
)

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
	running bool        // the first task has a worker
	pause   *time.Timer // until the first task's retry
}

// A task is one event of Handle, or one run of Reconcile.
type task struct {
	controller *controller
	object     Key
	hasRoom    bool // it takes a place in the backlog
	// begin, if set, runs just before call. If it returns false, the task is dropped.
	begin func() bool
	call  func() error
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

// debug logs a step in a task's life. Depth counts the other tasks that wait.
func (q *Queue) debug(message, key string, t *task, attrs ...any) {
	if ctl := t.controller; ctl.log.Enabled(ctl.ctx, slog.LevelDebug) {
		attrs = append(attrs, "kind", ctl.kind.String(), "object", t.object.String(), "key", key, "depth", q.Stats().Depth)
		ctl.log.DebugContext(ctl.ctx, message, attrs...)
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

// add reports whether the task is the first of its key, and so waits only for a worker.
func (q *Queue) add(key string, t *task) (first bool) {
	q.debug("callback queued", key, t)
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
	return len(l.tasks) == 1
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
	if ctl.ctx.Err() != nil || t.begin != nil && !t.begin() {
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
