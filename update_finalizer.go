package kube

import (
	"context"
	"slices"
)

// AddFinalizer makes sure that an object has a finalizer, such as
// "example.com/cleanup". It takes the options of [Resource.Update], except [OrCreate].
func (r Resource[T]) AddFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	return r.updateFinalizers(ctx, "AddFinalizer", name, opts, func(finalizers []string) []string {
		if slices.Contains(finalizers, finalizer) {
			return finalizers
		}
		return append(finalizers, finalizer)
	})
}

// RemoveFinalizer makes sure that an object lacks a finalizer. A missing object is
// success. It takes the options of [Resource.AddFinalizer].
func (r Resource[T]) RemoveFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	return ignoreMissing(r.updateFinalizers(ctx, "RemoveFinalizer", name, opts, func(finalizers []string) []string {
		return slices.DeleteFunc(finalizers, func(f string) bool { return f == finalizer })
	}))
}

// metadataView declares the metadata of an object, and nothing else.
type metadataView struct {
	Metadata ObjectMeta `json:"metadata"`
}

func (r Resource[T]) updateFinalizers(ctx context.Context, verb, name string, opts []Option, change func([]string) []string) error {
	if _, err := r.options(verb, opts, "IfUID", "Strict", "KeepZeros", "ByPut"); err != nil {
		return err
	}
	_, err := As[metadataView](r).Update(ctx, name, func(obj *metadataView) error {
		obj.Metadata.Finalizers = change(obj.Metadata.Finalizers)
		return nil
	}, opts...)
	return err
}
