package kube

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"
)

// causeOf is context.Cause, except that it hides a StatusError from errors.As. An
// errgroup cancels with the error of another goroutine, and a 404 from there would
// make our Delete look successful.
func causeOf(ctx context.Context) error {
	cause := context.Cause(ctx)
	if cause != nil && statusOf(cause).Code != 0 {
		return fmt.Errorf("%w: %v", ctx.Err(), cause)
	}
	return cause
}

// mergeCancel returns a context that also ends when other does, with other's cause.
func mergeCancel(ctx, other context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}

// sleep waits for d. If ctx ends first, sleep returns the cause.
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
