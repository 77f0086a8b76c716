package kube

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"
)

// causeOf is context.Cause, but never passes for the server's answer. An errgroup
// cancels with a sibling's error, whose 404 would make our Delete a success.
func causeOf(ctx context.Context) error {
	cause := context.Cause(ctx)
	if cause != nil && statusOf(cause).Code != 0 {
		return fmt.Errorf("%w: %v", ctx.Err(), cause)
	}
	return cause
}

// mergeCancel returns a context that also ends when other does, with the cause of that.
func mergeCancel(ctx, other context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// sleep returns the context's cause if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return causeOf(ctx)
}

// forwardPanic, when deferred, hands a panic in the caller's filter or unmarshaler
// over to the caller's goroutine, where it can be recovered.
func forwardPanic(handOver func(raise func())) {
	if p := recover(); p != nil {
		text := fmt.Sprintf("%v\n\n%s", p, debug.Stack())
		handOver(func() { panic(text) })
	}
}
