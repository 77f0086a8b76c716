package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Ref identifies an object, one of its subresources or, without a
// Name, a collection. A collection without a Namespace spans all namespaces.
type Ref struct {
	Kind                         Kind
	Namespace, Name, Subresource string
}

// Path returns the escaped path, as [Client.Do] takes it: without any prefix
// that the server's URL has.
func (r Ref) Path() (string, error) {
	if err := r.check(); err != nil {
		return "", shortened(fmt.Errorf("kube: %w", err))
	}
	path := groupPath(r.Kind)
	if r.Namespace != "" {
		path += "/namespaces/" + url.PathEscape(r.Namespace)
	}
	for _, segment := range []string{r.Kind.Plural, r.Name, r.Subresource} {
		if segment != "" {
			path += "/" + url.PathEscape(segment)
		}
	}
	return path, nil
}

// ParsePath is the inverse of [Ref.Path]; it ignores a query. For a kind that is not
// built in, Kind.Name is empty, since a path does not hold it. [Client.Resolve] fills it in.
func ParsePath(path string) (Ref, error) {
	path, _, _ = strings.Cut(path, "?")
	ref, err := parsePath(path)
	if err != nil {
		return Ref{}, shortened(fmt.Errorf("kube: path %q: %w", path, err))
	}
	return ref, nil
}

// groupPath returns the path under which the kind's group and version are served.
func groupPath(k Kind) string {
	if k.Group == "" {
		return "/api/" + url.PathEscape(k.Version)
	}
	return strings.TrimSuffix("/apis/"+url.PathEscape(k.Group)+"/"+url.PathEscape(k.Version), "/")
}

func (r Ref) check() error {
	switch k := r.Kind; {
	case k.Version == "" || k.Plural == "":
		return fmt.Errorf("kind %q needs a Version and a Plural; Client.Resolve fills them in", k.Name)
	case r.Namespace != "" && !k.Namespaced:
		return fmt.Errorf("%s is cluster-scoped and has no namespace", k)
	case r.Namespace == "" && k.Namespaced && r.Name != "":
		return fmt.Errorf("%s %q needs a namespace", k, r.Name)
	case r.Subresource != "" && r.Name == "":
		return fmt.Errorf("subresource %q needs an object's name", r.Subresource)
	}
	return checkSegments(r.Kind.Group, r.Kind.Version, r.Kind.Plural, r.Namespace, r.Name, r.Subresource)
}

// checkSegments calls checkSegment for each name that is not empty.
func checkSegments(names ...string) error {
	for _, name := range names {
		if name != "" {
			if err := checkSegment("name", name); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkSegment refuses a name that would address something else: the server decodes %2F before
// routing, and a DELETE with an empty name deletes the whole collection. Other names pass, because
// RBAC names may hold nearly anything. The server never stores a name that is refused here: see
// IsPathSegmentName in pkg/api/validate/content/path.go in k8s.io/apimachinery v0.37.
func checkSegment(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is empty", what)
	case name == "." || name == ".." || strings.ContainsAny(name, "/%"):
		return fmt.Errorf(`invalid %s %q: it may not be "." or "..", nor hold "/" or "%%"`, what, name)
	}
	return nil
}

// checkNamespace refuses a name that no namespace can have, since the server responds to a list in
// such a namespace with an empty list. See ValidateNamespaceName in k8s.io/apimachinery/pkg/api/validation/generic.go.
func checkNamespace(name string) error {
	if name == "" || len(name) > 63 || !consistsOf(name, lowercase+digits+"-") || strings.Trim(name, "-") != name {
		return fmt.Errorf(`invalid namespace %q: it must be 1 to 63 lowercase letters, digits or "-", with no "-" at either end`, name)
	}
	return nil
}

func parsePath(path string) (Ref, error) {
	var r Ref
	parts, err := splitPath(path)
	switch {
	case err != nil:
		return r, err
	case len(parts) >= 3 && parts[0] == "api":
		r.Kind.Version, parts = parts[1], parts[2:]
	case len(parts) >= 4 && parts[0] == "apis":
		r.Kind.Group, r.Kind.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return r, errors.New("it must start with /api/VERSION/PLURAL or /apis/GROUP/VERSION/PLURAL")
	}
	if len(parts) >= 3 && parts[0] == "namespaces" && !isNamespaceSubresource(parts[2]) {
		r.Namespace, r.Kind.Namespaced, parts = parts[1], true, parts[2:]
	}
	if len(parts) > 3 {
		return r, errors.New("it goes on after the subresource")
	}
	parts = slices.Concat(parts, []string{"", ""})
	r.Kind.Plural, r.Name, r.Subresource = parts[0], parts[1], parts[2]
	if known, ok := findKind(func(k Kind) bool { return k.is(r.Kind) && k.Version == r.Kind.Version }); ok {
		r.Kind = known
	}
	return r, r.check()
}

// A Namespace's own subresources look like collections inside it. Kubernetes 1.29 and 1.34
// also recognise them by name, in k8s.io/apiserver/pkg/endpoints/request/requestinfo.go.
func isNamespaceSubresource(name string) bool { return name == "status" || name == "finalize" }

func splitPath(path string) ([]string, error) {
	rest, ok := strings.CutPrefix(path, "/")
	if !ok {
		return nil, errors.New("it must start with a slash")
	}
	parts := strings.Split(rest, "/")
	for i, part := range parts {
		segment, err := url.PathUnescape(part)
		if err := cmp.Or(err, checkSegment("segment", segment)); err != nil {
			return nil, err
		}
		parts[i] = segment
	}
	return parts, nil
}
