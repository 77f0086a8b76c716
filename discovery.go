package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// Resolve returns the first candidate that the server serves, completed from its
// discovery. A candidate has a Group and a Name or Plural. Without a Version it
// stands for the group's preferred version, or the next that has the kind.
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
			if served, ok, err := c.discover(ctx, k); ok || err != nil {
				return served, err
			}
		}
	}
	return Kind{}, &StatusError{
		Method: http.MethodGet, Path: "/apis", Code: http.StatusNotFound, notServed: true,
		Message: fmt.Sprintf("the server serves none of %q", candidates),
	}
}

// versions returns those to try for k, best first.
func (c *Client) versions(ctx context.Context, k Kind) ([]string, error) {
	switch {
	case k.Version != "":
		return []string{k.Version}, nil
	case k.Group == "":
		return []string{"v1"}, nil
	}
	var group struct {
		PreferredVersion struct{ Version string }
		Versions         []struct{ Version string }
	}
	if err := c.getDiscovery(ctx, k, &group); err != nil {
		return nil, err
	}
	var versions []string
	for _, v := range group.Versions {
		if v == group.PreferredVersion {
			versions = append([]string{v.Version}, versions...)
		} else {
			versions = append(versions, v.Version)
		}
	}
	return versions, nil
}

func (c *Client) discover(ctx context.Context, k Kind) (served Kind, ok bool, err error) {
	var list struct {
		Resources []struct {
			Name, Kind string
			Namespaced bool
		}
	}
	err = c.getDiscovery(ctx, k, &list)
	for _, r := range list.Resources {
		// Subresources are listed too, under their parent's kind.
		if !strings.Contains(r.Name, "/") && (r.Kind == k.Name || k.Name == "" && r.Name == k.Plural) {
			return Kind{k.Group, k.Version, r.Kind, r.Name, r.Namespaced}, true, nil
		}
	}
	return Kind{}, false, err
}

// getDiscovery leaves answer empty if the group or version is not served.
func (c *Client) getDiscovery(ctx context.Context, k Kind, answer any) error {
	err := c.callJSON(ctx, &request{method: http.MethodGet, path: groupPath(k)}, answer)
	if statusOf(err).Code == http.StatusNotFound {
		return nil
	}
	return err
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
