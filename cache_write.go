package kube

import (
	"cmp"
	"time"
)

// A write is what a request did to one object, as far as its answer tells. It lets
// the writer recognize the change in a cache, and know whether the cache is behind.
type write struct {
	server      string // the URL of the client that made it
	kind        Kind
	key         Key
	effect      writeEffect
	uid         string    // empty if neither the answer nor the cache tells it
	version     string    // of a stored object
	selected    bool      // the answer has the whole stored object, and the cache's watch selects it
	statusOnly  bool      // the write cannot have changed the generation
	gracePeriod *int64    // of a deletion, if it names one
	before      *entry    // what the cache had when the request was sent
	reached     progress  // for a creation, how far the watch had come by then
	at          time.Time // when the answer came
	seen        bool      // the cache has had the object with that uid
	// alsoModifies says that the write causes an event whose version the answer does not name.
	alsoModifies bool
}

type writeEffect int

const (
	effectUnknown  writeEffect = iota // the answer was lost, or says too little
	effectStored                      // the object is at that version
	effectDeleting                    // the object is gone, or its deletion has started
	effectDeleted                     // the object is gone
)

// isBlind reports whether the answer says too little to tell when a cache has passed the write.
func (w *write) isBlind() bool {
	return w.effect == effectUnknown || w.effect == effectDeleting && w.uid == ""
}

// claim reports whether the change in a watch event with that version is the write's.
// If so, it notes in the write what the event adds to the answer.
func (w *write) claim(c change, version string) bool {
	switch {
	case c.key != w.key:
		return false
	case w.effect == effectStored:
		// A write that changed nothing has the version of the write before it.
		return version == w.version && (!w.statusOnly || !c.modifies() || c.now.generation == c.was.generation)
	case c.was == nil:
		return false
	}
	// Without a UID, the write is taken to be about the first object that changes, and no later one of that name.
	w.uid = cmp.Or(w.uid, c.was.uid)
	switch {
	case c.was.uid != w.uid:
		return false
	case w.alsoModifies && c.now != nil && !c.now.deleting:
		// Take the first such event. If that is someone else's, then the write's own event wakes the key instead.
		w.version = cmp.Or(w.version, version)
		return version == w.version
	}
	return w.effect != effectUnknown && w.claimDeletion(c)
}

// claimDeletion takes the events that start a deletion or shorten it. The event that ends
// it is someone else's, unless nothing kept the object.
func (w *write) claimDeletion(c change) bool {
	starts := !c.was.deleting && (c.now == nil || c.now.deleting)
	shortens := c.now != nil && w.shortens(c.was) && !w.shortens(c.now)
	if !starts && !shortens {
		return c.now == nil && w.effect == effectDeleted
	}
	if c.now != nil && c.now.removing {
		w.effect = effectDeleted
	}
	return true
}

// shortens reports whether the write asks for a shorter grace period than e has.
func (w *write) shortens(e *entry) bool {
	return w.gracePeriod != nil && *w.gracePeriod < int64(e.gracePeriod)
}

// evictsAgain reports whether the write evicts a pod that was terminating already. That
// adds a condition unless the pod has it, and the answer does not say which it was.
func (w *write) evictsAgain() bool {
	return w.alsoModifies && w.effect == effectDeleting && w.before != nil && w.before.deleting && !w.shortens(w.before)
}

// replaces reports whether waiting for w leaves no reason to wait for an earlier write.
func (w *write) replaces(earlier *write) bool {
	if w.effect != effectStored || earlier == w {
		return false
	}
	order, ordered := compareVersions(w.version, earlier.version)
	return earlier.isBlind() || ordered && order >= 0 && !earlier.selected
}

// A lag says how a cache stands to a write.
type lag int

const (
	lagNone    lag = iota // the cache has passed the write
	lagBehind             // the cache shows an older state
	lagPending            // the cache is right to show nothing, but an older state may still arrive
)

// A view is what a store has for one key at one moment.
type view struct {
	entry *entry
	progress
}

func (s *store) view(key Key) view {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return view{s.entries[key], cmp.Or(s.progress[""], s.progress[key.Namespace])}
}

// lag compares a view with the write, and notes in the write what it has seen.
func (w *write) lag(v view) lag {
	switch {
	case v.listedAt.After(w.at): // this holds even if storage was restored and the write is lost
		return lagNone
	case w.isBlind():
		return lagBehind
	case w.effect == effectStored:
		return w.lagOfVersion(v)
	}
	return w.lagOfDeletion(v.entry)
}

func (w *write) lagOfVersion(v view) lag {
	e, reached := v.entry, v.version
	order, ordered := compareVersions(reached, w.version)
	matches := func(e *entry) bool { return e != nil && e.version == w.version }
	switch {
	// The versions went back: storage was restored, and the watch has yet to notice.
	case e != nil && e == w.before && isOlder(w.version, e.version), v.progress == w.reached && isOlder(w.version, reached):
		return lagBehind
	case ordered && order >= 0, reached == w.version, matches(e), matches(w.before):
		return lagNone
	case e == nil && !w.selected:
		return lagPending
	}
	return lagBehind
}

func (w *write) lagOfDeletion(e *entry) lag {
	is := func(e *entry, uid string) bool { return e != nil && e.uid == uid }
	w.seen = w.seen || is(e, w.uid) || is(w.before, w.uid)
	switch {
	case is(e, w.uid) && w.effect == effectDeleting && e.deleting && !e.removing && !w.shortens(e) && !w.evictsAgain():
		return lagNone
	// What the cache had before is the deleted object, or an earlier one of that name.
	case is(e, w.uid), w.before != nil && is(e, w.before.uid):
		return lagBehind
	case w.seen:
		return lagNone
	}
	return lagPending
}

// isTraceable reports whether the store is sure to tell when it has passed a write.
// With opaque versions it may have missed the write's event, which can come before the answer.
func (s *store) isTraceable(w *write) bool {
	if _, ordered := compareVersions(w.version, w.version); w.effect == effectStored && !ordered {
		return w.before != nil && s.entry(w.key) == w.before
	}
	return !w.isBlind() && !w.evictsAgain()
}

// mayHave reports whether a write is about an object that the cache has or may get. A
// client with another URL may talk to another cluster, so there the UID must agree.
func (s *store) mayHave(w *write) bool {
	e := s.entry(w.key)
	sameCluster := w.server == s.source.client.server.String() || e != nil && e.uid == w.uid
	return sameCluster && w.kind.is(s.source.kind) && s.watches(w.key.Namespace) && (s.source.name == "" || s.source.name == w.key.Name)
}
