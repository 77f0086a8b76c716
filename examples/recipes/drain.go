package recipes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/kube/kube"
)

// Drain cordons a node, evicts its pods, and returns nil once they are gone. It spares
// mirror pods and the pods of DaemonSets, which would come back at once.
func Drain(ctx context.Context, c *kube.Client, node string) error {
	cordon := kube.MergePatch(kube.Object{"spec": kube.Object{"unschedulable": true}})
	if _, err := kube.For[kube.Object](c, kube.Nodes).Patch(ctx, node, cordon); err != nil {
		return err
	}
	type Pod struct{ Metadata kube.ObjectMeta }
	pods, err := kube.For[Pod](c, kube.Pods).AllNamespaces().WithField("spec.nodeName", node).List(ctx)
	if err != nil {
		return err
	}
	errs := make([]error, len(pods))
	var evictions sync.WaitGroup
	for i, pod := range pods {
		if !staysOnNode(pod.Metadata) {
			evictions.Go(func() { errs[i] = evictWhenAllowed(ctx, c, pod.Metadata) })
		}
	}
	evictions.Wait()
	return errors.Join(errs...)
}

func staysOnNode(pod kube.ObjectMeta) bool {
	_, mirror := pod.Annotations["kubernetes.io/config.mirror"]
	return mirror || slices.ContainsFunc(pod.OwnerReferences, func(owner kube.OwnerReference) bool {
		return owner.Controller && owner.Kind == "DaemonSet"
	})
}

// evictWhenAllowed calls EvictAndWait until no disruption budget refuses the eviction.
func evictWhenAllowed(ctx context.Context, c *kube.Client, pod kube.ObjectMeta) error {
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := EvictAndWait(ctx, c, pod)
		if errors.Is(err, kube.ErrDisruptionBudget) || errors.Is(err, kube.ErrConflict) { // evictions can race to update a budget
			select {
			case <-time.After(pause):
				continue
			case <-ctx.Done():
				err = errors.Join(context.Cause(ctx), err)
			}
		}
		if err != nil {
			return fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		return nil
	}
}
