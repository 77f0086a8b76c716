package kube

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// Resource is a set of objects of one kind, seen as values of type T. Make one with
// [For].
//
// It is an immutable value and safe for concurrent use. The methods that narrow, select
// or filter return a changed copy. If one gets a bad argument, the next call that would
// make a request returns the error. The methods are:
//
//   - Narrow: [Resource.InNamespace], [Resource.AllNamespaces], [Resource.WithName],
//     [Resource.Subresource].
//   - Select on the server: [Resource.WithLabel], [Resource.WithLabelSelector],
//     [Resource.WithField], [Resource.WithoutField].
//   - Filter in the client: [Resource.WithAnnotation], [Resource.WithDeletionTimestamp],
//     [Resource.Where].
//   - Read: [Resource.Get], [Resource.List], [Resource.All], [Resource.ListPage],
//     [Resource.GetScale].
//   - Write: [Resource.Create], [Resource.Update], [Resource.Apply], [Resource.Patch],
//     [Resource.Replace], [Resource.SetScale], [Resource.AddFinalizer],
//     [Resource.RemoveFinalizer].
//   - Delete: [Resource.Delete], [Resource.DeleteAll], [Resource.Evict].
//   - Follow changes: [Resource.Watch], [Resource.Wait], [Resource.WaitGone],
//     [Resource.Handle], [Resource.Reconcile].
//   - Reach into pods: [Resource.Logs], [Resource.Exec], [Resource.Attach], [Resource.Dial].
type Resource[T any] struct {
	scope
	where []func(T) bool
}

// For returns the objects of a kind in the client's namespace or, if the kind is
// cluster-scoped, all of them.
//
// T is a struct with the fields that you use, [Object], or a type from
// k8s.io/api. It needs no methods and no metadata field. A T is filled as
// json.Unmarshal would fill it, but fields that T does not declare are neither decoded
// nor kept. If T declares only metadata, lists and watches fetch only metadata.
//
// As in Kubernetes, a json tag must match its key exactly. A field without a tag matches
// its key in upper or lower case. Tag every field that you write: Update can write a field without
// a tag only if the object already has the key. In a field of type any, an integer that
// does not fit a float64 exactly becomes a json.Number.
func For[T any](c *Client, kind Kind) Resource[T] {
	target := c.targetOf(reflect.TypeFor[T]())
	return Resource[T]{scope: scope{client: c, kind: kind, shape: target.shape, target: target}}
}

// As returns the same objects, seen as values of type U. All filters still apply.
func As[U, T any](r Resource[T]) Resource[U] {
	u := Resource[U]{scope: r.scope}
	u.target = r.client.targetOf(reflect.TypeFor[U]())
	u.shape = u.target.shape
	if len(r.where) > 0 {
		u.filters = appendCopy(u.filters, func(it *item) (bool, error) {
			obj, err := r.parse(it.found[atRoot])
			return err == nil && r.passes(obj), err
		})
		u.wholeObjects = true
	}
	return u
}

// InNamespace returns the objects in these namespaces, in place of any chosen earlier. Give each
// name as its own argument. With several namespaces, lists and watches make a request for each
// and need permissions only there, and methods on one object, such as Get, return an error.
func (r Resource[T]) InNamespace(names ...string) Resource[T] {
	if len(names) == 0 {
		return r.withErr(errors.New("InNamespace needs a namespace"))
	}
	if !r.kind.Namespaced {
		return r.withErr(errors.New("the kind is cluster-scoped, so InNamespace cannot apply"))
	}
	for _, name := range names {
		r = r.withErr(checkNamespace(name))
	}
	r.namespaces = slices.Compact(slices.Sorted(slices.Values(names)))
	return r
}

// AllNamespaces widens lists and watches to the whole cluster.
func (r Resource[T]) AllNamespaces() Resource[T] {
	r.namespaces = []string{""}
	return r
}

// WithName selects the object of that name, whether or not it exists yet.
func (r Resource[T]) WithName(name string) Resource[T] {
	if r.name != "" && r.name != name {
		return r.withErr(fmt.Errorf("WithName(%q) contradicts WithName(%q)", name, r.name))
	}
	r.name = name
	return r.withNameFilter(name, true).withErr(checkSegment("name", name))
}

// Subresource makes the methods on one object, such as Get and Patch, use a subresource, such as "status".
func (r Resource[T]) Subresource(name string) Resource[T] {
	r.subresource = name
	return r.withErr(checkSegment("subresource", name))
}

// scope is the part of a Resource that does not depend on T.
type scope struct {
	client *Client
	kind   Kind
	shape  *shape  // the fields that T declares
	target *target // how to decode a T
	err    error   // the first bad argument, which the next verb returns

	namespaces        []string // nil for the client's; one empty string for all
	name, subresource string
	labels, fields    []string // terms for the server
	filters           []filter // run by the client
	nameFilters       []filter // run by the client, in case the server ignores a selector on the name
	wholeObjects      bool     // a filter may need more than metadata
}

// appendCopy appends to a copy of list, since other Resources share the slice.
func appendCopy[E any](list []E, e E) []E { return append(slices.Clip(list), e) }

func (r Resource[T]) withErr(err error) Resource[T] {
	if r.err == nil && err != nil {
		r.err = shortened(fmt.Errorf("kube: %s: %w", r.kind, err))
	}
	return r
}

func (s scope) errorf(format string, args ...any) error {
	return errors.New(shorten("kube: " + s.kind.String() + ": " + fmt.Sprintf(format, args...)))
}

// listNamespaces returns the namespace of each request that a list needs.
func (s scope) listNamespaces() []string {
	switch {
	case !s.kind.Namespaced:
		return []string{""}
	case s.namespaces == nil:
		return []string{s.client.namespace}
	}
	return s.namespaces
}

// oneNamespace returns the namespace for a verb that needs one. The object's own
// namespace overrides the client's, but may not contradict InNamespace.
func (s scope) oneNamespace(own string) (string, error) {
	if s.err != nil || !s.kind.Namespaced {
		return "", s.err
	}
	switch namespaces := s.listNamespaces(); {
	case len(namespaces) > 1 || namespaces[0] == "":
		return "", s.errorf("this verb needs one namespace, not several or all; use InNamespace")
	case own != "" && s.namespaces != nil && own != namespaces[0]:
		return "", s.errorf("the object's namespace %q contradicts InNamespace(%q)", own, namespaces[0])
	default:
		return cmp.Or(own, namespaces[0]), nil
	}
}

func (s scope) request(method string, key Key) (*request, error) {
	ref := Ref{s.kind, key.Namespace, key.Name, s.subresource}
	path, err := ref.Path()
	if invalid := checkNamespace(key.Namespace); invalid != nil && key.Namespace != "" {
		err = s.errorf("%v", invalid) // a kubeconfig may name any namespace, which matters only once it is used
	}
	return &request{method: method, path: path, ref: ref, secret: holdsSecrets(s.kind)}, err
}

// locate checks that a verb may address the object of that name, and returns its key.
func (r Resource[T]) locate(key Key) (_ Key, err error) {
	key.Namespace, err = r.oneNamespace(key.Namespace)
	if err != nil {
		return key, err
	}
	if r.name != "" && key.Name != r.name {
		return key, r.errorf("the name %q contradicts WithName(%q)", key.Name, r.name)
	}
	return key, r.withErr(checkSegment("name", key.Name)).err
}

func (r Resource[T]) checkNoSelectors() error {
	if r.selects() {
		return r.errorf("a verb on one object would ignore the selectors and filters; " +
			"use a Resource without them and, if the object has a namespace, InNamespace of the object's own namespace")
	}
	return nil
}

// requestFor starts a request about one object.
func (r Resource[T]) requestFor(method, name string) (*request, error) {
	key, err := r.locate(Key{Name: name})
	if err := cmp.Or(err, r.checkNoSelectors()); err != nil {
		return nil, err
	}
	return r.request(method, key)
}

// statusError returns an error that the client infers from successful responses.
func (s scope) statusError(key Key, code int, message string) error {
	req, err := s.request(http.MethodGet, key)
	if err != nil {
		return err
	}
	return &StatusError{Method: req.method, Path: req.path, Code: code, Message: message, missing: code == http.StatusNotFound}
}

const (
	digits       = "0123456789"
	lowercase    = "abcdefghijklmnopqrstuvwxyz"
	alphanumeric = digits + lowercase + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// consistsOf reports whether every character of s is in set.
func consistsOf(s, set string) bool { return strings.Trim(s, set) == "" }

// orZero returns *opts, or the zero value if opts is nil.
func orZero[O any](opts *O) (o O) {
	if opts != nil {
		o = *opts
	}
	return o
}
