package kube_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// A watchRelay passes on a real server's watches when the test lets it.
type watchRelay struct {
	gate      sync.RWMutex
	delay     func() time.Duration                      // of each piece of a stream, if set
	drop      atomic.Bool                               // all events from now on
	responses func(*http.Request, *http.Response) error // sees each other response first; an error loses it
}

func (w *watchRelay) connect(t *testing.T, config kube.Config) *kube.Client {
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && isWatch(req) {
				resp.Body = relayedStream{resp.Body, w}
			} else if err == nil && w.responses != nil {
				if err := w.responses(req, resp); err != nil {
					_ = resp.Body.Close()
					return nil, err
				}
			}
			return resp, err
		})
	}
	return kubetest.Connect(t, &config)
}

// pause keeps all events back until resume is called, or the test ends.
func (w *watchRelay) pause(t *testing.T) (resume func()) {
	w.gate.Lock()
	resume = sync.OnceFunc(w.gate.Unlock)
	context.AfterFunc(t.Context(), resume)
	return resume
}

type relayedStream struct {
	io.ReadCloser
	relay *watchRelay
}

func (s relayedStream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if s.relay.drop.Load() {
		n = 0
	}
	if s.relay.delay != nil {
		<-time.After(s.relay.delay())
	}
	s.relay.gate.RLock()
	defer s.relay.gate.RUnlock()
	return n, err
}

// A steppedRun is a Reconcile with one worker, whose runs of "web" the test steers.
type steppedRun struct {
	t         *testing.T
	namespace string
	cache     *kube.Cache[kube.Object]
	wake      chan kube.Key
	next      chan func(context.Context) error // what the next run does
	shown     journal[string]
	marks     chan bool
}

func startStepped(t *testing.T, r kube.Resource[kube.Object], namespace string, show func(kube.Object) string, triggers ...kube.Trigger) *steppedRun {
	s := &steppedRun{t: t, namespace: namespace, wake: make(chan kube.Key), next: make(chan func(context.Context) error, 1), marks: make(chan bool, 1)}
	opts := kube.ReconcileOptions{Workers: 1, RetryDelay: time.Hour, OnError: func(error) {}, Triggers: append(triggers, kube.FromChannel(s.wake))}
	reconcile := func(ctx context.Context, key kube.Key, obj *kube.Object) error {
		switch {
		case key.Name == "mark":
			s.marks <- true
			return nil
		case key.Name != "web":
			return nil
		case obj == nil:
			s.shown.add("nil")
		case !obj.Meta().DeletionTimestamp.IsZero():
			s.shown.add("deleting")
		default:
			s.shown.add(show(*obj))
		}
		select {
		case do := <-s.next:
			return do(ctx)
		default:
			return nil
		}
	}
	s.cache, opts.Watch = kube.NewCache(r, untiring), untiring
	testkit.Go(t, s.cache.Run)
	testkit.Go(t, func(ctx context.Context) error { return s.cache.Reconcile(ctx, reconcile, &opts) })
	s.flush()
	return s
}

// flush returns once the work that is queued has been through the worker.
func (s *steppedRun) flush() {
	s.wake <- kube.Key{Namespace: s.namespace, Name: "mark"}
	testkit.Receive(s.t, s.marks)
}

// run wakes "web", and returns what the runs were shown. Unless it is nil, do is the next run.
func (s *steppedRun) run(do func(context.Context) error) []string {
	before := len(s.shown.all())
	if do != nil {
		s.next <- do
	}
	s.wake <- kube.Key{Namespace: s.namespace, Name: "web"}
	s.flush()
	return s.shown.all()[before:]
}

// after waits for the run that follows the first n, and returns what it was shown.
func (s *steppedRun) after(n int) string {
	eventually(s.t, "another run", func() bool { return len(s.shown.all()) > n })
	return s.shown.all()[n]
}

func showStep(obj kube.Object) string { return "step " + obj.Meta().Annotations["step"] }

const stepOne = `{"metadata":{"annotations":{"step":"1"}}}`

func TestReconcileSeesItsOwnWrites(t *testing.T) {
	t.Parallel()
	type env struct {
		context.Context
		kube.Resource[kube.Object]
		client *kube.Client
	}
	patch := func(text string, opts ...kube.Option) func(env) error {
		return func(e env) error { return errOf(e.Patch(e, "web", merge(text), opts...)) }
	}
	remove := func(opts ...kube.Option) func(env) error {
		return func(e env) error { return e.Delete(e, "web", opts...) }
	}
	evict := func(opts ...kube.Option) func(env) error {
		return func(e env) error { return e.Evict(e, "web", opts...) }
	}
	const selected, finalized = `{"metadata":{"labels":{"app":"web"}}}`, `{"metadata":{"labels":{"app":"web"},"finalizers":["a.io/b"]}}`
	changed := object(t, `{"metadata":{"name":"web","labels":{"app":"web"},"annotations":{"step":"1"}}}`)
	deployment := strings.Replace(deploymentJSON, `"name":"web"`, `"name":"web","labels":{"app":"web"}`, 1)
	for name, test := range map[string]struct {
		kind         kube.Kind // ConfigMaps if zero
		existing     string
		deleting     bool
		write        func(env) error
		unchanged    bool   // the cache is right even if it lags
		unrecognized bool   // the cache has no change that is sure to be the write's
		want         string // shown to the next run
	}{
		"Patch":   {existing: selected, write: patch(stepOne), want: "step 1"},
		"Apply":   {existing: selected, write: func(e env) error { return errOf(e.Apply(e, "m", changed)) }, want: "step 1"},
		"Replace": {existing: selected, write: func(e env) error { return errOf(e.Replace(e, changed)) }, want: "step 1"},
		"Create":  {write: func(e env) error { return errOf(e.Create(e, changed)) }, want: "step 1"},
		"Update": {existing: selected, want: "step 1", write: func(e env) error {
			return errOf(e.Update(e, "web", func(o *kube.Object) error { return o.Set("1", "metadata", "annotations", "step") }))
		}},
		"Do": {existing: selected, want: "step 1", write: func(e env) error {
			path := "/api/v1/namespaces/" + e.client.Namespace() + "/configmaps/web"
			req, _ := http.NewRequestWithContext(e, http.MethodPatch, path, strings.NewReader(stepOne))
			req.Header.Set("Content-Type", "application/merge-patch+json")
			resp, err := e.client.Do(req)
			if err != nil {
				return err
			}
			return errors.Join(json.NewDecoder(resp.Body).Decode(new(kube.Object)), resp.Body.Close())
		}},
		"status": {kind: kube.Pods, existing: podJSON, want: "step 1", write: func(e env) error {
			return errOf(e.Subresource("status").Patch(e, "web", merge(stepOne)))
		}},
		"scale": {kind: kube.Deployments, existing: deployment, want: "step  with 5", write: func(e env) error {
			return e.SetScale(e, "web", 5)
		}},
		"Delete":                       {existing: selected, write: remove(), want: "nil"},
		"Delete that gives the object": {kind: kube.ServiceAccounts, existing: selected, write: remove(), want: "nil"},
		"Delete of a pod":              {kind: kube.Pods, existing: podJSON, write: remove(), want: "nil"},
		"Delete with a finalizer":      {existing: finalized, write: remove(), want: "deleting"},
		"the last finalizer":           {existing: finalized, deleting: true, write: patch(`{"metadata":{"finalizers":null}}`), want: "nil"},
		"DeleteAll": {unrecognized: true, existing: selected, want: "nil", write: func(e env) error {
			return e.WithLabel("app", "web").DeleteAll(e)
		}},
		"DeleteAll of a pod": {unrecognized: true, kind: kube.Pods, existing: podJSON, want: "nil", write: func(e env) error {
			return e.WithName("web").DeleteAll(e)
		}},
		"DeleteAll that ends a grace period": {unrecognized: true, kind: kube.Pods, existing: podOnANode, deleting: true, want: "nil", write: func(e env) error {
			return e.WithName("web").DeleteAll(e, kube.GracePeriod(0))
		}},
		"Evict":                          {unrecognized: true, kind: kube.Pods, existing: podJSON, write: evict(), want: "nil"},
		"Evict with a grace period":      {unrecognized: true, kind: kube.Pods, existing: podOnANode, write: evict(), want: "deleting"},
		"Evict that ends a grace period": {unrecognized: true, kind: kube.Pods, existing: podOnANode, deleting: true, write: evict(kube.GracePeriod(0)), want: "nil"},
		"Evict of a terminating pod":     {unrecognized: true, kind: kube.Pods, existing: podOnANode, deleting: true, write: evict(), want: "deleting"},
		"DeleteAll with a finalizer": {existing: finalized, unrecognized: true, want: "deleting", write: func(e env) error {
			return e.WithName("web").DeleteAll(e)
		}},
		"Create and Delete": {want: "nil", write: func(e env) error {
			return errors.Join(errOf(e.Create(e, changed)), e.Delete(e, "web"))
		}},
		"out of the selection":  {existing: selected, write: patch(`{"metadata":{"labels":null}}`), want: "nil"},
		"into the selection":    {existing: `{}`, write: patch(selected), want: "step "},
		"out of a filter":       {existing: selected, write: patch(`{"data":{"hidden":"yes"}}`), want: "nil"},
		"outside a filter":      {unrecognized: true, existing: `{"metadata":{"labels":{"app":"web"}},"data":{"hidden":"yes"}}`, write: patch(stepOne), want: "nil"},
		"outside the selection": {unrecognized: true, existing: `{}`, write: patch(stepOne), want: "nil"},
		"Delete outside":        {unchanged: true, existing: `{}`, write: remove(), want: "nil"},
		"no change":             {unchanged: true, existing: selected, write: patch(selected), want: "step "},
		"dry run":               {unchanged: true, existing: selected, write: patch(stepOne, kube.DryRun()), want: "step "},
		"dry run of Delete":     {unchanged: true, existing: selected, write: remove(kube.DryRun()), want: "step "},
		"dry run of Evict":      {unchanged: true, kind: kube.Pods, existing: podJSON, write: evict(kube.DryRun()), want: "step "},
		"a Binding": {unrecognized: true, kind: kube.Pods, existing: podJSON, want: "step 1", write: func(e env) error {
			binding := object(t, `{"metadata":{"name":"web","annotations":{"step":"1"}},"target":{"name":"node"}}`)
			return errOf(kube.For[kube.Object](e.client, kube.Bindings).Create(e, binding))
		}},
		"refused": {unchanged: true, existing: selected, want: "step ", write: func(e env) error {
			fails(t, patch(`{"metadata":{"resourceVersion":"1"}}`)(e), kube.ErrConflict)
			return nil
		}},
	} {
		for _, lags := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", lag ", lags), func(t *testing.T) {
				var lists atomic.Int32
				relay := &watchRelay{responses: func(req *http.Request, _ *http.Response) error {
					if isListOfOne(req) {
						lists.Add(1)
					}
					return nil
				}}
				c := relay.connect(t, *kubetest.Config(t))
				r := kube.For[kube.Object](c, cmp.Or(test.kind, kube.ConfigMaps))
				if test.existing != "" {
					must(r.WithName("web").Create(t.Context(), object(t, test.existing)))(t)
				}
				if test.deleting {
					check(t, r.Delete(t.Context(), "web"))
				}
				watched := r.WithLabel("app", "web").Where(func(o kube.Object) bool { return o.GetString("data", "hidden") == "" })
				s := startStepped(t, watched, c.Namespace(), func(obj kube.Object) string {
					if replicas, ok := obj.GetInt("spec", "replicas"); ok {
						return fmt.Sprint(showStep(obj), " with ", replicas)
					}
					return showStep(obj)
				})
				if lags {
					relay.pause(t)
				}
				later := object(t, cmp.Or(map[kube.Kind]string{kube.Pods: podJSON, kube.Deployments: deployment}[test.kind], "{}"))
				later["metadata"] = kube.ObjectMeta{Name: "later", Labels: map[string]string{"app": "web"}}
				runs := len(s.shown.all()) + 1
				s.run(func(ctx context.Context) error {
					if err := test.write(env{ctx, r, c}); err != nil {
						t.Error(err)
					}
					if !lags { // a watch keeps its order, so the write's events come before this object's
						must(r.Create(t.Context(), later))(t)
						eventually(t, "the cache to catch up", func() bool {
							_, ok := s.cache.Get(kube.Key{Namespace: c.Namespace(), Name: "later"})
							return ok
						})
					}
					return nil
				})
				s.run(nil)
				s.flush()
				shown := s.shown.all()[runs:]
				equal(t, slices.Compact(slices.Clone(shown)), []string{test.want})
				most := 0
				if lags && !test.unchanged || test.unrecognized {
					most = len(shown)
				}
				inRange(t, "lists", int(lists.Load()), 0, most)
			})
		}
	}
}

func isListOfOne(req *http.Request) bool {
	return req.Method == http.MethodGet && !isWatch(req) && strings.Contains(req.URL.Query().Get("fieldSelector"), "metadata.name=")
}

func TestKeyRunsAgainWhenARestoreLosesItsWrite(t *testing.T) {
	t.Parallel()
	p, relay := testkit.OwnPlane(t), &watchRelay{}
	config := testkit.Config(t, p)
	c := relay.connect(t, *config)
	r := kube.For[kube.Object](c, kube.ConfigMaps)
	fill(t, kube.For[kube.Object](c, kube.Secrets), 100, kube.Object{}) // so that the new storage has lower versions
	s := startStepped(t, r, c.Namespace(), showStep)
	// The event of this write is lost with the storage.
	relay.drop.Store(true)
	s.run(func(ctx context.Context) error { return errOf(r.WithName("web").Create(ctx, object(t, stepOne))) })
	equal(t, s.run(nil), []string{"step 1"})
	check(t, errors.Join(p.Wipe(), p.Restart(t.Context())))
	equal(t, s.after(2), "nil")
}

func TestWriteToAnotherKeyIsSeen(t *testing.T) {
	t.Parallel()
	relay := &watchRelay{}
	c := relay.connect(t, *kubetest.Config(t))
	maps, shown, wake := configMaps(c), make(chan string, 10), make(chan kube.Key)
	must(maps.Create(t.Context(), newMap("b", "by", "nobody")))(t)
	opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(wake)}}
	startReconcile(t, maps, opts, func(ctx context.Context, key kube.Key, m *configMap) error {
		if key.Name == "b" {
			shown <- m.Data["by"]
			return nil
		}
		_, err := maps.Patch(ctx, "b", merge(`{"data":{"by":"a"}}`))
		wake <- kube.Key{Namespace: c.Namespace(), Name: "b"}
		return err
	})
	equal(t, testkit.Receive(t, shown), "nobody")
	relay.pause(t)
	wake <- kube.Key{Namespace: c.Namespace(), Name: "a"}
	equal(t, testkit.Receive(t, shown), "a")
}

func TestOwnWritesDoNotCutTheBackoff(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"the event comes first", "the response comes first"} {
		t.Run(order, func(t *testing.T) {
			relay, config := &watchRelay{}, kubetest.Config(t)
			admin, c := kubetest.Connect(t, config), relay.connect(t, *config)
			r, secrets := kube.For[kube.Object](c, kube.ConfigMaps), kube.For[kube.Object](c, kube.Secrets)
			must(r.WithName("web").Create(t.Context(), kube.Object{}))(t)
			var mapped atomic.Int32
			s := startStepped(t, r, c.Namespace(), showStep, kube.Mapped(secrets, func(secret kube.Object) []kube.Key {
				mapped.Add(1)
				return []kube.Key{{Namespace: c.Namespace(), Name: secret.Meta().Name}}
			}))
			// A watch keeps its order, so a run of "mark" shows that all earlier events have come.
			catchUp := func() {
				for _, kind := range []kube.Kind{kube.ConfigMaps, kube.Secrets} {
					must(kube.For[configMap](admin, kind).Apply(t.Context(), "m", configMap{
						Metadata: kube.ObjectMeta{Name: "mark", Labels: map[string]string{"at": fmt.Sprint(time.Now().UnixNano())}},
					}))(t)
					testkit.Receive(t, s.marks)
				}
			}
			resume := func() {}
			if order == "the event comes first" {
				seen := runCache(t, r)
				relay.responses = func(req *http.Request, _ *http.Response) error {
					eventually(t, "the event", func() bool {
						obj, _ := seen.Get(kube.Key{Namespace: c.Namespace(), Name: "web"})
						return showStep(obj) != "step " && (req.Method != http.MethodPost || mapped.Load() > 0)
					})
					return nil
				}
			} else {
				resume = relay.pause(t)
			}
			s.run(func(ctx context.Context) error {
				must(r.Patch(ctx, "web", merge(stepOne)))(t)
				must(secrets.WithName("web").Create(ctx, kube.Object{}))(t)
				check(t, secrets.Delete(ctx, "web"))
				return io.EOF
			})
			resume()
			catchUp()
			equal(t, s.shown.all(), []string{"step ", "step "})

			s.next <- func(ctx context.Context) error {
				return errOf(r.Patch(ctx, "web", merge(`{"metadata":{"annotations":{"step":"own"}}}`)))
			}
			must(configMaps(admin).Patch(t.Context(), "web", merge(`{"metadata":{"annotations":{"step":"foreign"}}}`)))(t)
			equal(t, s.after(2), "step foreign")
			equal(t, s.after(3), "step own") // after a success, an own write causes a run
		})
	}
}

// Each run adds one to a counter, or deletes or creates its object, while the watch is
// late, others write too, and some responses are lost.
func TestNoRunIsStale(t *testing.T) {
	t.Parallel()
	const objects, steps = 8, 25
	var mu sync.Mutex
	random := seeded(0)
	roll := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	var writes, lost atomic.Int32
	relay := &watchRelay{delay: func() time.Duration { return time.Duration(roll(40)) * time.Millisecond }}
	relay.responses = func(req *http.Request, _ *http.Response) error {
		if req.Method == http.MethodGet {
			return nil
		}
		writes.Add(1)
		if roll(20) == 0 && lost.Add(1) <= 2 {
			return io.ErrUnexpectedEOF
		}
		<-time.After(time.Duration(roll(4)/3*roll(60)) * time.Millisecond) // so that some events come first
		return nil
	}
	config := kubetest.Config(t)
	others, maps := configMaps(kubetest.Connect(t, config)), configMaps(relay.connect(t, *config))
	type progress struct {
		steps int
		want  string // the state after the last write
	}
	state, done := map[string]*progress{}, make(chan bool, objects)
	for i := range objects {
		state[strconv.Itoa(i)] = &progress{want: "0"}
		must(others.Create(t.Context(), newMap(strconv.Itoa(i), "step", "0")))(t)
	}
	opts := kube.ReconcileOptions{Workers: 3, RetryDelay: time.Millisecond, OnError: func(error) {}}
	stop := startReconcile(t, maps, opts, func(ctx context.Context, key kube.Key, m *configMap) (err error) {
		p, got := state[key.Name], "gone"
		if m != nil {
			got = m.Data["step"]
		}
		if got != p.want {
			t.Errorf("%s was shown as %q after a write that made it %q", key.Name, got, p.want)
		}
		p.steps++
		if p.steps >= steps {
			if p.steps == steps {
				done <- true
			}
			return nil
		}
		if roll(3) == 0 {
			_, _ = others.Patch(t.Context(), key.Name, merge(`{"data":{"noise":"`+strconv.Itoa(p.steps)+`"}}`)) // it may be gone
		}
		switch p.want = strconv.Itoa(p.steps); {
		case m == nil:
			_, err = maps.Create(ctx, newMap(key.Name, "step", p.want))
		case roll(5) == 0:
			p.want, err = "gone", maps.Delete(ctx, key.Name)
		default:
			_, err = maps.Patch(ctx, key.Name, merge(`{"data":{"step":"`+p.want+`"}}`))
		}
		return cmp.Or(err, []error{io.EOF, kube.RequeueAfter(time.Millisecond), nil}[roll(3)])
	})
	for range objects {
		testkit.Receive(t, done)
	}
	fails(t, stop(), context.Canceled)
	equal(t, writes.Load(), objects*(steps-1))
}

// A lateWatch scripts the ConfigMap "a", whose events come only when the test sends them. It
// is for what a real server cannot be made to do, such as to lose an event or have opaque versions.
type lateWatch struct {
	maps   kube.Resource[configMap]
	stored atomic.Pointer[string] // what a list has; empty for nothing
	broken atomic.Bool            // lists of one object fail
	lists  atomic.Int32           // of one object
	events chan string
	wake   chan kube.Key
	shown  journal[string]
	errors journal[error]
}

func mapAt(version, step string) string {
	return fmt.Sprintf(`{"metadata":{"name":"a","namespace":"default","uid":"u","resourceVersion":%q},"data":{"step":%q}}`, version, step)
}

func newLateWatch(t *testing.T, first string, write func(*lateWatch) (*http.Response, error)) *lateWatch {
	w := &lateWatch{events: make(chan string), wake: make(chan kube.Key)}
	w.store(first)
	w.maps = configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		switch {
		case req.Method != http.MethodGet:
			return write(w)
		case isWatch(req):
			return w.stream(req.Context())
		case isListOfOne(req):
			w.lists.Add(1)
			if w.broken.Load() {
				return respond(500, statusJSON(500, "InternalError", "etcd is away", ""))
			}
		}
		return respond(200, pageJSON("900", "", *w.stored.Load()))
	}))
	return w
}

func (w *lateWatch) stream(ctx context.Context) (*http.Response, error) {
	body, lines := io.Pipe()
	go func() {
		for {
			select {
			case obj := <-w.events:
				_, _ = io.WriteString(lines, `{"type":"MODIFIED","object":`+obj+"}\n") // it fails only once the watch has ended
			case <-ctx.Done():
				_ = lines.CloseWithError(context.Cause(ctx))
				return
			}
		}
	}()
	return &http.Response{StatusCode: 200, Body: body}, nil
}

func (w *lateWatch) store(obj string) string {
	w.stored.Store(&obj)
	return obj
}

func (w *lateWatch) send(objects ...string) {
	for _, obj := range objects {
		w.events <- obj
		pass(time.Millisecond)
	}
}

func (w *lateWatch) run() {
	w.wake <- kube.Key{Namespace: "default", Name: "a"}
	pass(time.Millisecond)
}

// start reconciles "a" until the test ends, and returns after the first run, which calls first.
func (w *lateWatch) start(t *testing.T, watch *kube.WatchOptions, first func(context.Context) error) {
	opts := &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(w.wake)}, OnError: w.errors.add, Watch: watch}
	testkit.Go(t, func(ctx context.Context) error {
		return w.maps.Reconcile(ctx, func(ctx context.Context, _ kube.Key, m *configMap) error {
			step := "gone"
			if m != nil {
				step = m.Data["step"]
			}
			w.shown.add(step)
			if len(w.shown.all()) == 1 {
				_ = first(ctx) // the runs that follow must be right whether or not it fails
			}
			return nil
		}, opts)
	})
	pass(10 * time.Millisecond)
	if len(w.shown.all()) == 0 {
		w.run()
	}
}

func (w *lateWatch) patch(ctx context.Context) error {
	return errOf(w.maps.Patch(ctx, "a", merge(`{}`)))
}

func TestWriteIsSeenWhateverItsResponseAndEvents(t *testing.T) {
	for name, test := range map[string]struct {
		first, written string   // versions; first is empty if the object does not exist
		code           int      // of the write's response; zero for a broken connection
		early, late    []string // versions of the events before the response, and after it
		lists          int32    // at most
	}{
		"the event never comes":            {first: "1", written: "5", code: 200, lists: 1},
		"the event comes":                  {first: "1", written: "5", code: 200, late: []string{"5"}},
		"a later event follows":            {first: "1", written: "5", code: 200, late: []string{"5", "7"}},
		"two events come first":            {first: "1", written: "5", code: 200, early: []string{"5", "7"}},
		"the versions went back":           {first: "9", written: "5", code: 200, lists: 1},
		"created on restored storage":      {written: "5", code: 201, lists: 1},
		"the response is lost":             {first: "1", written: "5", lists: 1},
		"the response is a 504":            {first: "1", written: "5", code: 504, lists: 1},
		"opaque, and no event":             {first: "x", written: "y", code: 200, lists: 1},
		"opaque, and the event comes":      {first: "x", written: "y", code: 200, late: []string{"y"}},
		"opaque, and the event came first": {first: "x", written: "y", code: 200, early: []string{"y"}},
		"opaque, and two came first":       {first: "x", written: "y", code: 200, early: []string{"y", "z"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				send := func(w *lateWatch, versions []string) {
					for _, version := range versions {
						w.events <- w.store(mapAt(version, "new"))
						<-time.After(time.Millisecond)
					}
				}
				first := ""
				if test.first != "" {
					first = mapAt(test.first, "old")
				}
				w := newLateWatch(t, first, func(w *lateWatch) (*http.Response, error) {
					written := w.store(mapAt(test.written, "new"))
					send(w, test.early)
					if test.code == 0 {
						return nil, io.ErrUnexpectedEOF
					}
					return respond(test.code, written)
				})
				w.start(t, untiring, w.patch)
				send(w, test.late)
				w.run()
				equal(t, slices.Compact(w.shown.all()[1:]), []string{"new"})
				inRange(t, "lists", w.lists.Load(), 0, test.lists)
			})
		})
	}
}

func TestDeleteAllThatFailsMayHaveDeleted(t *testing.T) {
	for _, code := range []int{403, 504} {
		synctest.Test(t, func(t *testing.T) {
			w := newLateWatch(t, mapAt("1", "old"), func(w *lateWatch) (*http.Response, error) {
				w.store("")
				return respond(code, "")
			})
			w.start(t, untiring, func(ctx context.Context) error { return w.maps.WithLabel("a", "b").DeleteAll(ctx) })
			w.run()
			equal(t, w.shown.all(), []string{"old", "gone"})
		})
	}
}

func writeVersionTwo(w *lateWatch) (*http.Response, error) {
	return respond(200, w.store(mapAt("2", "own")))
}

func TestLaterRunIsShownNoOlderState(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newLateWatch(t, mapAt("1", "old"), writeVersionTwo)
		w.start(t, untiring, w.patch)
		w.store(mapAt("4", "latest"))
		w.run()
		w.send(mapAt("2", "own"), mapAt("3", "between"), mapAt("4", "latest"))
		lists := w.lists.Load()
		w.run()
		equal(t, slices.Compact(w.shown.all()), []string{"old", "latest"})
		equal(t, w.lists.Load(), lists) // the cache has caught up
	})
}

func TestFailedListOfOneObjectIsReportedAndRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newLateWatch(t, mapAt("1", "old"), writeVersionTwo)
		w.broken.Store(true)
		w.start(t, untiring, w.patch)
		w.run()
		pass(time.Minute)
		equal(t, w.shown.all(), []string{"old"})
		inRange(t, "lists in a minute", w.lists.Load(), 2, 15)
		fails(t, errors.Join(w.errors.all()...), nil, "default/a", "after a write", "etcd is away")
		w.broken.Store(false)
		pass(5 * time.Minute)
		equal(t, w.shown.all(), []string{"old", "own"})
	})
}

// The write is lost with its event, so a check finds no difference.
func TestCheckRunsAKeyWhoseWriteWasLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newLateWatch(t, mapAt("1", "old"), func(*lateWatch) (*http.Response, error) { return respond(200, mapAt("2", "own")) })
		w.start(t, nil, w.patch)
		pass(11 * time.Minute)
		equal(t, w.shown.all(), []string{"old", "old"})
		pass(time.Hour)
		equal(t, len(w.shown.all()), 2)
	})
}

// No event follows a write outside the selection, and yet Reconcile must forget that write.
func TestWritesOutsideTheSelectionAreForgotten(t *testing.T) {
	for _, watch := range []*kube.WatchOptions{nil, untiring, {Relist: 24 * time.Hour}} {
		synctest.Test(t, func(t *testing.T) {
			var writes atomic.Int32
			w := newLateWatch(t, mapAt("1", "old"), func(*lateWatch) (*http.Response, error) {
				return respond(201, fmt.Sprintf(`{"metadata":{"name":"n%d","uid":"v","resourceVersion":"2"}}`, writes.Add(1)))
			})
			var others atomic.Int32
			opts := &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(w.wake)}, Watch: watch}
			testkit.Go(t, func(ctx context.Context) error {
				return w.maps.Reconcile(ctx, func(ctx context.Context, key kube.Key, _ *configMap) error {
					if key.Name != "a" {
						others.Add(1)
						return nil
					}
					return cmp.Or(errOf(w.maps.Create(ctx, configMap{Metadata: kube.ObjectMeta{GenerateName: "n"}})), kube.RequeueAfter(time.Minute))
				}, opts)
			})
			pass(time.Hour)
			w.wake <- kube.Key{Namespace: "default", Name: "n1"}
			synctest.Wait()
			equal(t, others.Load(), 1)
			equal(t, w.lists.Load(), 0) // a write that is remembered would lead to a list
		})
	}
}

func TestManyLateEventsOfFailedRunsDoNotCutTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written journal[string]
		w := newLateWatch(t, mapAt("1", "old"), func(w *lateWatch) (*http.Response, error) {
			obj := w.store(mapAt(strconv.Itoa(len(written.all())+2), "own"))
			written.add(obj)
			return respond(200, obj)
		})
		var runs atomic.Int32
		startReconcile(t, w.maps, kube.ReconcileOptions{RetryDelay: time.Minute, OnError: func(error) {}}, func(ctx context.Context, _ kube.Key, _ *configMap) error {
			if runs.Add(1) <= 2 {
				for range 1100 {
					check(t, w.patch(ctx))
				}
			}
			return io.EOF
		})
		pass(100 * time.Second)
		w.send(written.all()...)
		equal(t, runs.Load(), 2)
		w.send(w.store(mapAt("9000", "foreign")))
		equal(t, runs.Load(), 3)
	})
}

// The callback cleans up an object that it no longer selects, so no event follows its write.
func TestKeyThatWritesOutsideTheSelectionRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newLateWatch(t, "", func(*lateWatch) (*http.Response, error) { return respond(200, mapAt("2", "own")) })
		w.start(t, nil, w.patch)
		pass(time.Hour)
		equal(t, w.shown.all(), []string{"gone"})
	})
}

// A check finds no trace of the object, since its events have not come yet.
func TestCheckDoesNotHideOwnDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		responses := []string{mapAt("901", "created"), `{"kind":"Status","details":{"uid":"u"}}`}
		w := newLateWatch(t, "", func(*lateWatch) (*http.Response, error) {
			defer func() { responses = responses[1:] }()
			return respond(200, responses[0])
		})
		w.start(t, &kube.WatchOptions{Relist: time.Second}, func(ctx context.Context) error {
			return errors.Join(errOf(w.maps.Create(ctx, newMap("a"))), w.maps.Delete(ctx, "a"))
		})
		pass(3 * time.Second)
		w.events <- mapAt("901", "created")
		synctest.Wait()
		equal(t, w.shown.all(), []string{"gone", "gone"})
	})
}

func TestStoredWritesWithoutAResponseDoNotCutTheBackoff(t *testing.T) {
	for name, response := range map[string]func() (*http.Response, error){
		"a gateway's error":   func() (*http.Response, error) { return respond(502, "bad gateway") },
		"a broken connection": func() (*http.Response, error) { return nil, io.ErrUnexpectedEOF },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var runs atomic.Int32
				w := newLateWatch(t, mapAt("1", "old"), func(w *lateWatch) (*http.Response, error) {
					w.events <- w.store(mapAt(fmt.Sprint(1000+runs.Load()), "own"))
					<-time.After(time.Millisecond)
					return response()
				})
				startReconcile(t, w.maps, kube.ReconcileOptions{RetryDelay: time.Minute, OnError: func(error) {}}, func(ctx context.Context, _ kube.Key, _ *configMap) error {
					runs.Add(1)
					return w.patch(ctx)
				})
				pass(30 * time.Second)
				equal(t, runs.Load(), 1)
				w.send(w.store(mapAt("1001b", "foreign")))
				equal(t, runs.Load(), 2)
			})
		})
	}
}

// Each key's run moves its object out of a filter, and the events come when all have written.
func BenchmarkCatchUpBehindAFilter(b *testing.B) {
	item := func(n, version int, state string) string {
		return fmt.Sprintf(`{"metadata":{"name":"%d","namespace":"default","uid":"u%d","resourceVersion":"%d"},"data":{"state":%q}}`, n, n, version, state)
	}
	for _, keys := range []int{1000, 10_000} {
		var items []string
		var events strings.Builder
		for n := range keys {
			items = append(items, item(n, 1, "new"))
			// The second event is one that the filter hides.
			fmt.Fprintf(&events, "{\"type\":\"MODIFIED\",\"object\":%s}\n", item(n, 2*n+2, "done"))
			fmt.Fprintf(&events, "{\"type\":\"MODIFIED\",\"object\":%s}\n", item(n, 2*n+3, "done"))
		}
		b.Run(strconv.Itoa(keys), func(b *testing.B) {
			for b.Loop() {
				var written, gone sync.WaitGroup
				written.Add(keys)
				gone.Add(keys)
				maps := configMaps(faulty(b, func(req *http.Request) (*http.Response, error) {
					switch {
					case isPatch(req):
						n := must(strconv.Atoi(path.Base(req.URL.Path)))(b)
						return respond(200, item(n, 2*n+2, "done"))
					case isWatch(req):
						written.Wait()
						return hanging(req.Context(), events.String())
					case isListOfOne(req):
						b.Error("a run made a list, though the cache had its write")
					}
					return respond(200, pageJSON("1", "", items...))
				}))
				ctx, cancel := context.WithCancel(b.Context())
				go func() {
					gone.Wait()
					cancel()
				}()
				pending := maps.Where(func(m configMap) bool { return m.Data["state"] == "new" })
				fails(b, pending.Reconcile(ctx, func(ctx context.Context, key kube.Key, m *configMap) error {
					if m == nil {
						gone.Done()
						return nil
					}
					defer written.Done()
					return errOf(maps.Patch(ctx, key.Name, merge(`{}`)))
				}, nil), context.Canceled)
			}
		})
	}
}

func TestWriteToAnotherClusterLeadsToNoList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
			return respond(200, `{"metadata":{"name":"a","namespace":"default","uid":"other","resourceVersion":"900"}}`)
		}, func(config *kube.Config) { config.Server = "https://127.0.0.1:2" }))
		var runs atomic.Int32
		w := newLateWatch(t, mapAt("1", "old"), writeVersionTwo)
		startReconcile(t, w.maps, kube.ReconcileOptions{}, func(ctx context.Context, key kube.Key, _ *configMap) error {
			runs.Add(1)
			return cmp.Or(errOf(other.Patch(ctx, key.Name, merge(`{}`))), kube.RequeueAfter(time.Second))
		})
		pass(3 * time.Second)
		equal(t, runs.Load(), 4)
		equal(t, w.lists.Load(), 0)
	})
}

// A write that changes nothing gets the version of the write before it.
func TestNewGenerationIsNotTakenForAnOwnStatusWrite(t *testing.T) {
	t.Parallel()
	relay := &watchRelay{}
	c := relay.connect(t, *kubetest.Config(t))
	r := kube.For[kube.Object](c, kube.Deployments)
	must(r.Create(t.Context(), object(t, deploymentJSON)))(t)
	s := startStepped(t, r, c.Namespace(), func(obj kube.Object) string { return field(t, obj, "spec", "replicas") })
	resume := relay.pause(t)
	check(t, r.SetScale(t.Context(), "web", 5))
	s.run(func(ctx context.Context) error {
		return cmp.Or(errOf(r.Subresource("status").Patch(ctx, "web", merge(`{}`))), io.EOF)
	})
	resume()
	equal(t, s.after(2), "5")
}

// The failed run only started the deletion. Someone else ends it.
func TestEndOfADeletionCutsTheBackoff(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	r := kube.For[kube.Object](c, kube.ConfigMaps)
	must(r.Create(t.Context(), object(t, `{"metadata":{"name":"web","finalizers":["a.io/b"]}}`)))(t)
	s := startStepped(t, r, c.Namespace(), showStep)
	s.run(func(ctx context.Context) error { return cmp.Or(r.WithName("web").DeleteAll(ctx), io.EOF) })
	check(t, r.RemoveFinalizer(t.Context(), "web", "a.io/b"))
	equal(t, s.after(2), "nil")
}

func TestOwnWritesToAPodDoNotCutTheBackoff(t *testing.T) {
	t.Parallel()
	type pods = kube.Resource[kube.Object]
	now := kube.GracePeriod(0)
	for name, test := range map[string]struct {
		pod   string
		write func(context.Context, pods) error
	}{
		"DeleteAll": {podJSON, func(ctx context.Context, r pods) error { return r.DeleteAll(ctx) }},
		"Evict":     {podJSON, func(ctx context.Context, r pods) error { return r.Evict(ctx, "web") }},
		"Delete, and then at once": {podOnANode, func(ctx context.Context, r pods) error {
			return errors.Join(r.Delete(ctx, "web"), r.Delete(ctx, "web", now))
		}},
		"Evict, again and again": {podOnANode, func(ctx context.Context, r pods) error {
			return errors.Join(r.Evict(ctx, "web"), r.Evict(ctx, "web"))
		}},
		"a Binding": {podJSON, func(ctx context.Context, r pods) error {
			return errOf(r.Subresource("binding").Create(ctx, kube.Object{"target": kube.Object{"name": "node"}}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, r := startWithPods(t)
			must(r.Create(t.Context(), object(t, test.pod)))(t)
			catchUpWithPods(t, s, r)
			s.run(func(ctx context.Context) error {
				check(t, test.write(ctx, r.WithName("web")))
				return io.EOF
			})
			catchUpWithPods(t, s, r)
			equal(t, s.shown.all(), []string{"nil", "nil"})
		})
	}
}

func TestKubeletsEndOfADeletionCutsTheBackoff(t *testing.T) {
	t.Parallel()
	s, r := startWithPods(t)
	must(r.Create(t.Context(), object(t, podOnANode)))(t)
	catchUpWithPods(t, s, r)
	s.run(func(ctx context.Context) error { return cmp.Or(r.Evict(ctx, "web"), io.EOF) })
	catchUpWithPods(t, s, r)
	equal(t, len(s.shown.all()), 2)
	check(t, r.Delete(t.Context(), "web", kube.GracePeriod(0)))
	equal(t, s.after(2), "nil")
}

// A repeated eviction causes no event, so it must not take a later one for its own.
func TestChangesToAnEvictedPodsSuccessorCutTheBackoff(t *testing.T) {
	t.Parallel()
	s, r := startWithPods(t)
	var keepFailing func(context.Context) error
	keepFailing = func(context.Context) error {
		s.next <- keepFailing
		return io.EOF
	}
	must(r.Create(t.Context(), object(t, podOnANode)))(t)
	catchUpWithPods(t, s, r)
	s.run(func(ctx context.Context) error {
		check(t, errors.Join(r.Evict(ctx, "web"), r.Evict(ctx, "web"), r.Evict(ctx, "web")))
		return keepFailing(ctx)
	})
	ctx := t.Context()
	for i, change := range []func() error{
		func() error { return r.Delete(ctx, "web", kube.GracePeriod(0)) },
		func() error { return errOf(r.Create(ctx, object(t, podOnANode))) },
		func() error { return errOf(r.Patch(ctx, "web", merge(stepOne))) },
		func() error { return r.Delete(ctx, "web") },
	} {
		before := len(s.shown.all())
		check(t, change())
		if catchUpWithPods(t, s, r); len(s.shown.all()) == before {
			t.Errorf("change %d caused no run, want one", i)
		}
	}
}

// catchUpWithPods returns once the runs for all earlier events are over. A watch keeps
// its order, so a run of "mark" shows that those events have come.
func catchUpWithPods(t *testing.T, s *steppedRun, pods kube.Resource[kube.Object]) {
	mark := object(t, podJSON)
	mark["metadata"] = kube.ObjectMeta{Name: "mark", Labels: map[string]string{"at": rand.Text()}}
	must(pods.Apply(t.Context(), "m", mark))(t)
	testkit.Receive(t, s.marks)
	s.flush() // a key that was running when its event came is queued behind the mark
}

// startWithPods reconciles ConfigMaps, which the pods of the same names wake.
func startWithPods(t *testing.T) (*steppedRun, kube.Resource[kube.Object]) {
	c := kubetest.Client(t)
	pods := kube.For[kube.Object](c, kube.Pods)
	return startStepped(t, kube.For[kube.Object](c, kube.ConfigMaps), c.Namespace(), showStep, kube.Mapped(pods, func(pod kube.Object) []kube.Key {
		return []kube.Key{{Namespace: c.Namespace(), Name: pod.Meta().Name}}
	})), pods
}
