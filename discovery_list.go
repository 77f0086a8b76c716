package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// APIResource is one version of a resource that the server serves.
type APIResource struct {
	Kind         Kind
	Preferred    bool     // this is the version of the resource that kubectl would use
	Singular     string   // such as "deployment"
	Verbs        []string // such as "get" and "list"
	ShortNames   []string // such as "deploy"
	Categories   []string // such as "all"
	Subresources []string // such as "scale" and "status"
}

// Discover returns every version of every resource that the server serves, with
// groups and versions in the server's order of preference. Nothing is cached.
//
// If some groups are stale, failing or slow, it returns the resources of all the
// others together with an error that names those groups.
func (c *Client) Discover(ctx context.Context) ([]APIResource, error) {
	d, err := c.discoverAll(ctx)
	if err != nil {
		return nil, err
	}
	return d.resources, d.failures(func(Kind) bool { return true })
}

// A discovery is what the server said that it serves.
type discovery struct {
	resources []APIResource
	failed    []groupVersion
}

// A groupVersion is one version of an API group.
type groupVersion struct {
	id        Kind // only the Group and the Version
	resources []APIResource
	err       error
	unread    bool // the resources need a request of their own
}

// failures returns the errors of the failed group versions that match, or nil.
func (d *discovery) failures(match func(Kind) bool) error {
	var errs []error
	for _, g := range d.failed {
		if match(g.id) {
			errs = append(errs, fmt.Errorf("kube: discovering %s: %w", g.id.APIVersion(), g.err))
		}
	}
	return errors.Join(errs...)
}

// discoverAll returns an error only if it could not learn which groups there are.
func (c *Client) discoverAll(ctx context.Context) (*discovery, error) {
	core, err := c.listGroups(ctx, "/api")
	if ignoreNotFound(err) != nil { // an extension server has no core group
		return nil, err
	}
	named, err := c.listGroups(ctx, "/apis")
	if err != nil {
		return nil, err
	}
	groups := append(core, named...)
	if len(groups) == 0 {
		return nil, errors.New("kube: GET /apis: the answer lists no API group, so it is not the API server's")
	}
	if err := c.readGroups(ctx, groups); err != nil {
		return nil, fmt.Errorf("kube: discovery: %w", err)
	}
	d, seen := &discovery{}, map[Kind]bool{}
	for _, g := range groups {
		if g.err != nil {
			d.failed = append(d.failed, g)
		}
		for _, r := range g.resources {
			name := Kind{Group: r.Kind.Group, Plural: r.Kind.Plural}
			r.Preferred, seen[name] = !seen[name], true
			r.Singular = cmp.Or(r.Singular, strings.ToLower(r.Kind.Name))
			d.resources = append(d.resources, r)
		}
	}
	return d, nil
}

// Kubernetes 1.27 to 1.29 serve aggregated discovery as v2beta1, in the same form as v2.
const acceptDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
	"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"

// listGroups reads /api or /apis. The answer has one of three forms.
func (c *Client) listGroups(ctx context.Context, path string) (groups []groupVersion, err error) {
	var answer struct {
		Items    []aggregatedGroup // with aggregated discovery
		Versions []string          // without it, from /api
		Groups   []apiGroup        // without it, from /apis
	}
	if err := c.callJSON(ctx, &request{method: http.MethodGet, path: path, accept: acceptDiscovery}, &answer); err != nil {
		return nil, err
	}
	for _, group := range answer.Items {
		groups = append(groups, group.versions()...)
	}
	for _, version := range answer.Versions {
		groups = append(groups, groupVersion{id: Kind{Version: version}, unread: true})
	}
	for _, group := range answer.Groups {
		for _, version := range group.versions() {
			groups = append(groups, groupVersion{id: Kind{Group: group.Name, Version: version}, unread: true})
		}
	}
	return groups, nil
}

type aggregatedGroup struct {
	Metadata struct{ Name string }
	Versions []struct {
		Version, Freshness string
		Resources          []aggregatedResource
	}
}

type aggregatedResource struct {
	Resource, SingularResource, Scope string
	ResponseKind                      struct{ Kind string }
	Verbs, ShortNames, Categories     []string
	Subresources                      []struct{ Subresource string }
}

func (group aggregatedGroup) versions() (versions []groupVersion) {
	for _, v := range group.Versions {
		g := groupVersion{id: Kind{Group: group.Metadata.Name, Version: v.Version}}
		if v.Freshness == "Stale" {
			g.err = &StatusError{
				Method: http.MethodGet, Path: groupPath(g.id), Code: http.StatusServiceUnavailable,
				Message: "the server marks this group's discovery as stale; check its APIService",
			}
		}
		for _, r := range v.Resources {
			// An entry without a kind only holds subresources.
			if g.err == nil && r.ResponseKind.Kind != "" {
				g.resources = append(g.resources, r.in(g.id))
			}
		}
		versions = append(versions, g)
	}
	return versions
}

func (r aggregatedResource) in(id Kind) APIResource {
	resource := APIResource{
		Kind:     Kind{id.Group, id.Version, r.ResponseKind.Kind, r.Resource, r.Scope == "Namespaced"},
		Singular: r.SingularResource, Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
	}
	for _, sub := range r.Subresources {
		resource.Subresources = append(resource.Subresources, sub.Subresource)
	}
	return resource
}

// An apiGroup is a group as servers without aggregated discovery describe it.
type apiGroup struct {
	Name             string
	PreferredVersion struct{ Version string }
	Versions         []struct{ Version string }
}

// versions puts the preferred version first.
func (group apiGroup) versions() (versions []string) {
	for _, v := range group.Versions {
		if v == group.PreferredVersion {
			versions = slices.Insert(versions, 0, v.Version)
		} else {
			versions = append(versions, v.Version)
		}
	}
	return versions
}

// readGroups fills in the unread groups, several at a time. It fails only if ctx ends.
func (c *Client) readGroups(ctx context.Context, groups []groupVersion) error {
	var readers sync.WaitGroup
	slots := make(chan struct{}, 32)
	for i := range groups {
		if g := &groups[i]; g.unread {
			slots <- struct{}{}
			readers.Go(func() {
				g.resources, g.err = c.readGroup(ctx, g.id)
				<-slots
			})
		}
	}
	readers.Wait()
	return causeOf(ctx)
}

// readGroup gives up on a group sooner than other reads do, because the caller is
// waiting for all the other groups too.
func (c *Client) readGroup(ctx context.Context, id Kind) ([]APIResource, error) {
	short := c.timeouts.read
	short.after = max(5*time.Second, orForever(short.after)/6)
	ctx, clock := short.start(ctx)
	defer clock.stop()
	resources, err := c.groupResources(ctx, &request{method: http.MethodGet, path: groupPath(id), once: true}, id)
	// A 503 means that the group's own server is down, which outlasts our retries.
	if err == nil || errors.Is(err, ErrUnavailable) || errors.Is(err, ErrTimeout) || isPermanent(err) {
		return resources, err
	}
	return c.groupResources(ctx, &request{method: http.MethodGet, path: groupPath(id)}, id)
}

// groupResources sends a request for the resources of one group version. There are
// none if that version is not served.
func (c *Client) groupResources(ctx context.Context, req *request, id Kind) (resources []APIResource, err error) {
	var list struct {
		Resources []struct {
			Name, SingularName, Kind      string
			Namespaced                    bool
			Verbs, ShortNames, Categories []string
		}
	}
	if err := c.callJSON(ctx, req, &list); err != nil {
		return nil, ignoreNotFound(err)
	}
	subresources := map[string][]string{}
	for _, r := range list.Resources {
		if parent, name, ok := strings.Cut(r.Name, "/"); ok {
			subresources[parent] = append(subresources[parent], name)
		}
	}
	for _, r := range list.Resources {
		if !strings.Contains(r.Name, "/") {
			resources = append(resources, APIResource{
				Kind:     Kind{id.Group, id.Version, r.Kind, r.Name, r.Namespaced},
				Singular: r.SingularName, Verbs: r.Verbs, ShortNames: r.ShortNames, Categories: r.Categories,
				Subresources: subresources[r.Name],
			})
		}
	}
	return resources, nil
}
