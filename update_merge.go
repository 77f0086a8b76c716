package kube

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// This file is Update's three-way merge. It compares T before and after the caller's function,
// and makes the same change to the stored object. For lists it must first tell which element
// is which. The result becomes a JSON patch. The view of an object is what T shows of it.

// A merger carries an edit over from the view to the whole object.
type merger struct {
	table    apiField // the kind's fields
	builtIn  bool
	orCreate bool
	doubts   []doubt
}

// merge returns a copy of stored with the edit made. It gets three trees: stored is what the
// server has (nil for nothing), and before and after are the view before and after the edit.
func (m *merger) merge(sh *shape, path string, stored, before, after any) (any, error) {
	if stored == nil {
		err := removeUntagged(sh, path, after)
		m.noteAddedZeros(sh, path, after)
		return after, err
	}
	if equalTrees(before, after) {
		return stored, nil
	}
	switch after := after.(type) {
	case map[string]any:
		if before == nil && sh.isStruct() {
			before = zeroTree(sh.typ)
		}
		return m.mergeMembers(sh, path, membersOf(stored), membersOf(before), after)
	case []any:
		return m.mergeElements(sh.element(), path, elementsOf(stored), elementsOf(before), after)
	}
	return after, nil
}

func (m *merger) mergeMembers(sh *shape, path string, stored, before, after map[string]any) (map[string]any, error) {
	merged := make(map[string]any, len(stored))
	maps.Copy(merged, stored)
	for _, key := range changedKeys(before, after) {
		f, _ := sh.member([]byte(key))
		name := keyAsSpelled(sh, key, stored)
		at := path + JSONPointer(name)
		value, has := after[key]
		// An omit tag hides a zero. A zero struct is more than a removal, since it may stand for undeclared fields.
		hidden := !has && (f.isBoolOrNumber() && m.cleared(f, at) || f.isPlain() && f.shape.isStruct())
		if hidden {
			value, has = zeroTree(f.typ), true
		}
		if isNilField := value == nil && sh.isStruct(); !has || isNilField {
			// Without the Go type we cannot tell a removal from a struct that became empty.
			typeUnknown := sh == nil || sh.isStruct() && f.typ == nil
			if typeUnknown && membersOf(before[key]) != nil && m.hasUndeclared(nil, at, stored[name], before[key]) {
				return nil, lossyError(at, "may have been removed, or only emptied")
			}
			delete(merged, name)
			continue
		}
		if _, exists := stored[name]; !exists && f.untagged {
			return nil, untaggedError(at)
		}
		result, err := m.merge(f.shape, at, stored[name], before[key], value)
		if err != nil {
			return nil, err
		}
		merged[name] = result
		if members, isMap := result.(map[string]any); hidden && isMap && len(members) == 0 {
			delete(merged, name)
		}
	}
	return merged, nil
}

// keyAsSpelled returns the key in members that belongs to the same struct field as key.
// The two differ only for a field without a tag, which matches in any case.
func keyAsSpelled(sh *shape, key string, members map[string]any) string {
	_, exact := members[key]
	if f, _ := sh.member([]byte(key)); exact || !f.untagged {
		return key
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if sh.field([]byte(name)) == sh.field([]byte(key)) {
			return name
		}
	}
	return key
}

// hasUndeclared reports whether stored holds anything that the view would not write back.
func (m *merger) hasUndeclared(sh *shape, path string, stored, view any) bool {
	switch stored := parsed(stored).(type) {
	case map[string]any:
		members := membersOf(view)
		for key, value := range stored {
			f, declared := sh.member([]byte(key))
			seen, inView := members[keyAsSpelled(sh, key, members)]
			at := path + JSONPointer(key)
			if value == nil && m.builtIn { // there a null is an absent field
				continue
			}
			// A field that the view does not show is a zero that an omit tag hides.
			if !inView && (!declared || !sh.isStruct() || m.table.zeroMatters(at)) || m.hasUndeclared(f.shape, at, value, seen) {
				return true
			}
		}
	case []any:
		elements := elementsOf(view)
		for i, element := range stored {
			if i >= len(elements) || m.hasUndeclared(sh.element(), path+"/"+strconv.Itoa(i), element, elements[i]) {
				return true
			}
		}
	case json.Number:
		number, ok := view.(json.Number)
		return ok && number != stored || view == nil && stored != "0" // a float64 rounds
	case string, bool:
		return view == nil && !isZeroScalar(stored)
	}
	return false
}

func lossyError(path, problem string) error {
	return fmt.Errorf("%w: %s %s", ErrLossy, path, problem)
}

func (m *merger) mergeElements(sh *shape, path string, stored, before, after []any) (any, error) {
	if len(stored) != len(before) {
		if len(stored) > 0 {
			return nil, lossyError(path, "has another number of elements than the declared type shows")
		}
		before = nil
	}
	origin, certain := matchElements(stored, before, after, func(old int) bool {
		return m.hasUndeclared(sh, path+"/"+strconv.Itoa(old), stored[old], before[old])
	})
	if !certain {
		return nil, lossyError(path, "changed so that it is not certain which element is which; "+
			"declare a key such as name, or all the fields, or change one element at a time")
	}
	merged := make([]any, len(after))
	for i, old := range origin {
		var storedElement, beforeElement any
		if old >= 0 {
			storedElement, beforeElement = stored[old], before[old]
		}
		var err error
		if merged[i], err = m.merge(sh, path+"/"+strconv.Itoa(i), storedElement, beforeElement, after[i]); err != nil {
			return nil, err
		}
	}
	return merged, nil
}

// Of the usualKeys, uid, name and type are identities: elements that differ in one are different elements.
// The keys key, id and ip name an element too, though not in every list. The others may be what was edited.
const identityKeyCount, namingKeyCount = 3, 6

// A listElement is the view of an element, prepared for comparing.
type listElement struct {
	text string                 // the element as JSON
	keys [len(usualKeys)]string // the JSON under each of usualKeys, or "" for none or a zero
}

func newListElements(trees []any) []*listElement {
	elements := make([]*listElement, len(trees))
	for i, tree := range trees {
		e := &listElement{text: jsonText(tree)}
		members := membersOf(tree)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			k := slices.IndexFunc(usualKeys[:], func(key string) bool { return strings.EqualFold(name, key) })
			if value := members[name]; k >= 0 && e.keys[k] == "" && value != nil && !isZeroScalar(value) {
				e.keys[k] = jsonText(value)
			}
		}
		elements[i] = e
	}
	return elements
}

// differInIdentity goes by the first identity that both elements have.
func differInIdentity(a, b *listElement) bool {
	for k := range identityKeyCount {
		if a.keys[k] != "" && b.keys[k] != "" {
			return a.keys[k] != b.keys[k]
		}
	}
	return false
}

func byText(e *listElement) string { return e.text }

func byKey(k int) func(*listElement) string {
	return func(e *listElement) string { return e.keys[k] }
}

// A matching says which element of a list, before an edit, became which after it.
// Every step looks elements up in maps, so that the cost is linear.
type matching struct {
	before, after []*listElement
	origin        []int  // for each element after, its index before, or -1
	kept          []bool // for each element before, whether it is an origin
}

// matchElements returns the origin of each element after an edit, and whether
// that is certain wherever undeclared fields are at stake.
func matchElements(stored, before, after []any, hasUndeclared func(old int) bool) (origin []int, certain bool) {
	origin = slices.Repeat([]int{-1}, len(after))
	if len(before) == 0 {
		return origin, true
	}
	m := &matching{newListElements(before), newListElements(after), origin, make([]bool, len(before))}
	m.matchInPlace()
	m.matchEqual(stored)
	for k := range usualKeys {
		m.matchUnique(byKey(k))
	}
	m.matchLeftovers()
	if m.replaces(hasUndeclared) || m.reordersKeyless(hasUndeclared) || m.keysDisagree(hasUndeclared) {
		return nil, false
	}
	return origin, true
}

func (m *matching) pair(old, i int) { m.origin[i], m.kept[old] = old, true }

// matchInPlace pairs the elements that stayed as they were, if the edit only appended,
// or made the same change to elements that look alike.
func (m *matching) matchInPlace() {
	if len(m.after) < len(m.before) {
		return
	}
	var same, changed []int
	for i, e := range m.before {
		if e.text == m.after[i].text {
			same = append(same, i)
		} else {
			changed = append(changed, i)
		}
	}
	if len(changed) == 0 || len(m.after) == len(m.before) && m.areAlike(changed) {
		for _, i := range same {
			m.pair(i, i)
		}
	}
}

// areAlike reports whether the elements at these positions were all equal before, and are all equal after.
func (m *matching) areAlike(positions []int) bool {
	return !slices.ContainsFunc(positions, func(i int) bool {
		return m.before[i].text != m.before[positions[0]].text || m.after[i].text != m.after[positions[0]].text
	})
}

// matchEqual pairs elements whose declared fields are equal. If several such elements
// differ in undeclared fields, they pair up only if all remain and nothing was reordered.
func (m *matching) matchEqual(stored []any) {
	m.matchUnique(byText)
	news := indexes(m.after, byText)
	var guessed []int
	for text, olds := range indexes(m.before, byText) {
		identical := !slices.ContainsFunc(olds[1:], func(old int) bool { return !equalTrees(stored[old], stored[olds[0]]) })
		if !identical && len(olds) != len(news[text]) {
			continue
		}
		olds = slices.DeleteFunc(olds, func(old int) bool { return m.kept[old] })
		unpaired := slices.DeleteFunc(news[text], func(i int) bool { return m.origin[i] >= 0 })
		for n := range min(len(olds), len(unpaired)) {
			m.pair(olds[n], unpaired[n])
			if !identical {
				guessed = append(guessed, unpaired[n])
			}
		}
	}
	if m.isReordered() {
		for _, i := range guessed {
			m.kept[m.origin[i]], m.origin[i] = false, -1
		}
	}
}

func (m *matching) isReordered() bool {
	return !slices.IsSorted(slices.DeleteFunc(slices.Clone(m.origin), func(old int) bool { return old < 0 }))
}

// matchUnique pairs the remaining elements that share a value with no third one.
func (m *matching) matchUnique(value func(*listElement) string) {
	for old, i := range m.uniquePairs(value) {
		if !m.kept[old] && m.origin[i] < 0 && !differInIdentity(m.before[old], m.after[i]) {
			m.pair(old, i)
		}
	}
}

// uniquePairs maps old to new indexes, by values that occur once before and once after.
func (m *matching) uniquePairs(value func(*listElement) string) map[int]int {
	pairs, news := map[int]int{}, indexes(m.after, value)
	for text, olds := range indexes(m.before, value) {
		if len(olds) == 1 && len(news[text]) == 1 {
			pairs[olds[0]] = news[text][0]
		}
	}
	return pairs
}

// matchLeftovers pairs the remaining elements by their position, if all others stayed in theirs,
// and the remaining ones got the same edit and kept their names.
func (m *matching) matchLeftovers() {
	if len(m.before) != len(m.after) {
		return
	}
	var leftovers []int
	for i, old := range m.origin {
		keptName := slices.Equal(m.before[i].keys[:namingKeyCount], m.after[i].keys[:namingKeyCount])
		if old < 0 && keptName {
			leftovers = append(leftovers, i)
		} else if old != i {
			return
		}
	}
	if m.areAlike(leftovers) {
		for _, i := range leftovers {
			m.pair(i, i)
		}
	}
}

// replaces reports whether the edit adds an element, and removes one that has undeclared fields.
func (m *matching) replaces(hasUndeclared func(old int) bool) bool {
	if slices.Contains(m.origin, -1) {
		for old, kept := range m.kept {
			if !kept && hasUndeclared(old) {
				return true
			}
		}
	}
	return false
}

// reordersKeyless reports whether the edit moves an element that has undeclared fields and no key.
// That looks just like swapping the declared fields of two elements.
func (m *matching) reordersKeyless(hasUndeclared func(old int) bool) bool {
	if m.isReordered() {
		for _, old := range m.origin {
			if old >= 0 && m.before[old].keys == [len(usualKeys)]string{} && hasUndeclared(old) {
				return true
			}
		}
	}
	return false
}

// keysDisagree reports whether a key that is no identity would give an element with undeclared
// fields another partner. The name of a volume mount, for one, only refers to a volume; the
// mount's real key is mountPath.
func (m *matching) keysDisagree(hasUndeclared func(old int) bool) bool {
	for k := identityKeyCount; k < len(usualKeys); k++ {
		for old, i := range m.uniquePairs(byKey(k)) {
			if other := m.origin[i]; other != old && (hasUndeclared(old) || other >= 0 && hasUndeclared(other)) {
				return true
			}
		}
	}
	return false
}

// indexes returns the positions at which each value other than "" occurs.
func indexes[E any](elements []E, value func(E) string) map[string][]int {
	at := map[string][]int{}
	for i, e := range elements {
		if text := value(e); text != "" {
			at[text] = append(at[text], i)
		}
	}
	return at
}

// maxPatchOps is well below the 10,000 operations that the server takes in one patch. See
// maxJSONPatchOperations in pkg/endpoints/handlers/patch.go in k8s.io/apiserver (all versions).
const maxPatchOps = 1000

// diffOps returns the JSON patch that turns one value at path into another. A value
// that would need more than maxPatchOps is replaced whole, even the object itself.
func diffOps(path string, from, to any) (ops []PatchOp) {
	fromMap, wasMap := from.(map[string]any)
	toMap, isMap := to.(map[string]any)
	fromList, wasList := from.([]any)
	toList, isList := to.([]any)
	replacement := []PatchOp{{Op: "replace", Path: path, Value: to}}
	switch {
	case wasMap && isMap:
		for _, key := range changedKeys(fromMap, toMap) {
			old, had := fromMap[key]
			switch value, has := toMap[key]; {
			case !has:
				ops = append(ops, PatchOp{Op: "remove", Path: path + JSONPointer(key)})
			case !had || old == nil && value != nil:
				ops = append(ops, PatchOp{Op: "add", Path: path + JSONPointer(key), Value: value})
			default:
				ops = append(ops, diffOps(path+JSONPointer(key), old, value)...)
			}
		}
	case wasList && isList && len(fromList) == len(toList):
		for i := range toList {
			ops = append(ops, diffOps(path+"/"+strconv.Itoa(i), fromList[i], toList[i])...)
		}
	case !equalTrees(from, to):
		return replacement
	}
	if len(ops) > maxPatchOps {
		return replacement
	}
	return ops
}
