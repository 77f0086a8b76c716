package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
)

// A stage says when an object is applied. Deletion goes the other way.
type stage int

const (
	namespaceStage stage = iota
	crdStage
	accountStage // what the server checks when it is given a pod or a binding
	configStage  // what a pod needs when it starts
	mainStage
	webhookStage // what could refuse other objects, or calls a service that is not up yet
)

func stageOf(k Kind) stage {
	isAny := func(kinds ...Kind) bool { return slices.ContainsFunc(kinds, k.is) }
	switch {
	case k.is(Namespaces):
		return namespaceStage
	case k.is(CustomResourceDefinitions):
		return crdStage
	case isAny(ServiceAccounts, Roles, ClusterRoles, LimitRanges, PriorityClasses, RuntimeClasses, StorageClasses, IngressClasses):
		return accountStage
	case isAny(RoleBindings, ClusterRoleBindings, ConfigMaps, Secrets, Services):
		return configStage
	case k.is(APIServices), k.Group == ValidatingWebhookConfigurations.Group:
		return webhookStage
	}
	return mainStage
}

// A manifestEntry is one object of a manifest, checked and ready to send.
type manifestEntry struct {
	index    int    // among the caller's objects
	object   Object // a copy
	kind     Kind   // without a Plural until it is found
	key      Key
	resource Resource[Object]
}

// String names the object, as in `object 3, ConfigMap "shop/settings"`.
func (e *manifestEntry) String() string {
	if e.key.Name == "" {
		return fmt.Sprint("object ", e.index+1)
	}
	return fmt.Sprintf("object %d, %s %q", e.index+1, printable(e.kind.Name), e.key)
}

// wrap names the object in an error from a step, such as "applying".
func (e *manifestEntry) wrap(step string, err error) error {
	return shortened(fmt.Errorf("kube: %s %s: %w", step, e, err))
}

// newEntries copies the objects, and checks what needs no server.
func newEntries(objects []Object) ([]*manifestEntry, error) {
	entries := make([]*manifestEntry, len(objects))
	for i, obj := range objects {
		entries[i] = &manifestEntry{index: i}
		if err := entries[i].read(obj); err != nil {
			return nil, entries[i].wrap("checking", err)
		}
	}
	return entries, nil
}

func (e *manifestEntry) read(obj Object) (err error) {
	if obj == nil {
		return errors.New("the object is nil")
	}
	if e.object, err = toObject(obj); err != nil {
		return err
	}
	if e.kind, err = declaredKind(e.object); err != nil {
		return err
	}
	if e.key, err = declaredKey(e.object); err != nil {
		return err
	}
	if e.key.Name == "" {
		return fmt.Errorf("the %s has no metadata.name", printable(e.kind.Name))
	}
	return nil
}

// setKind settles where the object is served, and in which namespace.
func (e *manifestEntry) setKind(c *Client, kind Kind) error {
	if !kind.Namespaced {
		e.key.Namespace = ""
		delete(e.object["metadata"].(map[string]any), "namespace")
	}
	e.kind, e.resource = kind, c.resourceIn(kind, e.key.Namespace)
	key, err := e.resource.locate(e.key)
	if err == nil {
		e.key = key
	}
	return err
}

func sortByStage(entries []*manifestEntry) {
	slices.SortStableFunc(entries, func(a, b *manifestEntry) int { return cmp.Compare(stageOf(a.kind), stageOf(b.kind)) })
}

// A kindFinder finds the kinds of a manifest's objects with one discovery.
type kindFinder struct {
	client *Client
	*discovery
	asked map[string]bool // the paths of the group versions that were asked directly
}

func (c *Client) newKindFinder(ctx context.Context) (*kindFinder, error) {
	d, err := c.discoverAll(ctx)
	return &kindFinder{c, d, map[string]bool{}}, err
}

// find returns the resource of k's Group, Version and Name. If discovery lacks it, find
// asks the group itself, since discovery can be behind and omits groups that fail.
func (f *kindFinder) find(ctx context.Context, k Kind) (found Kind, ok bool, err error) {
	path := groupPath(k)
	if found, ok = findResource(f.resources, k); ok || f.asked[path] {
		return found, ok, nil
	}
	resources, err := f.client.groupResources(ctx, &request{method: http.MethodGet, path: path}, k)
	f.asked[path], f.resources = true, append(f.resources, resources...)
	found, ok = findResource(resources, k)
	return found, ok, err
}

// otherVersion returns the resource of k's Group and Name, in any version that is served.
func (d *discovery) otherVersion(k Kind) (Kind, bool) {
	for _, r := range d.resources {
		if r.Kind.Group == k.Group && r.Kind.Name == k.Name {
			k.Version = r.Kind.Version
			return findResource(d.resources, k)
		}
	}
	return Kind{}, false
}

func (d *discovery) serves(k Kind) bool {
	_, ok := findResource(d.resources, k)
	return ok
}

// retryBriefly calls attempt until it is done, for a second or two. That is how long
// an API server may take to notice that a CRD has changed.
func (c *Client) retryBriefly(ctx context.Context, attempt func() (done bool, err error)) error {
	for failures := 1; ; failures++ {
		done, err := attempt()
		if done || failures == maxAttempts {
			return err
		}
		if cause := c.sleep(ctx, requestBackoff(failures, nil)); cause != nil {
			return fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
}
