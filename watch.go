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
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"sync"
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

// A source is what a watch needs of a Resource, without its type parameter.
type source struct {
	scope
	// where applies the Where functions to an object, and fails if that does not decode.
	where func(key Key, pruned string) (bool, error)
}

func (r Resource[T]) source() source {
	if len(r.where) == 0 {
		return source{r.scope, func(key Key, pruned string) (bool, error) { return true, r.checkDecodes(key, pruned) }}
	}
	return source{r.scope, func(key Key, pruned string) (bool, error) {
		obj, err := r.decode(key, pruned)
		return err == nil && r.passes(obj), err
	}}
}

// entryOf returns the entry for an object, or nil if a filter leaves the object out. If
// the object does not decode, entryOf returns an unreadable entry and the error.
func (s source) entryOf(key Key, it *item) (*entry, error) {
	e := newEntry(it)
	ok, err := s.passesFilters(it)
	if ok {
		ok, err = s.where(key, e.pruned)
	}
	switch {
	case err != nil:
		e.pruned = ""
	case !ok:
		return nil, nil
	}
	return e, err
}

// A consumer receives the results of a watch. Its methods are called one at a time,
// by the goroutine that called watch. An error from one of them ends the watch.
type consumer interface {
	apply(batch) error
	// synced is called once, when every namespace has had its first list.
	synced() error
	// setOutage is given the zero outage when the namespace is up to date again.
	setOutage(namespace string, o outage)
}

// A batch is the result of one watch event or one list. It may have no changes.
type batch struct {
	namespace string // empty for all
	changes   []change
	version   string    // the resourceVersion that the watch has now reached
	listedAt  time.Time // when the list was requested; zero for an event
	first     bool      // it is the namespace's first list
}

// An outage says since when and why a watch is behind the server.
type outage struct {
	since time.Time
	err   error
}

// A watcher connects the feeds of one watch, each of which has its own goroutine, to
// the consumer, which runs in the caller's.
type watcher struct {
	// These never change, so every goroutine may read them.
	source source
	opts   WatchOptions
	id     string
	log    *slog.Logger
	calls  chan func() error // from the feeds to the caller's goroutine

	// Only the caller's goroutine uses these.
	consumer consumer
	unsynced int // namespaces that wait for their first list
}

// watch runs a feed for each namespace until there is an error to return.
func (s source) watch(ctx context.Context, opts WatchOptions, to consumer) error {
	if err := s.checkCollection(); err != nil {
		return err
	}
	if opts.RetryDelay < 0 || opts.ServerTimeout < 0 {
		return s.errorf("RetryDelay and ServerTimeout may not be negative")
	}
	w := &watcher{
		source: s, opts: opts.withDefaults(), id: fmt.Sprintf("%08x", rand.Uint32()),
		calls: make(chan func() error, 32), consumer: to, unsynced: len(s.listNamespaces()),
	}
	w.log = s.client.log.With("watch", w.id, "kind", s.kind.String())
	var feeds sync.WaitGroup
	defer feeds.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, namespace := range s.listNamespaces() {
		feeds.Go(newFeed(ctx, w, namespace).run)
	}
	for ctx.Err() == nil {
		select {
		case call := <-w.calls:
			if err := call(); err != nil {
				return err
			}
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (w *watcher) apply(b batch) error {
	if err := w.consumer.apply(b); err != nil || !b.first {
		return err
	}
	w.consumer.setOutage(b.namespace, outage{})
	w.unsynced--
	if w.unsynced > 0 {
		return nil
	}
	return w.consumer.synced()
}

// An outbox is how a feed reaches the caller's goroutine. Its methods block while
// that goroutine is behind.
type outbox struct {
	ctx       context.Context
	watcher   *watcher
	namespace string
}

func (o outbox) post(call func() error) {
	if o.ctx.Err() != nil {
		return
	}
	select {
	case o.watcher.calls <- call:
	case <-o.ctx.Done():
	}
}

// run is post for a call that cannot end the watch.
func (o outbox) run(call func()) {
	o.post(func() error {
		call()
		return nil
	})
}

func (o outbox) send(b batch) {
	b.namespace = o.namespace
	o.post(func() error { return o.watcher.apply(b) })
}

func (o outbox) setOutage(current outage) {
	o.run(func() { o.watcher.consumer.setOutage(o.namespace, current) })
}

func (o outbox) onError(err error) { o.run(func() { o.watcher.opts.OnError(err) }) }

// skipObject reports an object that does not decode.
func (o outbox) skipObject(err error) {
	o.run(func() { o.watcher.log.WarnContext(o.ctx, "watch skips an object", "error", err) })
	o.onError(err)
}

func (o outbox) report(r WatchReport) { o.run(func() { o.reportNow(r) }) }

// reportNow runs in the caller's goroutine.
func (o outbox) reportNow(r WatchReport) {
	w := o.watcher
	r.ID, r.Kind, r.Namespace = w.id, w.source.kind, o.namespace
	level := slog.LevelDebug
	if r.Delay > 0 || r.Type == WatchGaveUp {
		level = slog.LevelWarn
	}
	w.log.Log(o.ctx, level, "watch "+string(r.Type), "namespace", r.Namespace, "error", r.Err, "delay", r.Delay, "missed", r.Missed)
	w.opts.OnReport(r)
}

// giveUp ends the watch with err.
func (o outbox) giveUp(err error) {
	o.post(func() error { // in one call, so that no other feed's report comes after this one
		o.reportNow(WatchReport{Type: WatchGaveUp, Err: err})
		return err
	})
}

// An entry is what a watch remembers of an object. It is never changed, so a
// cache can share it.
type entry struct {
	uid, version string
	generation   int64
	gracePeriod  int32 // in seconds, of a deletion
	deleting     bool
	removing     bool   // no finalizer or grace period is left, so the object is about to go
	pruned       string // empty if the object has never decoded into T
}

func (e *entry) readable() bool { return e != nil && e.pruned != "" }

// sameAs compares content too, because a restored server uses versions again.
func (e *entry) sameAs(other *entry) bool {
	if e == nil || e.uid != other.uid || e.version != other.version || e.readable() != other.readable() {
		return false
	}
	if e.pruned == other.pruned {
		return true
	}
	a, _ := parseTree([]byte(e.pruned)) // lists and watches order some keys differently
	b, _ := parseTree([]byte(other.pruned))
	return reflect.DeepEqual(a, b)
}

// A change replaces the entry of a key. A nil entry means that there is no object.
type change struct {
	key      Key
	was, now *entry
}

// modifies reports whether both entries are readable, and of the same object.
func (c change) modifies() bool {
	return c.was.readable() && c.now.readable() && c.was.uid == c.now.uid
}

func (c change) applyTo(entries map[Key]*entry) {
	if c.now == nil {
		delete(entries, c.key)
	} else {
		entries[c.key] = c.now
	}
}

// difference returns the changes from one state to another, removals first.
func difference(was, now map[Key]*entry) []change {
	var removed, changed []Key
	for key := range was {
		if now[key] == nil {
			removed = append(removed, key)
		}
	}
	for key, e := range now {
		if !was[key].sameAs(e) {
			changed = append(changed, key)
		}
	}
	slices.SortFunc(removed, compareKeys)
	slices.SortFunc(changed, compareKeys)
	changes := make([]change, 0, len(removed)+len(changed))
	for _, key := range slices.Concat(removed, changed) {
		changes = append(changes, change{key, was[key], now[key]})
	}
	return changes
}

// errRoutine is the cause with which we end a stream that has not failed.
var errRoutine = errors.New("routine reconnect")

// errSilent ends a stream that has sent nothing for a long time. Either nothing
// changed or the connection is dead. After a timeout the transport takes a new connection.
var errSilent = errors.Join(errRoutine, timeout{})

// A stream is one watch request.
type stream struct {
	request *request
	body    io.ReadCloser
	cancel  context.CancelCauseFunc
	timeout time.Duration // after which the server was asked to end it
}

// streamTimers say when the client ends a stream.
type streamTimers struct {
	idle        time.Duration // without a line
	idleCause   error
	maxDuration time.Duration
}

func (s scope) openStream(ctx context.Context, namespace, version string, serverTimeout time.Duration) (*stream, error) {
	seconds := wholeSeconds(randomBetween(serverTimeout-serverTimeout/10, serverTimeout))
	req := s.collection(namespace, "PartialObjectMetadata", url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"},
		"resourceVersion": {version}, "timeoutSeconds": {strconv.FormatInt(seconds, 10)},
	})
	req.stream, req.once = true, true
	ctx, cancel := context.WithCancelCause(ctx)
	body, err := s.client.open(ctx, req, s.client.timeouts.stream)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	return &stream{req, body, cancel, time.Duration(seconds) * time.Second}, nil
}

// read gives visit each event, with its object in p, and then closes the stream.
// It returns nil if the server ended it, and errRoutine if visit or a timer did.
func (s *stream) read(p *pruner, timers streamTimers, visit func(EventType) (more bool)) error {
	defer s.cancel(nil)
	defer func() { _ = s.body.Close() }()
	defer time.AfterFunc(timers.maxDuration, func() { s.cancel(errRoutine) }).Stop()
	defer time.AfterFunc(s.timeout+s.timeout/10, func() { s.cancel(errSilent) }).Stop()
	silence := time.AfterFunc(timers.idle, func() { s.cancel(timers.idleCause) })
	defer silence.Stop()

	lines := bufio.NewScanner(s.body)
	lines.Buffer(make([]byte, 64<<10), maxObjectSize+len("\n"))
	lines.Split(wholeLines())
	for ; lines.Scan(); silence.Reset(timers.idle) {
		silence.Stop() // a slow consumer is not a silent server
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		typ, err := p.watchLine(lines.Bytes())
		if err != nil {
			return s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, err))
		}
		if typ == "ERROR" {
			status := s.request.parseStatus(0, p.found[atRoot])
			status.Code = cmp.Or(status.Code, 500)
			return status
		}
		if !visit(typ) {
			return errRoutine
		}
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

// watchLine reads one line of a watch.
func (p *pruner) watchLine(line []byte) (typ EventType, err error) {
	p.scanner, p.found = scanner{buf: line}, [metaFieldCount][]byte{}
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
		searched = len(data)
		if atEOF && json.Valid(data) {
			searched = 0
			return len(data), data, nil
		}
		return 0, nil, nil
	}
}
