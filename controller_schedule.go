package kube

import (
	"cmp"
	"time"
)

const (
	maxReconcileDelay = 5 * time.Minute
	retryInterval     = 10 * time.Millisecond // between the starts of two retries, over all keys
)

// A keyState says when a key runs next. The reconciler's mu guards it.
type keyState struct {
	queued   bool // a run waits in the Queue
	held     bool // a run waits for the cache
	running  bool
	timer    *time.Timer // until a retry, a requeue or a resync
	due      bool        // a retry waits in the retryLine
	failures int         // in a row

	writes    []*write // made since the last run that succeeded
	writing   int      // writes that have no answer yet
	undecided []cause  // events that may be those of such writes
	ownChange bool     // the event of one of writes has come since the run began
}

// A retryLine holds the keys whose backoff is over. They enter the Queue one at a
// time, so that retries neither flood the server nor pile up ahead of a fresh change.
type retryLine struct {
	keys    []Key
	current *keyState // the retry that is in the Queue
	busy    bool      // there is such a retry, or one has just started
}

func (rec *reconciler) wake(keys []Key, why cause) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	for _, key := range keys {
		rec.wakeLocked(key, why)
	}
}

// wakeLocked queues a run, unless the cause is a write of a run that has failed or
// may still fail.
func (rec *reconciler) wakeLocked(key Key, why cause) {
	switch state := rec.keys[key]; {
	case state == nil || why == (cause{}):
		rec.enqueueLocked(key)
	case state.isOwn(why):
		state.ownChange = true
	case state.running && state.writing > 0 && !state.queued:
		state.undecided = append(state.undecided, why)
	default:
		rec.enqueueLocked(key)
	}
}

// enqueueLocked queues a run unless one is queued already. It reports whether it
// queued a run that waits only for a worker.
func (rec *reconciler) enqueueLocked(key Key) (ready bool) {
	state := cmp.Or(rec.keys[key], &keyState{})
	if state.queued || !rec.active {
		return false
	}
	state.cancelTimer()
	rec.keys[key] = state
	state.queued, state.held, state.due = true, false, false
	var shown *entry
	return rec.queue.add(ByName(rec.kind, key), &task{
		controller: rec.controller, object: key,
		begin: func() (ok bool) {
			shown, ok = rec.begin(key, state)
			return ok
		},
		call: func() error { return rec.call(withHook(rec.ctx, rec.hook(key, state)), key, shown) },
		settle: func(err error) time.Duration {
			rec.settle(key, state, err, shown != nil)
			return 0
		},
	})
}

// begin returns the state to show the callback, and whether the run may start.
func (rec *reconciler) begin(key Key, state *keyState) (*entry, bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	state.queued = false // a change from here on needs another run
	if rec.retries.current == state {
		rec.paceRetriesLocked()
	}
	shown, behind := rec.releaseLocked(key, nil)
	state.held, state.running, state.ownChange = behind, !behind, false
	return shown, state.running
}

// settle plans the key's next run, given the result of the last.
func (rec *reconciler) settle(key Key, state *keyState, err error, exists bool) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	state.running = false
	rec.decideLocked(key, state)
	if state.failures++; !isFailure(err) {
		state.failures, state.writes = 0, nil
		if state.ownChange {
			rec.enqueueLocked(key)
		}
	}
	switch delay := rec.opts.delay(err, state.failures, exists); {
	case state.queued:
	case delay == forever || !rec.active:
		delete(rec.keys, key)
	default:
		rec.runLaterLocked(key, state, delay)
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

func (rec *reconciler) runLaterLocked(key Key, state *keyState, delay time.Duration) {
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		switch {
		case state.timer != timer: // it was cancelled too late
		case state.failures == 0:
			rec.enqueueLocked(key)
		default:
			state.due, rec.retries.keys = true, append(rec.retries.keys, key)
			rec.nextRetryLocked()
		}
	})
	state.timer = timer
}

func (s *keyState) cancelTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// nextRetryLocked moves the oldest retry into the Queue, if its turn has come.
func (rec *reconciler) nextRetryLocked() {
	line := &rec.retries
	for rec.active && !line.busy && len(line.keys) > 0 {
		key := line.keys[0]
		line.keys = line.keys[1:]
		if state := rec.keys[key]; state != nil && state.due { // otherwise a change has woken it
			line.busy, line.current = true, state
			if !rec.enqueueLocked(key) { // it waits for another call's work, which the line must not
				rec.paceRetriesLocked()
			}
		}
	}
}

// paceRetriesLocked gives the next retry its turn after retryInterval.
func (rec *reconciler) paceRetriesLocked() {
	rec.retries.current = nil
	time.AfterFunc(retryInterval, func() {
		rec.mu.Lock()
		defer rec.mu.Unlock()
		rec.retries.busy = false
		rec.nextRetryLocked()
	})
}
