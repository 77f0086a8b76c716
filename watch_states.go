package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// A state is what a feed does next. Its step does that, and returns the state after
// it. With an error, the feed backs off before it takes the next step.
type state interface {
	step(*feed) (next state, err error)
}

// listing replaces all that the feed knows.
type listing struct {
	version string // empty for the current state
	failed  bool   // the last attempt
}

func (s listing) step(f *feed) (state, error) {
	if err := f.listAt(s.version); err != nil {
		return listing{s.version, true}, err
	}
	if s.failed { // otherwise it is streams that fail, and a list proves nothing
		f.health.failures = 0
	}
	return streaming{}, nil
}

// listAt sends the difference between a list and what is known, or nothing if
// the list fails.
func (f *feed) listAt(version string) error {
	found, start := make(map[Key]*entry, len(f.known.entries)), time.Now()
	version, err := followPages(PageOptions{ResourceVersion: version}, func(opts PageOptions) (listMeta, error) {
		return f.source.readPage(f.ctx, f.reader, f.namespace, opts, func(it *item) error {
			if c := f.onUpdate(it); c.now != nil {
				found[c.key] = c.now
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	b := batch{changes: difference(f.known.entries, found), version: version, listedAt: start, first: f.known.entries == nil}
	f.known = known{found, version, version, time.Now().Add(randomBetween(f.opts.Relist-f.opts.Relist/10, f.opts.Relist))}
	f.health.unreachable = false
	if !b.first {
		f.out.report(WatchReport{Type: WatchRelisted, Missed: len(b.changes)})
	}
	f.out.send(b)
	return nil
}

// streaming reads one watch request to its end.
type streaming struct{ checkVersion string }

func (s streaming) step(f *feed) (state, error) {
	resume := resuming(s)
	stream, err := f.source.openStream(f.ctx, f.namespace, f.known.version, f.opts.ServerTimeout)
	if isVersionUnavailable(err) {
		return f.streamEnded(resume, err, false)
	} else if err != nil {
		return resume, f.noteUnreachable(err)
	}
	f.noteConnected()
	from, opened := f.known.version, time.Now()
	err = stream.read(f.reader, f.opts.IdleTimeout, max(time.Until(f.known.checkAt), min(f.opts.Relist, briefStream)), f.onEvent)
	if errors.Is(err, errRoutine) {
		return f.streamEnded(resume, nil, true)
	}
	long := briefStream
	if statusOf(err).Code != 0 {
		long = maxRetryDelay // a server may take seconds to send an error
	}
	return f.streamEnded(resume, err, f.known.version != from || time.Since(opened) >= long)
}

// streamEnded returns an error if the end counts as a failure. One break does not.
func (f *feed) streamEnded(next state, err error, worked bool) (state, error) {
	h := &f.health
	if h.emptyStreams++; worked {
		h.failures, h.emptyStreams, h.behindSince = 0, 0, time.Time{}
	}
	if isVersionUnavailable(err) || errors.Is(err, errUnreadable) || h.emptyStreams >= 3 {
		next = listing{}
	}
	switch {
	case h.emptyStreams >= 2:
		return next, cmp.Or(err, fmt.Errorf("kube: watch of %s: the server keeps closing the stream at once", f.source.kind))
	case errors.Is(err, errUnreadable) || statusOf(err).Code != 0 && !errors.Is(err, ErrExpired):
		return next, err
	}
	f.reconnecting(err, 0)
	return next, nil
}

// resuming decides whether a stream can go on from the last version.
type resuming struct{ checkVersion string }

func (s resuming) step(f *feed) (state, error) {
	if f.known.listVersion == "" { // the server has no versions
		return listing{}, nil
	}
	// After a failure the stream catches up first.
	if !time.Now().Before(f.known.checkAt) && f.health.behindSince.IsZero() {
		return checking{s.checkVersion}, nil
	}
	// A watch from a version that the server has not reached, as after its storage
	// was restored, is silent. Only a list at that version says so.
	switch _, err := f.serverVersion(f.known.version); {
	case err == nil || errors.Is(err, ErrExpired): // the watch cache may still reach back that far
		return streaming(s), nil
	case isVersionUnavailable(err) || errors.Is(err, ErrInvalid):
		return listing{}, nil
	default:
		return s, f.noteUnreachable(err)
	}
}

// serverVersion returns the version of the shortest possible list.
func (f *feed) serverVersion(version string) (string, error) {
	meta, err := f.source.readPage(f.ctx, f.reader, f.namespace, PageOptions{Limit: 1, ResourceVersion: version}, func(*item) error { return nil })
	return meta.ResourceVersion, err
}

// checking lists at a version that the stream has passed. So it finds only what the
// stream dropped, and skips no event.
type checking struct{ version string }

func (s checking) step(f *feed) (_ state, err error) {
	var next streaming
	switch {
	case f.known.version != f.known.listVersion:
		err = f.listAt(f.known.version)
	case s.version != "":
		err = f.listAt(s.version)
	default:
		// Either nothing changed or the stream is dropping events. Record the server's
		// version, watch briefly, then list at that version.
		next.checkVersion, err = f.serverVersion("")
	}
	if err == nil {
		return next, nil
	}
	if isVersionUnavailable(err) || !mayRetry(http.MethodGet, err) {
		return listing{}, nil
	}
	f.known.checkAt = time.Now().Add(min(f.opts.Relist, maxRetryDelay))
	return resuming{s.version}, f.noteUnreachable(err)
}
