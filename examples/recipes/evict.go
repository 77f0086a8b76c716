package recipes

import (
	"context"
	"errors"

	"github.com/kube/kube"
)

// EvictAndWait returns nil once the pod with that UID is gone, even if a successor has its name.
func EvictAndWait(ctx context.Context, c *kube.Client, pod kube.ObjectMeta) error {
	type Pod struct{ Metadata kube.ObjectMeta }
	pods := kube.For[Pod](c, kube.Pods).InNamespace(pod.Namespace)
	same := pods.Where(func(p Pod) bool { return p.Metadata.UID == pod.UID })
	err := pods.Evict(ctx, pod.Name, kube.IfUID(pod.UID))
	if errors.Is(err, kube.ErrConflict) || errors.Is(err, kube.ErrDisruptionBudget) {
		if _, getErr := same.Get(ctx, pod.Name); errors.Is(getErr, kube.ErrNotFound) {
			err = nil // the refusal was about the successor
		}
	}
	var refusal *kube.StatusError
	if errors.As(err, &refusal) && len(refusal.Causes) > 0 && refusal.Causes[0].Reason == "NamespaceTerminating" {
		err = nil // the pod will be deleted with its namespace
	}
	if err != nil {
		return err
	}
	return same.WaitGone(ctx, pod.Name)
}
