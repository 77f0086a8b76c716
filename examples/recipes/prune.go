package recipes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/kube/kube"
)

const manager = "my-installer" // each installation needs a name of its own

// Upgrade applies objects, and prunes the rest of previous, which is its last result.
// Keep the result even with an error, since it holds what the next call must prune.
func Upgrade(ctx context.Context, c *kube.Client, objects, previous []kube.Object) ([]kube.Object, error) {
	if len(objects) == 0 {
		return previous, errors.New("the release is empty, and would uninstall everything")
	}
	applied, err := c.ApplyManifest(ctx, manager, objects)
	var current []kube.Object
	kept := map[string]bool{}
	for i, obj := range applied {
		if obj != nil {
			current, kept[obj.Meta().UID] = append(current, obj), true
		} else if !isRefusal(err) {
			current = append(current, objects[i]) // it may be stored, though no response said so
		}
	}
	stale := slices.DeleteFunc(slices.Clone(previous), func(obj kube.Object) bool { return kept[obj.Meta().UID] })
	if err != nil {
		return append(stale, current...), err
	}
	// An APIService goes last, since the objects that it serves cannot be deleted without it.
	stale = append(slices.DeleteFunc(slices.Clone(stale), isNoAPIService), slices.DeleteFunc(stale, isAPIService)...)
	for _, obj := range slices.Backward(stale) {
		if err != nil && isAPIService(obj) {
			current = slices.Insert(current, 0, obj)
		} else if pruneErr := prune(ctx, c, obj, kept); pruneErr != nil {
			current = slices.Insert(current, 0, obj)
			err = errors.Join(err, fmt.Errorf("pruning %s %s: %w", obj.GetString("kind"), obj.Meta().Name, pruneErr))
		}
	}
	return current, err
}

func isAPIService(obj kube.Object) bool {
	return obj.GetString("apiVersion") == kube.APIServices.APIVersion()
}

func isNoAPIService(obj kube.Object) bool { return !isAPIService(obj) }

func isRefusal(err error) bool {
	var status *kube.StatusError
	return errors.As(err, &status) && status.Code < http.StatusInternalServerError
}

// prune finds the kind in any version, since objects outlive the version that they were written in.
func prune(ctx context.Context, c *kube.Client, old kube.Object, kept map[string]bool) error {
	group, _ := path.Split(old.GetString("apiVersion"))
	kind, err := c.Resolve(ctx, kube.Kind{Group: strings.TrimSuffix(group, "/"), Name: old.GetString("kind")})
	switch {
	case errors.Is(err, kube.ErrNotServed): // the object has gone with its CRD
		return nil
	case err != nil:
		return err
	case kind == kube.Namespaces, kind == kube.CustomResourceDefinitions:
		return nil // deleting one would delete all of its objects
	}
	r := kube.For[managed](c, kind)
	if namespace := old.Meta().Namespace; kind.Namespaced && namespace != "" {
		r = r.InNamespace(namespace)
	}
	for range 5 {
		err = deleteIfOurs(ctx, r, old.Meta(), kept)
		if !errors.Is(err, kube.ErrConflict) { // a conflict is a change since it was read
			break
		}
	}
	return err
}

type managed struct {
	Metadata struct {
		UID, ResourceVersion string
		ManagedFields        []kube.Object
	}
}

func deleteIfOurs(ctx context.Context, r kube.Resource[managed], old kube.ObjectMeta, kept map[string]bool) error {
	live, err := r.Get(ctx, old.Name)
	if errors.Is(err, kube.ErrNotFound) && !errors.Is(err, kube.ErrNotServed) {
		return nil
	}
	if err != nil {
		return err
	}
	meta := live.Metadata
	others := slices.DeleteFunc(slices.Clone(meta.ManagedFields), func(entry kube.Object) bool { return entry["manager"] == manager })
	ours := meta.UID == old.UID
	if old.UID == "" { // the response to its apply was lost
		ours = len(others) < len(meta.ManagedFields)
	}
	switch {
	case !ours, kept[meta.UID]:
		return nil
	case slices.ContainsFunc(others, isInstaller):
		// Give up our claim, so that the last installer to drop the object deletes it.
		release := kube.Object{"metadata": kube.Object{"resourceVersion": meta.ResourceVersion, "managedFields": others}}
		_, err = r.Patch(ctx, old.Name, kube.MergePatch(release))
		return err
	}
	return r.Delete(ctx, old.Name, kube.IfResourceVersion(meta.ResourceVersion))
}

// isInstaller reports whether an entry of managedFields is from someone who applies the object.
func isInstaller(entry kube.Object) bool {
	switch entry.GetString("manager") {
	case "kubectl-client-side-apply":
		return true
	case "clusterrole-aggregation-controller": // it applies the rules of an aggregated ClusterRole
		return false
	}
	return entry.GetString("operation") == "Apply" && entry.GetString("subresource") == ""
}
