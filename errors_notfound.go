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
	ref := r.ref
	if s.Details == nil {
		// Some aggregated servers send only the usual message.
		missing = strings.HasPrefix(s.Message, ref.Kind.Plural) && strings.HasSuffix(s.Message, " "+strconv.Quote(ref.Name)+" not found")
		return missing, s.Reason != "NotFound" || strings.HasPrefix(s.Message, "the server could not find")
	}
	switch kind, _, _ := strings.Cut(s.Details.Kind, "/"); { // usually the plural, perhaps with a subresource
	case s.Details.Name == "":
		return false, true
	case kind == Namespaces.Plural && s.Details.Name == ref.Namespace:
		return true, false
	default:
		sameKind := kind == "" || strings.EqualFold(kind, ref.Kind.Plural) || strings.EqualFold(kind, ref.Kind.Name)
		return sameKind && s.Details.Name == ref.Name, false
	}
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
	var served struct{ Resources []struct{ Name string } }
	discoveryErr := c.callJSON(ctx, &request{method: http.MethodGet, path: groupPath(r.ref.Kind)}, &served)
	if slices.Contains(served.Resources, struct{ Name string }{r.ref.Kind.Plural + "/" + r.ref.Subresource}) {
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
