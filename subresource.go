package kube

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// This file knows which endpoint takes which part of an object. A part is a top-level key, such as
// spec or status. The server ignores a status that is sent to the object, and a spec that is sent to
// its status, without even a warning. Such a part is called misdirected here. See PrepareForUpdate in each
// strategy, such as pkg/registry/customresource/strategy.go in k8s.io/apiextensions-apiserver (all versions).

// mayBeMisdirected reports whether a part may belong to another endpoint than the resource's.
func (s scope) mayBeMisdirected(part string) bool {
	switch s.subresource {
	case "":
		return part == "status" || part == "spec" && s.kind.is(Namespaces)
	case "status":
		return !slices.Contains([]string{"status", "metadata", "kind", "apiVersion", ""}, part)
	}
	return false
}

// isMisdirected settles what mayBeMisdirected leaves open. Only the status is in doubt,
// since it stays with the object if the kind has no such subresource.
func (s scope) isMisdirected(ctx context.Context, part string) (bool, error) {
	if part != "status" {
		return true, nil
	}
	served, err := s.servesSubresource(ctx, "status")
	if err == nil {
		s.client.inlineStatus.Store(s.kind, !served)
	}
	return served, err
}

// isKnownMisdirected is isMisdirected for a write whose response will be checked. So it can rely on
// what it has learnt before, which keeps the writes of a kind without the subresource to one request.
func (s scope) isKnownMisdirected(ctx context.Context, part string) bool {
	if inline, _ := s.client.inlineStatus.Load(s.kind); inline == true && part == "status" {
		return false
	}
	misdirected, _ := s.isMisdirected(ctx, part) // if discovery fails, the response decides
	return misdirected
}

// createsWith reports whether a new object takes a part that is misdirected later: a Node's status, or a
// Namespace's spec. See PrepareForCreate in pkg/registry/core/node/strategy.go in Kubernetes (all versions).
func (s scope) createsWith(part string) bool {
	return s.subresource == "" && (s.kind.is(Nodes) || part == "spec")
}

// takes reports whether the value at path is certainly the endpoint's to change.
func (s scope) takes(path string) bool {
	switch part := firstKey(path); s.subresource {
	case "":
		return !s.mayBeMisdirected(part)
	case "status":
		return part == "status"
	case "scale":
		return part == "spec"
	case "resize":
		return strings.Contains(path, "/resources/")
	}
	return s.subresource != "ephemeralcontainers"
}

// optionalMetadata is the metadata that some kinds take along with a status, and others ignore.
var optionalMetadata = [...]string{"labels", "annotations", "finalizers", "ownerReferences"}

// A payload is what a write sends, as checkBody sees it.
type payload struct {
	members       partial // of a JSON patch, true for each part that it changes
	shape         *shape  // of the caller's value
	zerosAreMeant bool    // the caller spelt them out or read them; they did not just come with a struct
}

// sets reports whether the caller has put something into a part.
func (p payload) sets(part string) bool {
	if p.zerosAreMeant {
		return hasLeaf(p.members[part])
	}
	declared, _ := p.shape.member([]byte(part))
	return !isUnset(p.members[part], declared.shape)
}

// hasLeaf reports whether a tree is more than empty objects. A null counts, since it removes a field.
func hasLeaf(tree any) bool {
	members := membersOf(tree)
	return members == nil || slices.ContainsFunc(slices.Collect(maps.Values(members)), hasLeaf)
}

// isUnset reports whether a part is what the zero value of its type encodes as.
func isUnset(part any, sh *shape) bool {
	if !sh.isStruct() {
		return isZero(part)
	}
	part = withoutEmpties(part)
	return part == nil || equalTrees(part, withoutEmpties(zeroTree(sh.typ))) || equalTrees(part, withoutEmpties(zeroAsSent(sh.typ, sh)))
}

// isCopy reports whether obj was read and then lost its version. Its misdirected part has just come along.
func isCopy(obj partial) bool {
	return obj.meta("resourceVersion") == "" && !isZero(obj.get("metadata", "creationTimestamp"))
}

// checkBody refuses a body that sets a misdirected part. Where only the response can tell
// whether the server took something, checkBody returns that for the comparer.
func (s scope) checkBody(ctx context.Context, req *request, sent payload) (doubtful partial, err error) {
	if isCopy(sent.members) {
		return nil, nil
	}
	doubtful = partial{}
	for _, part := range slices.Sorted(maps.Keys(sent.members)) {
		if !s.mayBeMisdirected(part) {
			continue
		}
		if sent.sets(part) {
			if err := s.checkPart(ctx, req, sent, part); err != nil {
				return nil, err
			}
			doubtful[part] = sent.members[part]
		} else if s.kind.is(Namespaces) && part == "spec" && sent.zerosAreMeant && req.method == http.MethodPut {
			doubtful[part] = map[string]any{"finalizers": nil} // an empty spec asks to remove them
		}
	}
	if req.contentType == jsonPatch || req.method == http.MethodPost && s.kind.is(Namespaces) {
		return nil, nil // the former cannot be compared with a response, and the server adds to the latter
	}
	if s.subresource == "status" {
		doubtful["metadata"] = sent.optionalMetadata()
	}
	return doubtful, nil
}

// checkPart refuses a part that is set, if it is misdirected and the caller must have set it.
func (s scope) checkPart(ctx context.Context, req *request, sent payload, part string) (err error) {
	misdirected := false
	switch {
	case req.contentType == jsonPatch:
		misdirected, err = s.isMisdirected(ctx, part)
	case sent.members.meta("resourceVersion") != "": // the part may be just as it was read
	case s.createsWith(part) && (req.method == http.MethodPost || req.contentType == applyPatch):
	default:
		misdirected = s.isKnownMisdirected(ctx, part)
	}
	if misdirected {
		return s.misdirectedError(req, JSONPointer(part))
	}
	return err
}

func (p payload) optionalMetadata() map[string]any {
	set := map[string]any{}
	for _, key := range optionalMetadata {
		if value, has := membersOf(p.members["metadata"])[key]; !isZero(value) || has && p.zerosAreMeant {
			set[key] = value
		}
	}
	return set
}

func (s scope) misdirectedError(req *request, path string) error {
	return req.refusal(ErrInvalid, "the server would drop the change to %s, so nothing was written; %s",
		path, s.remedy(path))
}

// remedy says what to do about a change that the endpoint drops.
func (s scope) remedy(path string) string {
	const otherwise = "leave it alone, or pass Lenient()"
	switch part := firstKey(path); {
	case s.subresource != "" && part != s.subresource:
		return fmt.Sprintf("the %s subresource does not take that field: write it separately, %s", s.subresource, otherwise)
	case !s.mayBeMisdirected(part):
		return "a feature gate may be off, or the field may not apply to this object: " + otherwise
	case part == "spec":
		return `write a Namespace's spec through Subresource("finalize").Replace, ` + otherwise
	}
	return `write the status through Subresource("status"), ` + otherwise
}

// refusal returns an error of the client's own. It may name a field but never a value, which could be secret.
func (r *request) refusal(kind error, format string, args ...any) error {
	return shortened(fmt.Errorf("%w: %s: %s", kind, r.path, fmt.Sprintf(format, args...)))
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
