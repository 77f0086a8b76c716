package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Strict makes a misspelt, unknown or repeated field an error that is [ErrInvalid].
// Without it the server drops the field, and only sends a warning. Every write that
// sends an object or a patch takes it.
//
// It also refuses a change that the server would drop because it is sent to the wrong
// endpoint: a status or a Namespace's spec without its subresource, or what the subresources
// status, scale, finalize, resize and ephemeralcontainers do not take. To tell, a write other
// than Update that holds such fields makes a dry run first. There, zeros, removals and a JSON
// patch's copy and move are not checked, and a value in those fields that the server spells
// another way, such as "0.5" for "500m", counts as a change.
func Strict() Option {
	return Option{"Strict", func(o *options) { o.strict, o.checkWrite = true, scope.checkNothingDropped }}
}

// A sentValue is a value that a write puts at a path.
type sentValue struct {
	path  []string
	value any
}

// checkNothingDropped catches a status that is sent to an object with a status
// subresource, and other changes that go to the wrong endpoint. The server drops
// those without even a warning, so it takes a dry run to see them go. Update needs no
// dry run, since it knows what is stored.
func (s scope) checkNothingDropped(ctx context.Context, req *request) error {
	values := sentValues(req.body)
	for i, v := range values {
		values[i].value = s.withoutResizable(v.value, v.path...)
	}
	values = slices.DeleteFunc(values, func(v sentValue) bool { return !s.mayDrop(v.path) || countsAsUnset(v.value) })
	if len(values) == 0 {
		return nil
	}
	dryRun := *req
	dryRun.query = maps.Clone(req.query)
	dryRun.query.Set("dryRun", "All")
	var result Object
	if err := s.client.call(ctx, &dryRun, intoJSON(&result)); err != nil {
		return err
	}
	mergesLists := strings.HasSuffix(req.contentType, "+yaml") || strings.Contains(req.contentType, "strategic")
	dropped := slices.IndexFunc(values, func(v sentValue) bool { return !isStored(map[string]any(result), v.path, v.value, mergesLists) })
	if dropped < 0 {
		return nil
	}
	if !s.mayIgnore(values[dropped].path[0]) {
		// If the endpoint takes the status, the server has only spelt it another way.
		if drops, err := s.dropsStatus(ctx, req.method == http.MethodPost); !drops && err == nil {
			return nil
		}
	}
	return s.wouldDropError(req, JSONPointer(values[dropped].path...))
}

// dropsStatus reports whether the server ignores a status that is sent with the object.
func (s scope) dropsStatus(ctx context.Context, isNew bool) (bool, error) {
	if isNew && s.kind.is(Nodes) { // the one kind that keeps the status it is created with
		return false, nil
	}
	return s.client.servesSubresource(ctx, s.kind, "status")
}

// wouldDropError refuses a request. It names a field and never its value, which may be secret.
func (s scope) wouldDropError(req *request, path string) error {
	advice := fmt.Sprintf("the %s subresource does not take that field", s.subresource)
	switch {
	case s.subresource == "status":
		advice = "the status subresource takes only the status"
	case s.subresource == "" && strings.HasPrefix(path, "/spec"):
		advice = `write a Namespace's spec through Subresource("finalize")`
	case s.subresource == "":
		advice = `write the status through Subresource("status")`
	}
	message := fmt.Sprintf("the server would drop the change to %s, so nothing was written; %s", shorten(printable(path)), advice)
	return &StatusError{Method: req.method, Path: req.path, Code: http.StatusUnprocessableEntity, Reason: "Invalid", Message: message}
}

// mayDrop reports whether a change at path is worth a dry run.
func (s scope) mayDrop(path []string) bool {
	switch path[0] {
	case "kind", "apiVersion":
		return false
	case "spec":
		if s.subresource == "ephemeralcontainers" && len(path) > 1 && path[1] == "ephemeralContainers" {
			return false
		}
	case "metadata":
		return s.mayIgnore(path[0]) && len(path) > 1 && slices.Contains([]string{"labels", "annotations", "finalizers", "ownerReferences"}, path[1])
	}
	return s.mayIgnore(path[0]) || s.subresource == "" && path[0] == "status"
}

// mayIgnore reports whether what is under a top-level key belongs to another endpoint, wholly
// or in part. For the status of a main resource only discovery can tell; see dropsStatus.
func (s scope) mayIgnore(key string) bool {
	switch s.subresource {
	case "":
		return key == "spec" && s.kind.is(Namespaces)
	case "status":
		return key != "status"
	case "scale", "finalize":
		return key != "spec"
	}
	return s.subresource == "ephemeralcontainers" || s.subresource == "resize"
}

// withoutResizable returns the tree at path without the fields that the resize subresource
// takes, if that is the endpoint. They hold quantities, which the server may spell another way.
func (s scope) withoutResizable(tree any, path ...string) any {
	if s.subresource != "resize" || path[0] != "spec" {
		return tree
	}
	if slices.Contains(path, "resources") || slices.Contains(path, "resizePolicy") {
		return nil
	}
	switch tree := tree.(type) {
	case map[string]any:
		members := map[string]any{}
		for key, value := range tree {
			if kept := s.withoutResizable(value, "spec", key); kept != nil {
				members[key] = kept
			}
		}
		return members
	case []any:
		elements := make([]any, len(tree))
		for i, element := range tree {
			elements[i] = s.withoutResizable(element, "spec")
		}
		return elements
	}
	return tree
}

// sentValues reads the body of a write, which is an object or a JSON patch.
func sentValues(body []byte) (values []sentValue) {
	tree, _ := parseTree(body) // we encoded it
	members, _ := tree.(map[string]any)
	metadata, _ := members["metadata"].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		values = append(values, sentValue{[]string{key}, members[key]})
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		values = append(values, sentValue{[]string{"metadata", key}, metadata[key]})
	}
	ops, _ := tree.([]any)
	for _, op := range ops {
		op, _ := op.(map[string]any)
		if pointer, _ := op["path"].(string); pointer != "" && (op["op"] == "add" || op["op"] == "replace") {
			values = append(values, sentValue{splitPointer(pointer), op["value"]})
		}
	}
	return values
}

// isStored reports whether stored has, at path, all that is not zero in sent. The
// server omits zeros, or replaces them by defaults.
func isStored(stored any, path []string, sent any, mergesLists bool) bool {
	members, _ := stored.(map[string]any)
	elements, isList := stored.([]any)
	at := func(i int) any {
		if i < 0 || i >= len(elements) {
			return nil
		}
		return elements[i]
	}
	if len(path) > 0 {
		next := members[path[0]]
		if i, err := strconv.Atoi(path[0]); isList && err == nil {
			next = at(i)
		} else if isList { // "-"
			next = at(len(elements) - 1)
		}
		return isStored(next, path[1:], sent, mergesLists)
	}
	switch sent := sent.(type) {
	case map[string]any:
		for key, value := range sent {
			isDirective := mergesLists && strings.HasPrefix(key, "$") // such as "$patch"
			if !isDirective && !isStored(members[key], nil, value, mergesLists) {
				return false
			}
		}
		return true
	case []any:
		for i, value := range sent {
			matches := func(element any) bool { return isStored(element, nil, value, mergesLists) }
			if !matches(at(i)) && (!mergesLists || !slices.ContainsFunc(elements, matches)) {
				return false
			}
		}
		return true
	}
	return countsAsUnset(sent) || sent == stored
}

// countsAsUnset reports whether a tree holds only zeros, which built-in kinds do not store.
func countsAsUnset(tree any) bool {
	switch tree := tree.(type) {
	case map[string]any:
		for _, value := range tree {
			if !countsAsUnset(value) {
				return false
			}
		}
		return true
	case []any:
		return len(tree) == 0
	}
	const zeroTime = "0001-01-01T00:00:00Z"
	return tree == nil || tree == zeroTime || isZeroScalar(tree)
}

func isZeroScalar(tree any) bool { return tree == "" || tree == false || tree == json.Number("0") }

// splitPointer is the inverse of JSONPointer.
func splitPointer(pointer string) []string {
	keys := strings.Split(pointer[1:], "/")
	for i, key := range keys {
		keys[i] = strings.ReplaceAll(strings.ReplaceAll(key, "~1", "/"), "~0", "~")
	}
	return keys
}
