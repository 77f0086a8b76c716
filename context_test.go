package kube_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestCancelCauseIsNotTheServersAnswer(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	maps := configMaps(c)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errOf(maps.Get(ctx, "missing"))) // as an errgroup does
	for _, err := range []error{
		maps.Delete(ctx, "a"), maps.RemoveFinalizer(ctx, "a", "a.io/b"), errOf(maps.Get(ctx, "a")), errOf(maps.List(ctx)),
		errOf(maps.Wait(ctx, "a", func(configMap) bool { return true })), errOf(c.Resolve(ctx, kube.Pods)),
	} {
		fails(t, err, context.Canceled, "missing")
		isNot(t, err, kube.ErrNotFound)
	}
}

func TestPanicInAFilterReachesTheCaller(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("a")))(t)
	maps = maps.Where(func(configMap) bool { panic("oops") })
	for _, loop := range []func(){
		func() { maps.All(t.Context())(func(configMap, error) bool { return true }) },
		func() { maps.Watch(t.Context(), nil)(func(mapEvent, error) bool { return true }) },
	} {
		func() {
			defer func() { contains(t, fmt.Sprint(recover()), "oops", "context_test.go") }()
			loop()
		}()
	}
}
