package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// HandleOptions configures [Resource.Handle].
type HandleOptions struct {
	// Types are the events to handle, of Added, Modified and Deleted; all if empty.
	// Objects that exist at the start arrive as Added.
	Types []EventType
	// QueueKey says which events must run in order: those with the same key. It is
	// [ByName] if nil, or [ByNamespace], [ByKind], [Global], or a function of yours.
	QueueKey func(Kind, Key) string
	// Queue is shared with other calls, or gives statistics. If it is nil, the call
	// has its own, with this many Workers.
	Queue   *Queue
	Workers int
	// Retries is how often a failed call is repeated before its key moves on. The
	// pause starts at RetryDelay, 100 ms if zero, and doubles up to 30 s.
	Retries    int
	RetryDelay time.Duration
	// OnError gets each error or panic of the callback, one at a time, and what the
	// watch survives unless that has an OnError of its own.
	OnError func(error)
	Watch   *WatchOptions
}

// Global is a QueueKey that runs all events of a [Queue] in one order.
func Global(Kind, Key) string { return "" }

// ByKind is a QueueKey that orders the events of each kind.
func ByKind(kind Kind, _ Key) string { return kind.Group + "/" + kind.Plural }

// ByNamespace is a QueueKey that orders the events of each kind in each
// namespace. Objects of a cluster-scoped kind share one key.
func ByNamespace(kind Kind, key Key) string { return ByKind(kind, key) + "/" + key.Namespace }

// ByName is a QueueKey that orders the events of each object.
func ByName(kind Kind, key Key) string { return ByNamespace(kind, key) + "/" + key.Name }

// Handle watches, and calls handle for every event, in order for each queue key.
// An error or a panic in handle goes to OnError and the Logger, or to slog.Default
// if there is neither, and the next event runs.
//
// When ctx ends or the client is closed, Handle drops the waiting events, waits for
// the running calls, whose context has ended too, and returns the cause. If the watch
// has a permanent error, Handle finishes the events that it has, and returns that error.
func (r Resource[T]) Handle(ctx context.Context, handle func(context.Context, WatchEvent[T]) error, opts *HandleOptions) error {
	o := orZero(opts)
	if err := o.check(r.scope); err != nil {
		return err
	}
	if handle == nil {
		return r.errorf("Handle needs a function")
	}
	if o.QueueKey == nil {
		o.QueueKey = ByName
	}
	ctl, err := r.newController(ctx, o.Queue, o.Workers, o.OnError)
	if err != nil {
		return err
	}
	defer ctl.wait()
	defer ctl.cancel(nil) // so that a filter's panic does not wait for calls that wait for ctx
	for event, err := range r.Watch(ctl.ctx, ctl.watchOptions(o.Watch)) {
		if err != nil {
			ctl.wait()
			return err
		}
		if len(o.Types) == 0 || slices.Contains(o.Types, event.Type) {
			call := func() error { return refuseRequeue(handle(ctl.ctx, event)) }
			ctl.queue.addBounded(o.QueueKey(r.kind, event.Key), &task{controller: ctl, object: event.Key, call: call, settle: o.retrier()})
		}
	}
	return nil
}

func (o HandleOptions) check(s scope) error {
	for _, typ := range o.Types {
		if typ != Added && typ != Modified && typ != Deleted {
			return s.errorf("Handle has no events of type %q", typ)
		}
	}
	switch {
	case o.Watch != nil && o.Watch.SendSynced:
		return s.errorf("Handle cannot honour SendSynced, since that event has no key to be ordered by")
	case o.Retries < 0 || o.RetryDelay < 0:
		return s.errorf("Retries and RetryDelay may not be negative")
	}
	return nil
}

func refuseRequeue(err error) error {
	if _, requeued := asRequeue(err); requeued {
		return errors.New("RequeueAfter is for Reconcile; Handle has Retries")
	}
	return err
}

// retrier returns the settle function for one event.
func (o HandleOptions) retrier() func(error) time.Duration {
	failures := 0
	return func(err error) time.Duration {
		if failures++; err == nil || failures > o.Retries {
			return 0
		}
		return backoff(cmp.Or(o.RetryDelay, 100*time.Millisecond), maxRetryDelay, failures, err)
	}
}
