package kube

import (
	"context"
)

// Scale is the size of a Deployment, or of any kind with a scale subresource.
type Scale struct {
	Desired, Current int
	Selector         string // a label selector for its pods
}

type scaleObject struct {
	Spec   struct{ Replicas int }
	Status struct {
		Replicas int
		Selector string
	}
}

// GetScale returns an object's scale.
func (r Resource[T]) GetScale(ctx context.Context, name string) (Scale, error) {
	s, err := As[scaleObject](r).Subresource("scale").Get(ctx, name)
	return Scale{s.Spec.Replicas, s.Status.Replicas, s.Status.Selector}, err
}

// SetScale sets an object's desired number of replicas.
func (r Resource[T]) SetScale(ctx context.Context, name string, replicas int, opts ...Option) error {
	patch := MergePatch(Object{"spec": Object{"replicas": replicas}})
	_, err := As[struct{}](r).Subresource("scale").Patch(ctx, name, patch, opts...)
	return err
}
