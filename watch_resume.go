package kube

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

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
	case errors.Is(err, errNoResponse) && !isPermanent(err) && f.streams.headers != headersLost:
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
	if f.streams.empty++; worked {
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
	if f.streams.brief++; !end.brief || end.routine {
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
