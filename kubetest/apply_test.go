package kubetest_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func folder(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		testkit.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
	}
	return dir
}

func TestApplyInParallel(t *testing.T) {
	t.Parallel()
	const owner = `{"apiVersion":"example.com/v1","kind":"Owner","metadata":{"name":"%s"}}`
	dir := folder(t, map[string]string{
		"a.yaml":     fmt.Sprintf(owner+"\n---\n"+owner, "a", "b"),
		"b.yml":      fmt.Sprintf(owner, "c"),
		"crd.json":   ownerCRD,
		"README.md":  "no manifest",
		"sub/d.yaml": fmt.Sprintf(owner, "d"),
		"sub/e.txt":  fmt.Sprintf(owner, "e"),
	})
	for i := range 4 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			c := kubetest.Client(t)
			kubetest.Apply(t, c, filepath.Join(dir, "sub", "e.txt"), dir)
			var got []string
			for _, obj := range testkit.Must(objects(c, owners).List(t.Context()))(t) {
				got = append(got, obj.Meta().Name)
			}
			if want := []string{"a", "b", "c", "e"}; !slices.Equal(got, want) {
				t.Errorf("got the objects %v, want %v", got, want)
			}
		})
	}
}

func TestApplySaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	c, dir := kubetest.Client(t), folder(t, map[string]string{
		"empty/README.md": "",
		"broken.yaml":     "kind: [",
		"misspelt.yaml":   "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, daat: {}}",
	})
	for name, want := range map[string]string{
		"missing.yaml": "missing.yaml", "empty": "empty holds no objects", "broken.yaml": "broken.yaml: kube: manifest", "misspelt.yaml": "daat",
	} {
		wantFatal(t, want, func(t testing.TB) { kubetest.Apply(t, c, filepath.Join(dir, name)) })
	}
	wantFatal(t, "needs a file", func(t testing.TB) { kubetest.Apply(t, c) })
}
