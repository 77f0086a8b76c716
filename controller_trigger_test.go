package kube_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestReconcileTriggers(t *testing.T) {
	t.Parallel()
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
