// Ours does the tasks that listcache does not, with this library and a small struct.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/small"
	"github.com/kube/kube/compare/internal/work"
)

func main() { work.Main(run) }

func run(task *work.Task) (seen int, held any) {
	ctx, kind := context.Background(), kube.Pods
	if verb, custom, ok := task.Writes(); ok {
		return write(ctx, task, verb, custom), nil
	}
	if task.Name == "list-custom" {
		kind = small.Widgets
	}
	pods := small.Connect(task, kind)
	switch task.Name {
	case "list-custom":
		seen = small.Running(work.Must(pods.List(ctx))...)
	case "list-small":
		for seen < task.Count {
			seen += small.Running(work.Must(pods.List(ctx))...)
		}
	case "list-metadata":
		seen = len(work.Must(kube.As[struct{ Metadata kube.ObjectMeta }](pods).List(ctx)))
	case "manifest-parse", "manifest-apply":
		seen = manifest(ctx, task)
	case "all":
		for p, err := range pods.All(ctx) {
			seen += small.Running(work.Must(p, err))
		}
	case "get":
		for range task.Count {
			seen += small.Running(work.Must(pods.Get(ctx, work.PodName(0))))
		}
	case "reads":
		seen = timeReads(task, small.Sync(ctx, pods))
	case "watch":
		seen = watch(ctx, task, pods, &kube.WatchOptions{SendSynced: true})
	case "replay":
		seen = watch(ctx, task, pods, &kube.WatchOptions{ResourceVersion: os.Getenv("REPLAY_FROM")})
	case "delay":
		seen = timeEvents(ctx, task, pods)
	}
	return seen, nil
}

func timeReads(task *work.Task, cache *kube.Cache[small.Pod]) (seen int) {
	byGroup := cache.Index(func(p small.Pod) []string { return []string{work.Group(p.Metadata.Name)} })
	task.TimeReads("get-copy", 1, func(name string) int {
		p, _ := cache.Get(kube.Key{Namespace: task.Namespace, Name: name})
		return small.Running(p)
	})
	task.TimeReads("index-copy", work.GroupSize, func(name string) int { return small.Running(byGroup.Get(work.Group(name))...) })
	return cache.Len()
}

func watch(ctx context.Context, task *work.Task, pods kube.Resource[small.Pod], opts *kube.WatchOptions) (seen int) {
	for event, err := range pods.Watch(ctx, opts) {
		if work.Check(err); event.Type == kube.Synced {
			task.Ready()
		} else if event.Type == kube.Modified {
			seen += small.Running(event.Object)
		}
		if seen == task.Count {
			break
		}
	}
	return seen
}

// timeEvents checks for missed changes every ten seconds, rather than every ten minutes.
func timeEvents(ctx context.Context, task *work.Task, pods kube.Resource[small.Pod]) (seen int) {
	var delays work.Delays
	checks := 0
	opts := &kube.WatchOptions{SendSynced: true, Relist: 10 * time.Second, OnError: work.Check, OnReport: func(r kube.WatchReport) {
		if r.Type == kube.WatchRelisted {
			checks++
		}
	}}
	for event, err := range pods.Watch(ctx, opts) {
		work.Check(err)
		switch event.Type {
		case kube.Synced:
			task.Ready()
		case kube.Modified:
			delays.Add(event.Object.Metadata.Annotations)
		}
		if len(delays) == task.Count {
			break
		}
	}
	delays.Print()
	fmt.Println("checks", checks)
	return len(delays)
}
