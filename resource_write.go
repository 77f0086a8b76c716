package kube

import (
	"cmp"
	"context"
	"net/http"
	"reflect"
)

// Create stores a new object, which has a name or a generateName, and returns it
// as stored. The error is [ErrAlreadyExists] if the name is taken.
//
// Here and in the other writes, apiVersion, kind and namespace are filled in, as
// is the name from WithName; obj itself is never changed. Create leaves out any
// resourceVersion.
func (r Resource[T]) Create(ctx context.Context, obj T, opts ...Option) (created T, err error) {
	o, err := r.options("Create", opts, "Strict")
	if err != nil {
		return created, err
	}
	// The address lets MarshalJSON methods with pointer receivers run.
	req, err := r.objectRequest(http.MethodPost, &obj, o)
	if err != nil {
		return created, err
	}
	return r.write(ctx, req, o)
}

// Replace overwrites a whole object, which is why it takes an [Object]: fields
// that obj lacks are removed. If obj has a resourceVersion and that is stale, the
// error is [ErrConflict]; without one, most built-in kinds are overwritten blindly.
// To change some fields, use [Resource.Update].
func (r Resource[T]) Replace(ctx context.Context, obj Object, opts ...Option) (replaced T, err error) {
	o, err := r.options("Replace", opts, "Strict")
	if err != nil {
		return replaced, err
	}
	req, err := r.objectRequest(http.MethodPut, obj, o)
	if err != nil {
		return replaced, err
	}
	return r.write(ctx, req, o)
}

// write sends a request whose answer is the written object.
func (r Resource[T]) write(ctx context.Context, req *request, o options) (obj T, err error) {
	if o.checkWrite != nil {
		if err := o.checkWrite(r.scope, ctx, req); err != nil {
			return obj, err
		}
	}
	return r.fetch(ctx, req)
}

// objectRequest starts a write whose body is a completed copy of value.
func (r Resource[T]) objectRequest(method string, value any, o options) (*request, error) {
	if err := cmp.Or(r.check(), r.checkNoSelectors()); err != nil {
		return nil, err
	}
	obj, err := toBody(r.client.targetOf(reflect.TypeOf(value)).shape, value)
	if err != nil {
		return nil, err
	}
	key, err := r.complete(obj, method)
	if err != nil {
		return nil, err
	}
	if method == http.MethodPost && r.subresource == "" {
		key.Name = ""
	}
	req, err := r.request(method, key)
	if err != nil {
		return nil, err
	}
	req.query = o.query()
	req.body, err = encode(obj)
	return req, err
}

// complete fills in what the resource knows about obj, and returns its key.
func (r Resource[T]) complete(obj Object, method string) (key Key, err error) {
	if obj["metadata"] == nil {
		obj["metadata"] = map[string]any{}
	}
	meta, ok := obj["metadata"].(map[string]any)
	if !ok {
		return key, r.errorf("the object's metadata is not a JSON object")
	}
	key = Key{obj.GetString("metadata", "namespace"), cmp.Or(obj.GetString("metadata", "name"), r.name)}
	if key.Name == "" && method == http.MethodPost && r.subresource == "" { // the server makes one up, or needs none
		key.Namespace, err = r.oneNamespace(key.Namespace)
	} else {
		key, err = r.locate(key)
		meta["name"] = key.Name
	}
	if key.Namespace != "" {
		meta["namespace"] = key.Namespace
	}
	switch method {
	case http.MethodPost:
		delete(meta, "resourceVersion") // the server answers one with a bare 500
	case http.MethodPatch:
		delete(meta, "managedFields") // the server refuses to apply them
	}
	kind := r.bodyKind()
	return key, cmp.Or(err, r.fill(obj, "apiVersion", kind.APIVersion()), r.fill(obj, "kind", kind.Name))
}

func (s scope) fill(obj Object, field, value string) error {
	switch has := obj.GetString(field); {
	case has == "" && value != "":
		obj[field] = value
	case has != value && value != "" && s.subresource == "":
		return s.errorf("the object's %s is %q", field, has)
	}
	return nil
}

// bodyKind returns the kind of object that the resource's endpoint takes.
func (s scope) bodyKind() Kind {
	switch s.subresource {
	case "scale":
		return Kind{Group: "autoscaling", Version: "v1", Name: "Scale"}
	case "eviction":
		return Kind{Group: "policy", Version: "v1", Name: "Eviction"}
	case "token":
		return Kind{Group: "authentication.k8s.io", Version: "v1", Name: "TokenRequest"}
	case "binding":
		return Bindings
	}
	return s.kind
}
