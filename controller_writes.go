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

// This file follows the writes of a Reconcile callback, for two reasons. A write marks
// its key until the cache shows that write, and a run of a marked key reads its object from
// the server. A run also remembers the effects of its writes, so that their events do not
// end the backoff if the run fails.

// A write is what a request did to one object, as far as the response tells.
type write struct {
	Ref                 // without a Name if it may have deleted any object of the namespace
	uid, version string // empty if the response does not tell them
	deletes      bool   // it asked for a deletion or an eviction
	gracePeriod  *int64 // if the deletion names one
	gone         bool   // the server has removed the object
	done         bool   // if false, the response was lost or was a 5xx
}

func (w write) key() Key { return Key{w.Namespace, w.Name} }

// hook returns the hook that notes the writes of one run to the kinds that are watched.
func (rec *reconciler) hook(key Key, state *keyState) requestHook {
	uids := map[Ref]string{} // of the objects that this run has written; rec.mu guards it
	return func(c *Client, r *request, req *http.Request) (*http.Response, error) {
		asked, ok := parseWrite(c, req)
		watched := slices.IndexFunc(rec.inputs, func(in input) bool { return in.store.source.kind.is(asked.Kind) })
		if !ok || watched < 0 {
			return c.roundTrip(r, req)
		}
		store, target := rec.inputs[watched].store, Key{asked.Namespace, cmp.Or(asked.Name, key.Name)}
		rec.mu.Lock()
		state.writing++
		cached, earlier := store.entry(target), rec.marks[target]
		rec.mu.Unlock()

		resp, err := c.roundTrip(r, req)
		writes, body := readWrites(asked, resp, err)
		rec.mu.Lock()
		defer rec.mu.Unlock()
		for _, w := range writes {
			if !w.deletes {
				w.Name = cmp.Or(w.Name, key.Name) // a guess, if neither request nor response names the new object
			}
			// A client with another URL may talk to another cluster, so there the UID must agree.
			sameCluster := c.server.String() == store.source.client.server.String() || cached != nil && cached.uid == w.uid
			if store == rec.store && sameCluster {
				rec.markLocked(w, body, cached, earlier, w.key() == key)
			}
			object := Ref{store.source.kind, w.Namespace, w.Name, ""}
			w.uid = cmp.Or(w.uid, uids[object], orZero(cached).uid) // an eviction's response has none
			uids[object] = w.uid
			state.remember(w)
		}
		state.writing--
		if state.writing == 0 {
			rec.decideLocked(key, state)
		}
		return resp, err
	}
}

// parseWrite returns false if the request can store nothing.
func parseWrite(c *Client, req *http.Request) (write, bool) {
	if !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, req.Method) {
		return write{}, false
	}
	ref, err := ParsePath(strings.TrimPrefix(req.URL.EscapedPath(), c.server.EscapedPath()))
	if err != nil || slices.Contains([]string{"attach", "exec", "portforward", "proxy", "token"}, ref.Subresource) {
		return write{}, false
	}
	type options struct {
		DryRun             []string
		GracePeriodSeconds *int64
	}
	var body struct {
		options                             // of a deletion
		DeleteOptions options               // of an eviction
		Metadata      struct{ Name string } // of a new object or a Binding
	}
	w, dryRun := write{Ref: ref, deletes: req.Method == http.MethodDelete}, req.URL.Query().Has("dryRun")
	switch {
	case req.Method == http.MethodPut || req.Method == http.MethodPatch || !decodeBody(req, &body):
	case w.deletes: // with a body, a deletion ignores its query
		w.gracePeriod, dryRun = body.GracePeriodSeconds, len(body.DryRun) > 0
	case ref.Subresource == "eviction":
		w.deletes, w.gracePeriod = true, body.DeleteOptions.GracePeriodSeconds
		dryRun = dryRun || len(body.DeleteOptions.DryRun) > 0
	case ref.Kind.is(Bindings):
		w.Ref = Ref{Pods, ref.Namespace, body.Metadata.Name, "binding"}
	default:
		w.Name = cmp.Or(ref.Name, body.Metadata.Name)
	}
	return w, !dryRun
}

// decodeBody decodes a copy of the request's body, and reports whether it could.
func decodeBody(req *http.Request, into any) bool {
	if req.GetBody == nil {
		return false
	}
	body, err := req.GetBody()
	if err != nil {
		return false
	}
	defer drain(body)
	return json.NewDecoder(body).Decode(into) == nil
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

// readWrites returns what a request did or may have done, and the body of its response.
func readWrites(w write, resp *http.Response, err error) (writes []write, body []byte) {
	deletesAll := w.deletes && w.Name == "" // that may be refused after it has deleted some objects
	switch {
	case err == nil && resp.StatusCode/100 == 2:
		body = peekBody(resp)
	case err == nil && resp.StatusCode < 500 && !deletesAll, err != nil && wasNotCarriedOut(err):
		return nil, nil
	}
	var got writeResponse
	_ = json.Unmarshal(body, &got) // it skips a custom resource's fields of another type
	meta := got.Metadata
	w.done, w.uid = json.Valid(body), cmp.Or(meta.UID, got.Details.UID)
	kept := meta.DeletionGracePeriodSeconds > 0 || len(meta.Finalizers) > 0 || w.Kind.is(Namespaces) && len(got.Spec.Finalizers) > 0
	switch {
	case !w.done || w.Subresource == "eviction":
	case deletesAll:
		for _, item := range got.Items { // each is as it was before the deletion
			w.Name, w.uid = item.Metadata.Name, item.Metadata.UID
			writes = append(writes, w)
		}
		return writes, body
	case meta.DeletionTimestamp == "" && w.deletes, meta.DeletionTimestamp != "" && !kept:
		w.gone = true // even if the response is the object, at its old version
	case meta.Name == cmp.Or(w.Name, meta.Name):
		w.Name, w.version = meta.Name, meta.ResourceVersion
	}
	return []write{w}, body
}

// peekBody reads a response's body, and leaves the same bytes for the caller to read.
func peekBody(resp *http.Response) []byte {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxObjectSize)) // the caller's Read gets the error again
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), resp.Body), resp.Body}
	return body
}

// A mark says that the cache may be behind what the callback has written or was shown.
// Versions are only compared for equality, since they may be opaque, or go back in a restore.
type mark struct {
	at           time.Time
	uid, version string // the state whose event drops the mark, if that is known
	absent       bool   // the cache is right if it has no object, or a successor of uid
	own          bool   // the key's own run made the mark
}

// allows reports whether a run may be shown what the cache has.
func (m *mark) allows(cached *entry) bool {
	return m == nil || m.absent && (cached == nil || m.uid != "" && cached.uid != m.uid)
}

// markLocked marks the key of a write, unless the cache shows the write already. Before
// the request was sent, the cache had before, and the key had the mark earlier.
func (rec *reconciler) markLocked(w write, body []byte, before *entry, earlier *mark, own bool) {
	key, source := w.key(), rec.store.source
	if !rec.active || !rec.store.watches(key.Namespace) {
		return
	}
	rec.expireMarksLocked()
	m, now := &mark{at: time.Now(), own: own}, rec.store.entry(key)
	isObject := func(e *entry) bool { return e != nil && e.uid == w.uid }
	isWritten := func(e *entry) bool { return isObject(e) && w.version != "" && e.version == w.version }
	switch other := rec.marks[key]; {
	case other != nil && other != earlier: // two requests overlapped, and either may be the later
		m.own = own || other.own
	case isWritten(before) && w.Subresource != "scale" && !source.isSame(before, body): // restored storage uses versions again
	case isWritten(before), isWritten(now):
		delete(rec.marks, key)
		return
	case w.version != "":
		m.uid, m.version = w.uid, w.version
	case (w.gone || w.deletes) && (isObject(before) || isObject(now)):
		m.uid, m.absent = w.uid, true
	default:
		m.absent = w.gone
	}
	rec.marks[key] = m
}

func (s source) isSame(e *entry, object []byte) bool {
	p := s.pruner()
	return p.readObject(object) == nil && e.sameAs(newEntry(&p.item))
}

// unmarkLocked drops the mark that waits for an event.
func (rec *reconciler) unmarkLocked(e *inputEvent) {
	m := rec.marks[e.key]
	if m != nil && e.store == rec.store && m.version != "" && m.version == e.version && m.uid == e.uid() {
		delete(rec.marks, e.key)
	}
}

// dropMarksLocked drops the marks that are older than a list. If the cache never showed
// a write, a restore may have lost it, so its key runs again. A key that waits for a retry
// will run anyway, and the callback need not hear of an object that it was never shown.
func (rec *reconciler) dropMarksLocked(namespace string, listedAt time.Time) {
	for key, m := range rec.marks {
		if !m.at.Before(listedAt) || namespace != "" && key.Namespace != namespace {
			continue
		}
		delete(rec.marks, key)
		cached, state := rec.store.entry(key), orZero(rec.keys[key])
		if !m.allows(cached) && (cached != nil || m.own) && (state.failures == 0 || state.running) {
			rec.enqueueLocked(key)
		}
	}
}

// maxLag is how late an event can be and still be matched with its write.
const maxLag = 15 * time.Minute

// expireMarksLocked bounds the marks of a cache that never relists. A write to an object
// that is not selected has no event, so nothing else would drop its mark.
func (rec *reconciler) expireMarksLocked() {
	if rec.store.opts.Relist < 0 && time.Since(rec.expiredAt) > maxLag && rec.store.err() == nil {
		rec.dropMarksLocked("", rec.expiredAt)
		rec.expiredAt = time.Now()
	}
}

// latest returns the state to show a run: the cache's, or the server's if the key is marked.
// That state becomes the mark, so that no later run is shown an older one.
func (rec *reconciler) latest(key Key) (*entry, error) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	for {
		all := Key{Namespace: key.Namespace}
		m, allMark, cached := rec.marks[key], rec.marks[all], rec.store.entry(key)
		if m.allows(cached) && allMark == nil {
			return cached, nil
		}
		listed, err := rec.listUnlocked(key)
		if err != nil {
			return nil, fmt.Errorf("reading the object after a write: %w", err)
		}
		if rec.marks[key] != m || rec.marks[all] != allMark { // the cache has caught up, or another run has written
			continue
		}
		rec.marks[key] = &mark{time.Now(), orZero(listed).uid, orZero(listed).version, listed == nil, true}
		if listed != nil && rec.store.entry(key).sameAs(listed) {
			delete(rec.marks, key)
		}
		return listed, nil
	}
}

// listUnlocked releases mu while it lists one object. Unlike a get, a list applies the
// cache's selectors, and needs no permission that the cache lacks.
func (rec *reconciler) listUnlocked(key Key) (listed *entry, err error) {
	rec.mu.Unlock()
	defer rec.mu.Lock()
	source := rec.store.source
	source.name = cmp.Or(source.name, key.Name)
	err = source.pager(key.Namespace, pageQuery{}).read(rec.ctx, func(it *item) (err error) {
		if it.key() == key { // some aggregated servers ignore field selectors
			listed, err = source.entryOf(key, it)
		}
		return err
	}, func() bool { listed = nil; return true })
	return listed, err
}

// An effect is one change that a write makes to one object. It is named by the version
// that it gives the object or, if the response has none, by one of the steps below.
type effect struct {
	key       Key
	uid, name string
}

const (
	startsDeletion = "starts the deletion"
	endsDeletion   = "ends the deletion"
	modifies       = "modifies" // a binding sets the node, and an eviction first sets a condition
)

func setsGracePeriod(seconds int64) string { return fmt.Sprint("grace period ", seconds) }
func setsStatus(version string) string     { return "status " + version }

// remember notes the effects of a write by the run that is under way.
func (s *keyState) remember(w write) {
	add := func(name string, applies bool) {
		if applies && w.done && s.running {
			s.effects[effect{w.key(), w.uid, name}] = time.Now()
		}
	}
	add(w.version, w.version != "" && w.Subresource != "status")
	add(setsStatus(w.version), w.version != "" && w.Subresource == "status")
	add(modifies, w.Subresource == "binding" || w.Subresource == "eviction")
	add(startsDeletion, w.deletes)
	add(setsGracePeriod(orZero(w.gracePeriod)), w.gracePeriod != nil)
	add(endsDeletion, w.gone)
}

// isOwn reports whether an event is the effect of a write that the key remembers.
func (s *keyState) isOwn(e *inputEvent) bool {
	uid, step := e.uid(), ""
	has := func(name string) bool { return !s.effects[effect{e.key, uid, name}].IsZero() }
	// A write that changes nothing gets the version of the change before it, which may be anyone's.
	own := has(e.version) || has(setsStatus(e.version)) && (!e.modifies() || e.now.generation == e.was.generation)
	switch {
	case e.was == nil:
	case !e.was.deleting && (e.now == nil || e.now.deleting):
		step = startsDeletion
	case e.now == nil:
		step = endsDeletion
	case e.now.gracePeriod != e.was.gracePeriod:
		step = setsGracePeriod(int64(e.now.gracePeriod))
	case !own && !e.now.deleting && has(modifies):
		// Take the first such event. If that is someone else's, the write's own event wakes the key.
		delete(s.effects, effect{e.key, uid, modifies})
		s.effects[effect{e.key, uid, e.version}] = time.Now()
		return true
	}
	if has(step) && e.now != nil && e.now.removing {
		s.effects[effect{e.key, uid, endsDeletion}] = time.Now()
	}
	return own || has(step)
}
