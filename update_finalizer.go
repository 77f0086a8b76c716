package kube

import (
	"context"
	"slices"
)

// metadataView is the view of an object that needs nothing else.
type metadataView struct {
	Metadata ObjectMeta `json:"metadata"`
}

// AddFinalizer makes sure that an object has a finalizer, such as
// "example.com/cleanup". It takes the options of [Resource.Update].
func (r Resource[T]) AddFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	_, err := As[metadataView](r).Update(ctx, name, func(obj *metadataView) error {
		if !slices.Contains(obj.Metadata.Finalizers, finalizer) {
			obj.Metadata.Finalizers = append(obj.Metadata.Finalizers, finalizer)
		}
		return nil
	}, opts...)
	return err
}

// RemoveFinalizer makes sure that an object lacks a finalizer. A missing object is success.
func (r Resource[T]) RemoveFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	_, err := As[metadataView](r).Update(ctx, name, func(obj *metadataView) error {
		obj.Metadata.Finalizers = slices.DeleteFunc(obj.Metadata.Finalizers, func(f string) bool { return f == finalizer })
		return nil
	}, opts...)
	return ignoreMissing(err)
}
