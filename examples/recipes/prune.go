package recipes

import (
	"context"
	"errors"
	"slices"

	"github.com/kube/kube"
)

// Upgrade applies objects, and deletes the rest of previous, its last successful result.
func Upgrade(ctx context.Context, c *kube.Client, objects, previous []kube.Object) ([]kube.Object, error) {
	applied, err := c.ApplyManifest(ctx, "my-installer", objects)
	if err != nil {
		return nil, err
	}
	kept := map[string]bool{}
	for _, obj := range applied {
		kept[obj.Meta().UID] = true
	}
	for _, obj := range slices.Backward(previous) {
		meta := obj.Meta()
		if kept[meta.UID] {
			continue
		}
		r, err := c.ResourceFor(ctx, obj)
		if err == nil {
			err = r.Delete(ctx, meta.Name, kube.IfUID(meta.UID))
		}
		// A conflict means that the name now belongs to another object.
		if err != nil && !errors.Is(err, kube.ErrConflict) && !errors.Is(err, kube.ErrNotServed) {
			return nil, err
		}
	}
	return applied, nil
}
