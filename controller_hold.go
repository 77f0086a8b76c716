package kube

import (
	"net/http"
	"slices"
	"time"
)

const (
	// holdTimeout ends a hold whose event has not come. By default a relist comes sooner.
	holdTimeout = 15 * time.Minute
	// blindHoldTimeout ends a hold for a write that the cache cannot recognize.
	blindHoldTimeout = 5 * time.Second
	// A key remembers this many writes of its failed runs, and forgets those that are
	// this much older than the latest, since their events have come.
	maxOwnWrites   = 1000
	maxOwnWriteAge = time.Minute
)

// A hold keeps a key from running while the cache is behind a write of the callback.
// The reconciler's mu guards it.
type hold struct {
	*write
	timer   *time.Timer
	wasDown bool // the cache was not live when the timer last fired
}

// A cause is the watch event that wakes a key. It is zero for anything else.
type cause struct {
	kind    Kind
	change  change
	version string
}

func (s *keyState) isOwn(c cause) bool {
	return slices.ContainsFunc(s.writes, func(w *write) bool { return w.kind.is(c.kind) && w.claim(c.change, c.version) })
}

// hook returns the hook that notes the writes of one run to the kinds that are watched.
func (rec *reconciler) hook(key Key, state *keyState) requestHook {
	return func(a hookedAttempt) (resp *http.Response, err error) {
		to, ok := parseWrite(a)
		if !ok || !slices.ContainsFunc(rec.inputs, func(in input) bool { return in.store.source.kind.is(to.Kind) }) {
			return a.send()
		}
		rec.mu.Lock()
		state.writing++
		rec.mu.Unlock()
		var writes []*write
		defer func() { rec.noteWrites(key, state, writes) }()
		resp, writes, err = rec.store.sendWrite(a, to, key.Name)
		return resp, err
	}
}

func (rec *reconciler) noteWrites(key Key, state *keyState, writes []*write) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	for _, w := range writes {
		if rec.active && rec.store.mayHave(w) {
			rec.holdLocked(w)
		}
	}
	if state.writing--; state.running {
		state.writes = append(state.writes, writes...)
		for len(state.writes) > maxOwnWrites || len(state.writes) > 0 && time.Since(state.writes[0].at) > maxOwnWriteAge {
			state.writes[0], state.writes = nil, state.writes[1:]
		}
		rec.decideLocked(key, state)
	}
}

// decideLocked goes through the events that came while a write had no answer yet.
func (rec *reconciler) decideLocked(key Key, state *keyState) {
	undecided := state.undecided
	state.undecided = nil
	for _, c := range undecided {
		rec.wakeLocked(key, c)
	}
}

func (rec *reconciler) holdLocked(w *write) {
	h, timeout := &hold{write: w}, blindHoldTimeout
	if rec.store.isTraceable(w) {
		timeout = holdTimeout
	}
	h.timer = time.AfterFunc(timeout, func() { rec.expire(h) })
	rec.holds[w.key] = append(rec.holds[w.key], h)
	rec.releaseLocked(w.key, func(old *hold) bool { return w.replaces(old.write) })
}

// expire ends a hold, but not before the cache has been live for a while.
func (rec *reconciler) expire(h *hold) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if !slices.Contains(rec.holds[h.key], h) {
		return
	}
	if down := rec.store.err() != nil; down || h.wasDown {
		h.wasDown = down
		h.timer.Reset(blindHoldTimeout)
		return
	}
	rec.releaseLocked(h.key, func(other *hold) bool { return other == h })
}

// releaseLocked ends those of the key's holds that the cache has passed, and those for
// which also, if given, returns true. It returns the key's state, and whether that is
// older than a write. If not, it queues the run that was held.
func (rec *reconciler) releaseLocked(key Key, also func(*hold) bool) (_ *entry, behind bool) {
	now := rec.store.view(key)
	rec.holds[key] = slices.DeleteFunc(rec.holds[key], func(h *hold) bool {
		lag := h.lag(now)
		if lag == lagNone || also != nil && also(h) {
			h.timer.Stop()
			return true
		}
		behind = behind || lag == lagBehind
		return false
	})
	if len(rec.holds[key]) == 0 {
		delete(rec.holds, key)
	}
	if state := rec.keys[key]; state != nil && state.held && !behind {
		rec.enqueueLocked(key)
	}
	return now.entry, behind
}

// catchUp ends the holds that a batch of the reconciled cache has passed.
func (rec *reconciler) catchUp(b batch) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if len(b.changes) == 1 && b.listedAt.IsZero() {
		rec.releaseLocked(b.changes[0].key, nil)
		return
	}
	for key := range rec.holds { // a list, a bookmark or a filtered event may be about any key
		rec.releaseLocked(key, nil)
	}
}
