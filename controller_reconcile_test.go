package kube_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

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
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{{}}}), nil, "Owned or Mapped")
	panics := maps.Where(func(configMap) bool { panic("oops") })
	fails(t, panics.Reconcile(t.Context(), never, nil), nil, "panic: oops")
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.Owned(panics)}}), nil, "panic: oops")
	fails(t, maps.Reconcile(t.Context(), never, &kube.ReconcileOptions{Triggers: []kube.Trigger{kube.FromChannel(nil)}}), nil, "channel")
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
