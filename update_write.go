package kube

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
)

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
	if updated, err = u.r.parse(body); err == nil && u.opts.strict {
		err = u.r.checkResult(e, body)
	}
	return updated, err
}

// send sends the request for an edit, and then others with more zeros for as long as
// the server requires some that were left out.
func (u updater[T]) send(ctx context.Context, req *request, e edit) ([]byte, error) {
	for {
		body, err := u.r.client.call(ctx, req)
		required := requiredFieldsOf(err, u.r.subresource)
		if len(required) == 0 {
			return body, err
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
		// The server refuses this too, but its answer does not point at the function.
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
