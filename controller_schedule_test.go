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
				if busy[key.Name] = false; failing {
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
