package recipes

import (
	"context"
	"errors"

	"github.com/kube/kube"
)

// EvictAndWait returns nil once that pod is gone, even if a successor has its name.
func EvictAndWait(ctx context.Context, c *kube.Client, pod kube.ObjectMeta) error {
	type Pod struct{ Metadata kube.ObjectMeta }
	pods := kube.For[Pod](c, kube.Pods).InNamespace(pod.Namespace)
	err := pods.Evict(ctx, pod.Name, kube.IfUID(pod.UID))
	if err != nil && !errors.Is(err, kube.ErrConflict) { // a conflict is the successor
		return err
	}
	return pods.Where(func(p Pod) bool { return p.Metadata.UID == pod.UID }).WaitGone(ctx, pod.Name)
}
