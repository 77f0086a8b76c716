package kubetest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/kube/kube"
)

// Apply applies manifests with [kube.Client.ApplyManifest], so CRDs are served when
// it returns, and objects without a namespace go into the client's. A path is a
// file, or a folder whose .yaml, .yml and .json files are read. As with kubectl
// apply -f, its subfolders are not. A path without any object fails the test.
//
// The objects stay until the server stops. Several tests may apply the same ones.
func Apply(t testing.TB, c *kube.Client, paths ...string) {
	t.Helper()
	if len(paths) == 0 {
		t.Fatal("kubetest: Apply needs a file or a folder")
	}
	var all []kube.Object
	for _, path := range paths {
		objects, err := readManifests(path)
		check(t, err)
		if len(objects) == 0 {
			t.Fatalf("kubetest: %s holds no objects", path)
		}
		all = append(all, objects...)
	}
	_, err := c.ApplyManifest(t.Context(), manager, all, kube.Force())
	check(t, err)
	for _, obj := range all {
		if obj.GetString("apiVersion") == kube.CustomResourceDefinitions.APIVersion() {
			waitOutStaleSchemas(t, c, obj)
		}
	}
}

func readManifests(path string) (all []kube.Object, err error) {
	files, err := manifestFiles(path)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		objects, err := kube.ParseManifest(data)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		all = append(all, objects...)
	}
	return all, nil
}

// manifestFiles returns the manifests in a folder, sorted by name, or else path itself.
func manifestFiles(path string) (files []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(entry.Name())) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, err
}
