package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func parsed(t testing.TB, text string) []kube.Object {
	t.Helper()
	return must(kube.ParseManifest([]byte(text)))(t)
}

// bundleText returns testdata/manifest.yaml, with a namespace and a group that are named after c's namespace.
func bundleText(t testing.TB, c *kube.Client) string {
	return strings.ReplaceAll(string(must(os.ReadFile("testdata/manifest.yaml"))(t)), "unique", "b"+c.Namespace())
}

// kindsOf returns the objects' kinds in one line, with "-" for nil.
func kindsOf(objects []kube.Object) string {
	var kinds []string
	for _, obj := range objects {
		if obj == nil {
			kinds = append(kinds, "-")
		} else {
			kinds = append(kinds, obj.GetString("kind"))
		}
	}
	return strings.Join(kinds, " ")
}

// resourcesSent returns the resource of each request with that method, in one line.
func resourcesSent(requests *journal[*http.Request], method string) string {
	var resources []string
	for _, req := range requests.all() {
		if req.Method == method {
			resources = append(resources, path.Base(path.Dir(req.URL.Path)))
		}
	}
	return strings.Join(resources, " ")
}

func spiedClient(t *testing.T) (*kube.Client, *journal[*http.Request]) {
	config := kubetest.Config(t)
	requests := spy(config)
	return kubetest.Connect(t, config), requests
}

func isRead(req *http.Request) bool { return req.Method == http.MethodGet }

func TestApplyManifestInstallsABundleInAnyOrder(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	objects := parsed(t, bundleText(t, c))
	first := must(c.ApplyManifest(t.Context(), "test", objects, kube.Strict()))(t)
	equal(t, resourcesSent(requests, http.MethodPatch), "namespaces namespaces customresourcedefinitions serviceaccounts configmaps gadgets pods validatingwebhookconfigurations")
	equal(t, kindsOf(first), kindsOf(objects))
	equal(t, field(t, first[1], "spec"), `{"size":9007199254740993}`)
	equal(t, objects, parsed(t, bundleText(t, c)))

	readsBefore := requests.count(isRead)
	second := must(c.ApplyManifest(t.Context(), "test", objects))(t)
	if reads := requests.count(isRead) - readsBefore; reads != 2 {
		t.Errorf("the second call made %d reads, want only /api and /apis", reads)
	}
	first[5] = second[5] // the server has written the CRD's status since
	equal(t, second[5].Meta().Generation, 1)
	equal(t, second, first)
	equal(t, kindsOf(must(c.ApplyManifest(t.Context(), "test", objects, kube.DryRun()))(t)), kindsOf(objects))
}

const plainMap = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"

func TestApplyManifestReturnsWhatWasAppliedBeforeAFailure(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	objects := parsed(t, "{apiVersion: v1, kind: Pod, metadata: {name: late}}\n---\n"+plainMap+
		"---\n{apiVersion: v1, kind: Secret, metadata: {name: b}, stringData: {'bad key': hunter2}}")
	applied, err := c.ApplyManifest(t.Context(), "test", objects)
	fails(t, err, kube.ErrInvalid, `applying object 3, Secret "`+c.Namespace()+`/b"`)
	lacks(t, err.Error(), "hunter2")
	equal(t, kindsOf(applied), "- ConfigMap -")
	equal(t, applied[1].Meta().UID, must(configMaps(c).Get(t.Context(), "a"))(t).Metadata.UID)
}

func TestApplyManifestOptions(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	ctx, theirs, ours := t.Context(), parsed(t, plainMap+"data: {k: theirs}"), parsed(t, plainMap+"data: {k: ours}")
	must(c.ApplyManifest(ctx, "them", theirs))(t)
	fails(t, errOf(c.ApplyManifest(ctx, "us", ours)), kube.ErrConflict, "them")
	must(c.ApplyManifest(ctx, "us", ours, kube.Force(), kube.DryRun()))(t)
	equal(t, must(configMaps(c).Get(ctx, "a"))(t).Data["k"], "theirs")
	must(c.ApplyManifest(ctx, "us", ours, kube.Force(), kube.Strict()))(t)
	equal(t, must(configMaps(c).Get(ctx, "a"))(t).Data["k"], "ours")
	equal(t, requests.count(func(req *http.Request) bool { return req.URL.Query().Get("fieldValidation") == "Strict" }), 1)
	fails(t, errOf(c.ApplyManifest(ctx, "us", parsed(t, plainMap+"dta: {}"), kube.Strict())), nil, "dta")
}

func TestApplyManifestAppliesTheLastCopyOfAnObject(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	applied := must(c.ApplyManifest(t.Context(), "test", parsed(t, plainMap+"data: {k: first}\n---\n"+plainMap+"data: {k: last}")))(t)
	equal(t, applied[0].GetString("data", "k"), "last")
	equal(t, applied[1], applied[0])
	equal(t, resourcesSent(requests, http.MethodPatch), "configmaps")
}

func TestApplyManifestDryRunNamesWhatItCouldNotCheck(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	name, objects := "b"+c.Namespace(), parsed(t, bundleText(t, c))
	objects = append(objects, parsed(t, "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: "+name+"}}\n---\n"+plainMap)...)
	checked, err := c.ApplyManifest(t.Context(), "test", objects, kube.DryRun())
	fails(t, err, kube.ErrNotChecked, `Gadget "`+name+`/first" (its CRD does not exist yet)`, `ConfigMap "`+name+`/settings" (its namespace does not exist yet)`)
	equal(t, kindsOf(checked), "ValidatingWebhookConfiguration - - - - CustomResourceDefinition Namespace - ConfigMap")
	fails(t, errOf(kube.For[kube.Object](c, kube.Namespaces).Get(t.Context(), name)), kube.ErrNotFound)

	// A namespace that the manifest does not create would fail a real run too.
	err = errOf(c.ApplyManifest(t.Context(), "test", objects[3:4], kube.DryRun()))
	if fails(t, err, kube.ErrNotFound, name); errors.Is(err, kube.ErrNotChecked) {
		t.Errorf("got %v, want a failure other than ErrNotChecked", err)
	}
}

func TestApplyManifestUpgradesACRDWithItsObjects(t *testing.T) {
	t.Parallel()
	direct, c, relay := relayed(t, testkit.Plane(t), true)
	text := bundleText(t, c)
	must(direct.ApplyManifest(t.Context(), "test", parsed(t, text)))(t)
	text = strings.NewReplacer("size: {type: integer}", "colour: {type: string}", "size: 9007199254740993", "colour: red").Replace(text)
	// This stands for a replica of the server that has not seen the CRD yet.
	relay.Intercept(refuse(1, http.StatusNotFound, func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/gadgets/first") }))
	equal(t, field(t, must(c.ApplyManifest(t.Context(), "test", parsed(t, text)))(t)[1], "spec"), `{"colour":"red"}`)

	// And this for one that still validates by the old schema.
	text = strings.NewReplacer("colour: {type: string}", "colour: {type: string, enum: [blue]}", "colour: red", "colour: blue").Replace(text)
	relay.Intercept(refuse(1, http.StatusUnprocessableEntity, func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/gadgets/first") }))
	equal(t, field(t, must(c.ApplyManifest(t.Context(), "test", parsed(t, text)))(t)[1], "spec"), `{"colour":"blue"}`)
}

func TestApplyManifestKeepsARefusalIfItsRetriesAreCancelled(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config := kubetest.Config(t)
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode == http.StatusUnprocessableEntity {
				defer cancel()
				defer func() { _ = resp.Body.Close() }()
				return answer(resp.StatusCode, string(must(io.ReadAll(resp.Body))(t)))
			}
			return resp, err
		})
	}
	c := kubetest.Connect(t, config)
	text := strings.Replace(bundleText(t, c), "size: {type: integer}", "size: {type: integer, maximum: 9}", 1)
	err := errOf(c.ApplyManifest(ctx, "test", parsed(t, text)))
	fails(t, err, kube.ErrInvalid, "spec.size")
	fails(t, err, context.Canceled)
}

func TestManifestErrorsAreBounded(t *testing.T) {
	t.Parallel()
	c, long := kubetest.Client(t), strings.Repeat("x", 50_000)
	for _, obj := range []kube.Object{
		{"apiVersion": "v1", "kind": long, "metadata": kube.ObjectMeta{Name: "a"}},
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": kube.ObjectMeta{Name: long}},
	} {
		inRange(t, "the length of an error", len(fmt.Sprint(errOf(c.ApplyManifest(t.Context(), "test", []kube.Object{obj})))), 1900, 2000)
	}
}

func TestManifestExamples(t *testing.T) {
	p, c, dir := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	t.Setenv("KUBECONFIG", writeFile(t, filepath.Join(dir, "config"), p.KubeconfigFor(p.URL, p.AdminToken, c.Namespace())))
	stdout, out := os.Stdout, must(os.Create(filepath.Join(dir, "out")))(t)
	os.Stdout = out
	ExampleClient_ApplyManifest()
	ExampleClient_Lookup()
	os.Stdout = stdout
	check(t, out.Close())
	equal(t, string(must(os.ReadFile(out.Name()))(t)), "applied settings\napps/v1 Deployment\n")
}
