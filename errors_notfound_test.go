package kube_test

import (
	"net/http"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestOnlyTheObjectsOwn404IsGone(t *testing.T) {
	const gone, other = true, false
	for name, tc := range map[string]struct {
		body string
		gone bool
	}{
		"the pod":                 {statusJSON(404, "NotFound", "", `{"name":"web","kind":"pods"}`), gone},
		"the pod, by kind":        {statusJSON(404, "NotFound", "", `{"name":"web","kind":"Pod"}`), gone},
		"the pod, in words":       {statusJSON(404, "NotFound", `pods "web" not found`, ""), gone},
		"its namespace":           {statusJSON(404, "NotFound", "", `{"name":"default","kind":"namespaces"}`), gone},
		"a proxy's cluster":       {statusJSON(404, "NotFound", `cluster "web" not found`, ""), other},
		"a cluster, detailed":     {statusJSON(404, "NotFound", "", `{"name":"east","kind":"clusters"}`), other},
		"a budget":                {statusJSON(404, "NotFound", "", `{"name":"web","kind":"poddisruptionbudgets"}`), other},
		"another group":           {statusJSON(404, "NotFound", "", `{"name":"web","group":"metrics.k8s.io","kind":"pods"}`), other},
		"another group, in words": {statusJSON(404, "NotFound", `pods.metrics.k8s.io "web" not found`, ""), other},
		"another pod":             {statusJSON(404, "NotFound", "", `{"name":"other","kind":"pods"}`), other},
	} {
		t.Run(name, func(t *testing.T) {
			pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) { return answer(404, tc.body) }), kube.Pods)
			for _, err := range []error{pods.Delete(t.Context(), "web"), pods.Evict(t.Context(), "web"), pods.RemoveFinalizer(t.Context(), "web", "a.io/b")} {
				if tc.gone {
					check(t, err)
				} else {
					fails(t, err, kube.ErrNotFound)
					isNot(t, err, kube.ErrNotServed)
				}
			}
		})
	}
}

func TestMissingSubresourceIsNotServed(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	withStatus := widgets(t, c)
	without := withStatus
	without.Version = "v1beta1"
	r := kube.For[kube.Object](c, without)
	must(r.WithName("a").Create(ctx, kube.Object{}))(t)
	for _, err := range []error{
		errOf(r.Subresource("status").Get(ctx, "a")), errOf(r.Subresource("status").Patch(ctx, "a", merge(`{}`))),
		errOf(r.Subresource("status").WithName("a").Apply(ctx, "m", kube.Object{})), r.SetScale(ctx, "a", 1),
		errOf(r.Subresource("status").Update(ctx, "a", func(*kube.Object) error { return nil })),
	} {
		fails(t, err, kube.ErrNotServed, "has no subresource")
	}
	for _, kind := range []kube.Kind{withStatus, without, kube.Deployments} {
		err := errOf(kube.For[kube.Object](c, kind).Subresource("status").Get(ctx, "missing"))
		fails(t, err, kube.ErrNotFound)
		isNot(t, err, kube.ErrNotServed)
	}
}
