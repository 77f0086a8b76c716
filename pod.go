package kube

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// LogOptions selects part of a pod's log.
type LogOptions struct {
	Container string // may be empty if the pod has only one
	Follow    bool   // go on until the container or the context ends
	TailLines int    // start that many lines from the end; zero for the whole log, negative for new lines only
	Previous  bool   // the log of the container's last run

	Timestamps bool      // begin each line with its time in RFC 3339 form, and a space
	Since      time.Time // leave out earlier lines; the server rounds it down to a whole second
	LimitBytes int64     // stop after that many bytes, even within a line; zero for no limit
}

// Logs streams a pod's log, which the caller closes. A pod that has no node yet
// has an empty log, even with Follow.
func (r Resource[T]) Logs(ctx context.Context, name string, opts *LogOptions) (io.ReadCloser, error) {
	req, err := r.Subresource("log").requestFor(http.MethodGet, name)
	if err != nil {
		return nil, err
	}
	if !r.kind.is(Pods) {
		return nil, r.errorf("only pods have logs")
	}
	o := orZero(opts)
	req.stream = o.Follow
	req.query = o.query()
	if o.Follow {
		return r.client.open(ctx, req, r.client.timeouts.stream)
	}
	return r.client.open(ctx, req, r.client.timeouts.read)
}

// Evict deletes a pod unless that would break a PodDisruptionBudget, in which
// case the error is [ErrDisruptionBudget] and it is for the caller to try later.
// For other kinds it is [Resource.Delete]. A missing object is success.
func (r Resource[T]) Evict(ctx context.Context, name string, opts ...Option) error {
	if !r.kind.is(Pods) {
		return r.Delete(ctx, name, opts...)
	}
	o, optionsErr := gatherOptions("Evict", opts, "IfUID", "IfResourceVersion", "MustExist", "Propagation", "GracePeriod")
	req, err := r.Subresource("eviction").requestFor(http.MethodPost, name)
	if err := cmp.Or(err, optionsErr, r.checkNoSubresource("Evict")); err != nil {
		return err
	}
	return o.deleted(r.sendDelete(ctx, req, Object{
		"apiVersion": "policy/v1", "kind": "Eviction", "metadata": Object{"name": name}, "deleteOptions": o.deletion(),
	}))
}

func (o LogOptions) query() url.Values {
	query := url.Values{"follow": {strconv.FormatBool(o.Follow)}, "previous": {strconv.FormatBool(o.Previous)}}
	if o.Container != "" {
		query.Set("container", o.Container)
	}
	if o.TailLines != 0 {
		query.Set("tailLines", strconv.Itoa(max(o.TailLines, 0)))
	}
	if o.Timestamps {
		query.Set("timestamps", "true")
	}
	if !o.Since.IsZero() {
		query.Set("sinceTime", o.Since.UTC().Format(time.RFC3339))
	}
	if o.LimitBytes != 0 {
		query.Set("limitBytes", strconv.FormatInt(o.LimitBytes, 10))
	}
	return query
}
