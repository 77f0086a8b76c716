package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Update reads an object, lets change edit it, and writes back what changed, as a
// patch that is guarded by the resourceVersion. It returns the object as stored.
// If nothing changed, nothing is written. It needs the permissions to get and patch,
// and takes [DryRun], [IfUID], [IfResourceVersion], [Lenient], [OrCreate] and [ByPut].
//
// After a conflict, change is called again with a fresh copy, until ctx or the Update
// timeout ends. Time spent in change does not count against that timeout. An error from
// change is returned as it is. If change leaves another resourceVersion in the object, as by
// assigning an older copy, the error is [ErrConflict] at once. To put an older copy back
// on purpose, clear its resourceVersion; its other half, such as its status, is then ignored.
//
// Every field that T does not declare survives, also in the elements of a list
// that change edits, moves or removes. If it is not certain which element is
// which, and undeclared fields are at stake, the error is [ErrLossy] and nothing is
// written; declaring the elements' name, type or uid mostly settles it. Swapping
// the declared fields of two elements without such a key counts as a move, so their
// undeclared fields swap too.
//
// A zero that change puts in place of another value is written, and one that it leaves alone
// is not. A list element, map entry or struct that change adds to a custom resource is written
// as json.Marshal gives it. In a built-in kind its zeros are left out, unless they are
// behind a pointer, since a zero such as runAsUser has a meaning of its own there.
//
// A change to the status without Subresource("status"), or to the spec with it, is
// [ErrInvalid], and nothing is written. If the response shows that the server dropped some
// other change, Update returns the stored object with an error that is ErrInvalid.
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
// It needs the permission to create, and does not go with a precondition or a subresource.
func OrCreate() Option { return Option{"OrCreate", func(o *options) { o.orCreate = true }} }

// ByPut has Update send the whole object with PUT, for roles that grant update but
// not patch. Fields that T does not declare survive all the same.
func ByPut() Option { return Option{"ByPut", func(o *options) { o.byPut = true }} }

// AddFinalizer makes sure that an object has a finalizer, such as
// "example.com/cleanup". It takes the options of [Resource.Update], except [OrCreate].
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

// An edit is the outcome of one call of the caller's function, as partial trees.
type edit struct {
	stored Object // the object as read, or nil if it is missing
	merged Object // the object to write, or nil if the function changed nothing
	isCopy bool   // the function put an older copy back on purpose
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
		if err != nil {
			return updated, err
		}
		if e.merged == nil {
			return u.r.decode(current.key(), string(current.pruned))
		}
		updated, refused = u.write(ctx, current, e)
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
	p := u.r.pruner()
	p.pruned = space.pruned
	if err := p.readObject(space.body.Bytes()); err != nil {
		return nil, fmt.Errorf("kube: reading a %s: %w", u.r.kind, err)
	}
	switch uid, version := p.text(atUID), p.text(atVersion); {
	case version == "":
		return nil, u.r.errorf("%q has no resourceVersion to guard an update with", u.r.name)
	case u.opts.uid != nil && *u.opts.uid != uid:
		return nil, u.conflict("the object's UID is %s, not %s", uid, *u.opts.uid)
	case u.opts.version != nil && *u.opts.version != version:
		return nil, u.conflict("the object's resourceVersion is %s, not %s", version, *u.opts.version)
	}
	return &p.item, nil
}

// conflict returns an ErrConflict that no retry can fix.
func (u updater[T]) conflict(format string, args ...any) error {
	return &StatusError{Method: u.get.method, Path: u.get.path, Code: http.StatusConflict, Message: fmt.Sprintf(format, args...)}
}

// edit runs the caller's function, and returns what to write.
func (u updater[T]) edit(current *item) (e edit, err error) {
	if current.pruned == nil {
		e.merged, err = u.newObject()
	} else {
		e, err = u.merge(current)
	}
	if err != nil || e.merged == nil {
		return e, err
	}
	switch version := e.merged.GetString("metadata", "resourceVersion"); version {
	case e.stored.GetString("metadata", "resourceVersion"):
	case "":
		e.isCopy = isCopy(e.merged)
		err = e.merged.Set(current.text(atVersion), "metadata", "resourceVersion")
	default:
		err = u.conflict("Update's function left a copy with resourceVersion %s in the object, which would undo later writes; "+
			"edit the object that the function is given", version)
	}
	if maps.EqualFunc(e.stored, e.merged, equalTrees) {
		e.merged = nil
	}
	return e, err
}

// newObject returns what the caller's function makes of nothing.
func (u updater[T]) newObject() (Object, error) {
	var obj T
	_ = json.Unmarshal([]byte("{}"), &obj) // this makes a map or a pointer usable; a T that refuses it stays zero
	if err := u.change(&obj); err != nil {
		return nil, err
	}
	return u.r.client.toBody(&obj)
}

// merge lets the caller's function edit a T, and makes the same change to the whole object.
func (u updater[T]) merge(current *item) (e edit, err error) {
	obj, err := u.r.decode(current.key(), string(current.pruned))
	if err != nil {
		return e, err
	}
	before, err := toObject(&obj)
	if err != nil {
		return e, err
	}
	if err := u.change(&obj); err != nil {
		return e, err
	}
	after, err := toObject(&obj)
	if err != nil {
		return e, err
	}
	e.stored = parseObject(current.found[atRoot], u.r.shape)
	e.merged, err = merger{keepZeros: !u.r.kind.isBuiltIn()}.mergeMembers(u.r.shape, "", e.stored, before, after)
	return e, err
}

// write stores an edit, and returns the object as stored.
func (u updater[T]) write(ctx context.Context, current *item, e edit) (updated T, err error) {
	req, err := u.request(current, e)
	if err != nil {
		return updated, err
	}
	if e.stored == nil || u.opts.lenient {
		return u.r.write(ctx, req, payload{Object: e.merged, typ: reflect.TypeFor[T]()}, u.opts)
	}
	if err := u.r.checkEdit(ctx, req, e); err != nil {
		return updated, err
	}
	return u.r.fetch(ctx, req, func(response []byte) error { return u.r.checkResult(ctx, req, e, parseObject(response, u.r.shape)) })
}

// request returns the POST, PUT or PATCH that stores an edit.
func (u updater[T]) request(current *item, e edit) (*request, error) {
	switch {
	case e.stored == nil:
		return u.r.objectRequest(http.MethodPost, e.merged, u.opts)
	case u.opts.byPut:
		obj, err := withUID(e.merged, current.text(atUID))
		if err != nil {
			return nil, err
		}
		return u.r.objectRequest(http.MethodPut, obj, u.opts)
	}
	req, err := u.r.requestFor(http.MethodPatch, u.r.name)
	if err != nil {
		return nil, err
	}
	if e.merged.GetString("metadata", "name") != e.stored.GetString("metadata", "name") {
		// The server refuses this too, but its response does not point at the function.
		return nil, req.invalidError("metadata.name", "Update's function cleared or changed metadata.name; edit the object's fields, and keep its metadata")
	}
	guard := PatchOp{Op: "replace", Path: "/metadata/resourceVersion", Value: current.text(atVersion)}
	patch := JSONPatch(append(diffOps("", map[string]any(e.stored), map[string]any(e.merged)), guard)...)
	req.query, req.contentType, req.body = u.opts.query(), patch.contentType, patch.body
	return req, patch.err
}

// withUID returns a copy of obj to PUT, with the UID that was read, even if the caller's function
// cleared it. Without the UID, a PUT would bring back a Lease or a Service that was deleted meanwhile.
// See AllowCreateOnUpdate in pkg/registry/coordination/lease/strategy.go in Kubernetes (all versions).
func withUID(obj Object, uid string) (Object, error) {
	if edited := obj.GetString("metadata", "uid"); edited != "" && edited != uid {
		// The server would respond with a conflict, which no retry could fix.
		return nil, fmt.Errorf("%w: metadata.uid cannot be changed", ErrInvalid)
	}
	obj = maps.Clone(obj)
	meta, _ := whole(obj["metadata"]).(map[string]any)
	obj["metadata"] = maps.Clone(meta)
	return obj, obj.Set(uid, "metadata", "uid")
}

// mustStore returns the top-level keys under which an edit has a change that must not be dropped.
func (s scope) mustStore(e edit) []string {
	return slices.DeleteFunc(changedKeys(e.stored, e.merged), func(key string) bool {
		movesToData := key == "stringData" && s.kind.is(Secrets)
		return movesToData || e.isCopy && s.isForeign("/"+key)
	})
}

// checkEdit refuses, before the write, a change that the endpoint is known to drop.
func (s scope) checkEdit(ctx context.Context, req *request, e edit) error {
	for _, key := range s.mustStore(e) {
		if !s.isOtherHalf(key) {
			continue
		}
		path := s.droppedPath(JSONPointer(key), e.stored[key], e.merged[key], e.stored[key])
		if path != "" && s.knownToDrop(ctx, key) {
			return s.wouldDropError(req, path)
		}
	}
	return nil
}

// checkResult looks for a change that is missing from the server's response to a write.
func (s scope) checkResult(ctx context.Context, req *request, e edit, result Object) error {
	for _, key := range s.mustStore(e) {
		path := s.droppedPath(JSONPointer(key), e.stored[key], e.merged[key], result[key])
		if path != "" && !s.takesStatus(ctx, key) {
			return s.droppedError(req, path)
		}
	}
	return nil
}

// isForeign reports whether the value at path may not be the endpoint's to change.
func (s scope) isForeign(path string) bool {
	switch key := firstKey(path); s.subresource {
	case "":
		return s.isOtherHalf(key)
	case "status":
		return key != "status"
	case "scale":
		return key != "spec"
	case "resize":
		return !strings.Contains(path, "/resources/")
	}
	return s.subresource == "ephemeralcontainers"
}

// droppedPath returns the path of a change from stored to sent that left no trace in
// result, or "" if there is none.
//
// A value that was replaced or removed may come back because the server normalises
// or defaults it, as when "1000m" replaces "1". So only what was added counts,
// unless the value is foreign.
func (s scope) droppedPath(path string, stored, sent, result any) string {
	if path == "/metadata/managedFields" { // the server keeps these as it sees fit
		return ""
	}
	stored, result = whole(stored), whole(result)
	if members, isMap := sent.(map[string]any); isMap {
		storedMembers, _ := stored.(map[string]any)
		resultMembers, _ := result.(map[string]any)
		for _, key := range changedKeys(storedMembers, members) {
			if found := s.droppedPath(path+JSONPointer(key), storedMembers[key], members[key], resultMembers[key]); found != "" {
				return found
			}
		}
		return ""
	}
	storedList, _ := stored.([]any)
	sentList, _ := sent.([]any)
	resultList, _ := result.([]any)
	switch {
	case s.isForeign(path) && len(sentList) > 0 && len(storedList) == len(sentList) && len(resultList) == len(sentList):
		return s.droppedFromElements(path, storedList, sentList, resultList)
	case equalTrees(stored, sent), !equalTrees(stored, result), countsAsUnset(stored) && countsAsUnset(sent):
		return ""
	case s.isForeign(path) || stored == nil:
		return path
	}
	return s.droppedFromList(path, storedList, sentList)
}

// droppedFromElements is droppedPath for three lists of one length.
func (s scope) droppedFromElements(path string, stored, sent, result []any) string {
	for i := range sent {
		if found := s.droppedPath(path+"/"+strconv.Itoa(i), stored[i], sent[i], result[i]); found != "" {
			return found
		}
	}
	return ""
}

// droppedFromList is droppedPath for a list that the server left as it was. The server
// may sort a list and remove duplicates, so only elements that are new count.
func (s scope) droppedFromList(path string, stored, sent []any) string {
	known := indexes(stored, jsonText)
	switch hasNew := slices.ContainsFunc(sent, func(element any) bool { return known[jsonText(element)] == nil }); {
	case hasNew && len(sent) > len(stored):
		return path
	case hasNew && len(sent) == len(stored):
		return s.droppedFromElements(path, stored, sent, stored)
	}
	return ""
}
