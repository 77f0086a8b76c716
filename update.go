package kube

import (
	"bytes"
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
// and takes [DryRun], [IfUID], [Strict], [KeepZeros], [OrCreate] and [ByPut].
//
// Every field that T does not declare survives, also in the elements of a list
// that change edits, moves or removes. If it is not certain which element is
// which, and undeclared fields are at stake, the error is [ErrLossy] and nothing is
// written; declaring the elements' name, type or uid mostly settles it. Swapping
// the declared fields of two elements without such a key counts as a move, so their
// undeclared fields swap too.
//
// A zero value is written only if change put it in place of another value, or if
// the server requires the field. So the server's default replaces a zero in a new
// element, map entry or struct. If allow defaults to true, this stores true:
//
//	p.Spec.Rules = append(p.Spec.Rules, Rule{Path: "/admin", Allow: false})
//
// To store false, pass [KeepZeros] or declare Allow as a pointer.
//
// After a conflict, change is called again with a fresh copy, until ctx or the
// Update timeout ends. Time spent in change does not count against that timeout.
// An error from change is returned as it is.
//
// With [Strict], a change that the server drops is [ErrInvalid], as far as Update can
// tell. A change to the status without Subresource("status"), or to the spec with
// it, is refused before anything is written.
func (r Resource[T]) Update(ctx context.Context, name string, change func(*T) error, opts ...Option) (updated T, err error) {
	o, optionsErr := gatherOptions("Update", opts, "IfUID", "Strict", "KeepZeros", "OrCreate", "ByPut")
	get, err := r.requestFor(http.MethodGet, name)
	switch err := cmp.Or(err, optionsErr); {
	case err != nil:
		return updated, err
	case change == nil:
		return updated, r.errorf("Update needs a function")
	case o.orCreate && (o.uid != nil || r.subresource != ""):
		return updated, r.errorf("OrCreate goes with neither IfUID nor a subresource, which need an object that exists")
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

// KeepZeros has Update write a new list element, map entry or struct just as
// json.Marshal gives it. Without it, zero values in them are left out, and the
// server may put its defaults in their place.
func KeepZeros() Option { return Option{"KeepZeros", func(o *options) { o.keepZeros = true }} }

// OrCreate has Update create an object that is missing. The function then starts
// from the zero T or, if T is a map such as [Object], from an empty one. If another
// writer creates the object first, the function is called again with that object.
// It needs the permission to create, and goes with neither [IfUID] nor a subresource.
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
// success. It takes the options of [Resource.AddFinalizer].
func (r Resource[T]) RemoveFinalizer(ctx context.Context, name, finalizer string, opts ...Option) error {
	return ignoreMissing(r.updateFinalizers(ctx, "RemoveFinalizer", name, opts, func(finalizers []string) []string {
		return slices.DeleteFunc(finalizers, func(f string) bool { return f == finalizer })
	}))
}

// An updater is one call of Update.
type updater[T any] struct {
	r      Resource[T] // narrowed to the one object
	opts   options
	get    *request
	change func(*T) error
	clock  *stopwatch
}

// An edit is the outcome of one call of the caller's function, as JSON trees.
type edit struct {
	stored map[string]any // the object as read, or nil if it is missing
	view   map[string]any // T after the call
	merged map[string]any // the object to write
}

// run reads, edits and writes until no other writer gets in between.
func (u updater[T]) run(ctx context.Context) (updated T, err error) {
	var refused error // the response to the last write
	var refusedVersion string
	for attempt := 1; ; attempt++ {
		body, stored, err := u.read(ctx)
		if err != nil && ctx.Err() != nil && errors.Is(refused, ErrConflict) {
			return updated, errors.Join(err, refused)
		} else if err != nil {
			return updated, err
		}
		// The server refuses a patch that no longer fits the object before it checks the
		// version, so only a new read tells a bad change from a lost race.
		version := stored.GetString("metadata", "resourceVersion")
		if errors.Is(refused, ErrInvalid) && version == refusedVersion {
			return updated, refused
		}
		u.clock.pause()
		e, err := u.edit(body, stored)
		u.clock.resume()
		if err != nil {
			return updated, err
		}
		if reflect.DeepEqual(e.stored, e.merged) {
			return u.r.parse(body)
		}
		updated, refused = u.write(ctx, e)
		refusedVersion = version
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

// read gets the object as text and as a tree, and checks the preconditions. Both
// are nil if the object is to be created.
func (u updater[T]) read(ctx context.Context) (body []byte, stored Object, err error) {
	var buf bytes.Buffer
	err = u.r.client.call(ctx, u.get, intoBuffer(&buf))
	if u.opts.orCreate && isMissing(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	if err := stored.UnmarshalJSON(buf.Bytes()); err != nil {
		return nil, nil, fmt.Errorf("kube: reading a %s: %w", u.r.kind, err)
	}
	switch meta, uid := stored.Meta(), u.opts.uid; {
	case meta.ResourceVersion == "":
		return nil, nil, u.r.errorf("%q has no resourceVersion to guard an update with", meta.Name)
	case uid != nil && *uid != meta.UID:
		message := fmt.Sprintf("the object's UID is %s, not %s", meta.UID, *uid)
		return nil, nil, u.r.statusError(Key{meta.Namespace, meta.Name}, http.StatusConflict, message)
	}
	return buf.Bytes(), stored, nil
}

// edit runs the caller's function, and makes the same change to a copy of stored.
func (u updater[T]) edit(body []byte, stored map[string]any) (e edit, err error) {
	var obj T
	var base any // stored, but a plain nil if the object is missing
	if stored == nil {
		// This makes a map or a pointer usable. A T that refuses it stays zero.
		_ = json.Unmarshal([]byte("{}"), &obj)
	} else if obj, err = u.r.parse(body); err != nil {
		return e, err
	} else {
		base = stored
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
	merged, err := merger{u.opts.keepZeros}.merge(u.r.shape, "", base, map[string]any(before), map[string]any(after))
	if err != nil {
		return e, err
	}
	return edit{stored, after, merged.(map[string]any)}, nil
}

// write stores an edit, and returns the object as stored.
func (u updater[T]) write(ctx context.Context, e edit) (updated T, err error) {
	req, err := u.request(e)
	if err == nil && u.opts.strict {
		err = u.r.checkEndpoint(ctx, req, e)
	}
	if err != nil {
		return updated, err
	}
	body, err := u.send(ctx, req, e)
	if err != nil {
		return updated, err
	}
	updated, err = u.r.parse(body)
	if err == nil && u.opts.strict {
		err = u.r.checkResult(e, body)
	}
	return updated, err
}

// send sends the request for an edit, and then others with more zeros for as long as
// the server requires some that were left out.
func (u updater[T]) send(ctx context.Context, req *request, e edit) ([]byte, error) {
	for {
		var body bytes.Buffer
		err := u.r.client.call(ctx, req, intoBuffer(&body))
		required := requiredFieldsOf(err, u.r.subresource)
		if len(required) == 0 {
			return body.Bytes(), err
		}
		filled := required.addZeros(u.r.shape, "", e.merged, e.view)
		if reflect.DeepEqual(filled, e.merged) {
			return nil, err
		}
		e.merged = filled.(map[string]any)
		if req, err = u.request(e); err != nil {
			return nil, err
		}
	}
}

// request returns the POST, PUT or PATCH that stores an edit.
func (u updater[T]) request(e edit) (*request, error) {
	switch {
	case e.stored == nil:
		return u.r.objectRequest(http.MethodPost, e.merged, u.opts)
	case u.opts.byPut:
		obj, err := e.withPreconditions()
		if err != nil {
			return nil, err
		}
		return u.r.objectRequest(http.MethodPut, obj, u.opts)
	}
	req, err := u.r.requestFor(http.MethodPatch, u.r.name)
	if err != nil {
		return nil, err
	}
	if Object(e.merged).GetString("metadata", "name") != Object(e.stored).GetString("metadata", "name") {
		// The server refuses this too, but its response does not point at the function.
		message := "Update's function cleared or changed metadata.name; edit the object's fields, and keep its metadata"
		return nil, &StatusError{Method: req.method, Path: req.path, Code: http.StatusBadRequest, Reason: "BadRequest", Message: message}
	}
	version := Object(e.stored).GetString("metadata", "resourceVersion")
	guard := PatchOp{Op: "replace", Path: "/metadata/resourceVersion", Value: version}
	patch := JSONPatch(append(diffOps("", e.stored, e.merged), guard)...)
	req.query, req.contentType, req.body = u.opts.query(), patch.contentType, patch.body
	return req, patch.err
}

// withPreconditions returns the object to PUT, with the resourceVersion and the UID
// that were read, even if the caller's function cleared them. Without the UID, a PUT
// would bring back a Lease or a Service that was deleted meanwhile.
func (e edit) withPreconditions() (Object, error) {
	stored := Object(e.stored).Meta()
	if uid := Object(e.merged).GetString("metadata", "uid"); uid != "" && uid != stored.UID {
		// The server would answer with a conflict, which no retry could fix.
		return nil, fmt.Errorf("%w: the metadata.uid of %q cannot be changed", ErrInvalid, stored.Name)
	}
	obj, meta := maps.Clone(e.merged), map[string]any{}
	edited, _ := obj["metadata"].(map[string]any)
	maps.Copy(meta, edited)
	meta["resourceVersion"], meta["uid"] = stored.ResourceVersion, stored.UID
	obj["metadata"] = meta
	return obj, nil
}

// requiredFields is a set of fields that the server missed in a write. Each path
// has a dot before every key and index, as in ".spec.rules.0.allow".
type requiredFields map[string]bool

// requiredFieldsOf returns the fields for which err says "Required value", or that a CEL rule
// has failed to read.
func requiredFieldsOf(err error, subresource string) requiredFields {
	required := requiredFields{}
	for _, cause := range statusOf(err).Causes {
		path := dotted(cause.Field)
		if _, rest, missed := strings.Cut(cause.Message, "no such key: "); missed {
			key, _, _ := strings.Cut(rest, " ")
			path += "." + key
		} else if cause.Reason != "FieldValueRequired" {
			continue
		}
		required[path] = true
		if subresource == "status" { // older servers start a custom resource's paths below the status
			required[".status"+path] = true
		}
	}
	return required
}

// dotted puts a dot before a path, and spells "a[b]" as "a.b", since the server uses both forms.
func dotted(path string) string {
	return "." + strings.ReplaceAll(strings.ReplaceAll(path, "[", "."), "]", "")
}

// addZeros returns a copy of merged with the required fields that merged lacks and
// view has. Those are zeros that the merge left out.
func (required requiredFields) addZeros(sh *shape, path string, merged, view any) any {
	switch merged := merged.(type) {
	case map[string]any:
		filled := maps.Clone(merged)
		members, _ := view.(map[string]any)
		for key, value := range members {
			f, _ := sh.member([]byte(key))
			name := keyAsSpelled(sh, key, merged)
			if at := path + dotted(name); merged[name] != nil {
				filled[name] = required.addZeros(f.shape, at, merged[name], value)
			} else if zero := smallestZero(f.shape, value); required[at] && zero != nil {
				filled[name] = zero
			}
		}
		return filled
	case []any:
		filled := slices.Clone(merged)
		elements, _ := view.([]any)
		for i := range min(len(merged), len(elements)) {
			filled[i] = required.addZeros(sh.element(), path+"."+strconv.Itoa(i), merged[i], elements[i])
		}
		return filled
	}
	return merged
}

// smallestZero returns what to write for a required field whose zero encodes as
// value, or nil if there is nothing to write, as for a nil pointer.
func smallestZero(sh *shape, value any) any {
	switch {
	case sh.isStruct() && value != nil:
		return map[string]any{} // the server will say which of the struct's fields it requires
	case sh == nil || value != nil:
		return value
	case sh.typ.Kind() == reflect.Map: // the server takes a null for no value
		return map[string]any{}
	case sh.typ.Kind() == reflect.Slice && sh.typ.Elem().Kind() == reflect.Uint8:
		return ""
	case sh.typ.Kind() == reflect.Slice:
		return []any{}
	}
	return nil
}

// checkEndpoint refuses, before the write, a change that the endpoint is known to drop.
func (s scope) checkEndpoint(ctx context.Context, req *request, e edit) error {
	for _, key := range unionOfKeys(e.stored, e.merged) {
		path := droppedPath(JSONPointer(key), e.stored[key], e.merged[key], e.stored[key], true)
		if path == "" {
			continue
		}
		drops := s.subresource == "status" && key != "status" && key != "metadata"
		if s.subresource == "" && key == "status" {
			drops, _ = s.dropsStatus(ctx, e.stored == nil) // if discovery fails, checkResult decides
		}
		if drops {
			return s.wouldDropError(req, path)
		}
	}
	return nil
}

// checkResult looks for a change that is missing from the server's response to a write.
func (s scope) checkResult(e edit, body []byte) error {
	var result Object
	if err := result.UnmarshalJSON(body); err != nil {
		return fmt.Errorf("kube: reading a %s: %w", s.kind, err)
	}
	for _, key := range unionOfKeys(e.stored, e.merged) {
		if key == "stringData" && s.kind.is(Secrets) {
			continue // the server moves it to data
		}
		part := func(obj Object) any { return s.withoutResizable(obj[key], key) }
		if path := droppedPath(JSONPointer(key), part(e.stored), part(e.merged), part(result), s.mayIgnore(key)); path != "" {
			return fmt.Errorf("%w: %s %q: the server dropped the change to %s; it accepted the rest of the write",
				ErrInvalid, s.kind, s.name, shorten(printable(path)))
		}
	}
	return nil
}

// droppedPath returns the path of a change from stored to sent that left no trace in
// result, or "" if there is none.
//
// A value that was replaced or removed may come back because the server normalises
// or defaults it, as when "1000m" replaces "1". So only what was added counts,
// unless foreign says that the value is not the endpoint's to change.
func droppedPath(path string, stored, sent, result any, foreign bool) string {
	if members, isMap := sent.(map[string]any); isMap {
		storedMembers, _ := stored.(map[string]any)
		resultMembers, _ := result.(map[string]any)
		for _, key := range unionOfKeys(storedMembers, members) {
			if found := droppedPath(path+JSONPointer(key), storedMembers[key], members[key], resultMembers[key], foreign); found != "" {
				return found
			}
		}
		return ""
	}
	if reflect.DeepEqual(stored, sent) || !reflect.DeepEqual(stored, result) || countsAsUnset(stored) && countsAsUnset(sent) {
		return ""
	}
	if foreign || stored == nil {
		return path
	}
	storedList, _ := stored.([]any)
	sentList, _ := sent.([]any)
	return droppedFromList(path, storedList, sentList)
}

// droppedFromList is droppedPath for a list that the server left as it was.
func droppedFromList(path string, stored, sent []any) string {
	known := indexes(stored, jsonText)
	for i, element := range sent {
		switch {
		case known[jsonText(element)] != nil: // the server may sort a list, and remove duplicates
		case len(sent) > len(stored):
			return path
		case len(sent) == len(stored):
			if found := droppedPath(path+"/"+strconv.Itoa(i), stored[i], element, stored[i], false); found != "" {
				return found
			}
		}
	}
	return ""
}

// metadataView declares the metadata of an object, and nothing else.
type metadataView struct {
	Metadata ObjectMeta `json:"metadata"`
}

func (r Resource[T]) updateFinalizers(ctx context.Context, verb, name string, opts []Option, change func([]string) []string) error {
	if _, err := gatherOptions(verb, opts, "IfUID", "Strict", "KeepZeros", "ByPut"); err != nil {
		return err
	}
	_, err := As[metadataView](r).Update(ctx, name, func(obj *metadataView) error {
		obj.Metadata.Finalizers = change(obj.Metadata.Finalizers)
		return nil
	}, opts...)
	return err
}
