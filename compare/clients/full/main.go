// Full lists pods with this library into the whole corev1.Pod.
package main

import (
	"context"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
	corev1 "k8s.io/api/core/v1"
)

func main() {
	work.Main(func(task *work.Task) (seen int, held any) {
		pods := kube.For[corev1.Pod](work.Must(kube.Connect()), kube.Pods).InNamespace(task.Namespace)
		for _, p := range work.Must(pods.List(context.Background())) {
			seen += work.Running(p.Name, p.Spec.NodeName, string(p.Status.Phase), p.Status.PodIP)
		}
		return seen, nil
	})
}
