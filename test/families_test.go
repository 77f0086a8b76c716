package kube_test

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// familyNeeds has the prefix of each family's files, and the families that it needs.
var familyNeeds = map[string][]string{
	"yaml":       nil,
	"kubeconfig": {"yaml"},
	"update":     nil,
	"cache":      nil,
	"controller": {"cache"},
	"discovery":  nil,
	"manifest":   {"yaml", "discovery"},
	"pod":        nil,
}

func TestEachFamilyCanBeDeleted(t *testing.T) {
	t.Parallel()
	for family := range familyNeeds {
		t.Run(family, func(t *testing.T) {
			dir := vendorWithout(t, func(f string) bool { return f == family || slices.Contains(familyNeeds[f], family) })
			if out, err := goTool(dir, "build", "./...").CombinedOutput(); err != nil {
				t.Errorf("without %s the package does not build: %v\n%s", family, err, out)
			}
		})
	}
}

func TestCoreAloneWorksInAPod(t *testing.T) {
	t.Parallel()
	p, admin, mount := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	writeFile(t, filepath.Join(mount, "token"), p.AdminToken)
	writeFile(t, filepath.Join(mount, "ca.crt"), p.CA.PEM)
	writeFile(t, filepath.Join(mount, "namespace"), admin.Namespace())
	dir := vendorWithout(t, func(string) bool { return true })
	writeFile(t, filepath.Join(dir, "main.go"), must(os.ReadFile("testdata/coreonly/main.go"))(t))
	// A test may not write to /var/run, so the copy looks for its service account elsewhere.
	source := filepath.Join(dir, "internal", "kube", "config.go")
	writeFile(t, source, strings.Replace(string(must(os.ReadFile(source))(t)), `"/var/run/secrets/kubernetes.io/serviceaccount"`, strconv.Quote(mount), 1))

	host, port, err := net.SplitHostPort(strings.TrimPrefix(p.URL, "https://"))
	check(t, err)
	run := goTool(dir, "run", ".")
	run.Env = append(run.Env, "KUBERNETES_SERVICE_HOST="+host, "KUBERNETES_SERVICE_PORT="+port, "POD_NAMESPACE=")
	out, err := run.CombinedOutput()
	equal(t, string(out), "listed 1\nADDED 1\nMODIFIED 2\n")
	check(t, err)
}

func TestUncalledFeaturesAreNotLinked(t *testing.T) {
	t.Parallel()
	dir := vendorWithout(t, func(string) bool { return false })
	writeFile(t, filepath.Join(dir, "main.go"), `package main
import ("context"; "service/internal/kube")
func main() {
	c, _ := kube.NewClient(nil)
	pods := kube.For[kube.Object](c, kube.Pods)
	pods.List(context.Background())
	pods.Apply(context.Background(), "service", nil)
	cache := kube.NewCache(pods, nil)
	go cache.Run(context.Background())
	cache.WaitSynced(context.Background())
	cache.Snapshot()
	cache.Get(kube.Key{})
}`)
	if out, err := goTool(dir, "build", "-o", "service.exe", ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// A binary names the source file of each function that it has.
	binary := string(must(os.ReadFile(filepath.Join(dir, "service.exe")))(t))
	for file, want := range map[string]bool{
		"cache_store.go": true, "controller": false, "cache_index.go": false, "cache_write.go": false, "cache_answer.go": false, "cache_selector.go": false,
		"resource_write.go": true, "resource_strict.go": false, "update_": false, "manifest_": false, "pod_": false,
	} {
		if got := strings.Contains(binary, "internal/kube/"+file); got != want {
			t.Errorf("the binary has code from %s: %t, want %t", file, got, want)
		}
	}
}

// vendorWithout copies the library into a new module, as the README says, and leaves
// out the families for which deleted is true. It returns the module's folder.
func vendorWithout(t *testing.T, deleted func(family string) bool) string {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "go.mod"), "module service\n\ngo 1.25\n")
	for _, name := range must(filepath.Glob(filepath.Join(testkit.Root(t), "*.go")))(t) {
		prefix, _, _ := strings.Cut(strings.TrimSuffix(filepath.Base(name), ".go"), "_")
		if _, isFamily := familyNeeds[prefix]; !strings.HasSuffix(name, "_test.go") && (!isFamily || !deleted(prefix)) {
			writeFile(t, filepath.Join(dir, "internal", "kube", filepath.Base(name)), must(os.ReadFile(name))(t))
		}
	}
	return dir
}
