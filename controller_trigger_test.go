package kube_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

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
		fails(t, errors.Join(problems.all()...), nil, "v1 Secret bad: panic: oops", "controller_trigger_test.go")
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
