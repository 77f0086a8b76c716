// This program lists, applies and keeps a cache. It is built, but never run.
package main

import (
	"context"

	"service/internal/kube"
)

func main() {
	ctx := context.Background()
	c, _ := kube.NewClient(nil)
	pods := kube.For[kube.Object](c, kube.Pods)
	pods.List(ctx)
	pods.Apply(ctx, "service", nil)
	cache := kube.NewCache(pods, nil)
	go cache.Run(ctx)
	cache.WaitSynced(ctx)
	cache.Snapshot()
	cache.Get(kube.Key{})
}
