package kube

import (
	"context"
	"net/http"
)

// Get returns one object, or an error that is [ErrNotFound]. Through selectors or
// filters it finds only an object that they select, and needs permission to list.
func (r Resource[T]) Get(ctx context.Context, name string) (obj T, err error) {
	if r.selects() && r.subresource == "" {
		return r.getSelected(ctx, name)
	}
	req, err := r.requestFor(http.MethodGet, name)
	if err != nil {
		return obj, err
	}
	return r.fetch(ctx, req)
}

func (r Resource[T]) getSelected(ctx context.Context, name string) (obj T, err error) {
	key, err := r.locate(Key{Name: name})
	if err != nil {
		return obj, err
	}
	switch found, err := r.WithName(name).List(ctx); {
	case err != nil:
		return obj, err
	case len(found) == 0:
		return obj, r.statusError(key, http.StatusNotFound, "no such object passes the selectors and filters")
	default:
		return found[0], nil
	}
}
