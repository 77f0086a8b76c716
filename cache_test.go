package kube_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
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
	stop := testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(ctx))
	check(t, cache.Err())
	testkit.Receive(t, changed)
	fails(t, cache.Run(ctx), nil, "already called")

	got, _ := cache.Get(a)
	objects, changed = cache.Snapshot()
	got.Data["k"], objects[0].Data["k"] = "spoilt", "spoilt"
	got, ok := cache.Get(a)
	equal(t, ok && got.Data["k"] == "v", true)

	var stale *kube.StaleError
	during(relay, func() {
		must(maps.Create(ctx, newMap("b")))(t)
		eventually(t, "the cache to be stale", func() bool { return errors.Is(cache.Err(), kube.ErrThrottled) })
		equal(t, errors.As(cache.Err(), &stale) && !stale.Since.IsZero(), true)
		_, ok = cache.Get(a)
		equal(t, ok, true)
	})
	testkit.Receive(t, changed)
	objects, _ = cache.Snapshot()
	equal(t, names(objects), []string{"a", "b"})
	check(t, cache.Err())
	check(t, maps.Delete(ctx, "a"))
	eventually(t, "a to go", func() bool { _, ok := cache.Get(a); return !ok })

	fails(t, stop(), context.Canceled)
	fails(t, cache.Err(), context.Canceled)
}

func TestCacheThatCannotSync(t *testing.T) {
	t.Parallel()
	config := testkit.Config(t, testkit.Plane(t))
	config.Token = testkit.Plane(t).NobodyToken
	cache := kube.NewCache(configMaps(testkit.Connect(t, config)), nil)
	testkit.Go(t, cache.Run)
	fails(t, cache.WaitSynced(t.Context()), kube.ErrForbidden)
	fails(t, cache.Err(), kube.ErrForbidden)
}

func TestSnapshotMissesNoChange(t *testing.T) {
	t.Parallel()
	maps := configMaps(testkit.Client(t))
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

// Every stream expires, and every list has 50 objects of a version of their own.
func TestCacheAppliesARelistAtOnce(t *testing.T) {
	var lists atomic.Int32
	cache := kube.NewCache(configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		version := strconv.Itoa(int(lists.Load()))
		if isWatch(req) {
			return answer(200, eventLine("BOOKMARK", "", "after"+version)+`{"type":"ERROR","object":{"code":410}}`)
		}
		lists.Add(1)
		var items []string
		for i := range 50 {
			items = append(items, itemJSON(version+"-"+strconv.Itoa(i), version))
		}
		return answer(200, "["+strings.Join(items, ",")+"]")
	})), nil)
	testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(t.Context()))
	for seen := map[string]bool{}; len(seen) < 50; {
		objects, _ := cache.Snapshot()
		if len(objects) != 50 || objects[0].Metadata.ResourceVersion != objects[49].Metadata.ResourceVersion {
			t.Fatalf("a snapshot has %q", names(objects))
		}
		seen[objects[0].Metadata.ResourceVersion] = true
	}
}
