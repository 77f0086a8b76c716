package recipes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/kube/kube"
)

type job struct {
	Metadata kube.ObjectMeta
	Spec     struct {
		Suspend     bool
		Parallelism int
	}
	Status struct {
		Conditions []kube.Condition
		Succeeded  int
	}
}

type jobPod struct {
	Metadata kube.ObjectMeta
	Status   struct{ ContainerStatuses []struct{ RestartCount int } }
}

// RunJob creates a Job, copies the logs of its pods to out, and returns nil if the Job
// completes and no log is known to be incomplete. See Logs for the cuts that it can detect.
func RunJob(ctx context.Context, c *kube.Client, manifest kube.Object, out io.Writer) error {
	return runJob(ctx, c, manifest, out, time.Minute)
}

// runJob waits at most limit for a suspended Job to resume, and for the logs once the Job has ended.
func runJob(ctx context.Context, c *kube.Client, manifest kube.Object, out io.Writer, limit time.Duration) error {
	created, err := kube.For[kube.Object](c, kube.Jobs).Create(ctx, manifest)
	if err != nil {
		return err
	}
	logCtx, stopLogs := context.WithCancelCause(ctx)
	defer stopLogs(nil)
	running, stopRunning := context.WithCancel(logCtx)
	copied := make(chan error, 1)
	seen := map[string]bool{} // the UIDs of the pods that copyLogs has found
	go func() { copied <- copyLogs(logCtx, running, c, created, seen, out) }()

	succeeded, exited, err := waitForJob(ctx, c, created.Meta(), limit)
	stopRunning()
	if !exited { // a pod may keep running, and its log open
		stopLogs(nil)
	}
	// The log of a pod on a lost node never ends.
	overdue := time.AfterFunc(limit, func() { stopLogs(fmt.Errorf("still open after %v", limit)) })
	defer overdue.Stop()
	logErr := <-copied
	switch name := created.Meta().Name; {
	case err != nil:
		return fmt.Errorf("job %s: %w", name, err)
	case logErr != nil:
		return fmt.Errorf("job %s completed, but its log is incomplete: %w", name, logErr)
	case len(seen) < succeeded:
		return fmt.Errorf("job %s completed, but its log is incomplete: a pod was deleted before its log was read", name)
	}
	return nil
}

// waitForJob returns the Job's result, with the number of pods that succeeded if it has completed.
// It also reports whether the Job ended because its containers exited.
func waitForJob(ctx context.Context, c *kube.Client, created kube.ObjectMeta, limit time.Duration) (succeeded int, exited bool, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	suspension := time.AfterFunc(limit, func() { cancel(fmt.Errorf("suspended for more than %v", limit)) })
	suspension.Stop()
	defer suspension.Stop()
	wasSuspended := false

	// A watch from the creation on sees the result even if a TTL deletes the Job at once.
	jobs := kube.For[job](c, kube.Jobs).InNamespace(created.Namespace).WithName(created.Name)
	for event, err := range jobs.Watch(ctx, &kube.WatchOptions{ResourceVersion: created.ResourceVersion}) {
		if err != nil {
			return 0, false, err
		}
		j := event.Object
		for _, condition := range j.Status.Conditions {
			switch condition.Type + "=" + condition.Status {
			case "Complete=True", "SuccessCriteriaMet=True": // Complete waits for every pod to stop
				return j.Status.Succeeded, true, nil
			case "Failed=True", "FailureTarget=True": // and so does Failed
				return 0, condition.Reason != "DeadlineExceeded", fmt.Errorf("failed: %s: %s", condition.Reason, condition.Message)
			}
		}
		suspended := j.Spec.Suspend || j.Spec.Parallelism == 0
		switch {
		case event.Type == kube.Deleted, !j.Metadata.DeletionTimestamp.IsZero():
			return 0, false, errors.New("deleted before it finished")
		case !suspended:
			suspension.Stop()
		case !wasSuspended:
			suspension.Reset(limit)
		}
		wasSuspended = suspended
	}
	return 0, false, context.Cause(ctx)
}

// podsOf selects the pods of a Job that have started.
func podsOf(c *kube.Client, created kube.Object) kube.Resource[jobPod] {
	meta := created.Meta()
	pods := kube.For[jobPod](c, kube.Pods).InNamespace(meta.Namespace).WithoutField("status.phase", "Pending")
	if !created.GetBool("spec", "manualSelector") {
		return pods.WithLabel("batch.kubernetes.io/controller-uid", meta.UID)
	}
	return pods.Where(func(p jobPod) bool {
		return slices.ContainsFunc(p.Metadata.OwnerReferences, func(owner kube.OwnerReference) bool { return owner.UID == meta.UID })
	})
}

// copyLogs copies one pod's log after another. It waits for more pods until the context running ends.
func copyLogs(ctx, running context.Context, c *kube.Client, created kube.Object, seen map[string]bool, out io.Writer) error {
	var errs []error
	pods := podsOf(c, created)
	copyOnce := func(pod jobPod) {
		if !seen[pod.Metadata.UID] {
			seen[pod.Metadata.UID] = true
			errs = append(errs, copyLog(ctx, c, pod.Metadata, out))
		}
	}
	for event, err := range pods.Watch(running, nil) {
		if err == nil {
			copyOnce(event.Object)
		} else if running.Err() == nil {
			errs = append(errs, err)
		}
	}
	last, err := pods.List(ctx) // the Job may have ended before the watch showed its pod
	for _, pod := range last {
		copyOnce(pod)
		if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].RestartCount > 0 {
			errs = append(errs, fmt.Errorf("pod %s restarted, and only one run's log was copied; set restartPolicy to Never", pod.Metadata.Name))
		}
	}
	return errors.Join(append(errs, err)...)
}

func copyLog(ctx context.Context, c *kube.Client, pod kube.ObjectMeta, out io.Writer) error {
	log, err := kube.For[jobPod](c, kube.Pods).InNamespace(pod.Namespace).Logs(ctx, pod.Name, &kube.LogOptions{Follow: true})
	if err != nil {
		return err
	}
	_, err = io.Copy(out, log)
	return errors.Join(err, log.Close())
}
