// This program uses every family. It is built, but never run.
package main

import (
	"fmt"

	"service/internal/kube"
)

func main() {
	c, _ := kube.NewClient(nil)
	pods := kube.For[kube.Object](c, kube.Pods)
	cache := kube.NewCache(pods, nil)
	index := cache.Index(nil)
	fmt.Println([]any{
		pods.List, pods.Apply, pods.Watch, pods.Wait, kube.Connect, kube.ParseKubeconfig,
		pods.Update, pods.AddFinalizer, cache.Run, cache.Snapshot, index.Get, pods.Handle, pods.Reconcile, kube.NewQueue,
		c.Lead, c.RecordEvent, c.Resolve, c.Discover, kube.ParseManifest, c.ApplyManifest,
		pods.Logs, pods.Evict, pods.Exec, pods.Attach, pods.Dial,
	})
}
