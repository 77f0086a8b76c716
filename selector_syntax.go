package kube

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
)

func escapeFieldValue(value string) string {
	for _, special := range []string{`\`, ",", "="} {
		value = strings.ReplaceAll(value, special, `\`+special)
	}
	return value
}

func checkFieldPath(path string) error {
	if path == "" || !consistsOf(path, alphanumeric+"._-/") {
		return fmt.Errorf("invalid field path %q", path)
	}
	return nil
}

// isLabelValue guards selectors. They have no escaping, so any other text is refused.
func isLabelValue(s string) bool {
	return len(s) <= 63 && consistsOf(s, alphanumeric+"._-") && strings.Trim(s, "._-") == s
}

func checkLabel(key string, values ...string) error {
	prefix, name, prefixed := strings.Cut(key, "/")
	if !prefixed {
		name = key
	}
	if name == "" || !isLabelValue(name) || prefixed && !isSubdomain(prefix) {
		return fmt.Errorf("invalid label key %q", key)
	}
	for _, value := range values {
		if !isLabelValue(value) {
			return fmt.Errorf("invalid value %q for label %q: it takes up to 63 letters and digits, with . _ - between them", value, key)
		}
	}
	return nil
}

func isSubdomain(s string) bool {
	for part := range strings.SplitSeq(s, ".") {
		if part == "" || !consistsOf(part, digits+lowercase+"-") || strings.Trim(part, "-") != part {
			return false
		}
	}
	return len(s) <= 253
}

// A labelRequirement is one term of a label selector.
type labelRequirement struct {
	key      string
	operator string // as written: "!" for a key that must be absent, and "" for one that must exist
	values   []string
}

// parseLabelSelector makes sure that expr is whole, so that it keeps its meaning
// when it is joined to others.
func parseLabelSelector(expr string) (requirements []labelRequirement, err error) {
	start, inSet := 0, false
	for i, c := range expr + "," {
		switch {
		case c == '(' || c == ')':
			inSet = c == '('
		case c == ',' && (!inSet || i == len(expr)):
			r, err := parseRequirement(strings.TrimSpace(expr[start:i]))
			if err := cmp.Or(err, checkLabel(r.key, r.values...)); err != nil {
				return nil, fmt.Errorf("label selector %q: %w", expr, err)
			}
			requirements, start = append(requirements, r), i+1
		}
	}
	return requirements, nil
}

func parseRequirement(term string) (labelRequirement, error) {
	if key, negated := strings.CutPrefix(term, "!"); negated {
		return labelRequirement{key: strings.TrimSpace(key), operator: "!"}, nil
	}
	end := strings.IndexAny(term, "=!<>( \t\r\n")
	if end < 0 {
		return labelRequirement{key: term}, nil
	}
	key, rest := term[:end], strings.TrimSpace(term[end:])
	for _, operator := range []string{"==", "!=", "=", "<", ">"} {
		if value, ok := strings.CutPrefix(rest, operator); ok {
			return labelRequirement{key, operator, []string{strings.TrimSpace(value)}}, nil
		}
	}
	operator, set, _ := strings.Cut(rest, "(")
	set, closed := strings.CutSuffix(set, ")")
	if operator = strings.TrimSpace(operator); !closed || operator != "in" && operator != "notin" {
		return labelRequirement{}, fmt.Errorf("cannot read %q", term)
	}
	if strings.TrimSpace(set) == "" {
		return labelRequirement{}, errors.New("the server takes an empty set for the empty value; write key= to match that")
	}
	values := strings.Split(set, ",")
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	return labelRequirement{key, operator, values}, nil
}
