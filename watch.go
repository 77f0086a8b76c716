package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/url"
	"strconv"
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

// errRoutine is the cause with which we end a stream that has done nothing wrong.
var errRoutine = errors.New("routine reconnect")

// errSilent ends a stream that may merely be quiet. Being a limit, it makes the
// transport distrust the connection.
var errSilent = errors.Join(errRoutine, limit{})

// A stream is one watch request.
type stream struct {
	request  *request
	body     io.ReadCloser
	cancel   context.CancelCauseFunc
	lifetime time.Duration
}

func (s scope) openStream(ctx context.Context, namespace, version string, serverTimeout time.Duration) (*stream, error) {
	seconds := wholeSeconds(between(serverTimeout-serverTimeout/10, serverTimeout))
	req, err := s.collection(namespace, "PartialObjectMetadata", url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"},
		"resourceVersion": {version}, "timeoutSeconds": {strconv.FormatInt(seconds, 10)},
	})
	if err != nil {
		return nil, err
	}
	req.stream, req.once = true, true
	ctx, cancel := context.WithCancelCause(ctx)
	body, err := s.client.open(ctx, req)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	return &stream{req, body, cancel, time.Duration(seconds) * 1100 * time.Millisecond}, nil
}

// read gives visit each event, with its object in p, and then closes the stream.
// It returns nil if the server ended it, and errRoutine if one of our timers did.
func (s *stream) read(p *pruner, idle, planned time.Duration, visit func(EventType)) error {
	defer s.cancel(nil)
	defer func() { _ = s.body.Close() }()
	defer time.AfterFunc(planned, func() { s.cancel(errRoutine) }).Stop()
	defer time.AfterFunc(s.lifetime, func() { s.cancel(errSilent) }).Stop()
	silence := time.AfterFunc(idle, func() { s.cancel(errSilent) })
	defer silence.Stop()

	lines := bufio.NewScanner(s.body)
	lines.Buffer(make([]byte, 64<<10), maxObjectSize+len("\n"))
	lines.Split(wholeLines())
	for ; lines.Scan(); silence.Reset(idle) {
		silence.Stop() // a slow consumer is not a silent server
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		typ, err := p.event(lines.Bytes())
		if err != nil {
			return s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, err))
		}
		if typ == "ERROR" {
			status := s.request.parseStatus(0, p.found[atRoot])
			status.Code = cmp.Or(status.Code, 500)
			return status
		}
		visit(typ)
	}
	switch err := lines.Err(); {
	case err == nil || errors.Is(err, errRoutine):
		return err
	case errors.Is(err, bufio.ErrTooLong):
		return s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, errTooLarge))
	default:
		return s.request.wrap(err)
	}
}

var errUnreadable = errors.New("unreadable watch event")

// wholeLines is like bufio.ScanLines, but drops a last line that was cut off, and
// does not search a long line from its start after every read.
func wholeLines() bufio.SplitFunc {
	searched := 0
	return func(data []byte, atEOF bool) (advance int, token []byte, err error) {
		if i := bytes.IndexByte(data[searched:], '\n'); i >= 0 {
			end := searched + i
			searched = 0
			return end + 1, data[:end], nil
		}
		if searched = len(data); atEOF && json.Valid(data) {
			searched = 0
			return len(data), data, nil
		}
		return 0, nil, nil
	}
}

// event reads one line of a watch.
func (p *pruner) event(line []byte) (typ EventType, err error) {
	p.scanner, p.found = scanner{buf: line}, [places][]byte{}
	for more := p.open('{', '}'); more; more = p.more('}') {
		switch string(unquote(p.scanner.key())) {
		case "type":
			typ = EventType(unquote(p.raw()))
		case "object":
			p.object()
		default:
			p.skip()
		}
	}
	switch err := p.finish(); {
	case err != nil:
		return "", err
	case typ == "ERROR" || typ == "BOOKMARK":
	case typ != Added && typ != Modified && typ != Deleted:
		return "", errors.New("its type is unknown")
	case p.found[atName] == nil:
		return "", errors.New("its object has no name")
	}
	return typ, nil
}
