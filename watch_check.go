package kube

import (
	"context"
	"errors"
	"maps"
	"time"
)

const (
	minEarlyCheck   = 5 * time.Second // after connecting, if the stream may have begun with a gap
	maxEarlyCheck   = 30 * time.Second
	checkRetryDelay = 30 * time.Second // after the first check whose list failed; it doubles up to Relist
	catchUpSilence  = 5 * time.Second  // a stream that is silent this long has sent all that it has
	maxCatchUp      = 30 * time.Second // if versions have no order
)

// A check is the periodic relist. It finds changes that the streams have missed, by comparing a list
// with the known state. First a goroutine reads the list, so that no event waits. The list may be ahead
// of the stream, so the check is then "catching up", until the stream has reached the list's version
// or fallen silent. Any difference that is left was missed.
type check struct {
	from   string              // the version that was known at the start
	events map[Key]streamEvent // each key's latest event while the list was being read
	cancel context.CancelFunc

	interrupted bool // a stream has broken since the start, so storage may have been restored

	// The goroutine owns list and err until it closes listed.
	listed chan time.Time
	list   *snapshot
	err    error

	catchingUpSince time.Time // zero while the list is being read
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
		return elapsed(time.Until(f.checkAt))
	case f.check.isCatchingUp():
		return time.After(catchUpSilence)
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
	default: // this is not an outage, since the stream goes on
		f.postponeCheck()
		f.warn("watch cannot check for missed changes", c.err)
	}
	return nil
}

func (f *feed) startCheck() {
	f.cancelCheck()
	ctx, cancel := context.WithCancel(f.ctx)
	c := &check{from: f.known.version, events: map[Key]streamEvent{}, cancel: cancel, listed: make(chan time.Time)}
	c.list = f.newSnapshot(maps.Clone(f.known.entries))
	c.err, f.check = errors.New("kube: a filter ended its goroutine"), c
	go func() {
		defer close(c.listed)
		defer forwardPanic(f.tell)
		defer cancel()
		c.err = c.list.read(ctx)
	}()
}

// postponeCheck ends a check whose list has failed, and plans another.
func (f *feed) postponeCheck() {
	f.notePaging(f.check.list, f.check.err)
	f.health.failedChecks++
	f.checkWithin(backoff(min(f.opts.Relist, checkRetryDelay), f.opts.Relist, f.health.failedChecks, f.check.err))
	f.holdOff(retryAfter(f.check.err))
	f.check = nil
}

// cancelCheck cancels the check that is under way, and the one that is planned.
func (f *feed) cancelCheck() {
	if f.check != nil {
		f.check.cancel()
		<-f.check.listed
	}
	f.check, f.checkAt = nil, time.Now().Add(forever)
}

func (f *feed) startCatchingUp() error {
	c, target := f.check, f.check.list.version
	f.notePaging(c.list, nil)
	c.catchingUpSince, c.ordered = time.Now(), isDecimal(c.from) && isDecimal(target)
	for _, e := range c.events {
		c.takeIn(e)
	}
	same := len(difference(f.known.entries, c.list.entries)) == 0
	switch {
	case isOlder(target, c.from) && (!same || f.verifyVersion(c.from) != nil): // a replica that lags does no harm
		return errWentBack
	case same && c.ordered, c.hasCaughtUp(f.known.version):
		return f.finishCheck()
	}
	return nil
}

// takeIn applies an event to the list, unless the list has that change or a later one.
func (c *check) takeIn(e streamEvent) {
	switch {
	case e.key.Name == "": // a bookmark
	case !c.isCatchingUp():
		c.events[e.key] = e
	case !c.ordered, isOlder(c.list.version, e.version), c.list.entries[e.key].sameAs(e.was):
		e.applyTo(c.list.entries)
	}
}

// hasCaughtUp reports whether a stream at this version has reached the list. If versions
// have no order, no event may ever show that, so the wait has a limit.
func (c *check) hasCaughtUp(version string) bool {
	if c.ordered {
		return !isOlder(version, c.list.version)
	}
	return version == c.list.version || time.Since(c.catchingUpSince) >= maxCatchUp
}

// finishCheck sends the changes that the streams have missed. After such changes, it returns
// an error to end the stream, so that the next stream starts from the list's version. If nothing was
// missed, the stream goes on, and so still brings the objects that came and went before the list.
// An interrupted check sends no changes, since its list may be from before a restore. It asks for a relist.
func (f *feed) finishCheck() (err error) {
	c, version := f.check, f.known.version
	f.check = nil
	if len(difference(f.known.entries, c.list.entries)) > 0 {
		if c.interrupted {
			return errInDoubt
		}
		err = errPlanned
		streamStoodStill := !c.ordered && version == c.from
		if isOlder(version, c.list.version) || streamStoodStill {
			version = c.list.version
		}
	}
	f.adopt(c.list, version)
	return err
}
