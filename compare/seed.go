package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/small"
	"github.com/kube/kube/compare/internal/work"
)

// A dataset is a namespace with copies of testdata/pod.json. They are pods, unless
// the name starts with "widgets": then they are custom resources with the same fields.
type dataset struct {
	name  string
	count int
}

func (d dataset) namespace() string { return fmt.Sprintf("%s-%d", d.name, d.count) }

func (d dataset) kind() kube.Kind {
	if strings.HasPrefix(d.name, "widgets") {
		return small.Widgets
	}
	return kube.Pods
}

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

func readObject(path string) (obj kube.Object) {
	work.Check(json.Unmarshal(work.Must(os.ReadFile(path)), &obj))
	return obj
}

// seedFor creates the datasets that the tasks need and the server lacks. A label
// on the namespace marks a dataset as complete.
func (s *server) seedFor(tasks []task) {
	ctx := context.Background()
	for _, t := range slices.DeleteFunc(slices.Clone(tasks), task.setsUp) {
		name, namespaces := t.data.namespace(), kube.For[kube.Object](s.client, kube.Namespaces)
		if work.Must(namespaces.WithName(name).Apply(ctx, "compare", kube.Object{})).Meta().Labels["seeded"] == "" {
			s.seed(ctx, t.data)
			work.Must(namespaces.Patch(ctx, name, kube.MergePatch(kube.Object{"metadata": kube.ObjectMeta{Labels: map[string]string{"seeded": "yes"}}})))
		}
	}
}

// seed has one manager create each pod and another give it its status, as in a cluster.
func (s *server) seed(ctx context.Context, data dataset) {
	log.Printf("seeding %s", data.namespace())
	kind, template := data.kind(), readObject("../testdata/pod.json")
	if kind == small.Widgets {
		s.installWidgets(ctx)
	}
	template["apiVersion"], template["kind"] = kind.APIVersion(), kind.Name
	pods := kube.For[kube.Object](s.client, kind).InNamespace(data.namespace())
	inParallel(data.count, func(i int) {
		pod, meta := maps.Clone(template), template.Meta()
		meta.Name = work.PodName(i)
		pod["metadata"] = meta
		delete(pod, "status")
		if _, err := pods.Create(ctx, pod); !errors.Is(err, kube.ErrAlreadyExists) { // from an interrupted run
			work.Check(err)
		}
		work.Must(pods.Subresource("status").Patch(ctx, meta.Name, kube.MergePatch(kube.Object{"status": template["status"]})))
	})
}

func (s *server) installWidgets(ctx context.Context) {
	crd := readObject("../testdata/widgets.json")
	crd["apiVersion"], crd["kind"] = kube.CustomResourceDefinitions.APIVersion(), kube.CustomResourceDefinitions.Name
	work.Must(s.client.ApplyManifest(ctx, "compare", []kube.Object{crd}))
}

// change makes n changes, spread over the objects of a dataset.
func (s *server) change(data dataset, n int) {
	inParallel(n, func(i int) { s.touch(data, i) })
}

// touch changes one object of a dataset, notes the time in it, and returns its new resourceVersion.
func (s *server) touch(data dataset, i int) string {
	now := map[string]string{work.SentAt: time.Now().Format(time.RFC3339Nano)}
	pods := kube.For[struct{ Metadata kube.ObjectMeta }](s.client, data.kind()).InNamespace(data.namespace())
	patch := kube.MergePatch(kube.Object{"metadata": kube.ObjectMeta{Annotations: now}})
	return work.Must(pods.Patch(context.Background(), work.PodName(i%data.count), patch)).Metadata.ResourceVersion
}
