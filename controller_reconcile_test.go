package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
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
		equal(t, []int{len(pauses.all()), len(problems.all())}, []int{7, 4})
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
				equal(t, busy[key.Name], false)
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

func TestReconcileNeedsAllItsWatches(t *testing.T) {
	t.Parallel()
	maps := configMaps(testkit.Client(t))
	must(maps.Create(t.Context(), newMap("a")))(t)
	never := func(context.Context, kube.Key, *configMap) error {
		t.Error("it ran before its trigger had synced")
		return errors.ErrUnsupported
	}
	broken := kube.Owned(maps.WithField("no.such", "field"))
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{broken}}), kube.ErrInvalid)
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{{}}}), nil, "Owned or Mapped")
}
