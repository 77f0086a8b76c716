package kube

import (
	"cmp"
	"context"
	"net/http"
)

// Delete starts the deletion of an object; finalizers or a grace period may keep
// it for a while, for which there is [Resource.WaitGone]. A missing object is
// success, but a kind that is not served is [ErrNotServed].
func (r Resource[T]) Delete(ctx context.Context, name string, opts ...Option) error {
	o, err := r.options("Delete", opts, "IfUID", "MustExist", "Propagation", "GracePeriod")
	if err := cmp.Or(err, r.checkNoSubresource("Delete")); err != nil {
		return err
	}
	req, err := r.requestFor(http.MethodDelete, name)
	if err != nil {
		return err
	}
	return o.deleted(r.sendDelete(ctx, req, o.deletion()))
}

// DeleteAll deletes the objects in one namespace that the selectors or the name
// select. It refuses to run without any, and with filters that the server cannot apply.
func (r Resource[T]) DeleteAll(ctx context.Context, opts ...Option) error {
	o, err := r.options("DeleteAll", opts, "Propagation", "GracePeriod")
	namespace, namespaceErr := r.oneNamespace("")
	switch err := cmp.Or(namespaceErr, err, r.checkNoSubresource("DeleteAll")); {
	case err != nil:
		return err
	case r.filtersInClient():
		return r.errorf("DeleteAll would ignore filters that run in the client; List, then Delete each")
	case len(r.selectors()) == 0:
		return r.errorf("DeleteAll needs a selector")
	}
	req, err := r.request(http.MethodDelete, Key{Namespace: namespace})
	if err != nil {
		return err
	}
	req.query = r.selectors()
	return r.sendDelete(ctx, req, o.deletion())
}

func (s scope) checkNoSubresource(verb string) error {
	if s.subresource != "" {
		return s.errorf("%s does not apply to subresource %q", verb, s.subresource)
	}
	return nil
}

// sendDelete sends body, and drops the answer, which for DeleteAll has no bound.
func (s scope) sendDelete(ctx context.Context, req *request, body Object) (err error) {
	if req.body, err = encode(body); err != nil {
		return err
	}
	return s.client.discard(ctx, req)
}

// deleted returns the result of a deletion, given the server's.
func (o options) deleted(err error) error {
	if o.mustExist {
		return err
	}
	return ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}
