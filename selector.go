package kube

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// This file has selectors, which the server applies, and filters, which the client applies.

// WithLabel selects objects that have the label with exactly this value.
func (r Resource[T]) WithLabel(key, value string) Resource[T] {
	r.labels = appendCopy(r.labels, key+"="+value)
	return r.withErr(checkLabel(key, value))
}

// WithLabelSelector selects by an expression such as "tier in (web,api),!canary".
// An empty expression selects everything. For a value that you do not control, use
// [Resource.WithLabel], where a comma in the value cannot add a term.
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
// The filter runs in the client, and works even if T does not declare annotations.
func (r Resource[T]) WithAnnotation(key, value string) Resource[T] {
	r.filters = appendCopy(r.filters, func(it *item) (bool, error) {
		var annotations map[string]string
		_ = json.Unmarshal(it.found[atAnnotations], &annotations) // none, if they are absent
		found, ok := annotations[key]
		return ok && found == value, nil
	})
	return r
}

// WithDeletionTimestamp keeps objects whose deletion has started. The filter runs
// in the client, and works even if T does not declare the deletionTimestamp.
func (r Resource[T]) WithDeletionTimestamp() Resource[T] {
	r.filters = appendCopy(r.filters, func(it *item) (bool, error) { return it.deleting(), nil })
	return r
}

// Where keeps objects for which keep returns true. The filter runs in the client. The
// result should depend only on the object, and keep may be called concurrently.
func (r Resource[T]) Where(keep func(T) bool) Resource[T] {
	r.where = appendCopy(r.where, keep)
	return r
}

type filter func(*item) (bool, error)

func (r Resource[T]) withField(path, operator, value string) Resource[T] {
	if path == "metadata.name" {
		r = r.withNameFilter(value, operator == "=")
	}
	r.fields = appendCopy(r.fields, path+operator+escapeFieldValue(value))
	return r.withErr(checkKey("field path", path))
}

func (r Resource[T]) passes(obj T) bool {
	return !slices.ContainsFunc(r.where, func(keep func(T) bool) bool { return !keep(obj) })
}

// decodeSelected applies the client's filters to an item, and decodes it if it passes.
func (r Resource[T]) decodeSelected(it *item) (obj T, ok bool, err error) {
	if ok, err := r.passesFilters(it); !ok {
		return obj, false, err
	}
	obj, err = r.decodeItem(it)
	return obj, err == nil && r.passes(obj), err
}

// passesFilters applies the client's filters that do not need a decoded T.
func (s scope) passesFilters(it *item) (bool, error) {
	for _, keep := range slices.Concat(s.nameFilters, s.filters) {
		if ok, err := keep(it); !ok {
			return false, err
		}
	}
	return true, nil
}

// withNameFilter repeats a selector on the name in the client, because an aggregated server
// may ignore field selectors. OpenShift 4 does so in lists of Projects: see List in
// openshift-apiserver's pkg/project/apiserver/registry/project/proxy/proxy.go.
func (r Resource[T]) withNameFilter(name string, equal bool) Resource[T] {
	r.nameFilters = appendCopy(r.nameFilters, func(it *item) (bool, error) { return (it.text(atName) == name) == equal, nil })
	return r
}

func (r Resource[T]) filtersInClient() bool { return len(r.filters)+len(r.where) > 0 }

func (r Resource[T]) selects() bool { return len(r.labels)+len(r.fields) > 0 || r.filtersInClient() }

// selectors returns the query parameters for the label and field selectors.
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

const labelCharacters = alphanumeric + "._-"

// checkKey refuses a label's key or a field's path that could add a term to a selector.
func checkKey(what, key string) error {
	if key == "" || !consistsOf(key, labelCharacters+"/") {
		return fmt.Errorf("invalid %s %q", what, key)
	}
	return nil
}

// checkLabel refuses text that could add a term, since label selectors have no escaping.
// The server enforces the other rules for labels.
func checkLabel(key, value string) error {
	if !consistsOf(value, labelCharacters) {
		return fmt.Errorf("invalid value %q for label %q: it takes only letters, digits and . _ -", value, key)
	}
	return checkKey("label key", key)
}

// checkLabelSelector refuses only expressions that the server would accept but misread.
// For Kubernetes 1.29 to 1.37, see Lex and parseValues in k8s.io/apimachinery/pkg/labels/selector.go.
func checkLabelSelector(expr string) error {
	compact := strings.Join(strings.Fields(expr), "")
	switch {
	case !consistsOf(compact, labelCharacters+"/=!<>(),"): // the server ignores what follows a NUL
		return fmt.Errorf("label selector %q has an invalid character", expr)
	case strings.Count(expr, "(") != strings.Count(expr, ")"): // an unclosed set would swallow the next selector
		return fmt.Errorf("label selector %q has unbalanced parentheses", expr)
	case strings.Contains(compact, "()"):
		return fmt.Errorf("label selector %q: the server takes an empty set for the empty value; write key= to match that", expr)
	}
	return nil
}
