package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// Cache is a local copy of a [Resource], kept current by a watch. It is safe for
// concurrent use.
//
// It stores the fields that T declares, as JSON, and decodes them for each read,
// so a caller may change what it gets. It is empty until it has synced, and keeps
// its last state while the server is away and after Run has returned.
type Cache[T any] struct {
	resource Resource[T]
	opts     WatchOptions
	onChange func(change[T]) // called once readers can see the change

	ready chan struct{} // closed by the first sync
	ended chan struct{} // closed when Run returns

	mu       sync.RWMutex
	started  bool
	incoming map[Key]*entry // what Run writes
	entries  map[Key]*entry // what readers see: nil, and from the first sync on incoming
	changed  chan struct{}  // nil while nobody waits
	stale    map[string]*StaleError
	final    *StaleError // why Run returned
}

// StaleError says why a [Cache] may be behind the server.
type StaleError struct {
	Since time.Time
	Err   error
}

func (e *StaleError) Error() string {
	return fmt.Sprintf("kube: the cache is not live since %s: %v", e.Since.Format(time.RFC3339), e.Err)
}

// Unwrap returns Err.
func (e *StaleError) Unwrap() error { return e.Err }

// NewCache returns a cache, which does nothing until [Cache.Run].
func NewCache[T any](r Resource[T], opts *WatchOptions) *Cache[T] {
	c := &Cache[T]{
		resource: r, opts: orZero(opts), onChange: func(change[T]) {},
		ready: make(chan struct{}), ended: make(chan struct{}),
		incoming: map[Key]*entry{}, stale: map[string]*StaleError{},
	}
	waiting := &StaleError{time.Now(), errors.New("it has not synced yet")}
	if r.check() != nil {
		c.stale[""] = waiting
		return c
	}
	for _, namespace := range r.listNamespaces() {
		c.stale[namespace] = waiting
	}
	return c
}

// Run keeps the cache current. It blocks, and returns the error that ends the
// watch, which normally is the cause of ctx. A cache runs only once.
func (c *Cache[T]) Run(ctx context.Context) error {
	c.mu.Lock()
	again := c.started
	c.started = true
	c.mu.Unlock()
	if again {
		return errors.New("kube: Run was already called for this Cache")
	}
	err := c.resource.follow(ctx, c.opts, follower[T]{apply: c.apply, synced: c.publish, stale: c.setStale})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.final = &StaleError{time.Now(), err}
	if earlier := c.oldestStale(); earlier != nil {
		c.final.Since = earlier.Since
	}
	close(c.ended)
	return err
}

func (c *Cache[T]) apply(changes []change[T], _ bool) error {
	c.mu.Lock()
	for _, change := range changes {
		if change.now == nil {
			delete(c.incoming, change.key)
		} else {
			c.incoming[change.key] = change.now
		}
	}
	visible := c.entries != nil && len(changes) > 0
	if visible {
		c.signal()
	}
	c.mu.Unlock()
	if visible {
		for _, change := range changes {
			c.onChange(change)
		}
	}
	return nil
}

func (c *Cache[T]) publish() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries = c.incoming
	c.signal()
	close(c.ready)
	return nil
}

func (c *Cache[T]) signal() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

func (c *Cache[T]) setStale(namespace string, why *StaleError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stale[namespace] = why
}

// WaitSynced blocks until the cache has its first complete state. It returns the
// error of Run, or the cause of ctx, if either ends before that.
func (c *Cache[T]) WaitSynced(ctx context.Context) error {
	var err error
	select {
	case <-c.ready:
	case <-c.ended:
		err = c.final.Err
	case <-ctx.Done():
		err = errors.Join(context.Cause(ctx), c.Err())
	}
	select {
	case <-c.ready:
		return nil
	default:
		return err
	}
}

// Err returns nil while the cache is synced and connected, and else a [*StaleError].
func (c *Cache[T]) Err() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	why := c.final
	if why == nil {
		why = c.oldestStale()
	}
	if why == nil {
		return nil
	}
	return &StaleError{why.Since, why.Err}
}

func (c *Cache[T]) oldestStale() (oldest *StaleError) {
	for _, why := range c.stale {
		if why != nil && (oldest == nil || why.Since.Before(oldest.Since)) {
			oldest = why
		}
	}
	return oldest
}

// Get returns the object with that key, and whether there is one.
func (c *Cache[T]) Get(key Key) (T, bool) { return c.decode(key, c.entry(key)) }

func (c *Cache[T]) entry(key Key) *entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.entries[key]
}

func (c *Cache[T]) decode(key Key, e *entry) (obj T, ok bool) {
	if !e.readable() {
		return obj, false
	}
	obj, err := c.resource.decode(key, e.pruned)
	return obj, err == nil
}

// Snapshot returns all objects as of one moment, sorted by key, and a channel that
// is closed by the first change after that moment. The first sync is a change.
func (c *Cache[T]) Snapshot() ([]T, <-chan struct{}) {
	entries, changed := c.snapshot()
	objects := make([]T, 0, len(entries))
	for _, key := range slices.SortedFunc(maps.Keys(entries), compareKeys) {
		if obj, ok := c.decode(key, entries[key]); ok {
			objects = append(objects, obj)
		}
	}
	return objects, changed
}

func (c *Cache[T]) snapshot() (map[Key]*entry, <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return maps.Clone(c.entries), c.changed
}
