package main

import (
	"context"
	"log"

	"github.com/kube/kube/compare/internal/work"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

// write does the tasks that write, one request after another.
func write(ctx context.Context, task *work.Task, config *rest.Config, verb string, custom bool) (seen int) {
	config.WrapTransport = task.CountRequests
	if custom {
		return writeWidgets(ctx, task, work.Must(dynamic.NewForConfig(config)).Resource(widgetResource).Namespace(task.Namespace), verb)
	}
	pods := work.Must(kubernetes.NewForConfig(config)).CoreV1().Pods(task.Namespace)
	switch verb {
	case "update":
		return task.WriteInTurns(func(stamp string) map[string]string {
			var pod *corev1.Pod
			work.Check(retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
				pod = work.Must(pods.Get(ctx, work.PodName(0), metav1.GetOptions{}))
				pod.Annotations[work.Stamp] = stamp
				pod, err = pods.Update(ctx, pod, metav1.UpdateOptions{})
				return err
			}))
			return pod.Annotations
		})
	case "apply":
		desired := work.Desired[*applycorev1.PodApplyConfiguration]().WithAPIVersion("v1").WithKind("Pod").WithName(work.Applied)
		return task.WriteInTurns(func(stamp string) map[string]string {
			desired.Annotations[work.Stamp] = stamp
			return work.Must(pods.Apply(ctx, desired, metav1.ApplyOptions{FieldManager: work.Manager})).Annotations
		})
	case "create":
		desired := work.Desired[*corev1.Pod]()
		return task.WriteInTurns(func(stamp string) map[string]string {
			desired.Name, desired.Annotations[work.Stamp] = stamp, stamp
			return work.Must(pods.Create(ctx, desired, metav1.CreateOptions{})).Annotations
		})
	}
	log.Fatalf("unknown verb %q", verb)
	return 0
}

func writeWidgets(ctx context.Context, task *work.Task, widgets dynamic.ResourceInterface, verb string) (seen int) {
	desired := &unstructured.Unstructured{Object: work.Desired[map[string]any]()}
	desired.SetGroupVersionKind(widgetResource.GroupVersion().WithKind("Widget"))
	stamped := func(widget *unstructured.Unstructured, stamp string) *unstructured.Unstructured {
		work.Check(unstructured.SetNestedField(widget.Object, stamp, "metadata", "annotations", work.Stamp))
		return widget
	}
	switch verb {
	case "update":
		return task.WriteInTurns(func(stamp string) map[string]string {
			var widget *unstructured.Unstructured
			work.Check(retry.RetryOnConflict(retry.DefaultRetry, func() (err error) {
				widget = work.Must(widgets.Get(ctx, work.PodName(0), metav1.GetOptions{}))
				widget, err = widgets.Update(ctx, stamped(widget, stamp), metav1.UpdateOptions{})
				return err
			}))
			return widget.GetAnnotations()
		})
	case "apply":
		desired.SetName(work.Applied)
		return task.WriteInTurns(func(stamp string) map[string]string {
			return work.Must(widgets.Apply(ctx, work.Applied, stamped(desired, stamp), metav1.ApplyOptions{FieldManager: work.Manager})).GetAnnotations()
		})
	case "create":
		return task.WriteInTurns(func(stamp string) map[string]string {
			desired.SetName(stamp)
			return work.Must(widgets.Create(ctx, stamped(desired, stamp), metav1.CreateOptions{})).GetAnnotations()
		})
	}
	log.Fatalf("unknown verb %q", verb)
	return 0
}
