package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// ErrLossy is the error of [Resource.Update] for an edit that it cannot make
// without the risk of losing fields that T does not declare.
var ErrLossy = errors.New("kube: undeclared fields would be lost")

// Update reads an object, lets change edit it, and writes back what changed, as a
// patch that is guarded by the resourceVersion. It returns the object as stored.
// If nothing changed, nothing is written. It needs the rights to get and patch.
//
// Every field that T does not declare survives, also in the elements of a list
// that change edits, moves or removes. If it is not certain which element is
// which, and undeclared fields are at stake, the error is [ErrLossy] and nothing is
// written; declaring the elements' name, type or uid mostly settles it. Zero
// values that change did not set are not written, so to store a zero where there
// was no value, declare a pointer.
//
// After a conflict, change is called again with a fresh copy, until ctx or the
// Update timeout ends. An error from change is returned as it is.
func (r Resource[T]) Update(ctx context.Context, name string, change func(*T) error, opts ...Option) (updated T, err error) {
	o, optionsErr := r.options("Update", opts, "IfUID")
	get, err := r.requestFor(http.MethodGet, name)
	if err := cmp.Or(err, optionsErr); err != nil {
		return updated, err
	}
	if change == nil {
		return updated, r.errorf("Update needs a function")
	}
	ctx, clock := r.client.timeouts.update.start(ctx)
	defer clock.stop()
	var refused error // the answer to the last patch
	var refusedVersion string
	for attempt := 1; ; attempt++ {
		body, err := r.client.call(ctx, get)
		if err != nil {
			return updated, errors.Join(err, onlyConflict(refused))
		}
		stored, err := r.storedObject(body, o)
		if err != nil {
			return updated, err
		}
		// A patch that no longer fits the object is refused before its version is
		// checked, so only a new read tells a bad change from a lost race.
		version := stored.GetString("metadata", "resourceVersion")
		if errors.Is(refused, ErrInvalid) && version == refusedVersion {
			return updated, refused
		}
		ops, err := r.edits(body, stored, change)
		if err != nil {
			return updated, err
		}
		if len(ops) == 0 {
			return r.parse(body)
		}
		guard := PatchOp{Op: "replace", Path: "/metadata/resourceVersion", Value: version}
		updated, refused = r.patch(ctx, name, JSONPatch(append(ops, guard)...), o)
		if refusedVersion = version; !errors.Is(refused, ErrConflict) && !patchMayNotFit(refused) {
			return updated, refused
		}
		if cause := sleep(ctx, backoff(4*time.Millisecond, time.Second, attempt, nil)); cause != nil {
			return updated, fmt.Errorf("%w; then the Update ended: %w", refused, cause)
		}
	}
}

func onlyConflict(err error) error {
	if errors.Is(err, ErrConflict) {
		return err
	}
	return nil
}

// patchMayNotFit reports whether err may be a JSON patch that did not fit the object.
func patchMayNotFit(err error) bool {
	status := statusOf(err)
	return status.Code == http.StatusUnprocessableEntity && len(status.Causes) == 0
}

// storedObject parses what Update has read, and checks the preconditions.
func (s scope) storedObject(body []byte, o options) (stored Object, err error) {
	if err := stored.UnmarshalJSON(body); err != nil {
		return nil, fmt.Errorf("kube: reading a %s: %w", s.kind, err)
	}
	meta := stored.Meta()
	switch {
	case meta.ResourceVersion == "":
		return nil, s.errorf("%q has no resourceVersion to guard an update with", meta.Name)
	case o.uid != nil && *o.uid != meta.UID:
		message := fmt.Sprintf("the object's UID is %s, not %s", meta.UID, *o.uid)
		return nil, s.statusError(Key{meta.Namespace, meta.Name}, http.StatusConflict, message)
	}
	return stored, nil
}

// edits runs change, and returns the operations that do the same to stored.
func (r Resource[T]) edits(body []byte, stored map[string]any, change func(*T) error) ([]PatchOp, error) {
	obj, err := r.parse(body)
	if err != nil {
		return nil, err
	}
	before, err := toObject(&obj)
	if err != nil {
		return nil, err
	}
	if err := change(&obj); err != nil {
		return nil, err
	}
	after, err := toObject(&obj)
	if err != nil {
		return nil, err
	}
	merged, err := merge(r.shape, "", stored, map[string]any(before), map[string]any(after))
	if err != nil {
		return nil, err
	}
	return diffOps("", stored, merged), nil
}
