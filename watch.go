package kube

import (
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
	// RetryDelay is the pause before the first retry, which doubles up to 30 s; 500 ms if zero.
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
	// existed then. The watch lists that state for itself, to be able to heal, and
	// so ends with [ErrExpired] if the server no longer has it.
	ResourceVersion string
	// SendSynced asks for one Synced event.
	SendSynced bool
	// OnError gets what the watch survives: an object that does not decode into T,
	// and each failure that is retried.
	OnError func(error)
	// OnReport is told what the watch does, for metrics.
	OnReport func(WatchReport)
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
// out, or something that waiting cannot mend, such as [ErrForbidden], before the
// watch has first connected. Leaving the loop ends the watch at once.
func (r Resource[T]) Watch(ctx context.Context, opts *WatchOptions) iter.Seq2[WatchEvent[T], error] {
	o := orZero(opts)
	return func(yield func(WatchEvent[T], error) bool) {
		send := func(event WatchEvent[T]) error {
			if ctx.Err() == nil && !yield(event, nil) {
				return errStopped
			}
			return context.Cause(ctx)
		}
		err := r.follow(ctx, o, follower[T]{
			apply: func(changes []change[T], first bool) error {
				if first && o.ResourceVersion != "" && o.ResourceVersion != "0" {
					return nil
				}
				return r.sendChanges(changes, send)
			},
			synced: func() error {
				if !o.SendSynced {
					return nil
				}
				return send(WatchEvent[T]{Type: Synced})
			},
			stale: func(string, *StaleError) {},
		})
		if !errors.Is(err, errStopped) {
			yield(WatchEvent[T]{}, err)
		}
	}
}

func (r Resource[T]) sendChanges(changes []change[T], send func(WatchEvent[T]) error) error {
	emit := func(typ EventType, key Key, e *entry, decoded *T) error {
		if decoded == nil {
			obj, err := r.decode(key, e.pruned)
			if err != nil {
				return err
			}
			decoded = &obj
		}
		return send(WatchEvent[T]{typ, key, e.uid, *decoded})
	}
	for _, c := range changes {
		var err error
		if c.modifies() {
			err = emit(Modified, c.key, c.now, c.decoded)
		} else {
			if c.was.readable() {
				err = emit(Deleted, c.key, c.was, nil)
			}
			if c.now.readable() && err == nil {
				err = emit(Added, c.key, c.now, c.decoded)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
