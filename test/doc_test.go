package kube_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kube/kube/internal/testkit"
)

// A snippet in the docs is a whole file, or statements that may use these names.
const snippetFrame = `package snippet

import (
	"bytes"; "cmp"; "context"; "errors"; "fmt"; "io"; "log"; "log/slog"; "net/http"; "os"; "reflect"; "slices"; "strings"; "testing"; "time"
	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

var _ = []any{bytes.Equal, cmp.Or[error], errors.Is, fmt.Print, io.Copy, log.Print, slog.Default, http.Get, os.Open, reflect.DeepEqual, slices.Sort[[]int], strings.Cut, time.Now, kubetest.Client}

var t *testing.T

type Pod struct{ Metadata kube.ObjectMeta }

// These are for docs/start.md and docs/testing.md.
type ConfigMap struct {
	Metadata kube.ObjectMeta
	Data     map[string]string
}

var configMaps kube.Resource[ConfigMap]

// These are for docs/operator.md.
type Website struct {
	Metadata kube.ObjectMeta
	Spec     struct{ ConfigMap string }
	Status   struct{ Conditions []kube.Condition }
}

type Deployment struct {
	Metadata kube.ObjectMeta
	Spec     struct{ Replicas int }
}

var (
	deployments   *kube.Cache[Deployment]
	newDeployment func(*Website) Deployment
	Websites  kube.Kind
	key       kube.Key
	site      *Website
	reconcile func(context.Context, kube.Key, *Website) error
)

func _(ctx context.Context, c *kube.Client, pods kube.Resource[Pod]) (err error) {
%s
return err
}
`

func TestSnippetsCompile(t *testing.T) {
	t.Parallel()
	needGoTool(t)
	root, dir, snippets := testkit.Root(t), t.TempDir(), 0
	writeFile(t, filepath.Join(dir, "go.mod"), fmt.Sprintf("module snippets\ngo 1.25\nrequire %s v0.0.0\nreplace %[1]s => %q\n",
		"github.com/kube/kube", root))
	for _, page := range append(must(filepath.Glob(filepath.Join(root, "docs", "*.md")))(t), filepath.Join(root, "README.md")) {
		if filepath.Base(page) == "recipes.md" {
			continue // examples/recipes checks that its blocks are the files that the tests run
		}
		for i, match := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(must(os.ReadFile(page))(t)), -1) {
			code := match[1]
			snippets++
			if !strings.HasPrefix(code, "package ") {
				code = fmt.Sprintf(snippetFrame, code)
			}
			writeFile(t, filepath.Join(dir, fmt.Sprint(filepath.Base(page), i), "snippet.go"), code)
		}
	}
	if out, err := goTool(dir, "vet", "./...").CombinedOutput(); err != nil || snippets == 0 {
		t.Errorf("found %d snippets, and want all of them to pass go vet: %v\n%s", snippets, err, out)
	}
}
