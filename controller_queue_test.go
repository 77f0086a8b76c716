package kube_test

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
)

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
