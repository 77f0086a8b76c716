package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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
	first := must(c.ApplyManifest(t.Context(), "test", objects))(t)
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
	c := kubetest.Client(t)
	ctx, theirs, ours := t.Context(), parsed(t, plainMap+"data: {k: theirs}"), parsed(t, plainMap+"data: {k: ours}")
	must(c.ApplyManifest(ctx, "them", theirs))(t)
	fails(t, errOf(c.ApplyManifest(ctx, "us", ours)), kube.ErrConflict, "them")
	must(c.ApplyManifest(ctx, "us", ours, kube.Force(), kube.DryRun()))(t)
	equal(t, must(configMaps(c).Get(ctx, "a"))(t).Data["k"], "theirs")
	must(c.ApplyManifest(ctx, "us", ours, kube.Force()))(t)
	equal(t, must(configMaps(c).Get(ctx, "a"))(t).Data["k"], "ours")
}

func TestApplyManifestRefusesUnknownFields(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	crd := rivalCRD(c.Namespace()+".example.com", "gizmos", "kind: Gizmo", "v1")
	for text, name := range map[string]string{
		plainMap + "dta: {k: hunter2}": "dta",
		"{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {k: hunter2}, strngData: {k: hunter2}}":   "strngData",
		"{apiVersion: v1, kind: Secret, metadata: {name: a, lables: {}}, stringData: {k: hunter2}}":                "metadata.lables",
		crd + "---\n{apiVersion: " + c.Namespace() + ".example.com/v1, kind: Gizmo, metadata: {name: a}, sepc: 1}": "sepc",
	} {
		err := errOf(c.ApplyManifest(t.Context(), "test", parsed(t, text)))
		fails(t, err, kube.ErrInvalid, name)
		lacks(t, fmt.Sprint(err), "hunter2", "aHVudGVyMg")
		inRange(t, "the length of the error", len(fmt.Sprint(err)), 1, 400)
	}
}

func TestApplyManifestLeavesAStatusToTheServer(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	group := c.Namespace() + ".example.com"
	inline := strings.Replace(rivalCRD(group, "gizmos", "kind: Gizmo", "v1"), "type: object", "type: object, x-kubernetes-preserve-unknown-fields: true", 1)
	objects := parsed(t, inline+fmt.Sprintf(`status: {acceptedNames: {kind: Old, plural: olds}, storedVersions: [v0]}
---
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a}]}, status: {phase: Running}}
---
{apiVersion: %s/v1, kind: Gizmo, metadata: {name: a}, status: {phase: Running}}`, group))
	for range 2 { // to create, and to update
		applied := must(c.ApplyManifest(ctx, "test", objects))(t)
		equal(t, applied[1].GetString("status", "phase"), "Pending")
		equal(t, applied[2].GetString("status", "phase"), "Running") // its CRD has no status subresource
	}
}

// The server takes a Namespace's spec only when it creates the Namespace.
func TestApplyManifestNeedsLenientForWhatTheServerDrops(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	objects := parsed(t, "{apiVersion: v1, kind: Namespace, metadata: {name: "+c.Namespace()+"}, spec: {finalizers: [example.com/a]}}")
	fails(t, errOf(c.ApplyManifest(t.Context(), "test", objects)), kube.ErrInvalid, "/spec")
	must(c.ApplyManifest(t.Context(), "test", objects, kube.Lenient()))(t)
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
				return respond(resp.StatusCode, string(must(io.ReadAll(resp.Body))(t)))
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

func TestManifestIsCheckedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	for _, bad := range []struct {
		json, want string
		target     error
	}{
		{`{"apiVersion":"v1","metadata":{"name":"b"}}`, "needs an apiVersion and a kind", nil},
		{`{"apiVersion":"/v1","kind":"Pod","metadata":{"name":"b"}}`, "apiVersion must look like", nil},
		{`{"apiVersion":"a/b/c","kind":"Pod","metadata":{"name":"b"}}`, "apiVersion must look like", nil},
		{`{"apiVersion":"v1","kind":"Pod","metadata":{"generateName":"b"}}`, "object 2: the Pod has no metadata.name", nil},
		{`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b","namespace":2024}}`, "metadata.namespace must be a string", nil},
		{`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b/c"}}`, "invalid name", nil},
		{`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"b","namespace":".."}}`, "invalid namespace", nil},
		{`{"apiVersion":"absent.example.com/v1","kind":"Gadget","metadata":{"name":"b"}}`, `object 2, Gadget "b"`, kube.ErrNotServed},
		{`{"apiVersion":"batch/v1beta1","kind":"CronJob","metadata":{"name":"b"}}`, "has the kind in batch/v1", kube.ErrNotServed},
	} {
		fails(t, errOf(c.ApplyManifest(t.Context(), "test", append(parsed(t, plainMap), object(t, bad.json)))), bad.target, bad.want)
	}
	unserved := parsed(t, strings.Replace(bundleText(t, c), "served: true", "served: false", 1))
	fails(t, errOf(c.ApplyManifest(t.Context(), "test", unserved)), kube.ErrNotServed, "object 2, Gadget")
	fails(t, errOf(c.ApplyManifest(t.Context(), "", parsed(t, plainMap))), nil, "field manager")
	fails(t, errOf(c.ApplyManifest(t.Context(), "test", parsed(t, plainMap), kube.MustExist())), nil, "ApplyManifest cannot honour the option MustExist")
	equal(t, resourcesSent(requests, http.MethodPatch), "")
}

func TestManifestNeedsOneDiscovery(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	var text strings.Builder
	for i := range 5 {
		fmt.Fprintf(&text, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: n%d}}\n", i)
		fmt.Fprintf(&text, "---\n{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: n%d}}\n", i)
	}
	must(c.ApplyManifest(t.Context(), "test", parsed(t, text.String())))(t)
	equal(t, requests.count(isRead), 2)
	check(t, c.DeleteManifest(t.Context(), parsed(t, text.String())))
	equal(t, requests.count(isRead), 4)
}

// A user who may not escalate can bind a Role only once it exists.
func TestManifestAppliesARoleBeforeItsBinding(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	admin := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, admin, "deployer")
	kubetest.Grant(t, admin, "deployer", admin.Namespace(), kubetest.Allow(kube.Roles, "create", "patch"), kubetest.Allow(kube.RoleBindings, "create", "patch"))
	objects := parsed(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: a}
rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [create]}]`)
	deployer := kubetest.Connect(t, config)
	fails(t, errOf(deployer.ApplyManifest(t.Context(), "test", objects, kube.DryRun())), kube.ErrNotFound, "object 1, RoleBinding")
	must(admin.ApplyManifest(t.Context(), "test", objects, kube.DryRun()))(t)
	equal(t, kindsOf(must(deployer.ApplyManifest(t.Context(), "test", objects))(t)), "RoleBinding Role")
	must(deployer.ApplyManifest(t.Context(), "test", objects, kube.DryRun()))(t)
}

// checkManifestsBesideAFailingGroup is a step of TestDiscovery.
func checkManifestsBesideAFailingGroup(t *testing.T, c *kube.Client) {
	ctx := t.Context()
	objects := parsed(t, plainMap+"---\n{apiVersion: failing.example.com/v1, kind: Thing, metadata: {name: a}}")
	leavesOpen(t, errOf(c.ApplyManifest(ctx, "test", objects)), kube.ErrUnavailable, "object 2, Thing")
	must(c.ApplyManifest(ctx, "test", objects[:1]))(t)
	leavesOpen(t, c.DeleteManifest(ctx, objects), kube.ErrUnavailable, "object 2, Thing")
	must(configMaps(c).Get(ctx, "a"))(t)
	check(t, c.DeleteManifest(ctx, objects[:1]))
	fails(t, errOf(configMaps(c).Get(ctx, "a")), kube.ErrNotFound)
}

func TestApplyManifestWaitsForEveryVersionOfACRD(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	group := c.Namespace() + ".example.com"
	for _, versions := range [][]string{{"v1"}, {"v1", "v2"}} {
		newest := kube.Kind{Group: group, Version: versions[len(versions)-1], Name: "Gizmo"}
		must(c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD(group, "gizmos", "kind: Gizmo", versions...))))(t)
		equal(t, must(c.Resolve(t.Context(), newest))(t).Plural, "gizmos")
	}
	_, err := c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD(group, "rivals", "kind: Gizmo", "v1")))
	fails(t, err, nil, `CustomResourceDefinition "rivals.`+group, "does not accept the CRD's names", "already in use")
	_, err = c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD(group, "others", "kind: Other, shortNames: [gizmo]", "v1")))
	fails(t, err, nil, `"gizmo" is already in use`)
}

// A real server establishes a CRD at once, unless its controllers are stuck.
func TestApplyManifestGivesUpOnACRDThatIsNeverServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faulty(t, func(req *http.Request) (*http.Response, error) {
			if isRead(req) && strings.Contains(req.URL.Path, "gizmos") { // a missing permission must not end the wait
				return respond(403, "")
			}
			if !strings.HasSuffix(req.URL.Path, "/apis") {
				return respond(200, `{}`)
			}
			return respond(200, `{"items":[{"metadata":{"name":"apiextensions.k8s.io"},"versions":[{"version":"v1","resources":[
				{"resource":"customresourcedefinitions","responseKind":{"kind":"CustomResourceDefinition"}}]}]}]}`)
		})
		start := time.Now()
		_, err := c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD("example.com", "gizmos", "kind: Gizmo", "v1")))
		fails(t, err, kube.ErrTimeout, "gizmos.example.com", "does not serve it", "Timeouts.Update")
		equal(t, time.Since(start), 2*time.Minute)
	})
}

// The condition stays until the server's controller has looked at the corrected CRD.
func TestApplyManifestIgnoresAConflictOverANameThatTheCRDGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		c := faulty(t, func(req *http.Request) (*http.Response, error) {
			groups := `{"metadata":{"name":"apiextensions.k8s.io"},"versions":[{"version":"v1","resources":[
				{"resource":"customresourcedefinitions","responseKind":{"kind":"CustomResourceDefinition"}}]}]}`
			if time.Since(start) > time.Second {
				groups += `,{"metadata":{"name":"example.com"},"versions":[{"version":"v1","resources":[
					{"resource":"gizmos","responseKind":{"kind":"Gizmo"}}]}]}`
			}
			if !strings.Contains(req.URL.Path, "gizmos") {
				return respond(200, `{"items":[`+groups+`]}`)
			}
			return respond(200, `{"spec":{"names":{"kind":"Gizmo","plural":"gizmos"}},"status":{"conditions":[
				{"type":"NamesAccepted","status":"False","message":"\"gz\" is already in use"}]}}`)
		})
		must(c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD("example.com", "gizmos", "kind: Gizmo", "v1"))))(t)
	})
}

func TestDeleteManifest(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	ctx, objects := t.Context(), parsed(t, bundleText(t, c))
	check(t, c.DeleteManifest(ctx, objects)) // before its own CRD has ever been served
	deletedBefore := resourcesSent(requests, http.MethodDelete)
	must(c.ApplyManifest(ctx, "test", objects))(t)

	check(t, c.DeleteManifest(ctx, objects, kube.DryRun()))
	equal(t, resourcesSent(requests, http.MethodDelete), deletedBefore+" validatingwebhookconfigurations pods gadgets configmaps serviceaccounts customresourcedefinitions namespaces")
	var resources []kube.Resource[kube.Object]
	for _, obj := range objects {
		r := must(c.ResourceFor(ctx, obj))(t)
		equal(t, must(r.Get(ctx, obj.Meta().Name))(t).GetString("metadata", "deletionTimestamp"), "")
		resources = append(resources, r)
	}

	check(t, c.DeleteManifest(ctx, objects))
	check(t, c.DeleteManifest(ctx, objects)) // while the CRD is going
	check(t, resources[5].WaitGone(ctx, objects[5].Meta().Name))
	check(t, c.DeleteManifest(ctx, objects))
	for i, obj := range objects[:6] {
		fails(t, errOf(resources[i].Get(ctx, obj.Meta().Name)), kube.ErrNotFound)
	}
	equal(t, objects, parsed(t, bundleText(t, c)))

	// No controller finishes the deletion of the Namespace here.
	fails(t, errOf(c.ApplyManifest(ctx, "test", objects[6:])), nil, "Namespace", "is being deleted")
}

func TestDeleteManifestFindsAnObjectWhoseVersionWasRemoved(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	leases := kube.For[kube.Object](c, kube.Leases)
	must(leases.WithName("a").Create(t.Context(), kube.Object{}))(t)
	check(t, c.DeleteManifest(t.Context(), parsed(t, "{apiVersion: coordination.k8s.io/v1beta1, kind: Lease, metadata: {name: a}}")))
	fails(t, errOf(leases.Get(t.Context(), "a")), kube.ErrNotFound)
}

func TestDeleteManifestDeletesWhatItCanBesideAMisspeltKind(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, misspelt := range []string{"v1, kind: ConfgMap", "v1, kind: configmap", "core/v1, kind: ConfigMap", "app/v1, kind: Deployment"} {
		must(configMaps(c).Create(ctx, newMap("a")))(t)
		objects := parsed(t, plainMap+"---\n{apiVersion: "+misspelt+", metadata: {name: b}}")
		fails(t, c.DeleteManifest(ctx, objects, kube.DryRun()), kube.ErrNotServed, "object 2, ")
		fails(t, c.DeleteManifest(ctx, objects), kube.ErrNotServed, "object 2, ", `"b"`)
		fails(t, errOf(configMaps(c).Get(ctx, "a")), kube.ErrNotFound)
	}
}

func TestDeleteManifestSparesASuccessorOfAnObjectWithAUID(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	applied := must(c.ApplyManifest(ctx, "test", parsed(t, plainMap)))(t)
	check(t, c.DeleteManifest(ctx, applied))
	check(t, c.DeleteManifest(ctx, applied))
	must(configMaps(c).Create(ctx, newMap("a")))(t)
	fails(t, c.DeleteManifest(ctx, applied), kube.ErrConflict, "object 1, ConfigMap")
	must(configMaps(c).Get(ctx, "a"))(t)
}

// An APIService without a Service stands for a group of the server's own, so the server dials nothing.
func TestManifestHandlesAnAPIServiceBetweenItsServerAndItsObjects(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	ctx, group := t.Context(), c.Namespace()+".example.com"
	must(c.ApplyManifest(ctx, "test", parsed(t, rivalCRD(group, "gizmos", "kind: Gizmo", "v1"))))(t)
	objects := parsed(t, fmt.Sprintf(`
{apiVersion: %[1]s/v1, kind: Gizmo, metadata: {name: a}}
---
{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.%[1]s},
  spec: {group: %[1]s, version: v1, groupPriorityMinimum: 1000, versionPriority: 100}}
---
{apiVersion: v1, kind: Pod, metadata: {name: server}, spec: {containers: [{name: a, image: a}]}}`, group))
	must(c.ApplyManifest(ctx, "test", objects, kube.DryRun(), kube.Force()))(t)
	equal(t, resourcesSent(requests, http.MethodPatch), "customresourcedefinitions pods apiservices gizmos")
	check(t, c.DeleteManifest(ctx, objects, kube.DryRun()))
	equal(t, resourcesSent(requests, http.MethodDelete), "gizmos apiservices pods")
}

func TestDeleteManifestFailures(t *testing.T) {
	t.Parallel()
	direct, c, relay := relayed(t, testkit.Plane(t), true)
	ctx, objects := t.Context(), parsed(t, plainMap+"---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: b}}")
	must(direct.ApplyManifest(ctx, "test", objects))(t)
	isDelete := func(req *http.Request) bool { return req.Method == http.MethodDelete }

	fails(t, c.DeleteManifest(ctx, objects, kube.Force()), nil, "DeleteManifest cannot honour the option Force")
	fails(t, c.DeleteManifest(ctx, append([]kube.Object{{"apiVersion": "v1", "kind": "Pod"}}, objects...)), nil, "object 1", "no metadata.name")
	relay.Intercept(refuse(1, http.StatusForbidden, isDelete))
	fails(t, c.DeleteManifest(ctx, objects), kube.ErrForbidden, `deleting object 2, ConfigMap "`+c.Namespace()+`/b"`)
	// A 404 from a proxy does not mean that the object is gone.
	for _, match := range []func(*http.Request) bool{isDelete, isRead} {
		relay.Intercept(refuse(1<<30, http.StatusNotFound, match))
		fails(t, c.DeleteManifest(ctx, objects), nil, "injected fault")
	}
	equal(t, names(must(configMaps(direct).List(ctx))(t)), []string{"a", "b"})
}

func TestApplyManifestFailsForAnObjectThatIsBeingDeleted(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	objects := parsed(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, finalizers: [example.com/held]}}")
	must(c.ApplyManifest(ctx, "test", objects))(t)
	check(t, c.DeleteManifest(ctx, objects))
	for _, option := range []kube.Option{kube.DryRun(), kube.Force()} {
		fails(t, errOf(c.ApplyManifest(ctx, "test", objects, option)), nil, `ConfigMap "`+c.Namespace()+`/a"`, "being deleted")
	}

	// An operator may still let go of its finalizer by applying.
	must(configMaps(c).Apply(ctx, "test", newMap("a")))(t)
	fails(t, errOf(configMaps(c).Get(ctx, "a")), kube.ErrNotFound)
}

func TestManifestAppliesLimitsBeforeWhatTheyBind(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	must(c.ApplyManifest(t.Context(), "test", parsed(t, plainMap+`---
{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a}]}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: a}, spec: {hard: {pods: 1}}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}}}`)))(t)
	equal(t, resourcesSent(requests, http.MethodPatch), "resourcequotas networkpolicies configmaps pods")
}

func TestManifestTakesOverFromKubectlApply(t *testing.T) {
	t.Parallel()
	installed, next := plainMap+"data: {kept: a, dropped: a}", parsed(t, plainMap+"data: {kept: b}")
	for want, commands := range map[string][]string{
		`{"dropped":"a","kept":"b"}`: {"apply"},
		`{"kept":"b"}`:               {"apply", "apply --server-side --field-manager=my-installer"},
	} {
		config := kubetest.Config(t)
		for _, command := range commands {
			args := append(strings.Fields(command), "--kubeconfig", kubetest.Kubeconfig(t, config), "--cache-dir", t.TempDir(), "--validate=false", "-f", "-")
			kubectl := exec.CommandContext(t.Context(), testkit.Kubectl(t), args...)
			kubectl.Stdin, kubectl.Env = strings.NewReader(installed), []string{"HOME=" + t.TempDir()}
			if output, err := kubectl.CombinedOutput(); err != nil {
				t.Fatalf("kubectl %s: %v\n%s", command, err, output)
			}
		}
		c := kubetest.Connect(t, config)
		if len(commands) == 1 {
			fails(t, errOf(c.ApplyManifest(t.Context(), "my-installer", next)), kube.ErrConflict, "kubectl-client-side-apply")
		}
		equal(t, field(t, must(c.ApplyManifest(t.Context(), "my-installer", next, kube.Force()))(t)[0], "data"), want)
	}
}

func TestManifestIsJudgedByTheInstalledPolicy(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	testkit.NeedKubernetes(t, c, 30, "ValidatingAdmissionPolicy")
	release := func(version string) []kube.Object {
		return parsed(t, fmt.Sprintf(`
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}},
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]},
  validations: [{expression: "object.data.version == '%[2]s'"}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s},
  spec: {policyName: %[1]s, validationActions: [Deny]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {version: %[2]s}}`, c.Namespace(), version))
	}
	must(c.ApplyManifest(ctx, "test", release("one")))(t)
	next := release("two")
	eventually(t, "the policy to be in force", func() bool { return errOf(c.ApplyManifest(ctx, "test", next, kube.DryRun())) != nil })
	fails(t, errOf(c.ApplyManifest(ctx, "test", next)), kube.ErrInvalid, "object.data.version == 'one'")

	must(c.ApplyManifest(ctx, "test", next[:2]))(t)
	eventually(t, "the new policy to admit the release", func() bool { return errOf(c.ApplyManifest(ctx, "test", next)) == nil })
	check(t, c.DeleteManifest(ctx, next))
}
