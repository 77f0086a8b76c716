package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/bits"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// This file is Update's three-way merge. It compares T before and after the caller's function,
// and makes the same change to the stored object. For lists it must first tell which element
// is which. The result becomes a JSON patch.

// A merger carries an edit over from the declared fields, the view, to the whole object.
type merger struct {
	// keepZeros writes what the edit adds just as it encodes. That is wrong for built-in kinds,
	// which give many zeros a meaning that an untouched field must not have: runAsUser 0 is root.
	keepZeros bool
}

// merge returns a copy of stored with the edit made. It gets three trees: stored is what the
// server has (nil for nothing), and before and after are the view as encoded before and after
// the edit. Stored may be a partial tree.
func (m merger) merge(sh *shape, path string, stored, before, after any) (any, error) {
	if stored != nil && equalTrees(before, after) {
		return stored, nil
	}
	if stored == nil && m.keepZeros {
		return after, dropUntagged(sh, path, after)
	}
	stored = whole(stored)
	switch after := after.(type) {
	case map[string]any:
		storedMap, _ := stored.(map[string]any)
		beforeMap, existed := before.(map[string]any)
		if !existed && sh.isStruct() {
			beforeMap, _ = zeroTree(sh.typ).(map[string]any)
		}
		return m.mergeMembers(sh, path, storedMap, beforeMap, after)
	case []any:
		storedList, _ := stored.([]any)
		beforeList, _ := before.([]any)
		return m.mergeElements(sh.element(), path, storedList, beforeList, after)
	}
	return after, nil
}

func (m merger) mergeMembers(sh *shape, path string, stored, before, after map[string]any) (map[string]any, error) {
	merged := make(map[string]any, len(stored))
	maps.Copy(merged, stored)
	for _, key := range changedKeys(before, after) {
		old := before[key]
		value, has := after[key]
		f, _ := sh.member([]byte(key))
		name := keyAsSpelled(sh, key, stored)
		omitted := !has && f.zeroHasMeaning()
		if omitted {
			value, has = zeroTree(f.typ), true
		}
		isNilField := value == nil && sh.isStruct()
		if !has || isNilField {
			// Without the Go type we cannot tell a removal from a struct that became empty.
			_, wasMap := old.(map[string]any)
			typeUnknown := sh == nil || sh.isStruct() && f.typ == nil
			if wasMap && typeUnknown && hasUndeclaredFields(nil, stored[name], old) {
				return nil, lossyError(path+JSONPointer(name), "may have been removed, or only emptied")
			}
			delete(merged, name)
			continue
		}
		if _, exists := stored[name]; !exists && f.untagged {
			return nil, untaggedError(path + JSONPointer(name))
		}
		result, err := m.merge(f.shape, path+JSONPointer(name), stored[name], old, value)
		if err != nil {
			return nil, err
		}
		merged[name] = result
		if members, isMap := result.(map[string]any); omitted && isMap && len(members) == 0 {
			delete(merged, name)
		}
	}
	return merged, nil
}

// zeroHasMeaning reports whether the field's zero is more than a removal, even if omitempty
// or omitzero leaves it out: 0, false, or a struct, which may stand for undeclared fields.
func (f field) zeroHasMeaning() bool {
	if f.typ == nil {
		return false
	}
	kind := f.typ.Kind()
	if kind == reflect.Struct {
		return f.shape.isStruct()
	}
	isBoolOrNumber := reflect.Bool <= kind && kind <= reflect.Float64
	return isBoolOrNumber && !f.quoted && !decodesItself(f.typ)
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

// hasUndeclaredFields reports whether stored holds anything that the view would not write back.
func hasUndeclaredFields(sh *shape, stored, view any) bool {
	switch stored := whole(stored).(type) {
	case map[string]any:
		members, _ := view.(map[string]any)
		for key, value := range stored {
			f, declared := sh.member([]byte(key))
			seen, shown := members[keyAsSpelled(sh, key, members)]
			isField := declared && sh.isStruct() // a field that the view does not show is just zero
			if !shown && !isField || hasUndeclaredFields(f.shape, value, seen) {
				return true
			}
		}
	case []any:
		elements, _ := view.([]any)
		for i, element := range stored {
			if i >= len(elements) || hasUndeclaredFields(sh.element(), element, elements[i]) {
				return true
			}
		}
	case json.Number:
		number, ok := view.(json.Number)
		return ok && number != stored || view == nil && stored != "0" // a float64 rounds
	case string, bool:
		return view == nil && stored != "" && stored != false
	}
	return false
}

// containsZero reports whether a tree spells out a "", a false or a 0 at any depth.
func containsZero(tree any) bool {
	switch tree := tree.(type) {
	case map[string]any:
		return containsZero(slices.Collect(maps.Values(tree)))
	case []any:
		return slices.ContainsFunc(tree, containsZero)
	}
	return isZeroScalar(tree)
}

func lossyError(path, problem string) error {
	return fmt.Errorf("%w: %s %s", ErrLossy, path, problem)
}

func (m merger) mergeElements(sh *shape, path string, stored, before, after []any) (any, error) {
	if len(stored) != len(before) {
		if len(stored) > 0 {
			return nil, lossyError(path, "has another number of elements than the declared type shows")
		}
		before = nil
	}
	origin, certain := matchElements(sh, stored, before, after, m.keepZeros)
	if !certain {
		return nil, lossyError(path, "changed so that it is not certain which element is which; "+
			"declare a key such as name, or more fields, or make one change at a time")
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

// elementKeys are the fields by which Kubernetes tells list elements apart. The first
// ones are identities: elements that differ in an identity are different elements.
// The others are hints, which may be just what was edited.
var elementKeys = [...]string{"uid", "name", "type", "key", "id", "mountPath", "devicePath", "containerPort", "port", "ip", "topologyKey"}

const identityKeyCount = 3

// A listElement is the declared part of an element, prepared for comparing.
type listElement struct {
	tree       any
	text       string                   // tree as JSON
	keys       [len(elementKeys)]string // the JSON under each of elementKeys, or "" for none or a zero
	identities uint                     // a bit for each identity key that is set
}

func newListElements(trees []any) []*listElement {
	elements := make([]*listElement, len(trees))
	for i, tree := range trees {
		e := &listElement{tree: tree, text: jsonText(tree)}
		members, _ := tree.(map[string]any)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			k, value := elementKeyIndex(name), members[name]
			if k < 0 || e.keys[k] != "" || value == nil || value == "" || value == json.Number("0") {
				continue
			}
			e.keys[k] = jsonText(value)
			if k < identityKeyCount {
				e.identities |= 1 << k
			}
		}
		elements[i] = e
	}
	return elements
}

func elementKeyIndex(name string) int {
	return slices.IndexFunc(elementKeys[:], func(key string) bool { return strings.EqualFold(name, key) })
}

// identityAgainst returns the element's value for the first identity key that it
// shares with an element that has the other identities, or "" if they share none.
func (e *listElement) identityAgainst(other uint) string {
	if shared := e.identities & other; shared != 0 {
		return e.keys[bits.TrailingZeros(shared)]
	}
	return ""
}

func differInIdentity(a, b *listElement) bool {
	return a.identityAgainst(b.identities) != b.identityAgainst(a.identities)
}

// content returns the JSON of what the element holds beside its identity.
func (e *listElement) content() string {
	members, _ := e.tree.(map[string]any)
	members = maps.Clone(members)
	maps.DeleteFunc(members, func(name string, _ any) bool {
		k := elementKeyIndex(name)
		return 0 <= k && k < identityKeyCount
	})
	return jsonText(members)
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
func matchElements(sh *shape, stored, before, after []any, keepZeros bool) (origin []int, certain bool) {
	origin = slices.Repeat([]int{-1}, len(after))
	if len(before) == 0 {
		return origin, true
	}
	m := &matching{newListElements(before), newListElements(after), origin, make([]bool, len(before))}
	m.matchInPlace()
	m.matchEqual(stored)
	for k := range elementKeys {
		m.matchUnique(byKey(k))
	}
	m.matchLast()
	hasUndeclared := func(old int) bool { return hasUndeclaredFields(sh, stored[old], before[old]) }
	if len(m.possibleOrigins(hasUndeclared)) > 0 || m.keysDisagree(hasUndeclared) {
		return nil, false
	}
	if !keepZeros {
		// A new element's zeros are left out, so a renamed element could get defaults in
		// their place. Build it on a possible origin that spells zeros out. That origin has
		// no undeclared fields, so a wrong guess does no harm.
		for i, old := range m.possibleOrigins(func(old int) bool { return containsZero(stored[old]) }) {
			origin[i] = old
		}
	}
	return origin, true
}

func (m *matching) pair(old, i int) { m.origin[i], m.kept[old] = old, true }

// matchInPlace handles an edit that changed one position, or only appended.
func (m *matching) matchInPlace() {
	if len(m.after) < len(m.before) {
		return
	}
	var same []int
	for i, e := range m.before {
		if e.text == m.after[i].text {
			same = append(same, i)
		}
	}
	if changed := len(m.before) - len(same); changed == 0 || changed == 1 && len(m.after) == len(m.before) {
		for _, i := range same {
			m.pair(i, i)
		}
	}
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
	if !slices.IsSorted(slices.DeleteFunc(slices.Clone(m.origin), func(old int) bool { return old < 0 })) {
		for _, i := range guessed {
			m.kept[m.origin[i]], m.origin[i] = false, -1
		}
	}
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

// matchLast pairs the one remaining element by its position, which is certain only
// if all other elements stayed in theirs.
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

// keysDisagree reports whether a hint would give an element with undeclared fields
// another partner. The name of a volume mount, for one, only refers to a volume; the
// mount's real key is mountPath.
func (m *matching) keysDisagree(hasUndeclared func(old int) bool) bool {
	for k := identityKeyCount; k < len(elementKeys); k++ {
		for old, i := range m.uniquePairs(byKey(k)) {
			if other := m.origin[i]; other != old && (hasUndeclared(old) || other >= 0 && hasUndeclared(other)) {
				return true
			}
		}
	}
	return false
}

// possibleOrigins maps each element that seems new to one that seems removed, but
// could have been edited into it. Only removed elements for which matters is true count.
func (m *matching) possibleOrigins(matters func(old int) bool) map[int]int {
	if !slices.Contains(m.origin, -1) {
		return nil
	}
	removed, gap := removedElements{map[string]int{}, map[int]int{}, map[identityMatch]int{}}, 0
	for old, kept := range m.kept {
		if kept {
			gap++
		} else if matters(old) {
			removed.add(m.before[old], gap, old)
		}
	}
	found, gap := map[int]int{}, 0
	for i, old := range m.origin {
		if old >= 0 {
			gap++
		} else if old, ok := removed.find(m.after[i], gap); ok {
			found[i] = old
		}
	}
	return found
}

// removedElements finds the index of a removed element that could have been edited into
// a new one. If the two differ in identity, the edit was a rename, which is plausible
// only with the same content or in the same gap between the paired elements.
type removedElements struct {
	byContent  map[string]int
	byGap      map[int]int // by the number of paired elements ahead
	byIdentity map[identityMatch]int
}

// An identityMatch is common to a removed and a new element that do not differ in identity.
type identityMatch struct {
	removed, added uint   // the identities of each
	value          string // under the first identity key that they share
}

func (r removedElements) add(e *listElement, gap, index int) {
	if content := e.content(); content != "{}" {
		r.byContent[content] = index
	}
	r.byGap[gap] = index
	for added := range uint(1 << identityKeyCount) {
		r.byIdentity[identityMatch{e.identities, added, e.identityAgainst(added)}] = index
	}
}

func (r removedElements) find(e *listElement, gap int) (index int, ok bool) {
	index, ok = r.byContent[e.content()]
	if !ok {
		index, ok = r.byGap[gap]
	}
	for removed := uint(0); !ok && removed < 1<<identityKeyCount; removed++ {
		index, ok = r.byIdentity[identityMatch{removed, e.identities, e.identityAgainst(removed)}]
	}
	return index, ok
}

func jsonText(tree any) string {
	text, _ := json.Marshal(tree) // a parsed tree always encodes
	return string(text)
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

// changedKeys returns the sorted keys that only one of two objects has, or whose values differ.
func changedKeys(a, b map[string]any) (keys []string) {
	for key, value := range a {
		if other, shared := b[key]; !shared || !equalTrees(value, other) {
			keys = append(keys, key)
		}
	}
	for key := range b {
		if _, shared := a[key]; !shared {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// equalTrees is reflect.DeepEqual for trees, and many times faster.
func equalTrees(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		return ok && maps.EqualFunc(a, b, equalTrees)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, equalTrees)
	case json.RawMessage:
		b, ok := b.(json.RawMessage)
		return ok && bytes.Equal(a, b)
	}
	return a == b
}
