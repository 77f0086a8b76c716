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

// A claim is a value that a write puts at a path.
type claim struct {
	path  []string
	value any
}

// write sends a request whose answer is the written object.
func (r Resource[T]) write(ctx context.Context, req *request, o options) (obj T, err error) {
	if o.strict {
		if err := r.checkNothingDropped(ctx, req); err != nil {
			return obj, err
		}
	}
	return r.fetch(ctx, req)
}

// checkNothingDropped catches a status that is sent to an object with a status
// subresource, and anything else that is sent to that subresource. The server drops
// those without even a warning, so it takes a dry run to see them go.
func (s scope) checkNothingDropped(ctx context.Context, req *request) error {
	claims := slices.DeleteFunc(claimsOf(req.body), func(c claim) bool { return !s.mayDrop(c.path) || isStored(nil, nil, c.value, false) })
	if len(claims) == 0 || s.kind.is(Nodes) && req.method == http.MethodPost { // a new Node keeps its status
		return nil
	}
	dryRun := *req
	dryRun.query = maps.Clone(req.query)
	dryRun.query.Set("dryRun", "All")
	var result Object
	if err := s.client.callJSON(ctx, &dryRun, &result); err != nil {
		return err
	}
	advice := `write it through Subresource("status")`
	if s.subresource != "" {
		advice = "this subresource takes only the status"
	}
	mergesLists := strings.HasSuffix(req.contentType, "+yaml") || strings.Contains(req.contentType, "strategic")
	for _, c := range claims {
		if !isStored(map[string]any(result), c.path, c.value, mergesLists) {
			message := fmt.Sprintf("the server would drop the change to %s, so nothing was written; %s", JSONPointer(c.path...), advice)
			return &StatusError{Method: req.method, Path: req.path, Code: http.StatusUnprocessableEntity, Reason: "Invalid", Message: message}
		}
	}
	return nil
}

func (s scope) mayDrop(path []string) bool {
	switch {
	case s.subresource == "":
		return path[0] == "status"
	case s.subresource != "status":
		return false
	case path[0] == "metadata":
		return len(path) > 1 && slices.Contains([]string{"labels", "annotations", "finalizers", "ownerReferences"}, path[1])
	}
	return path[0] != "status" && path[0] != "kind" && path[0] != "apiVersion"
}

// claimsOf reads the body of a write, which is an object or a JSON patch.
func claimsOf(body []byte) (claims []claim) {
	tree, _ := parseTree(body) // we encoded it
	members, _ := tree.(map[string]any)
	metadata, _ := members["metadata"].(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		claims = append(claims, claim{[]string{key}, members[key]})
	}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		claims = append(claims, claim{[]string{"metadata", key}, metadata[key]})
	}
	ops, _ := tree.([]any)
	for _, op := range ops {
		op, _ := op.(map[string]any)
		if pointer, _ := op["path"].(string); pointer != "" && (op["op"] == "add" || op["op"] == "replace") {
			claims = append(claims, claim{splitPointer(pointer), op["value"]})
		}
	}
	return claims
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
			if !strings.HasPrefix(key, "$") && !isStored(members[key], nil, value, mergesLists) { // "$patch" is a directive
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
	return sent == nil || sent == "" || sent == false || sent == json.Number("0") || sent == stored
}
