package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func startReconcile[T any](t *testing.T, r kube.Resource[T], opts kube.ReconcileOptions, reconcile func(context.Context, kube.Key, *T) error) (stop func() error) {
	opts.Watch = untiring
	return testkit.Go(t, func(ctx context.Context) error { return r.Reconcile(ctx, reconcile, &opts) })
}

func versionOf(m *configMap) string {
	if m == nil {
		return "gone"
	}
	return m.Metadata.ResourceVersion
}

func TestReconcileNeedsAllItsWatches(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("a")))(t)
	never := func(context.Context, kube.Key, *configMap) error {
		t.Error("it ran before its trigger had synced")
		return errors.ErrUnsupported
	}
	broken := kube.Owned(maps.WithField("no.such", "field"))
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{broken}}), kube.ErrInvalid)
	panics := maps.Where(func(configMap) bool { panic("oops") })
	fails(t, panics.Reconcile(t.Context(), never, nil), nil, "panic: oops")
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.Owned(panics)}}), nil, "panic: oops")
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Resync: -1}), nil, "negative")
}

func TestReconcilersShareCaches(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	admin := kubetest.Connect(t, config)
	requests := spy(config)
	c := kubetest.Connect(t, config)
	must(configMaps(admin).Create(ctx, newMap("a", "secret", "s")))(t)
	maps, secrets := kube.NewCache(configMaps(c), nil), kube.NewCache(kube.For[configMap](c, kube.Secrets), nil)
	bySecret := maps.Index(func(m configMap) []string { return []string{m.Data["secret"]} })
	opts := &kube.ReconcileOptions{Triggers: []kube.Trigger{secrets.Trigger(func(s configMap) []kube.Key { return bySecret.Keys(s.Metadata.Name) })}}
	start := func() (runs chan string, stop func() error) {
		runs = make(chan string, 10)
		return runs, testkit.Go(t, func(ctx context.Context) error {
			return maps.Reconcile(ctx, func(_ context.Context, key kube.Key, _ *configMap) error {
				runs <- fmt.Sprint(key.Name, " with ", secrets.Len(), " secrets, ", secrets.WaitSynced(ctx))
				return nil
			}, opts)
		})
	}
	first, stopFirst := start() // before the caches run
	testkit.Go(t, maps.Run)
	check(t, maps.WaitSynced(ctx))
	stopSecrets := testkit.Go(t, secrets.Run)
	equal(t, testkit.Receive(t, first), "a with 0 secrets, <nil>")
	second, stopSecond := start()
	equal(t, testkit.Receive(t, second), "a with 0 secrets, <nil>")

	must(kube.For[configMap](admin, kube.Secrets).Create(ctx, newMap("s")))(t)
	equal(t, testkit.Receive(t, first), "a with 1 secrets, <nil>")
	equal(t, testkit.Receive(t, second), "a with 1 secrets, <nil>")
	fails(t, stopFirst(), context.Canceled)
	must(configMaps(admin).Create(ctx, newMap("b")))(t)
	equal(t, testkit.Receive(t, second), "b with 1 secrets, <nil>")
	equal(t, len(first), 0)
	equal(t, requests.count(isWatch), 2)

	fails(t, stopSecrets(), context.Canceled)
	fails(t, maps.Reconcile(ctx, func(context.Context, kube.Key, *configMap) error {
		t.Error("it ran though its trigger's cache had stopped")
		return nil
	}, opts), context.Canceled)
	fails(t, stopSecond(), context.Canceled)
}

func TestReconcileCoalesces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var runs journal[string]
		stop := startReconcile(t, r, kube.ReconcileOptions{}, func(_ context.Context, _ kube.Key, m *configMap) error {
			<-time.After(time.Second)
			runs.add(versionOf(m))
			return nil
		})
		for version := range 10 {
			send("MODIFIED", "a", version)
			synctest.Wait()
		}
		pass(time.Minute)
		send("DELETED", "a", 10)
		synctest.Wait()
		fails(t, stop(), context.Canceled)
		equal(t, runs.all(), []string{"0", "9", "gone"})
	})
}

func TestReconcileRetriesAndRequeues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var pauses journal[time.Duration]
		var problems journal[error]
		last := time.Now()
		results := []error{io.EOF, io.EOF, io.EOF, fmt.Errorf("later: %w", kube.RequeueAfter(time.Minute)), io.EOF, kube.RequeueAfter(0), nil}
		startReconcile(t, r, kube.ReconcileOptions{RetryDelay: time.Second, OnError: problems.add}, func(context.Context, kube.Key, *configMap) error {
			pauses.add(time.Since(last))
			last = time.Now()
			return results[len(pauses.all())-1]
		})
		send("ADDED", "a", 1)
		pass(time.Hour)
		equal(t, len(pauses.all()), len(results))
		equal(t, len(problems.all()), 4)
		for i, low := range []time.Duration{0, time.Second, 2 * time.Second, 4 * time.Second, time.Minute, time.Second, time.Second} {
			if got := pauses.all()[i]; got < low || got > low*3/2 {
				t.Errorf("run %d came after %s, want about %s", i, got, low)
			}
		}
	})
}

func TestReconcileEndsWithTheLatestState(t *testing.T) {
	for i := range 30 {
		synctest.Test(t, func(t *testing.T) {
			r, send := scripted(t, kube.ConfigMaps)
			var mu sync.Mutex
			random, script, queue := seeded(i), seeded(-i), kube.NewQueue(&kube.QueueOptions{Workers: 3})
			busy, seen, want := map[string]bool{}, map[string]string{}, map[string]string{}
			startReconcile(t, r, kube.ReconcileOptions{Queue: queue, OnError: func(error) {}}, func(_ context.Context, key kube.Key, m *configMap) error {
				mu.Lock()
				if busy[key.Name] {
					t.Errorf("case %d: %s runs twice at once", i, key)
				}
				busy[key.Name] = true
				takes, failing := time.Duration(random.IntN(50))*time.Millisecond, random.IntN(4) == 0
				mu.Unlock()
				<-time.After(takes)
				mu.Lock()
				defer mu.Unlock()
				busy[key.Name] = false
				if failing {
					panic("oops")
				}
				seen[key.Name] = versionOf(m)
				return nil
			})
			for version := range 200 {
				name := strconv.Itoa(script.IntN(8))
				if pass(time.Duration(script.IntN(10)) * time.Millisecond); want[name] != "" && script.IntN(4) == 0 {
					send("DELETED", name, version)
					want[name] = "gone"
				} else {
					send("MODIFIED", name, version)
					want[name] = strconv.Itoa(version)
				}
			}
			pass(time.Hour)
			equal(t, seen, want)
			equal(t, queue.Stats().Keys, 0)
		})
	}
}

func TestRetriesAreLimitedAndDelayNoFreshChange(t *testing.T) {
	const keys = 2000
	// With slow callbacks the workers, and not the limit, set the rate.
	for takes, rate := range map[time.Duration]int{0: 100, time.Second: 8} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			wake, woken := make(chan kube.Key), make(chan time.Time, 1)
			opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(wake)}, OnError: func(error) {}}
			startReconcile(t, listOnly(t, keys), opts, func(_ context.Context, key kube.Key, _ *configMap) error {
				if key.Name == "n1999" { // it is far back in the line of retries
					woken <- time.Now()
				}
				if calls.Add(1) > keys {
					<-time.After(takes)
				}
				return io.EOF
			})
			<-woken
			pass(time.Second)
			before := calls.Load()
			pass(2 * time.Second)
			if got := int(calls.Load()-before) / 2; got < rate-1 || got > rate+1 {
				t.Errorf("%d retries a second, want %d", got, rate)
			}
			for len(woken) > 0 {
				<-woken
			}
			start := time.Now()
			wake <- kube.Key{Namespace: "default", Name: "n1999"}
			if waited := (<-woken).Sub(start); waited > takes {
				t.Errorf("a fresh change waited %s, want at most %s for a free worker", waited, takes)
			}
		})
	}
}

// 300 failing keys are one round of retries in 3 s, however often the others are woken.
func TestWokenKeysDoNotLengthenTheLineOfRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake, last := make(chan kube.Key), time.Now()
		opts := kube.ReconcileOptions{Resync: time.Second, Triggers: []kube.Trigger{kube.FromChannel(wake)}, OnError: func(error) {}}
		startReconcile(t, listOnly(t, 300), opts, func(_ context.Context, key kube.Key, _ *configMap) error {
			if key.Name == "n0" {
				inRange(t, "the wait of the key that is never woken", time.Since(last), 0, 5*time.Second)
				last = time.Now()
			}
			return io.EOF
		})
		for i := range 6000 {
			wake <- kube.Key{Namespace: "default", Name: "n" + strconv.Itoa(1+i%299)}
			pass(10 * time.Millisecond)
		}
		inRange(t, "the time since its last run", time.Since(last), 0, 5*time.Second)
	})
}

// The workers never catch up with the keys that requeue themselves, and two calls share them.
func TestRetriesAndOtherRunsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const takes = 100 * time.Millisecond
		opts := kube.ReconcileOptions{Queue: kube.NewQueue(&kube.QueueOptions{Workers: 1}), OnError: func(error) {}}
		var retries [2]atomic.Int32
		var others atomic.Int32
		for i, kind := range []kube.Kind{kube.Secrets, kube.Pods} {
			startReconcile(t, kube.For[configMap](listOnlyClient(t, 100), kind), opts, func(context.Context, kube.Key, *configMap) error {
				<-time.After(takes)
				retries[i].Add(1)
				return io.EOF
			})
		}
		startReconcile(t, listOnly(t, 200), opts, func(context.Context, kube.Key, *configMap) error {
			<-time.After(takes)
			others.Add(1)
			return kube.RequeueAfter(time.Second)
		})
		pass(1200 * takes) // every key has had its first run
		counters := map[string]*atomic.Int32{"retries of one call": &retries[0], "retries of the other": &retries[1], "other runs": &others}
		for _, counter := range counters {
			counter.Store(0)
		}
		pass(600 * takes)
		for what, counter := range counters {
			inRange(t, what+" among 600", counter.Load(), 100, 400)
		}
	})
}

func TestResync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var runs journal[time.Duration]
		start := time.Now()
		startReconcile(t, r, kube.ReconcileOptions{Resync: time.Minute}, func(context.Context, kube.Key, *configMap) error {
			runs.add(time.Since(start))
			return kube.RequeueAfter(time.Hour)
		})
		for i := range 20 {
			send("ADDED", strconv.Itoa(i), 1)
		}
		pass(90 * time.Second)
		again := runs.all()[20:]
		if len(again) != 20 || again[0] < time.Minute || again[19] > 66*time.Second || again[0] == again[19] {
			t.Errorf("the objects ran again at %v, want 20 runs spread between 60 s and 66 s", again)
		}
	})
}

func TestResyncForgetsADeletedObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var runs journal[string]
		startReconcile(t, r, kube.ReconcileOptions{Resync: time.Minute}, func(_ context.Context, _ kube.Key, m *configMap) error {
			runs.add(versionOf(m))
			return nil
		})
		send("ADDED", "a", 1)
		pass(150 * time.Second)
		send("DELETED", "a", 2)
		pass(time.Hour)
		equal(t, runs.all(), []string{"1", "1", "1", "gone"})
	})
}

func TestReconcileTriggers(t *testing.T) {
	t.Parallel()
	type thing struct {
		Metadata kube.ObjectMeta `json:"metadata"`
		Spec     struct{ Size int }
	}
	c, ctx, runs := kubetest.Client(t), t.Context(), make(chan string, 100)
	kind, maps, secrets := widgets(t, c), configMaps(c), kube.For[configMap](c, kube.Secrets)
	things := kube.For[thing](c, kind)
	setSize(t, kube.As[sized](things), "a", "1")
	check(t, things.AddFinalizer(ctx, "a", "a.io/b"))
	byLabel := kube.Mapped(secrets, func(s configMap) []kube.Key {
		return []kube.Key{{Namespace: s.Metadata.Namespace, Name: s.Metadata.Labels["for"]}, {Namespace: "elsewhere", Name: "a"}}
	})
	opts := kube.ReconcileOptions{Workers: 1, SkipSameGeneration: true, Triggers: []kube.Trigger{kube.Owned(maps), byLabel}}
	startReconcile(t, things, opts, func(_ context.Context, key kube.Key, w *thing) error {
		if w == nil {
			runs <- key.Name + " gone"
		} else {
			runs <- fmt.Sprint(key.Name, " ", w.Spec.Size, " ", !w.Metadata.DeletionTimestamp.IsZero())
		}
		return nil
	})
	expect := func(want string) { t.Helper(); equal(t, testkit.Receive(t, runs), want) }
	expect("a 1 false")
	must(things.Patch(ctx, "a", merge(`{"metadata":{"labels":{"is":"skipped"}}}`)))(t)
	must(things.Subresource("status").Patch(ctx, "a", merge(`{"status":{"is":"skipped"}}`)))(t)
	setSize(t, kube.As[sized](things), "a", "2")
	expect("a 2 false")

	owner := must(kube.NewOwnerReference(kind, must(things.Get(ctx, "a"))(t).Metadata))(t)
	namesake := owner
	namesake.APIVersion = "other.example.com/v1"
	must(maps.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "foreign", OwnerReferences: []kube.OwnerReference{namesake}}}))(t)
	must(maps.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "owned", OwnerReferences: []kube.OwnerReference{owner}}}))(t)
	expect("a 2 false")
	must(maps.Patch(ctx, "owned", merge(`{"data":{"k":"v"}}`)))(t)
	expect("a 2 false")
	check(t, maps.Delete(ctx, "owned"))
	expect("a 2 false")
	must(secrets.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "s", Labels: map[string]string{"for": "b"}}}))(t)
	expect("b gone")

	check(t, things.Delete(ctx, "a"))
	expect("a 2 true")
	check(t, things.RemoveFinalizer(ctx, "a", "a.io/b"))
	expect("a gone")
}

func TestFromChannel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var runs journal[string]
		wake := make(chan kube.Key)
		opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(wake)}}
		stop := startReconcile(t, listOnly(t, 1), opts, func(_ context.Context, key kube.Key, m *configMap) error {
			runs.add(key.Name + " " + versionOf(m))
			return nil
		})
		for _, key := range []kube.Key{{Namespace: "default", Name: "n0"}, {Namespace: "elsewhere", Name: "n0"}, {Namespace: "default", Name: "other"}} {
			synctest.Wait()
			wake <- key
		}
		close(wake)
		synctest.Wait()
		equal(t, runs.all(), []string{"n0 1", "n0 1", "other gone"})
		fails(t, stop(), context.Canceled)
	})
}

func TestPanicInAMappingIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secrets, send := scripted(t, kube.Secrets)
		var runs journal[string]
		var problems journal[error]
		trigger := kube.Mapped(secrets, func(s configMap) []kube.Key {
			if s.Metadata.ResourceVersion == "1" {
				panic("oops")
			}
			return []kube.Key{{Namespace: "default", Name: s.Metadata.Name}}
		})
		opts := kube.ReconcileOptions{Triggers: []kube.Trigger{trigger}, OnError: problems.add}
		startReconcile(t, listOnly(t, 0), opts, func(_ context.Context, key kube.Key, _ *configMap) error {
			runs.add(key.Name)
			return nil
		})
		synctest.Wait()
		send("ADDED", "bad", 1)
		send("ADDED", "good", 2)
		synctest.Wait()
		send("MODIFIED", "bad", 3) // only its old state panics
		synctest.Wait()
		equal(t, runs.all(), []string{"good", "bad"})
		fails(t, errors.Join(problems.all()...), nil, "v1 Secret bad: panic: oops", "controller_reconcile_test.go")
	})
}

func TestCallbackMaySendToItsChannelWhileStopping(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wake := make(chan kube.Key)
		opts := kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(wake)}}
		stop := startReconcile(t, listOnly(t, 1), opts, func(ctx context.Context, key kube.Key, _ *configMap) error {
			<-ctx.Done()
			<-time.After(time.Second)
			select {
			case wake <- key:
			case <-time.After(time.Second):
				t.Error("Reconcile had not returned, but no longer received from its channel")
			}
			return nil
		})
		synctest.Wait()
		fails(t, stop(), context.Canceled)
	})
}

// t.Fatal ends a goroutine in this way.
func TestMappingThatEndsItsGoroutineEndsReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secrets, send := scripted(t, kube.Secrets)
		trigger := kube.Mapped(secrets, func(configMap) []kube.Key { runtime.Goexit(); return nil })
		time.AfterFunc(time.Second, func() { send("ADDED", "a", 1) })
		fails(t, reconcileForAMinute(t, trigger), nil, "ended its goroutine")
	})
}

func TestTriggerThatCannotSyncEndsReconcile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := listOnlyClient(t, 0)
		time.AfterFunc(time.Second, other.Close)
		cache := kube.NewCache(configMaps(other), nil) // nobody runs it
		fails(t, reconcileForAMinute(t, cache.Trigger(func(configMap) []kube.Key { return nil })), nil, "closed")
	})
}

func TestTriggerWhoseCacheNobodyRunsIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := &logbook{}
		c := listOnlyClient(t, 0, func(config *kube.Config) { config.Logger = logs.logger() })
		cache := kube.NewCache(kube.For[configMap](c, kube.Secrets), nil)
		fails(t, reconcileForAMinute(t, cache.Trigger(func(configMap) []kube.Key { return nil })), context.DeadlineExceeded)
		contains(t, logs.String(), "Run has not been called", "v1 Secret")
	})
}

func reconcileForAMinute(t *testing.T, trigger kube.Trigger) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	return listOnly(t, 0).Reconcile(ctx, func(context.Context, kube.Key, *configMap) error { return nil },
		&kube.ReconcileOptions{Triggers: []kube.Trigger{trigger}, Watch: untiring})
}

func TestUsersFunctionsMayUseTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		cache := runCache(t, r.AllNamespaces())
		all := func(configMap) []string { cache.Snapshot(); return []string{"all"} }
		trigger := cache.Trigger(func(configMap) []kube.Key { return cache.Index(all).Keys("all") })
		var last journal[string]
		testkit.Go(t, func(ctx context.Context) error {
			return cache.Reconcile(ctx, func(_ context.Context, key kube.Key, _ *configMap) error {
				if key.Name == "a" {
					last.add(fmt.Sprint(len(cache.Index(all).Get("all")), " objects, error ", cache.Err()))
				}
				return nil
			}, &kube.ReconcileOptions{Triggers: []kube.Trigger{trigger}})
		})
		for version, name := range []string{"a", "b"} {
			synctest.Wait()
			send("ADDED", name, version+2)
		}
		synctest.Wait()
		equal(t, last.all()[len(last.all())-1], "2 objects, error <nil>")
	})
}
