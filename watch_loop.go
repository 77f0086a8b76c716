package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// This file is the state machine of a watch, in the order of its states.
//
//	state             goes on to
//	listing           streaming
//	streaming         resuming; or listing, if its version is of no use or streams keep failing
//	resuming          streaming; listing, if storage was restored; or resumingByCheck, if it keeps failing
//	resumingByCheck   streaming; listing, if storage was restored; or resuming, if it fails
//
// In this code, a relist is a return to listing after a failure. The periodic relist of the manual
// is called a check: it runs beside the stream, and is in watch_check.go.

const (
	maxRetryDelay  = 30 * time.Second       // the longest pause of the backoff
	minStreamGap   = 500 * time.Millisecond // from the opening of one stream to the next request
	minHeaderWait  = 5 * time.Second        // see streamTimeouts
	workedIfCut    = 5 * time.Second        // see streamEnd.worked
	workedIfFailed = 30 * time.Second

	minRelistInterval = 15 * time.Second // see streamHistory.relistInterval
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

	stepAt  time.Time // no step starts before this; see holdOff
	check   *check    // nil unless one is under way
	checkAt time.Time // when the next check is due
}

// A state is what a feed does next. Its step does that, and returns the state after
// it. With an error, the feed backs off before it takes the next step.
type state interface {
	step(*feed) (next state, err error)
}

// known is the state that the feed has sent to the consumer.
type known struct {
	entries   map[Key]*entry // nil before the first list
	version   string         // of entries
	resumable bool           // the last list had a version
	listedAt  time.Time
}

// health records the recent failures of the feed's requests.
type health struct {
	connected    bool      // a stream has been opened at least once
	unreachable  bool      // the server could not be reached, and may have lost data meanwhile
	pagingFailed bool      // so the next list has no limit
	failures     int       // of any step, since a stream last worked; it sets the backoff
	failedChecks int       // since a list or a check last succeeded
	behindSince  time.Time // for Cache.Err; zero once a stream has worked or stayed open
	failingSince time.Time // for the log; zero once a stream has worked and ended without an error
}

// streamHistory records how the latest streams ended, to tell whether streams work at all.
type streamHistory struct {
	excused        [garbled + 1]bool // the endings that have come once, and will be failures next time
	doubtful       int               // streams in a row that may have hidden an expiry; see needsRelist
	relistInterval time.Duration     // how long after a list cut streams may cause a relist
	headersLate    bool              // no stream has opened since one timed out waiting for its headers
}

func (f *feed) run() {
	defer forwardPanic(f.tell)
	defer f.cancelCheck()
	var current state = listing{}
	for f.ctx.Err() == nil {
		next, err := current, f.source.client.sleep(f.ctx, time.Until(f.stepAt))
		if err == nil {
			next, err = current.step(f)
		}
		if err != nil && f.ctx.Err() == nil {
			if err := f.retry(err); err != nil {
				f.report(f.namespace, WatchReport{Type: WatchGaveUp, Err: err})
				return
			}
		}
		current = next
	}
}

// holdOff makes sure that the next step starts no sooner than d from now.
func (f *feed) holdOff(d time.Duration) {
	if time.Until(f.stepAt) < d {
		f.stepAt = time.Now().Add(d)
	}
}

// relist returns the state for a relist, which starts at a random time after any Retry-After.
// Whatever has made it necessary has probably hit all the server's clients at once.
func (f *feed) relist() state {
	f.holdOff(max(time.Until(f.stepAt), 0) + randomBetween(0, min(2*f.opts.RetryDelay, maxRetryDelay)))
	return listing{}
}

// retry plans the pause after a failure, or returns the error that ends the watch.
func (f *feed) retry(err error) error {
	f.health.failures++
	f.health.failingSince = cmp.Or(f.health.failingSince, time.Now())
	badStart := f.known.entries == nil && f.opts.ResourceVersion != "" && isVersionUnavailable(err)
	badSetup := !f.health.connected && isPermanent(err)
	kindGone := f.source.isWait && errors.Is(err, ErrNotServed) // no event will tell of the object's deletion
	switch {
	case badStart, badSetup, kindGone, errors.Is(err, errClosed):
		return err
	case f.opts.MaxRetries > 0 && f.health.failures > f.opts.MaxRetries:
		return fmt.Errorf("kube: watch of %s: giving up after %d retries: %w", f.source.kind, f.opts.MaxRetries, err)
	}
	delay := backoff(f.opts.RetryDelay, maxRetryDelay, f.health.failures, err)
	f.reconnecting(err, delay)
	since := f.health.failingSince
	f.tell(func() {
		f.outageLog.failing(f.ctx, since, err)
		f.opts.OnError(err)
	})
	f.holdOff(delay)
	return nil
}

// reconnecting reports the end of a stream. The error is nil if the end was planned, or clean.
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

// noteRecovery ends an outage, and logs that once it is over in every namespace.
func (f *feed) noteRecovery() {
	f.health.behindSince = time.Time{}
	f.tell(func() {
		if f.oldestOutage().err == nil {
			f.outageLog.over(f.ctx)
		}
	})
}

// listing replaces all that is known, and goes on from the list's version.
type listing struct{}

func (listing) step(f *feed) (state, error) {
	f.cancelCheck()
	list := f.newSnapshot(f.known.entries)
	err := list.read(f.ctx)
	f.notePaging(list, err)
	if f.known.entries == nil && f.opts.ResourceVersion != "" {
		err = f.verifyStart(list, err)
	}
	if err != nil {
		return listing{}, err
	}
	f.health.unreachable, f.streams.doubtful = false, 0
	f.adopt(list, list.version)
	if f.source.isWait {
		f.flush()
	}
	return streaming{}, nil
}

// verifyStart corrects the result of the list at the version that the caller asked for.
func (f *feed) verifyStart(list *snapshot, err error) error {
	version := f.opts.ResourceVersion
	if err == nil && list.version != version {
		// Calico 3 ignores resourceVersionMatch; see List in its apiserver/pkg/storage/calico/resource.go.
		return fmt.Errorf("%w: the server listed %s at version %q when asked for %q", ErrExpired, f.source.kind, list.version, version)
	}
	if statusOf(err).Code == http.StatusInternalServerError && retryAfter(err) == 0 {
		// Before 1.34, a version that the server has not reached is a 500 without a reason; see ErrFutureRev
		// in k8s.io/apiserver/pkg/storage/etcd3/store.go.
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

// newSnapshot prepares a list. Objects that have not changed share their entries with before.
func (f *feed) newSnapshot(before map[Key]*entry) *snapshot {
	first := pageQuery{limit: pageSize}
	if f.health.pagingFailed {
		first.limit = 0
	}
	if version := f.opts.ResourceVersion; version != "" && before == nil {
		first.version, first.match = version, "Exact"
	}
	s := &snapshot{pager: f.source.pager(f.namespace, first), startedAt: time.Now(), entries: make(map[Key]*entry, len(before))}
	s.overlap, s.once = f.health.failures == 0, true
	s.add = func(it *item) error {
		switch key, e := f.entryOf(it); {
		case e.sameAs(before[key]):
			s.entries[key] = before[key]
		case e != nil:
			s.entries[key] = e
		}
		return nil
	}
	return s
}

// read reads all pages.
func (s *snapshot) read(ctx context.Context) error {
	return s.readAll(func() error { return s.pager.read(ctx, s.add, s.rewind) })
}

// rewind prepares to read a page again. The first page may then come from a newer state. A later
// page comes from the same state as before, so adding its objects again changes nothing.
func (s *snapshot) rewind() bool {
	if s.next.token == "" {
		clear(s.entries)
	}
	return true
}

// notePaging has the next list made in one piece if a later page of this list failed, as when
// the server's snapshot has expired. A page that was throttled or never sent does not count.
func (f *feed) notePaging(s *snapshot, err error) {
	f.health.pagingFailed = s.next.token != "" && err != nil && !wasNotCarriedOut(err)
}

// adopt replaces the known state with a whole list, sends the difference, and plans the next check.
func (f *feed) adopt(s *snapshot, version string) {
	b := batch{namespace: f.namespace, changes: difference(f.known.entries, s.entries), version: version, listedAt: s.startedAt, first: f.known.entries == nil}
	for key, e := range s.entries {
		if !e.readable() {
			s.entries[key] = e.after(f.known.entries[key])
		}
	}
	f.known = known{entries: s.entries, version: version, resumable: s.version != "", listedAt: time.Now()}
	f.health.failedChecks = 0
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

var (
	// errPlanned ends a stream that has not failed.
	errPlanned = errors.New("planned reconnect")
	// errWentBack ends a stream after a check whose list is older than what was known.
	errWentBack = fmt.Errorf("%w: a list went back in time, perhaps because storage was restored", ErrExpired)
	// errInDoubt ends a stream after an interrupted check whose list differs from what is known.
	errInDoubt = fmt.Errorf("%w: the events differ from a list that was begun before the stream broke", ErrExpired)
)

func (streaming) step(f *feed) (state, error) {
	from, requested, wasCatchingUp := f.known.version, time.Now(), f.check.isCatchingUp()
	asked, headers := f.streamTimeouts()
	s, err := f.source.openStream(f.ctx, f.namespace, from, asked, headers)
	if err != nil {
		return f.afterRefusal(err)
	}
	f.noteConnected()
	opened := time.Now()
	err = f.follow(s, asked+asked/10)
	if err == nil && time.Since(requested) >= asked-asked/10 {
		err = errPlanned
	}
	end := endOf(err)
	// A stream from no version starts with the objects that exist, which is no progress.
	end.lasted, end.progressed = time.Since(opened), from != "" && f.known.version != from
	// If a stream ran to its timeout without an event, nothing is pending, so finish the check. A cut
	// stream counts only if the one before it was cut too, as behind a proxy that closes idle streams.
	cutAgain := end.how == cut && f.streams.doubtful > 0
	idle := !end.progressed && (end.how == planned || cutAgain)
	if idle && wasCatchingUp && f.check.isCatchingUp() {
		if err := f.finishCheck(); errors.Is(err, errInDoubt) { // errPlanned would only end the stream, which is over
			end = endOf(err)
		}
	}
	return f.afterStream(end)
}

// streamTimeouts returns how long the next stream should last, and how long to wait
// for its headers. A proxy may hold the headers until the first event, but must release them
// when the server ends the response. So after a timeout we ask for a stream that ends in time.
func (f *feed) streamTimeouts() (length time.Duration, headers timeout) {
	headers = f.source.client.timeouts.stream
	if !f.streams.headersLate {
		length = randomBetween(f.opts.ServerTimeout-f.opts.ServerTimeout/10, f.opts.ServerTimeout)
		return time.Duration(wholeSeconds(length)) * time.Second, headers
	}
	headers.after = max(headers.after, minHeaderWait)
	return (headers.after / 2).Truncate(time.Second), headers // the server counts in whole seconds
}

// afterRefusal returns the next state after a stream that did not open.
func (f *feed) afterRefusal(err error) (state, error) {
	switch {
	case timedOut(err) && !wasNotCarriedOut(err) && !f.streams.headersLate:
		f.streams.headersLate = true // the next request tells whether this is a failure
		f.reconnecting(nil, 0)
		return resuming{}, nil
	case isVersionUnavailable(err):
		return f.afterStream(streamEnd{how: expired, err: err})
	}
	return f.afterStream(streamEnd{how: failed, err: f.noteUnreachable(err)})
}

func (f *feed) noteConnected() {
	// Check early, since in two cases a stream misses changes without an error: storage was restored
	// during an outage and has since passed our version, or an object was deleted between a list
	// without a version and this stream.
	if f.health.unreachable || !f.known.resumable {
		f.checkWithin(randomBetween(minEarlyCheck, maxEarlyCheck))
	}
	f.health.connected, f.health.unreachable, f.streams.headersLate = true, false, false
	f.setOutage(f.namespace, outage{})
	f.report(f.namespace, WatchReport{Type: WatchConnected})
}

// follow handles a stream's events, and advances the check, for at most limit. It closes
// the stream, and returns nil if the server has ended it.
func (f *feed) follow(s *stream, limit time.Duration) (err error) {
	defer s.close()
	reader := f.source.pruner()
	idle, overdue, lasting := time.NewTimer(f.opts.IdleTimeout), time.After(limit), time.After(workedIfFailed)
	for err == nil {
		select {
		case line, open := <-s.lines:
			if !open {
				return s.err
			}
			err = f.onLine(s, reader, line)
			idle.Reset(f.opts.IdleTimeout) // only now, since a slow consumer is not a silent server
		case <-idle.C:
			err = s.abandon()
		case <-overdue:
			err = s.abandon()
		case <-lasting:
			f.noteRecovery()
		case <-f.checkSignal():
			err = f.advanceCheck()
		}
	}
	return err
}

// onLine handles one event. It compares with the known state rather than trust the event's type,
// so that a replayed event changes nothing.
func (f *feed) onLine(s *stream, reader *pruner, line []byte) error {
	if len(bytes.TrimSpace(line)) == 0 {
		return nil
	}
	typ, err := s.parse(reader, line)
	if err != nil {
		return err
	}
	// A bookmark brings only a version. Never go back to an older one, or resuming would replay
	// events. Servers built on k8s.io/apiserver before 1.10 put an old version on a deletion (kubernetes/kubernetes#58545),
	// and a stream from no version starts with objects in any order.
	if version := reader.text(atVersion); version != "" && !isOlder(version, f.known.version) {
		f.known.version = version
	}
	var c change
	switch typ {
	case Added, Modified:
		key, e := f.entryOf(&reader.item)
		c = change{key, f.known.entries[key], e.after(f.known.entries[key])}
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
	if f.check == nil {
		return nil
	}
	f.check.takeIn(streamEvent{c, f.known.version})
	if f.check.isCatchingUp() && f.check.hasCaughtUp(f.known.version) {
		return f.finishCheck()
	}
	return nil
}

// entryOf returns an object's key, and its entry unless a filter leaves the object out. The
// goroutine of a check calls it too.
func (f *feed) entryOf(it *item) (Key, *entry) {
	key := it.key()
	if key.Namespace == f.namespace {
		key.Namespace = f.namespace // one copy for all keys
	}
	e, err := f.source.entryOf(key, it)
	if err != nil {
		f.skip(key, e.version, err)
	}
	return key, e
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

// An ending is the way in which a stream ended.
type ending int

const (
	planned ending = iota // we ended it, or the server did at the time that we asked for
	cut                   // it was closed early, or its connection broke
	failed                // it did not open, or the server sent an error
	expired               // the server does not have its version
	garbled               // it brought a line that is not an event
)

// A streamEnd says how a watch request went.
type streamEnd struct {
	how        ending
	err        error // nil if it was planned, or closed cleanly
	lasted     time.Duration
	progressed bool // it brought a new version
}

// endOf classifies the error with which an open stream ended.
func endOf(err error) streamEnd {
	switch {
	case errors.Is(err, errPlanned):
		return streamEnd{how: planned}
	case isVersionUnavailable(err):
		return streamEnd{how: expired, err: err}
	case errors.Is(err, errUnreadable):
		return streamEnd{how: garbled, err: err}
	case statusOf(err).Code != 0:
		return streamEnd{how: failed, err: err}
	}
	return streamEnd{how: cut, err: err}
}

// worked reports whether the stream resets the backoff. If it ended with an error, progress
// alone is not enough, since a server may send a bookmark and then fail, again and again.
func (e streamEnd) worked() bool {
	switch e.how {
	case planned:
		return true
	case cut:
		return e.progressed || e.lasted >= workedIfCut
	}
	return e.progressed && e.lasted >= workedIfFailed
}

// afterStream returns the next state, and an error if the end of the stream is a failure.
func (f *feed) afterStream(end streamEnd) (next state, err error) {
	if end.worked() {
		f.health.failures = 0
		f.noteRecovery()
	}
	if f.check != nil && end.how != planned {
		f.check.interrupted = true
	}
	f.holdOff(retryAfter(end.err))
	if f.needsRelist(end) {
		next = f.relist()
	} else {
		gap := min(f.opts.RetryDelay, minStreamGap)
		f.holdOff(randomBetween(gap, gap+gap/2) - end.lasted)
		next = resuming{}
	}
	if f.isFailure(end) {
		return next, cmp.Or(end.err, fmt.Errorf("kube: watch of %s: the server keeps closing the stream at once", f.source.kind))
	}
	if end.how == cut && next == (listing{}) {
		f.warn("watch streams keep ending early", fmt.Errorf("kube: watch of %s: %d streams in a row ended early without an event, "+
			"perhaps because of a proxy's timeout; relisting to make sure that nothing was missed", f.source.kind, f.streams.doubtful))
	}
	f.reconnecting(end.err, 0)
	return next, nil
}

// isFailure reports whether the end of a stream calls for an error and a backoff. One broken
// connection does not, and nor does one expiry, which any restart of the server causes.
func (f *feed) isFailure(end streamEnd) bool {
	switch {
	case end.how == failed, end.how == garbled:
		return true
	case end.how != expired && end.worked():
		clear(f.streams.excused[:])
		f.health.failingSince = time.Time{}
		return false
	}
	again := f.streams.excused[end.how]
	f.streams.excused[end.how] = true
	return again
}

// needsRelist reports whether a stream's version has expired, or may have. A server can hide an
// expiry by closing the stream, or behind another error, as Calico 3 does in convertEvent of its
// apiserver/pkg/storage/calico/watcher.go.
func (f *feed) needsRelist(end streamEnd) bool {
	h := &f.streams
	switch {
	case end.how == expired, end.how == garbled:
		return true
	case end.how == planned:
		h.doubtful, h.relistInterval = 0, 0
	case end.progressed && end.worked():
		h.doubtful = 0
	default:
		h.doubtful++
	}
	switch {
	case h.doubtful < failureLimit(end.err):
		return false
	case end.how == failed:
		return true
	case time.Since(f.known.listedAt) < h.relistInterval:
		return false
	}
	// A quiet kind behind a proxy that closes idle streams looks the same, so these relists become rarer.
	h.relistInterval = min(max(4*h.relistInterval, minRelistInterval), maxRelistInterval)
	return true
}

// resuming makes sure that a stream can go on from the last version.
type resuming struct{ failures int }

func (s resuming) step(f *feed) (state, error) {
	if !f.known.resumable {
		return f.relist(), nil
	}
	err := f.verifyVersion(f.known.version)
	switch {
	case err == nil:
		return streaming{}, nil
	case isVersionUnavailable(err) || errors.Is(err, ErrInvalid):
		return f.relist(), nil
	case s.failures < failureLimit(err):
		return resuming{s.failures + 1}, f.noteUnreachable(err)
	}
	return resumingByCheck{}, f.noteUnreachable(err)
}

// resumingByCheck takes the place of resuming if that keeps failing. A check shows the server's
// version too and, unlike a relist, skips no event.
type resumingByCheck struct{}

func (resumingByCheck) step(f *feed) (state, error) {
	f.startCheck()
	<-f.check.listed
	if err := f.check.err; err != nil { // part of the outage, so it gets no warning of its own
		f.postponeCheck()
		return resuming{}, err
	}
	if errors.Is(f.startCatchingUp(), errWentBack) {
		return f.relist(), nil
	}
	return streaming{}, nil
}

// verifyVersion makes sure that the server has reached a version. After its storage
// was restored it may not have, and a watch from that version would be silent.
// It reads the current version and, if that looks older, confirms with a second list.
// Neither list asks for an exact version, for which the server would use no index.
func (f *feed) verifyVersion(version string) error {
	current, err := f.listVersion(pageQuery{limit: 1})
	reached := isDecimal(current) && (current == version || isOlder(version, current))
	if err != nil || reached {
		return err
	}
	// This list comes second because it waits for the server's cache, which on an
	// old etcd never catches up with a kind that has no writes; see waitUntilFreshLocked
	// in k8s.io/apiserver/pkg/storage/cacher/watch_cache.go of v0.37 (seen with 1.34 on etcd 3.4).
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
	f.holdOff(retryAfter(err))
	return pages.version, err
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
