package kube

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
)

// Wait blocks until the object of that name meets a condition, and returns it. It
// waits for a missing object to appear, but if the object is deleted meanwhile the
// error is [ErrNotFound]. It needs the rights to list and watch.
func (r Resource[T]) Wait(ctx context.Context, name string, done func(T) bool) (obj T, err error) {
	key, err := r.locate(Key{Name: name})
	if err != nil {
		return obj, err
	}
	if done == nil {
		return obj, r.errorf("Wait needs a condition")
	}
	for event, err := range r.watchOne(ctx, name, false) {
		if err != nil || done(event.Object) {
			return event.Object, err
		}
		if event.Type == Deleted {
			break
		}
	}
	return obj, r.statusError(key, http.StatusNotFound, "the object went away before it met the condition")
}

// WaitGone blocks until there is no object of that name, or the one that was
// there has been deleted. Through selectors, one that they do not select is gone.
func (r Resource[T]) WaitGone(ctx context.Context, name string) error {
	if _, err := r.locate(Key{Name: name}); err != nil {
		return err
	}
	exists := false
	for event, err := range As[struct{}](r).watchOne(ctx, name, true) {
		if err != nil || event.Type == Deleted || event.Type == Synced && !exists {
			return err
		}
		exists = true
	}
	return nil
}

// watchOne ends if the object does not decode. If it ends during an outage, the
// error says so.
func (r Resource[T]) watchOne(ctx context.Context, name string, sendSynced bool) iter.Seq2[WatchEvent[T], error] {
	return func(yield func(WatchEvent[T], error) bool) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var outage error
		opts := &WatchOptions{SendSynced: sendSynced, OnReport: func(report WatchReport) { outage = report.Err }, OnError: func(err error) {
			if errors.As(err, new(decodeError)) {
				cancel(err)
			}
		}}
		for event, err := range r.WithName(name).Watch(ctx, opts) {
			if err != nil && ctx.Err() != nil {
				if err = causeOf(ctx); outage != nil {
					err = fmt.Errorf("%w; the last failure: %v", err, outage)
				}
			}
			if !yield(event, err) {
				return
			}
		}
	}
}
