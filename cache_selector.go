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
		!slices.ContainsFunc(s.source.fields, func(term string) bool { return !matchesField(s.source.kind, term, obj) })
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
func matchesField(kind Kind, term string, obj Object) bool {
	field, operand, _ := strings.Cut(term, "=")
	field, negated := strings.CutSuffix(field, "!")
	value, found := obj.Get(strings.Split(pathOfField(kind, field, obj), ".")...)
	if !found { // the server leaves zero values out
		return slices.Contains([]string{"", "false", "0"}, operand) != negated
	}
	return (escapeFieldValue(fmt.Sprint(value)) == operand) != negated
}

// pathOfField knows the few selectable fields that are not named by their path.
func pathOfField(kind Kind, field string, obj Object) string {
	switch {
	case kind.is(Jobs) && field == "status.successful":
		return "status.succeeded"
	case kind.is(Pods) && field == "spec.host":
		return "spec.nodeName"
	case kind.is(CoreEvents) && field == "source" && obj.GetString("source", "component") == "":
		return "reportingComponent"
	case kind.is(CoreEvents) && field == "source":
		return "source.component"
	}
	return field
}
