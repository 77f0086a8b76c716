package kube

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"
)

// A store is the part of a Cache that does not depend on T. It is a watch's consumer.
type store struct {
	source   source
	opts     WatchOptions
	onChange func(change) // called once readers can see the change

	ready chan struct{} // closed by the first sync
	ended chan struct{} // closed when run returns

	mu       sync.RWMutex
	started  bool
	incoming map[Key]*entry    // what the watch writes
	entries  map[Key]*entry    // what readers see: nil, and from the first sync on incoming
	changed  chan struct{}     // nil while nobody waits
	outages  map[string]outage // by namespace
	final    outage            // why run returned
}

func newStore(from source, opts WatchOptions) *store {
	s := &store{
		source: from, opts: opts, onChange: func(change) {},
		ready: make(chan struct{}), ended: make(chan struct{}),
		incoming: map[Key]*entry{}, outages: map[string]outage{},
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
	err := s.source.watch(ctx, s.opts, s)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.final = outage{time.Now(), err}
	if earlier := s.oldestOutageLocked(); earlier.err != nil {
		s.final.since = earlier.since
	}
	close(s.ended)
	return err
}

func (s *store) apply(b batch) error {
	s.mu.Lock()
	for _, c := range b.changes {
		c.applyTo(s.incoming)
	}
	visible := s.entries != nil && len(b.changes) > 0
	if visible {
		s.signalLocked()
	}
	s.mu.Unlock()
	if visible {
		for _, c := range b.changes {
			s.onChange(c)
		}
	}
	return nil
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

func (s *store) waitSynced(ctx context.Context) error {
	var err error
	select {
	case <-s.ready:
	case <-s.ended:
		err = s.final.err
	case <-ctx.Done():
		err = errors.Join(context.Cause(ctx), s.err())
	}
	select {
	case <-s.ready:
		return nil
	default:
		return err
	}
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

func (s *store) entry(key Key) *entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key]
}

func (s *store) snapshot() (map[Key]*entry, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changed == nil {
		s.changed = make(chan struct{})
	}
	return maps.Clone(s.entries), s.changed
}
