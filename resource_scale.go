package kube

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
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

// Evict deletes a pod unless that would break a PodDisruptionBudget, in which
// case the error is [ErrDisruptionBudget] and it is for the caller to try later.
// For other kinds it is [Resource.Delete]. A missing object is success.
func (r Resource[T]) Evict(ctx context.Context, name string, opts ...Option) error {
	if !r.kind.is(Pods) {
		return r.Delete(ctx, name, opts...)
	}
	o, optionsErr := r.options("Evict", opts, "IfUID", "Propagation", "GracePeriod")
	req, err := r.Subresource("eviction").requestFor(http.MethodPost, name)
	if err := cmp.Or(err, optionsErr, r.refuseSubresource("Evict")); err != nil {
		return err
	}
	return ignoreMissing(r.submit(ctx, req, Object{
		"apiVersion": "policy/v1", "kind": "Eviction", "metadata": Object{"name": name}, "deleteOptions": o.deletion(),
	}))
}

// LogOptions selects part of a pod's log.
type LogOptions struct {
	Container string // may be empty if the pod has only one
	Follow    bool   // go on until the container or the context ends
	TailLines int    // start that many lines from the end; zero for the whole log, negative for new lines only
	Previous  bool   // the log of the container's last run
}

// Logs streams a pod's log, which the caller closes. A pod that has no node yet
// has an empty log, even with Follow.
func (r Resource[T]) Logs(ctx context.Context, name string, opts *LogOptions) (io.ReadCloser, error) {
	req, err := r.Subresource("log").requestFor(http.MethodGet, name)
	if err != nil {
		return nil, err
	}
	if !r.kind.is(Pods) {
		return nil, r.refuse("only pods have logs")
	}
	o := orZero(opts)
	req.stream = o.Follow
	req.query = url.Values{"follow": {strconv.FormatBool(o.Follow)}, "previous": {strconv.FormatBool(o.Previous)}}
	if o.Container != "" {
		req.query.Set("container", o.Container)
	}
	if o.TailLines != 0 {
		req.query.Set("tailLines", strconv.Itoa(max(o.TailLines, 0)))
	}
	return r.client.open(ctx, req)
}
