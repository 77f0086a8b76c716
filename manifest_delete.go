package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// DeleteManifest deletes objects in the reverse of the order in which
// [Client.ApplyManifest] applies them. An object that is already gone is success,
// also if its kind is no longer served, or is misspelt. It takes [DryRun], [Propagation]
// and [GracePeriod]. Like [Resource.Delete], it does not wait for finalizers.
//
// Nothing is deleted unless every object has a name, an apiVersion and a kind. The
// first failure ends the call, with an error that names the object.
func (c *Client) DeleteManifest(ctx context.Context, objects []Object, opts ...Option) error {
	if _, err := gatherOptions("DeleteManifest", opts, "Propagation", "GracePeriod"); err != nil {
		return fmt.Errorf("kube: %w", err)
	}
	entries, err := newEntries(objects)
	if err != nil || len(entries) == 0 {
		return err
	}
	if entries, err = c.planDeletion(ctx, entries); err != nil {
		return err
	}
	for _, e := range slices.Backward(entries) {
		if err := c.deleteEntry(ctx, e, opts); err != nil {
			return e.wrap("deleting", err)
		}
	}
	return nil
}

// planDeletion returns the entries whose kinds are still served, in the order of applying.
func (c *Client) planDeletion(ctx context.Context, entries []*manifestEntry) (served []*manifestEntry, err error) {
	kinds, err := c.newKindFinder(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		kind, ok, err := kinds.find(ctx, e.kind)
		if err == nil && !ok {
			kind, ok, err = kinds.stillServed(e.kind)
		}
		if ok {
			served, err = append(served, e), e.setKind(c, kind)
		}
		if err != nil {
			return nil, e.wrap("checking", err)
		}
	}
	sortByStage(served)
	return served, nil
}

// stillServed looks for k in every version, because objects outlive the version that
// they were written in. It fails if a version of k's group could not be read.
func (d *discovery) stillServed(k Kind) (Kind, bool, error) {
	if other, ok := d.otherVersion(k); ok {
		return other, true, nil
	}
	return Kind{}, false, d.failures(func(failed Kind) bool { return failed.Group == k.Group })
}

// deleteEntry takes ErrNotServed for success only once discovery agrees. The kind's CRD
// may have gone a moment ago, but a proxy that has lost its cluster answers 404 as well.
func (c *Client) deleteEntry(ctx context.Context, e *manifestEntry, opts []Option) error {
	return c.retryBriefly(ctx, func() (done bool, err error) {
		refusal := e.resource.Delete(ctx, e.key.Name, opts...)
		if !errors.Is(refusal, ErrNotServed) {
			return true, refusal
		}
		d, err := c.discoverAll(ctx)
		if err != nil {
			return true, err
		}
		if _, ok, err := d.stillServed(e.kind); !ok {
			return true, err
		}
		return false, refusal
	})
}
