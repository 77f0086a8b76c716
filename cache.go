package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// This file has Cache and Index, and the store behind them. A watch gives the store its
// changes in batches. The store applies each batch, and then tells any Reconcile that listens.

// Cache is a local copy of a [Resource], kept current by a watch. Make one with
// [NewCache]. It is safe for concurrent use.
//
// The cache stores the fields that T declares, as JSON, and decodes them for each read,
// so you may change the objects that you get. The cache is empty until it has synced.
// It keeps its last state while the server is unreachable, and after Run has returned.
type Cache[T any] struct {
	resource Resource[T]
	store    *store
}

// StaleError says why a [Cache] may be behind the server.
type StaleError struct {
	Since time.Time // when the cache lost its connection or, before the first sync, was made
	Err   error
}

func (e *StaleError) Error() string {
	return fmt.Sprintf("kube: the cache is not live since %s: %v", e.Since.Format(time.RFC3339), e.Err)
}

// Unwrap returns Err.
func (e *StaleError) Unwrap() error { return e.Err }

// NewCache returns a cache, which does nothing until [Cache.Run].
func NewCache[T any](r Resource[T], opts *WatchOptions) *Cache[T] {
	s := &store{
		source: r.source(), opts: orZero(opts), madeAt: time.Now(),
		ready: make(chan struct{}), ended: make(chan struct{}), incoming: map[Key]*entry{},
	}
	s.source.onOutage = s.setOutage
	return &Cache[T]{r, s}
}

// Run keeps the cache current until ctx ends or the watch has a permanent error. It
// returns [context.Cause] of ctx, or that error. Run can be called only once.
//
// If a filter or an index's function panics, so does Run. WaitSynced and Err then
// return the panic as an error.
func (c *Cache[T]) Run(ctx context.Context) error {
	return c.store.run(ctx)
}

// WaitSynced blocks until the cache has its first complete state. It returns an
// error if Run returns, ctx ends or the client is closed before that. If it has
// waited for 5 s and Run has not been called, it logs a warning.
func (c *Cache[T]) WaitSynced(ctx context.Context) error {
	return c.store.waitSynced(ctx)
}

// Err returns nil while the cache is synced and connected, and a [*StaleError] otherwise.
func (c *Cache[T]) Err() error {
	return c.store.err()
}

// Len returns the number of objects, without decoding any.
func (c *Cache[T]) Len() int {
	c.store.mu.RLock()
	defer c.store.mu.RUnlock()
	if c.store.entries == nil { // it has not synced yet
		return 0
	}
	return c.store.readable
}

// Get returns the object with that key, and whether there is one.
func (c *Cache[T]) Get(key Key) (obj T, ok bool) {
	return c.decode(key, c.store.entry(key))
}

// Snapshot returns all objects as of one moment, sorted by key, and a channel that
// is closed by the first change after that moment. The first sync is a change.
func (c *Cache[T]) Snapshot() ([]T, <-chan struct{}) {
	keys, entries, changed := c.store.snapshot()
	return c.decodeAll(keys, entries), changed
}

// Changed returns a channel that the next change closes. Unlike Snapshot, it decodes
// nothing. Call it before you read the cache, so that you miss no change. The first
// sync is a change, but the end of Run is not.
func (c *Cache[T]) Changed() <-chan struct{} {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return c.store.changedLocked()
}

// Index finds the objects of a [Cache] by a value that is computed from each. Make
// one with [Cache.Index]. It is safe for concurrent use.
type Index[T any] struct {
	cache *Cache[T]

	// The store's mu guards these.
	keys   map[string]*keySet // by value
	values map[Key][]string   // by key, so that removing a key needs no decoding of the old object
}

// Index adds an index that lasts as long as the cache. You may call it before or after
// Run. The function returns the values under which an object is found: none, one or several.
// The cache calls the function once for each version of an object, and waits for it.
// The function may read the cache, but must not call Index.
//
// The index and the cache change atomically. The index covers all of the cache's
// namespaces, so a value that names a namespaced object should include its namespace.
func (c *Cache[T]) Index(values func(T) []string) *Index[T] {
	x := &Index[T]{cache: c, keys: map[string]*keySet{}, values: map[Key][]string{}}
	c.store.addIndex(func(changes []change) (commit func()) {
		computed := make([][]string, len(changes))
		for i, change := range changes {
			if obj, ok := c.decode(change.key, change.now); ok {
				computed[i] = slices.Compact(slices.Sorted(slices.Values(values(obj))))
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

var errNotRun = errors.New("it has not synced yet, because its Run has not been called")

func (c *Cache[T]) decode(key Key, e *entry) (obj T, ok bool) {
	if !e.readable() {
		return obj, false
	}
	obj, err := c.resource.decode(key, e.pruned)
	return obj, err == nil
}

func (c *Cache[T]) decodeAll(keys []Key, entries []*entry) []T {
	objects := make([]T, 0, len(keys))
	for i, key := range keys {
		if obj, ok := c.decode(key, entries[i]); ok {
			objects = append(objects, obj)
		}
	}
	return objects
}

// A store is the part of a Cache that does not depend on T.
type store struct {
	source source
	opts   WatchOptions
	madeAt time.Time
	ready  chan struct{} // closed by the first sync
	ended  chan struct{} // closed when run returns, after outage is set

	// The user's functions run under these two locks and never under mu, so they
	// may read the cache.
	writing   sync.Mutex // held to change incoming or indexes
	indexes   []indexer
	notifying sync.Mutex // held to call or change listeners
	listeners []*func(batch)

	mu       sync.RWMutex
	started  bool
	incoming map[Key]*entry // what the watch writes
	entries  map[Key]*entry // what readers see: nil until the first sync, then incoming
	readable int            // how many of incoming decode into T
	changed  chan struct{}  // nil while nobody waits
	outage   outage         // why the cache may be behind, or the error that run returned
}

// An indexer computes what changes mean for one index. The store calls commit
// with mu held, so readers see the index and the entries change together.
type indexer func([]change) (commit func())

func (s *store) run(ctx context.Context) error {
	s.mu.Lock()
	again := s.started
	s.started = true
	s.mu.Unlock()
	if again {
		return errors.New("kube: Run was already called for this Cache")
	}
	err := s.source.errorf("a function that the cache called ended its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = s.source.errorf("panic: %v", p)
			defer panic(p)
		}
		s.end(err)
	}()
	err = s.source.watch(ctx, s.opts, s.apply)
	return err
}

func (s *store) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = outage{cmp.Or(s.outage.since, time.Now()), err}
	close(s.ended)
}

func (s *store) apply(b batch) error {
	if visible := s.update(b); visible {
		s.notifying.Lock()
		defer s.notifying.Unlock()
		for _, listener := range s.listeners {
			(*listener)(b)
		}
	}
	return nil
}

// update stores a batch, and reports whether it comes after the first sync.
func (s *store) update(b batch) (visible bool) {
	s.writing.Lock()
	defer s.writing.Unlock()
	var commits []func()
	for _, prepare := range s.indexes {
		commits = append(commits, prepare(b.changes))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range b.changes {
		s.putLocked(c)
	}
	for _, commit := range commits {
		commit()
	}
	visible = s.entries != nil
	if b.synced {
		s.entries = s.incoming
		close(s.ready)
	}
	if s.changed != nil && (b.synced || visible && len(b.changes) > 0) {
		close(s.changed)
		s.changed = nil
	}
	return visible
}

func (s *store) putLocked(c change) {
	if c.was.readable() {
		s.readable--
	}
	if c.now.readable() {
		s.readable++
	}
	c.applyTo(s.incoming)
}

func (s *store) setOutage(o outage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outage = o
}

// listen registers a listener. After the first sync, the watch's goroutine calls the listener
// with each batch, once readers can see that batch. When stop returns, no call is running.
func (s *store) listen(listener func(batch)) (stop func()) {
	s.notifying.Lock()
	defer s.notifying.Unlock()
	s.listeners = append(s.listeners, &listener)
	return func() {
		s.notifying.Lock()
		defer s.notifying.Unlock()
		s.listeners = slices.DeleteFunc(s.listeners, func(l *func(batch)) bool { return l == &listener })
	}
}

func (s *store) waitSynced(ctx context.Context) error {
	warning := time.AfterFunc(5*time.Second, func() {
		if kind := s.source.kind.String(); errors.Is(s.err(), errNotRun) {
			s.source.client.log.warn(ctx, "waiting for a cache whose Run has not been called", kind, "kind", kind)
		}
	})
	defer warning.Stop()
	var err error
	select {
	case <-s.ready:
	case <-s.ended:
		err = s.endErr()
	case <-ctx.Done():
		err = errors.Join(context.Cause(ctx), s.err())
	case <-s.source.client.transport.ctx.Done():
		err = fmt.Errorf("kube: %w", errClosed)
	}
	select {
	case <-s.ready:
		return nil
	default:
		return err
	}
}

// endErr returns the error of run, or nil if run has not returned.
func (s *store) endErr() error {
	select {
	case <-s.ended:
		return s.outage.err // nothing changes it any more
	default:
		return nil
	}
}

func (s *store) err() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case !s.started:
		return &StaleError{s.madeAt, errNotRun}
	case s.entries == nil:
		return &StaleError{s.madeAt, cmp.Or(s.outage.err, errors.New("it has not synced yet"))}
	case s.outage.err != nil:
		return &StaleError{s.outage.since, s.outage.err}
	}
	return nil
}

// watches reports whether the cache covers a namespace.
func (s *store) watches(namespace string) bool {
	namespaces := s.source.listNamespaces()
	return namespaces[0] == "" || slices.Contains(namespaces, namespace)
}

func (s *store) entry(key Key) *entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key]
}

// changedLocked returns the channel that the next change closes.
func (s *store) changedLocked() <-chan struct{} {
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return s.changed
}

// snapshot returns the sorted keys and their entries.
func (s *store) snapshot() (keys []Key, entries []*entry, changed <-chan struct{}) {
	s.mu.Lock()
	all, changed := maps.Clone(s.entries), s.changedLocked()
	s.mu.Unlock() // sorting takes longer than copying, so readers do not wait for it
	keys = slices.AppendSeq(make([]Key, 0, len(all)), maps.Keys(all))
	slices.SortFunc(keys, compareKeys)
	return keys, entriesOf(all, keys), changed
}

func entriesOf(all map[Key]*entry, keys []Key) []*entry {
	entries := make([]*entry, len(keys))
	for i, key := range keys {
		entries[i] = all[key]
	}
	return entries
}

// addIndex fills a new index, and registers the index for later changes. Nobody can
// read the index yet, so the first commit does not need mu.
func (s *store) addIndex(prepare indexer) {
	s.writing.Lock()
	defer s.writing.Unlock()
	commit := prepare(difference(nil, s.incoming))
	commit()
	s.indexes = append(s.indexes, prepare)
}

// A keySet holds the keys that have one value.
type keySet struct {
	keys map[Key]struct{}
	peak int // the most keys that the map has held
}

// remove deletes a key, and copies the map once the map is mostly empty. Go never shrinks
// a map, so ranging over one takes as long as when it was fullest.
func (s *keySet) remove(key Key) {
	s.peak = max(s.peak, len(s.keys))
	delete(s.keys, key)
	if len(s.keys) < s.peak/4 {
		s.keys, s.peak = maps.Collect(maps.All(s.keys)), 0
	}
}

func (x *Index[T]) setLocked(key Key, values []string) {
	if slices.Equal(x.values[key], values) {
		return
	}
	for _, value := range x.values[key] {
		x.keys[value].remove(key)
		if len(x.keys[value].keys) == 0 {
			delete(x.keys, value)
		}
	}
	for _, value := range values {
		if x.keys[value] == nil {
			x.keys[value] = &keySet{keys: map[Key]struct{}{}}
		}
		x.keys[value].keys[key] = struct{}{}
	}
	x.values[key] = values
	if len(values) == 0 {
		delete(x.values, key)
	}
}

func (x *Index[T]) find(value string) ([]Key, []*entry) {
	s := x.cache.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.entries == nil || x.keys[value] == nil { // entries is nil until the first sync
		return nil, nil
	}
	keys := slices.SortedFunc(maps.Keys(x.keys[value].keys), compareKeys)
	return keys, entriesOf(s.entries, keys)
}
