package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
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
)

type mapEvent = kube.WatchEvent[configMap]

// scripted returns a resource whose watch brings what is written to the pipe. It
// gives the queue more events, and more exact timing, than a server could.
func scripted(t *testing.T, kind kube.Kind) (kube.Resource[configMap], func(typ, name string, version int)) {
	r, w := io.Pipe()
	c := faulty(t, func(req *http.Request) (*http.Response, error) {
		if !isWatch(req) {
			return answer(200, emptyList)
		}
		context.AfterFunc(req.Context(), func() { _ = r.Close() })
		return &http.Response{StatusCode: 200, Body: r}, nil
	})
	return kube.For[configMap](c, kind), func(typ, name string, version int) {
		_, _ = io.WriteString(w, eventLine(typ, name, strconv.Itoa(version))) // fails once the watch has ended
	}
}

var untiring = &kube.WatchOptions{IdleTimeout: -1, Relist: -1, ServerTimeout: 1000 * time.Hour}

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
	config, logs, ctx := testkit.Config(t, testkit.Plane(t)), &logbook{}, t.Context()
	config.Logger = logs.logger()
	c, queue := testkit.Connect(t, config), kube.NewQueue(&kube.QueueOptions{Name: "shared"})
	maps, secrets, handled := configMaps(c), kube.For[configMap](c, kube.Secrets), make(chan string, 10)
	for _, r := range []kube.Resource[configMap]{maps, secrets} {
		must(r.Create(ctx, newMap("a")))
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
	must(maps.Create(ctx, newMap("b")))
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"v"}}`)))
	check(t, maps.Delete(ctx, "a"))
	equal(t, testkit.Receive(t, handled), "DELETED map a")
	eventually(t, "the statistics", func() bool { return queue.Stats() == kube.QueueStats{Name: "shared", Done: 3} })
	contains(t, logs.String(), "queue=shared", "object="+c.Namespace()+"/a")

	fails(t, kube.For[configMap](c, kube.Namespaces).InNamespace("a").Handle(ctx, note(""), nil), nil, "cluster-scoped")
	fails(t, maps.Handle(ctx, note(""), &kube.HandleOptions{Types: []kube.EventType{"created"}}), nil, `"created"`)
	fails(t, maps.Handle(ctx, note(""), &kube.HandleOptions{Queue: queue, Workers: 2}), nil, "QueueOptions")
	fails(t, maps.WithField("no.such", "field").Handle(ctx, note(""), nil), kube.ErrInvalid)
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
					key, version := strategy(kind, e.Key), must(strconv.Atoi(e.Object.Metadata.ResourceVersion))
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
			stats := queue.Stats()
			equal(t, []int{len(handled), stats.Keys, stats.Depth, stats.Running}, []int{200, 0, 0, 0})
		})
	}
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
		fails(t, errors.Join(problems.all()...), io.EOF, "v1 ConfigMap a: EOF", "panic: oops", "queue_test.go", "ended its goroutine")
		equal(t, queue.Stats(), kube.QueueStats{Done: 3, Failed: 6})
	})
}

func TestMistakesInACallbackShow(t *testing.T) {
	defer log.SetOutput(log.Writer())
	logs := &logbook{}
	log.SetOutput(logs) // where slog.Default writes
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		queue := kube.NewQueue(nil)
		startHandle(t, r, kube.HandleOptions{Queue: queue}, func(_ context.Context, e mapEvent) error {
			if e.Key.Name == "a" {
				panic("oops")
			}
			return kube.RequeueAfter(time.Second)
		})
		send("ADDED", "a", 1)
		send("ADDED", "b", 1)
		synctest.Wait()
		equal(t, queue.Stats(), kube.QueueStats{Failed: 2})
	})
	contains(t, logs.String(), "panic: oops")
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
		equal(t, sent.Load() < 50, true)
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
	const keys = 100_000
	r, send := scripted(t, kube.ConfigMaps)
	queue := kube.NewQueue(nil)
	startHandle(t, r, kube.HandleOptions{Queue: queue}, func(context.Context, mapEvent) error { return nil })
	for i := range keys {
		send("ADDED", strconv.Itoa(i), 1)
	}
	eventually(t, "an empty queue", func() bool { return queue.Stats() == kube.QueueStats{Done: keys} })
}
