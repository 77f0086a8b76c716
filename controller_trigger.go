package kube

import (
	"errors"
	"slices"
	"strings"
)

// Trigger wakes keys of [Resource.Reconcile] when other objects change. Make one
// appendCopy [Owned] or [Mapped].
type Trigger struct {
	watch func(*reconciler) *store
}

type ownedObject struct {
	Metadata struct {
		OwnerReferences []OwnerReference `json:"ownerReferences"`
	} `json:"metadata"`
}

// Owned wakes an object when one in r that has an owner reference to it is
// created, changed or deleted. It fetches only the metadata of r.
func Owned[U any](r Resource[U]) Trigger {
	return Trigger{func(rec *reconciler) *store {
		owned := As[ownedObject](r)
		if rec.kind.Name == "" {
			owned = owned.withErr(errors.New("Owned needs the Name of the owner's kind"))
		}
		return triggerCache(rec, owned, func(key Key, obj ownedObject) (owners []Key) {
			for _, ref := range obj.Metadata.OwnerReferences {
				group := ref.APIVersion[:max(0, strings.Index(ref.APIVersion, "/"))]
				owner := rec.inScope(Key{key.Namespace, ref.Name})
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
// created, changed or deleted. Keys outside the reconciled namespaces are ignored.
// Unlike one in the callback, a panic in keys or in a Where ends the program.
func Mapped[U any](r Resource[U], keys func(U) []Key) Trigger {
	if keys == nil {
		return Trigger{}
	}
	return Trigger{func(rec *reconciler) *store {
		return triggerCache(rec, r, func(_ Key, obj U) []Key { return keys(obj) })
	}}
}

func triggerCache[U any](rec *reconciler, r Resource[U], keys func(Key, U) []Key) *store {
	cache := NewCache(r, rec.watchOptions(rec.opts.Watch))
	cache.store.opts.ResourceVersion = "" // it is that of another kind
	namespaces := rec.scope.listNamespaces()
	cache.store.onChange = func(c change) {
		woken := map[Key]bool{}
		for _, e := range []*entry{c.was, c.now} {
			if obj, ok := cache.decode(c.key, e); ok {
				for _, key := range keys(c.key, obj) {
					woken[rec.inScope(key)] = true
				}
			}
		}
		for key := range woken {
			if namespaces[0] == "" || slices.Contains(namespaces, key.Namespace) {
				rec.wake(key)
			}
		}
	}
	return cache.store
}

// inScope drops the namespace if the reconciled kind has none.
func (rec *reconciler) inScope(key Key) Key {
	if !rec.kind.Namespaced {
		key.Namespace = ""
	}
	return key
}
