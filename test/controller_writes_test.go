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
	gate    sync.RWMutex
	delay   func() time.Duration                      // of each piece of a stream, if set
	drop    atomic.Bool                               // all events from now on
	answers func(*http.Request, *http.Response) error // sees each other answer first; an error loses it
}

func (w *watchRelay) connect(t *testing.T, config kube.Config) *kube.Client {
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && isWatch(req) {
				resp.Body = relayedStream{resp.Body, w}
			} else if err == nil && w.answers != nil {
				if err := w.answers(req, resp); err != nil {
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
	wake      chan kube.Key
	next      chan func(context.Context) error // what the next run does
	shown     journal[string]
	marks     chan bool
}

func startStepped(t *testing.T, r kube.Resource[kube.Object], namespace string, show func(kube.Object) string, triggers ...kube.Trigger) *steppedRun {
	s := &steppedRun{t: t, namespace: namespace, wake: make(chan kube.Key), next: make(chan func(context.Context) error, 1), marks: make(chan bool, 1)}
	opts := kube.ReconcileOptions{Workers: 1, RetryDelay: time.Hour, OnError: func(error) {}, Triggers: append(triggers, kube.FromChannel(s.wake))}
	startReconcile(t, r, opts, func(ctx context.Context, key kube.Key, obj *kube.Object) error {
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
	})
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
		kind     kube.Kind // ConfigMaps if zero
		existing string
		deleting bool
		write    func(env) error
		held     bool
		want     string // shown to the next run
	}{
		"Patch":   {existing: selected, write: patch(stepOne), held: true, want: "step 1"},
		"Apply":   {existing: selected, write: func(e env) error { return errOf(e.Apply(e, "m", changed)) }, held: true, want: "step 1"},
		"Replace": {existing: selected, write: func(e env) error { return errOf(e.Replace(e, changed)) }, held: true, want: "step 1"},
		"Create":  {write: func(e env) error { return errOf(e.Create(e, changed)) }, held: true, want: "step 1"},
		"Update": {existing: selected, held: true, want: "step 1", write: func(e env) error {
			return errOf(e.Update(e, "web", func(o *kube.Object) error { return o.Set("1", "metadata", "annotations", "step") }))
		}},
		"Do": {existing: selected, held: true, want: "step 1", write: func(e env) error {
			path := "/api/v1/namespaces/" + e.client.Namespace() + "/configmaps/web"
			req, _ := http.NewRequestWithContext(e, http.MethodPatch, path, strings.NewReader(stepOne))
			req.Header.Set("Content-Type", "application/merge-patch+json")
			resp, err := e.client.Do(req)
			if err != nil {
				return err
			}
			return errors.Join(json.NewDecoder(resp.Body).Decode(new(kube.Object)), resp.Body.Close())
		}},
		"status": {kind: kube.Pods, existing: podJSON, held: true, want: "step 1", write: func(e env) error {
			return errOf(e.Subresource("status").Patch(e, "web", merge(stepOne)))
		}},
		"scale": {kind: kube.Deployments, existing: deployment, held: true, want: "step  with 5", write: func(e env) error {
			return e.SetScale(e, "web", 5)
		}},
		"Delete":                       {existing: selected, write: remove(), held: true, want: "nil"},
		"Delete that gives the object": {kind: kube.ServiceAccounts, existing: selected, write: remove(), held: true, want: "nil"},
		"Delete of a pod":              {kind: kube.Pods, existing: podJSON, write: remove(), held: true, want: "nil"},
		"Delete with a finalizer":      {existing: finalized, write: remove(), held: true, want: "deleting"},
		"the last finalizer":           {existing: finalized, deleting: true, write: patch(`{"metadata":{"finalizers":null}}`), held: true, want: "nil"},
		"DeleteAll": {existing: selected, held: true, want: "nil", write: func(e env) error {
			return e.WithLabel("app", "web").DeleteAll(e)
		}},
		"DeleteAll of a pod": {kind: kube.Pods, existing: podJSON, held: true, want: "nil", write: func(e env) error {
			return e.WithName("web").DeleteAll(e)
		}},
		"DeleteAll that ends a grace period": {kind: kube.Pods, existing: podOnANode, deleting: true, held: true, want: "nil", write: func(e env) error {
			return e.WithName("web").DeleteAll(e, kube.GracePeriod(0))
		}},
		"Evict":                          {kind: kube.Pods, existing: podJSON, write: evict(), held: true, want: "nil"},
		"Evict with a grace period":      {kind: kube.Pods, existing: podOnANode, write: evict(), held: true, want: "deleting"},
		"Evict that ends a grace period": {kind: kube.Pods, existing: podOnANode, deleting: true, write: evict(kube.GracePeriod(0)), held: true, want: "nil"},
		"Evict of a terminating pod":     {kind: kube.Pods, existing: podOnANode, deleting: true, write: evict(), held: true, want: "deleting"},
		"Create and Delete": {held: true, want: "nil", write: func(e env) error {
			return errors.Join(errOf(e.Create(e, changed)), e.Delete(e, "web"))
		}},
		"out of the selection":  {existing: selected, write: patch(`{"metadata":{"labels":null}}`), held: true, want: "nil"},
		"into the selection":    {existing: `{}`, write: patch(selected), held: true, want: "step "},
		"out of a filter":       {existing: selected, write: patch(`{"data":{"hidden":"yes"}}`), held: true, want: "nil"},
		"outside a filter":      {existing: `{"metadata":{"labels":{"app":"web"}},"data":{"hidden":"yes"}}`, write: patch(stepOne), held: true, want: "nil"},
		"outside the selection": {existing: `{}`, write: patch(stepOne), want: "nil"},
		"Delete outside":        {existing: `{}`, write: remove(), want: "nil"},
		"no change":             {existing: selected, write: patch(selected), want: "step "},
		"dry run":               {existing: selected, write: patch(stepOne, kube.DryRun()), want: "step "},
		"dry run of Delete":     {existing: selected, write: remove(kube.DryRun()), want: "step "},
		"dry run of Evict":      {kind: kube.Pods, existing: podJSON, write: evict(kube.DryRun()), want: "step "},
		"a Binding": {kind: kube.Pods, existing: podJSON, held: true, want: "step 1", write: func(e env) error {
			binding := object(t, `{"metadata":{"name":"web","annotations":{"step":"1"}},"target":{"name":"node"}}`)
			return errOf(kube.For[kube.Object](e.client, kube.Bindings).Create(e, binding))
		}},
		"refused": {existing: selected, want: "step ", write: func(e env) error {
			fails(t, patch(`{"metadata":{"resourceVersion":"1"}}`)(e), kube.ErrConflict)
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			relay := &watchRelay{}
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
			resume := relay.pause(t)
			s.run(func(ctx context.Context) error {
				if err := test.write(env{ctx, r, c}); err != nil {
					t.Error(err)
				}
				return nil
			})
			runs := len(s.shown.all())
			if shown := s.run(nil); (len(shown) == 0) != test.held {
				t.Errorf("with the watch paused, the next runs were shown %q; want them held: %t", shown, test.held)
			}
			resume()
			if got := s.after(runs); got != test.want {
				t.Errorf("the next run was shown %q, want %q", got, test.want)
			}
		})
	}
}

func TestHoldEndsWhenStorageIsRestored(t *testing.T) {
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
	equal(t, s.run(nil), []string{})
	check(t, errors.Join(p.Wipe(), p.Restart(t.Context())))
	equal(t, s.after(1), "nil")
}

func TestOwnWritesDoNotCutTheBackoff(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"the event comes first", "the answer comes first"} {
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
				relay.answers = func(req *http.Request, _ *http.Response) error {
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
// late, others write too, and some answers are lost.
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
	relay.answers = func(req *http.Request, _ *http.Response) error {
		if req.Method == http.MethodGet {
			return nil
		}
		if writes.Add(1); roll(20) == 0 && lost.Add(1) <= 2 {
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
		if p.steps++; p.steps >= steps {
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

// A real server cannot be made to lose an event, nor to have opaque versions.
func TestHoldAlwaysEnds(t *testing.T) {
	const stored = `{"metadata":{"name":"a","namespace":"default","uid":"u","resourceVersion":"%s"}}`
	event := func(version string) string { return fmt.Sprintf(`{"type":"MODIFIED","object":`+stored+"}\n", version) }
	for name, test := range map[string]struct {
		first, written string
		code           int    // of the write's answer; zero for a broken connection
		early, late    string // events before the answer, and a second after it
		downFor        time.Duration
		low, high      time.Duration
	}{
		"the event never comes":            {first: "1", written: "5", code: 200, low: 15 * time.Minute, high: 15 * time.Minute},
		"a later event comes":              {first: "1", written: "5", code: 200, late: event("7"), low: time.Second, high: time.Second},
		"a bookmark comes":                 {first: "1", written: "5", code: 200, late: eventLine("BOOKMARK", "", "7"), low: time.Second, high: time.Second},
		"the versions went back":           {first: "9", written: "5", code: 200, late: event("12"), low: time.Second, high: time.Second},
		"the answer is lost":               {first: "1", low: 5 * time.Second, high: 5 * time.Second},
		"the answer is a 504":              {first: "1", code: 504, low: 5 * time.Second, high: 5 * time.Second},
		"the answer is lost in an outage":  {first: "1", downFor: time.Minute, low: time.Minute, high: 100 * time.Second},
		"opaque versions":                  {first: "x", written: "y", code: 200, late: event("y"), low: time.Second, high: time.Second},
		"opaque, and the event came first": {first: "x", written: "y", code: 200, early: event("y")},
		"opaque, and two came first":       {first: "x", written: "y", code: 200, early: event("y") + event("z"), low: 5 * time.Second, high: 5 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				stream, events := io.Pipe()
				maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
					switch {
					case isPatch(req):
						_, _ = io.WriteString(events, test.early)
						time.AfterFunc(time.Second, func() { _, _ = io.WriteString(events, test.late) })
						<-time.After(time.Nanosecond) // all else comes first
						if test.code == 0 {
							return nil, io.ErrUnexpectedEOF
						}
						return answer(test.code, fmt.Sprintf(stored, test.written))
					case !isWatch(req):
						if time.Since(start) > 0 && time.Since(start) < test.downFor {
							return answer(429, "")
						}
						return answer(200, fmt.Sprintf(`{"metadata":{"resourceVersion":"%s"},"items":[`+stored+`]}`, test.first, test.first))
					case time.Since(start) < test.downFor:
						_ = stream.Close()
						return answer(429, "")
					case test.downFor > 0:
						return hanging(req.Context(), "")
					}
					context.AfterFunc(req.Context(), func() { _ = stream.Close() })
					return &http.Response{StatusCode: 200, Body: stream}, nil
				}))
				var runs journal[time.Duration]
				startReconcile(t, maps, kube.ReconcileOptions{OnError: func(error) {}}, func(ctx context.Context, _ kube.Key, _ *configMap) error {
					if runs.add(time.Since(start).Truncate(time.Millisecond)); len(runs.all()) > 1 {
						return nil
					}
					_, _ = maps.Patch(ctx, "a", merge(`{}`))
					return kube.RequeueAfter(time.Nanosecond)
				})
				pass(time.Hour)
				if got := runs.all(); len(got) < 2 || got[1] < test.low || got[1] > test.high {
					t.Errorf("the runs were at %v, want the second between %s and %s", got, test.low, test.high)
				}
			})
		})
	}
}

func TestWriteToAnotherClusterHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
			return answer(200, `{"metadata":{"name":"n0","namespace":"default","uid":"other","resourceVersion":"900"}}`)
		}, func(config *kube.Config) { config.Server = "https://127.0.0.1:2" }))
		var runs atomic.Int32
		startReconcile(t, listOnly(t, 1), kube.ReconcileOptions{}, func(ctx context.Context, key kube.Key, _ *configMap) error {
			runs.Add(1)
			return cmp.Or(errOf(other.Patch(ctx, key.Name, merge(`{}`))), kube.RequeueAfter(time.Second))
		})
		pass(3 * time.Second)
		equal(t, runs.Load(), 4)
	})
}

// A write that changes nothing is answered with the version of the write before it.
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

// The watch has yet to notice that the versions went back, so it seems to be ahead.
func TestCreateOnRestoredStorageHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const created = `{"metadata":{"name":"a","namespace":"default","uid":"u","resourceVersion":"5"}}`
		stream, events := io.Pipe()
		list := `{"metadata":{"resourceVersion":"900"},"items":[]}`
		maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch {
			case req.Method == http.MethodPost:
				list = `{"metadata":{"resourceVersion":"5"},"items":[` + created + `]}`
				return answer(201, created)
			case !isWatch(req):
				return answer(200, list)
			case req.URL.Query().Get("resourceVersion") == "5":
				return hanging(req.Context(), "")
			}
			return &http.Response{StatusCode: 200, Body: stream}, nil
		}))
		var runs journal[string]
		wake := make(chan kube.Key)
		opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(wake)}}
		startReconcile(t, maps, opts, func(ctx context.Context, key kube.Key, m *configMap) error {
			if runs.add(versionOf(m)); len(runs.all()) > 1 {
				return nil
			}
			return cmp.Or(errOf(maps.Create(ctx, newMap(key.Name))), kube.RequeueAfter(time.Millisecond))
		})
		synctest.Wait()
		wake <- kube.Key{Namespace: "default", Name: "a"}
		pass(time.Second)
		_, _ = io.WriteString(events, `{"type":"ERROR","object":{"kind":"Status","status":"Failure","reason":"Expired","code":410}}`+"\n")
		_ = events.Close()
		pass(time.Minute)
		equal(t, runs.all(), []string{"gone", "5"})
	})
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
		"Evict, with ever less time": {podOnANode, func(ctx context.Context, r pods) error {
			return errors.Join(r.Evict(ctx, "web"), r.Evict(ctx, "web", kube.GracePeriod(10*time.Second)), r.Evict(ctx, "web", now))
		}},
		"a binding": {podJSON, func(ctx context.Context, r pods) error {
			return errOf(r.Subresource("binding").Create(ctx, kube.Object{"target": kube.Object{"name": "node"}}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, r := startWithPods(t)
			s.run(func(ctx context.Context) error {
				must(r.Create(ctx, object(t, test.pod)))(t)
				check(t, test.write(ctx, r.WithName("web")))
				return io.EOF
			})
			catchUpWithPods(t, s, r)
			equal(t, s.shown.all(), []string{"nil"})
		})
	}
}

func TestKubeletsEndOfADeletionCutsTheBackoff(t *testing.T) {
	t.Parallel()
	s, r := startWithPods(t)
	s.run(func(ctx context.Context) error {
		must(r.Create(ctx, object(t, podOnANode)))(t)
		return cmp.Or(r.Evict(ctx, "web"), io.EOF)
	})
	check(t, r.Delete(t.Context(), "web", kube.GracePeriod(0)))
	equal(t, s.after(1), "nil")
}

// A repeated eviction causes no event, so it must not wait for one.
func TestChangesToAnEvictedPodsSuccessorCutTheBackoff(t *testing.T) {
	t.Parallel()
	s, r := startWithPods(t)
	var keepFailing func(context.Context) error
	keepFailing = func(context.Context) error {
		s.next <- keepFailing
		return io.EOF
	}
	s.run(func(ctx context.Context) error {
		must(r.Create(ctx, object(t, podOnANode)))(t)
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
