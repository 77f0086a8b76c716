package kube

import (
	"maps"
	"slices"
)

// A keyOrder keeps the sorted keys of the last snapshot, so that the next one sorts
// only the keys that are new. It is empty in a cache that takes no snapshots.
type keyOrder struct {
	sorted []Key // replaced and never changed, since snapshots share it
	added  []Key // since the last snapshot
}

// add notes a new key. Once most keys are new, the old order is not worth its memory.
func (o *keyOrder) add(key Key) {
	if len(o.added) < len(o.sorted) {
		o.added = append(o.added, key)
	} else {
		*o = keyOrder{}
	}
}

// update returns the sorted keys of entries.
func (o *keyOrder) update(entries map[Key]*entry) []Key {
	if len(o.added) == 0 && len(o.sorted) == len(entries) {
		return o.sorted
	}
	if len(o.sorted) == 0 {
		o.added = slices.AppendSeq(make([]Key, 0, len(entries)), maps.Keys(entries))
	}
	slices.SortFunc(o.added, compareKeys)
	merged, rest := make([]Key, 0, len(o.sorted)+len(o.added)), o.sorted
	for _, key := range o.added {
		i, _ := slices.BinarySearchFunc(rest, key, compareKeys)
		merged, rest = append(append(merged, rest[:i]...), key), rest[i:]
	}
	merged = append(merged, rest...)
	if len(merged) > len(entries) { // some keys were removed, and perhaps added again
		merged = slices.DeleteFunc(slices.Compact(merged), func(key Key) bool { return entries[key] == nil })
	}
	*o = keyOrder{sorted: merged}
	return merged
}
