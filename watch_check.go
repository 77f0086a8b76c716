package kube

import "time"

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
