package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"
)

const (
	maxRetryDelay = 30 * time.Second
	outageCheck   = 5 * time.Second // from the end of an outage to the list that checks for lost data
	// maxStepFailures is how often a step fails in a row before the feed tries a list instead.
	maxStepFailures = 3
)

// failureLimit is higher for a busy server, on which a list would only add to the load.
func failureLimit(err error) int {
	if errors.Is(err, ErrThrottled) || errors.Is(err, ErrUnavailable) {
		return 10
	}
	return maxStepFailures
}

// A feed keeps up with one namespace, or with all. It is a state machine, and only
// the feed's own goroutine uses it.
//
//	state       goes on to
//	listing     streaming
//	streaming   resuming; or listing, if its version is of no use or streams keep failing
//	resuming    streaming; checking, every Relist; or listing, if storage was restored
//	checking    streaming; catchingUp, if its list differs; or resuming, if its list fails
//	catchingUp  the same states as streaming
type feed struct {
	// These never change.
	ctx       context.Context
	source    source
	opts      WatchOptions
	namespace string
	out       outbox
	reader    *pruner

	known   known
	health  health
	streams streamHistory
}

// A state is what a feed does next. Its step does that, and returns the state after
// it. With an error, the feed backs off before it takes the next step.
type state interface {
	step(*feed) (next state, err error)
}

// known is what the consumer has been told.
type known struct {
	entries   map[Key]*entry // nil before the first list
	version   string         // of entries
	resumable bool           // the last list had a version
	listedAt  time.Time
	checkAt   time.Time // when to compare entries with a list again
}

// health is how the feed's requests have gone.
type health struct {
	connected    bool      // a stream has been opened at least once
	unreachable  bool      // the server could not be reached, and may have lost data meanwhile
	behindSince  time.Time // zero while streams work
	failures     int       // in a row, of any step; it sets the backoff
	brokenLists  int       // in a row, that had to start again
	failedStarts int       // lists in a row whose first page had a temporary error
	listFailed   bool      // a list has failed, perhaps because its pages overlapped, so they no longer do
}

// streamHistory is what the latest streams say about whether streams work at all.
type streamHistory struct {
	empty          int           // in a row, that ended early without an event; they lead to a list
	brief          int           // in a row, that ended at once; they lead to a pause
	relistInterval time.Duration // how long after a list empty streams may cause another
	headers        headerState
}

// A headerState says what to make of a stream that times out waiting for its headers.
type headerState int

const (
	headersArrive headerState = iota // the last stream opened
	headersHeld                      // it timed out, so a proxy may be holding them until the first event
	headersLost                      // a list has since found changes, so such timeouts are failures
)

func newFeed(ctx context.Context, w *watcher, namespace string) *feed {
	return &feed{
		ctx: ctx, source: w.source, opts: w.opts, namespace: namespace,
		out: outbox{ctx, w, namespace}, reader: w.source.pruner(),
	}
}

func (f *feed) run() {
	defer forwardPanic(f.out.run)
	var current state = listing{}
	for f.ctx.Err() == nil {
		next, err := current.step(f)
		if err != nil && f.ctx.Err() == nil {
			if err := f.retry(err); err != nil {
				f.out.giveUp(err)
				return
			}
		}
		current = next
	}
}

// retry waits after a failure, or returns the error that ends the watch.
func (f *feed) retry(err error) error {
	f.health.failures++
	badStart := f.known.entries == nil && f.opts.ResourceVersion != "" && isVersionUnavailable(err)
	switch {
	case badStart || !f.health.connected && isPermanent(err) || errors.Is(err, errClosed):
		return err
	case f.opts.MaxRetries > 0 && f.health.failures > f.opts.MaxRetries:
		return fmt.Errorf("kube: watch of %s: giving up after %d retries: %w", f.source.kind, f.opts.MaxRetries, err)
	}
	delay := backoff(f.opts.RetryDelay, maxRetryDelay, f.health.failures, err)
	f.reconnecting(err, delay)
	f.out.onError(err)
	return f.source.client.sleep(f.ctx, delay)
}

// pager returns a pager that leaves retries to the feed.
func (f *feed) pager(first pageQuery) *pager {
	pages := f.source.pager(f.namespace, first)
	pages.reader, pages.once = f.reader, true
	return pages
}

// noteUnreachable records a request that failed, and returns its error.
func (f *feed) noteUnreachable(err error) error {
	f.health.unreachable = f.health.unreachable || statusOf(err).Code != http.StatusTooManyRequests
	return err
}

func (f *feed) noteConnected() {
	f.health.connected, f.health.unreachable, f.streams.headers = true, false, headersArrive
	f.out.setOutage(outage{})
	f.out.report(WatchReport{Type: WatchConnected})
}

// reconnecting reports the end of a stream. The error is nil if the end was routine.
func (f *feed) reconnecting(err error, delay time.Duration) {
	if err != nil {
		if f.health.behindSince.IsZero() {
			f.health.behindSince = time.Now()
		}
		f.out.setOutage(outage{f.health.behindSince, err})
	}
	f.out.report(WatchReport{Type: WatchReconnecting, Err: err, Delay: delay})
}

// listing replaces all that is known, and goes on from the list's version.
type listing struct {
	snapshot *snapshot // the pages so far, if one has failed
	retried  bool
}

func (s listing) step(f *feed) (state, error) {
	snapshot, err := f.read(s.snapshot)
	if err != nil {
		return listing{snapshot, true}, f.explainStart(err)
	}
	// Reset the count only if it was the list that failed. A good list does not show
	// that streams work again.
	if s.retried {
		f.health.failures = 0
	}
	f.adopt(snapshot, snapshot.pages.version)
	return streaming{}, nil
}

// explainStart replaces the bare 500 with which Kubernetes 1.33 and older answer a list
// at a version that they have not reached.
func (f *feed) explainStart(err error) error {
	if version := f.opts.startVersion(); version != "" && f.known.entries == nil && statusOf(err).Code == http.StatusInternalServerError {
		if tooLarge := f.checkVersion(version); isVersionUnavailable(tooLarge) {
			return tooLarge
		}
	}
	return err
}

// A snapshot is a list that the feed is reading or has read.
type snapshot struct {
	pages     *pager
	startedAt time.Time
	entries   map[Key]*entry
	failures  int // in a row, of the next page
}

func (f *feed) newSnapshot() *snapshot {
	first := pageQuery{limit: pageSize}
	if f.health.brokenLists%3 == 2 { // pages keep failing; try every third list in one piece
		first.limit = 0
	}
	if version := f.opts.startVersion(); version != "" && f.known.entries == nil {
		first.version, first.match = version, "Exact"
	}
	s := &snapshot{pages: f.pager(first), startedAt: time.Now(), entries: make(map[Key]*entry, len(f.known.entries))}
	s.pages.overlap = f.health.failures == 0 && !f.health.listFailed
	return s
}

// read reads the rest of a list. After an error it returns the snapshot if the page
// that failed is worth another attempt, and nil if the list must start again.
func (f *feed) read(s *snapshot) (*snapshot, error) {
	if s == nil {
		s = f.newSnapshot()
	}
	add := func(it *item) error {
		if c := f.onUpdate(it); c.now != nil {
			s.entries[c.key] = c.now
		}
		return nil
	}
	err := s.pages.readAll(func() error {
		err := s.pages.read(f.ctx, add, func() bool { return true })
		if err == nil && s.failures > 0 {
			s.failures, f.health.failures = 0, 0
		}
		return err
	})
	s.failures++
	f.health.listFailed = f.health.listFailed || err != nil
	switch {
	case err == nil:
		f.health.brokenLists, f.health.failedStarts, f.health.unreachable = 0, 0, false
		return s, nil
	case s.pages.next.token == "" && s.pages.next.limit > 0 && mayRetry(http.MethodGet, err):
		// A temporary error on the first page is no failure of paging, unless it goes on.
		if wasNotCarriedOut(err) {
			return nil, err
		}
		f.health.failedStarts++
		if f.health.failedStarts < failureLimit(err) {
			return nil, err
		}
		f.health.failedStarts = 0
	case s.pages.next.token == "" || isVersionUnavailable(err) || errors.Is(err, errPageCycle):
	case s.failures < failureLimit(err):
		return s, err
	}
	f.health.brokenLists++
	return nil, err
}

// adopt makes a whole list what is known, and sends the difference.
func (f *feed) adopt(s *snapshot, version string) {
	b := batch{changes: difference(f.known.entries, s.entries), version: version, listedAt: s.startedAt, first: f.known.entries == nil}
	f.known = known{
		entries: s.entries, version: version, resumable: s.pages.version != "", listedAt: time.Now(),
		checkAt: time.Now().Add(randomBetween(f.opts.Relist-f.opts.Relist/10, f.opts.Relist)),
	}
	if !b.first {
		f.out.report(WatchReport{Type: WatchRelisted, Missed: len(b.changes)})
	}
	if len(b.changes) > 0 {
		f.streams.relistInterval = min(f.streams.relistInterval, minRelistInterval)
		if f.streams.headers == headersHeld {
			f.streams.headers = headersLost
		}
	}
	f.out.send(b)
}

// streaming reads one watch request to its end, or until a check is due.
type streaming struct{}

func (streaming) step(f *feed) (state, error) {
	// If storage was restored and has since passed our version, resuming gives no error.
	// So check soon after an outage.
	if soon := time.Now().Add(outageCheck); f.health.unreachable && soon.Before(f.known.checkAt) {
		f.known.checkAt = soon
	}
	timers := streamTimers{
		idle: f.opts.IdleTimeout, idleCause: errSilent,
		maxDuration: max(time.Until(f.known.checkAt), min(f.opts.Relist, briefStream)),
	}
	return f.afterStream(f.stream(timers, func(typ EventType) bool {
		f.onEvent(typ)
		return true
	}))
}

// A streamEnd says how a watch request went.
type streamEnd struct {
	err        error // nil if nothing broke
	routine    bool  // we ended it, or the server did at the time that we asked for
	progressed bool  // it brought a new version
	brief      bool  // it ended too soon to count as having worked
	refused    bool  // it never opened
}

func (f *feed) stream(timers streamTimers, visit func(EventType) (more bool)) streamEnd {
	from := f.known.version
	s, err := f.source.openStream(f.ctx, f.namespace, from, f.opts.ServerTimeout)
	switch {
	case timedOut(err) && !isPermanent(err) && f.streams.headers != headersLost:
		// A proxy may be holding the headers until the first event.
		// If the server is away instead, the next step finds that out.
		f.health.connected, f.streams.headers = true, headersHeld
		f.out.setOutage(outage{})
		return streamEnd{}
	case isVersionUnavailable(err):
		return streamEnd{err: err, brief: true}
	case err != nil:
		return streamEnd{err: f.noteUnreachable(err), brief: true, refused: true}
	}
	f.noteConnected()
	opened := time.Now()
	err = s.read(f.reader, timers, visit)
	end, lasted := streamEnd{err: err, progressed: f.known.version != from}, time.Since(opened)
	if errors.Is(err, errRoutine) || err == nil && lasted >= s.timeout-s.timeout/10 {
		end.err, end.routine = nil, true
	}
	// A server may take seconds to send an error, so such a stream counts as brief for longer.
	end.brief = lasted < briefStream || statusOf(err).Code != 0 && lasted < maxRetryDelay
	return end
}

// afterStream returns the next state, and an error if the end of the stream counts as
// a failure. One broken connection does not.
func (f *feed) afterStream(end streamEnd) (state, error) {
	worked := end.routine || end.progressed
	f.streams.empty++
	if worked {
		f.streams.empty = 0
	}
	if worked || !end.brief {
		f.health.failures, f.health.behindSince = 0, time.Time{}
	}
	var next state = resuming{}
	suspect := f.shouldRelist(end.err)
	if suspect || isVersionUnavailable(end.err) || errors.Is(end.err, errUnreadable) {
		next = listing{}
	}
	switch {
	case end.refused, errors.Is(end.err, errUnreadable), statusOf(end.err).Code != 0 && !errors.Is(end.err, ErrExpired):
		return next, end.err
	case end.brief && f.streams.empty >= 2:
		return next, cmp.Or(end.err, fmt.Errorf("kube: watch of %s: the server keeps closing the stream at once", f.source.kind))
	case suspect:
		f.out.onError(fmt.Errorf("kube: watch of %s: %d streams in a row ended early without an event, "+
			"perhaps because of a proxy's timeout; listing to make sure that nothing was missed", f.source.kind, f.streams.empty))
	}
	f.reconnecting(end.err, 0)
	return next, f.pace(end)
}

// pace keeps streams that make progress but end at once from becoming a busy loop.
func (f *feed) pace(end streamEnd) error {
	f.streams.brief++
	if !end.brief || end.routine {
		f.streams.brief = 0
	}
	if f.streams.brief < maxStepFailures {
		return nil
	}
	return f.source.client.sleep(f.ctx, backoff(time.Millisecond, f.opts.RetryDelay, f.streams.brief, nil))
}

// shouldRelist reports whether it is time to list because streams keep ending
// early. Only a list tells whether they are useless or the kind is quiet, so such
// lists become rarer for as long as they find nothing.
func (f *feed) shouldRelist(err error) bool {
	if f.streams.empty < failureLimit(err) || time.Since(f.known.listedAt) < f.streams.relistInterval {
		return false
	}
	f.streams.relistInterval = min(max(4*f.streams.relistInterval, minRelistInterval), maxRelistInterval)
	return true
}

const (
	briefStream = 500 * time.Millisecond // a stream that ends sooner, with no event, has failed

	// The bounds of streamHistory.relistInterval.
	minRelistInterval = 15 * time.Second
	maxRelistInterval = 10 * time.Minute
)

// resuming decides whether a stream can go on from the last version.
type resuming struct{ failures int }

func (s resuming) step(f *feed) (state, error) {
	// After a failure the stream catches up before any check.
	checkDue := !time.Now().Before(f.known.checkAt) && f.health.behindSince.IsZero()
	switch {
	case !f.known.resumable:
		return listing{}, nil
	case checkDue || s.failures >= maxStepFailures:
		return checking{}, nil
	}
	switch err := f.checkVersion(f.known.version); {
	case err == nil:
		return streaming{}, nil
	case isVersionUnavailable(err) || errors.Is(err, ErrInvalid):
		return listing{}, nil
	default:
		return resuming{s.failures + 1}, f.noteUnreachable(err)
	}
}

// catchUpSilence is how long a stream must be silent to count as having sent all
// that it is going to.
const catchUpSilence = 5 * time.Second

// checking compares what is known with the current state, to find what a stream has
// dropped. Unlike listing, it skips no event that a stream can still bring.
type checking struct {
	snapshot *snapshot // the pages so far, if one has failed
}

func (s checking) step(f *feed) (state, error) {
	snapshot, err := f.read(s.snapshot)
	switch {
	case err != nil && snapshot != nil && snapshot.failures < maxStepFailures: // only a few times, since no stream is open
		return checking{snapshot}, err
	case err != nil:
		if snapshot != nil {
			f.health.brokenLists++
		}
		f.postponeCheck()
		return resuming{}, f.noteUnreachable(err)
	}
	version, same := snapshot.pages.version, len(difference(f.known.entries, snapshot.entries)) == 0
	behind := isOlder(version, f.known.version) // storage was restored, or a replica lags
	switch {
	case same && (!behind || f.checkVersion(f.known.version) == nil):
		// Keep our version, so that the stream still reports objects that came and went before the list.
		f.adopt(snapshot, f.known.version)
	case behind || version == f.known.version:
		f.adopt(snapshot, version)
	default:
		return catchingUp{snapshot}, nil
	}
	return streaming{}, nil
}

func (f *feed) postponeCheck() {
	if later := time.Now().Add(min(f.opts.Relist, maxRetryDelay)); later.After(f.known.checkAt) {
		f.known.checkAt = later
	}
}

// catchingUp streams up to the version of a list that differs from what is known. The
// difference may be only the latest events. What is left of it afterwards was dropped.
type catchingUp struct{ snapshot *snapshot }

func (s catchingUp) step(f *feed) (state, error) {
	target, from := s.snapshot.pages.version, f.known.version
	timers := streamTimers{idle: min(f.opts.IdleTimeout, catchUpSilence), idleCause: errRoutine, maxDuration: forever}
	_, ordered := compareVersions(from, target)
	if !ordered { // no event can show that the stream has got there
		timers.maxDuration = maxRetryDelay
	}
	end := f.stream(timers, func(typ EventType) (more bool) {
		c := f.onEvent(typ)
		// Apply the event to the list too if it is newer, or if the list showed the object unchanged.
		if c.key.Name != "" && (!ordered || isOlder(target, f.known.version) || c.was != nil && s.snapshot.entries[c.key] == c.was) {
			c.applyTo(s.snapshot.entries)
		}
		return !ordered || isOlder(f.known.version, target)
	})
	// If a proxy keeps ending quiet streams early, another empty one had nothing left to send.
	if caughtUp := end.routine || end.err == nil && !end.progressed && f.streams.empty > 0; !caughtUp {
		f.postponeCheck()
		return f.afterStream(end)
	}
	version := f.known.version
	if dropped := len(difference(f.known.entries, s.snapshot.entries)) > 0; dropped && (isOlder(version, target) || !ordered && version == from) {
		version = target
	}
	f.adopt(s.snapshot, version)
	return f.afterStream(end)
}

// onUpdate returns the change that an object's new state means. If nothing changed,
// both of its entries are the same.
func (f *feed) onUpdate(it *item) change {
	c := change{key: it.key()}
	if c.key.Namespace == f.namespace {
		c.key.Namespace = f.namespace // one copy for all keys
	}
	var err error
	c.was = f.known.entries[c.key]
	c.now, err = f.source.entryOf(c.key, it)
	switch {
	case err != nil:
		f.out.skipObject(err)
		if c.was != nil && c.was.uid == c.now.uid {
			c.now = c.was // the object still exists, so keep its last good state
		}
	case c.now == nil:
	case c.was.sameAs(c.now):
		c.now = c.was
	}
	return c
}

func newEntry(it *item) *entry {
	e := &entry{generation: it.number(atGeneration), deleting: it.deleting(), pruned: string(it.pruned)}
	e.gracePeriod = int32(min(it.number(atGracePeriod), math.MaxInt32))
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

// onEvent takes in the event that the reader has just read, and returns its change. It
// goes by what is known rather than by the type, so that a replayed event changes nothing.
func (f *feed) onEvent(typ EventType) (c change) {
	it := &f.reader.item
	// A bookmark brings only a version. Some servers put an old version on an event. Never
	// go back to that one, or resuming would replay events.
	if version := it.text(atVersion); version != "" && !isOlder(version, f.known.version) {
		f.known.version = version
	}
	switch typ {
	case Added, Modified:
		c = f.onUpdate(it)
		if c.modifies() && isOlder(c.now.version, c.was.version) {
			c.now = c.was
		}
	case Deleted:
		c = f.onDelete(it)
	}
	b := batch{version: f.known.version}
	if c.now != c.was {
		c.applyTo(f.known.entries)
		b.changes = []change{c}
	}
	f.out.send(b)
	return c
}

// onDelete returns the change for a deleted object, with its final state if that decodes.
func (f *feed) onDelete(it *item) change {
	c := change{key: it.key(), was: f.known.entries[it.key()]}
	switch last := newEntry(it); {
	case c.was != nil && c.was.uid != last.uid && isOlder(last.version, c.was.version):
		c.now = c.was // a replayed event, about an earlier object of that name
	case c.was.readable() && c.was.uid == last.uid && f.source.checkDecodes(c.key, last.pruned) == nil:
		c.was = last
	}
	return c
}

// compareVersions orders two resourceVersions if both are decimal numbers, as those
// of kube-apiserver are. Other servers' versions may be opaque, and then ok is false.
func compareVersions(a, b string) (order int, ok bool) {
	if !isDecimal(a) || !isDecimal(b) {
		return 0, false
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)), true
}

func isDecimal(s string) bool { return s != "" && s[0] != '0' && consistsOf(s, digits) }

// isOlder reports whether version a is known to come before b.
func isOlder(a, b string) bool {
	order, ok := compareVersions(a, b)
	return ok && order < 0
}

// isVersionUnavailable reports whether the server no longer has a version, or has
// not reached it.
func isVersionUnavailable(err error) bool {
	return errors.Is(err, ErrExpired) || hasCause(err, "ResourceVersionTooLarge")
}

// checkVersion makes sure that the server has reached a version. After its storage
// was restored it may not have, and a watch from that version would be silent.
// It reads the current version and, if that looks older, confirms with a second list.
// Neither list asks for an exact version, for which the server would use no index.
func (f *feed) checkVersion(version string) error {
	current, err := f.listVersion(pageQuery{limit: 1})
	if order, ok := compareVersions(current, version); err != nil || ok && order >= 0 {
		return err
	}
	// This list comes second because it waits for the server's cache, which on an
	// old etcd never catches up with a kind that has no writes.
	_, err = f.listVersion(pageQuery{limit: 1, version: version, match: "NotOlderThan"})
	if errors.Is(err, ErrExpired) { // etcd has compacted the version, but the server's cache may still have it
		return nil
	}
	return err
}

func (f *feed) listVersion(query pageQuery) (string, error) {
	pages := f.pager(query)
	err := pages.read(f.ctx, func(*item) error { return nil }, func() bool { return false })
	return pages.version, err
}
