package kube

import (
	"maps"
	"slices"
)

// Index finds the objects of a [Cache] by a value that is computed from each. Make
// one with [Cache.Index]. It is safe for concurrent use.
type Index[T any] struct {
	cache *Cache[T]

	// The store's mu guards these.
	keys   map[string]map[Key]struct{} // by value
	values map[Key][]string            // the reverse, to remove a key without decoding its old state
}

// Index adds an index, before or after Run, which lasts as long as the cache. The
// function returns the values under which an object is found: none, one or several.
// It is called once for each state of an object, and the cache waits for it. It may
// read the cache, but must not call Index. With a nil function the index stays empty.
//
// The index changes in the same step as the cache. It spans the cache's namespaces,
// so a value that names a namespaced object should include the namespace.
func (c *Cache[T]) Index(values func(T) []string) *Index[T] {
	if c.isZero() || values == nil {
		return &Index[T]{}
	}
	x := &Index[T]{cache: c, keys: map[string]map[Key]struct{}{}, values: map[Key][]string{}}
	c.store.addIndex(func(changes []change) (commit func()) {
		computed := make([][]string, len(changes))
		for i, change := range changes {
			if obj, ok := c.decode(change.key, change.now); ok {
				computed[i] = slices.Clone(values(obj))
			}
		}
		return func() {
			for i, change := range changes {
				x.setLocked(change.key, computed[i])
			}
		}
	})
	return x
}

// addIndex fills a new index, and has the store update it from then on. Nobody can
// read the index yet, so the first commit does not need mu.
func (s *store) addIndex(prepare indexer) {
	s.writing.Lock()
	defer s.writing.Unlock()
	commit := prepare(difference(nil, s.incoming))
	commit()
	s.indexes = append(s.indexes, prepare)
}

func (x *Index[T]) setLocked(key Key, values []string) {
	if slices.Equal(x.values[key], values) {
		return
	}
	for _, value := range x.values[key] {
		if delete(x.keys[value], key); len(x.keys[value]) == 0 {
			delete(x.keys, value)
		}
	}
	for _, value := range values {
		if x.keys[value] == nil {
			x.keys[value] = map[Key]struct{}{}
		}
		x.keys[value][key] = struct{}{}
	}
	if x.values[key] = values; len(values) == 0 {
		delete(x.values, key)
	}
}

// Get returns the objects that have the value, as of one moment and sorted by key.
// The caller may change them.
func (x *Index[T]) Get(value string) []T {
	keys, entries := x.find(value)
	if len(keys) == 0 {
		return nil
	}
	return x.cache.decodeAll(keys, entries)
}

// Keys returns the sorted keys of the objects that have the value. It decodes nothing.
func (x *Index[T]) Keys(value string) []Key {
	keys, _ := x.find(value)
	return keys
}

func (x *Index[T]) find(value string) ([]Key, []*entry) {
	if x == nil || x.cache == nil {
		return nil, nil
	}
	s := x.cache.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.entries == nil { // it has not synced yet
		return nil, nil
	}
	keys := slices.SortedFunc(maps.Keys(x.keys[value]), compareKeys)
	return keys, entriesOf(s.entries, keys)
}
