// Peer does the benchmark's tasks with client-go: over protobuf, with no rate limit.
package main

import (
	"context"
	"os"

	"github.com/kube/kube/compare/internal/work"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

var widgetResource = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}

func running(p *corev1.Pod) int {
	return work.Running(p.Name, p.Spec.NodeName, string(p.Status.Phase), p.Status.PodIP)
}

func main() { work.Main(run) }

func run(task *work.Task) (seen int, held any) {
	ctx, config := context.Background(), work.Must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.QPS, config.DisableCompression, config.ContentType = -1, !task.Gzip, "application/vnd.kubernetes.protobuf"
	if task.Name == "list-json" {
		config.ContentType = "application/json"
	}
	if verb, custom, ok := task.Writes(); ok {
		return write(ctx, task, config, verb, custom), nil
	}
	client := work.Must(kubernetes.NewForConfig(config))
	pods := client.CoreV1().Pods(task.Namespace)
	switch task.Name {
	case "list", "list-json", "list-small":
		for seen < task.Count {
			list := work.Must(pods.List(ctx, metav1.ListOptions{}))
			for i := range list.Items {
				seen += running(&list.Items[i])
			}
		}
	case "list-metadata":
		pods := work.Must(metadata.NewForConfig(config)).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
		seen = len(work.Must(pods.Namespace(task.Namespace).List(ctx, metav1.ListOptions{})).Items)
	case "list-custom":
		seen = listWidgets(ctx, task, config)
	case "manifest-parse":
		seen = len(parseBundle())
	case "get":
		for range task.Count {
			seen += running(work.Must(pods.Get(ctx, work.PodName(0), metav1.GetOptions{})))
		}
	case "cache":
		return inform(ctx, task, client, nil)
	case "cache-stripped":
		return inform(ctx, task, client, strip)
	case "reads":
		seen = timeReads(ctx, task, client, nil)
	case "reads-stripped":
		seen = timeReads(ctx, task, client, strip)
	case "delay":
		seen = timeEvents(ctx, task, client)
	case "watch", "replay":
		events := work.Must(pods.Watch(ctx, metav1.ListOptions{ResourceVersion: os.Getenv("REPLAY_FROM")})).ResultChan()
		if task.Name == "watch" {
			task.Ready()
		}
		for range task.Count {
			seen += running((<-events).Object.(*corev1.Pod))
		}
	}
	return seen, nil
}

func listWidgets(ctx context.Context, task *work.Task, config *rest.Config) (seen int) {
	widgets := work.Must(dynamic.NewForConfig(config)).Resource(widgetResource)
	for _, w := range work.Must(widgets.Namespace(task.Namespace).List(ctx, metav1.ListOptions{})).Items {
		field := func(path ...string) string {
			value, _, err := unstructured.NestedString(w.Object, path...)
			return work.Must(value, err)
		}
		seen += work.Running(w.GetName(), field("spec", "nodeName"), field("status", "phase"), field("status", "podIP"))
	}
	return seen
}

// inform runs an informer until it has synced.
func inform(ctx context.Context, task *work.Task, client kubernetes.Interface, transform cache.TransformFunc) (seen int, store cache.Indexer) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(task.Namespace), informers.WithTransform(transform))
	informer := factory.Core().V1().Pods().Informer()
	factory.Start(ctx.Done())
	<-informer.HasSyncedChecker().Done() // without polling, which would add to the time
	task.Done()
	for _, p := range informer.GetStore().List() {
		seen += running(p.(*corev1.Pod))
	}
	return seen, informer.GetIndexer()
}

func timeEvents(ctx context.Context, task *work.Task, client kubernetes.Interface) (seen int) {
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(task.Namespace))
	informer := factory.Core().V1().Pods().Informer()
	var delays work.Delays
	done := make(chan struct{})
	work.Must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) {
		delays.Add(pod.(*corev1.Pod).Annotations)
		if len(delays) == task.Count {
			close(done)
		}
	}}))
	factory.Start(ctx.Done())
	<-informer.HasSyncedChecker().Done()
	task.Ready()
	<-done
	delays.Print()
	return len(delays)
}

// timeReads times reads with the copy that a caller needs before changing a pod,
// and without that copy.
func timeReads(ctx context.Context, task *work.Task, client kubernetes.Interface, transform cache.TransformFunc) (seen int) {
	seen, store := inform(ctx, task, client, transform)
	work.Check(store.AddIndexers(cache.Indexers{"group": func(p any) ([]string, error) { return []string{work.Group(p.(*corev1.Pod).Name)}, nil }}))
	lister := listers.NewPodLister(store)
	for suffix, take := range map[string]func(*corev1.Pod) *corev1.Pod{
		"-copy":   (*corev1.Pod).DeepCopy,
		"-shared": func(p *corev1.Pod) *corev1.Pod { return p },
	} {
		task.TimeReads("get"+suffix, 1, func(name string) int { return running(take(work.Must(lister.Pods(task.Namespace).Get(name)))) })
		task.TimeReads("index"+suffix, work.GroupSize, func(name string) (seen int) {
			for _, p := range work.Must(store.ByIndex("group", work.Group(name))) {
				seen += running(take(p.(*corev1.Pod)))
			}
			return seen
		})
	}
	return seen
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
