package kube

import (
	"errors"
	"net/http"
	"time"
)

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
		if f.health.failedStarts++; f.health.failedStarts < failureLimit(err) {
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
