package kube_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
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

func TestZeroCache(t *testing.T) {
	for _, cache := range []*kube.Cache[configMap]{{}, nil} {
		fails(t, cache.Run(t.Context()), nil, "NewCache")
		fails(t, cache.WaitSynced(t.Context()), nil, "NewCache")
		fails(t, cache.Err(), nil, "NewCache")
		fails(t, cache.Reconcile(t.Context(), nil, nil), nil, "NewCache")
		equal(t, cache.Len(), 0)
		if got, ok := cache.Get(kube.Key{Name: "a"}); ok {
			t.Errorf("Get found %v, want nothing", got)
		}
		objects, _ := cache.Snapshot()
		equal(t, objects, nil)
		equal(t, cache.Index(func(configMap) []string { return nil }).Get("a"), nil)
	}
	fails(t, kube.NewCache(configMaps(&kube.Client{}), nil).WaitSynced(t.Context()), nil, "NewClient")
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
				return answer(200, `{"metadata":{"resourceVersion":"1"},"items":[`+strings.Join(items, ",")+`]}`)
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
