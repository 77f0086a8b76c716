package kube

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// This file knows which endpoint takes which half of an object. The server drops a status that
// is sent to the object, and a spec that is sent to its status, without even a warning. See
// PrepareForUpdate in each strategy, such as pkg/registry/customresource/strategy.go in
// k8s.io/apiextensions-apiserver (all versions).

// isOtherHalf reports whether a top-level key may belong to another endpoint than the resource's.
func (s scope) isOtherHalf(key string) bool {
	switch s.subresource {
	case "":
		return key == "status" || key == "spec" && s.kind.is(Namespaces)
	case "status":
		return !slices.Contains([]string{"status", "metadata", "kind", "apiVersion", ""}, key)
	}
	return false
}

// drops reports whether the endpoint drops a key for which isOtherHalf is true. That is
// certain for all but the status, which stays with the object if the kind has no such subresource.
func (s scope) drops(ctx context.Context, key string) (bool, error) {
	if key != "status" {
		return true, nil
	}
	served, err := s.servesSubresource(ctx, "status")
	if err == nil {
		s.client.inlineStatus.Store(s.kind, !served)
	}
	return served, err
}

// knownToDrop is drops for a write whose response will be checked. So it can rely on what it
// has learnt before, which keeps the writes of a kind without the subresource to one request.
func (s scope) knownToDrop(ctx context.Context, key string) bool {
	if inline, _ := s.client.inlineStatus.Load(s.kind); inline == true && key == "status" {
		return false
	}
	drops, _ := s.drops(ctx, key) // if discovery fails, the response decides
	return drops
}

// takesStatus reports whether key is the status, and the endpoint takes that after all. A
// response that differs from the body there has then only been defaulted or normalised.
func (s scope) takesStatus(ctx context.Context, key string) bool {
	if s.subresource != "" || key != "status" {
		return false
	}
	drops, err := s.drops(ctx, key)
	return err == nil && !drops
}

// A payload is what a write sends, as the checks see it.
type payload struct {
	Object                     // a partial tree; of a JSON patch, true for each top-level key that it changes
	typ           reflect.Type // of the caller's value
	zerosAreMeant bool         // the caller spelt them out; they did not just come with a struct
}

// checkBody refuses a body in which the caller has put something for another endpoint. For
// an object that was read, only the response can tell whether the caller changed that half.
// So checkBody returns the paths that checkStored must look at.
func (s scope) checkBody(ctx context.Context, req *request, sent payload) (doubtful [][]string, err error) {
	if isCopy(sent.Object) {
		return nil, nil
	}
	wasRead := sent.GetString("metadata", "resourceVersion") != ""
	for _, key := range slices.Sorted(maps.Keys(sent.Object)) {
		// A Node is created with its status, and a Namespace with its spec. See PrepareForCreate
		// in pkg/registry/core/node/strategy.go in Kubernetes (all versions).
		keptIfNew := s.subresource == "" && (s.kind.is(Nodes) || key == "spec")
		zerosCount := sent.zerosAreMeant || wasRead && req.contentType != applyPatch && s.subresource == ""
		drops := false
		switch {
		case !s.isOtherHalf(key), keptIfNew && req.method == http.MethodPost:
		case !zerosCount && countsAsUnset(sent.Object[key]):
		case req.contentType == jsonPatch: // its effect cannot be compared with the response
			drops, err = s.drops(ctx, key)
		case key == "spec" && keptIfNew && req.method == http.MethodPut:
			doubtful = append(doubtful, []string{"spec", "finalizers"}) // leaving them out asks to remove them
		default:
			mayCreate := keptIfNew && req.contentType == applyPatch
			drops = !wasRead && !mayCreate && s.knownToDrop(ctx, key)
			doubtful = append(doubtful, []string{key})
		}
		if drops {
			err = s.wouldDropError(req, JSONPointer(key))
		}
		if err != nil {
			return nil, err
		}
	}
	if s.subresource == "status" { // each kind decides which of these it takes with a status
		for _, key := range []string{"labels", "annotations", "finalizers", "ownerReferences"} {
			if value, has := sent.Get("metadata", key); value != nil || has && sent.zerosAreMeant {
				doubtful = append(doubtful, []string{"metadata", key})
			}
		}
	}
	return doubtful, nil
}

// isCopy reports whether obj was read and then lost its version. Its other half has just come along.
func isCopy(obj Object) bool {
	created, _ := obj.Get("metadata", "creationTimestamp")
	return obj.GetString("metadata", "resourceVersion") == "" && !countsAsUnset(created)
}

// checkStored looks in the response to a write for what was sent at the doubtful paths.
func (s scope) checkStored(ctx context.Context, req *request, sent payload, response []byte, doubtful [][]string) error {
	if len(doubtful) == 0 {
		return nil
	}
	stored := parseObject(response, nil)
	// The server itself adds to a CRD's status.storedVersions, and clears the status of a Service that
	// is no load balancer. See pkg/registry/customresourcedefinition/strategy.go in
	// k8s.io/apiextensions-apiserver, and pkg/registry/core/service/strategy.go in Kubernetes (all versions).
	listsGrow := req.contentType == applyPatch || req.contentType == strategicPatch || s.kind.is(CustomResourceDefinitions)
	clearsStatus := s.kind.is(Services) && stored.GetString("spec", "type") != "LoadBalancer"
	for _, path := range doubtful {
		want, _ := Object{path[0]: whole(sent.Object[path[0]])}.Get(path...)
		isIn := func(obj Object) bool {
			got, _ := obj.Get(path...)
			return includes(got, whole(want), listsGrow)
		}
		switch {
		case isIn(stored), path[0] == "status" && clearsStatus:
		case isIn(respelt(stored, sent.typ)), s.takesStatus(ctx, path[0]):
		default:
			return s.droppedError(req, JSONPointer(path...))
		}
	}
	return nil
}

// respelt returns obj as it would be written after being read into a value of type t, if it
// fits that. Types such as time.Time spell what they have read in their own way.
func respelt(obj Object, t reflect.Type) Object {
	view := reflect.New(t).Interface()
	readErr := convert(obj, view)
	if written, err := toObject(view); readErr == nil && err == nil {
		return written
	}
	return obj
}

// includes reports whether stored has all that is in sent. An absent value equals a zero.
func includes(stored, sent any, listsGrow bool) bool {
	switch sent := sent.(type) {
	case map[string]any:
		members, _ := stored.(map[string]any)
		for key, value := range sent {
			if !includes(members[key], value, listsGrow) {
				return false
			}
		}
		return true
	case []any:
		elements, _ := stored.([]any)
		if !listsGrow {
			return slices.EqualFunc(elements, sent, func(a, b any) bool { return includes(a, b, false) })
		}
		for i, value := range sent {
			matches := func(element any) bool { return includes(element, value, true) }
			inPlace := i < len(elements) && matches(elements[i])
			if !inPlace && !slices.ContainsFunc(elements, matches) {
				return false
			}
		}
		return true
	}
	return sent == stored || countsAsUnset(sent) && countsAsUnset(stored)
}

func (s scope) wouldDropError(req *request, path string) error {
	return req.invalidError(path, "the server would drop the change to "+path+", so nothing was written"+s.advice(path))
}

func (s scope) droppedError(req *request, path string) error {
	return req.invalidError(path, "the server dropped the change to "+path+", and accepted the rest of the write"+s.advice(path))
}

// invalidError is a refusal of our own. It names a field and never its value, which may be secret.
func (r *request) invalidError(field, message string) error {
	return &StatusError{
		Method: r.method, Path: r.path, Code: http.StatusUnprocessableEntity, Reason: "Invalid", Message: message,
		Causes: []StatusCause{{Reason: "FieldValueInvalid", Field: field, Message: message}},
	}
}

// advice says where to send a change that the endpoint drops, if that is known.
func (s scope) advice(path string) string {
	switch key := firstKey(path); {
	case s.subresource != "" && key != s.subresource:
		return fmt.Sprintf("; the %s subresource does not take that field", s.subresource)
	case !s.isOtherHalf(key):
		return ""
	case key == "spec":
		return `; write a Namespace's spec through Subresource("finalize").Replace`
	}
	return `; write the status through Subresource("status")`
}

// call is Client.call for a request that may be for a subresource. If a custom resource lacks
// the subresource, the server responds exactly as it does for a missing object, and call
// corrects that. See ServeHTTP in pkg/apiserver/customresource_handler.go in
// k8s.io/apiextensions-apiserver (all versions).
func (s scope) call(ctx context.Context, req *request, read bodyReader) error {
	err := s.client.call(ctx, req, read)
	if s.subresource != "" && isMissing(err) && !s.kind.isBuiltIn() && s.lacksSubresource(ctx, req) {
		e := statusOf(err)
		e.missing, e.notServed = false, true
		e.Message = fmt.Sprintf("%s has no subresource %q; its CustomResourceDefinition must declare it", s.kind, s.subresource)
	}
	return err
}

// lacksSubresource reports whether that, and not a missing object, is why req got a 404.
func (s scope) lacksSubresource(ctx context.Context, req *request) bool {
	served, discoveryErr := s.servesSubresource(ctx, s.subresource)
	if served {
		return false
	}
	get := &request{method: http.MethodGet, path: req.path[:strings.LastIndex(req.path, "/")], ref: req.ref}
	get.ref.Subresource = ""
	objectErr := s.client.call(ctx, get, discard)
	return objectErr == nil || discoveryErr == nil && !isMissing(objectErr)
}

// servesSubresource asks the discovery of the kind's version, which every user may read.
func (s scope) servesSubresource(ctx context.Context, name string) (bool, error) {
	var served struct{ Resources []struct{ Name string } }
	err := s.client.call(ctx, &request{method: http.MethodGet, path: groupPath(s.kind)}, intoJSON(&served))
	return slices.Contains(served.Resources, struct{ Name string }{s.kind.Plural + "/" + name}), err
}
