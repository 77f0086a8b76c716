package kube_test

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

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
	index := cache.Index(func(configMap) []string { return []string{"all"} })
	testkit.Go(t, cache.Run)
	check(t, cache.WaitSynced(t.Context()))
	for seen := map[string]bool{}; len(seen) < 50; {
		snapshot, _ := cache.Snapshot()
		for read, objects := range map[string][]configMap{"a snapshot": snapshot, "the index": index.Get("all")} {
			if len(objects) != 50 || objects[0].Metadata.ResourceVersion != objects[49].Metadata.ResourceVersion {
				t.Fatalf("%s has %q, want the 50 objects of one list", read, names(objects))
			}
		}
		seen[snapshot[0].Metadata.ResourceVersion] = true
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
			if want[name] = random.IntN(2) == 0; !want[name] {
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
