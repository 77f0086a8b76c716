package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"runtime"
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

// listOnly returns a resource with n objects, n0 and on, whose watch is silent.
func listOnly(t *testing.T, n int, adjust ...func(*kube.Config)) kube.Resource[configMap] {
	return configMaps(listOnlyClient(t, n, adjust...))
}

func listOnlyClient(t *testing.T, n int, adjust ...func(*kube.Config)) *kube.Client {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(`{"metadata":{"name":"n%d","namespace":"default","resourceVersion":"1"}}`, i)
	}
	return faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), "")
		}
		return respond(200, `{"metadata":{"resourceVersion":"1"},"items":[`+strings.Join(items, ",")+`]}`)
	}, adjust...)
}

// A controllerCall is Handle or Reconcile, with a callback that needs no arguments.
type controllerCall func(ctx context.Context, c *kube.Client, retryDelay time.Duration, onError func(error), callback func() error) error

func eachController(t *testing.T, test func(*testing.T, controllerCall)) {
	for name, call := range map[string]controllerCall{
		"Handle": func(ctx context.Context, c *kube.Client, delay time.Duration, onError func(error), callback func() error) error {
			queue := kube.NewQueue(&kube.QueueOptions{Backlog: 1})
			return configMaps(c).Handle(ctx, func(context.Context, mapEvent) error { return callback() },
				&kube.HandleOptions{Queue: queue, Retries: 3, RetryDelay: delay, OnError: onError, Watch: untiring})
		},
		"Reconcile": func(ctx context.Context, c *kube.Client, delay time.Duration, onError func(error), callback func() error) error {
			return configMaps(c).Reconcile(ctx, func(context.Context, kube.Key, *configMap) error { return callback() },
				&kube.ReconcileOptions{RetryDelay: delay, OnError: onError, Watch: untiring})
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, call) }) })
	}
}

func TestLongRetryDelayIsNotCut(t *testing.T) {
	eachController(t, func(t *testing.T, call controllerCall) {
		var calls journal[time.Time]
		c := listOnlyClient(t, 1)
		testkit.Go(t, func(ctx context.Context) error {
			return call(ctx, c, time.Hour, func(error) {}, func() error { calls.add(time.Now()); return io.EOF })
		})
		pass(5 * time.Hour)
		times := calls.all()
		for i := range 3 {
			if paused := times[i+1].Sub(times[i]); paused < time.Hour || paused > 90*time.Minute {
				t.Errorf("retry %d came after %s, want 1h to 1h30m", i+1, paused)
			}
		}
	})
}

// Handle's backlog is full, so it does not even read its watch.
func TestCloseEndsAController(t *testing.T) {
	eachController(t, func(t *testing.T, call controllerCall) {
		c := listOnlyClient(t, 3)
		time.AfterFunc(time.Minute, c.Close)
		start := time.Now()
		fails(t, call(t.Context(), c, time.Hour, func(error) {}, func() error { return io.EOF }), nil, "closed")
		equal(t, time.Since(start), time.Minute)
	})
}

func TestCloseEndsTheWaitForACache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := listOnlyClient(t, 0)
		time.AfterFunc(time.Minute, c.Close)
		cache := kube.NewCache(configMaps(c), nil) // nobody runs it
		fails(t, cache.Reconcile(t.Context(), func(context.Context, kube.Key, *configMap) error { return nil }, nil), nil, "closed")
		fails(t, cache.WaitSynced(t.Context()), nil, "closed")
	})
}

func TestFailingCallbackIsNeverLost(t *testing.T) {
	defer log.SetOutput(log.Writer())
	eachController(t, func(t *testing.T, call controllerCall) {
		own := &logbook{}
		failing, panicking := func() error { return errors.New("oops") }, func() error { panic("oops") }
		for name, test := range map[string]struct {
			logger    *slog.Logger
			onError   func(error)
			callback  func() error
			toDefault bool
		}{
			"an error with neither":  {callback: failing, toDefault: true},
			"a panic with neither":   {callback: panicking, toDefault: true},
			"an error with a Logger": {logger: own.logger(), callback: failing, toDefault: false},
			"an error with OnError":  {onError: func(error) {}, callback: failing, toDefault: false},
		} {
			logs := &logbook{}
			log.SetOutput(logs) // where slog.Default writes
			c := listOnlyClient(t, 1, func(config *kube.Config) { config.Logger = test.logger })
			stop := testkit.Go(t, func(ctx context.Context) error { return call(ctx, c, time.Hour, test.onError, test.callback) })
			synctest.Wait()
			fails(t, stop(), context.Canceled)
			if got := strings.Contains(logs.String(), "oops"); got != test.toDefault {
				t.Errorf("%s: logged to slog.Default: %t, want %t", name, got, test.toDefault)
			}
		}
		contains(t, own.String(), `msg="callback failed"`, "object=default/n0", "error=oops")
	})
}

// Two kinds share a queue, whose callbacks take random times, fail and panic.
func TestQueueOrderAndExclusion(t *testing.T) {
	strategies := []func(kube.Kind, kube.Key) string{kube.Global, kube.ByKind, kube.ByName, func(_ kube.Kind, k kube.Key) string { return k.Name }}
	for i := range 40 {
		synctest.Test(t, func(t *testing.T) {
			random, strategy := seeded(i), strategies[i%len(strategies)]
			workers := 1 + random.IntN(5)
			queue := kube.NewQueue(&kube.QueueOptions{Workers: workers, Backlog: 1 + random.IntN(30)})
			var mu sync.Mutex
			busy, last, handled := map[string]bool{}, map[string]int{}, map[string]bool{}
			for n, kind := range []kube.Kind{kube.ConfigMaps, kube.Secrets} {
				r, send := scripted(t, kind)
				opts := kube.HandleOptions{Queue: queue, QueueKey: strategy, Retries: n * 2, OnError: func(error) {}}
				startHandle(t, r, opts, func(_ context.Context, e mapEvent) error {
					key, version := strategy(kind, e.Key), must(strconv.Atoi(e.Object.Metadata.ResourceVersion))(t)
					mu.Lock()
					if busy[key] || len(busy) >= workers || version < last[kind.Name+key] {
						t.Errorf("case %d: event %d of key %q runs after %d, beside %v", i, version, key, last[kind.Name+key], busy)
					}
					busy[key], last[kind.Name+key], handled[fmt.Sprint(n, version)] = true, version, true
					takes, outcome := time.Duration(random.IntN(100))*time.Millisecond, random.IntN(8)
					mu.Unlock()
					<-time.After(takes)
					mu.Lock()
					defer mu.Unlock()
					if delete(busy, key); outcome == 0 {
						panic("oops")
					} else if outcome == 1 {
						return io.EOF
					}
					return nil
				})
				go func() {
					for names, version := seeded(i*2+n), 0; version < 100; version++ {
						send("MODIFIED", strconv.Itoa(names.IntN(6)), version)
					}
				}()
			}
			pass(time.Hour)
			equal(t, len(handled), 200)
			if stats := queue.Stats(); stats.Keys != 0 || stats.Depth != 0 || stats.Running != 0 {
				t.Errorf("the queue ends with %+v, want no work", stats)
			}
		})
	}
}

func TestBacklogPushesBackAndCancelWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		queue := kube.NewQueue(&kube.QueueOptions{Workers: 3, Backlog: 10})
		var sent, finished atomic.Int32
		stop := startHandle(t, r, kube.HandleOptions{Queue: queue}, func(ctx context.Context, _ mapEvent) error {
			<-ctx.Done()
			<-time.After(time.Minute)
			finished.Add(1)
			return ctx.Err()
		})
		go func() {
			for ; sent.Load() < 1000; sent.Add(1) {
				send("ADDED", strconv.Itoa(int(sent.Load())), 1)
			}
		}()
		synctest.Wait()
		equal(t, queue.Stats(), kube.QueueStats{Depth: 7, Running: 3, Keys: 10})
		if sent.Load() >= 50 {
			t.Errorf("the watch read %d events, want fewer than 50 with a Backlog of 10", sent.Load())
		}
		fails(t, stop(), context.Canceled)
		equal(t, finished.Load(), 3)
		equal(t, queue.Stats(), kube.QueueStats{Failed: 3})
	})
}

func TestCancelDoesNotWaitForAnotherHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := kube.HandleOptions{Queue: kube.NewQueue(nil), QueueKey: kube.Global}
		var stop func() error
		for range 2 {
			r, send := scripted(t, kube.ConfigMaps)
			stop = startHandle(t, r, opts, func(ctx context.Context, _ mapEvent) error { <-ctx.Done(); return nil })
			send("ADDED", "a", 1)
			synctest.Wait()
		}
		equal(t, opts.Queue.Stats(), kube.QueueStats{Depth: 1, Running: 1, Keys: 1})
		fails(t, stop(), context.Canceled)
		equal(t, opts.Queue.Stats(), kube.QueueStats{Running: 1, Keys: 1})
	})
}

func TestIdleKeysAreFreed(t *testing.T) {
	const keys = 5000
	r, send := scripted(t, kube.ConfigMaps)
	queue := kube.NewQueue(nil)
	startHandle(t, r, kube.HandleOptions{Queue: queue}, func(context.Context, mapEvent) error { return nil })
	for i := range keys {
		send("ADDED", strconv.Itoa(i), 1)
	}
	eventually(t, "an empty queue", func() bool { return queue.Stats() == kube.QueueStats{Done: keys} })
}

func TestQueueDebugLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := &logbook{}
		r := listOnly(t, 3, func(config *kube.Config) { config.Logger = logs.logger() })
		startHandle(t, r, kube.HandleOptions{Workers: 1}, func(context.Context, mapEvent) error {
			<-time.After(time.Second)
			return nil
		})
		pass(time.Minute)
		contains(t, logs.String(),
			`msg="callback queued" queue=configmaps kind="v1 ConfigMap" object=default/n0 key=/configmaps/default/n0 depth=0`,
			`msg="callback starts" queue=configmaps kind="v1 ConfigMap" object=default/n1 key=/configmaps/default/n1 depth=1`,
			`msg="callback ends" queue=configmaps took=1s failed=false kind="v1 ConfigMap" object=default/n0 key=/configmaps/default/n0 depth=2`)
	})
}

func startHandle(t *testing.T, r kube.Resource[configMap], opts kube.HandleOptions, handle func(context.Context, mapEvent) error) (stop func() error) {
	opts.Watch = untiring
	return testkit.Go(t, func(ctx context.Context) error { return r.Handle(ctx, handle, &opts) })
}

func TestQueueKeys(t *testing.T) {
	objects := []struct {
		kind kube.Kind
		key  kube.Key
	}{
		{kube.Events, kube.Key{Namespace: "a", Name: "x"}}, {kube.Events, kube.Key{Namespace: "a", Name: "y"}}, {kube.Events, kube.Key{Namespace: "b", Name: "x"}},
		{kube.CoreEvents, kube.Key{Namespace: "a", Name: "x"}}, {kube.Nodes, kube.Key{Name: "x"}}, {kube.Nodes, kube.Key{Name: "y"}},
	}
	for want, strategy := range map[int]func(kube.Kind, kube.Key) string{1: kube.Global, 3: kube.ByKind, 4: kube.ByNamespace, 6: kube.ByName} {
		keys := map[string]bool{}
		for _, o := range objects {
			keys[strategy(o.kind, o.key)] = true
		}
		equal(t, len(keys), want)
	}
}

func TestHandle(t *testing.T) {
	t.Parallel()
	config, logs, ctx := kubetest.Config(t), &logbook{}, t.Context()
	config.Logger = logs.logger()
	c, queue := kubetest.Connect(t, config), kube.NewQueue(&kube.QueueOptions{Name: "shared"})
	maps, secrets, handled := configMaps(c), kube.For[configMap](c, kube.Secrets), make(chan string, 10)
	for _, r := range []kube.Resource[configMap]{maps, secrets} {
		must(r.Create(ctx, newMap("a")))(t)
	}
	note := func(kind string) func(context.Context, mapEvent) error {
		return func(_ context.Context, e mapEvent) error {
			handled <- fmt.Sprint(e.Type, " ", kind, " ", e.Key.Name)
			return nil
		}
	}
	startHandle(t, maps.WithName("a"), kube.HandleOptions{Queue: queue, Types: []kube.EventType{kube.Added, kube.Deleted}}, note("map"))
	equal(t, testkit.Receive(t, handled), "ADDED map a")
	startHandle(t, secrets, kube.HandleOptions{Queue: queue}, note("secret"))
	equal(t, testkit.Receive(t, handled), "ADDED secret a")
	must(maps.Create(ctx, newMap("b")))(t)
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"v"}}`)))(t)
	check(t, maps.Delete(ctx, "a"))
	equal(t, testkit.Receive(t, handled), "DELETED map a")
	eventually(t, "the statistics", func() bool { return queue.Stats() == kube.QueueStats{Name: "shared", Done: 3} })
	contains(t, logs.String(), "queue=shared", "object="+c.Namespace()+"/a")

	fails(t, kube.For[configMap](c, kube.Namespaces).InNamespace("a").Handle(ctx, note(""), nil), nil, "cluster-scoped")
	fails(t, maps.Handle(ctx, note(""), &kube.HandleOptions{Types: []kube.EventType{"created"}}), nil, `"created"`)
	fails(t, maps.Handle(ctx, note(""), &kube.HandleOptions{Queue: queue, Workers: 2}), nil, "QueueOptions")
	fails(t, maps.WithField("no.such", "field").Handle(ctx, note(""), nil), kube.ErrInvalid)
}

func TestHandleSurvivesItsCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var calls journal[string]
		var problems journal[error]
		queue := kube.NewQueue(&kube.QueueOptions{Workers: 1})
		startHandle(t, r, kube.HandleOptions{Queue: queue, Retries: 1, OnError: problems.add}, func(_ context.Context, e mapEvent) error {
			calls.add(e.Key.Name + e.Object.Metadata.ResourceVersion)
			switch e.Object.Metadata.ResourceVersion {
			case "1":
				return io.EOF
			case "2":
				panic("oops")
			case "3":
				runtime.Goexit()
			}
			return nil
		})
		for version, name := range []string{"a", "a", "a", "a", "a", "b"} {
			send("MODIFIED", name, version)
		}
		pass(time.Minute)
		equal(t, strings.ReplaceAll(strings.Join(calls.all(), " "), " b5", ""), "a0 a1 a1 a2 a2 a3 a3 a4")
		equal(t, calls.all()[3], "a1") // b ran while a waited for its retry
		fails(t, errors.Join(problems.all()...), io.EOF, "v1 ConfigMap a: EOF", "panic: oops", "controller_test.go", "ended its goroutine")
		equal(t, queue.Stats(), kube.QueueStats{Done: 3, Failed: 6})
	})
}

func TestHandleRefusesRequeueAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var problems journal[error]
		queue := kube.NewQueue(nil)
		startHandle(t, r, kube.HandleOptions{Queue: queue, OnError: problems.add}, func(context.Context, mapEvent) error {
			return kube.RequeueAfter(time.Second)
		})
		send("ADDED", "a", 1)
		synctest.Wait()
		equal(t, queue.Stats(), kube.QueueStats{Failed: 1})
		fails(t, errors.Join(problems.all()...), nil, "Handle has Retries")
	})
}

func TestPanicInAFilterEndsHandle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		go func() {
			send("ADDED", "good", 1)
			<-time.After(time.Second)
			send("ADDED", "bad", 2)
		}()
		defer func() { contains(t, fmt.Sprint(recover()), "oops") }()
		_ = r.Where(func(m configMap) bool {
			if m.Metadata.Name == "bad" {
				panic("oops")
			}
			return true
		}).Handle(t.Context(), func(ctx context.Context, _ mapEvent) error { <-ctx.Done(); return nil }, nil)
	})
}
