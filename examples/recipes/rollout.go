package recipes

import (
	"context"
	"errors"
	"fmt"

	"github.com/kube/kube"
)

type deployment struct {
	Metadata kube.ObjectMeta
	Spec     struct{ Replicas int }
	Status   struct {
		ObservedGeneration                           int64
		Replicas, UpdatedReplicas, AvailableReplicas int
		Conditions                                   []kube.Condition
	}
}

// WaitForRollout returns nil once all of a Deployment's pods are current and available.
func WaitForRollout(ctx context.Context, c *kube.Client, name string) error {
	var stuck error
	d, err := kube.For[deployment](c, kube.Deployments).Wait(ctx, name, func(d deployment) bool {
		s, want := d.Status, d.Spec.Replicas
		progress, _ := kube.FindCondition(s.Conditions, "Progressing")
		switch {
		case !d.Metadata.DeletionTimestamp.IsZero():
			stuck = errors.New("the Deployment is being deleted")
		case s.ObservedGeneration < d.Metadata.Generation:
			return false // the status describes an earlier spec
		case progress.Reason == "ProgressDeadlineExceeded":
			stuck = errors.New(progress.Message)
		}
		complete := s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas == want
		return complete || stuck != nil
	})
	if err := errors.Join(err, stuck); err != nil {
		return fmt.Errorf("%d of %d pods are available: %w", d.Status.AvailableReplicas, d.Spec.Replicas, err)
	}
	return nil
}
