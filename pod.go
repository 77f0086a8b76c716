package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"
)

// LogOptions selects part of a pod's log.
type LogOptions struct {
	Container string // may be empty if the pod has only one
	Follow    bool   // keep streaming until the container or the context ends
	Previous  bool   // the log of the container's previous run

	// TailLines starts that many lines before the end. Zero gives the whole log, and a negative
	// value gives only new lines. This is the opposite of kubectl, where --tail=-1 gives the whole log.
	TailLines int

	Timestamps bool      // begin each line with its time in RFC 3339 form, and a space
	Since      time.Time // leave out earlier lines; the server rounds it down to a whole second
	LimitBytes int64     // stop after that many bytes, even within a line; zero for no limit
}

// Logs streams a pod's log, which the caller closes. A pod that has no node yet has an empty log,
// even with Follow. The error is [ErrNotFound] if the pod is missing, and also if its node is
// gone or does not know the pod. The error's text says which.
//
// The server ends a log without an error even if its connection to the node breaks. So with Follow,
// Logs also gets the pod, before and after the log. If the pod's status still shows the same run of
// the container 5 seconds after the log has ended, Read returns an error that wraps [io.ErrUnexpectedEOF].
// A cut looks like io.EOF if the container has exited by then, and also without Follow, with
// Previous, or without permission to get the pod.
func (r Resource[T]) Logs(ctx context.Context, name string, opts *LogOptions) (io.ReadCloser, error) {
	req, err := r.Subresource("log").requestFor(http.MethodGet, name)
	if err != nil {
		return nil, err
	}
	if !r.kind.is(Pods) {
		return nil, r.errorf("only pods have logs")
	}
	o := orZero(opts)
	req.stream, req.query = o.Follow, o.query()
	switch {
	case !o.Follow:
		return r.client.open(ctx, req, r.client.timeouts.read)
	case o.Previous:
		return r.client.open(ctx, req, r.client.timeouts.stream)
	}
	return r.client.followLog(ctx, req, o)
}

// Evict deletes a pod, unless that would break a PodDisruptionBudget. The error is then
// [ErrDisruptionBudget], and the caller should retry later. Evict refuses other kinds.
// A missing pod is success, so make sure that the Resource is in the pod's namespace.
//
// The server refuses every eviction in a namespace that is being deleted. Evict then gets
// the pod, if it has that permission, and succeeds if the pod is missing or terminating.
//
// The options are [DryRun], [GracePeriod], [IfResourceVersion], [IfUID], [MustExist] and [Propagation].
func (r Resource[T]) Evict(ctx context.Context, name string, opts ...Option) error {
	o, optionsErr := gatherOptions("Evict", opts, "IfUID", "IfResourceVersion", "MustExist", "Propagation", "GracePeriod")
	req, err := r.Subresource("eviction").requestFor(http.MethodPost, name)
	if err := cmp.Or(err, optionsErr, r.checkNoSubresource("Evict")); err != nil {
		return err
	}
	if !r.kind.is(Pods) {
		return r.errorf("only pods can be evicted; to drain a node see Drain in docs/recipes.md, and to delete an object use Delete")
	}
	err = r.sendDelete(ctx, req, Object{
		"apiVersion": "policy/v1", "kind": "Eviction", "metadata": Object{"name": name}, "deleteOptions": o.deletion(),
	})
	if hasCause(err, "NamespaceTerminating") {
		pod, getErr := r.client.podOf(ctx, req, r.client.timeouts.read)
		if isMissing(getErr) || getErr == nil && pod.Metadata.DeletionTimestamp != "" {
			err = getErr
		}
	}
	return o.deleted(err)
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

// A podState is what Logs and Evict need to know about a pod.
type podState struct {
	Metadata struct{ UID, DeletionTimestamp string }
	Spec     struct{ Containers []struct{ Name string } }
	Status   struct{ ContainerStatuses, InitContainerStatuses, EphemeralContainerStatuses []containerStatus }
}

type containerStatus struct {
	Name         string
	RestartCount int
	State        struct{ Running *struct{} }
}

// podOf gets the pod whose subresource req addresses.
func (c *Client) podOf(ctx context.Context, req *request, limit timeout) (pod podState, err error) {
	get := &request{method: http.MethodGet, path: path.Dir(req.path), ref: req.ref}
	get.ref.Subresource = ""
	body, err := c.open(ctx, get, limit)
	if err != nil {
		return pod, err
	}
	defer drain(body)
	if err := intoJSON(&pod)(get, body); err != nil {
		return podState{}, get.wrap(err)
	}
	return pod, nil
}

// A containerRun is one run of a container, from its start to its exit.
type containerRun struct {
	podUID   string
	restarts int
}

// latestRun returns a container's latest run, and whether that is still running.
// An empty name means the pod's only container.
func (p podState) latestRun(container string) (_ containerRun, running bool) {
	if container == "" && len(p.Spec.Containers) > 0 {
		container = p.Spec.Containers[0].Name
	}
	for _, s := range slices.Concat(p.Status.ContainerStatuses, p.Status.InitContainerStatuses, p.Status.EphemeralContainerStatuses) {
		if s.Name == container {
			return containerRun{p.Metadata.UID, s.RestartCount}, s.State.Running != nil
		}
	}
	return containerRun{podUID: p.Metadata.UID}, false
}

// A followedLog checks, when its body ends, that the container's run has ended too.
type followedLog struct {
	body     io.ReadCloser
	cancel   context.CancelFunc // interrupts checkEnd
	checkEnd func() error       // runs only once
	left     int64              // the bytes until LimitBytes is reached
}

// followLog notes which run of the container the log belongs to, and then opens the log.
func (c *Client) followLog(ctx context.Context, req *request, o LogOptions) (io.ReadCloser, error) {
	pod, err := c.podOf(ctx, req, c.timeouts.stream)
	if err != nil && !errors.Is(err, ErrForbidden) {
		return nil, err
	}
	mayGetPod := err == nil
	body, err := c.open(ctx, req, c.timeouts.stream)
	if err != nil || !mayGetPod {
		return body, err
	}
	run, _ := pod.latestRun(o.Container)
	ctx, cancel := context.WithCancel(ctx)
	checkEnd := sync.OnceValue(func() error { return c.checkRunEnded(ctx, req, o.Container, run) })
	return &followedLog{body, cancel, checkEnd, cmp.Or(o.LimitBytes, math.MaxInt64)}, nil
}

func (l *followedLog) Read(p []byte) (int, error) {
	n, err := l.body.Read(p)
	l.left -= int64(n)
	switch {
	case err != io.EOF || l.left <= 0:
		return n, err
	case n > 0:
		return n, nil // the last lines need not wait for the check
	}
	return 0, cmp.Or(l.checkEnd(), io.EOF)
}

func (l *followedLog) Close() error {
	l.cancel()
	return l.body.Close()
}

// statusLag is how long the kubelet may take to report that a container has exited.
const statusLag = 5 * time.Second

// checkRunEnded returns nil once the pod's status shows that the given run has ended.
func (c *Client) checkRunEnded(ctx context.Context, req *request, container string, run containerRun) error {
	for start, attempts := time.Now(), 1; ; attempts++ {
		pod, err := c.podOf(ctx, req, c.timeouts.read)
		switch latest, running := pod.latestRun(container); {
		case isMissing(err) || errors.Is(err, ErrForbidden):
			return nil
		case err != nil:
			return req.wrap(fmt.Errorf("%w: cannot tell whether the container has exited: %w", io.ErrUnexpectedEOF, err))
		case !running || latest != run:
			return nil
		case time.Since(start) >= statusLag:
			return req.wrap(fmt.Errorf("the log was cut, and its container is still running: %w", io.ErrUnexpectedEOF))
		}
		if err := c.sleep(ctx, backoff(100*time.Millisecond, time.Second, attempts, nil)); err != nil {
			return req.wrap(err)
		}
	}
}
