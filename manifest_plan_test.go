package kube_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestManifestIsCheckedBeforeAnyWrite(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	for _, bad := range []struct {
		json, want string
		target     error
	}{
		{`null`, "object 2: the object is nil", nil},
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
	equal(t, kindsOf(must(kubetest.Connect(t, config).ApplyManifest(t.Context(), "test", objects))(t)), "RoleBinding Role")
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

func TestManifestsAndDiscoveryRefuseAZeroClient(t *testing.T) {
	ctx, objects := t.Context(), parsed(t, plainMap)
	for _, c := range []*kube.Client{nil, {}} {
		fails(t, errOf(c.ApplyManifest(ctx, "test", objects)), nil, "NewClient")
		fails(t, c.DeleteManifest(ctx, objects), nil, "NewClient")
		fails(t, errOf(c.ResourceFor(ctx, objects[0])), nil, "NewClient")
		fails(t, errOf(c.Discover(ctx)), nil, "NewClient")
		fails(t, errOf(c.Lookup(ctx, "pods")), nil, "NewClient")
	}
}
