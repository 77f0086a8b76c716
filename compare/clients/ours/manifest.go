package main

import (
	"context"
	"os"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
)

// manifest parses the bundle, and applies it if the task says so.
func manifest(ctx context.Context, task *work.Task) (seen int) {
	objects := work.Must(kube.ParseManifest(work.Must(os.ReadFile(os.Getenv("BUNDLE")))))
	if task.Name == "manifest-apply" {
		objects = work.Must(work.Must(kube.Connect()).ApplyManifest(ctx, work.Manager, objects))
	}
	return len(objects)
}
