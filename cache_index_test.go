package kube_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestIndex(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("b", "uses", "x y x")))(t)
	must(maps.Create(ctx, newMap("a", "uses", "x")))(t)
	must(maps.Create(ctx, newMap("c")))(t)
	cache := kube.NewCache(maps, nil)
	uses := func(m configMap) []string {
		cache.Len() // the function may read its cache
		return strings.Fields(m.Data["uses"])
	}
	early := cache.Index(uses)
	equal(t, early.Get("x"), nil)
	testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(ctx))
	late := cache.Index(uses)
	expect := func(value string, want ...string) {
		t.Helper()
		for _, index := range []*kube.Index[configMap]{early, late} {
			equal(t, names(index.Get(value)), want)
			var keyNames []string
			for _, key := range index.Keys(value) {
				keyNames = append(keyNames, key.Name)
			}
			equal(t, keyNames, want)
		}
	}
	early.Get("x")[0].Data["uses"] = "spoilt"
	equal(t, early.Get("x")[0].Data["uses"], "x")
	expect("x", "a", "b")
	expect("y", "b")
	expect("")

	_, changed := cache.Snapshot()
	must(maps.Patch(ctx, "b", merge(`{"data":{"uses":"z y"}}`)))(t)
	testkit.Receive(t, changed)
	expect("x", "a")
	expect("y", "b")
	expect("z", "b")

	_, changed = cache.Snapshot()
	check(t, maps.Delete(ctx, "b"))
	testkit.Receive(t, changed)
	expect("y")
	equal(t, cache.Index(nil).Keys("x"), nil)
}

func TestIndexAddedDuringChanges(t *testing.T) {
	r, send := scripted(t, kube.ConfigMaps)
	cache := runCache(t, r)
	var indexes []*kube.Index[configMap]
	for i := range 200 {
		if send("ADDED", strconv.Itoa(i), i+1); i%10 == 0 {
			indexes = append(indexes, cache.Index(func(configMap) []string { return []string{"all"} }))
		}
	}
	eventually(t, "all objects", func() bool { return cache.Len() == 200 })
	for _, index := range indexes {
		equal(t, len(index.Keys("all")), 200)
	}
}

func TestZeroIndex(t *testing.T) {
	for _, index := range []*kube.Index[configMap]{{}, nil} {
		equal(t, index.Get("a"), nil)
		equal(t, index.Keys("a"), nil)
	}
}

func byGroup(m configMap) []string { return []string{m.Metadata.Labels["group"]} }

func BenchmarkIndexGet(b *testing.B) {
	benchmarkCache(b, func(b *testing.B, cache *kube.Cache[configMap]) {
		index := cache.Index(byGroup)
		for b.Loop() {
			if n := len(index.Get("7")); n != 10 {
				b.Fatalf("got %d objects, want 10", n)
			}
		}
	})
}

func BenchmarkIndexKeys(b *testing.B) {
	benchmarkCache(b, func(b *testing.B, cache *kube.Cache[configMap]) {
		index := cache.Index(byGroup)
		for b.Loop() {
			index.Keys("7")
		}
	})
}
