package kube

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
)

// Delete starts the deletion of an object. Finalizers or a grace period may keep the
// object for a while; [Resource.WaitGone] waits for that. A missing object is
// success, unless with [MustExist], but a kind that is not served is [ErrNotServed].
//
// Without [Propagation], an "orphan" or "foregroundDeletion" finalizer on the object
// decides what happens to its dependents. If it has neither, they are deleted in the
// background. For a Job or a ReplicationController, Delete reads the object to tell
// which applies, and assumes the latter if it has no permission to.
func (r Resource[T]) Delete(ctx context.Context, name string, opts ...Option) error {
	o, err := r.options("Delete", opts, "IfUID", "MustExist", "Propagation", "GracePeriod")
	if err := cmp.Or(err, r.checkNoSubresource("Delete")); err != nil {
		return err
	}
	req, err := r.requestFor(http.MethodDelete, name)
	if err != nil {
		return err
	}
	if o.policy == "" && orphansByDefault(r.kind) {
		var found finalized
		err := r.client.callJSON(ctx, &request{method: http.MethodGet, path: req.path, ref: req.ref}, &found)
		if err != nil && !errors.Is(err, ErrForbidden) && !isMissing(err) {
			return err
		}
		o.policy = found.policy()
	}
	return o.deleted(r.sendDelete(ctx, req, o.deletion()))
}

// DeleteAll deletes the objects in one namespace that the selectors or the name
// select. It refuses to run without any, and with filters that the server cannot apply.
// It treats dependents as [Resource.Delete] does, for which it lists Jobs and
// ReplicationControllers first.
func (r Resource[T]) DeleteAll(ctx context.Context, opts ...Option) error {
	o, err := r.options("DeleteAll", opts, "Propagation", "GracePeriod")
	_, namespaceErr := r.oneNamespace("")
	switch err := cmp.Or(namespaceErr, err, r.checkNoSubresource("DeleteAll")); {
	case err != nil:
		return err
	case r.filtersInClient():
		return r.errorf("DeleteAll would ignore filters that run in the client; List, then Delete each")
	case len(r.selectors()) == 0:
		return r.errorf("DeleteAll needs a selector")
	case o.policy == "" && orphansByDefault(r.kind):
		return deleteByFinalizers(ctx, As[finalized](r), o)
	}
	return r.deleteCollection(ctx, o)
}

func (s scope) deleteCollection(ctx context.Context, o options) error {
	req, err := s.request(http.MethodDelete, Key{Namespace: s.listNamespaces()[0]})
	if err != nil {
		return err
	}
	req.query = s.selectors()
	return s.sendDelete(ctx, req, o.deletion())
}

// deleteByFinalizers deletes a collection with the policy that each object needs.
func deleteByFinalizers(ctx context.Context, r Resource[finalized], o options) error {
	found, err := r.List(ctx)
	if err != nil && !errors.Is(err, ErrForbidden) {
		return err
	}
	if !slices.ContainsFunc(found, func(obj finalized) bool { return obj.policy() != Background }) {
		o.policy = Background
		return r.deleteCollection(ctx, o)
	}
	for _, obj := range found { // still as collections, which need no other permission
		o.policy = obj.policy()
		if err := r.WithName(obj.Metadata.Name).deleteCollection(ctx, o); err != nil {
			return err
		}
	}
	return nil
}

// orphansByDefault reports whether the server orphans the kind's dependents if a
// deletion names no policy. A deletion that names one removes the other policies' finalizers.
func orphansByDefault(k Kind) bool { return k.is(Jobs) || k.is(ReplicationControllers) }

type finalized struct {
	Metadata struct {
		Name       string
		Finalizers []string
	}
}

func (f finalized) policy() PropagationPolicy {
	switch {
	case slices.Contains(f.Metadata.Finalizers, "orphan"):
		return Orphan
	case slices.Contains(f.Metadata.Finalizers, "foregroundDeletion"):
		return Foreground
	}
	return Background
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
