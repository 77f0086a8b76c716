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

// A session is one call of Handle or Reconcile.
type session struct {
	ctx     context.Context
	queue   *Queue
	kind    Kind
	log     *slog.Logger
	pending sync.WaitGroup // its tasks, waiting or running

	reporting sync.Mutex
	onError   func(error)
}

type task struct {
	session *session
	object  Key
	hasRoom bool
	call    func() error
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

func (s scope) newSession(ctx context.Context, queue *Queue, workers int, onError func(error)) (*session, error) {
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
	return &session{ctx: ctx, queue: queue, kind: s.kind, log: log, onError: onError}, nil
}

// watchOptions makes the job's OnError serve a watch that has none.
func (j *session) watchOptions(opts *WatchOptions) *WatchOptions {
	o := orZero(opts)
	if o.OnError == nil {
		o.OnError = j.report
	}
	return &o
}

func (j *session) report(err error) {
	j.reporting.Lock()
	defer j.reporting.Unlock()
	if j.onError != nil {
		j.onError(err)
	}
}

// failed reports a callback's error, unless that only echoes the job's end.
func (j *session) failed(object Key, err error) {
	if j.ctx.Err() == nil || !errors.Is(err, j.ctx.Err()) && !errors.Is(err, context.Cause(j.ctx)) {
		j.log.WarnContext(j.ctx, "callback failed", "object", object.String(), "error", err)
		j.report(fmt.Errorf("kube: %s %s: %w", j.kind, object, err))
	}
}

// wait returns when the job has no task left. Once its context ends, those that
// have not started are dropped.
func (j *session) wait() {
	defer context.AfterFunc(j.ctx, func() { j.queue.drop(j) })()
	j.pending.Wait()
}

// addBounded is add, after waiting for room in the backlog.
func (q *Queue) addBounded(key string, t *task) {
	select {
	case q.room <- struct{}{}:
		t.hasRoom = true
		q.add(key, t)
	case <-t.session.ctx.Done():
	}
}

func (q *Queue) add(key string, t *task) {
	t.session.pending.Add(1)
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lanes[key]
	if l == nil {
		l = &lane{key: key}
		q.lanes[key], q.ready = l, append(q.ready, l)
	}
	l.tasks = append(l.tasks, t)
	q.stats.Depth++
	q.dispatch()
}

// dispatch, like the other methods that do not lock, needs q.mu held.
func (q *Queue) dispatch() {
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
	if t.session.ctx.Err() != nil {
		q.finish(l, nil, 0)
		return
	}
	t.session.log.DebugContext(t.session.ctx, "callback starts", "object", t.object.String(), "key", l.key)
	err := errors.New("the callback ended its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			if t.session.onError == nil && !t.session.log.Enabled(t.session.ctx, slog.LevelWarn) { // a panic is never silent
				slog.Error("kube: callback failed", "kind", t.session.kind.String(), "object", t.object.String(), "error", err)
			}
		}
		counter := &q.stats.Done
		if isFailure(err) {
			counter = &q.stats.Failed
			t.session.failed(t.object, err)
		}
		q.finish(l, counter, t.settle(err))
	}()
	err = t.call()
}

// finish frees the worker. A task that will be retried goes on holding its lane.
func (q *Queue) finish(l *lane, counter *int64, retryIn time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	defer q.dispatch()
	if counter != nil {
		*counter++
	}
	t := l.tasks[0]
	l.running = false
	q.stats.Running--
	if retryIn > 0 && t.session.ctx.Err() == nil {
		q.stats.Depth++
		q.pause(l, retryIn)
		return
	}
	l.tasks[0], l.tasks = nil, l.tasks[1:]
	q.advance(l)
	q.forget(t)
}

func (q *Queue) pause(l *lane, d time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(d, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if l.pause == timer {
			l.pause = nil
			q.advance(l)
			q.dispatch()
		}
	})
	l.pause = timer
}

// advance lines a lane up for a worker, or frees it if it has no work.
func (q *Queue) advance(l *lane) {
	if len(l.tasks) == 0 {
		delete(q.lanes, l.key)
	} else {
		q.ready = append(q.ready, l)
	}
}

func (q *Queue) forget(t *task) {
	if t.hasRoom {
		<-q.room
	}
	t.session.pending.Done()
}

// drop removes a job's waiting tasks, which may be stuck behind another job's.
func (q *Queue) drop(j *session) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		first := l.tasks[0]
		l.tasks = slices.DeleteFunc(l.tasks, func(t *task) bool {
			dropped := t.session == j && (t != first || !l.running)
			if dropped {
				q.stats.Depth--
				q.forget(t)
			}
			return dropped
		})
		if l.pause != nil && first.session == j {
			l.pause.Stop()
			l.pause = nil
			q.advance(l)
		} else if len(l.tasks) == 0 {
			delete(q.lanes, l.key)
		}
	}
	q.ready = slices.DeleteFunc(q.ready, func(l *lane) bool { return len(l.tasks) == 0 })
	q.dispatch()
}
