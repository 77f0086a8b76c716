// Ours does the benchmark's jobs with this library and a small struct.
package main

import (
	"context"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
)

type pod struct {
	Metadata kube.ObjectMeta
	Spec     struct{ NodeName string }
	Status   struct{ Phase, PodIP string }
}

func (p pod) running() int {
	return work.Running(p.Metadata.Name, p.Spec.NodeName, p.Status.Phase, p.Status.PodIP)
}

func main() { work.Main(run) }

func run(job work.Job) (seen int, held any) {
	ctx, config := context.Background(), work.Must(kube.LoadConfig())
	config.DisableCompression = !job.Gzip
	pods := kube.For[pod](work.Must(kube.NewClient(config)), kube.Pods).InNamespace(job.Namespace)
	switch job.Name {
	case "list":
		for _, p := range work.Must(pods.List(ctx)) {
			seen += p.running()
		}
	case "all":
		for p, err := range pods.All(ctx) {
			seen += work.Must(p, err).running()
		}
	case "get":
		for range job.Count {
			seen += work.Must(pods.Get(ctx, "web-0")).running()
		}
	case "cache":
		cache := kube.NewCache(pods, nil)
		go func() { work.Check(cache.Run(ctx)) }()
		work.Check(cache.WaitSynced(ctx))
		all, _ := cache.Snapshot()
		for _, p := range all {
			seen += p.running()
		}
		held = cache
	case "watch":
		seen = watch(ctx, pods, job.Count)
	}
	return seen, held
}

func watch(ctx context.Context, pods kube.Resource[pod], count int) (seen int) {
	for event, err := range pods.Watch(ctx, &kube.WatchOptions{SendSynced: true}) {
		if work.Check(err); event.Type == kube.Synced {
			work.Ready()
		} else if event.Type == kube.Modified {
			seen += event.Object.running()
		}
		if seen == count {
			break
		}
	}
	return seen
}
