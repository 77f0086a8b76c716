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

// Resolve returns the first candidate that the server serves, with its missing fields filled in
// from discovery. A candidate needs its Group, and a Name or a Plural. Without a Version, Resolve
// takes the most preferred version of the group that has the kind. If several resources
// have the Name, Resolve picks the one with the Plural, or else prefers one that can be read.
// A wrong Plural is corrected if the Name matches.
//
// If no candidate is served, the error is [ErrNotServed]. Any other error, such as a 403, is
// returned without trying later candidates, since it does not show whether this one is served.
func (c *Client) Resolve(ctx context.Context, candidates ...Kind) (Kind, error) {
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
	kind, err = c.Resolve(ctx, kind)
	if err != nil {
		return Resource[Object]{}, err
	}
	r := c.resourceIn(kind, key.Namespace)
	return r, r.err
}

// Version is the release of an API server.
type Version struct {
	Major      string `json:"major"`
	Minor      string `json:"minor"`      // some providers add a "+"
	GitVersion string `json:"gitVersion"` // such as "v1.34.3"
}

// ServerVersion returns the server's release.
func (c *Client) ServerVersion(ctx context.Context) (v Version, err error) {
	err = c.call(ctx, &request{method: http.MethodGet, path: "/version"}, intoJSON(&v))
	return v, err
}

// Can reports whether the client may use a verb, such as "list" or "patch", on ref. An empty
// Namespace means all namespaces, not the client's, and an empty Name means all objects.
//
// Can asks about the request that the verb would send. So it ignores the Namespace for a
// cluster-scoped kind, and the Name for "create" or "deletecollection" without a Subresource.
// For a verb that is no request of its own, such as "bind", it uses ref as it is.
func (c *Client) Can(ctx context.Context, verb string, ref Ref) (bool, error) {
	if verb == "" || ref.Kind.Plural == "" {
		return false, errors.New("kube: Can needs a verb, and a kind with a Plural")
	}
	ref = authorizedAs(verb, ref)
	review, err := For[Object](c, SelfSubjectAccessReviews).Create(ctx, Object{"spec": Object{"resourceAttributes": Object{
		"verb": verb, "group": ref.Kind.Group, "version": ref.Kind.Version, "resource": ref.Kind.Plural,
		"namespace": ref.Namespace, "name": ref.Name, "subresource": ref.Subresource,
	}}})
	return review.GetBool("status", "allowed"), err
}

// authorizedAs returns the namespace and name that the server checks for a real request.
// See NewRequestInfo in pkg/endpoints/request/requestinfo.go in k8s.io/apiserver (all versions).
func authorizedAs(verb string, ref Ref) Ref {
	if !slices.Contains([]string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "*"}, verb) {
		return ref // a verb such as "bind" is checked on behalf of a request for another object
	}
	if (verb == "create" || verb == "deletecollection") && ref.Subresource == "" {
		ref.Name = ""
	}
	switch kind, builtIn := findKind(ref.Kind.is); {
	case kind == Namespaces && verb != "list" && verb != "watch":
		ref.Namespace = ref.Name // a Namespace counts as being inside itself
	case builtIn && !kind.Namespaced:
		ref.Namespace = ""
	case !builtIn && !ref.Kind.Namespaced && ref.Kind.Version != "": // a Kind with no Version may just be incomplete
		ref.Namespace = ""
	}
	return ref
}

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

// Lookup returns the kind that a name would mean to kubectl. The name is a plural,
// a singular, a short name or a kind, in upper or lower case. A group may follow, as
// in "deployments.apps", or a version and a group, as in "deployments.v1.apps".
// Unlike kubectl, it honours a version after a short name too.
//
// If several resources match, a plural or singular wins over a short name, and then
// the group and the version that the server prefers. If none matches the error is
// [ErrNotServed], unless discovery failed for a group that might have the resource.
// Each call runs [Client.Discover].
func (c *Client) Lookup(ctx context.Context, name string) (Kind, error) {
	resource, qualifier, _ := strings.Cut(strings.ToLower(name), ".")
	if resource == "" {
		return Kind{}, errors.New("kube: Lookup needs the name of a resource")
	}
	d, err := c.discoverAll(ctx)
	if err != nil {
		return Kind{}, err
	}
	for _, inGroup := range groupMatchers(qualifier) {
		for _, hasName := range nameMatchers(resource) {
			if i := slices.IndexFunc(d.resources, func(r APIResource) bool { return inGroup(r.Kind) && hasName(r) }); i >= 0 {
				return d.preferReadable(d.resources[i].Kind, resource), nil
			}
		}
		if err := d.failures(inGroup); err != nil {
			return Kind{}, fmt.Errorf("kube: cannot tell whether %q is served: %w", name, err)
		}
	}
	return Kind{}, notServedError(fmt.Sprintf("the server has no resource named %q", name))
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

// describes reports whether other has k's Name and Plural. An empty field of k matches anything.
func (k Kind) describes(other Kind) bool {
	return (k.Name == "" || k.Name == other.Name) && (k.Plural == "" || k.Plural == other.Plural)
}

// findResource returns the resource that k describes in k's group and version. A
// server may have several for one kind. OpenShift 4 has templates, which it stores, and
// processedtemplates, which it does not: see openshift-apiserver's pkg/template/apiserver/apiserver.go.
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

// versions returns the API versions to try for k, best first.
func (c *Client) versions(ctx context.Context, k Kind) ([]string, error) {
	switch {
	case k.Version != "":
		return []string{k.Version}, nil
	case k.Group == "":
		return []string{"v1"}, nil
	}
	var group apiGroup
	err := c.call(ctx, &request{method: http.MethodGet, path: groupPath(k)}, intoJSON(&group))
	return group.versions(), ignoreNotFound(err)
}

// ignoreNotFound is for discovery, where a 404 means that a group or version is not served.
func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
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
// a number that would otherwise be read as no namespace, and so select the client's.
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
		return nil, errors.New("kube: GET /apis: the response lists no API group, so it is not the API server's")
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

// Kubernetes 1.29 serves aggregated discovery only as v2beta1, in the same form as v2.
// See k8s.io/apiserver/pkg/endpoints/discovery/aggregated/negotiation.go.
const acceptDiscovery = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList," +
	"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json"

// listGroups reads /api or /apis. The response has one of three forms.
func (c *Client) listGroups(ctx context.Context, path string) (groups []groupVersion, err error) {
	var response struct {
		Items    []aggregatedGroup // with aggregated discovery
		Versions []string          // without it, from /api
		Groups   []apiGroup        // without it, from /apis
	}
	if err := c.call(ctx, &request{method: http.MethodGet, path: path, accept: acceptDiscovery}, intoJSON(&response)); err != nil {
		return nil, err
	}
	for _, group := range response.Items {
		groups = append(groups, group.versions()...)
	}
	for _, version := range response.Versions {
		groups = append(groups, groupVersion{id: Kind{Version: version}, unread: true})
	}
	for _, group := range response.Groups {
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
			// In both versions, an entry without a kind only holds subresources. See
			// convertAPIResource in k8s.io/client-go/discovery/aggregated_discovery.go.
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

// readGroup has a shorter timeout than other reads, so that one slow group does not
// hold up the results of all the others.
func (c *Client) readGroup(ctx context.Context, id Kind) ([]APIResource, error) {
	short := c.timeouts.read
	short.after = max(5*time.Second, orForever(short.after)/6)
	ctx, clock := short.start(ctx)
	defer clock.stop()
	resources, err := c.groupResources(ctx, &request{method: http.MethodGet, path: groupPath(id), once: true}, id)
	groupIsDown := errors.Is(err, ErrUnavailable) || errors.Is(err, ErrTimeout) // such an outage outlasts our retries
	if err == nil || groupIsDown || isPermanent(err) {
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
	if err := c.call(ctx, req, intoJSON(&list)); err != nil {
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

// preferReadable picks a resource that can be read, if name matched a kind that several resources share.
func (d *discovery) preferReadable(found Kind, name string) Kind {
	if name != found.Plural && strings.EqualFold(name, found.Name) {
		found, _ = findResource(d.resources, Kind{Group: found.Group, Version: found.Version, Name: found.Name})
	}
	return found
}

// groupMatchers returns the ways to read what follows a resource's name, best
// first: as a version and a group, as a group, and as the start of a group.
func groupMatchers(qualifier string) []func(Kind) bool {
	version, group, hasVersion := strings.Cut(qualifier, ".")
	return []func(Kind) bool{
		func(k Kind) bool { return hasVersion && k.Version == version && (group == "" || k.Group == group) },
		func(k Kind) bool { return qualifier == "" || k.Group == qualifier },
		func(k Kind) bool { return strings.HasPrefix(k.Group, qualifier) },
	}
}

// nameMatchers returns the ways to read a resource's name, best first.
func nameMatchers(name string) []func(APIResource) bool {
	return []func(APIResource) bool{
		func(r APIResource) bool { return r.Kind.Plural == name || r.Singular == name },
		func(r APIResource) bool { return slices.Contains(r.ShortNames, name) },
		func(r APIResource) bool { return strings.EqualFold(r.Kind.Name, name) },
	}
}
