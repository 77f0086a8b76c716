package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// This file has selectors, which the server applies, and filters, which the client does.

// WithLabel selects objects that have the label with exactly this value.
func (r Resource[T]) WithLabel(key, value string) Resource[T] {
	r.labels = appendCopy(r.labels, key+"="+value)
	return r.withErr(checkLabel(key, value))
}

// WithLabelSelector selects by an expression such as "tier in (web,api),!canary".
// An empty one selects everything.
func (r Resource[T]) WithLabelSelector(expr string) Resource[T] {
	if strings.TrimSpace(expr) == "" {
		return r
	}
	r.labels = appendCopy(r.labels, expr)
	return r.withErr(checkLabelSelector(expr))
}

// WithField selects objects in which a field, such as "spec.nodeName", has this
// value. The server supports a few fields for each kind.
func (r Resource[T]) WithField(path, value string) Resource[T] { return r.withField(path, "=", value) }

// WithoutField selects objects in which a field has any other value.
func (r Resource[T]) WithoutField(path, value string) Resource[T] {
	return r.withField(path, "!=", value)
}

// WithAnnotation keeps objects that have the annotation with exactly this value.
// The client filters, whatever T declares.
func (r Resource[T]) WithAnnotation(key, value string) Resource[T] {
	if key == "" {
		return r.withErr(errors.New("WithAnnotation needs a key"))
	}
	r.filters = appendCopy(r.filters, func(it *item) (bool, error) {
		var annotations map[string]string
		_ = json.Unmarshal(it.found[atAnnotations], &annotations) // none, if they are absent
		found, ok := annotations[key]
		return ok && found == value, nil
	})
	return r
}

// WithDeletionTimestamp keeps objects whose deletion has started. The client
// filters, whatever T declares.
func (r Resource[T]) WithDeletionTimestamp() Resource[T] {
	r.filters = appendCopy(r.filters, func(it *item) (bool, error) { return it.deleting(), nil })
	return r
}

// Where keeps objects for which keep returns true. The client filters. The result
// should depend on the object alone, and keep may be called concurrently.
func (r Resource[T]) Where(keep func(T) bool) Resource[T] {
	if keep == nil {
		return r.withErr(errors.New("Where needs a function"))
	}
	r.where = appendCopy(r.where, keep)
	return r
}

type filter func(*item) (bool, error)

func (r Resource[T]) withField(path, operator, value string) Resource[T] {
	if path == "metadata.name" {
		r = r.withNameFilter(value, operator == "=")
	}
	r.fields = appendCopy(r.fields, path+operator+escapeFieldValue(value))
	return r.withErr(checkFieldPath(path))
}

func (r Resource[T]) passes(obj T) bool {
	return !slices.ContainsFunc(r.where, func(keep func(T) bool) bool { return !keep(obj) })
}

// decodeSelected applies the client's filters to an item, and decodes it if it passes.
func (r Resource[T]) decodeSelected(it *item) (obj T, ok bool, err error) {
	if ok, err := r.passesFilters(it); !ok {
		return obj, false, err
	}
	obj, err = r.decode(it.key(), string(it.pruned))
	return obj, err == nil && r.passes(obj), err
}

// passesFilters applies the client's filters that need no T.
func (s scope) passesFilters(it *item) (bool, error) {
	for _, keep := range slices.Concat(s.nameFilters, s.filters) {
		if ok, err := keep(it); !ok {
			return false, err
		}
	}
	return true, nil
}

// withNameFilter repeats a selector on the name in the client, because some aggregated
// servers ignore field selectors.
func (r Resource[T]) withNameFilter(name string, equal bool) Resource[T] {
	r.nameFilters = appendCopy(r.nameFilters, func(it *item) (bool, error) { return (it.text(atName) == name) == equal, nil })
	return r
}

func (r Resource[T]) filtersInClient() bool { return len(r.filters)+len(r.where) > 0 }

func (r Resource[T]) selects() bool { return len(r.labels)+len(r.fields) > 0 || r.filtersInClient() }

// selectors returns the query that has the server filter the scope's objects.
func (s scope) selectors() url.Values {
	query, fields := url.Values{}, s.fields
	if s.name != "" {
		fields = slices.Concat(fields, []string{"metadata.name=" + escapeFieldValue(s.name)})
	}
	if len(fields) > 0 {
		query.Set("fieldSelector", strings.Join(fields, ","))
	}
	if len(s.labels) > 0 {
		query.Set("labelSelector", strings.Join(s.labels, ","))
	}
	return query
}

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

// checkLabelSelector makes sure that expr is whole, so that it keeps its meaning
// when it is joined to others.
func checkLabelSelector(expr string) error {
	start, inSet := 0, false
	for i, c := range expr + "," {
		switch {
		case c == '(' || c == ')':
			inSet = c == '('
		case c == ',' && (!inSet || i == len(expr)):
			if err := checkRequirement(strings.TrimSpace(expr[start:i])); err != nil {
				return fmt.Errorf("label selector %q: %w", expr, err)
			}
			start = i + 1
		}
	}
	return nil
}

// checkRequirement checks one term of a label selector.
func checkRequirement(term string) error {
	if key, negated := strings.CutPrefix(term, "!"); negated {
		return checkLabel(strings.TrimSpace(key))
	}
	end := strings.IndexAny(term, "=!<>( \t\r\n")
	if end < 0 {
		return checkLabel(term)
	}
	key, rest := term[:end], strings.TrimSpace(term[end:])
	for _, operator := range []string{"==", "!=", "=", "<", ">"} {
		if value, ok := strings.CutPrefix(rest, operator); ok {
			return checkLabel(key, strings.TrimSpace(value))
		}
	}
	operator, set, _ := strings.Cut(rest, "(")
	set, closed := strings.CutSuffix(set, ")")
	operator = strings.TrimSpace(operator)
	if !closed || operator != "in" && operator != "notin" {
		return fmt.Errorf("cannot read %q", term)
	}
	if strings.TrimSpace(set) == "" {
		return errors.New("the server takes an empty set for the empty value; write key= to match that")
	}
	values := strings.Split(set, ",")
	for i := range values {
		values[i] = strings.TrimSpace(values[i])
	}
	return checkLabel(key, values...)
}
