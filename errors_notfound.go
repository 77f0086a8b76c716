package kube

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// isMissing reports whether the server said that the very object asked for does not
// exist. A 404 can also be about a kind, a proxy's cluster or a disruption budget.
func isMissing(err error) bool {
	status := statusOf(err)
	return status.Code == http.StatusNotFound && status.missing
}

func ignoreMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

// classifyNotFound says what a 404 with this Status is about.
func (r *request) classifyNotFound(s status) (missing, notServed bool) {
	ref, unknownPath := r.ref, strings.HasPrefix(s.Message, "the server could not find")
	if s.Details == nil { // some aggregated servers send only the usual message
		resource, named := strings.CutSuffix(s.Message, " "+strconv.Quote(ref.Name)+" not found")
		plural, group, _ := strings.Cut(resource, ".")
		return named && ref.isKind(group, plural), s.Reason != "NotFound" || unknownPath
	}
	switch details := s.Details; {
	case details.Name == "" || unknownPath:
		return false, true
	case details.Kind == Namespaces.Plural && details.Name == ref.Namespace:
		return true, false
	default:
		return details.Name == ref.Name && ref.isKind(details.Group, details.Kind), false
	}
}

// isKind reports whether a Status may mean the kind of r by this group and kind. Either
// can be missing. The kind is usually the plural, and a scale can name another group.
func (r Ref) isKind(group, kind string) bool {
	kind, _, _ = strings.Cut(kind, "/")
	return (group == "" || group == r.Kind.Group || r.Subresource == "scale") &&
		(kind == "" || strings.EqualFold(kind, r.Kind.Plural) || strings.EqualFold(kind, r.Kind.Name))
}

// checkSubresource corrects the result of r if a custom resource lacks the subresource
// that r is for. The server answers that exactly as it does a missing object.
func (c *Client) checkSubresource(ctx context.Context, r *request, err error) error {
	if r.ref.Subresource == "" || !isMissing(err) {
		return err
	}
	if _, builtIn := findKind(r.ref.Kind.is); builtIn {
		return err
	}
	served, discoveryErr := c.servesSubresource(ctx, r.ref.Kind, r.ref.Subresource)
	if served {
		return err
	}
	object := r.ref
	object.Subresource = ""
	objectErr := c.discard(ctx, &request{method: http.MethodGet, path: r.path[:strings.LastIndex(r.path, "/")], ref: object})
	if isMissing(objectErr) || objectErr != nil && discoveryErr != nil {
		return err
	}
	e := statusOf(err)
	e.missing, e.notServed = false, true
	e.Message = fmt.Sprintf("%s has no subresource %q; its CustomResourceDefinition must declare it", r.ref.Kind, r.ref.Subresource)
	return err
}

// servesSubresource asks the discovery of the kind's version, which every user may read.
func (c *Client) servesSubresource(ctx context.Context, k Kind, name string) (bool, error) {
	var served struct{ Resources []struct{ Name string } }
	err := c.callJSON(ctx, &request{method: http.MethodGet, path: groupPath(k)}, &served)
	return slices.Contains(served.Resources, struct{ Name string }{k.Plural + "/" + name}), err
}
