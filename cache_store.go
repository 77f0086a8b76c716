package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A store is the part of a Cache that does not depend on T. It is a watch's consumer.
type store struct {
	source source
	opts   WatchOptions
	ready  chan struct{} // closed by the first sync
	ended  chan struct{} // closed when run returns, after final is set

	// The user's functions run under these two locks and never under mu, so they
	// may read the cache.
	writing   sync.Mutex // held to change incoming or indexes
	indexes   []indexer
	notifying sync.Mutex // held to call or change listeners
	listeners []*func(batch)

	mu       sync.RWMutex
	started  bool
	incoming map[Key]*entry      // what the watch writes
	entries  map[Key]*entry      // what readers see: nil until the first sync, then incoming
	readable int                 // how many of incoming decode into T
	progress map[string]progress // by namespace
	changed  chan struct{}       // nil while nobody waits
	outages  map[string]outage   // by namespace
	final    outage              // why run returned
}

// progress is how far the watch of one namespace has come.
type progress struct {
	version  string
	listedAt time.Time // when its last list was requested
}

// An indexer computes what changes mean for one index. The store calls commit
// with mu held, so readers see the index and the entries change together.
type indexer func([]change) (commit func())

func newStore(from source, opts WatchOptions) *store {
	s := &store{
		source: from, opts: opts, ready: make(chan struct{}), ended: make(chan struct{}),
		incoming: map[Key]*entry{}, progress: map[string]progress{}, outages: map[string]outage{},
	}
	namespaces := []string{""}
	if from.check() == nil {
		namespaces = from.listNamespaces()
	}
	for _, namespace := range namespaces {
		s.outages[namespace] = outage{time.Now(), errors.New("it has not synced yet")}
	}
	return s
}

func (s *store) run(ctx context.Context) error {
	s.mu.Lock()
	again := s.started
	s.started = true
	s.mu.Unlock()
	if again {
		return errors.New("kube: Run was already called for this Cache")
	}
	err := s.source.errorf("a function that the cache called ended its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = s.source.errorf("panic: %v", p)
			defer panic(p)
		}
		s.end(err)
	}()
	err = s.source.watch(ctx, s.opts, s)
	return err
}

func (s *store) end(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.final = outage{time.Now(), err}
	if earlier := s.oldestOutageLocked(); earlier.err != nil {
		s.final.since = earlier.since
	}
	close(s.ended)
}

func (s *store) apply(b batch) error {
	if visible := s.update(b); visible {
		s.notifying.Lock()
		defer s.notifying.Unlock()
		for _, listener := range s.listeners {
			(*listener)(b)
		}
	}
	return nil
}

// update stores a batch, and reports whether readers can see it yet.
func (s *store) update(b batch) (visible bool) {
	s.writing.Lock()
	defer s.writing.Unlock()
	var commits []func()
	for _, prepare := range s.indexes {
		commits = append(commits, prepare(b.changes))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range b.changes {
		s.changeLocked(c)
	}
	for _, commit := range commits {
		commit()
	}
	s.progress[b.namespace] = progress{b.version, cmp.Or(b.listedAt, s.progress[b.namespace].listedAt)}
	if s.entries != nil && len(b.changes) > 0 {
		s.signalLocked()
	}
	return s.entries != nil
}

func (s *store) changeLocked(c change) {
	if c.was.readable() {
		s.readable--
	}
	if c.now.readable() {
		s.readable++
	}
	c.applyTo(s.incoming)
}

func (s *store) synced() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = s.incoming
	s.signalLocked()
	close(s.ready)
	return nil
}

func (s *store) setOutage(namespace string, o outage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outages[namespace] = o
}

func (s *store) signalLocked() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// listen has the watch's goroutine call listener with each batch after the first
// sync, once readers can see the batch. No call is under way when stop returns.
func (s *store) listen(listener func(batch)) (stop func()) {
	s.notifying.Lock()
	defer s.notifying.Unlock()
	s.listeners = append(s.listeners, &listener)
	return func() {
		s.notifying.Lock()
		defer s.notifying.Unlock()
		s.listeners = slices.DeleteFunc(s.listeners, func(l *func(batch)) bool { return l == &listener })
	}
}

func (s *store) waitSynced(ctx context.Context) error {
	err := s.source.check()
	if err != nil {
		return err
	}
	select {
	case <-s.ready:
	case <-s.ended:
		err = s.final.err
	case <-ctx.Done():
		err = errors.Join(context.Cause(ctx), s.err())
	case <-s.source.client.transport.ctx.Done():
		err = fmt.Errorf("kube: %w", errClosed)
	}
	select {
	case <-s.ready:
		return nil
	default:
		return err
	}
}

// endErr returns the error of run, or nil if run has not returned.
func (s *store) endErr() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.final.err
}

func (s *store) err() error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	o := s.final
	if o.err == nil {
		o = s.oldestOutageLocked()
	}
	if o.err == nil {
		return nil
	}
	return &StaleError{o.since, o.err}
}

func (s *store) oldestOutageLocked() (oldest outage) {
	for _, o := range s.outages {
		if o.err != nil && (oldest.err == nil || o.since.Before(oldest.since)) {
			oldest = o
		}
	}
	return oldest
}

// watches reports whether the cache covers a namespace.
func (s *store) watches(namespace string) bool {
	namespaces := s.source.listNamespaces()
	return namespaces[0] == "" || slices.Contains(namespaces, namespace)
}

func (s *store) len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.entries == nil {
		return 0
	}
	return s.readable
}

func (s *store) entry(key Key) *entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key]
}

// snapshot returns the sorted keys and their entries.
func (s *store) snapshot() (keys []Key, entries []*entry, changed <-chan struct{}) {
	s.mu.Lock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	all, changed := maps.Clone(s.entries), s.changed
	s.mu.Unlock() // sorting takes longer than copying, so readers do not wait for it
	keys = slices.AppendSeq(make([]Key, 0, len(all)), maps.Keys(all))
	slices.SortFunc(keys, compareKeys)
	return keys, entriesOf(all, keys), changed
}

func entriesOf(all map[Key]*entry, keys []Key) []*entry {
	entries := make([]*entry, len(keys))
	for i, key := range keys {
		entries[i] = all[key]
	}
	return entries
}
