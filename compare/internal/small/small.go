// Package small has what the programs that use this library with a small struct share.
package small

import (
	"context"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
)

// Widgets is the custom resource of testdata/widgets.json.
var Widgets = kube.Kind{Group: "example.com", Version: "v1", Name: "Widget", Plural: "widgets", Namespaced: true}

// Pod declares the fields that the benchmark reads.
type Pod struct {
	Metadata kube.ObjectMeta
	Spec     struct{ NodeName string }
	Status   struct{ Phase, PodIP string }
}

// Running counts the pods whose fields were decoded.
func Running(pods ...Pod) (seen int) {
	for _, p := range pods {
		seen += work.Running(p.Metadata.Name, p.Spec.NodeName, p.Status.Phase, p.Status.PodIP)
	}
	return seen
}

// Connect returns the task's objects, which are pods or have a pod's fields.
func Connect(task *work.Task, kind kube.Kind) kube.Resource[Pod] {
	config := work.Must(kube.LoadConfig())
	config.DisableCompression = !task.Gzip
	return kube.For[Pod](work.Must(kube.NewClient(config)), kind).InNamespace(task.Namespace)
}

// Sync returns a running cache that has synced.
func Sync(ctx context.Context, pods kube.Resource[Pod]) *kube.Cache[Pod] {
	cache := kube.NewCache(pods, nil)
	go func() { work.Check(cache.Run(ctx)) }()
	work.Check(cache.WaitSynced(ctx))
	return cache
}
