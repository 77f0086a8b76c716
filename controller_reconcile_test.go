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

func TestReconcileTriggers(t *testing.T) {
	type thing struct {
		Metadata kube.ObjectMeta `json:"metadata"`
		Spec     struct{ Size int }
	}
	c, ctx, runs := testkit.Client(t), t.Context(), make(chan string, 100)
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
	must(things.Patch(ctx, "a", merge(`{"metadata":{"labels":{"is":"skipped"}}}`)))
	must(things.Subresource("status").Patch(ctx, "a", merge(`{"status":{"is":"skipped"}}`)))
	setSize(t, kube.As[sized](things), "a", "2")
	expect("a 2 false")

	owner := must(kube.NewOwnerReference(kind, must(things.Get(ctx, "a")).Metadata))
	namesake := owner
	namesake.APIVersion = "other.example.com/v1"
	must(maps.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "foreign", OwnerReferences: []kube.OwnerReference{namesake}}}))
	must(maps.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "owned", OwnerReferences: []kube.OwnerReference{owner}}}))
	expect("a 2 false")
	must(maps.Patch(ctx, "owned", merge(`{"data":{"k":"v"}}`)))
	expect("a 2 false")
	check(t, maps.Delete(ctx, "owned"))
	expect("a 2 false")
	must(secrets.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "s", Labels: map[string]string{"for": "b"}}}))
	expect("b gone")

	check(t, things.Delete(ctx, "a"))
	expect("a 2 true")
	check(t, things.RemoveFinalizer(ctx, "a", "a.io/b"))
	expect("a gone")
}

func TestReconcileNeedsAllItsWatches(t *testing.T) {
	maps := configMaps(testkit.Client(t))
	must(maps.Create(t.Context(), newMap("a")))
	never := func(context.Context, kube.Key, *configMap) error {
		t.Error("it ran before its trigger had synced")
		return errors.ErrUnsupported
	}
	broken := kube.Owned(maps.WithField("no.such", "field"))
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{broken}}), kube.ErrInvalid)
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{{}}}), nil, "Owned or Mapped")
}
