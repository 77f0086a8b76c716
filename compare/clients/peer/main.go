// Peer does the benchmark's jobs with client-go: over protobuf, with no rate limit.
package main

import (
	"context"
	"os"

	"github.com/kube/kube/compare/internal/work"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

func running(p *corev1.Pod) int {
	return work.Running(p.Name, p.Spec.NodeName, string(p.Status.Phase), p.Status.PodIP)
}

func main() { work.Main(run) }

func run(job work.Job) (seen int, held any) {
	ctx, config := context.Background(), work.Must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.QPS, config.DisableCompression, config.ContentType = -1, !job.Gzip, "application/vnd.kubernetes.protobuf"
	if job.Name == "list-json" {
		config.ContentType = "application/json"
	}
	client := work.Must(kubernetes.NewForConfig(config))
	pods := client.CoreV1().Pods(job.Namespace)
	switch job.Name {
	case "list", "list-json":
		list := work.Must(pods.List(ctx, metav1.ListOptions{}))
		for i := range list.Items {
			seen += running(&list.Items[i])
		}
	case "get":
		for range job.Count {
			seen += running(work.Must(pods.Get(ctx, "web-0", metav1.GetOptions{})))
		}
	case "cache":
		return inform(ctx, client, job.Namespace, nil)
	case "cache-stripped":
		return inform(ctx, client, job.Namespace, strip)
	case "watch":
		version := work.Must(pods.List(ctx, metav1.ListOptions{Limit: 1})).ResourceVersion
		events := work.Must(pods.Watch(ctx, metav1.ListOptions{ResourceVersion: version})).ResultChan()
		work.Ready()
		for range job.Count {
			seen += running((<-events).Object.(*corev1.Pod))
		}
	}
	return seen, nil
}

func inform(ctx context.Context, client kubernetes.Interface, namespace string, transform cache.TransformFunc) (seen int, held any) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace), informers.WithTransform(transform))
	store := factory.Core().V1().Pods().Informer().GetStore()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	for _, p := range store.List() {
		seen += running(p.(*corev1.Pod))
	}
	return seen, store
}

// strip keeps the fields that our struct declares.
func strip(obj any) (any, error) {
	if p, ok := obj.(*corev1.Pod); ok {
		small := &corev1.Pod{ObjectMeta: p.ObjectMeta}
		small.ManagedFields, small.Spec.NodeName, small.Status.Phase, small.Status.PodIP = nil, p.Spec.NodeName, p.Status.Phase, p.Status.PodIP
		return small, nil
	}
	return obj, nil
}
