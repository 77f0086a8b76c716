package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
)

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
	o, optionsErr := r.options("Update", opts, "IfUID", "Strict", "KeepZeros", "OrCreate", "ByPut")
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
	if r = r.WithName(name); r.kind.Namespaced {
		r = r.InNamespace(r.listNamespaces()...)
	}
	ctx, clock := r.client.timeouts.update.start(ctx)
	defer clock.stop()
	return updater[T]{r, o, get, change, clock}.run(ctx)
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
	var refused error // the answer to the last write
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
		if refusedVersion = version; !u.mayHaveLostRace(e, refused) {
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
	body, err = u.r.client.call(ctx, u.get)
	if u.opts.orCreate && isMissing(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	if err := stored.UnmarshalJSON(body); err != nil {
		return nil, nil, fmt.Errorf("kube: reading a %s: %w", u.r.kind, err)
	}
	switch meta, uid := stored.Meta(), u.opts.uid; {
	case meta.ResourceVersion == "":
		return nil, nil, u.r.errorf("%q has no resourceVersion to guard an update with", meta.Name)
	case uid != nil && *uid != meta.UID:
		message := fmt.Sprintf("the object's UID is %s, not %s", meta.UID, *uid)
		return nil, nil, u.r.statusError(Key{meta.Namespace, meta.Name}, http.StatusConflict, message)
	}
	return body, stored, nil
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
