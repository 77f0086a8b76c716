package kube

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A merger carries an edit over from the declared fields, the view, to the whole object.
type merger struct{ keepZeros bool }

// merge returns stored with the edit made. It gets three JSON trees, and changes none
// of them: stored is what the server has (nil for nothing), and before and after are
// the view as encoded before and after the edit.
func (m merger) merge(sh *shape, path string, stored, before, after any) (any, error) {
	if stored != nil && reflect.DeepEqual(before, after) {
		return stored, nil
	}
	if stored == nil && m.keepZeros {
		return after, checkTags(sh, path, after)
	}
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

func (m merger) mergeMembers(sh *shape, path string, stored, before, after map[string]any) (any, error) {
	merged := map[string]any{}
	maps.Copy(merged, stored)
	for _, key := range unionOfKeys(before, after) {
		old, had := before[key]
		value, has := after[key]
		if had == has && reflect.DeepEqual(old, value) {
			continue
		}
		f, _ := sh.member([]byte(key))
		name := keyAsSpelled(sh, key, stored)
		omitted := !has && f.zeroHasMeaning()
		if omitted {
			value, has = zeroTree(f.typ), true
		}
		if !has || value == nil && sh.isStruct() {
			// Without the Go type we cannot tell a removal from a struct that became empty.
			if _, isMap := old.(map[string]any); isMap && (sh == nil || sh.isStruct() && f.typ == nil) && hasUndeclaredFields(nil, stored[name], old) {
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
	return kind == reflect.Struct && f.shape.isStruct() || reflect.Bool <= kind && kind <= reflect.Float64 && !f.quoted && !decodesItself(f.typ)
}

// keyAsSpelled returns the key in members that a struct field reads. It may differ
// from the field's own key, since encoding/json matches in any case.
func keyAsSpelled(sh *shape, key string, members map[string]any) string {
	if _, exact := members[key]; !exact && sh.isStruct() {
		for _, name := range unionOfKeys(members, nil) {
			if strings.EqualFold(name, key) {
				return name
			}
		}
	}
	return key
}

// hasUndeclaredFields reports whether stored holds anything that the view would not write back.
func hasUndeclaredFields(sh *shape, stored, view any) bool {
	switch stored := stored.(type) {
	case map[string]any:
		members, _ := view.(map[string]any)
		for key, value := range stored {
			f, declared := sh.member([]byte(key))
			seen, shown := members[keyAsSpelled(sh, key, members)]
			if !shown && (!declared || !sh.isStruct()) || hasUndeclaredFields(f.shape, value, seen) {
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
