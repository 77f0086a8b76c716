package kube

import (
	"fmt"
	"slices"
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
	for _, term := range labelTerms(strings.Join(s.source.labels, ",")) {
		if !matchesLabels(term, labels) {
			return false
		}
	}
	return !slices.ContainsFunc(s.source.fields, func(term string) bool { return !matchesField(term, obj) })
}

// labelTerms splits a valid label selector at the commas that are not in a set.
func labelTerms(selector string) (terms []string) {
	inSet := false
	for part := range strings.SplitSeq(selector, ",") {
		if inSet {
			terms[len(terms)-1] += "," + part
		} else if part != "" {
			terms = append(terms, part)
		}
		inSet = (inSet || strings.Contains(part, "(")) && !strings.Contains(part, ")")
	}
	return terms
}

// matchesLabels applies one valid term of a label selector.
func matchesLabels(term string, labels map[string]string) bool {
	term = strings.TrimSpace(term)
	if key, negated := strings.CutPrefix(term, "!"); negated {
		_, found := labels[strings.TrimSpace(key)]
		return !found
	}
	end := strings.IndexAny(term+" ", "=!<>( \t\r\n")
	value, found := labels[term[:end]]
	rest := strings.Join(strings.Fields(term[end:]), "")
	if operator, set, isSet := strings.Cut(strings.TrimSuffix(rest, ")"), "("); isSet {
		return (found && slices.Contains(strings.Split(set, ","), value)) == (operator == "in")
	}
	operand := strings.TrimLeft(rest, "=!<>")
	switch operator := strings.TrimSuffix(rest, operand); operator {
	case "":
		return found
	case "<", ">":
		var have, bound int64
		_, err := fmt.Sscanf(value+" "+operand, "%d %d", &have, &bound)
		return err == nil && have != bound && (have < bound) == (operator == "<")
	default:
		return (found && value == operand) == (operator != "!=")
	}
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
