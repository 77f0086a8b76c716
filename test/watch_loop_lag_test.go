package kube_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

var lagRounds = flag.Int("lag-rounds", 0, "how many random histories each test of lag runs; a few if zero")

// A goal is an object whose controller must copy Want to Done.
type goal struct {
	Metadata   kube.ObjectMeta
	Want, Done int
	Serial     int  // counts all writes, also across restores
	Hidden     bool // no label selector matches it
	deleted    bool
	at         time.Time
}

// A timeline is the history of a few goals, and the conditions under which requests see it.
// A real server cannot lag, or go back in time, on synctest's clock.
type timeline struct {
	mu       sync.Mutex
	writes   []goal // the version of writes[i] is i+1
	serial   int
	restores int
	requests int
	lag      time.Duration        // of events, and of full lists
	latency  func() time.Duration // of the responses to writes and to lists of one goal, if set
	oldest   int                  // a watch from an earlier version has expired
	refusal  int                  // the status of every response, unless it is zero
	vanish   bool                 // watch requests get no response
	loseNext bool                 // the next write is stored, but its response is lost
	changed  chan struct{}        // closed by a write
	cut      chan struct{}        // closed to break all streams
}

func newTimeline() *timeline {
	return &timeline{changed: make(chan struct{}), cut: make(chan struct{})}
}

func (h *timeline) with(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func (h *timeline) stateLocked() map[string]goal {
	state := map[string]goal{}
	for _, g := range h.writes {
		state[g.Metadata.Name] = g
	}
	maps.DeleteFunc(state, func(_ string, g goal) bool { return g.deleted })
	return state
}

func (h *timeline) putLocked(name string, change func(*goal)) goal {
	h.serial++
	g, exists := h.stateLocked()[name]
	if !exists {
		g.Metadata = kube.ObjectMeta{Namespace: "default", Name: name, UID: strconv.Itoa(h.serial)}
	}
	change(&g)
	g.Metadata.ResourceVersion, g.Serial, g.at = strconv.Itoa(len(h.writes)+1), h.serial, time.Now()
	h.writes = append(h.writes, g)
	close(h.changed)
	h.changed = make(chan struct{})
	return g
}

func (h *timeline) cutLocked() {
	close(h.cut)
	h.cut = make(chan struct{})
}

func (g goal) String() string {
	meta := g.Metadata
	return fmt.Sprintf(`{"metadata":{"namespace":"default","name":%q,"uid":%q,"resourceVersion":%q},"want":%d,"done":%d,"serial":%d,"hidden":%t}`,
		meta.Name, meta.UID, meta.ResourceVersion, g.Want, g.Done, g.Serial, g.Hidden)
}

// isIn reports whether a list or a watch has this state of the goal.
func (g goal) isIn(req *http.Request) bool {
	only, named := strings.CutPrefix(req.URL.Query().Get("fieldSelector"), "metadata.name=")
	if g.deleted || named && g.Metadata.Name != only {
		return false
	}
	return !g.Hidden || !req.URL.Query().Has("labelSelector")
}

func (h *timeline) serve(req *http.Request) (resp *http.Response, err error) {
	var delay time.Duration
	h.with(func() {
		h.requests++
		version, _ := strconv.Atoi(req.URL.Query().Get("resourceVersion"))
		if h.latency != nil && !isWatch(req) {
			delay = h.latency()
		}
		switch {
		case h.refusal != 0:
			resp, err = respond(h.refusal, "not now")
		case req.Method != http.MethodGet:
			resp, err = h.writeLocked(req)
		case isWatch(req) && version < h.oldest:
			resp, err = respond(200, `{"type":"ERROR","object":`+statusJSON(410, "Expired", "too old", "")+"}\n")
		case isWatch(req) && h.vanish:
			delay = time.Hour
		case isWatch(req):
			r, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { _ = r.Close() })
			go h.stream(req, w, version, h.cut)
			resp = &http.Response{StatusCode: 200, Body: r}
		case version > len(h.writes):
			resp, err = respond(504, statusJSON(504, "Timeout", "too large", `{"causes":[{"reason":"ResourceVersionTooLarge"}]}`))
		default:
			resp, err = h.listLocked(req)
			if isFullList(req) && !req.URL.Query().Has("fieldSelector") {
				delay = h.lag
			}
		}
	})
	if late := waitForHeaders(req, delay); late != nil {
		return nil, late
	}
	return resp, err
}

func (h *timeline) listLocked(req *http.Request) (*http.Response, error) {
	var items []string
	for _, g := range h.stateLocked() {
		if g.isIn(req) {
			items = append(items, g.String())
		}
	}
	return respond(200, pageJSON(strconv.Itoa(len(h.writes)), "", items...))
}

// writeLocked carries out a create, a merge patch or a deletion.
func (h *timeline) writeLocked(req *http.Request) (*http.Response, error) {
	var sent goal
	if err := json.NewDecoder(req.Body).Decode(&sent); err != nil {
		return nil, err
	}
	name, creates := cmp.Or(sent.Metadata.Name, path.Base(req.URL.Path)), req.Method == http.MethodPost
	switch _, exists := h.stateLocked()[name]; {
	case exists && creates:
		return respond(409, statusJSON(409, "AlreadyExists", "taken", ""))
	case !exists && !creates:
		return respond(404, statusJSON(404, "NotFound", "gone", `{"name":"`+name+`","kind":"configmaps"}`))
	}
	stored := h.putLocked(name, func(g *goal) { g.Done, g.Hidden, g.deleted = sent.Done, sent.Hidden, req.Method == http.MethodDelete })
	req.Context().Value(storedKey{}).(func(int, int))(stored.Serial, h.restores)
	switch {
	case h.loseNext:
		h.loseNext = false
		return nil, io.ErrUnexpectedEOF
	case stored.deleted:
		return respond(200, `{"kind":"Status","status":"Success","details":{"uid":"`+stored.Metadata.UID+`"}}`)
	case creates:
		return respond(201, stored.String())
	}
	return respond(200, stored.String())
}

// storedKey is the context key of a function that learns what a write has stored.
type storedKey struct{}

// eventLocked returns the line that a watch gets for writes[i], which is empty if it gets none.
// A goal that leaves the selector looks as if it had been deleted.
func (h *timeline) eventLocked(req *http.Request, i int) string {
	g, was := h.writes[i], goal{deleted: true}
	for _, earlier := range h.writes[:i] {
		if earlier.Metadata.Name == g.Metadata.Name {
			was = earlier
		}
	}
	switch {
	case g.isIn(req) && was.isIn(req):
		return fmt.Sprintf(`{"type":"MODIFIED","object":%s}`+"\n", g)
	case g.isIn(req):
		return fmt.Sprintf(`{"type":"ADDED","object":%s}`+"\n", g)
	case was.isIn(req):
		was.Metadata.ResourceVersion = g.Metadata.ResourceVersion
		return fmt.Sprintf(`{"type":"DELETED","object":%s}`+"\n", was)
	}
	return ""
}

func (h *timeline) stream(req *http.Request, w *io.PipeWriter, next int, cut <-chan struct{}) {
	defer func() { _ = w.CloseWithError(io.ErrUnexpectedEOF) }()
	for {
		var line string
		var due <-chan time.Time
		var changed <-chan struct{}
		h.with(func() {
			if next >= len(h.writes) || cut != h.cut {
				changed = h.changed
				return
			}
			line, due = h.eventLocked(req, next), elapsed(time.Until(h.writes[next].at.Add(h.lag)))
		})
		select {
		case <-due:
			if line != "" {
				_, _ = io.WriteString(w, line) // fails once the request has ended
			}
			next++
		case <-changed:
		case <-cut:
			return
		case <-req.Context().Done():
			return
		}
	}
}

// A lagRun is a watch and a Reconcile that follow one timeline.
type lagRun struct {
	*timeline
	t     *testing.T
	goals kube.Resource[goal]
	cache *kube.Cache[goal]
	wake  chan kube.Key

	// The timeline's mu guards these.
	replayed       map[string]goal
	events, errors int
	ownWrites      map[string]struct{ serial, restores int }
}

func (r *lagRun) replay(event kube.WatchEvent[goal]) {
	was, known := r.replayed[event.Key.Name]
	switch {
	case known == (event.Type == kube.Added), known && was.Metadata.UID != event.UID:
		r.t.Errorf("got %s %s after %s", event.Type, event.Object, was)
	case event.Type == kube.Modified && r.restores == 0 && event.Object.Serial <= was.Serial:
		r.t.Errorf("the watch went back from %s to %s", was, event.Object)
	}
	r.events++
	r.replayed[event.Key.Name] = event.Object
	if event.Type == kube.Deleted {
		delete(r.replayed, event.Key.Name)
	}
}

func (r *lagRun) reconcile(ctx context.Context, key kube.Key, g *goal) error {
	r.with(func() {
		own := r.ownWrites[key.Name]
		deletedSince := slices.ContainsFunc(r.writes, func(w goal) bool { return w.deleted && w.Metadata.Name == key.Name && w.Serial > own.serial })
		// The promise leaves out an older state that has the write's own version, which only a restore can cause.
		older := g != nil && g.Serial < own.serial && !slices.ContainsFunc(r.writes, func(w goal) bool {
			return w.Serial == own.serial && w.Metadata.ResourceVersion == g.Metadata.ResourceVersion
		})
		if own.serial > 0 && own.restores == r.restores && (g == nil && !deletedSince || older) {
			r.t.Errorf("after its own write %d to %s, the callback got %v", own.serial, key, g)
		}
	})
	if g == nil || g.Done == g.Want {
		return nil
	}
	ctx = context.WithValue(ctx, storedKey{}, func(serial, restores int) {
		r.ownWrites[key.Name] = struct{ serial, restores int }{serial, restores}
	})
	_, err := r.goals.Patch(ctx, key.Name, kube.MergePatch(kube.Object{"done": g.Want}))
	if err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
		r.wake <- key // so that the next run comes before the write's event
	}
	return err
}

func (r *lagRun) start() {
	r.goals = kube.For[goal](faulty(r.t, r.serve), kube.ConfigMaps)
	r.cache = kube.NewCache(r.goals, &kube.WatchOptions{Relist: time.Minute, OnError: func(error) {}})
	testkit.Go(r.t, r.cache.Run)
	testkit.Go(r.t, func(ctx context.Context) error {
		return r.cache.Reconcile(ctx, r.reconcile, &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(r.wake)}, OnError: func(error) {}})
	})
	testkit.Go(r.t, func(ctx context.Context) error {
		for event, err := range r.goals.Watch(ctx, &kube.WatchOptions{Relist: 20 * time.Second, OnError: func(error) { r.with(func() { r.errors++ }) }}) {
			if err == nil {
				r.with(func() { r.replay(event) })
			}
		}
		return nil
	})
	pass(time.Second)
}

// edit has other writers change the goals for a while.
func (r *lagRun) edit(random *rand.Rand, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); pass(time.Duration(random.Int64N(int64(3 * time.Second)))) {
		name, deletes := string(rune('a'+random.IntN(3))), random.IntN(5) == 0
		r.with(func() {
			_, exists := r.stateLocked()[name]
			r.putLocked(name, func(g *goal) { g.Want, g.deleted = r.serial, deletes && exists })
		})
	}
}

// disturb injects one fault, and tests Err while it lasts.
func (r *lagRun) disturb(random *rand.Rand, fault string) {
	lasts := time.Duration(1+random.IntN(70)) * time.Second
	r.with(func() {
		switch fault {
		case "lag":
			r.lag = time.Duration(random.IntN(4000)) * time.Millisecond
			return
		case "long lag":
			r.lag = time.Duration(random.IntN(20)) * time.Second
			return
		case "lost response":
			r.loseNext = true
			return
		case "throttling":
			r.refusal = http.StatusTooManyRequests
		case "outage":
			r.refusal = http.StatusServiceUnavailable
		case "vanishing watches":
			r.vanish = true
		case "restore":
			r.writes = r.writes[:max(1, len(r.writes)-random.IntN(20))]
			r.restores++
		}
		r.cutLocked()
	})
	r.edit(random, lasts)
	r.with(func() {
		if (r.refusal != 0 || r.vanish && lasts > time.Minute) && r.cache.Err() == nil {
			r.t.Errorf("Err is nil after %s of %s", lasts, fault)
		}
		r.refusal, r.vanish = 0, false
	})
}

func (r *lagRun) verifyWatches() {
	cached := map[string]goal{}
	all, _ := r.cache.Snapshot()
	for _, g := range all {
		cached[g.Metadata.Name] = g
	}
	check(r.t, r.cache.Err())
	r.with(func() {
		equal(r.t, fmt.Sprint(r.replayed), fmt.Sprint(r.stateLocked()))
		equal(r.t, fmt.Sprint(cached), fmt.Sprint(r.stateLocked()))
	})
}

func TestPromisesHoldUnderLag(t *testing.T) {
	for round := range cmp.Or(*lagRounds, 16) {
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := seeded(round)
				faults := []string{"lag", "cut", "lost response", "throttling", "outage", "vanishing watches", "long lag", "restore"}
				faults = faults[:1+round%len(faults)]
				r := &lagRun{
					timeline: newTimeline(), t: t, wake: make(chan kube.Key),
					replayed: map[string]goal{}, ownWrites: map[string]struct{ serial, restores int }{},
				}
				r.with(func() { r.putLocked("a", func(*goal) {}) })
				start := time.Now()
				r.start()
				for range 12 {
					r.disturb(random, faults[random.IntN(len(faults))])
				}
				var requests int
				r.with(func() {
					inRange(t, "requests under faults", r.requests, 1, 4*r.serial+3*int(time.Since(start)/time.Second))
					r.lag = 0
				})

				pass(6 * time.Minute) // the longest backoff, and a check
				r.verifyWatches()
				r.with(func() {
					for _, g := range r.stateLocked() {
						equal(t, g.Done, g.Want)
					}
					if r.errors == 0 && !slices.Contains(faults, "long lag") { // nothing gave a reason to fold changes
						equal(t, r.events, len(r.writes))
					}
					requests = r.requests
				})
				pass(10 * time.Minute)
				r.with(func() {
					inRange(t, "requests in ten quiet minutes, of which 40 are checks", r.requests-requests, 30, 60)
				})
			})
		})
	}
}

// A churn is a Reconcile behind a label selector, whose goals come and go faster than its watch follows.
type churn struct {
	*timeline
	t     *testing.T
	goals kube.Resource[goal]
	wake  chan kube.Key

	// The timeline's mu guards these. The maps are by name, and their numbers are serials.
	random   *rand.Rand
	stopped  bool // nobody writes or fails any more
	running  map[string]bool
	written  map[string]int // the last write that a callback has finished
	floor    map[string]int // what written was when the key's last run ended
	lastSeen map[string]int // by the last run that succeeded; zero for nil
	story    []string       // for a failure's message
}

var churnNames = []string{"a", "b", "c"}

func (c *churn) roll(n int) (result int) {
	c.with(func() { result = c.random.IntN(n) })
	return result
}

func (c *churn) noteLocked(format string, args ...any) {
	c.story = append(c.story, time.Now().Format("04:05.000 ")+fmt.Sprintf(format, args...))
}

// isCurrentLocked reports whether the key had the state g at its floor or later.
func (c *churn) isCurrentLocked(name string, g *goal) bool {
	if g != nil {
		return g.Serial >= c.floor[name]
	}
	return c.floor[name] == 0 || slices.ContainsFunc(c.writes[c.floor[name]-1:], func(w goal) bool {
		return w.Metadata.Name == name && (w.deleted || w.Hidden)
	})
}

func (c *churn) reconcile(ctx context.Context, key kube.Key, g *goal) (err error) {
	var stopped bool
	c.with(func() {
		c.noteLocked("%s is shown %v", key.Name, g)
		if c.running[key.Name] {
			c.t.Errorf("%s runs twice at once", key)
		}
		if !c.isCurrentLocked(key.Name, g) {
			c.t.Errorf("after its write %d to %s, the callback got %v", c.floor[key.Name], key, g)
		}
		c.running[key.Name], stopped = true, c.stopped
	})
	if !stopped {
		err = c.act(ctx, key)
	}
	c.with(func() {
		c.running[key.Name], c.floor[key.Name] = false, c.written[key.Name]
		if err == nil {
			c.lastSeen[key.Name] = cmp.Or(g, &goal{}).Serial
		}
	})
	return err
}

// act makes up to two writes, most of them to the run's own goal, and then may fail.
func (c *churn) act(ctx context.Context, key kube.Key) error {
	for range c.roll(3) {
		name := key.Name
		if c.roll(6) == 0 {
			name = churnNames[c.roll(len(churnNames))]
		}
		c.write(ctx, name)
	}
	if c.roll(3) == 0 {
		c.wake <- key // so that the next run comes before the events
	}
	if c.roll(5) == 0 {
		return io.EOF
	}
	return nil
}

// write ignores errors, since the timeline tells what it has stored.
func (c *churn) write(ctx context.Context, name string) {
	var stored int
	ctx = context.WithValue(ctx, storedKey{}, func(serial, _ int) {
		c.noteLocked("a callback writes %s, deleted: %t", c.writes[serial-1], c.writes[serial-1].deleted)
		stored = serial
	})
	fields := kube.Object{"hidden": c.roll(4) == 0}
	switch c.roll(3) {
	case 0:
		_, _ = kube.As[kube.Object](c.goals).WithName(name).Create(ctx, fields)
	case 1:
		_, _ = c.goals.Patch(ctx, name, kube.MergePatch(fields))
	case 2:
		_ = c.goals.Delete(ctx, name)
	}
	c.with(func() { c.written[name] = max(c.written[name], stored) })
}

// disturbLocked has another writer change a goal, or injects a fault.
func (c *churn) disturbLocked() {
	name := churnNames[c.random.IntN(len(churnNames))]
	_, exists := c.stateLocked()[name]
	switch c.random.IntN(12) {
	case 0:
		c.lag = time.Duration(c.random.IntN(8000)) * time.Millisecond
		c.noteLocked("the lag is %s", c.lag)
	case 1:
		c.cutLocked()
		c.noteLocked("the stream is cut")
	case 2:
		c.oldest = len(c.writes)
		c.cutLocked()
		c.noteLocked("the stream expires")
	case 3:
		c.loseNext = true
	default:
		g := c.putLocked(name, func(g *goal) { g.Hidden, g.deleted = c.random.IntN(3) == 0, exists && c.random.IntN(3) == 0 })
		c.noteLocked("someone writes %s, deleted: %t", g, g.deleted)
	}
}

func (c *churn) run() {
	c.with(func() {
		c.lag = time.Duration(c.random.IntN(4000)) * time.Millisecond
		c.latency = func() time.Duration { return time.Duration(1+c.random.IntN(2)*c.random.IntN(300)) * time.Millisecond }
		c.putLocked("a", func(*goal) {})
	})
	c.goals = kube.For[goal](faulty(c.t, c.serve), kube.ConfigMaps)
	opts := &kube.ReconcileOptions{
		Triggers: []kube.Trigger{kube.FromChannel(c.wake)}, OnError: func(error) {},
		Watch: &kube.WatchOptions{Relist: time.Duration(1+c.roll(10)) * time.Second},
	}
	testkit.Go(c.t, func(ctx context.Context) error {
		return c.goals.WithLabel("shown", "yes").Reconcile(ctx, c.reconcile, opts)
	})
	pass(5 * time.Second)
	for range 10 + c.roll(30) {
		c.with(c.disturbLocked)
		pass(time.Duration(c.roll(1500)) * time.Millisecond)
	}
	c.with(func() { c.stopped = true })
	pass(2 * time.Minute) // the backoff of the watch and of the keys, and a check
	c.with(func() {
		for _, name := range churnNames {
			want := c.stateLocked()[name]
			if want.Hidden {
				want = goal{}
			}
			if c.lastSeen[name] != want.Serial {
				c.t.Errorf("the last run of %s was shown serial %d, want %d; 0 is nil", name, c.lastSeen[name], want.Serial)
			}
		}
		if c.t.Failed() {
			c.t.Log(strings.Join(c.story, "\n"))
		}
	})
}

func TestReconcilePromisesHoldUnderLag(t *testing.T) {
	for round := range cmp.Or(*lagRounds, 100) {
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := &churn{
					timeline: newTimeline(), t: t, wake: make(chan kube.Key), random: seeded(round),
					running: map[string]bool{}, written: map[string]int{}, floor: map[string]int{}, lastSeen: map[string]int{},
				}
				c.run()
			})
		})
	}
}
