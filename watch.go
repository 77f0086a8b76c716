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
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"
)

// This file has the API of a watch, and the parts around the state machine in watch_loop.go.
// A feed is that machine, for one namespace. The watcher carries the feeds' results to the caller's
// goroutine. An entry is what a watch remembers of an object, and a stream is one watch request.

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
	// Zero means never. The count starts again once a stream has worked.
	MaxRetries int
	// RetryDelay is the pause before the first retry; 500 ms if zero.
	// It doubles up to 30 s, unless it is longer than that to begin with. A relist after a
	// failure waits a random time of up to twice RetryDelay, so that clients do not all list at once.
	RetryDelay time.Duration
	// IdleTimeout is how long a stream may be silent before the watch reconnects;
	// 5 min if zero, and no limit if negative.
	IdleTimeout time.Duration
	// ServerTimeout is about how long the server is asked to keep each stream open;
	// 10 min if zero. The client ends a stream that lasts a tenth longer than it asked for.
	ServerTimeout time.Duration
	// Relist is about how often the watch lists again to find changes that it has missed;
	// 10 min if zero, never if negative. This periodic relist delays no event. The watch
	// also relists after a failure from which it cannot resume.
	Relist time.Duration
	// ResourceVersion makes the watch start after that version, without Added events for the
	// objects that existed then. The watch still lists those objects, which it needs to recover
	// from outages. It ends with [ErrExpired] if the server no longer has that version.
	ResourceVersion string
	// SendSynced asks for one Synced event.
	SendSynced bool
	// OnError receives the errors that do not end the watch: each failure that is retried,
	// each version of an object that does not decode into T, and a notice when streams keep
	// ending early without an event. If it is set, these errors do not go to [log/slog.Default].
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
	Err       error         // why it reconnects or gives up; nil for a planned reconnect
	Delay     time.Duration // before it reconnects
	Missed    int           // the changes that only this relist found
}

// ReportType is the subject of a [WatchReport].
type ReportType string

// The types of a [WatchReport].
const (
	WatchConnected    ReportType = "connected"
	WatchReconnecting ReportType = "reconnecting"
	WatchRelisted     ReportType = "relisted" // periodically, or after a failure
	WatchGaveUp       ReportType = "gave up"
)

// Watch sends an Added event for each object, and then every change. Whatever
// happens to the network or the server, replaying the events gives the server's
// state, and each UID has Added, any number of Modified, then Deleted. Where the
// server has lost the history, the watch sends only the net effect of the changes.
//
// An error is the last thing sent. The watch ends with one when ctx ends, when MaxRetries
// runs out, or when a permanent error, such as [ErrForbidden], comes before the watch has first
// connected. Leaving the loop ends the watch at once.
func (r Resource[T]) Watch(ctx context.Context, opts *WatchOptions) iter.Seq2[WatchEvent[T], error] {
	o := orZero(opts)
	return func(yield func(WatchEvent[T], error) bool) {
		err := r.sendEvents(ctx, r.source(), o, func(event WatchEvent[T]) bool { return yield(event, nil) })
		if !errors.Is(err, errStopped) {
			yield(WatchEvent[T]{}, err)
		}
	}
}

// Wait blocks until the object of that name meets a condition, and returns the object. It
// waits for a missing object to appear. If the object is deleted meanwhile, or the server stops
// serving its kind, the error is [ErrNotFound]. If ctx ends first, the error wraps its cause, and
// says whether the object existed. With an error, Wait returns the last state that it saw.
//
// Wait needs permission to list, and to watch unless the condition holds already.
func (r Resource[T]) Wait(ctx context.Context, name string, done func(T) bool) (last T, err error) {
	key, err := r.locate(Key{Name: name})
	if err != nil {
		return last, err
	}
	met := false
	err = r.watchUntil(ctx, name, func(event WatchEvent[T]) bool {
		if event.Type != Synced {
			last, met = event.Object, done(event.Object)
		}
		return met || event.Type == Deleted
	})
	if err == nil && !met {
		err = r.statusError(key, http.StatusNotFound, "the object went away before it met the condition")
	}
	return last, err
}

// WaitGone blocks until there is no object of that name, or the one that was
// there has been deleted. An object that the Resource does not select counts as gone. So
// to wait for one object, and not for a successor with the same name, select its UID:
//
//	pods.Where(func(p Pod) bool { return p.Metadata.UID == uid }).WaitGone(ctx, name)
//
// If the server does not serve the kind, or stops serving it before the deletion was seen,
// the error is [ErrNotServed]. That happens when a CustomResourceDefinition is deleted.
func (r Resource[T]) WaitGone(ctx context.Context, name string) error {
	if _, err := r.locate(Key{Name: name}); err != nil {
		return err
	}
	exists := false
	return As[struct{}](r).watchUntil(ctx, name, func(event WatchEvent[struct{}]) bool {
		exists = exists || event.Type == Added
		return event.Type == Deleted || !exists
	})
}

// watchUntil watches one object, with a Synced event, until done returns true. If ctx
// ends first, the error says what was known by then.
func (r Resource[T]) watchUntil(ctx context.Context, name string, done func(WatchEvent[T]) bool) error {
	var failure error
	opts := WatchOptions{SendSynced: true, OnReport: func(report WatchReport) { failure = report.Err }}
	found, from := "has not been read yet", r.WithName(name).source()
	from.isWait = true
	var exists bool
	err := r.sendEvents(ctx, from, opts, func(event WatchEvent[T]) bool {
		exists = exists || event.Type == Added
		found = "does not exist"
		return !done(event)
	})
	switch {
	case errors.Is(err, errStopped):
		return nil
	case ctx.Err() == nil:
		return err
	case exists:
		found = "exists, but has not reached that state"
	}
	if failure != nil {
		found += "; the last failure: " + failure.Error()
	}
	return shortened(fmt.Errorf("kube: waiting for %s %q: %w; the object %s", r.kind, name, causeOf(ctx), found))
}

func (o WatchOptions) withDefaults() WatchOptions {
	o.RetryDelay = orForever(cmp.Or(o.RetryDelay, 500*time.Millisecond))
	o.IdleTimeout = orForever(cmp.Or(o.IdleTimeout, 5*time.Minute))
	o.ServerTimeout = orForever(cmp.Or(o.ServerTimeout, 10*time.Minute))
	o.Relist = orForever(cmp.Or(o.Relist, 10*time.Minute))
	if o.ResourceVersion == "0" { // any state will do, so take the current one
		o.ResourceVersion = ""
	}
	if o.OnError == nil {
		o.OnError = func(error) {}
	}
	if o.OnReport == nil {
		o.OnReport = func(WatchReport) {}
	}
	return o
}

// sendEvents runs a watch, and turns its batches into events until yield returns false.
func (r Resource[T]) sendEvents(ctx context.Context, from source, o WatchOptions, yield func(WatchEvent[T]) bool) error {
	send := func(event WatchEvent[T]) error {
		if ctx.Err() == nil && !yield(event) {
			return errStopped
		}
		return context.Cause(ctx)
	}
	return from.watch(ctx, o, func(b batch) error {
		if b.first && o.withDefaults().ResourceVersion != "" {
			b.changes = nil
		}
		for _, c := range b.changes {
			if err := r.sendChange(c, send); err != nil {
				return err
			}
		}
		if b.synced && o.SendSynced {
			return send(WatchEvent[T]{Type: Synced})
		}
		return nil
	})
}

func (r Resource[T]) sendChange(c change, send func(WatchEvent[T]) error) error {
	for typ, e := range c.events {
		obj, err := r.decode(c.key, e.pruned)
		if err != nil {
			return err
		}
		if err := send(WatchEvent[T]{typ, c.key, e.uid, obj}); err != nil {
			return err
		}
	}
	return nil
}

// A source is what a watch needs of a Resource, without its type parameter.
type source struct {
	scope
	// where applies the Where functions to an object, and fails if that does not decode.
	where func(key Key, pruned string) (bool, error)
	// isWait is set for Wait and WaitGone. Their watch ends if an object does not decode or the
	// kind is not served, and it opens no stream until they have seen the first list.
	isWait bool
	// onOutage, if set, is given the oldest outage of any namespace, or the zero outage.
	onOutage func(outage)
}

func (r Resource[T]) source() source {
	if len(r.where) == 0 {
		return source{scope: r.scope, where: func(key Key, pruned string) (bool, error) { return true, r.checkDecodes(key, pruned) }}
	}
	return source{scope: r.scope, where: func(key Key, pruned string) (bool, error) {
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

// A batch is the result of one watch event or one list. It may have no changes. After the
// batch of a list, every key is at least as new as it was on the server at listedAt.
type batch struct {
	namespace string // empty for all
	changes   []change
	version   string    // the resourceVersion that the watch has now reached
	listedAt  time.Time // when the list was requested; zero for an event
	first     bool      // it is the namespace's first list
	synced    bool      // it is the last of the namespaces' first lists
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
	ctx    context.Context
	source source
	opts   WatchOptions
	id     string
	log    logger
	calls  chan func() error // from the feeds to the caller's goroutine

	// Only the caller's goroutine uses these.
	consume   func(batch) error
	unsynced  int               // namespaces that wait for their first list
	skipped   map[Key]string    // the version of each object that was reported as not decoding
	outages   map[string]outage // by namespace
	outageLog outageLog
}

// watch runs a feed for each namespace, and gives their batches to consume, until there is
// an error to return.
func (s source) watch(ctx context.Context, opts WatchOptions, consume func(batch) error) error {
	if err := s.checkCollection(); err != nil {
		return err
	}
	if opts.RetryDelay < 0 || opts.ServerTimeout < 0 {
		return s.errorf("RetryDelay and ServerTimeout may not be negative")
	}
	var feeds sync.WaitGroup
	defer feeds.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	w := &watcher{
		ctx: ctx, source: s, opts: opts.withDefaults(), id: fmt.Sprintf("%08x", rand.Uint32()),
		calls: make(chan func() error, 32), consume: consume, unsynced: len(s.listNamespaces()),
		skipped: map[Key]string{}, outages: map[string]outage{},
	}
	w.log = s.client.log.with("watch", w.id, "kind", s.kind.String())
	w.log.hasOnError = opts.OnError != nil
	w.outageLog = outageLog{log: w.log, what: "watch", cause: s.kind.String()}
	for _, namespace := range s.listNamespaces() {
		feeds.Go((&feed{watcher: w, namespace: namespace}).run)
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

// post passes a function to the caller's goroutine, which calls it. An error from the function ends
// the watch. post blocks while that goroutine is behind. A feed uses it through the methods below.
func (w *watcher) post(call func() error) {
	if w.ctx.Err() != nil {
		return
	}
	select {
	case w.calls <- call:
	case <-w.ctx.Done():
	}
}

// tell is post for a call that cannot end the watch.
func (w *watcher) tell(call func()) {
	w.post(func() error {
		call()
		return nil
	})
}

// flush returns when the caller's goroutine has made all the calls that were posted.
func (w *watcher) flush() {
	handled := make(chan struct{})
	w.tell(func() { close(handled) })
	select {
	case <-handled:
	case <-w.ctx.Done():
	}
}

func (w *watcher) send(b batch) {
	w.post(func() error {
		for _, c := range b.changes {
			if c.now == nil || c.now.readable() {
				delete(w.skipped, c.key)
			}
		}
		if b.first {
			w.unsynced--
			b.synced = w.unsynced == 0
		}
		return w.consume(b)
	})
}

// skip reports an object that does not decode, once for each version.
func (w *watcher) skip(key Key, version string, err error) {
	w.post(func() error {
		if w.source.isWait {
			return err
		}
		if last, ok := w.skipped[key]; !ok || last != version {
			w.skipped[key] = version
			w.log.warn(w.ctx, "watch skips an object", w.source.kind.String()+" "+key.String(), "error", err)
			w.opts.OnError(err)
		}
		return nil
	})
}

// warn reports a problem that does not interrupt the events.
func (w *watcher) warn(message string, err error) {
	w.tell(func() {
		w.log.warn(w.ctx, message, w.source.kind.String(), "error", err)
		w.opts.OnError(err)
	})
}

// setOutage is given the zero outage when the namespace is up to date again.
func (w *watcher) setOutage(namespace string, o outage) {
	w.tell(func() {
		w.outages[namespace] = o
		if w.source.onOutage != nil {
			w.source.onOutage(w.oldestOutage())
		}
	})
}

func (w *watcher) oldestOutage() (oldest outage) {
	for _, o := range w.outages {
		if o.err != nil && (oldest.err == nil || o.since.Before(oldest.since)) {
			oldest = o
		}
	}
	return oldest
}

// report logs a report and gives it to OnReport. A WatchGaveUp report also ends the watch, in
// the same call, so that no other feed's report comes after it.
func (w *watcher) report(namespace string, r WatchReport) {
	r.ID, r.Kind, r.Namespace = w.id, w.source.kind, namespace
	w.post(func() error {
		w.log.debug(w.ctx, "watch "+string(r.Type), "namespace", r.Namespace, "error", r.Err, "delay", r.Delay, "missed", r.Missed)
		w.opts.OnReport(r)
		if r.Type == WatchGaveUp {
			return r.Err
		}
		return nil
	})
}

// An entry is what a watch remembers of an object. It is never changed, so a
// cache can share it.
type entry struct {
	uid, version string
	generation   int64
	deleting     bool
	removing     bool   // no finalizer or grace period is left, so the object is about to go
	pruned       string // empty if the object has never decoded into T
}

func newEntry(it *item) *entry {
	e := &entry{generation: it.number(atGeneration), deleting: it.deleting(), pruned: string(it.pruned)}
	e.removing = e.deleting && string(it.found[atGracePeriod]) == "0" && it.found[atFinalizers] == nil
	// T usually declares these, and then they need no memory of their own.
	share := func(at metaField) string {
		text := unquote(it.found[at])
		if i := bytes.Index(it.pruned, text); i >= 0 && len(it.pruned) <= maxSharedText {
			return e.pruned[i : i+len(text)]
		}
		return string(text)
	}
	e.uid, e.version = share(atUID), share(atVersion)
	return e
}

func (e *entry) readable() bool { return e != nil && e.pruned != "" }

// sameAs compares content too, because a restored server uses versions again.
func (e *entry) sameAs(other *entry) bool {
	if e == nil || other == nil || e.uid != other.uid || e.version != other.version || e.readable() != other.readable() {
		return false
	}
	if e.pruned == other.pruned {
		return true
	}
	a, _ := parseTree([]byte(e.pruned)) // responses differ in the order of keys, and in how they write an absent value
	b, _ := parseTree([]byte(other.pruned))
	return equalTrees(withoutEmpties(a), withoutEmpties(b))
}

// after returns the entry to keep when e follows an earlier entry, which may be nil. It keeps
// the earlier entry if nothing changed, or if the object still exists but no longer decodes.
func (e *entry) after(was *entry) *entry {
	stoppedDecoding := e != nil && was != nil && e.uid == was.uid && !e.readable()
	if stoppedDecoding || e.sameAs(was) {
		return was
	}
	return e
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

// events yields the events of a change. An object that does not decode has none.
func (c change) events(yield func(EventType, *entry) bool) {
	switch {
	case c.modifies():
		yield(Modified, c.now)
	case c.was.readable() && !yield(Deleted, c.was):
	case c.now.readable():
		yield(Added, c.now)
	}
}

func (c change) applyTo(entries map[Key]*entry) {
	if c.now == nil {
		delete(entries, c.key)
	} else {
		entries[c.key] = c.now
	}
}

// difference returns the changes from one state to another, removals first. An object that no
// longer decodes has not changed.
func difference(was, now map[Key]*entry) []change {
	var removed, changed []Key // sorting changes would link another copy of the sort
	for key := range was {
		if now[key] == nil {
			removed = append(removed, key)
		}
	}
	for key, e := range now {
		if e.after(was[key]) != was[key] {
			changed = append(changed, key)
		}
	}
	slices.SortFunc(removed, compareKeys)
	slices.SortFunc(changed, compareKeys)
	changes := make([]change, 0, len(removed)+len(changed))
	for _, key := range append(removed, changed...) {
		changes = append(changes, change{key, was[key], now[key]})
	}
	return changes
}

// A stream is one watch request. A goroutine reads its lines, so that the feed can wait
// for a line and for other things at once.
type stream struct {
	request *request
	lines   chan []byte // closed when the response has ended
	err     error       // why it has ended; nil if the server ended it
	cancel  context.CancelFunc
	retire  func() // replaces the pool of connections that the request was sent on
}

// openStream asks the server for a stream of that length, in whole seconds. The timeout covers
// the wait for the response headers.
func (s scope) openStream(ctx context.Context, namespace, version string, length time.Duration, t timeout) (*stream, error) {
	req := s.collection(namespace, "PartialObjectMetadata", url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"},
		"resourceVersion": {version}, "timeoutSeconds": {strconv.FormatInt(wholeSeconds(length), 10)},
	})
	req.stream, req.once = true, true
	ctx, cancel := context.WithCancel(ctx)
	body, err := s.client.open(ctx, req, t)
	if err != nil {
		cancel()
		return nil, err
	}
	opened := &stream{request: req, lines: make(chan []byte), cancel: cancel, retire: s.client.transport.retirer()}
	go opened.scan(body)
	return opened, nil
}

func (s *stream) scan(body io.ReadCloser) {
	defer close(s.lines)
	defer func() { _ = body.Close() }()
	scanner := bufio.NewScanner(body)
	scanner.Buffer(make([]byte, 64<<10), maxObjectSize+len("\n"))
	scanner.Split(wholeLines())
	for scanner.Scan() {
		s.lines <- bytes.Clone(scanner.Bytes())
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		s.err = s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, errTooLarge))
	case err != nil:
		s.err = s.request.wrap(err)
	}
}

// abandon gives up a stream that has been silent for long. Either nothing has changed or the
// connection is dead, so the next request takes a new one.
func (s *stream) abandon() error {
	s.retire()
	return errPlanned
}

// close ends the request, and waits for its goroutine.
func (s *stream) close() {
	s.cancel()
	for range s.lines {
	}
}

// parse reads a line's object into p. It turns an ERROR event into an error.
func (s *stream) parse(p *pruner, line []byte) (typ EventType, err error) {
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
	err = p.finish()
	switch {
	case err != nil:
	case typ == "ERROR":
		status := s.request.parseStatus(0, p.found[atRoot])
		status.Code = cmp.Or(status.Code, http.StatusInternalServerError)
		return "", status
	case !slices.Contains([]EventType{Added, Modified, Deleted, "BOOKMARK"}, typ):
		err = errors.New("its type is unknown")
	case typ != "BOOKMARK" && p.found[atName] == nil:
		err = errors.New("its object has no name")
	default:
		return typ, nil
	}
	return "", s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, err))
}

// wholeLines is like bufio.ScanLines, but ignores a last line that was cut off, and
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
