package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// holdTimeout ends a hold whose event has not come. By default a relist comes sooner.
	holdTimeout = 15 * time.Minute
	// blindHoldTimeout ends a hold for a write that the cache cannot recognize.
	blindHoldTimeout = 5 * time.Second
	// A key remembers this many writes of its failed runs, and forgets those that are
	// this much older than the latest, since their events have come.
	maxOwnWrites   = 1000
	maxOwnWriteAge = time.Minute
)

// A hold keeps a key from running while the cache is behind a write of the callback.
// The reconciler's mu guards it.
type hold struct {
	*write
	timer   *time.Timer
	wasDown bool // the cache was not live when the timer last fired
}

// A cause is the watch event that wakes a key. It is zero for anything else.
type cause struct {
	kind    Kind
	change  change
	version string
}

func (s *keyState) isOwn(c cause) bool {
	return slices.ContainsFunc(s.writes, func(w *write) bool { return w.kind.is(c.kind) && w.claim(c.change, c.version) })
}

// hook returns the hook that notes the writes of one run to the kinds that are watched.
func (rec *reconciler) hook(key Key, state *keyState) requestHook {
	return func(a hookedAttempt) (resp *http.Response, err error) {
		to, ok := parseWrite(a)
		if !ok || !slices.ContainsFunc(rec.inputs, func(in input) bool { return in.store.source.kind.is(to.Kind) }) {
			return a.send()
		}
		rec.mu.Lock()
		state.writing++
		rec.mu.Unlock()
		var writes []*write
		defer func() { rec.noteWrites(key, state, writes) }()
		resp, writes, err = rec.store.sendWrite(a, to, key.Name)
		return resp, err
	}
}

func (rec *reconciler) noteWrites(key Key, state *keyState, writes []*write) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	for _, w := range writes {
		if rec.active && rec.store.mayHave(w) {
			rec.holdLocked(w)
		}
	}
	state.writing--
	if state.running {
		state.writes = append(state.writes, writes...)
		for len(state.writes) > maxOwnWrites || len(state.writes) > 0 && time.Since(state.writes[0].at) > maxOwnWriteAge {
			state.writes[0], state.writes = nil, state.writes[1:]
		}
		rec.decideLocked(key, state)
	}
}

// decideLocked goes through the events that came while a write had no answer yet.
func (rec *reconciler) decideLocked(key Key, state *keyState) {
	undecided := state.undecided
	state.undecided = nil
	for _, c := range undecided {
		rec.wakeLocked(key, c)
	}
}

func (rec *reconciler) holdLocked(w *write) {
	h, timeout := &hold{write: w}, blindHoldTimeout
	if rec.store.isTraceable(w) {
		timeout = holdTimeout
	}
	h.timer = time.AfterFunc(timeout, func() { rec.expire(h) })
	rec.holds[w.key] = append(rec.holds[w.key], h)
	rec.releaseLocked(w.key, func(old *hold) bool { return w.replaces(old.write) })
}

// expire ends a hold, but not before the cache has been live for a while.
func (rec *reconciler) expire(h *hold) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if !slices.Contains(rec.holds[h.key], h) {
		return
	}
	if down := rec.store.err() != nil; down || h.wasDown {
		h.wasDown = down
		h.timer.Reset(blindHoldTimeout)
		return
	}
	rec.releaseLocked(h.key, func(other *hold) bool { return other == h })
}

// releaseLocked ends those of the key's holds that the cache has passed, and those for
// which also, if given, returns true. It returns the key's state, and whether that is
// older than a write. If not, it queues the run that was held.
func (rec *reconciler) releaseLocked(key Key, also func(*hold) bool) (_ *entry, behind bool) {
	now := rec.store.view(key)
	rec.holds[key] = slices.DeleteFunc(rec.holds[key], func(h *hold) bool {
		lag := h.lag(now)
		if lag == lagNone || also != nil && also(h) {
			h.timer.Stop()
			return true
		}
		behind = behind || lag == lagBehind
		return false
	})
	if len(rec.holds[key]) == 0 {
		delete(rec.holds, key)
	}
	if state := rec.keys[key]; state != nil && state.held && !behind {
		rec.enqueueLocked(key)
	}
	return now.entry, behind
}

// catchUp ends the holds that a batch of the reconciled cache has passed.
func (rec *reconciler) catchUp(b batch) {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	if len(b.changes) == 1 && b.listedAt.IsZero() {
		rec.releaseLocked(b.changes[0].key, nil)
		return
	}
	for key := range rec.holds { // a list, a bookmark or a filtered event may be about any key
		rec.releaseLocked(key, nil)
	}
}

// A writeRequest is what an attempt asks the server to store.
type writeRequest struct {
	Ref
	gracePeriod *int64 // of a deletion, if it names one
}

// parseWrite returns false if the attempt can store nothing.
func parseWrite(a hookedAttempt) (writeRequest, bool) {
	if !slices.Contains([]string{http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}, a.req.Method) {
		return writeRequest{}, false
	}
	ref, err := ParsePath(a.path)
	if err != nil || slices.Contains([]string{"attach", "exec", "portforward", "proxy", "token"}, ref.Subresource) {
		return writeRequest{}, false
	}
	var body struct {
		deleteOptions                       // of a deletion
		DeleteOptions deleteOptions         // of an eviction
		Metadata      struct{ Name string } // of a binding
	}
	dryRun := a.req.URL.Query().Has("dryRun")
	switch {
	case a.req.Method == http.MethodDelete && decodeBody(a.req, &body): // with a body, a deletion ignores its query
		return writeRequest{ref, body.GracePeriodSeconds}, len(body.DryRun) == 0
	case ref.Subresource == "eviction" && decodeBody(a.req, &body):
		return writeRequest{ref, body.DeleteOptions.GracePeriodSeconds}, !dryRun && len(body.DeleteOptions.DryRun) == 0
	case ref.Kind.is(Bindings) && decodeBody(a.req, &body):
		ref = Ref{Pods, ref.Namespace, body.Metadata.Name, "binding"}
	}
	return writeRequest{Ref: ref}, !dryRun
}

type deleteOptions struct {
	DryRun             []string
	GracePeriodSeconds *int64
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

// sendWrite sends an attempt, and returns what it did or may have done. If a write to
// a collection gets no answer, it is taken to be about likelyName.
func (s *store) sendWrite(a hookedAttempt, to writeRequest, likelyName string) (resp *http.Response, writes []*write, err error) {
	w := write{
		server: a.client.server.String(), kind: to.Kind, key: Key{to.Namespace, cmp.Or(to.Name, likelyName)},
		statusOnly: to.Subresource == "status", gracePeriod: to.gracePeriod,
	}
	if to.Name != "" && s.mayHave(&w) {
		w.before = s.entry(w.key)
	} else if to.Name == "" {
		w.reached = s.view(w.key).progress
	}
	resp, err = a.send()
	switch {
	case err == nil && resp.StatusCode/100 == 2:
		writes = s.readWrites(w, a.req.Method, to.Ref, peekBody(resp))
	case err == nil && resp.StatusCode >= 500, err != nil && !mayRetry(a.req.Method, err):
		writes = []*write{&w} // it may have been carried out
	}
	for _, w := range writes {
		w.at = time.Now()
	}
	return resp, writes, err
}

// peekBody reads a response's body, and leaves the same bytes and the same error
// for the caller to read.
func peekBody(resp *http.Response) []byte {
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxObjectSize))
	var rest io.Reader = resp.Body
	if err != nil {
		rest = failedReader{err}
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(body), rest), resp.Body}
	return body
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// A writeAnswer is an object, a Scale, a Status, or the list that DeleteAll gets.
type writeAnswer struct {
	Metadata struct {
		Name, UID, ResourceVersion, DeletionTimestamp string
		DeletionGracePeriodSeconds                    int64
		Finalizers                                    []string
	}
	Spec    struct{ Finalizers []string } // of a Namespace
	Details struct{ UID string }          // of a Status
	Items   []writeAnswer
}

// readWrites completes w from a successful answer. It may give several writes, or none.
func (s *store) readWrites(w write, method string, ref Ref, body []byte) (writes []*write) {
	var answer writeAnswer
	_ = json.Unmarshal(body, &answer) // it skips a custom resource's fields of another type
	meta, deletes := answer.Metadata, method == http.MethodDelete
	if w.before != nil {
		w.uid = w.before.uid
	}
	switch {
	case !json.Valid(body):
	case deletes && ref.Name == "":
		for _, item := range answer.Items {
			one := w
			one.effect, one.key.Name, one.uid = effectDeleting, item.Metadata.Name, item.Metadata.UID
			writes = append(writes, &one)
		}
		return writes
	case deletes && meta.DeletionTimestamp == "" || answer.endsDeletion(ref.Kind):
		w.effect, w.uid = effectDeleted, cmp.Or(meta.UID, answer.Details.UID, w.uid)
	case ref.Subresource == "eviction":
		w.effect, w.alsoModifies = effectDeleting, true // it sets a condition first
	case ref.Subresource == "binding":
		w.alsoModifies = true
	case meta.ResourceVersion != "" && meta.Name == cmp.Or(ref.Name, meta.Name):
		w.effect, w.key.Name, w.uid, w.version = effectStored, meta.Name, meta.UID, meta.ResourceVersion
		w.selected = ref.Kind.is(s.source.kind) && ref.Subresource != "scale" && s.serverSelects(body)
	}
	return []*write{&w}
}

// endsDeletion reports whether nothing keeps the object any more. The server has then
// removed it, though it answers with the object at its old version.
func (a writeAnswer) endsDeletion(kind Kind) bool {
	meta := a.Metadata
	return meta.DeletionTimestamp != "" && meta.DeletionGracePeriodSeconds == 0 && len(meta.Finalizers) == 0 &&
		(!kind.is(Namespaces) || len(a.Spec.Finalizers) == 0)
}

// A write is what a request did to one object, as far as its answer tells. It lets
// the writer recognize the change in a cache, and know whether the cache is behind.
type write struct {
	server      string // the URL of the client that made it
	kind        Kind
	key         Key
	effect      writeEffect
	uid         string    // empty if neither the answer nor the cache tells it
	version     string    // of a stored object
	selected    bool      // the answer has the whole stored object, and the cache's watch selects it
	statusOnly  bool      // the write cannot have changed the generation
	gracePeriod *int64    // of a deletion, if it names one
	before      *entry    // what the cache had when the request was sent
	reached     progress  // for a creation, how far the watch had come by then
	at          time.Time // when the answer came
	seen        bool      // the cache has had the object with that uid
	// alsoModifies says that the write causes an event whose version the answer does not name.
	alsoModifies bool
}

type writeEffect int

const (
	effectUnknown  writeEffect = iota // the answer was lost, or says too little
	effectStored                      // the object is at that version
	effectDeleting                    // the object is gone, or its deletion has started
	effectDeleted                     // the object is gone
)

// isBlind reports whether the answer says too little to tell when a cache has passed the write.
func (w *write) isBlind() bool {
	return w.effect == effectUnknown || w.effect == effectDeleting && w.uid == ""
}

// claim reports whether the change in a watch event with that version is the write's.
// If so, it notes in the write what the event adds to the answer.
func (w *write) claim(c change, version string) bool {
	switch {
	case c.key != w.key:
		return false
	case w.effect == effectStored:
		// A write that changed nothing has the version of the write before it.
		return version == w.version && (!w.statusOnly || !c.modifies() || c.now.generation == c.was.generation)
	case c.was == nil:
		return false
	}
	// Without a UID, the write is taken to be about the first object that changes, and no later one of that name.
	w.uid = cmp.Or(w.uid, c.was.uid)
	switch {
	case c.was.uid != w.uid:
		return false
	case w.alsoModifies && c.now != nil && !c.now.deleting:
		// Take the first such event. If that is someone else's, then the write's own event wakes the key instead.
		w.version = cmp.Or(w.version, version)
		return version == w.version
	}
	return w.effect != effectUnknown && w.claimDeletion(c)
}

// claimDeletion takes the events that start a deletion or shorten it. The event that ends
// it is someone else's, unless nothing kept the object.
func (w *write) claimDeletion(c change) bool {
	starts := !c.was.deleting && (c.now == nil || c.now.deleting)
	shortens := c.now != nil && w.shortens(c.was) && !w.shortens(c.now)
	if !starts && !shortens {
		return c.now == nil && w.effect == effectDeleted
	}
	if c.now != nil && c.now.removing {
		w.effect = effectDeleted
	}
	return true
}

// shortens reports whether the write asks for a shorter grace period than e has.
func (w *write) shortens(e *entry) bool {
	return w.gracePeriod != nil && *w.gracePeriod < int64(e.gracePeriod)
}

// evictsAgain reports whether the write evicts a pod that was terminating already. That
// adds a condition unless the pod has it, and the answer does not say which it was.
func (w *write) evictsAgain() bool {
	return w.alsoModifies && w.effect == effectDeleting && w.before != nil && w.before.deleting && !w.shortens(w.before)
}

// replaces reports whether waiting for w leaves no reason to wait for an earlier write.
func (w *write) replaces(earlier *write) bool {
	if w.effect != effectStored || earlier == w {
		return false
	}
	order, ordered := compareVersions(w.version, earlier.version)
	return earlier.isBlind() || ordered && order >= 0 && !earlier.selected
}

// A lag says how a cache stands to a write.
type lag int

const (
	lagNone    lag = iota // the cache has passed the write
	lagBehind             // the cache shows an older state
	lagPending            // the cache is right to show nothing, but an older state may still arrive
)

// A view is what a store has for one key at one moment.
type view struct {
	entry *entry
	progress
}

func (s *store) view(key Key) view {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return view{s.entries[key], cmp.Or(s.progress[""], s.progress[key.Namespace])}
}

// lag compares a view with the write, and notes in the write what it has seen.
func (w *write) lag(v view) lag {
	switch {
	case v.listedAt.After(w.at): // this holds even if storage was restored and the write is lost
		return lagNone
	case w.isBlind():
		return lagBehind
	case w.effect == effectStored:
		return w.lagOfVersion(v)
	}
	return w.lagOfDeletion(v.entry)
}

func (w *write) lagOfVersion(v view) lag {
	e, reached := v.entry, v.version
	order, ordered := compareVersions(reached, w.version)
	matches := func(e *entry) bool { return e != nil && e.version == w.version }
	switch {
	// The versions went back: storage was restored, and the watch has yet to notice.
	case e != nil && e == w.before && isOlder(w.version, e.version), v.progress == w.reached && isOlder(w.version, reached):
		return lagBehind
	case ordered && order >= 0, reached == w.version, matches(e), matches(w.before):
		return lagNone
	case e == nil && !w.selected:
		return lagPending
	}
	return lagBehind
}

func (w *write) lagOfDeletion(e *entry) lag {
	is := func(e *entry, uid string) bool { return e != nil && e.uid == uid }
	w.seen = w.seen || is(e, w.uid) || is(w.before, w.uid)
	switch {
	case is(e, w.uid) && w.effect == effectDeleting && e.deleting && !e.removing && !w.shortens(e) && !w.evictsAgain():
		return lagNone
	// What the cache had before is the deleted object, or an earlier one of that name.
	case is(e, w.uid), w.before != nil && is(e, w.before.uid):
		return lagBehind
	case w.seen:
		return lagNone
	}
	return lagPending
}

// isTraceable reports whether the store is sure to tell when it has passed a write.
// With opaque versions it may have missed the write's event, which can come before the answer.
func (s *store) isTraceable(w *write) bool {
	if _, ordered := compareVersions(w.version, w.version); w.effect == effectStored && !ordered {
		return w.before != nil && s.entry(w.key) == w.before
	}
	return !w.isBlind() && !w.evictsAgain()
}

// mayHave reports whether a write is about an object that the cache has or may get. A
// client with another URL may talk to another cluster, so there the UID must agree.
func (s *store) mayHave(w *write) bool {
	e := s.entry(w.key)
	sameCluster := w.server == s.source.client.server.String() || e != nil && e.uid == w.uid
	return sameCluster && w.kind.is(s.source.kind) && s.watches(w.key.Namespace) && (s.source.name == "" || s.source.name == w.key.Name)
}

// serverSelects reports whether an object passes the selectors that the server
// applies to the cache's watch. If it does, the watch brings an event for its state.
func (s *store) serverSelects(object []byte) bool {
	if len(s.source.labels)+len(s.source.fields) == 0 {
		return true
	}
	var obj Object
	_ = obj.UnmarshalJSON(object) // what is no object has no labels and no fields
	labels := obj.Meta().Labels
	requirements, _ := parseLabelSelector(strings.Join(s.source.labels, ",")) // it fails only if there are none
	return !slices.ContainsFunc(requirements, func(r labelRequirement) bool { return !r.matches(labels) }) &&
		!slices.ContainsFunc(s.source.fields, func(term string) bool { return !matchesField(s.source.kind, term, obj) })
}

func (r labelRequirement) matches(labels map[string]string) bool {
	value, found := labels[r.key]
	switch r.operator {
	case "":
		return found
	case "!":
		return !found
	case "!=", "notin":
		return !found || !slices.Contains(r.values, value)
	case "<", ">":
		have, err := strconv.ParseInt(value, 10, 64)
		bound, _ := strconv.ParseInt(r.values[0], 10, 64) // the server has accepted it
		return err == nil && have != bound && (have < bound) == (r.operator == "<")
	}
	return found && slices.Contains(r.values, value)
}

// matchesField applies one term of a field selector.
func matchesField(kind Kind, term string, obj Object) bool {
	field, operand, _ := strings.Cut(term, "=")
	field, negated := strings.CutSuffix(field, "!")
	value, found := obj.Get(strings.Split(pathOfField(kind, field, obj), ".")...)
	if !found { // the server leaves zero values out
		return slices.Contains([]string{"", "false", "0"}, operand) != negated
	}
	return (escapeFieldValue(fmt.Sprint(value)) == operand) != negated
}

// pathOfField knows the few selectable fields that are not named by their path.
func pathOfField(kind Kind, field string, obj Object) string {
	switch {
	case kind.is(Jobs) && field == "status.successful":
		return "status.succeeded"
	case kind.is(Pods) && field == "spec.host":
		return "spec.nodeName"
	case kind.is(CoreEvents) && field == "source" && obj.GetString("source", "component") == "":
		return "reportingComponent"
	case kind.is(CoreEvents) && field == "source":
		return "source.component"
	}
	return field
}
