package kube_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestCache(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	maps, ctx, a := configMaps(direct), t.Context(), kube.Key{Namespace: direct.Namespace(), Name: "a"}
	must(maps.Create(ctx, newMap("a", "k", "v")))(t)
	cache := kube.NewCache(configMaps(through), &kube.WatchOptions{RetryDelay: 10 * time.Millisecond})
	fails(t, cache.Err(), nil, "not synced yet")
	objects, changed := cache.Snapshot()
	equal(t, len(objects), 0)
	equal(t, cache.Len(), 0)
	stop := testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(ctx))
	check(t, cache.Err())
	testkit.Receive(t, changed)
	fails(t, cache.Run(ctx), nil, "already called")

	got, _ := cache.Get(a)
	objects, changed = cache.Snapshot()
	got.Data["k"], objects[0].Data["k"] = "spoilt", "spoilt"
	expectCached := func() {
		t.Helper()
		if got, ok := cache.Get(a); !ok || got.Data["k"] != "v" {
			t.Errorf("Get gave %v and %t, want the object with k: v", got, ok)
		}
	}
	expectCached()

	var stale *kube.StaleError
	during(relay, func() {
		must(maps.Create(ctx, newMap("b")))(t)
		eventually(t, "the cache to be stale", func() bool { return errors.Is(cache.Err(), kube.ErrThrottled) })
		if err := cache.Err(); !errors.As(err, &stale) || stale.Since.IsZero() {
			t.Errorf("got %#v, want a *StaleError with its time", err)
		}
		expectCached()
	})
	testkit.Receive(t, changed)
	objects, _ = cache.Snapshot()
	equal(t, names(objects), []string{"a", "b"})
	equal(t, cache.Len(), 2)
	eventually(t, "the cache to be live", func() bool { return cache.Err() == nil })
	check(t, maps.Delete(ctx, "a"))
	eventually(t, "a to go", func() bool { _, ok := cache.Get(a); return !ok })
	equal(t, cache.Len(), 1)

	fails(t, stop(), context.Canceled)
	fails(t, cache.Err(), context.Canceled)
}

func TestCacheThatCannotSync(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	config.Token = testkit.Plane(t).NobodyToken
	cache := kube.NewCache(configMaps(kubetest.Connect(t, config)), nil)
	testkit.Go(t, cache.Run)
	fails(t, cache.WaitSynced(t.Context()), kube.ErrForbidden)
	fails(t, cache.Err(), kube.ErrForbidden)
}

func TestCacheDoesNotCountWhatDoesNotDecode(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	r := kube.For[sized](c, widgets(t, c))
	setSize(t, r, "bad", `"large"`)
	setSize(t, r, "good", "1")
	cache := runCache(t, r)
	equal(t, cache.Len(), 1)
	setSize(t, r, "bad", "2")
	eventually(t, "the fixed object to count", func() bool { return cache.Len() == 2 })
}

// runCache returns a cache that has synced, and runs until the test ends.
func runCache[T any](t testing.TB, r kube.Resource[T]) *kube.Cache[T] {
	cache := kube.NewCache(r, untiring)
	testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(t.Context()))
	return cache
}

// benchmarkCache runs read on caches of 1,000 and 10,000 objects. The objects' label
// "group" puts them in groups of ten.
func benchmarkCache(b *testing.B, read func(*testing.B, *kube.Cache[configMap])) {
	for _, n := range []int{1000, 10_000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			items := make([]string, n)
			for i := range items {
				items[i] = fmt.Sprintf(`{"metadata":{"name":"n%d","namespace":"default","labels":{"group":"%d"}},"data":{"k":"v"}}`, i, i/10)
			}
			b.ReportAllocs()
			read(b, runCache(b, configMaps(faulty(b, func(req *http.Request) (*http.Response, error) {
				if isWatch(req) {
					return hanging(req.Context(), "")
				}
				return respond(200, `{"metadata":{"resourceVersion":"1"},"items":[`+strings.Join(items, ",")+`]}`)
			}))))
		})
	}
}

func BenchmarkCacheSnapshot(b *testing.B) {
	benchmarkCache(b, func(b *testing.B, cache *kube.Cache[configMap]) {
		for b.Loop() {
			cache.Snapshot()
		}
	})
}

func TestSnapshotMissesNoChange(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	cache := kube.NewCache(maps, nil)
	testkit.Go(t, cache.Run)
	for n := range 100 {
		objects, changed := cache.Snapshot()
		must(maps.Apply(t.Context(), "m", newMap("a", "n", strconv.Itoa(n))))(t)
		for len(objects) == 0 || objects[0].Data["n"] != strconv.Itoa(n) {
			testkit.Receive(t, changed)
			objects, changed = cache.Snapshot()
		}
	}
}

func TestChangedMissesNoChange(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	maps, key := configMaps(c), kube.Key{Namespace: c.Namespace(), Name: "a"}
	cache := kube.NewCache(maps, nil)
	synced := cache.Changed()
	testkit.Go(t, cache.Run)
	testkit.Receive(t, synced)
	for n := range 20 {
		changed := cache.Changed()
		select {
		case <-changed:
			t.Fatalf("got a closed channel before write %d, want an open one", n)
		default:
		}
		must(maps.Apply(t.Context(), "m", newMap("a", "n", strconv.Itoa(n))))(t)
		testkit.Receive(t, changed)
		got, _ := cache.Get(key)
		equal(t, got.Data["n"], strconv.Itoa(n))
	}
	changed := cache.Changed()
	check(t, maps.Delete(t.Context(), "a"))
	testkit.Receive(t, changed)
	equal(t, cache.Len(), 0)
}

// Every stream expires, and every list has 50 objects of a version of their own. Readers are
// busy while the relists come.
func TestCacheAppliesARelistAtOnce(t *testing.T) {
	var lists atomic.Int32
	cache := kube.NewCache(configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		version := strconv.Itoa(int(lists.Load()))
		if isWatch(req) {
			return respond(200, eventLine("BOOKMARK", "", "after"+version)+`{"type":"ERROR","object":{"code":410}}`)
		}
		lists.Add(1)
		var items []string
		for i := range 50 {
			items = append(items, itemJSON(version+"-"+strconv.Itoa(i), version))
		}
		return respond(200, "["+strings.Join(items, ",")+"]")
	})), &kube.WatchOptions{RetryDelay: time.Nanosecond, OnError: func(error) {}})
	index := cache.Index(func(configMap) []string { return []string{"all"} })
	testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(t.Context()))
	for lists.Load() < 25 {
		snapshot, _ := cache.Snapshot()
		for read, objects := range map[string][]configMap{"a snapshot": snapshot, "the index": index.Get("all")} {
			if len(objects) != 50 || objects[0].Metadata.ResourceVersion != objects[49].Metadata.ResourceVersion {
				t.Fatalf("%s has %q, want the 50 objects of one list", read, names(objects))
			}
		}
	}
}

func TestPanicInACacheEndsItsWaiters(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("a")))(t)
	filtered, indexed := kube.NewCache(maps.Where(func(configMap) bool { panic("oops") }), nil), kube.NewCache(maps, nil)
	indexed.Index(func(configMap) []string { panic("oops") })
	for _, cache := range []*kube.Cache[configMap]{filtered, indexed} {
		recovered := make(chan any, 1)
		go func() {
			defer func() { recovered <- recover() }()
			_ = cache.Run(t.Context())
		}()
		fails(t, cache.WaitSynced(t.Context()), nil, "panic: oops")
		fails(t, cache.Err(), nil, "panic: oops")
		fails(t, cache.Reconcile(t.Context(), func(context.Context, kube.Key, *configMap) error { return nil }, nil), nil, "panic: oops")
		contains(t, fmt.Sprint(testkit.Receive(t, recovered)), "oops")
	}
}

func TestSnapshotStaysSorted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		cache, random, want := runCache(t, r), seeded(0), map[string]bool{}
		for version := 1; version < 3000; version++ {
			name, typ := strconv.Itoa(random.IntN(1+version%40)), "MODIFIED"
			want[name] = random.IntN(2) == 0
			if !want[name] {
				delete(want, name)
				typ = "DELETED"
			}
			if send(typ, name, version); random.IntN(1+version/100) == 0 {
				synctest.Wait()
				objects, _ := cache.Snapshot()
				equal(t, names(objects), slices.Sorted(maps.Keys(want)))
				equal(t, cache.Len(), len(want))
			}
		}
	})
}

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

func BenchmarkIndexKeysAfterTheValueShrank(b *testing.B) {
	const peak, left = 50_000, 2
	items := make([]string, peak)
	var deletions strings.Builder
	for i := range items {
		items[i] = itemJSON(strconv.Itoa(i), "1")
		if i >= left {
			deletions.WriteString(eventLine("DELETED", strconv.Itoa(i), strconv.Itoa(i)))
		}
	}
	cache := kube.NewCache(configMaps(faulty(b, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), deletions.String())
		}
		return respond(200, pageJSON("1", "", items...))
	})), nil)
	index := cache.Index(func(configMap) []string { return []string{"all"} })
	testkit.Go(b, cache.Run)
	eventually(b, "the deletions", func() bool { return cache.Len() == left })
	for b.Loop() {
		if n := len(index.Keys("all")); n != left {
			b.Fatalf("got %d keys, want %d", n, left)
		}
	}
}
