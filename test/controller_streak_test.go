package kube_test

import (
	"cmp"
	"context"
	"io"
	"log"
	"net/http"
	"runtime"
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

const slowedWarning = "a key is slowed"

// Two keys each want their own name in one Secret, and write only if it has the other's.
func TestKeysThatFightOverAnObjectAreSlowed(t *testing.T) {
	t.Parallel()
	config, logs := kubetest.Config(t), &logbook{}
	config.Logger = logs.logger()
	c := kubetest.Connect(t, config)
	secrets := kube.For[configMap](c, kube.Secrets)
	must(secrets.Create(t.Context(), newMap("shared")))(t)
	var keys []kube.Key
	for _, name := range []string{"a", "b"} {
		must(configMaps(c).Create(t.Context(), newMap(name)))(t)
		keys = append(keys, kube.Key{Namespace: c.Namespace(), Name: name})
	}
	// The test need not wait for long pauses, since none is longer than the callback asks for.
	opts := kube.ReconcileOptions{Workers: 1, Triggers: []kube.Trigger{kube.Mapped(secrets, func(configMap) []kube.Key { return keys })}}
	startReconcile(t, configMaps(c), opts, func(ctx context.Context, key kube.Key, _ *configMap) error {
		if err := errOf(secrets.Update(ctx, "shared", func(s *configMap) error {
			s.Metadata.Labels = map[string]string{"for": key.Name}
			return nil
		})); err != nil {
			return err
		}
		return kube.RequeueAfter(300 * time.Millisecond)
	})
	eventually(t, "a warning", func() bool { return strings.Contains(logs.String(), slowedWarning) })
}

// A loop is a Reconcile of goals whose events come 20 ms after their writes.
type loop struct {
	*timeline
	goals kube.Resource[goal]
	runs  atomic.Int32
	logs  logbook // of slog.Default
}

// startLoop reconciles the named goals. A change to any of them wakes all.
func startLoop(t *testing.T, reconcile func(context.Context, *loop, *goal) error, names ...string) *loop {
	l := &loop{timeline: newTimeline()}
	l.lag = 20 * time.Millisecond
	var keys []kube.Key
	for _, name := range names {
		l.change(name)
		keys = append(keys, kube.Key{Namespace: "default", Name: name})
	}
	before := log.Writer()
	t.Cleanup(func() { log.SetOutput(before) })
	log.SetOutput(&l.logs)
	l.goals = kube.For[goal](faulty(t, l.serve), kube.ConfigMaps)
	opts := kube.ReconcileOptions{OnError: func(error) {}, Triggers: []kube.Trigger{kube.Mapped(l.goals, func(goal) []kube.Key { return keys })}}
	startReconcile(t, l.goals, opts, func(ctx context.Context, _ kube.Key, g *goal) error {
		l.runs.Add(1)
		return reconcile(context.WithValue(ctx, storedKey{}, func(int, int) {}), l, g)
	})
	return l
}

// change is another writer's change.
func (l *loop) change(name string) {
	l.with(func() { l.putLocked(name, func(g *goal) { g.Want++ }) })
}

func (l *loop) setDone(ctx context.Context, name string, done int) error {
	return errOf(l.goals.Patch(ctx, name, kube.MergePatch(kube.Object{"done": done})))
}

func (l *loop) runsIn(d time.Duration) int32 {
	before := l.runs.Load()
	pass(d)
	return l.runs.Load() - before
}

func alwaysWrite(ctx context.Context, l *loop, g *goal) error {
	return l.setDone(ctx, g.Metadata.Name, g.Want)
}

func TestLoopsAreSlowedAndLoggedOnce(t *testing.T) {
	for name, test := range map[string]struct {
		keys      []string
		reconcile func(context.Context, *loop, *goal) error
	}{
		"a key wakes itself":       {[]string{"a"}, alwaysWrite},
		"two keys wake each other": {[]string{"a", "b"}, alwaysWrite},
		"two keys that fail": {[]string{"a", "b"}, func(ctx context.Context, l *loop, g *goal) error {
			_ = alwaysWrite(ctx, l, g)
			return io.EOF
		}},
		"two keys undo each other's writes": {[]string{"a", "b"}, func(ctx context.Context, l *loop, g *goal) error {
			var shared goal
			l.with(func() { shared = l.stateLocked()["a"] })
			<-time.After(time.Millisecond) // so that both keys have read it
			if mine := int(g.Metadata.Name[0]); shared.Done != mine {
				return l.setDone(ctx, "a", mine)
			}
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := startLoop(t, test.reconcile, test.keys...)
				pass(time.Minute)
				inRange(t, "runs in five minutes", l.runsIn(5*time.Minute), 60, 300)
				contains(t, l.logs.String(), slowedWarning, `kind="v1 ConfigMap"`, "object=default/")
				for _, key := range test.keys {
					inRange(t, "warnings about "+key, strings.Count(l.logs.String(), "default/"+key), 0, 1)
				}
			})
		})
	}
}

func TestSlowedKeyGetsEachChangeAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen atomic.Int32
		var calm atomic.Bool
		l := startLoop(t, func(ctx context.Context, l *loop, g *goal) error {
			seen.Store(int32(g.Want))
			if calm.Load() && g.Done == g.Want {
				return nil
			}
			return alwaysWrite(ctx, l, g)
		}, "a")
		want := int32(1)
		changeIsSeenWithin := func(d time.Duration) {
			for range 50 {
				l.change("a")
				want++
				pass(d)
				equal(t, seen.Load(), want)
			}
		}
		changeIsSeenWithin(5*time.Second + 50*time.Millisecond)
		calm.Store(true)
		pass(11 * time.Second)
		changeIsSeenWithin(50 * time.Millisecond) // a key whose runs come to an end is not slowed, however busy
	})
}

func TestPauseIsNoLongerThanRequeueAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := startLoop(t, func(ctx context.Context, l *loop, g *goal) error {
			check(t, alwaysWrite(ctx, l, g))
			return kube.RequeueAfter(200 * time.Millisecond)
		}, "a")
		pass(20 * time.Second)
		inRange(t, "runs in 20 s", l.runsIn(20*time.Second), 99, 101)
	})
}

func TestKeyThatIsNoLoopIsNotSlowed(t *testing.T) {
	for name, test := range map[string]struct {
		version func(writes int32) string // in the response to a write
		result  error
		woken   time.Duration // how often, unless it is zero
	}{
		"its writes change nothing":  {version: func(int32) string { return "1" }, woken: 100 * time.Millisecond},
		"it rests between its runs":  {version: newVersion, woken: 1100 * time.Millisecond, result: kube.RequeueAfter(time.Hour)},
		"only its requeues start it": {version: newVersion, result: kube.RequeueAfter(100 * time.Millisecond)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				defer log.SetOutput(log.Writer())
				logs := &logbook{}
				log.SetOutput(logs)
				var writes atomic.Int32
				w := newLateWatch(t, mapAt("1", "old"), func(w *lateWatch) (*http.Response, error) {
					return respond(200, w.store(mapAt(test.version(writes.Add(1)), "old")))
				})
				opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(w.wake)}}
				startReconcile(t, w.maps, opts, func(ctx context.Context, _ kube.Key, _ *configMap) error {
					return cmp.Or(w.patch(ctx), test.result)
				})
				synctest.Wait()
				for range 100 {
					pass(cmp.Or(test.woken, 100*time.Millisecond))
					if test.woken > 0 {
						w.run()
					}
				}
				equal(t, writes.Load(), 101)
				equal(t, logs.String(), "")
			})
		})
	}
}

func newVersion(writes int32) string { return strconv.Itoa(1 + int(writes)) }

// Each key writes once, and so has a streak for a moment.
func TestKeysAtRestHoldNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, nameSize = 200, 20_000
		w := newLateWatch(t, "", func(*lateWatch) (*http.Response, error) {
			return respond(200, `{"kind":"Status","details":{"uid":"u"}}`)
		})
		opts := &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(w.wake)}}
		testkit.Go(t, func(ctx context.Context) error {
			return w.maps.Reconcile(ctx, func(ctx context.Context, key kube.Key, _ *configMap) error { return w.maps.Delete(ctx, key.Name) }, opts)
		})
		heap := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // the first only retires what pools hold
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		pass(time.Second)
		before := heap()
		for i := range keys {
			w.wake <- kube.Key{Namespace: "default", Name: strings.Repeat("n", nameSize) + strconv.Itoa(i)}
		}
		pass(time.Hour)
		if kept := heap() - before; kept > keys*nameSize/2 {
			t.Errorf("%d bytes stay for %d keys, want far less than their names, of %d bytes each", kept, keys, nameSize)
		}
	})
}

// No cache has the object, so only the responses can tell that its version stays the same.
func TestUnchangedObjectOutsideTheCacheDoesNotSlowAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var writes atomic.Int32
		w := newLateWatch(t, mapAt("1", "old"), func(*lateWatch) (*http.Response, error) {
			writes.Add(1)
			return respond(200, `{"metadata":{"name":"b","namespace":"other","uid":"b","resourceVersion":"2"}}`)
		})
		opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(w.wake)}}
		startReconcile(t, w.maps, opts, func(ctx context.Context, _ kube.Key, _ *configMap) error {
			return errOf(w.maps.InNamespace("other").Patch(ctx, "b", merge(`{}`)))
		})
		for range 100 {
			pass(100 * time.Millisecond)
			w.run()
		}
		equal(t, writes.Load(), 101)
	})
}

func TestChangeDuringAWriteThatOutlivesItsRunCausesOneRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newLateWatch(t, mapAt("1", "old"), func(w *lateWatch) (*http.Response, error) {
			w.events <- w.store(mapAt("2", "another writer's"))
			<-time.After(2 * time.Second)
			return respond(409, statusJSON(409, "Conflict", "it has changed", ""))
		})
		var runs atomic.Int32
		startReconcile(t, w.maps, kube.ReconcileOptions{}, func(ctx context.Context, _ kube.Key, _ *configMap) error {
			if runs.Add(1) == 1 {
				go func() { _ = w.patch(ctx) }() // it is refused
			}
			<-time.After(10 * time.Millisecond)
			return nil
		})
		pass(time.Second)
		during := runs.Load()
		pass(2 * time.Second)
		equal(t, during, 2)
		equal(t, runs.Load(), 2)
	})
}
