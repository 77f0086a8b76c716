package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
)

// A controller is one call of Handle or Reconcile.
type controller struct {
	ctx     context.Context // ends with the caller's, and when the client is closed
	cancel  context.CancelCauseFunc
	queue   *Queue
	kind    Kind
	log     *slog.Logger
	pending sync.WaitGroup // its tasks, waiting or running

	reporting sync.Mutex // held to call onError
	onError   func(error)
}

// newController returns a controller, whose cancel the caller must call.
func (s scope) newController(ctx context.Context, queue *Queue, workers int, onError func(error)) (*controller, error) {
	switch err := s.checkCollection(); {
	case err != nil:
		return nil, err
	case workers < 0:
		return nil, s.errorf("Workers is negative")
	case queue == nil:
		queue = NewQueue(&QueueOptions{Name: s.kind.Plural, Workers: workers})
	case queue.lanes == nil:
		return nil, s.errorf("the Queue was not made by NewQueue")
	case workers != 0:
		return nil, s.errorf("Workers cannot apply to a Queue that is given; set it in QueueOptions")
	}
	ctl := &controller{queue: queue, kind: s.kind, log: s.client.log.With("queue", queue.name), onError: onError}
	ctl.ctx, ctl.cancel = context.WithCancelCause(ctx)
	unhook := context.AfterFunc(s.client.transport.ctx, func() { ctl.cancel(fmt.Errorf("kube: %w", errClosed)) })
	context.AfterFunc(ctl.ctx, func() { unhook() })
	return ctl, nil
}

// watchOptions makes the controller's OnError serve a watch that has none.
func (ctl *controller) watchOptions(opts *WatchOptions) *WatchOptions {
	o := orZero(opts)
	if o.OnError == nil {
		o.OnError = ctl.report
	}
	return &o
}

func (ctl *controller) report(err error) {
	ctl.reporting.Lock()
	defer ctl.reporting.Unlock()
	if ctl.onError != nil {
		ctl.onError(err)
	}
}

var errPanic = errors.New("panic")

// panicError turns a recovered value into an error with the stack.
func panicError(p any) error { return fmt.Errorf("%w: %v\n%s", errPanic, p, debug.Stack()) }

// failed reports the error of one of the user's functions, unless the error only
// repeats that the controller is stopping.
func (ctl *controller) failed(kind Kind, object Key, err error) {
	if ctl.ctx.Err() != nil && (errors.Is(err, ctl.ctx.Err()) || errors.Is(err, context.Cause(ctl.ctx))) {
		return
	}
	attrs := []any{"kind", kind.String(), "object", object.String(), "error", err}
	ctl.log.WarnContext(ctl.ctx, "callback failed", attrs...)
	// A Logger's level may hide an error, but not a panic.
	hidden := ctl.log.Handler() == slog.DiscardHandler || errors.Is(err, errPanic) && !ctl.log.Enabled(ctl.ctx, slog.LevelWarn)
	if ctl.onError == nil && hidden {
		slog.ErrorContext(ctl.ctx, "kube: callback failed", attrs...)
	}
	ctl.report(fmt.Errorf("kube: %s %s: %w", kind, object, err))
}

// wait returns when the controller has no task left. Once its context ends, the
// tasks that have not started are dropped.
func (ctl *controller) wait() {
	defer context.AfterFunc(ctl.ctx, func() { ctl.queue.drop(ctl) })()
	ctl.pending.Wait()
}
