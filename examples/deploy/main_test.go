package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// The bundle has a CRD, its objects and their Namespace in the worst order.
const bundle = "../../test/testdata/manifest.yaml"

// lines returns the report for the bundle, given the outcome for its namespaced objects and for the others.
func lines(namespaced, others string) string {
	return fmt.Sprintf(`validatingwebhookconfiguration/unique %[2]s
gadget/first %[1]s
pod/web %[1]s
configmap/settings %[1]s
serviceaccount/web %[1]s
customresourcedefinition/gadgets.unique.example.com %[2]s
namespace/unique %[2]s
`, namespaced, others)
}

// The report when the ConfigMap cannot be applied.
const conflictReport = `validatingwebhookconfiguration/unique not applied
gadget/first not applied
pod/web not applied
configmap/settings not applied
serviceaccount/web applied
customresourcedefinition/gadgets.unique.example.com applied
namespace/unique applied
`

// kubectlDiff returns the differences that kubectl finds between the bundle and the server.
func kubectlDiff(t *testing.T, kubeconfig string) string {
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), testkit.Kubectl(t), "--kubeconfig", kubeconfig, "--cache-dir", home,
		"diff", "--server-side", "--force-conflicts", "--filename", bundle)
	cmd.Env = []string{"HOME=" + home, "PATH=" + os.Getenv("PATH")}
	out, err := cmd.CombinedOutput()
	if err != nil && (cmd.ProcessState.ExitCode() != 1 || len(out) == 0) { // 1 means that there are differences
		t.Fatalf("kubectl diff: %v\n%s", err, out)
	}
	return string(out)
}

func TestDeploy(t *testing.T) {
	plane := testkit.OwnPlane(t)
	c := kubetest.Connect(t, testkit.Config(t, plane))
	objects := testkit.Must(readAll([]string{bundle}, nil))(t)
	expect := func(dryRun, remove bool, want string, wantErr error) {
		t.Helper()
		var out strings.Builder
		if err := deploy(t.Context(), c, objects, dryRun, remove, &out); !errors.Is(err, wantErr) || out.String() != want {
			t.Fatalf("got error %v and\n%s\nwant error %v and\n%s", err, &out, wantErr, want)
		}
	}
	expect(true, false, lines("not checked (dry run)", "applied (dry run)"), kube.ErrNotChecked)
	expect(false, false, lines("applied", "applied"), nil)
	expect(true, true, lines("deleted (dry run)", "deleted (dry run)"), nil)
	if diff := kubectlDiff(t, plane.Kubeconfig); diff != "" {
		t.Errorf("kubectl finds differences:\n%s", diff)
	}

	settings := kube.For[kube.Object](c, kube.ConfigMaps).InNamespace("unique")
	testkit.Must(settings.Patch(t.Context(), "settings", kube.MergePatch(kube.Object{"data": kube.Object{"9000": "edited"}})))(t)
	if diff := kubectlDiff(t, plane.Kubeconfig); !strings.Contains(diff, "edited") {
		t.Errorf("kubectl should find the edit, but finds:\n%s", diff)
	}
	expect(false, false, conflictReport, kube.ErrConflict)

	expect(false, true, lines("deleted", "deleted"), nil)
	if _, err := settings.Get(t.Context(), "settings"); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("after -delete, Get gives %v, want ErrNotFound", err)
	}
	objects = testkit.Must(kube.ParseManifest([]byte("{apiVersion: apps/v1, kind: Deploymnet, metadata: {name: web}}")))(t)
	expect(false, true, "", kube.ErrNotServed)
}

func TestReadAll(t *testing.T) {
	dir := t.TempDir()
	manifest := func(name string) string { return `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"` + name + `"}}` }
	for _, name := range []string{"b.json", "a.yaml", "c.YML", "notes.txt"} {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(manifest(name)), 0o600))
	}
	var names []string
	for _, obj := range testkit.Must(readAll([]string{dir, "-", filepath.Join(dir, "notes.txt")}, strings.NewReader(manifest("stdin"))))(t) {
		names = append(names, obj.Meta().Name)
	}
	if got, want := strings.Join(names, " "), "a.yaml b.json c.YML stdin notes.txt"; got != want {
		t.Errorf("read %s, want %s", got, want)
	}
	for arg, want := range map[string]string{"-": "-: kube: manifest: document 1, line 1", t.TempDir(): "no objects", filepath.Join(dir, "absent"): "absent"} {
		if _, err := readAll([]string{arg}, strings.NewReader("a: b")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives the error %v, want %q", arg, err, want)
		}
	}
}
