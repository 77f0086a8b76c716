package main

import (
	"context"
	"encoding/json"
	"log"
	"maps"
	"os"
	"strconv"
	"sync"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
)

func inParallel(n int, do func(i int)) {
	const workers = 4
	var all sync.WaitGroup
	for first := range workers {
		all.Go(func() {
			for i := first; i < n; i += workers {
				do(i)
			}
		})
	}
	all.Wait()
}

// seed has one manager create each pod and another give it its status, as in a cluster.
func (b *bench) seed(namespace string, count int) {
	log.Printf("creating %d pods", count)
	ctx := context.Background()
	var template kube.Object
	work.Check(json.Unmarshal(work.Must(os.ReadFile("../testdata/pod.json")), &template))
	work.Must(kube.For[kube.Object](b.client, kube.Namespaces).WithName(namespace).Create(ctx, kube.Object{}))
	pods := kube.For[kube.Object](b.client, kube.Pods).InNamespace(namespace)
	inParallel(count, func(i int) {
		pod, meta := maps.Clone(template), template.Meta()
		meta.Name = "web-" + strconv.Itoa(i)
		pod["metadata"] = meta
		work.Must(pods.Create(ctx, pod))
		work.Must(pods.Subresource("status").Patch(ctx, meta.Name, kube.MergePatch(kube.Object{"status": template["status"]})))
	})
}

// churn makes changes to the first 100 pods.
func (b *bench) churn(namespace string, changes int) {
	log.Printf("making %d changes", changes)
	pods := kube.For[struct{}](b.client, kube.Pods).InNamespace(namespace)
	inParallel(changes, func(i int) {
		patch := kube.MergePatch(kube.Object{"metadata": kube.ObjectMeta{Annotations: map[string]string{"change": strconv.Itoa(i)}}})
		work.Must(pods.Patch(context.Background(), "web-"+strconv.Itoa(i%100), patch))
	})
}
