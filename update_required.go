package kube

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// requiredFields is a set of fields that the server missed in a write. Each path
// has a dot before every key and index, as in ".spec.rules.0.allow".
type requiredFields map[string]bool

// requiredFieldsOf returns the fields for which err says "Required value", or that a CEL rule
// has failed to read.
func requiredFieldsOf(err error, subresource string) requiredFields {
	required := requiredFields{}
	for _, cause := range statusOf(err).Causes {
		path := dotted(cause.Field)
		if _, rest, missed := strings.Cut(cause.Message, "no such key: "); missed {
			key, _, _ := strings.Cut(rest, " ")
			path += "." + key
		} else if cause.Reason != "FieldValueRequired" {
			continue
		}
		required[path] = true
		if subresource == "status" { // older servers start a custom resource's paths below the status
			required[".status"+path] = true
		}
	}
	return required
}

// dotted puts a dot before a path, and spells "a[b]" as "a.b", since the server uses both forms.
func dotted(path string) string {
	return "." + strings.ReplaceAll(strings.ReplaceAll(path, "[", "."), "]", "")
}

// addZeros returns a copy of merged with the required fields that merged lacks and
// view has. Those are zeros that the merge left out.
func (required requiredFields) addZeros(sh *shape, path string, merged, view any) any {
	switch merged := merged.(type) {
	case map[string]any:
		filled := maps.Clone(merged)
		members, _ := view.(map[string]any)
		for key, value := range members {
			f, _ := sh.member([]byte(key))
			name := keyAsSpelled(sh, key, merged)
			if at := path + dotted(name); merged[name] != nil {
				filled[name] = required.addZeros(f.shape, at, merged[name], value)
			} else if zero := smallestZero(f.shape, value); required[at] && zero != nil {
				filled[name] = zero
			}
		}
		return filled
	case []any:
		filled := slices.Clone(merged)
		elements, _ := view.([]any)
		for i := range min(len(merged), len(elements)) {
			filled[i] = required.addZeros(sh.element(), path+"."+strconv.Itoa(i), merged[i], elements[i])
		}
		return filled
	}
	return merged
}

// smallestZero returns what to write for a required field whose zero encodes as
// value, or nil if there is nothing to write, as for a nil pointer.
func smallestZero(sh *shape, value any) any {
	switch {
	case sh.isStruct() && value != nil:
		return map[string]any{} // the server will say which of the struct's fields it requires
	case sh == nil || value != nil:
		return value
	case sh.typ.Kind() == reflect.Map: // the server takes a null for no value
		return map[string]any{}
	case sh.typ.Kind() == reflect.Slice && sh.typ.Elem().Kind() == reflect.Uint8:
		return ""
	case sh.typ.Kind() == reflect.Slice:
		return []any{}
	}
	return nil
}
