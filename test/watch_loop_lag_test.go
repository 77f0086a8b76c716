package kube_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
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

var lagRounds = flag.Int("lag-rounds", 16, "how many random histories TestPromisesHoldUnderLag runs")

// A goal is an object whose controller must copy Want to Done.
type goal struct {
	Metadata   kube.ObjectMeta
	Want, Done int
	Serial     int // counts all writes, also across restores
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
	lag      time.Duration // of events, and of full lists
	refusal  int           // the status of every response, unless it is zero
	vanish   bool          // watch requests get no response
	loseNext bool          // the next patch is stored, but its response is lost
	changed  chan struct{} // closed by a write
	cut      chan struct{} // closed to break all streams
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
	return fmt.Sprintf(`{"metadata":{"namespace":"default","name":%q,"uid":%q,"resourceVersion":%q},"want":%d,"done":%d,"serial":%d}`,
		meta.Name, meta.UID, meta.ResourceVersion, g.Want, g.Done, g.Serial)
}

func (h *timeline) serve(req *http.Request) (resp *http.Response, err error) {
	var delay time.Duration
	h.with(func() {
		h.requests++
		version, _ := strconv.Atoi(req.URL.Query().Get("resourceVersion"))
		switch {
		case h.refusal != 0:
			resp, err = respond(h.refusal, "not now")
		case req.Method == http.MethodPatch:
			resp, err = h.patchLocked(req)
		case isWatch(req) && h.vanish:
			delay = time.Hour
		case isWatch(req):
			r, w := io.Pipe()
			context.AfterFunc(req.Context(), func() { _ = r.Close() })
			go h.stream(req.Context(), w, version, h.cut)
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
	only, named := strings.CutPrefix(req.URL.Query().Get("fieldSelector"), "metadata.name=")
	var items []string
	for name, g := range h.stateLocked() {
		if !named || name == only {
			items = append(items, g.String())
		}
	}
	return respond(200, pageJSON(strconv.Itoa(len(h.writes)), "", items...))
}

func (h *timeline) patchLocked(req *http.Request) (*http.Response, error) {
	name := req.URL.Path[strings.LastIndex(req.URL.Path, "/")+1:]
	var patch goal
	if err := json.NewDecoder(req.Body).Decode(&patch); err != nil {
		return nil, err
	}
	if _, exists := h.stateLocked()[name]; !exists {
		return respond(404, statusJSON(404, "NotFound", "gone", `{"name":"`+name+`","kind":"configmaps"}`))
	}
	stored := h.putLocked(name, func(g *goal) { g.Done = patch.Done })
	req.Context().Value(storedKey{}).(func(int, int))(stored.Serial, h.restores)
	if h.loseNext {
		h.loseNext = false
		return nil, io.ErrUnexpectedEOF
	}
	return respond(200, stored.String())
}

// storedKey is the context key of a function that learns what a patch has stored.
type storedKey struct{}

func (h *timeline) stream(ctx context.Context, w *io.PipeWriter, next int, cut <-chan struct{}) {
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
			g := h.writes[next]
			line = fmt.Sprintf(`{"type":%q,"object":%s}`+"\n", map[bool]string{false: "MODIFIED", true: "DELETED"}[g.deleted], g)
			due = time.After(time.Until(g.at.Add(h.lag)))
		})
		select {
		case <-due:
			_, _ = io.WriteString(w, line) // fails once the request has ended
			next++
		case <-changed:
		case <-cut:
			return
		case <-ctx.Done():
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
		if own.serial > 0 && own.restores == r.restores && (g == nil && !deletedSince || g != nil && g.Serial < own.serial) {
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

// disturb injects one fault, and checks Err while it lasts.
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

func (r *lagRun) checkWatches() {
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
	for round := range *lagRounds {
		t.Run(strconv.Itoa(round), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := seeded(round)
				faults := []string{"lag", "cut", "lost response", "throttling", "outage", "vanishing watches", "long lag", "restore"}
				faults = faults[:1+round%len(faults)]
				r := &lagRun{
					timeline: &timeline{changed: make(chan struct{}), cut: make(chan struct{})}, t: t, wake: make(chan kube.Key),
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
				r.checkWatches()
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
