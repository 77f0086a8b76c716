package testkit

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/kube/kube"
)

// DeploymentJSON is a Deployment with two containers.
const DeploymentJSON = `{"metadata":{"name":"web"},"spec":{"replicas":2,"selector":{"matchLabels":{"app":"web"}},"template":{
		"metadata":{"labels":{"app":"web"}},"spec":{"containers":[
			{"name":"web","image":"web:1","args":["-v"],"env":[{"name":"A","value":"1"}]},
			{"name":"proxy","image":"proxy:1","ports":[{"containerPort":15001}]}]}}}}`

// PodJSON is a pod that no node has taken.
const PodJSON = `{"metadata":{"name":"web","labels":{"app":"web"}},"spec":{"containers":[{"name":"web","image":"web:1"}]}}`

// PodOnANode is a pod that a node has taken. Only such a pod has a grace period.
const PodOnANode = `{"metadata":{"name":"web","labels":{"app":"web"}},"spec":{"nodeName":"node","containers":[{"name":"web","image":"web:1"}]}}`

// ConfigMap is the part of a ConfigMap that most tests use.
type ConfigMap struct {
	Metadata kube.ObjectMeta   `json:"metadata"`
	Data     map[string]string `json:"data,omitzero"`
}

// ConfigMaps returns the ConfigMaps of the client's namespace.
func ConfigMaps(c *kube.Client) kube.Resource[ConfigMap] {
	return kube.For[ConfigMap](c, kube.ConfigMaps)
}

// Names returns the name of each object.
func Names(objects []ConfigMap) (all []string) {
	for _, m := range objects {
		all = append(all, m.Metadata.Name)
	}
	return all
}

// Object parses JSON.
func Object(t testing.TB, text string) (o kube.Object) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(text), &o))
	return o
}

// Merge returns a merge patch that is written as JSON.
func Merge(text string) kube.Patch { return kube.MergePatch(json.RawMessage(text)) }

// Field returns the JSON at a path.
func Field(t testing.TB, o kube.Object, path ...string) string {
	value, _ := o.Get(path...)
	return string(Must(json.Marshal(value))(t))
}

// Widgets installs a custom resource that takes any fields, in two versions.
func Widgets(t testing.TB, c *kube.Client) kube.Kind {
	t.Helper()
	crd := Object(t, string(Must(os.ReadFile(filepath.Join(Root(t), "testdata", "widgets.json")))(t)))
	Must(kube.For[kube.Object](c, kube.CustomResourceDefinitions).Apply(t.Context(), "test", crd))(t)
	kind := kube.Kind{Group: "example.com", Version: "v1", Name: "Widget", Plural: "widgets", Namespaced: true}
	Eventually(t, "widgets to be served", func() bool {
		preferred, _ := c.Resolve(t.Context(), kube.Kind{Group: kind.Group, Name: kind.Name})
		return preferred == kind && ErrOf(kube.For[kube.Object](c, kind).List(t.Context())) == nil
	})
	return kind
}

// Review asks the server who the client is.
func Review(ctx context.Context, c *kube.Client) (kube.Object, error) {
	return kube.For[kube.Object](c, kube.SelfSubjectReviews).Create(ctx, kube.Object{})
}

// WhoAmI returns the user as the server sees it.
func WhoAmI(t *testing.T, c *kube.Client) kube.Object {
	t.Helper()
	response, err := Review(t.Context(), c)
	Check(t, err)
	return Object(t, Field(t, response, "status", "userInfo"))
}

// WriteFile replaces a file at once, and returns its path.
func WriteFile[S string | []byte](t testing.TB, path string, content S) string {
	t.Helper()
	Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	Check(t, os.WriteFile(path+".new", []byte(content), 0o600))
	Check(t, os.Rename(path+".new", path))
	return path
}

// InUTF16 encodes text with a byte order mark.
func InUTF16(text string, order binary.AppendByteOrder) (data []byte) {
	for _, unit := range utf16.Encode([]rune("\ufeff" + strings.TrimPrefix(text, "\ufeff"))) {
		data = order.AppendUint16(data, unit)
	}
	return data
}

// ManyContexts returns a kubeconfig with n clusters, contexts and users.
func ManyContexts(n int) string {
	text := &strings.Builder{}
	text.WriteString("current-context: n0\n")
	for _, section := range [][2]string{
		{"clusters", "cluster:\n    server: https://n#.example.com\n    certificate-authority-data: " + strings.Repeat("QUJD", 350)},
		{"contexts", "context:\n    cluster: n#\n    user: n#"},
		{"users", "user:\n    token: " + strings.Repeat("t", 800)},
	} {
		text.WriteString(section[0] + ":\n")
		for i := range n {
			text.WriteString(strings.ReplaceAll("- name: n#\n  "+section[1]+"\n", "#", strconv.Itoa(i)))
		}
	}
	return text.String()
}
