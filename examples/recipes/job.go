package recipes

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/kube/kube"
)

type job struct {
	Status struct{ Succeeded, Failed int }
}

// RunJob creates a Job, copies its pod's log to out, and returns nil if the pod succeeds.
func RunJob(ctx context.Context, c *kube.Client, manifest kube.Object, out io.Writer) error {
	created, err := kube.For[kube.Object](c, kube.Jobs).Create(ctx, manifest)
	if err != nil {
		return err
	}
	meta := created.Meta()
	pods := kube.For[struct{}](c, kube.Pods)
	started := pods.WithLabel("batch.kubernetes.io/controller-uid", meta.UID).WithoutField("status.phase", "Pending")
	var pod string
	for event, err := range started.Watch(ctx, nil) {
		if err != nil {
			return err
		}
		if event.Type == kube.Added {
			pod = event.Key.Name
			break
		}
	}
	log, err := pods.Logs(ctx, pod, &kube.LogOptions{Follow: true})
	if err != nil {
		return err
	}
	_, err = io.Copy(out, log)
	if err := errors.Join(err, log.Close()); err != nil {
		return err
	}
	j, err := kube.For[job](c, kube.Jobs).Wait(ctx, meta.Name, func(j job) bool { return j.Status.Succeeded+j.Status.Failed > 0 })
	if err == nil && j.Status.Failed > 0 {
		return fmt.Errorf("job %s failed", meta.Name)
	}
	return err
}
