package kube

import (
	"bytes"
	"math"
	"reflect"
	"slices"
)

// An entry is what a watch remembers of an object. It is never changed, so a
// cache can share it.
type entry struct {
	uid, version string
	generation   int64
	gracePeriod  int32 // in seconds, of a deletion
	deleting     bool
	removing     bool   // no finalizer or grace period is left, so the object is about to go
	pruned       string // empty if the object has never decoded into T
}

func (e *entry) readable() bool { return e != nil && e.pruned != "" }

// sameAs compares content too, because a restored server uses versions again.
func (e *entry) sameAs(other *entry) bool {
	if e == nil || e.uid != other.uid || e.version != other.version || e.readable() != other.readable() {
		return false
	}
	if e.pruned == other.pruned {
		return true
	}
	a, _ := parseTree([]byte(e.pruned)) // lists and watches order some keys differently
	b, _ := parseTree([]byte(other.pruned))
	return reflect.DeepEqual(a, b)
}

// A change replaces the entry of a key. A nil entry means that there is no object.
type change struct {
	key      Key
	was, now *entry
}

// modifies reports whether both entries are readable, and of the same object.
func (c change) modifies() bool {
	return c.was.readable() && c.now.readable() && c.was.uid == c.now.uid
}

func (c change) applyTo(entries map[Key]*entry) {
	if c.now == nil {
		delete(entries, c.key)
	} else {
		entries[c.key] = c.now
	}
}

// difference returns the changes from one state to another, removals first.
func difference(was, now map[Key]*entry) []change {
	var removed, changed []Key
	for key := range was {
		if now[key] == nil {
			removed = append(removed, key)
		}
	}
	for key, e := range now {
		if !was[key].sameAs(e) {
			changed = append(changed, key)
		}
	}
	slices.SortFunc(removed, compareKeys)
	slices.SortFunc(changed, compareKeys)
	changes := make([]change, 0, len(removed)+len(changed))
	for _, key := range slices.Concat(removed, changed) {
		changes = append(changes, change{key, was[key], now[key]})
	}
	return changes
}

// onUpdate returns the change that an object's new state means. If nothing changed,
// both of its entries are the same.
func (f *feed) onUpdate(it *item) change {
	c := change{key: it.key()}
	if c.key.Namespace == f.namespace {
		c.key.Namespace = f.namespace // one copy for all keys
	}
	c.was, c.now = f.known.entries[c.key], newEntry(it)
	ok, err := f.source.passesFilters(it)
	if ok {
		ok, err = f.source.where(c.key, c.now.pruned)
	}
	switch {
	case err != nil:
		f.out.skipObject(err)
		if c.now.pruned = ""; c.was != nil && c.was.uid == c.now.uid {
			c.now = c.was // the object still exists, so keep its last good state
		}
	case !ok:
		c.now = nil
	case c.was.sameAs(c.now):
		c.now = c.was
	}
	return c
}

func newEntry(it *item) *entry {
	e := &entry{generation: it.number(atGeneration), deleting: it.deleting(), pruned: string(it.pruned)}
	e.gracePeriod = int32(min(it.number(atGracePeriod), math.MaxInt32))
	e.removing = e.deleting && string(it.found[atGracePeriod]) == "0" && it.found[atFinalizers] == nil
	// T usually declares these, and then they need no memory of their own.
	share := func(at metaField) string {
		text := unquote(it.found[at])
		if i := bytes.Index(it.pruned, text); i >= 0 && len(it.pruned) <= maxSharedText {
			return e.pruned[i : i+len(text)]
		}
		return string(text)
	}
	e.uid, e.version = share(atUID), share(atVersion)
	return e
}

// onEvent takes in the event that the reader has just read, and returns its change. It
// goes by what is known rather than by the type, so that a replayed event changes nothing.
func (f *feed) onEvent(typ EventType) (c change) {
	it := &f.reader.item
	// A bookmark brings only a version. Some servers put an old version on an event. Never
	// go back to that one, or resuming would replay events.
	if version := it.text(atVersion); version != "" && !isOlder(version, f.known.version) {
		f.known.version = version
	}
	switch typ {
	case Added, Modified:
		if c = f.onUpdate(it); c.modifies() && isOlder(c.now.version, c.was.version) {
			c.now = c.was
		}
	case Deleted:
		c = f.onDelete(it)
	}
	b := batch{version: f.known.version}
	if c.now != c.was {
		c.applyTo(f.known.entries)
		b.changes = []change{c}
	}
	f.out.send(b)
	return c
}

// onDelete returns the change for a deleted object, with its final state if that decodes.
func (f *feed) onDelete(it *item) change {
	c := change{key: it.key(), was: f.known.entries[it.key()]}
	switch last := newEntry(it); {
	case c.was != nil && c.was.uid != last.uid && isOlder(last.version, c.was.version):
		c.now = c.was // a replayed event, about an earlier object of that name
	case c.was.readable() && c.was.uid == last.uid && f.source.checkDecodes(c.key, last.pruned) == nil:
		c.was = last
	}
	return c
}
