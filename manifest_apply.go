package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// ErrNotChecked is the error of a dry run of [Client.ApplyManifest] that found nothing
// wrong, but could not check the objects whose namespace or CRD does not exist yet.
var ErrNotChecked = errors.New("kube: the dry run could not check every object")

// ApplyManifest applies objects by server-side apply, as [Resource.Apply] does, in
// an order that works on an empty cluster. Namespaces and CRDs go first, and it waits
// until the CRDs are served. Webhooks, admission policies and APIServices go last.
// It takes [DryRun], [Force] and [Strict], and never changes the caller's objects.
//
// An object without a namespace goes into the client's, and a namespace on a
// cluster-scoped object is ignored. Nothing is written unless every object has a
// name, and a kind that is served or that a CRD among the objects defines. If that
// check fails, the returned slice is nil.
//
// The result at index i is objects[i] as stored, or nil if it was not applied. The
// first failure ends the call, with an error that names the object; what was applied
// stays, and is returned. A dry run goes on past the objects that it cannot check,
// and then names them in an error that is [ErrNotChecked].
func (c *Client) ApplyManifest(ctx context.Context, manager string, objects []Object, opts ...Option) ([]Object, error) {
	if manager == "" {
		return nil, errors.New("kube: ApplyManifest needs the name of a field manager")
	}
	o, err := gatherOptions("ApplyManifest", opts, "Force", "Strict")
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	entries, err := newEntries(objects)
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	a := &manifestApplier{client: c, manager: manager, opts: opts, dryRun: o.dryRun, results: make([]Object, len(objects))}
	if err := a.plan(ctx, entries); err != nil {
		return nil, err
	}
	return a.results, a.run(ctx, entries)
}

// A manifestApplier is one call of ApplyManifest.
type manifestApplier struct {
	client  *Client
	manager string
	opts    []Option
	dryRun  bool

	kinds   *kindFinder
	defined []APIResource                 // by the manifest's CRDs
	copies  map[objectID][]*manifestEntry // the entries of each object, in the order given

	results   []Object
	unchecked []string // what a dry run had to leave out, and why
}

// An objectID names an object in any version of its kind.
type objectID struct {
	group, plural string
	key           Key
}

func idOf(kind Kind, key Key) objectID { return objectID{kind.Group, kind.Plural, key} }

// plan finds every entry's kind, and sorts the entries.
func (a *manifestApplier) plan(ctx context.Context, entries []*manifestEntry) (err error) {
	if a.kinds, err = a.client.newKindFinder(ctx); err != nil {
		return err
	}
	for _, e := range entries {
		for _, kind := range e.definedKinds() {
			a.defined = append(a.defined, APIResource{Kind: kind})
		}
	}
	a.copies = map[objectID][]*manifestEntry{}
	for _, e := range entries {
		if err := a.findKind(ctx, e); err != nil {
			return e.wrap("checking", err)
		}
		id := idOf(e.kind, e.key)
		a.copies[id] = append(a.copies[id], e)
	}
	sortByStage(entries)
	return nil
}

func (a *manifestApplier) findKind(ctx context.Context, e *manifestEntry) error {
	if kind, ok := findResource(a.defined, e.kind); ok {
		return e.setKind(a.client, kind)
	}
	kind, ok, err := a.kinds.find(ctx, e.kind)
	if err != nil {
		return err
	}
	if ok {
		return e.setKind(a.client, kind)
	}
	message := fmt.Sprintf("the server does not serve %q, and no CRD in the manifest defines it", e.kind)
	if other, ok := a.kinds.otherVersion(e.kind); ok {
		message += "; the server has the kind in " + other.APIVersion()
	}
	return notServedError(message)
}

func (a *manifestApplier) run(ctx context.Context, entries []*manifestEntry) error {
	first := 0
	for first < len(entries) && stageOf(entries[first].kind) <= crdStage {
		first++
	}
	if err := a.applyEach(ctx, entries[:first]); err != nil {
		return err
	}
	for _, e := range entries[:first] {
		if err := a.waitUntilUsable(ctx, e); err != nil {
			return e.wrap("waiting for", err)
		}
	}
	if err := a.applyEach(ctx, entries[first:]); err != nil {
		return err
	}
	return a.uncheckedError()
}

// waitUntilUsable waits until a Namespace or a CRD can hold objects.
func (a *manifestApplier) waitUntilUsable(ctx context.Context, e *manifestEntry) error {
	switch {
	case a.results[e.index].GetString("metadata", "deletionTimestamp") != "":
		return errors.New("it is being deleted; apply the manifest again when it is gone")
	case a.dryRun || !a.isLastCopy(e):
		return nil
	}
	return a.waitUntilServed(ctx, e)
}

// isLastCopy is false if the manifest has the same object again later. Only the last
// copy is applied, since applying each in turn would change the object on every call.
func (a *manifestApplier) isLastCopy(e *manifestEntry) bool {
	copies := a.copies[idOf(e.kind, e.key)]
	return copies[len(copies)-1] == e
}

func (a *manifestApplier) applyEach(ctx context.Context, entries []*manifestEntry) error {
	for _, e := range entries {
		if !a.isLastCopy(e) {
			continue
		}
		if a.dryRun && !a.kinds.serves(e.kind) {
			a.unchecked = append(a.unchecked, fmt.Sprintf("%s (its CRD does not exist yet)", e))
			continue
		}
		applied, err := a.apply(ctx, e)
		if a.dryRun && a.lacksNewNamespace(e, err) {
			a.unchecked = append(a.unchecked, fmt.Sprintf("%s (its namespace does not exist yet)", e))
		} else if err != nil {
			return e.wrap("applying", err)
		}
		for _, same := range a.copies[idOf(e.kind, e.key)] {
			a.results[same.index] = applied
		}
	}
	return nil
}

// apply retries if the server may not have noticed the manifest's CRD yet: discovery
// does not show a change of schema, and another replica of the server may have answered.
func (a *manifestApplier) apply(ctx context.Context, e *manifestEntry) (applied Object, err error) {
	_, hasCRD := findResource(a.defined, e.kind)
	err = a.client.retryBriefly(ctx, func() (done bool, err error) {
		applied, err = e.resource.Apply(ctx, a.manager, e.object, a.opts...)
		mayBeBehind := errors.Is(err, ErrNotServed) || errors.Is(err, ErrInvalid)
		return a.dryRun || !hasCRD || !mayBeBehind, err
	})
	if err == nil && !a.dryRun && hasUnownedDefaults(applied) {
		return e.resource.Apply(ctx, a.manager, e.object, a.opts...)
	}
	return applied, err
}

// hasUnownedDefaults reports whether the next apply would change an object. One that
// has only a name, as a Namespace often does, is created without managedFields. The
// next apply then records an owner for its defaults, which makes a new resourceVersion.
func hasUnownedDefaults(applied Object) bool {
	_, hasOwners := applied.Get("metadata", "managedFields")
	return !hasOwners && len(applied) > 3 // more than apiVersion, kind and metadata
}

// lacksNewNamespace reports whether err is for want of a namespace that the manifest creates.
func (a *manifestApplier) lacksNewNamespace(e *manifestEntry, err error) bool {
	return errors.Is(err, ErrNotFound) && a.copies[idOf(Namespaces, Key{Name: e.key.Namespace})] != nil &&
		strings.Contains(statusOf(err).Message, fmt.Sprintf("namespaces %q", e.key.Namespace))
}

func (a *manifestApplier) uncheckedError() error {
	const most = 50
	if len(a.unchecked) == 0 {
		return nil
	}
	if more := len(a.unchecked) - most; more > 0 {
		a.unchecked = append(a.unchecked[:most], fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("%w: %s", ErrNotChecked, strings.Join(a.unchecked, "; "))
}
