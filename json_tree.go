package kube

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
)

// This file parses JSON into trees, and compares them. A tree is what json.Decoder.UseNumber
// gives for an interface: maps, slices, strings, numbers, bools and nil.

// A partial is a JSON object in which the objects and arrays that nobody needs may still be
// unparsed. Look into its values with membersOf and elementsOf, which parse on demand.
type partial map[string]any

// An unparsed is the text of a valid JSON object or array.
type unparsed []byte

func (u unparsed) MarshalJSON() ([]byte, error) { return u, nil }

// get returns the value under a path of keys, or nil.
func (p partial) get(path ...string) (value any) {
	value = map[string]any(p)
	for _, key := range path {
		value = membersOf(value)[key]
	}
	return value
}

// meta returns a string from the metadata, or "".
func (p partial) meta(key string) string {
	text, _ := p.get("metadata", key).(string)
	return text
}

// membersOf returns nil if the tree is no object. Changes to the result reach the tree only if that was parsed.
func membersOf(tree any) map[string]any {
	members, _ := parsed(tree).(map[string]any)
	return members
}

// elementsOf returns nil if the tree is no array.
func elementsOf(tree any) []any {
	elements, _ := parsed(tree).([]any)
	return elements
}

func parsed(tree any) any {
	if text, isText := tree.(unparsed); isText {
		tree, _ = parseTree(text) // the scanner has checked it
	}
	return tree
}

func parseTree(text []byte) (any, error) {
	s := scanner{buf: text}
	tree := s.tree(nil)
	return tree, s.finish()
}

// parsePartial parses what sh declares of a valid JSON object. The result shares memory with text.
func parsePartial(text []byte, sh *shape) partial {
	s := scanner{buf: text}
	return s.members(sh)
}

// tree reads one value. It leaves unparsed the objects and arrays that sh does not declare.
func (s *scanner) tree(sh *shape) any {
	switch c := s.peek(); c {
	case '{':
		return s.members(sh)
	case '[':
		elements := []any{}
		for more := s.open('[', ']'); more; more = s.more(']') {
			elements = append(elements, s.tree(sh.element()))
		}
		return elements
	case '"':
		return string(unquote(s.raw()))
	case 't', 'f':
		s.skip()
		return c == 't'
	case 'n':
		s.skip()
		return nil
	}
	return json.Number(s.raw())
}

func (s *scanner) members(sh *shape) map[string]any {
	members := map[string]any{}
	for more := s.open('{', '}'); more; more = s.more('}') {
		key := unquote(s.key())
		f, declared := sh.member(key)
		if c := s.peek(); !declared && (c == '{' || c == '[') {
			members[string(key)] = unparsed(s.raw())
		} else {
			members[string(key)] = s.tree(f.shape)
		}
	}
	return members
}

func jsonText(tree any) string {
	text, _ := json.Marshal(tree) // a tree always encodes
	return string(text)
}

// equalTrees is reflect.DeepEqual for trees, and many times faster.
func equalTrees(a, b any) bool {
	aText, _ := a.(unparsed)
	if bText, isText := b.(unparsed); isText && bytes.Equal(aText, bText) {
		return true
	}
	switch a := parsed(a).(type) {
	case map[string]any:
		b, ok := parsed(b).(map[string]any)
		return ok && maps.EqualFunc(a, b, equalTrees)
	case []any:
		b, ok := parsed(b).([]any)
		return ok && slices.EqualFunc(a, b, equalTrees)
	default:
		return a == parsed(b)
	}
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

// withoutEmpties returns a copy of a tree without the members that are null or empty, or nil
// if nothing is left. Go types and encodings differ in how they write an absent value.
func withoutEmpties(tree any) any {
	switch tree := parsed(tree).(type) {
	case map[string]any:
		members := map[string]any{}
		for key, value := range tree {
			if value = withoutEmpties(value); value != nil {
				members[key] = value
			}
		}
		if len(members) == 0 {
			return nil
		}
		return members
	case []any:
		if len(tree) == 0 {
			return nil
		}
		elements := make([]any, len(tree))
		for i, element := range tree {
			elements[i] = withoutEmpties(element)
		}
		return elements
	default:
		return tree
	}
}

// isZero reports whether a tree holds only zeros, as Go and Kubernetes write them.
func isZero(tree any) bool {
	switch tree := parsed(tree).(type) {
	case map[string]any:
		for _, value := range tree {
			if !isZero(value) {
				return false
			}
		}
		return true
	case []any:
		return len(tree) == 0
	}
	const zeroQuantity, zeroDuration, zeroTime = "0", "0s", "0001-01-01T00:00:00Z"
	return tree == nil || isZeroScalar(tree) || tree == zeroQuantity || tree == zeroDuration || tree == zeroTime
}

func isZeroScalar(tree any) bool { return tree == "" || tree == false || tree == json.Number("0") }
