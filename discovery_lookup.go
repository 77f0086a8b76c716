package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Lookup returns the kind that kubectl would take a name for. The name is a plural,
// a singular, a short name or a kind, in upper or lower case. A group may follow, as
// in "deployments.apps", or a version and a group, as in "deployments.v1.apps".
//
// If several resources match, a plural or singular wins over a short name, and then
// the group and the version that the server prefers. If none matches the error is
// [ErrNotServed], unless a group that could hold the name is failing.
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

// preferReadable chooses among the resources of one kind, if the name was only the kind's.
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
