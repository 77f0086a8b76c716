package kube_test

import (
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/kube/kube"
)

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
