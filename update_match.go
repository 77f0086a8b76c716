package kube

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// The keys by which Kubernetes tells list elements apart. Elements that differ in
// an identity are different ones; a hint may be just what was edited.
var (
	identityKeys = []string{"uid", "name", "type"}
	hintKeys     = []string{"key", "id", "mountPath", "devicePath", "containerPort", "port", "ip", "topologyKey"}
)

// A matching says which element of a list, before an edit, became which after it.
type matching struct {
	before, after []any
	origin        []int // for each element after, its index before, or -1
	kept          []bool
}

// matchElements returns the origin of each element after an edit, and whether
// that is certain wherever undeclared fields are at stake.
func matchElements(sh *shape, stored, before, after []any) (origin []int, certain bool) {
	m := &matching{before, after, slices.Repeat([]int{-1}, len(after)), make([]bool, len(before))}
	if len(before) == 0 {
		return m.origin, true
	}
	was, now := mapSlice(before, jsonText), mapSlice(after, jsonText)
	m.matchInPlace(was, now)
	m.matchEqual(stored, was, now)
	for _, key := range slices.Concat(identityKeys, hintKeys) {
		m.matchUnique(m.keys(key))
	}
	m.matchLast()
	hasUndeclared := func(old int) bool { return hasUndeclaredFields(sh, stored[old], before[old]) }
	if len(m.possibleOrigins(hasUndeclared)) > 0 || m.keysDisagree(hasUndeclared) {
		return nil, false
	}
	// A new element's zeros are left out, and a default could take their place. So
	// build on a suspect that spells zeros out; it hides nothing, so a wrong one will do.
	for i, old := range m.possibleOrigins(func(old int) bool { return containsZero(stored[old]) }) {
		m.origin[i] = old
	}
	return m.origin, true
}

// keys returns each element's value for a key.
func (m *matching) keys(key string) (was, now []string) {
	value := func(element any) string { return keyOf(element, key) }
	return mapSlice(m.before, value), mapSlice(m.after, value)
}

func (m *matching) pair(old, i int) { m.origin[i], m.kept[old] = old, true }

// matchInPlace handles an edit that changed one position, or only appended.
func (m *matching) matchInPlace(was, now []string) {
	if len(now) < len(was) {
		return
	}
	var same []int
	for i := range was {
		if was[i] == now[i] {
			same = append(same, i)
		}
	}
	if len(same) == len(was) || len(same) == len(was)-1 && len(now) == len(was) {
		for _, i := range same {
			m.pair(i, i)
		}
	}
}

// matchEqual pairs elements that look the same. Lookalikes that differ in
// undeclared fields pair up only if all remain and nothing was reordered.
func (m *matching) matchEqual(stored []any, was, now []string) {
	m.matchUnique(was, now)
	olds, news := indexes(was), indexes(now)
	var guessed []int
	for text, group := range olds {
		alike := !slices.ContainsFunc(group, func(old int) bool { return !reflect.DeepEqual(stored[old], stored[group[0]]) })
		if !alike && len(group) != len(news[text]) {
			continue
		}
		group = slices.DeleteFunc(group, func(old int) bool { return m.kept[old] })
		free := slices.DeleteFunc(news[text], func(i int) bool { return m.origin[i] >= 0 })
		for n := range min(len(group), len(free)) {
			if m.pair(group[n], free[n]); !alike {
				guessed = append(guessed, free[n])
			}
		}
	}
	if !slices.IsSorted(slices.DeleteFunc(slices.Clone(m.origin), func(old int) bool { return old < 0 })) {
		for _, i := range guessed {
			m.kept[m.origin[i]], m.origin[i] = false, -1
		}
	}
}

func (m *matching) matchUnique(was, now []string) {
	for old, i := range uniquePairs(was, now) {
		if !m.kept[old] && m.origin[i] < 0 && !differInIdentity(m.before[old], m.after[i]) {
			m.pair(old, i)
		}
	}
}

// uniquePairs maps old to new indexes, by values that occur once before and once after.
func uniquePairs(was, now []string) map[int]int {
	pairs, news := map[int]int{}, indexes(now)
	for value, olds := range indexes(was) {
		if value != "" && len(olds) == 1 && len(news[value]) == 1 {
			pairs[olds[0]] = news[value][0]
		}
	}
	return pairs
}

// matchLast pairs by position, which is certain only if all others stayed in theirs.
func (m *matching) matchLast() {
	last := slices.Index(m.origin, -1)
	if last < 0 || len(m.before) != len(m.after) || differInIdentity(m.before[last], m.after[last]) {
		return
	}
	for i, old := range m.origin {
		if old != i && i != last {
			return
		}
	}
	m.pair(last, last)
}

// keysDisagree reports whether a hint would pair a precious element differently. The
// name of a volume mount, for one, only refers to a volume; its key is mountPath.
func (m *matching) keysDisagree(hasUndeclared func(old int) bool) bool {
	for _, key := range hintKeys {
		for old, i := range uniquePairs(m.keys(key)) {
			if other := m.origin[i]; other != old && (hasUndeclared(old) || other >= 0 && hasUndeclared(other)) {
				return true
			}
		}
	}
	return false
}

// possibleOrigins maps elements that seem new to one that seems removed, matters, and
// could have become them instead. With another identity it could only have been
// renamed, which is plausible in the same place or with the same content.
func (m *matching) possibleOrigins(matters func(old int) bool) map[int]int {
	var fresh, freshPlaces []int // a place is the number of paired elements ahead
	for i, old := range m.origin {
		if old < 0 {
			fresh, freshPlaces = append(fresh, i), append(freshPlaces, i-len(fresh))
		}
	}
	found, place := map[int]int{}, 0
	for old, kept := range m.kept {
		if kept {
			place++
		} else if len(found) < len(fresh) && matters(old) {
			for n, i := range fresh {
				a, b := m.before[old], m.after[i]
				if !differInIdentity(a, b) || freshPlaces[n] == place || content(a) != "{}" && content(a) == content(b) {
					found[i] = old
				}
			}
		}
	}
	return found
}

// differInIdentity reports whether two elements differ in the first identity that both have.
func differInIdentity(a, b any) bool {
	for _, key := range identityKeys {
		if x, y := keyOf(a, key), keyOf(b, key); x != "" && y != "" {
			return x != y
		}
	}
	return false
}

// keyOf returns an element's value for a key, or "" if it has none or a zero.
func keyOf(element any, key string) string {
	members, _ := element.(map[string]any)
	for _, name := range unionOfKeys(members, nil) {
		if value := members[name]; strings.EqualFold(name, key) && value != nil && value != "" && value != json.Number("0") {
			return jsonText(value)
		}
	}
	return ""
}

// content returns what an element holds beside its identity.
func content(element any) string {
	members, _ := element.(map[string]any)
	members = maps.Clone(members)
	maps.DeleteFunc(members, func(name string, _ any) bool { return slices.Contains(identityKeys, strings.ToLower(name)) })
	return jsonText(members)
}

func jsonText(tree any) string {
	text, _ := json.Marshal(tree) // a parsed tree always encodes
	return string(text)
}

func mapSlice(elements []any, f func(any) string) []string {
	values := make([]string, len(elements))
	for i, element := range elements {
		values[i] = f(element)
	}
	return values
}

func indexes(values []string) map[string][]int {
	at := map[string][]int{}
	for i, value := range values {
		at[value] = append(at[value], i)
	}
	return at
}
