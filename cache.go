package kube

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Cache is a local copy of a [Resource], kept current by a watch. Make one with
// [NewCache]. It is safe for concurrent use.
//
// It stores the fields that T declares, as JSON, and decodes them for each read,
// so a caller may change what it gets. It is empty until it has synced, and keeps
// its last state while the server is away and after Run has returned.
type Cache[T any] struct {
	resource Resource[T]
	store    *store
}

var errZeroCache = errors.New("kube: the Cache was not made by NewCache")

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
	return &Cache[T]{r, newStore(r.source(), orZero(opts))}
}

func (c *Cache[T]) isZero() bool { return c == nil || c.store == nil }

// Run keeps the cache current. It blocks, and returns the error that ends the
// watch, which normally is the cause of ctx. A cache runs only once.
//
// If a filter or an index's function panics, so does Run. WaitSynced and Err then
// return the panic as an error.
func (c *Cache[T]) Run(ctx context.Context) error {
	if c.isZero() {
		return errZeroCache
	}
	return c.store.run(ctx)
}

// WaitSynced blocks until the cache has its first complete state. It returns an
// error if Run returns, ctx ends or the client is closed before that.
func (c *Cache[T]) WaitSynced(ctx context.Context) error {
	if c.isZero() {
		return errZeroCache
	}
	return c.store.waitSynced(ctx)
}

// Err returns nil while the cache is synced and connected, and else a [*StaleError].
func (c *Cache[T]) Err() error {
	if c.isZero() {
		return &StaleError{Err: errZeroCache}
	}
	return c.store.err()
}

// Len returns the number of objects, without decoding any.
func (c *Cache[T]) Len() int {
	if c.isZero() {
		return 0
	}
	return c.store.len()
}

// Get returns the object with that key, and whether there is one.
func (c *Cache[T]) Get(key Key) (obj T, ok bool) {
	if c.isZero() {
		return obj, false
	}
	return c.decode(key, c.store.entry(key))
}

// Snapshot returns all objects as of one moment, sorted by key, and a channel that
// is closed by the first change after that moment. The first sync is a change.
func (c *Cache[T]) Snapshot() ([]T, <-chan struct{}) {
	if c.isZero() {
		return nil, nil
	}
	keys, entries, changed := c.store.snapshot()
	return c.decodeAll(keys, entries), changed
}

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
