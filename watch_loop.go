package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"time"
)

// This file is the state machine of a watch, in the order of its states.
//
//	state       goes on to
//	listing     streaming
//	streaming   resuming; or listing, if its version is of no use or streams keep failing
//	resuming    streaming; or listing, if storage was restored
//
// Every Relist, a check looks for changes that the streams have dropped. It runs beside
// streaming and resuming, so that no event waits for it, and has two states of its own.
//
//	checking    nothing, if its list agrees with what is known; or else catchingUp
//	catchingUp  nothing, once the stream has reached the list's version or fallen silent

const (
	maxRetryDelay = 30 * time.Second
	briefStream   = 500 * time.Millisecond // a stream that ends sooner, with no event, has failed
	// settleTime is how long a stream must stay open for an outage to be over, and how long
	// it must be silent to count as having sent all that it has.
	settleTime = 5 * time.Second

	// The bounds of streamHistory.relistInterval.
	minRelistInterval = 15 * time.Second
	maxRelistInterval = 10 * time.Minute
)

// failureLimit returns how often a request fails in a row before the feed tries another
// kind of request. It is higher for a busy server, on which a list would only add to the load.
func failureLimit(err error) int {
	if errors.Is(err, ErrThrottled) || errors.Is(err, ErrUnavailable) {
		return 10
	}
	return 3
}

// A feed keeps up with one namespace, or with all. Only its own goroutine changes it.
type feed struct {
	*watcher
	namespace string

	known   known
	health  health
	streams streamHistory

	check   *check    // nil unless one is under way
	checkAt time.Time // when the next is due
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
}

// health is how the feed's requests have gone.
type health struct {
	connected    bool      // a stream has been opened at least once
	unreachable  bool      // the server could not be reached, and may have lost data meanwhile
	behindSince  time.Time // zero while streams work
	failures     int       // in a row, of any step; it sets the backoff
	pageFailures int       // since the last whole list; see noteFailedList
}

// streamHistory is what the latest streams say about whether streams work at all.
type streamHistory struct {
	empty          int           // in a row, that ended early without an event; they lead to a list
	relistInterval time.Duration // how long after a list empty streams may cause another
	headersLate    bool          // none has opened since one timed out waiting for its headers
}

func (f *feed) run() {
	defer forwardPanic(f.tell)
	defer f.cancelCheck()
	var current state = listing{}
	for f.ctx.Err() == nil {
		next, err := current.step(f)
		if err != nil && f.ctx.Err() == nil {
			if err := f.retry(err); err != nil {
				f.report(f.namespace, WatchReport{Type: WatchGaveUp, Err: err})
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
	f.tell(func() { f.opts.OnError(err) })
	return f.source.client.sleep(f.ctx, delay)
}

// reconnecting reports the end of a stream. The error is nil if the end was routine.
func (f *feed) reconnecting(err error, delay time.Duration) {
	if err != nil {
		f.health.behindSince = cmp.Or(f.health.behindSince, time.Now())
		f.setOutage(f.namespace, outage{f.health.behindSince, err})
	}
	f.report(f.namespace, WatchReport{Type: WatchReconnecting, Err: err, Delay: delay})
}

// noteUnreachable records a request that failed, and returns its error.
func (f *feed) noteUnreachable(err error) error {
	f.health.unreachable = f.health.unreachable || statusOf(err).Code != http.StatusTooManyRequests
	return err
}

// noteRecovery records that a stream has worked.
func (f *feed) noteRecovery() {
	if !f.health.behindSince.IsZero() {
		f.health.behindSince = time.Time{}
		f.logRecovery()
	}
}

// listing replaces all that is known, and goes on from the list's version.
type listing struct{ retried bool }

func (s listing) step(f *feed) (state, error) {
	f.cancelCheck()
	list := f.newSnapshot(f.known.entries)
	if err := list.read(f.ctx); err != nil {
		f.noteFailedList(list, err)
		return listing{true}, f.explainStart(err)
	}
	// Reset the count only if it was the list that failed. A good list does not show
	// that streams work again.
	if s.retried {
		f.health.failures = 0
	}
	f.health.unreachable = false
	f.adopt(list, list.version)
	if f.source.isWait {
		f.flush()
	}
	return streaming{}, nil
}

// explainStart replaces the bare 500 with which Kubernetes 1.33 and older refuse a list
// at a version that they have not reached.
func (f *feed) explainStart(err error) error {
	if version := f.opts.ResourceVersion; version != "" && f.known.entries == nil && statusOf(err).Code == http.StatusInternalServerError {
		if tooLarge := f.verifyVersion(version); isVersionUnavailable(tooLarge) {
			return tooLarge
		}
	}
	return err
}

// A snapshot is a list that the feed is reading or has read.
type snapshot struct {
	*pager
	startedAt time.Time
	entries   map[Key]*entry
	add       func(*item) error
}

// pagingLimit is the count of health.pageFailures at which a list is tried in one piece.
const pagingLimit = 20

// newSnapshot prepares a list. Objects that have not changed keep their entries from before.
func (f *feed) newSnapshot(before map[Key]*entry) *snapshot {
	first := pageQuery{limit: pageSize}
	if f.health.pageFailures >= pagingLimit {
		first.limit, f.health.pageFailures = 0, 0
	}
	if version := f.opts.ResourceVersion; version != "" && before == nil {
		first.version, first.match = version, "Exact"
	}
	s := &snapshot{pager: f.source.pager(f.namespace, first), startedAt: time.Now(), entries: make(map[Key]*entry, len(before))}
	s.overlap, s.once = f.health.failures == 0, true
	s.add = func(it *item) error {
		if c := f.changeOf(it, before); c.now != nil {
			s.entries[c.key] = c.now
		}
		return nil
	}
	return s
}

// read reads all pages. Only later pages are retried, and those come from the same state as
// before, so adding their objects again changes nothing.
func (s *snapshot) read(ctx context.Context) error {
	return s.readAll(func() error { return s.pager.read(ctx, s.add, func() bool { return true }) })
}

// noteFailedList counts a failure towards pagingLimit. A later page that fails counts most, since
// that suggests that paging is broken. A throttled page or a failed first page counts a little,
// and a first page that the server never acted on does not count.
func (f *feed) noteFailedList(s *snapshot, err error) {
	if s.next.token != "" && !errors.Is(err, ErrThrottled) {
		f.health.pageFailures += pagingLimit / 2
	} else if s.next.token != "" || !wasNotCarriedOut(err) {
		f.health.pageFailures++
	}
}

// adopt makes a whole list what is known, sends the difference, and plans the next check.
func (f *feed) adopt(s *snapshot, version string) {
	b := batch{namespace: f.namespace, changes: difference(f.known.entries, s.entries), version: version, listedAt: s.startedAt, first: f.known.entries == nil}
	f.known = known{entries: s.entries, version: version, resumable: s.version != "", listedAt: time.Now()}
	f.health.pageFailures = 0
	f.checkWithin(randomBetween(f.opts.Relist-f.opts.Relist/10, f.opts.Relist))
	if b.first {
		f.setOutage(f.namespace, outage{})
	} else {
		f.report(f.namespace, WatchReport{Type: WatchRelisted, Missed: len(b.changes)})
	}
	if len(b.changes) > 0 {
		f.streams.relistInterval = min(f.streams.relistInterval, minRelistInterval)
	}
	f.send(b)
}

// streaming reads one watch request to its end.
type streaming struct{}

// A streamEnd says how a watch request went.
type streamEnd struct {
	err        error // nil if nothing broke
	routine    bool  // we ended it, or the server did at the time that we asked for
	progressed bool  // it brought a new version
	brief      bool  // it ended too soon to count as having worked
	refused    bool  // it never opened
}

var (
	// errRoutine ends a stream that has not failed.
	errRoutine = errors.New("routine reconnect")
	// errSilent ends a stream that has sent nothing for a long time. Either nothing changed
	// or the connection is dead. It is a timeout, so the transport takes a new connection.
	errSilent = errors.Join(errRoutine, timeout{})
	// errWentBack ends a stream after a list that is older than what was known.
	errWentBack = fmt.Errorf("%w: a list went back in time, perhaps because storage was restored", ErrExpired)
)

func (streaming) step(f *feed) (state, error) {
	from, requested, wasCatchingUp := f.known.version, time.Now(), f.check.isCatchingUp()
	seconds, headers := f.streamTimeouts()
	s, err := f.source.openStream(f.ctx, f.namespace, from, seconds, headers)
	if err != nil {
		return f.afterRefusal(err)
	}
	f.noteConnected()
	opened, asked := time.Now(), time.Duration(seconds)*time.Second
	err = f.follow(s, asked+asked/10)
	end, lasted := streamEnd{err: err, progressed: f.known.version != from}, time.Since(opened)
	if errors.Is(err, errRoutine) || err == nil && time.Since(requested) >= asked-asked/10 {
		end.err, end.routine = nil, true
	}
	// A server may take seconds to send an error, so such a stream counts as brief for longer.
	end.brief = lasted < briefStream || statusOf(err).Code != 0 && lasted < maxRetryDelay
	// This stream had nothing to send. If it ended early and so did the last one, a proxy is
	// probably closing idle streams. Either way, assume that we have caught up.
	if wasCatchingUp && f.check.isCatchingUp() && end.err == nil && !end.progressed && (end.routine || f.streams.empty > 0) {
		_ = f.finishCheck() // the stream is over already
	}
	return f.afterStream(end)
}

// streamTimeouts returns how many seconds the next stream should last, and how long to wait
// for its headers. A proxy may hold the headers until the first event, but must release them
// when the server ends the response. So after a timeout we ask for a stream that ends in time.
func (f *feed) streamTimeouts() (seconds int64, headers timeout) {
	headers = f.source.client.timeouts.stream
	if !f.streams.headersLate {
		return wholeSeconds(randomBetween(f.opts.ServerTimeout-f.opts.ServerTimeout/10, f.opts.ServerTimeout)), headers
	}
	headers.after = max(headers.after, settleTime) // the server counts in whole seconds
	return int64(headers.after / 2 / time.Second), headers
}

// afterRefusal returns the next state after a stream that did not open.
func (f *feed) afterRefusal(err error) (state, error) {
	switch {
	case timedOut(err) && !isPermanent(err) && !f.streams.headersLate:
		f.streams.headersLate = true // the next request tells whether this is a failure
		f.reconnecting(nil, 0)
		return resuming{}, nil
	case isVersionUnavailable(err):
		return f.afterStream(streamEnd{err: err, brief: true})
	}
	return f.afterStream(streamEnd{err: f.noteUnreachable(err), brief: true, refused: true})
}

func (f *feed) noteConnected() {
	// If storage was restored and has since passed our version, resuming gives no error.
	// So check soon after an outage.
	if f.health.unreachable {
		f.checkWithin(settleTime)
	}
	f.health.connected, f.health.unreachable, f.streams.headersLate = true, false, false
	f.setOutage(f.namespace, outage{})
	f.report(f.namespace, WatchReport{Type: WatchConnected})
}

// follow takes in a stream's events, and moves the check along, for at most limit. It closes
// the stream, and returns nil if the server has ended it.
func (f *feed) follow(s *stream, limit time.Duration) (err error) {
	defer func() { s.close(err) }()
	reader := f.source.pruner()
	idle, overdue, settled := time.NewTimer(f.opts.IdleTimeout), time.After(limit), time.After(settleTime)
	for err == nil {
		select {
		case line, open := <-s.lines:
			if !open {
				return s.err
			}
			err = f.onLine(s, reader, line)
			idle.Reset(f.opts.IdleTimeout) // only now, since a slow consumer is not a silent server
		case <-idle.C:
			err = errSilent
		case <-overdue:
			err = errSilent
		case <-settled:
			f.noteRecovery()
		case <-f.checkSignal():
			err = f.advanceCheck()
		}
	}
	return err
}

// onLine takes in one event. It goes by what is known rather than by the event's type, so
// that a replayed event changes nothing.
func (f *feed) onLine(s *stream, reader *pruner, line []byte) error {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil
	}
	typ, err := s.parse(reader, line)
	if err != nil {
		return err
	}
	// A bookmark brings only a version. Some servers put an old version on an event. Never
	// go back to that one, or resuming would replay events.
	if version := reader.text(atVersion); version != "" && !isOlder(version, f.known.version) {
		f.known.version = version
	}
	var c change
	switch typ {
	case Added, Modified:
		c = f.changeOf(&reader.item, f.known.entries)
		if c.modifies() && isOlder(c.now.version, c.was.version) {
			c.now = c.was
		}
	case Deleted:
		c = f.onDelete(&reader.item)
	}
	b := batch{namespace: f.namespace, version: f.known.version}
	if c.now != c.was {
		c.applyTo(f.known.entries)
		b.changes = []change{c}
	}
	f.send(b)
	if f.check != nil && f.check.takeIn(streamEvent{c, f.known.version}) {
		return f.finishCheck()
	}
	return nil
}

// changeOf returns the change from an object's entry in before to its new state. If nothing
// changed, both entries are the same. The goroutine of a check calls it too.
func (f *feed) changeOf(it *item, before map[Key]*entry) change {
	key := it.key()
	if key.Namespace == f.namespace {
		key.Namespace = f.namespace // one copy for all keys
	}
	now, err := f.source.entryOf(key, it)
	if err != nil {
		f.skip(key, now.version, err)
	}
	return change{key, before[key], now.after(before[key])}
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

// afterStream returns the next state, and an error if the end of the stream counts as
// a failure. One broken connection does not.
func (f *feed) afterStream(end streamEnd) (state, error) {
	worked := end.routine || end.progressed
	f.streams.empty++
	if worked {
		f.streams.empty = 0
	}
	if worked || !end.brief {
		f.health.failures = 0
		f.noteRecovery()
	}
	var next state = resuming{}
	suspect := f.shouldRelist(end.err)
	if suspect || isVersionUnavailable(end.err) || errors.Is(end.err, errUnreadable) {
		next = listing{}
	}
	switch {
	case end.refused, errors.Is(end.err, errUnreadable), statusOf(end.err).Code != 0 && !errors.Is(end.err, ErrExpired):
		return next, end.err
	case errors.Is(end.err, ErrExpired) && time.Since(f.known.listedAt) > maxRetryDelay:
		// A server that has restarted has lost its history, so this is no reason to back off.
	case end.brief && f.streams.empty >= 2:
		return next, cmp.Or(end.err, fmt.Errorf("kube: watch of %s: the server keeps closing the stream at once", f.source.kind))
	case suspect:
		err := fmt.Errorf("kube: watch of %s: %d streams in a row ended early without an event, "+
			"perhaps because of a proxy's timeout; listing to make sure that nothing was missed", f.source.kind, f.streams.empty)
		f.tell(func() { f.opts.OnError(err) })
	}
	f.reconnecting(end.err, 0)
	if end.brief && !end.routine { // streams that end at once must not become a busy loop, even if they make progress
		return next, f.source.client.sleep(f.ctx, min(f.opts.RetryDelay, briefStream))
	}
	return next, nil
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

// resuming makes sure that a stream can go on from the last version.
type resuming struct{ failures int }

func (s resuming) step(f *feed) (state, error) {
	if !f.known.resumable {
		return listing{}, nil
	}
	err := f.verifyVersion(f.known.version)
	switch {
	case err == nil:
		return streaming{}, nil
	case isVersionUnavailable(err) || errors.Is(err, ErrInvalid):
		return listing{}, nil
	case s.failures < failureLimit(err):
		return resuming{s.failures + 1}, f.noteUnreachable(err)
	}
	// A check shows the server's version too and, unlike listing, skips no event.
	f.startCheck()
	<-f.check.listed
	failure := f.check.err
	switch end := f.advanceCheck(); {
	case failure != nil:
		return resuming{}, err
	case errors.Is(end, errWentBack):
		return listing{}, nil
	}
	return streaming{}, nil
}

// verifyVersion makes sure that the server has reached a version. After its storage
// was restored it may not have, and a watch from that version would be silent.
// It reads the current version and, if that looks older, confirms with a second list.
// Neither list asks for an exact version, for which the server would use no index.
func (f *feed) verifyVersion(version string) error {
	current, err := f.listVersion(pageQuery{limit: 1})
	if err != nil || isDecimal(current) && (current == version || isOlder(version, current)) {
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
	pages := f.source.pager(f.namespace, query)
	pages.once = true
	err := pages.read(f.ctx, func(*item) error { return nil }, func() bool { return false })
	return pages.version, err
}

// A check compares a list with what is known. While it is checking, a goroutine reads the
// list. A difference may then be only the latest events, so the check is catching up until
// the stream has reached the list's version. What is left of the difference was dropped.
type check struct {
	from   string        // the version that was known at the start
	events []streamEvent // those that have come while checking
	cancel context.CancelFunc

	// The goroutine owns list and err until it closes listed.
	listed chan time.Time
	list   *snapshot
	err    error

	catchingUpSince time.Time // zero while checking
	ordered         bool      // the versions can be compared
}

// A streamEvent is the change that an event made, and the version that was known after it.
type streamEvent struct {
	change
	version string
}

func (c *check) isCatchingUp() bool { return c != nil && !c.catchingUpSince.IsZero() }

// checkWithin makes sure that a check is due no later than d from now.
func (f *feed) checkWithin(d time.Duration) {
	if time.Until(f.checkAt) > d {
		f.checkAt = time.Now().Add(d)
	}
}

// checkSignal returns a channel that is ready when it is time for advanceCheck.
func (f *feed) checkSignal() <-chan time.Time {
	switch {
	case f.check == nil:
		return time.After(time.Until(f.checkAt))
	case f.check.isCatchingUp():
		return time.After(settleTime)
	}
	return f.check.listed
}

// advanceCheck moves the check on to its next state. It returns an error if the stream must end.
func (f *feed) advanceCheck() error {
	switch c := f.check; {
	case c == nil:
		f.startCheck()
	case c.isCatchingUp():
		return f.finishCheck()
	case c.err == nil:
		return f.startCatchingUp()
	default: // this is no outage, since the stream goes on
		f.noteFailedList(c.list, c.err)
		f.check = nil
		f.checkWithin(max(min(f.opts.Relist, maxRetryDelay), retryAfter(c.err)))
		f.tell(func() { f.warn("watch cannot check for missed changes", Key{Namespace: f.namespace}, c.err) })
	}
	return nil
}

func (f *feed) startCheck() {
	f.cancelCheck()
	ctx, cancel := context.WithCancel(f.ctx)
	c := &check{from: f.known.version, cancel: cancel, listed: make(chan time.Time), list: f.newSnapshot(maps.Clone(f.known.entries))}
	c.err, f.check = errors.New("kube: a filter ended its goroutine"), c
	go func() {
		defer close(c.listed)
		defer forwardPanic(f.tell)
		defer cancel()
		c.err = c.list.read(ctx)
	}()
}

// cancelCheck gives up the check that is under way, and the one that is planned.
func (f *feed) cancelCheck() {
	if f.check != nil {
		f.check.cancel()
		<-f.check.listed
	}
	f.check, f.checkAt = nil, time.Now().Add(forever)
}

func (f *feed) startCatchingUp() error {
	c, target := f.check, f.check.list.version
	c.catchingUpSince, c.ordered = time.Now(), isDecimal(c.from) && isDecimal(target)
	for _, e := range c.events {
		c.takeIn(e)
	}
	same := len(difference(f.known.entries, c.list.entries)) == 0
	switch {
	case isOlder(target, c.from) && (!same || f.verifyVersion(c.from) != nil): // a replica that lags does no harm
		return errWentBack
	case same && c.ordered || c.hasCaughtUp(f.known.version):
		return f.finishCheck()
	}
	return nil
}

// takeIn carries an event over to the list, unless the list has that change or a later
// one. It reports whether the stream has caught up.
func (c *check) takeIn(e streamEvent) bool {
	if !c.isCatchingUp() {
		c.events = append(c.events, e)
		return false
	}
	switch listed := c.list.entries[e.key]; {
	case e.key.Name == "": // a bookmark
	case !c.ordered, isOlder(c.list.version, e.version), listed.sameAs(e.was):
		e.applyTo(c.list.entries)
	case listed != nil:
		c.list.entries[e.key] = listed.after(e.now)
	}
	return c.hasCaughtUp(e.version)
}

// hasCaughtUp reports whether a stream at this version has reached the list. If versions
// have no order, no event may ever show that, so the wait has a limit.
func (c *check) hasCaughtUp(version string) bool {
	if c.ordered {
		return !isOlder(version, c.list.version)
	}
	return version == c.list.version || time.Since(c.catchingUpSince) >= maxRetryDelay
}

// finishCheck sends the changes that the streams have dropped. If there are any, it returns
// an error to end the stream, because the next one must go on from the list. If not, the
// feed keeps its version, and so still gets the objects that came and went before the list.
func (f *feed) finishCheck() (err error) {
	c, version := f.check, f.known.version
	f.check = nil
	if len(difference(f.known.entries, c.list.entries)) > 0 {
		err = errRoutine
		if isOlder(version, c.list.version) || !c.ordered && version == c.from {
			version = c.list.version
		}
	}
	f.adopt(c.list, version)
	return err
}

// isOlder reports whether version a is known to come before b. The versions of kube-apiserver
// are decimal numbers, but those of other servers may have no order.
func isOlder(a, b string) bool {
	return isDecimal(a) && isDecimal(b) && cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) < 0
}

func isDecimal(s string) bool { return s != "" && s[0] != '0' && consistsOf(s, digits) }

// isVersionUnavailable reports whether the server no longer has a version, or has
// not reached it.
func isVersionUnavailable(err error) bool {
	return errors.Is(err, ErrExpired) || hasCause(err, "ResourceVersionTooLarge")
}
