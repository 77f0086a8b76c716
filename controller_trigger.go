package kube

import (
	"errors"
	"slices"
	"strings"
)

// Trigger wakes keys of a Reconcile when something other than their own object
// changes. Make one with [Owned], [Mapped], [Cache.Trigger] or [FromChannel].
// Keys outside the reconciled namespaces are ignored.
type Trigger struct {
	open    func(*reconciler) input // nil for a channel
	channel <-chan Key
}

// An input is a cache whose changes wake keys of one reconciler.
type input struct {
	store  *store
	shared bool // the user runs the cache; otherwise the reconciler does
	keys   func(change) []Key
}

type ownedObject struct {
	Metadata struct {
		OwnerReferences []OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
}

// Owned wakes an object when one in r that has an owner reference to it is
// created, changed or deleted. It fetches only the metadata of r.
func Owned[U any](r Resource[U]) Trigger {
	return Trigger{open: func(rec *reconciler) input {
		owned := As[ownedObject](r)
		if rec.kind.Name == "" {
			owned = owned.withErr(errors.New("Owned needs the Name of the owner's kind"))
		}
		return triggerCache(rec, owned).input(rec, false, func(key Key, obj ownedObject) (owners []Key) {
			for _, ref := range obj.Metadata.OwnerReferences {
				group := ref.APIVersion[:max(0, strings.Index(ref.APIVersion, "/"))]
				owner := rec.keyFor(Key{key.Namespace, ref.Name})
				// An owner that the cache lacks may be one that others reconcile.
				if ref.Kind == rec.kind.Name && group == rec.kind.Group && rec.store.entry(owner) != nil {
					owners = append(owners, owner)
				}
			}
			return owners
		})
	}}
}

// Mapped wakes the keys that an object in r maps to, both before and after it is
// created, changed or deleted. A panic in keys is reported like one in the callback.
func Mapped[U any](r Resource[U], keys func(U) []Key) Trigger {
	if keys == nil {
		return Trigger{}
	}
	return Trigger{open: func(rec *reconciler) input {
		return triggerCache(rec, r).input(rec, false, func(_ Key, obj U) []Key { return keys(obj) })
	}}
}

// Trigger is [Mapped] for a cache that the caller runs, so it opens no watch. The
// function may read this cache, which already shows the change, and any other. The
// cache waits for the function, so the function must not wait for a later change, nor
// for a Reconcile that uses this cache to start or to return.
func (c *Cache[T]) Trigger(keys func(T) []Key) Trigger {
	if c.isZero() || keys == nil {
		return Trigger{}
	}
	return Trigger{open: func(rec *reconciler) input {
		return c.input(rec, true, func(_ Key, obj T) []Key { return keys(obj) })
	}}
}

// FromChannel wakes each key that it receives. Reconcile receives from its first
// sync until it returns, so the callback may send too. Reconcile drops the keys that
// come while it is stopping, and goes on running if the channel is closed.
func FromChannel(keys <-chan Key) Trigger { return Trigger{channel: keys} }

func triggerCache[U any](rec *reconciler, r Resource[U]) *Cache[U] {
	opts := rec.watchOptions(rec.opts.Watch)
	opts.ResourceVersion = "" // it is that of another kind
	return NewCache(r, opts)
}

// input wakes the keys that the old and the new state of an object map to.
func (c *Cache[T]) input(rec *reconciler, shared bool, keys func(Key, T) []Key) input {
	keysOf := func(key Key, e *entry) []Key {
		defer func() {
			if p := recover(); p != nil {
				rec.failed(c.resource.kind, key, panicError(p))
			}
		}()
		if obj, ok := c.decode(key, e); ok {
			return keys(key, obj)
		}
		return nil
	}
	return input{c.store, shared, func(changed change) []Key {
		return rec.inScope(slices.Concat(keysOf(changed.key, changed.was), keysOf(changed.key, changed.now))...)
	}}
}

// follow runs the input's cache, or waits while the user does. When that cache
// stops, so does the reconciler.
func (rec *reconciler) follow(in input) {
	defer func() {
		_ = recover() // a filter's panic, which the store has turned into its error
		rec.cancel(in.store.endErr())
	}()
	if !in.shared {
		_ = in.store.run(rec.ctx)
	}
	select {
	case <-in.store.ended:
	case <-rec.ctx.Done():
	}
}

// receive wakes the keys that a channel brings, until done is closed.
func (rec *reconciler) receive(keys <-chan Key, done <-chan struct{}) {
	for {
		select {
		case key, open := <-keys:
			if !open {
				return
			}
			rec.wake(rec.inScope(key), cause{})
		case <-done:
			return
		}
	}
}

// keyFor drops the key's namespace if the reconciled kind has none.
func (rec *reconciler) keyFor(key Key) Key {
	if !rec.kind.Namespaced {
		key.Namespace = ""
	}
	return key
}

// inScope returns those of the keys that are in a reconciled namespace, each once.
func (rec *reconciler) inScope(keys ...Key) (kept []Key) {
	for _, key := range keys {
		if key = rec.keyFor(key); rec.store.watches(key.Namespace) {
			kept = append(kept, key)
		}
	}
	slices.SortFunc(kept, compareKeys)
	return slices.Compact(kept)
}
