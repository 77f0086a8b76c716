package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestWatch(t *testing.T) {
	t.Parallel()
	config, logs, ctx := kubetest.Config(t), &logbook{}, t.Context()
	config.Logger = logs.logger()
	sent := spy(config)
	maps := configMaps(kubetest.Connect(t, config))
	a := must(maps.Create(ctx, newMap("a", "k", "1")))(t)
	w := startWatch(t, maps, kube.WatchOptions{SendSynced: true})
	equal(t, w.expect("ADDED a"), kube.WatchEvent[configMap]{Type: kube.Added, Key: kube.Key{Namespace: config.Namespace, Name: "a"}, UID: a.Metadata.UID, Object: a})
	w.expect("SYNCED")
	huge := strings.Repeat("<", 1<<20-10) // a line of over 6 MB
	must(maps.Create(ctx, newMap("b", "k", huge)))(t)
	if got := w.expect("ADDED b").Object.Data["k"]; got != huge {
		t.Errorf("a value of %d bytes came as another, of %d", len(huge), len(got))
	}
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"2"}}`)))(t)
	check(t, maps.Delete(ctx, "a"))
	equal(t, w.expect("MODIFIED a", "DELETED a").Object.Data["k"], "2")

	contains(t, logs.String(), "watch="+w.reports.all()[0].ID)
	equal(t, sent.count(func(req *http.Request) bool {
		query := req.URL.Query()
		seconds, _ := strconv.Atoi(query.Get("timeoutSeconds"))
		return isWatch(req) && query.Get("resourceVersion") != "" && query.Get("allowWatchBookmarks") == "true" && seconds >= 540 && seconds <= 600
	}), 1)
}

func TestWatchEnds(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), false)
	fill(t, kube.For[kube.Object](direct, kube.ConfigMaps), 3, kube.Object{})
	for _, leave := range []string{"break", "cancel"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		var got []error
		for event, err := range configMaps(through).Watch(ctx, &kube.WatchOptions{OnReport: func(kube.WatchReport) {
			must(configMaps(direct).Create(ctx, newMap(leave)))(t)
		}}) {
			if event.Key.Name == leave && leave == "break" {
				break
			} else if event.Key.Name == leave {
				cancel(io.ErrClosedPipe)
			} else if err != nil {
				got = append(got, err)
			}
		}
		cancel(nil)
		equal(t, fmt.Sprint(got), map[string]string{"break": "[]", "cancel": "[" + io.ErrClosedPipe.Error() + "]"}[leave])
		eventually(t, "no connection", func() bool { _, open := relay.Connections(); return open == 0 })
	}
}

func TestWatchFailsEarly(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	c := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, c, "lister")
	kubetest.Grant(t, c, "lister", c.Namespace(), kubetest.Allow(kube.ConfigMaps, "list"))
	lister := kubetest.Connect(t, config)
	for _, tc := range []struct {
		r    kube.Resource[configMap]
		want error
	}{
		{kube.For[configMap](lister, kube.Secrets), kube.ErrForbidden},
		{configMaps(lister), kube.ErrForbidden},
		{configMaps(lister).InNamespace(c.Namespace(), "default"), kube.ErrForbidden},
		{kube.For[configMap](c, kube.Kind{Group: "nothing.example.com", Version: "v1", Plural: "things"}), kube.ErrNotServed},
		{configMaps(c).WithField("no.such", "field"), kube.ErrInvalid},
	} {
		w := startWatch(t, tc.r, kube.WatchOptions{})
		fails(t, w.end(), tc.want)
		equal(t, w.count(kube.WatchGaveUp), 1)
	}
}

func TestServerThatSpeaksPlainHTTPEndsAWatch(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	c := kubetest.Connect(t, &kube.Config{Server: strings.Replace(server.URL, "http:", "https:", 1)})
	fails(t, startWatch(t, configMaps(c), kube.WatchOptions{}).end(), http.ErrSchemeMismatch)
}

func TestWatchResumes(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		direct, through, relay := relayed(t, testkit.Plane(t), http2)
		maps, ctx := configMaps(direct), t.Context()
		w := startWatch(t, configMaps(through), kube.WatchOptions{IdleTimeout: 300 * time.Millisecond})
		w.connected(3)
		equal(t, len(w.problems.all()), 0) // a quiet kind is no failure
		for i, fault := range []func(change func()){
			func(change func()) { relay.Tear(); change() },
			func(change func()) { relay.Cut(); change() },
			func(change func()) { during(relay, change) },
		} {
			name := strconv.Itoa(i)
			fault(func() {
				must(maps.Create(ctx, newMap(name)))(t)
				must(maps.Patch(ctx, name, merge(`{"data":{"k":"v"}}`)))(t)
				check(t, maps.Delete(ctx, name))
			})
			w.expect("ADDED "+name, "MODIFIED "+name, "DELETED "+name)
		}
	})
}

func TestWatchRelistsAfterCompaction(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.OwnPlane(t), t.Context()
	direct, through, relay := relayed(t, p, true)
	events, template := kube.For[kube.Object](direct, kube.CoreEvents), eventIn(direct.Namespace())
	template["message"] = "old"
	fill(t, events, 504, template)
	w := startWatch(t, kube.For[kube.Object](through, kube.CoreEvents), kube.WatchOptions{})
	for i := range 504 {
		w.expect(fmt.Sprintf("ADDED n%04d", i))
	}
	w.connected(1)
	relay.Intercept(refuse(1<<30, 429, func(*http.Request) bool { return true }))
	relay.Cut()
	check(t, events.Delete(ctx, "n0000"))
	check(t, events.Delete(ctx, "n0001"))
	must(events.WithName("n0001").Create(ctx, template))(t)
	must(events.Patch(ctx, "n0002", merge(`{"message":"new"}`)))(t)
	must(events.WithName("z").Create(ctx, template))(t)
	check(t, p.Compact(ctx))
	// The relist fails twice on its second page, which must delete nothing.
	relay.Intercept(refuse(2, 500, func(req *http.Request) bool { return req.URL.Query().Has("continue") }))
	equal(t, w.expect("DELETED n0000").Object.GetString("message"), "old")
	if old, fresh := w.expect("DELETED n0001"), w.expect("ADDED n0001"); old.UID == fresh.UID {
		t.Error("the recreated object has the old UID")
	}
	w.expect("MODIFIED n0002", "ADDED z")
	check(t, events.Delete(ctx, "z"))
	w.expect("DELETED z")
	equal(t, w.count(kube.WatchRelisted), 1)
	equal(t, w.missed(), 4)
	fails(t, startWatch(t, events, kube.WatchOptions{ResourceVersion: "2"}).end(), kube.ErrExpired)
}

func TestWatchFromAVersion(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a")))(t)
	version := must(maps.Create(ctx, newMap("b")))(t).Metadata.ResourceVersion
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"v"}}`)))(t)
	check(t, maps.Delete(ctx, "b"))
	must(maps.Create(ctx, newMap("c")))(t)
	startWatch(t, maps, kube.WatchOptions{ResourceVersion: version}).expect("MODIFIED a", "DELETED b", "ADDED c")
	fails(t, startWatch(t, maps, kube.WatchOptions{ResourceVersion: "abc"}).end(), kube.ErrInvalid)
	fails(t, startWatch(t, maps, kube.WatchOptions{ResourceVersion: "999999999"}).end(), nil, "Too large resource version")
}

func TestWatchOutlivesItsKind(t *testing.T) {
	t.Parallel()
	c := kubetest.Connect(t, testkit.Config(t, testkit.OwnPlane(t)))
	r := kube.For[sized](c, widgets(t, c))
	setSize(t, r, "a", "1")
	w := startWatch(t, r, kube.WatchOptions{ServerTimeout: time.Second})
	w.expect("ADDED a")
	w.connected(2)
	crds := kube.For[kube.Object](c, kube.CustomResourceDefinitions)
	check(t, crds.Delete(t.Context(), "widgets.example.com"))
	w.expect("DELETED a")
	check(t, crds.WaitGone(t.Context(), "widgets.example.com"))
	eventually(t, "a 404", func() bool {
		return w.problems.count(func(err error) bool { return errors.Is(err, kube.ErrNotServed) }) > 0
	})
	fails(t, r.WaitGone(t.Context(), "a"), kube.ErrNotServed)
	widgets(t, c)
	setSize(t, r, "b", "1")
	w.expect("ADDED b")
}

func TestWatchSeveralNamespaces(t *testing.T) {
	t.Parallel()
	config, other, ctx := kubetest.Config(t), kubetest.Client(t), t.Context()
	c := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, c, "reader")
	for _, in := range []*kube.Client{c, other} {
		kubetest.Grant(t, c, "reader", in.Namespace(), kubetest.Allow(kube.ConfigMaps, "list", "watch"))
		must(configMaps(in).Create(ctx, newMap("a")))(t)
	}
	w := startWatch(t, configMaps(kubetest.Connect(t, config)).InNamespace(c.Namespace(), other.Namespace()), kube.WatchOptions{SendSynced: true})
	w.expect("ADDED a", "ADDED a", "SYNCED")
	for _, in := range []*kube.Client{c, other} {
		check(t, configMaps(in).Delete(ctx, "a"))
		equal(t, w.expect("DELETED a").Key.Namespace, in.Namespace())
	}
}

func TestLeavingAFilterIsDeleted(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	type dataOnly struct{ Data map[string]string }
	var watches []*watching[dataOnly]
	for _, r := range []kube.Resource[configMap]{
		maps.WithLabel("on", "yes"), maps.WithAnnotation("on", "yes"), maps.WithName("a").Where(func(m configMap) bool { return m.Data["on"] == "yes" }),
	} {
		watches = append(watches, startWatch(t, kube.As[dataOnly](r), kube.WatchOptions{}))
		watches[len(watches)-1].connected(1)
	}
	deleting := startWatch(t, kube.As[dataOnly](maps).WithDeletionTimestamp(), kube.WatchOptions{})
	deleting.connected(1)
	for _, on := range []string{"no", "yes", "no", "yes"} {
		set := map[string]string{"on": on}
		must(maps.Apply(ctx, "m", configMap{Metadata: kube.ObjectMeta{Name: "a", Labels: set, Annotations: set, Finalizers: []string{"a.io/b"}}, Data: set}))(t)
	}
	for _, w := range watches {
		equal(t, w.expect("ADDED a", "DELETED a").Object.Data["on"], "yes")
		w.expect("ADDED a")
	}
	check(t, maps.Delete(ctx, "a"))
	check(t, maps.RemoveFinalizer(ctx, "a", "a.io/b"))
	deleting.expect("ADDED a", "DELETED a")
}

func TestUndecodableObjectsAreNotDeleted(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	r := kube.For[sized](c, widgets(t, c))
	setSize(t, r, "bad", `"big"`)
	setSize(t, r, "good", "1")
	w := startWatch(t, r, kube.WatchOptions{Relist: 200 * time.Millisecond})
	w.expect("ADDED good")
	fails(t, w.problems.all()[0], nil, "/bad does not fit", "size")
	setSize(t, r, "good", `"big"`)
	relists := w.count(kube.WatchRelisted)
	eventually(t, "relists", func() bool { return w.count(kube.WatchRelisted) > relists+2 })
	setSize(t, r, "bad", "2")
	w.expect("ADDED bad")
	check(t, r.Delete(t.Context(), "good"))
	equal(t, w.expect("DELETED good").Object.Spec.Size, 1)
}

func TestWatchLeavesADeadConnection(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		direct, through, relay := relayed(t, testkit.Plane(t), http2)
		busy := startWatch(t, kube.For[configMap](through, kube.Secrets), kube.WatchOptions{}) // keeps the connection in use
		busy.connected(1)
		w := startWatch(t, configMaps(through), kube.WatchOptions{IdleTimeout: time.Second})
		w.connected(1)
		relay.Stall()
		must(configMaps(direct).Create(t.Context(), newMap("a")))(t)
		w.expect("ADDED a")
		equal(t, len(w.problems.all()), 0)
		equal(t, busy.count(kube.WatchReconnecting), 0)
	})
}

func TestWatchTimers(t *testing.T) {
	for name, tc := range map[string]struct {
		opts      kube.WatchOptions
		low, high time.Duration // when the silent stream is replaced; zero for 1.1 times what was asked
	}{
		"idle":           {low: 300 * time.Second, high: 300 * time.Second},
		"server timeout": {opts: kube.WatchOptions{IdleTimeout: -1, Relist: -1}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, lasted := time.Now(), make(chan time.Duration, 10)
				w := faultyStreams(t, tc.opts, func(n int, req *http.Request) (*http.Response, error) {
					if n == 1 && tc.low == 0 {
						tc.low = must(time.ParseDuration(req.URL.Query().Get("timeoutSeconds")+"s"))(t) / 10 * 11
						tc.high = tc.low
					} else if n == 2 {
						lasted <- time.Since(start)
					}
					return hanging(req.Context(), "")
				})
				if d := <-lasted; d < tc.low || d > tc.high {
					t.Errorf("the stream lasted %s, want %s to %s", d, tc.low, tc.high)
				}
				pass(time.Second)
				equal(t, w.totals(), watchTotals{})
			})
		})
	}
}

func TestChecksComeAboutEveryTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := faultyStreams(t, kube.WatchOptions{}, func(_ int, req *http.Request) (*http.Response, error) { return hanging(req.Context(), "") })
		pass(10*time.Hour + time.Minute)
		inRange(t, "checks in ten hours", w.count(kube.WatchRelisted), 60, 67)
	})
}

// defaultLog collects what goes to slog.Default. The test must not be parallel.
func defaultLog(t *testing.T) *logbook {
	logs, old, flags := &logbook{}, slog.Default(), log.Flags()
	slog.SetDefault(logs.logger())
	t.Cleanup(func() {
		slog.SetDefault(old)
		log.SetOutput(os.Stderr)
		log.SetFlags(flags)
	})
	return logs
}

func TestOutageGoesToTheDefaultLog(t *testing.T) {
	for name, tc := range map[string]struct {
		lasts     time.Duration
		config    func(*kube.Config)
		onError   func(error)
		low, high int // lines about the outage
	}{
		"an hour":         {lasts: time.Hour, low: 30, high: 60},
		"a minute":        {lasts: time.Minute, low: 1, high: 1},
		"a blip":          {lasts: 5 * time.Second},
		"with an OnError": {lasts: time.Hour, onError: func(error) {}},
		"with a Logger":   {lasts: time.Hour, config: func(c *kube.Config) { c.Logger = slog.New(slog.DiscardHandler) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				logs, start := defaultLog(t), time.Now()
				c := faulty(t, func(req *http.Request) (*http.Response, error) {
					switch {
					case time.Since(start) < tc.lasts:
						return respond(503, "no healthy upstream")
					case isWatch(req):
						return hanging(req.Context(), "")
					}
					return respond(200, pageJSON("1", ""))
				}, func(c *kube.Config) {
					if tc.config != nil {
						tc.config(c)
					}
				})
				testkit.Go(t, kube.NewCache(configMaps(c).InNamespace("a", "b", "c"), &kube.WatchOptions{OnError: tc.onError}).Run)
				pass(tc.lasts + time.Minute)
				outages := logs.count(func(line string) bool { return strings.Contains(line, "no healthy upstream") })
				inRange(t, "lines with the cause", outages, tc.low, tc.high)
				equal(t, len(logs.all()), outages+min(outages, 1))
				if outages > 0 {
					contains(t, logs.all()[outages], "works again", "ConfigMap")
				}
			})
		})
	}
}

func TestWatchLineLimit(t *testing.T) {
	line := func(size int) string {
		const frame = `{"type":"ADDED","object":{"metadata":{"name":"a"},"pad":"%s"}}`
		return fmt.Sprintf(frame, strings.Repeat("x", size-len(frame)+2)) + "\n"
	}
	w := faultyStreams(t, kube.WatchOptions{}, func(n int, req *http.Request) (*http.Response, error) {
		if n > 1 {
			return hanging(req.Context(), "")
		}
		return respond(200, line(64<<20)+line(64<<20+1))
	})
	w.expect("ADDED a", "DELETED a") // the list that follows is empty
	fails(t, errors.Join(w.problems.all()...), nil, "larger than 64 MiB")
}

func TestWait(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[sized](c, widgets(t, c))
	check(t, r.WaitGone(ctx, "a"))
	setSize(t, r, "a", "1")
	got, err := r.Wait(ctx, "a", func(w sized) bool {
		if w.Spec.Size == 1 {
			setSize(t, r, "other", "2")
			setSize(t, r, "a", "3")
		}
		return w.Spec.Size > 1
	})
	check(t, err)
	equal(t, got.Spec.Size, 3)
	fails(t, errOf(r.Wait(ctx, "a", func(sized) bool { return r.Delete(ctx, "a") != nil })), kube.ErrNotFound, "went away")
	setSize(t, r, "bad", `"big"`)
	fails(t, errOf(r.Wait(ctx, "bad", func(sized) bool { return true })), nil, "does not fit")

	check(t, r.AddFinalizer(ctx, "other", "a.io/b"))
	check(t, r.Delete(ctx, "other"))
	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	fails(t, r.WaitGone(soon, "other"), context.DeadlineExceeded)
	fails(t, errOf(r.Wait(soon, "missing", func(sized) bool { return true })), context.DeadlineExceeded)
	testkit.Go(t, func(ctx context.Context) error { return r.RemoveFinalizer(ctx, "other", "a.io/b") })
	check(t, r.WaitGone(ctx, "other"))
	fails(t, errOf(r.Get(ctx, "other")), kube.ErrNotFound)
}

func TestWaitGivesTheLastStateWithItsError(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("a", "state", "new")))(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	last, err := maps.Wait(ctx, "a", func(m configMap) bool {
		if m.Data["state"] == "stuck" {
			cancel()
		} else {
			must(maps.Patch(ctx, "a", merge(`{"data":{"state":"stuck"}}`)))(t)
		}
		return false
	})
	fails(t, err, context.Canceled, "exists, but")
	equal(t, last.Data["state"], "stuck")
	last, err = maps.Wait(t.Context(), "a", func(configMap) bool { return maps.Delete(t.Context(), "a") != nil })
	fails(t, err, kube.ErrNotFound)
	equal(t, last.Data["state"], "stuck")
}

func TestWaitOpensNoWatchIfItsConditionHolds(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	sent := spy(config)
	maps := configMaps(kubetest.Connect(t, config))
	must(maps.Create(t.Context(), newMap("a")))(t)
	for range 20 {
		must(maps.Wait(t.Context(), "a", func(configMap) bool { return errOf(maps.Get(t.Context(), "a")) == nil }))(t)
		check(t, maps.WaitGone(t.Context(), "b"))
	}
	equal(t, sent.count(isWatch), 0)
}

func TestWaitsEndIfTheKindGoesWhileTheyAreDisconnected(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.OwnPlane(t), true)
	kind := widgets(t, direct)
	setSize(t, kube.For[sized](direct, kind), "a", "1")
	var streams atomic.Int32
	relay.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		if isWatch(req) {
			streams.Add(1)
		}
		return false
	})
	r, ended := kube.For[sized](through, kind), make(chan error, 2)
	go func() { ended <- r.WaitGone(t.Context(), "a") }()
	go func() { ended <- errOf(r.Wait(t.Context(), "a", func(sized) bool { return false })) }()
	eventually(t, "both waits to watch", func() bool { return streams.Load() >= 2 })
	during(relay, func() {
		crds := kube.For[kube.Object](direct, kube.CustomResourceDefinitions)
		check(t, crds.Delete(t.Context(), "widgets.example.com"))
		eventually(t, "the kind to go", func() bool {
			return errors.Is(errOf(kube.For[sized](direct, kind).List(t.Context())), kube.ErrNotServed)
		})
	})
	fails(t, testkit.Receive(t, ended), kube.ErrNotServed)
	fails(t, testkit.Receive(t, ended), kube.ErrNotServed)
}

func TestWaitGoneForOneUID(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	old := must(maps.Create(t.Context(), newMap("a")))(t)
	check(t, maps.Delete(t.Context(), "a"))
	must(maps.Create(t.Context(), newMap("a")))(t)
	ended := make(chan error, 1)
	go func() {
		ended <- maps.Where(func(m configMap) bool { return m.Metadata.UID == old.Metadata.UID }).WaitGone(t.Context(), "a")
	}()
	check(t, testkit.Receive(t, ended))
}

func TestWaitNamesAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := configMaps(faulty(t, func(*http.Request) (*http.Response, error) { return respond(503, "down") })).WaitGone(ctx, "a")
		fails(t, err, context.DeadlineExceeded, "503")
	})
}

func TestWaitSaysWhetherTheObjectExisted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			if isWatch(req) {
				return hanging(req.Context(), eventLine("ADDED", "another", "3"))
			}
			return respond(200, pageJSON("2", "", itemJSON("here", "1"))) // whatever the selector
		}))
		for name, want := range map[string]string{"here": "the object exists, but", "absent": "the object does not exist"} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, err := maps.Wait(ctx, name, func(m configMap) bool { return m.Metadata.Name != name })
			fails(t, err, context.DeadlineExceeded, strconv.Quote(name), want)
			cancel()
		}
	})
}
