package kube

import (
	"cmp"
	"context"
	"net/http"
)

// Evict deletes a pod unless that would break a PodDisruptionBudget, in which
// case the error is [ErrDisruptionBudget] and it is for the caller to try later.
// For other kinds it is [Resource.Delete]. A missing object is success.
func (r Resource[T]) Evict(ctx context.Context, name string, opts ...Option) error {
	if !r.kind.is(Pods) {
		return r.Delete(ctx, name, opts...)
	}
	o, optionsErr := r.options("Evict", opts, "IfUID", "MustExist", "Propagation", "GracePeriod")
	req, err := r.Subresource("eviction").requestFor(http.MethodPost, name)
	if err := cmp.Or(err, optionsErr, r.checkNoSubresource("Evict")); err != nil {
		return err
	}
	return o.deleted(r.sendDelete(ctx, req, Object{
		"apiVersion": "policy/v1", "kind": "Eviction", "metadata": Object{"name": name}, "deleteOptions": o.deletion(),
	}))
}
