package kube

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strconv"
)

// An entry is what a watch remembers of an object. It is never changed, so a
// cache can share it.
type entry struct {
	uid, version string
	generation   int64
	deleting     bool
	pruned       []byte // nil if the object has never decoded into T
}

func (e *entry) readable() bool { return e != nil && e.pruned != nil }

// sameAs compares content too, because a restored server uses versions again.
func (e *entry) sameAs(other *entry) bool {
	if !e.readable() || e.uid != other.uid || e.version != other.version {
		return false
	}
	if bytes.Equal(e.pruned, other.pruned) {
		return true
	}
	a, _ := parseTree(e.pruned) // lists and watches order some keys differently
	b, _ := parseTree(other.pruned)
	return reflect.DeepEqual(a, b)
}

// A change takes a key from one entry to another; nil is absence.
type change[T any] struct {
	key      Key
	was, now *entry
	decoded  *T // now, if it is at hand
}

// modifies reports whether the consumer knows this very object, and it stays.
func (c change[T]) modifies() bool {
	return c.was.readable() && c.now.readable() && c.was.uid == c.now.uid
}

// difference returns the changes from one state to another, removals first.
func difference[T any](was, now map[Key]*entry) (changes []change[T]) {
	for key, e := range was {
		if now[key] == nil {
			changes = append(changes, change[T]{key: key, was: e})
		}
	}
	removals := len(changes)
	for key, e := range now {
		if was[key] != e {
			changes = append(changes, change[T]{key: key, was: was[key], now: e})
		}
	}
	for _, part := range [][]change[T]{changes[:removals], changes[removals:]} {
		slices.SortFunc(part, func(a, b change[T]) int { return compareKeys(a.key, b.key) })
	}
	return changes
}

// examine returns the change that an object's new state means. If there is none,
// now is was.
func (f *feed[T]) examine(it *item) change[T] {
	c := change[T]{key: it.key()}
	c.was, c.now = f.known[c.key], newEntry(it)
	switch obj, ok, err := f.decodeSelected(it); {
	case err != nil:
		f.tell(func() {
			f.log.WarnContext(f.ctx, "watch skips an object", "error", err)
			f.opts.OnError(err)
		})
		if c.now.pruned = nil; c.was != nil && c.was.uid == c.now.uid {
			c.now = c.was // it still exists, so its last good state stands
		}
	case !ok:
		c.now = nil
	case c.was.sameAs(c.now):
		c.now = c.was
	default:
		c.decoded = &obj
	}
	return c
}

func newEntry(it *item) *entry {
	e := &entry{uid: it.text(atUID), version: it.text(atVersion), deleting: it.deleting(), pruned: bytes.Clone(it.pruned)}
	if text := it.found[atGeneration]; text != nil {
		e.generation, _ = strconv.ParseInt(string(text), 10, 64)
	}
	return e
}

// onEvent takes in the event that the reader has just read. It goes by what is
// known rather than by the type, so that a replayed event changes nothing.
func (f *feed[T]) onEvent(typ EventType) {
	it := &f.reader.item
	f.version = cmp.Or(it.text(atVersion), f.version)
	var c change[T]
	switch typ {
	case Added, Modified:
		c = f.examine(it)
	case Deleted:
		c = f.farewell(it)
	}
	if c.now == c.was {
		return
	}
	if c.now == nil {
		delete(f.known, c.key)
	} else {
		f.known[c.key] = c.now
	}
	f.post(func() error { return f.apply([]change[T]{c}, false) })
}

// farewell returns the change for a deleted object, with its final state if that decodes.
func (f *feed[T]) farewell(it *item) change[T] {
	c := change[T]{key: it.key(), was: f.known[it.key()]}
	if c.was.readable() && c.was.uid == it.text(atUID) {
		if _, err := f.decode(c.key, it.pruned); err == nil {
			c.was = newEntry(it)
		}
	}
	return c
}
