package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// Update reads an object, lets change edit it, and writes back what changed, as a
// patch that is guarded by the resourceVersion. It returns the object as stored.
// If nothing changed, nothing is written. It needs the permissions to get and patch,
// and takes [DryRun], [IfUID], [IfResourceVersion], [Lenient], [OrCreate] and [ByPut].
//
// After a conflict, change is called again with a fresh object, until ctx or the Update
// timeout ends. Time spent in change does not count against that timeout. An error from
// change is returned as it is.
//
// The function may edit the object in place, or assign a whole one. If the assigned object has
// another resourceVersion, the error is [ErrConflict] at once. To put an older object back on
// purpose, clear its resourceVersion; if the kind has a status subresource, its status is then
// ignored. So is the zero status of an object that the function builds from nothing.
//
// Every field that T does not declare survives, also in the elements of a list that
// change edits or moves. If Update cannot be sure which element is which, and undeclared
// fields are at stake, the error is [ErrLossy] and nothing is written.
//
// A zero that change puts in place of another value is written, and one that it leaves alone
// is not. A list element, map entry or struct that change adds is written as json.Marshal gives it.
// Kubernetes tells some zeros from absent values: runAsUser 0 is root, and an absent
// automountServiceAccountToken is true. If such a field is no pointer and Update cannot tell which
// is meant, the error is [ErrInvalid] and nothing is written. docs/update.md has the rules.
//
// A change to the status without Subresource("status"), or to the spec with it, is
// ErrInvalid too. If the server drops some other change, Update returns the stored object
// with [ErrPartlyStored].
func (r Resource[T]) Update(ctx context.Context, name string, change func(*T) error, opts ...Option) (updated T, err error) {
	o, optionsErr := gatherOptions("Update", opts, "IfUID", "IfResourceVersion", "Lenient", "OrCreate", "ByPut")
	get, err := r.requestFor(http.MethodGet, name)
	if err := cmp.Or(err, optionsErr); err != nil {
		return updated, err
	}
	if o.orCreate && (o.uid != nil || o.version != nil || r.subresource != "") {
		return updated, r.errorf("OrCreate does not go with IfUID, IfResourceVersion or a subresource, which need an object that exists")
	}
	// PUT and POST take their path from the body, which change must not point at another object.
	r = r.WithName(name)
	if r.kind.Namespaced {
		r = r.InNamespace(r.listNamespaces()...)
	}
	r.warnOfUnknownKeys(ctx, r.bodyKind())
	ctx, clock := r.client.timeouts.update.start(ctx)
	defer clock.stop()
	return updater[T]{r, o, get, change, clock}.run(ctx)
}

// ErrLossy is the error of [Resource.Update] for an edit that it cannot make
// without the risk of losing fields that T does not declare.
var ErrLossy = errors.New("kube: undeclared fields would be lost")

// OrCreate has Update create an object that is missing, just as [Resource.Create] would. The
// function then starts from the zero T or, if T is a map such as [Object], from an empty one.
// If another writer creates the object first, the function is called again with that object.
// In an object that exists, a bool or a number that the function clears is removed if its tag has
// omitzero or omitempty, since Create would leave it out.
// OrCreate needs the permission to create, and does not go with a precondition or a subresource.
func OrCreate() Option { return Option{"OrCreate", func(o *options) { o.orCreate = true }} }

// ByPut has Update send the whole object with PUT, for roles that grant update but
// not patch. Fields that T does not declare survive all the same.
func ByPut() Option { return Option{"ByPut", func(o *options) { o.byPut = true }} }

// AddFinalizer makes sure that an object has a finalizer, such as
// "example.com/cleanup". It takes [DryRun], [IfUID], [IfResourceVersion], [Lenient] and [ByPut].
func (r Resource[T]) AddFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	return r.updateFinalizers(ctx, "AddFinalizer", name, opts, func(finalizers []string) []string {
		if slices.Contains(finalizers, finalizer) {
			return finalizers
		}
		return append(finalizers, finalizer)
	})
}

// RemoveFinalizer makes sure that an object lacks a finalizer. A missing object is
// success. It takes the options of [Resource.AddFinalizer]. A finalizer in a Namespace's
// spec is [ErrInvalid], since only the subresource "finalize" can remove it.
func (r Resource[T]) RemoveFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	if r.kind.is(Namespaces) {
		namespace, err := As[struct{ Spec finalizerList }](r).Get(ctx, name)
		if err != nil {
			return ignoreMissing(err)
		}
		if slices.Contains(namespace.Spec.Finalizers, finalizer) {
			return fmt.Errorf(`%w: the finalizer %q is in the spec of Namespace %q; remove it there, with Subresource("finalize").Replace`,
				ErrInvalid, finalizer, name)
		}
	}
	return ignoreMissing(r.updateFinalizers(ctx, "RemoveFinalizer", name, opts, func(finalizers []string) []string {
		return slices.DeleteFunc(finalizers, func(f string) bool { return f == finalizer })
	}))
}

type finalizerList struct {
	Finalizers []string `json:"finalizers,omitzero"`
}

type finalizerView struct {
	Metadata finalizerList `json:"metadata"`
}

func (r Resource[T]) updateFinalizers(ctx context.Context, verb, name string, opts []Option, change func([]string) []string) error {
	if _, err := gatherOptions(verb, opts, "IfUID", "IfResourceVersion", "Lenient", "ByPut"); err != nil {
		return err
	}
	_, err := As[finalizerView](r).Update(ctx, name, func(obj *finalizerView) error {
		obj.Metadata.Finalizers = change(obj.Metadata.Finalizers)
		return nil
	}, opts...)
	return err
}

// An updater is one call of Update.
type updater[T any] struct {
	r      Resource[T] // narrowed to the one object
	opts   options
	get    *request
	change func(*T) error
	clock  *stopwatch
}

// An edit is the outcome of one call of the caller's function.
type edit struct {
	stored  partial  // the object as read, or nil if it is missing
	merged  partial  // the object to write
	doubts  []doubt  // the zeros that could mean two things
	ignored []string // the paths that only came along with a whole object, and that the server may ignore
}

// run reads, edits and writes until no other writer gets in between.
func (u updater[T]) run(ctx context.Context) (updated T, err error) {
	var refused error // the response to the last write
	var refusedVersion string
	space := u.r.client.borrowScratch()
	defer u.r.client.returnScratch(space)
	for attempt := 1; ; attempt++ {
		current, err := u.read(ctx, space)
		if err != nil && ctx.Err() != nil && errors.Is(refused, ErrConflict) {
			return updated, errors.Join(err, refused)
		} else if err != nil {
			return updated, err
		}
		// The server refuses a patch that no longer fits the object before it checks the
		// version, so only a new read tells a bad change from a lost race. See applyJSPatch
		// in pkg/endpoints/handlers/patch.go in k8s.io/apiserver (all versions).
		if errors.Is(refused, ErrInvalid) && current.text(atVersion) == refusedVersion {
			return updated, refused
		}
		u.clock.pause()
		e, err := u.edit(current)
		u.clock.resume()
		if err == nil {
			err = u.checkZeros(ctx, e)
		}
		if err != nil {
			return updated, err
		}
		if e.stored != nil && maps.EqualFunc(e.stored, e.merged, equalTrees) {
			return u.r.decodeItem(current)
		}
		updated, refused = u.write(ctx, e)
		refusedVersion = current.text(atVersion)
		if !u.mayHaveLostRace(e, refused) {
			return updated, refused
		}
		if cause := u.r.client.sleep(ctx, conflictBackoff(attempt)); cause != nil {
			return updated, fmt.Errorf("%w; then the Update ended: %w", refused, cause)
		}
	}
}

// mayHaveLostRace reports whether another writer may be why the write of e failed.
func (u updater[T]) mayHaveLostRace(e edit, err error) bool {
	switch status := statusOf(err); {
	case errors.Is(err, ErrConflict):
		return true
	case e.stored == nil:
		return errors.Is(err, ErrAlreadyExists)
	case isMissing(err):
		return u.opts.orCreate
	default: // a JSON patch that does not fit the object names no field
		return status.Code == http.StatusUnprocessableEntity && len(status.Causes) == 0
	}
}

// read gets the object, and checks the preconditions. The item is empty if the object is to be created.
func (u updater[T]) read(ctx context.Context, space *scratch) (*item, error) {
	err := u.r.call(ctx, u.get, intoBuffer(&space.body))
	if u.opts.orCreate && isMissing(err) {
		return &item{}, nil
	} else if err != nil {
		return nil, err
	}
	p, err := u.r.prune(space, space.body.Bytes())
	if err != nil {
		return nil, err
	}
	switch uid, version := p.text(atUID), p.text(atVersion); {
	case version == "":
		return nil, u.r.errorf("%q has no resourceVersion to guard an update with", u.r.name)
	case u.opts.uid != nil && *u.opts.uid != uid:
		return nil, u.get.refusal(ErrConflict, "the object's UID is %s, not %s", uid, *u.opts.uid)
	case u.opts.version != nil && *u.opts.version != version:
		return nil, u.get.refusal(ErrConflict, "the object's resourceVersion is %s, not %s", version, *u.opts.version)
	}
	return p, nil
}

// edit runs the caller's function, and returns what to write.
func (u updater[T]) edit(current *item) (e edit, err error) {
	var view partial
	if current.pruned == nil {
		e.merged, err = u.newObject()
		view = e.merged
	} else {
		e, view, err = u.merge(current)
	}
	if err != nil {
		return e, err
	}
	if version := e.merged.meta("resourceVersion"); version != "" && version != e.stored.meta("resourceVersion") {
		return e, u.get.refusal(ErrConflict, "Update's function assigned an object with resourceVersion %s, which would undo later writes; "+
			"edit the object that the function is given", version)
	}
	kept := append(serverMetadata[:], "name")
	if e.isWholeObject() {
		e.ignored = u.r.unsetPaths(e.merged, view)
		if u.r.subresource != "" { // a new status is no request to remove the labels or the finalizers
			kept = append(kept, optionalMetadata[:]...)
		}
	}
	e.restore(kept)
	return e, nil
}

// newObject returns what the caller's function makes of nothing.
func (u updater[T]) newObject() (partial, error) {
	var obj T
	_ = json.Unmarshal([]byte("{}"), &obj) // this makes a map or a pointer usable; a T that refuses it stays zero
	if err := u.change(&obj); err != nil {
		return nil, err
	}
	return u.r.client.toBody(&obj)
}

// merge lets the caller's function edit a T, and makes the same change to the whole object.
// It also returns the edited T.
func (u updater[T]) merge(current *item) (e edit, after partial, err error) {
	obj, err := u.r.decodeItem(current)
	if err != nil {
		return e, nil, err
	}
	before, err := toPartial(&obj, nil)
	if err != nil {
		return e, nil, err
	}
	if err := u.change(&obj); err != nil {
		return e, nil, err
	}
	if after, err = toPartial(&obj, nil); err != nil {
		return e, nil, err
	}
	m := merger{table: u.table(), builtIn: u.r.kind.isBuiltIn(), orCreate: u.opts.orCreate}
	e.stored = parsePartial(current.found[atRoot], u.r.shape)
	if e.merged, err = m.mergeMembers(u.r.shape, "", e.stored, before, after); err != nil {
		return e, nil, err
	}
	m.noteUnseenFalse(u.r.shape, "", map[string]any(after), map[string]any(e.merged))
	e.doubts = m.doubts
	return e, after, nil
}

func (u updater[T]) table() apiField {
	root, _ := fieldsOf(u.r.bodyKind())
	return root
}

// isWholeObject reports whether the function made a whole object, rather than edit the one that
// it was given. That shows in the loss of something that no edit would clear.
func (e edit) isWholeObject() bool {
	lost := func(path ...string) bool { return isZero(e.merged.get(path...)) && !isZero(e.stored.get(path...)) }
	return e.stored == nil || lost("kind") || lost("metadata", "uid") || lost("metadata", "resourceVersion") || lost("metadata", "creationTimestamp")
}

// unsetPaths returns the parts of a whole object, such as the status, that the caller
// left unset and that this endpoint may ignore.
func (s scope) unsetPaths(obj, view partial) (paths []string) {
	parts := append(slices.Collect(maps.Keys(obj)), "spec", "status") // the function may have removed those
	for _, part := range parts {
		declared, _ := s.shape.member([]byte(part))
		if s.mayBeMisdirected(part) && (isCopy(obj) || isUnset(view[keyAsSpelled(s.shape, part, view)], declared.shape)) {
			paths = append(paths, JSONPointer(part))
		}
	}
	for _, key := range optionalMetadata {
		if s.subresource == "status" && isCopy(obj) {
			paths = append(paths, JSONPointer("metadata", key))
		}
	}
	return paths
}

// restore puts back the apiVersion, the kind and these keys of the metadata, if the function cleared them.
// Without the UID, a PUT would bring back a Lease or a Service that was deleted meanwhile. See
// AllowCreateOnUpdate in pkg/registry/coordination/lease/strategy.go in Kubernetes (all versions).
func (e edit) restore(metadata []string) {
	restore := func(to, from map[string]any, keys ...string) {
		for _, key := range keys {
			unchanged := to[key] != nil && equalTrees(from[key], to[key]) // this spares isZero the parsing of managedFields
			if value, has := from[key]; has && !unchanged && isZero(to[key]) {
				to[key] = value
			}
		}
	}
	if e.stored != nil {
		meta := map[string]any{}
		maps.Copy(meta, membersOf(e.merged["metadata"]))
		restore(meta, membersOf(e.stored["metadata"]), metadata...)
		restore(e.merged, e.stored, "apiVersion", "kind")
		e.merged["metadata"] = meta
	}
}

// write stores an edit, and returns the object as stored.
func (u updater[T]) write(ctx context.Context, e edit) (updated T, err error) {
	req, err := u.request(e)
	if err != nil {
		return updated, err
	}
	var verify func(response []byte) error
	if !u.opts.lenient {
		c := comparer{scope: u.r.scope, zeroMatters: u.table().zeroMatters, ignored: e.ignored}
		if err := c.checkParts(ctx, req, e); err != nil {
			return updated, err
		}
		verify = func(response []byte) error {
			return c.checkResponse(ctx, req, e.stored, e.merged, parsePartial(response, u.r.shape))
		}
	}
	updated, err = u.r.fetch(ctx, req, verify)
	if req.method == http.MethodPatch && errors.Is(err, ErrForbidden) && strings.Contains(err.Error(), "cannot patch") {
		err = fmt.Errorf("%w; if the role grants update but not patch, pass ByPut()", err)
	}
	return updated, err
}

// checkParts refuses a change of the status that is sent to the object, or of the spec that is
// sent to the status. It asks what the comparer would find if the server kept that part as it is.
func (c comparer) checkParts(ctx context.Context, req *request, e edit) error {
	for _, part := range changedKeys(e.stored, e.merged) {
		if !c.mayBeMisdirected(part) || e.stored == nil && c.createsWith(part) {
			continue
		}
		path := c.dropped(JSONPointer(part), e.stored[part], e.merged[part], e.stored[part])
		if path != "" && c.isKnownMisdirected(ctx, part) {
			return c.misdirectedError(req, path)
		}
	}
	return nil
}

// request returns the POST, PUT or PATCH that stores an edit.
func (u updater[T]) request(e edit) (*request, error) {
	switch {
	case e.stored == nil:
		return u.r.objectRequest(http.MethodPost, e.merged, u.opts)
	case e.merged.meta("uid") != e.stored.meta("uid"): // a PUT would get a conflict, which no retry could fix
		return nil, u.get.refusal(ErrInvalid, "Update's function changed metadata.uid; keep or clear it")
	case u.opts.byPut:
		return u.r.objectRequest(http.MethodPut, e.merged, u.opts)
	case e.merged.meta("name") != e.stored.meta("name"): // the server's refusal would not point at the function
		return nil, u.get.refusal(ErrInvalid, "Update's function changed metadata.name; to rename an object, create a new one")
	}
	guard := PatchOp{Op: "replace", Path: "/metadata/resourceVersion", Value: e.stored.meta("resourceVersion")}
	ops := append(diffOps("", map[string]any(e.stored), map[string]any(e.merged)), guard)
	return u.r.patchRequest(u.r.name, JSONPatch(ops...), u.opts)
}
