package kube_test

import (
	"net/http"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestDeleteManifest(t *testing.T) {
	t.Parallel()
	c, requests := spiedClient(t)
	ctx, objects := t.Context(), parsed(t, bundleText(t, c))
	check(t, c.DeleteManifest(ctx, objects[1:2])) // its kind has never been served
	must(c.ApplyManifest(ctx, "test", objects))(t)

	check(t, c.DeleteManifest(ctx, objects, kube.DryRun()))
	equal(t, resourcesSent(requests, http.MethodDelete), "validatingwebhookconfigurations pods gadgets configmaps serviceaccounts customresourcedefinitions namespaces")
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
