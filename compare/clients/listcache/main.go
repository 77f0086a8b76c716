// Listcache lists or caches pods with this library and a small struct. It does
// nothing else, because its size is compared with that of the bare program.
package main

import (
	"context"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/small"
	"github.com/kube/kube/compare/internal/work"
)

func main() { work.Main(run) }

func run(task *work.Task) (seen int, held any) {
	ctx, pods := context.Background(), small.Connect(task, kube.Pods)
	if task.Name == "list" {
		return small.Running(work.Must(pods.List(ctx))...), nil
	}
	cache := small.Sync(ctx, pods)
	task.Done()
	all, _ := cache.Snapshot()
	return small.Running(all...), cache
}
