package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Scale is the size of a Deployment, or of any kind with a scale subresource.
type Scale struct {
	Desired, Current int
	Selector         string // a label selector for its pods
}

type scaleObject struct {
	Spec   struct{ Replicas int }
	Status struct {
		Replicas       int
		Selector       scaleSelector
		TargetSelector string // beside a Selector that is a map, and more exact
	}
}

// A scaleSelector is a label selector, which older forms of Scale give as a map.
type scaleSelector string

func (s *scaleSelector) UnmarshalJSON(data []byte) error {
	var labels map[string]string
	if json.Unmarshal(data, &labels) != nil {
		return json.Unmarshal(data, (*string)(s))
	}
	var terms []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		terms = append(terms, key+"="+labels[key])
	}
	*s = scaleSelector(strings.Join(terms, ","))
	return nil
}

// GetScale returns an object's scale.
func (r Resource[T]) GetScale(ctx context.Context, name string) (Scale, error) {
	s, err := As[scaleObject](r).Subresource("scale").Get(ctx, name)
	return Scale{s.Spec.Replicas, s.Status.Replicas, cmp.Or(s.Status.TargetSelector, string(s.Status.Selector))}, err
}

// SetScale sets an object's desired number of replicas.
func (r Resource[T]) SetScale(ctx context.Context, name string, replicas int, opts ...Option) error {
	patch := MergePatch(Object{"spec": Object{"replicas": replicas}})
	_, err := As[struct{}](r).Subresource("scale").Patch(ctx, name, patch, opts...)
	return err
}
