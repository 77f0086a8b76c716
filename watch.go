package kube

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"
)

// EventType is what happened to an object.
type EventType string

// The types of a [WatchEvent].
const (
	Added    EventType = "ADDED"    // it existed at the start, was created, or began to pass the filters
	Modified EventType = "MODIFIED" // it changed, perhaps in fields that T does not declare
	Deleted  EventType = "DELETED"  // it is gone, or no longer passes the filters
	Synced   EventType = "SYNCED"   // all objects that existed at the start were sent; see WatchOptions.SendSynced
)

// WatchEvent is one change. A Deleted event has the object's last known state.
type WatchEvent[T any] struct {
	Type   EventType
	Key    Key
	UID    string
	Object T
}

// WatchOptions tunes a watch. OnError and OnReport are called one at a time, in
// order with the events, by the goroutine that runs the watch.
type WatchOptions struct {
	// MaxRetries ends the watch when that many retries in a row have failed.
	// Zero means never.
	MaxRetries int
	// RetryDelay is the pause before the first retry; 500 ms if zero.
	// It doubles up to 30 s, unless it is longer than that to begin with.
	RetryDelay time.Duration
	// IdleTimeout replaces a stream that has been silent this long; 5 min if zero,
	// never if negative.
	IdleTimeout time.Duration
	// ServerTimeout is about how long the server is asked to keep each stream open;
	// 10 min if zero. After 1.1 times what was asked, the client gives the stream up.
	ServerTimeout time.Duration
	// Relist is about how often a list checks that no change was missed; 10 min if
	// zero, never if negative.
	Relist time.Duration
	// ResourceVersion starts after that version, without Added events for what
	// existed then. The watch still lists that state, which it needs to recover from
	// outages, and so ends with [ErrExpired] if the server no longer has it.
	ResourceVersion string
	// SendSynced asks for one Synced event.
	SendSynced bool
	// OnError gets what the watch survives: an object that does not decode into T,
	// each failure that is retried, and streams that keep ending early without an event.
	OnError func(error)
	// OnReport is told what the watch does, for metrics.
	OnReport func(WatchReport)
}

func (o WatchOptions) withDefaults() WatchOptions {
	o.RetryDelay = orForever(cmp.Or(o.RetryDelay, 500*time.Millisecond))
	o.IdleTimeout = orForever(cmp.Or(o.IdleTimeout, 5*time.Minute))
	o.ServerTimeout = orForever(cmp.Or(o.ServerTimeout, 10*time.Minute))
	o.Relist = orForever(cmp.Or(o.Relist, 10*time.Minute))
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	if o.OnReport == nil {
		o.OnReport = func(WatchReport) {}
	}
	return o
}

// startVersion returns the version of the first list, or "" for the current state.
func (o WatchOptions) startVersion() string {
	if o.ResourceVersion == "0" {
		return ""
	}
	return o.ResourceVersion
}

// WatchReport is a step in the life of a watch.
type WatchReport struct {
	Type      ReportType
	ID        string // the watch's id in log lines
	Kind      Kind
	Namespace string        // each of several namespaces reports for itself
	Err       error         // why it reconnects or gives up; nil for a routine reconnect
	Delay     time.Duration // before it reconnects
	Missed    int           // the changes that only this relist found
}

// ReportType is the subject of a [WatchReport].
type ReportType string

// The types of a [WatchReport].
const (
	WatchConnected    ReportType = "connected"
	WatchReconnecting ReportType = "reconnecting"
	WatchRelisted     ReportType = "relisted"
	WatchGaveUp       ReportType = "gave up"
)

// Watch sends an Added event for each object, and then every change. Whatever
// happens to the network or the server, replaying the events gives the server's
// state, and each UID has Added, any number of Modified, then Deleted. Where the
// server has lost the history, changes are folded into their net effect.
//
// An error is the last thing sent. It is the cause of ctx, or MaxRetries running
// out, or a permanent error, such as [ErrForbidden], before the watch has first
// connected. Leaving the loop ends the watch at once.
func (r Resource[T]) Watch(ctx context.Context, opts *WatchOptions) iter.Seq2[WatchEvent[T], error] {
	o := orZero(opts)
	return func(yield func(WatchEvent[T], error) bool) {
		if err := r.source().watch(ctx, o, &eventSender[T]{ctx, r, o, yield}); !errors.Is(err, errStopped) {
			yield(WatchEvent[T]{}, err)
		}
	}
}

// An eventSender is the consumer that turns changes into the events of Watch.
type eventSender[T any] struct {
	ctx      context.Context
	resource Resource[T]
	opts     WatchOptions
	yield    func(WatchEvent[T], error) bool
}

func (s *eventSender[T]) apply(b batch) error {
	if b.first && s.opts.startVersion() != "" {
		return nil
	}
	for _, c := range b.changes {
		if err := s.sendChange(c); err != nil {
			return err
		}
	}
	return nil
}

func (s *eventSender[T]) synced() error {
	if !s.opts.SendSynced {
		return nil
	}
	return s.send(WatchEvent[T]{Type: Synced})
}

func (s *eventSender[T]) setOutage(string, outage) {}

func (s *eventSender[T]) sendChange(c change) error {
	if c.modifies() {
		return s.sendEntry(Modified, c.key, c.now)
	}
	if err := s.sendEntry(Deleted, c.key, c.was); err != nil {
		return err
	}
	return s.sendEntry(Added, c.key, c.now)
}

// sendEntry sends nothing for an object that is absent or does not decode.
func (s *eventSender[T]) sendEntry(typ EventType, key Key, e *entry) error {
	if !e.readable() {
		return nil
	}
	obj, err := s.resource.decode(key, e.pruned)
	if err != nil {
		return err
	}
	return s.send(WatchEvent[T]{typ, key, e.uid, obj})
}

func (s *eventSender[T]) send(event WatchEvent[T]) error {
	if s.ctx.Err() == nil && !s.yield(event, nil) {
		return errStopped
	}
	return context.Cause(s.ctx)
}
