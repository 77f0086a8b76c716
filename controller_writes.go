package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"
)

// This file tracks the writes of a Reconcile callback, for three reasons.
//
//   - A run must not be given a state that is older than a write. So a write leaves a mark on its
//     object's key until the cache has that write, and a run of a marked key reads from the server.
//   - A key remembers its own writes, so that their events do not end its backoff.
//   - A key whose runs keep changing objects is slowed down; see streak.

const (
	maxLag     = 15 * time.Minute // how late an event can be and still be matched with its write
	unknownLag = 5 * time.Second  // the same, for a write whose effect is unknown
)

// A write is what a request did to one object, as far as the response tells.
type write struct {
	key          Key
	uid, version string // empty if they are unknown
	deletes      bool   // it started or ended a deletion
	gone         bool   // it ended one
	statusOnly   bool
	expected     bool // the last run of the object's key was given the object, or created it
	at           time.Time
}

// A writeID names a write by its object and its version, or by no version for a deletion.
// The zero writeID stands for the last write whose effect is unknown.
type writeID struct{ uid, version string }

// hook returns the hook that notes the writes of one run to the kinds that are watched.
// The run was given its object if exists is true, and nil otherwise.
func (rec *reconciler) hook(key Key, state *keyState, exists bool) requestHook {
	return func(c *Client, r *request, req *http.Request) (*http.Response, error) {
		ref, stores := writtenRef(c, r, req)
		watched := slices.IndexFunc(rec.inputs, func(in input) bool { return in.store.source.kind.is(ref.Kind) })
		if !stores || watched < 0 {
			return c.roundTrip(r, req)
		}
		// If neither the request nor the response names the object, the run's own is the best guess.
		store, target := rec.inputs[watched].store, Key{ref.Namespace, cmp.Or(ref.Name, key.Name)}
		rec.mu.Lock()
		state.writing++
		cached, earlier := orZero(store.entry(target)), rec.marks[target]
		rec.mu.Unlock()

		resp, err := c.roundTrip(r, req)
		writes := readWrites(req.Method, ref, resp, err)
		rec.mu.Lock()
		defer rec.mu.Unlock()
		for _, w := range writes {
			w.key.Name, w.at = cmp.Or(w.key.Name, target.Name), time.Now()
			w.expected = w.key == key && (exists || orZero(resp).StatusCode == http.StatusCreated)
			// A client with another URL may talk to another cluster, so there the UID must agree.
			sameCluster := c.server.String() == store.source.client.server.String() || w.uid == cached.uid || w.uid == ""
			if store == rec.store && sameCluster {
				rec.markLocked(w, earlier)
			}
			unchanged := w.version == cached.version || state.streak.writes[writeID{w.uid, w.version}] != nil
			if w.version == "" || !unchanged {
				rec.noteChangeLocked(key, &state.streak, ByName(ref.Kind, w.key))
			}
			w.uid = cmp.Or(w.uid, cached.uid) // an eviction's response has none
			state.remember(w)
		}
		state.writing--
		if state.writing == 0 {
			for _, e := range state.undecided {
				rec.wakeLocked(e, key)
			}
			state.undecided = nil
		}
		return resp, err
	}
}

// writtenRef returns what a request writes to, and false if it can store nothing.
func writtenRef(c *Client, r *request, req *http.Request) (Ref, bool) {
	if r.method == http.MethodGet || r.method == http.MethodHead {
		return Ref{}, false
	}
	ref, err := r.ref, error(nil)
	if ref == (Ref{}) { // a request of Do has only its URL
		ref, err = ParsePath(strings.TrimPrefix(req.URL.EscapedPath(), c.server.EscapedPath()))
	}
	var body struct {
		DryRun        []string                  // of a deletion
		DeleteOptions struct{ DryRun []string } // of an eviction
		Metadata      struct{ Name string }     // of a new object or a Binding
	}
	if r.method == http.MethodDelete || r.method == http.MethodPost {
		_ = json.Unmarshal(r.body, &body) // for Do there is none
	}
	ref.Name = cmp.Or(ref.Name, body.Metadata.Name)
	if ref.Kind.is(Bindings) {
		ref.Kind, ref.Subresource = Pods, "binding"
	}
	dryRun := req.URL.Query().Has("dryRun") || len(body.DeleteOptions.DryRun) > 0
	if r.method == http.MethodDelete {
		dryRun = len(body.DryRun) > 0 // a body overrides the query: apiserver/pkg/endpoints/handlers/delete.go, all versions
	}
	storesNothing := slices.Contains([]string{"attach", "exec", "portforward", "proxy", "token"}, ref.Subresource)
	return ref, err == nil && !dryRun && !storesNothing
}

// A writeResponse is an object, a Scale, a Status, or the list that DeleteAll gets.
type writeResponse struct {
	Metadata struct {
		Name, UID, ResourceVersion, DeletionTimestamp string
		DeletionGracePeriodSeconds                    int64
		Finalizers                                    []string
	}
	Spec    struct{ Finalizers []string } // of a Namespace
	Details struct{ UID string }          // of a Status
	Items   []writeResponse
}

// readWrites returns what a request did or may have done. It leaves the body for the caller to read.
// No response says whether an object is gone, so readWrites follows the server's rules, which hold in all
// versions: finalizeDelete and ShouldDeleteDuringUpdate in apiserver/pkg/registry/generic/registry/store.go.
func readWrites(method string, ref Ref, resp *http.Response, err error) (writes []write) {
	w := write{key: Key{ref.Namespace, ref.Name}, statusOnly: ref.Subresource == "status"}
	deletesAll := method == http.MethodDelete && ref.Name == "" // that may be refused after it has deleted some objects
	var body []byte
	switch {
	case err == nil && resp.StatusCode/100 == 2:
		body, _ = io.ReadAll(io.LimitReader(resp.Body, maxObjectSize)) // the caller's Read gets the error again
		resp.Body = readCloser{io.MultiReader(bytes.NewReader(body), resp.Body), resp.Body}
	case err == nil && resp.StatusCode < 500 && !deletesAll, wasNotCarriedOut(err):
		return nil // it was refused, or never sent
	}
	var got writeResponse
	_ = json.Unmarshal(body, &got) // it skips a custom resource's fields of another type
	meta := got.Metadata
	if ref.Kind.is(Namespaces) {
		meta.Finalizers = append(meta.Finalizers, got.Spec.Finalizers...)
	}
	terminating, held := meta.DeletionTimestamp != "", meta.DeletionGracePeriodSeconds > 0 || len(meta.Finalizers) > 0
	w.uid = cmp.Or(meta.UID, got.Details.UID)
	switch {
	case !json.Valid(body): // it may have done anything
	case ref.Subresource == "eviction":
		w.deletes = true
	case deletesAll:
		for _, item := range got.Items { // each is as it was before the deletion
			writes = append(writes, write{key: Key{ref.Namespace, item.Metadata.Name}, uid: item.Metadata.UID, deletes: true})
		}
		return writes
	case method == http.MethodDelete && !terminating, terminating && !held:
		w.deletes, w.gone = true, true // even if the response is the object, at its old version
	case ref.Name == "" || meta.Name == ref.Name: // the response is the object, and no Status
		w.key.Name, w.version = meta.Name, meta.ResourceVersion
	}
	return []write{w}
}

type readCloser struct {
	io.Reader
	io.Closer
}

// isIn reports whether the cache entry e is known to be the result of the write. Versions
// are only compared for equality, since they may be opaque, or go back in a restore.
func (w *write) isIn(e *entry) bool {
	if e == nil {
		return w.gone
	}
	return w.version != "" && e.version == w.version && e.uid == w.uid
}

// markLocked makes w the mark of its key. The argument earlier is the mark, or nil, that the key
// had when the request was sent.
func (rec *reconciler) markLocked(w write, earlier *write) {
	if !rec.active || !rec.store.watches(w.key.Namespace) {
		return
	}
	// Some marks have no event to clear them, and periodic relists may be rare or failing.
	if time.Since(rec.expiredAt) > maxLag && rec.store.err() == nil {
		rec.clearMarksLocked("", rec.expiredAt)
		rec.expiredAt = time.Now()
	}
	other := rec.marks[w.key]
	if other != nil && other != earlier {
		w.version, w.gone = "", false // two requests overlapped, and either may be the later
	}
	w.expected = w.expected || orZero(other).expected
	rec.marks[w.key] = &w
	// Keep the mark if the cache lacks the object: a late Added event could still bring an old version.
	if cached := rec.store.entry(w.key); cached != nil && w.isIn(cached) {
		delete(rec.marks, w.key)
	}
}

// unmarkLocked clears the mark of the write that caused an event. Only a list clears the mark of a deletion:
// a Deleted event may be older, since an object that leaves the selector for a while causes one too
// (apiserver/pkg/storage/cacher/cache_watcher.go, all versions).
func (rec *reconciler) unmarkLocked(e *inputEvent) {
	w := rec.marks[e.key]
	if w != nil && e.store == rec.store && w.uid == e.uid() && w.version == e.version {
		delete(rec.marks, e.key)
	}
}

// clearMarksLocked clears the marks that are older than a list. A key runs again if the list differs
// from what the key wrote or was given, since the events for that difference may never come.
func (rec *reconciler) clearMarksLocked(namespace string, listedAt time.Time) {
	for key, w := range rec.marks {
		listed := namespace == "" || key.Namespace == namespace
		if !listed || !w.at.Before(listedAt) {
			continue
		}
		cached, state := rec.store.entry(key), orZero(rec.keys[key])
		differs := w.expected
		if cached != nil {
			differs = !w.isIn(cached)
		}
		awaitsRetry := state.failures > 0 && !state.isRunning()
		if differs && !awaitsRetry {
			rec.enqueueLocked(key)
		}
		if cached == nil && time.Since(w.at) < maxLag {
			w.gone = true // a list cannot see an object that came and went, whose events may still arrive
		} else {
			delete(rec.marks, key)
		}
	}
}

// latest returns the state to give a run: the cache's, or the server's if the key is marked.
// Unlike a get, a list applies the cache's selectors, and needs no other permission.
func (rec *reconciler) latest(key Key) (listed *entry, err error) {
	rec.mu.Lock()
	mark, cached, source := rec.marks[key], rec.store.entry(key), rec.store.source
	current := mark == nil || mark.isIn(cached)
	if mark != nil {
		mark.expected = false // this run will be given a new state, or else be retried
	}
	rec.mu.Unlock()
	if current {
		return cached, nil
	}
	source.name = cmp.Or(source.name, key.Name)
	err = source.pager(key.Namespace, pageQuery{}).read(rec.ctx, func(it *item) (err error) {
		if it.key() == key { // a Resource with a name lists that object instead
			listed, err = source.entryOf(key, it)
		}
		return err
	}, func() bool { listed = nil; return true })
	if err != nil {
		return nil, fmt.Errorf("reading the object after a write: %w", err)
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	// The listed state becomes the mark, so that no later run is given an older state.
	given := orZero(listed)
	rec.markLocked(write{key: key, uid: given.uid, version: given.version, gone: listed == nil, expected: listed != nil, at: time.Now()}, mark)
	return listed, nil
}

// remember notes a write of the run that is under way.
func (s *keyState) remember(w write) {
	id := writeID{w.uid, w.version}
	if w.version == "" && !w.deletes {
		id = writeID{}
	}
	if s.isRunning() {
		w.statusOnly = w.statusOnly && (s.writes[id] == nil || s.writes[id].statusOnly)
		s.writes[id] = &w
	}
}

// isOwn reports whether an event comes from a write that the key remembers.
func (s *keyState) isOwn(e *inputEvent) bool {
	// A write that changes nothing gets the version of the change before it, which may be anyone's.
	if w := s.writes[writeID{e.uid(), e.version}]; w != nil {
		newSpec := e.modifies() && e.now.generation != e.was.generation
		return !w.statusOnly || !newSpec
	}
	if w := s.writes[writeID{}]; w != nil && time.Since(w.at) < unknownLag {
		return true
	}
	// If the object was terminating already, its removal is another writer's change, unless
	// no finalizer or grace period held it.
	w := s.writes[writeID{uid: e.uid()}]
	if w == nil || !w.deletes || e.was == nil {
		return false
	}
	return w.gone || !e.was.deleting || e.was.removing
}

const (
	freeRuns   = 20 // how long a streak gets before its key pauses
	firstPause = 10 * time.Millisecond
	maxPause   = 5 * time.Second
	idleTime   = time.Second // a streak ends if nothing wakes its key for this long after the pause
)

// A streak is a series of runs of one key that each changed a watched object, and so may be a loop.
type streak struct {
	runs     int
	pause    time.Duration // after the last run
	pauseEnd time.Time
	changed  bool               // the run under way has changed a watched object
	writes   map[writeID]*write // of the last successful run, to recognise a write that changed nothing while the cache lags
	// contested is set if another key changes the same object. Each key then finds nothing to do when its own
	// write wakes it, so such a run does not end the streak.
	contested bool
}

// noteChangeLocked notes that a key's run has changed an object, or may have.
func (rec *reconciler) noteChangeLocked(key Key, s *streak, object string) {
	s.changed = true
	if first, known := rec.writers[object]; !known {
		rec.writers[object] = key
		afterFuncWithLock(&rec.mu, idleTime, func() { delete(rec.writers, object) })
	} else if first != key {
		s.contested = true
	}
}

// countRunLocked extends or ends a key's streak. The pause ends early if the next run is due anyway.
func (rec *reconciler) countRunLocked(key Key, s *streak, due time.Duration) {
	switch {
	case s.changed:
		s.runs, s.changed = s.runs+1, false
		if s.runs >= freeRuns && s.pause < maxPause {
			s.pause = min(max(2*s.pause, firstPause), maxPause)
			if s.pause == maxPause {
				rec.log.warn(rec.ctx, "a key is slowed, since it keeps changing a watched object and running again",
					ByName(rec.kind, key), "kind", rec.kind.String(), "object", key.String())
			}
		}
		s.pauseEnd = time.Now().Add(min(s.pause, due))
	case !s.contested:
		*s = streak{}
	}
}
