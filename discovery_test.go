package kube_test

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestResolve(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.Plane(t), t.Context()
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	c := kubetest.Connect(t, config)
	widget, absent := widgets(t, c), kube.Kind{Group: "absent.example.com", Name: "Widget"}
	beta := widget
	beta.Version = "v1beta1"
	for want, candidates := range map[kube.Kind][]kube.Kind{
		widget:                        {absent, {Group: "example.com", Name: "Widget"}},
		beta:                          {{Group: "example.com", Version: "v2", Name: "Widget"}, {Group: "example.com", Version: "v1beta1", Plural: "widgets"}},
		kube.HorizontalPodAutoscalers: {{Group: "autoscaling", Name: "HorizontalPodAutoscaler"}},
		kube.Deployments:              {{Group: "apps", Name: "Scale"}, {Group: "apps", Name: "Deployment"}},
		kube.Endpoints:                {{Name: "Endpoints"}, kube.Pods},
		kube.NetworkPolicies:          {{Group: "networking.k8s.io", Name: "NetworkPolicy", Plural: "networkpolicys"}},
		kube.Pods:                     {{Name: "Absent", Plural: "services"}, {Name: "Pod", Plural: "services"}},
		kube.Nodes:                    {{Name: "Node", Namespaced: true}},
	} {
		equal(t, must(c.Resolve(ctx, candidates...))(t), want)
	}
	fails(t, errOf(c.Resolve(ctx, absent)), kube.ErrNotServed, "absent.example.com")
	fails(t, errOf(c.Resolve(ctx, kube.Kind{Name: "Deployment"})), kube.ErrNotServed, `Deployment needs the Group "apps"`)
	fails(t, errOf(c.Resolve(ctx, kube.Kind{Plural: "widgets"})), kube.ErrNotServed, "set the Group")
	lacks(t, errOf(c.Resolve(ctx, absent)).Error(), "Group")

	relay.Intercept(refuse(1, http.StatusForbidden, func(req *http.Request) bool { return strings.Contains(req.URL.Path, "example.com") }))
	fails(t, errOf(c.Resolve(ctx, widget, kube.Pods)), kube.ErrForbidden)
	relay.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	leavesOpen(t, errOf(c.Resolve(ctx, widget, kube.Pods)), nil, "example.com")
}

// leavesOpen is fails for an error that must not claim that something is not served.
func leavesOpen(t *testing.T, err, target error, parts ...string) {
	t.Helper()
	if fails(t, err, target, parts...); errors.Is(err, kube.ErrNotServed) {
		t.Errorf("got %v, want an error other than ErrNotServed", err)
	}
}

// OpenShift serves one kind as two resources, which a CRD cannot do.
func TestResolveAmongResourcesOfOneKind(t *testing.T) {
	c := faulty(t, func(*http.Request) (*http.Response, error) {
		return answer(200, `{"groups":[{"name":"example.com","versions":[{"version":"v1"}]}],"resources":[
			{"name":"processedtemplates","kind":"Template","verbs":["create"]},
			{"name":"templates","kind":"Template","verbs":["create","get","list"]}]}`)
	})
	for plural, want := range map[string]string{"": "templates", "templates": "templates", "processedtemplates": "processedtemplates"} {
		equal(t, must(c.Resolve(t.Context(), kube.Kind{Group: "example.com", Version: "v1", Name: "Template", Plural: plural}))(t).Plural, want)
		equal(t, must(c.Lookup(t.Context(), cmp.Or(plural, "Template")))(t).Plural, want)
	}
}

func TestResourceFor(t *testing.T) {
	t.Parallel()
	c, other, ctx := kubetest.Client(t), kubetest.Client(t), t.Context()
	for namespace, want := range map[string]string{"": c.Namespace(), other.Namespace(): other.Namespace()} {
		obj := kube.Object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": kube.ObjectMeta{Name: "a", Namespace: namespace}}
		r := must(c.ResourceFor(ctx, obj))(t)
		must(r.Create(ctx, obj))(t)
		equal(t, must(r.Get(ctx, "a"))(t).Meta().Namespace, want)
	}
	role := object(t, `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":"`+c.Namespace()+`","namespace":"ignored"}}`)
	equal(t, must(must(c.ResourceFor(ctx, role))(t).Apply(ctx, "test", role))(t).Meta().Namespace, "")

	fails(t, errOf(c.ResourceFor(ctx, nil)), nil, "needs an apiVersion and a kind")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"apps/","kind":"Deployment"}`))), nil, "apiVersion must look like")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"apps/v9","kind":"Deployment"}`))), kube.ErrNotServed, "apps/v9")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":".."}}`))), nil, "invalid namespace")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":2024}}`))), nil, "metadata.namespace must be a string")
}
