package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// Resolve returns the first candidate that the server serves, completed from its
// discovery. A candidate has a Group and a Name or Plural. Without a Version it
// stands for the group's preferred version, or the next that has the kind. If
// several resources have the Name, the Plural chooses among them, and else one that
// can be read is preferred. A Plural that none of them has is corrected.
//
// If none is served the error is [ErrNotServed]. Any other failure, a 403 for
// one, is returned at once, since it leaves open whether the candidate is served.
func (c *Client) Resolve(ctx context.Context, candidates ...Kind) (Kind, error) {
	if len(candidates) == 0 {
		return Kind{}, errors.New("kube: Resolve needs a candidate")
	}
	for _, k := range candidates {
		if k.Name == "" && k.Plural == "" {
			return Kind{}, errors.New("kube: a candidate for Resolve needs a Name or a Plural")
		}
		if err := checkSegments(k.Group, k.Version); err != nil {
			return Kind{}, fmt.Errorf("kube: %s: %w", k, err)
		}
	}
	for _, k := range candidates {
		versions, err := c.versions(ctx, k)
		if err != nil {
			return Kind{}, err
		}
		for _, k.Version = range versions {
			resources, err := c.groupResources(ctx, &request{method: http.MethodGet, path: groupPath(k)}, k)
			served, ok := findResource(resources, k)
			if !ok && k.Name != "" {
				served, ok = findResource(resources, Kind{Group: k.Group, Version: k.Version, Name: k.Name})
			}
			if ok || err != nil {
				return served, err
			}
		}
	}
	return Kind{}, notServedError(fmt.Sprintf("the server serves none of %q%s", candidates, groupHint(candidates)))
}

func notServedError(message string) error {
	return &StatusError{Method: http.MethodGet, Path: "/apis", Code: http.StatusNotFound, Message: message, notServed: true}
}

// groupHint returns advice if a candidate may lack its Group by mistake.
func groupHint(candidates []Kind) string {
	for _, k := range candidates {
		if k.Group != "" {
			continue
		}
		known, ok := findKind(k.describes)
		if !ok {
			return "; an empty Group means the core group, so set the Group of any other kind"
		}
		if known.Group != "" {
			return fmt.Sprintf("; %s needs the Group %q", known.Name, known.Group)
		}
	}
	return ""
}

// describes reports whether other has k's Name and Plural, as far as k has them.
func (k Kind) describes(other Kind) bool {
	return (k.Name == "" || k.Name == other.Name) && (k.Plural == "" || k.Plural == other.Plural)
}

// findResource returns the resource that k describes in k's group and version. A
// server may have several for one kind, as OpenShift has templates, which it stores,
// and processedtemplates, which can only be created.
func findResource(resources []APIResource, k Kind) (found Kind, ok bool) {
	for _, r := range resources {
		if r.Kind.Group != k.Group || r.Kind.Version != k.Version || !k.describes(r.Kind) {
			continue
		}
		if slices.Contains(r.Verbs, "get") || slices.Contains(r.Verbs, "list") {
			return r.Kind, true
		}
		if !ok {
			found, ok = r.Kind, true
		}
	}
	return found, ok
}

// versions returns those to try for k, best first.
func (c *Client) versions(ctx context.Context, k Kind) ([]string, error) {
	switch {
	case k.Version != "":
		return []string{k.Version}, nil
	case k.Group == "":
		return []string{"v1"}, nil
	}
	var group apiGroup
	err := c.callJSON(ctx, &request{method: http.MethodGet, path: groupPath(k)}, &group)
	return group.versions(), ignoreNotFound(err)
}

// ignoreNotFound is for discovery, where a 404 means that a group or version is not served.
func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

// ResourceFor returns the Resource of an object's apiVersion and kind, in the
// object's namespace or else the client's. It ignores a namespace on a
// cluster-scoped object. Each call asks the server, as [Client.Resolve] does.
func (c *Client) ResourceFor(ctx context.Context, obj Object) (Resource[Object], error) {
	kind, kindErr := declaredKind(obj)
	key, keyErr := declaredKey(obj)
	err := cmp.Or(kindErr, keyErr)
	if err != nil {
		return Resource[Object]{}, fmt.Errorf("kube: %w", err)
	}
	if kind, err = c.Resolve(ctx, kind); err != nil {
		return Resource[Object]{}, err
	}
	r := c.resourceIn(kind, key.Namespace)
	return r, r.check()
}

// declaredKind returns the Group, Version and Name that an object gives for its kind.
func declaredKind(obj Object) (Kind, error) {
	k := Kind{Version: obj.GetString("apiVersion"), Name: obj.GetString("kind")}
	if k.Version == "" || k.Name == "" {
		return k, errors.New("the object needs an apiVersion and a kind")
	}
	if group, version, ok := strings.Cut(k.Version, "/"); ok && group != "" {
		k.Group, k.Version = group, version
	}
	if k.Version == "" || checkSegments(k.Group, k.Version) != nil {
		return k, errors.New(`the object's apiVersion must look like "v1" or "apps/v1"`)
	}
	return k, nil
}

// declaredKey returns an object's namespace and name. It refuses "namespace: 2024",
// which would otherwise pass for no namespace, and so mean the client's.
func declaredKey(obj Object) (Key, error) {
	var meta Object
	if convert(obj["metadata"], &meta) != nil {
		return Key{}, errors.New("the object's metadata is not a JSON object")
	}
	for _, field := range []string{"name", "namespace"} {
		if _, isString := meta[field].(string); meta[field] != nil && !isString {
			return Key{}, fmt.Errorf("metadata.%s must be a string; put it in quotes", field)
		}
	}
	return Key{meta.GetString("namespace"), meta.GetString("name")}, nil
}

func (c *Client) resourceIn(kind Kind, namespace string) Resource[Object] {
	if kind.Namespaced && namespace != "" {
		return For[Object](c, kind).InNamespace(namespace)
	}
	return For[Object](c, kind)
}

// Version is the release of an API server.
type Version struct {
	Major      string `json:"major"`
	Minor      string `json:"minor"`      // some providers add a "+"
	GitVersion string `json:"gitVersion"` // such as "v1.34.3"
}

// ServerVersion returns the server's release.
func (c *Client) ServerVersion(ctx context.Context) (v Version, err error) {
	err = c.callJSON(ctx, &request{method: http.MethodGet, path: "/version"}, &v)
	return v, err
}

// Can reports whether the client may use a verb, such as "list" or "patch", on
// ref. An empty Namespace or Name asks about all of them.
func (c *Client) Can(ctx context.Context, verb string, ref Ref) (bool, error) {
	if verb == "" || ref.Kind.Plural == "" {
		return false, errors.New("kube: Can needs a verb, and a kind with a Plural")
	}
	review, err := For[Object](c, SelfSubjectAccessReviews).Create(ctx, Object{"spec": Object{"resourceAttributes": Object{
		"verb": verb, "group": ref.Kind.Group, "version": ref.Kind.Version, "resource": ref.Kind.Plural,
		"namespace": ref.Namespace, "name": ref.Name, "subresource": ref.Subresource,
	}}})
	return review.GetBool("status", "allowed"), err
}
