package kube

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// serverSelects reports whether an object passes the selectors that the server
// applies to the cache's watch. If it does, the watch brings an event for its state.
func (s *store) serverSelects(object []byte) bool {
	if len(s.source.labels)+len(s.source.fields) == 0 {
		return true
	}
	var obj Object
	_ = obj.UnmarshalJSON(object) // what is no object has no labels and no fields
	labels := obj.Meta().Labels
	requirements, _ := parseLabelSelector(strings.Join(s.source.labels, ",")) // it fails only if there are none
	return !slices.ContainsFunc(requirements, func(r labelRequirement) bool { return !r.matches(labels) }) &&
		!slices.ContainsFunc(s.source.fields, func(term string) bool { return !matchesField(term, obj) })
}

func (r labelRequirement) matches(labels map[string]string) bool {
	value, found := labels[r.key]
	switch r.operator {
	case "":
		return found
	case "!":
		return !found
	case "!=", "notin":
		return !found || !slices.Contains(r.values, value)
	case "<", ">":
		have, err := strconv.ParseInt(value, 10, 64)
		bound, _ := strconv.ParseInt(r.values[0], 10, 64) // the server has accepted it
		return err == nil && have != bound && (have < bound) == (r.operator == "<")
	}
	return found && slices.Contains(r.values, value)
}

// matchesField applies one term of a field selector.
func matchesField(term string, obj Object) bool {
	path, operand, _ := strings.Cut(term, "=")
	path, negated := strings.CutSuffix(path, "!")
	value, found := obj.Get(strings.Split(path, ".")...)
	if !found { // the server leaves zero values out
		return slices.Contains([]string{"", "false", "0"}, operand) != negated
	}
	return (escapeFieldValue(fmt.Sprint(value)) == operand) != negated
}
