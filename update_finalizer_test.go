package kube_test

import (
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestFinalizers(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a", "k", "v")))(t)
	for _, finalizer := range []string{"a.io/one", "a.io/two", "a.io/one"} {
		check(t, maps.AddFinalizer(ctx, "a", finalizer))
	}
	check(t, maps.Delete(ctx, "a"))
	check(t, maps.RemoveFinalizer(ctx, "a", "a.io/one"))
	equal(t, must(maps.Get(ctx, "a"))(t).Metadata.Finalizers, []string{"a.io/two"})
	for range 2 {
		check(t, maps.RemoveFinalizer(ctx, "a", "a.io/two"))
	}
	fails(t, maps.AddFinalizer(ctx, "a", "a.io/one"), kube.ErrNotFound)
}

func TestFinalizerOptions(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[kube.Object](c, widgets(t, c))
	must(r.WithName("a").Create(ctx, kube.Object{}))(t)
	fails(t, r.Subresource("status").AddFinalizer(ctx, "a", "a.io/one", kube.Strict()), kube.ErrInvalid, "/metadata/finalizers")
	check(t, r.AddFinalizer(ctx, "a", "a.io/one", kube.Strict()))
	fails(t, r.Subresource("status").RemoveFinalizer(ctx, "a", "a.io/one", kube.Strict()), kube.ErrInvalid, "/metadata/finalizers")
	check(t, r.Delete(ctx, "a"))
	check(t, r.RemoveFinalizer(ctx, "a", "a.io/one", kube.Strict()))
	fails(t, r.AddFinalizer(ctx, "a", "a.io/one", kube.OrCreate()), nil, "AddFinalizer cannot honour the option OrCreate")
	fails(t, r.RemoveFinalizer(ctx, "a", "a.io/one", kube.OrCreate()), nil, "RemoveFinalizer cannot honour the option OrCreate")
	fails(t, errOf(r.Get(ctx, "a")), kube.ErrNotFound)
}
