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
// error is [ErrNotFound]. If ctx ends first, the error wraps its cause, and says
// whether the object existed. Wait needs permission to list and watch.
func (r Resource[T]) Wait(ctx context.Context, name string, done func(T) bool) (obj T, err error) {
	key, err := r.locate(Key{Name: name})
	if err != nil {
		return obj, err
	}
	if done == nil {
		return obj, r.errorf("Wait needs a condition")
	}
	for event, err := range r.watchOne(ctx, name) {
		if err != nil || event.Type != Synced && done(event.Object) {
			return event.Object, err
		}
		if event.Type == Deleted {
			break
		}
	}
	return obj, r.statusError(key, http.StatusNotFound, "the object went away before it met the condition")
}

// WaitGone blocks until there is no object of that name, or the one that was
// there has been deleted. An object that the Resource does not select counts as gone.
func (r Resource[T]) WaitGone(ctx context.Context, name string) error {
	if _, err := r.locate(Key{Name: name}); err != nil {
		return err
	}
	exists := false
	for event, err := range As[struct{}](r).watchOne(ctx, name) {
		if err != nil || event.Type == Deleted || event.Type == Synced && !exists {
			return err
		}
		exists = true
	}
	return nil
}

// watchOne watches one object, with a Synced event. It ends if the object does not
// decode. If ctx ends it, the error says what was known by then.
func (r Resource[T]) watchOne(ctx context.Context, name string) iter.Seq2[WatchEvent[T], error] {
	return func(yield func(WatchEvent[T], error) bool) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		var outage error
		opts := &WatchOptions{SendSynced: true, OnReport: func(report WatchReport) { outage = report.Err }, OnError: func(err error) {
			if errors.As(err, new(decodeError)) {
				cancel(err)
			}
		}}
		seen := waitProgress{}
		for event, err := range r.WithName(name).Watch(ctx, opts) {
			if err != nil && ctx.Err() != nil {
				err = seen.explain(r.kind, name, causeOf(ctx), outage)
			}
			seen.synced, seen.exists = seen.synced || event.Type == Synced, seen.exists || event.Type == Added
			if !yield(event, err) {
				return
			}
		}
	}
}

type waitProgress struct{ synced, exists bool }

func (p waitProgress) explain(kind Kind, name string, cause, outage error) error {
	found := "has not been read yet"
	switch {
	case errors.As(cause, new(decodeError)):
		return cause
	case p.exists:
		found = "exists, but has not reached that state"
	case p.synced:
		found = "does not exist"
	}
	if outage != nil {
		found += "; the last failure: " + outage.Error()
	}
	return shortened(fmt.Errorf("kube: waiting for %s %q: %w; the object %s", kind, name, cause, found))
}
