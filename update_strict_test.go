package kube_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// setting returns a change that merges JSON text into an object. A null removes a member.
func setting(t *testing.T, text string) func(*kube.Object) error {
	var set func(into, from map[string]any)
	set = func(into, from map[string]any) {
		for key, value := range from {
			members, isMap := value.(map[string]any)
			if existing, wasMap := into[key].(map[string]any); isMap && wasMap {
				set(existing, members)
			} else if into[key] = value; value == nil {
				delete(into, key)
			}
		}
	}
	return func(o *kube.Object) error { set(*o, object(t, text)); return nil }
}

func TestStrictUpdate(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	whole := func(kind kube.Kind) kube.Resource[kube.Object] { return kube.For[kube.Object](c, kind) }
	var (
		deployments, secrets, quotas = whole(kube.Deployments), whole(kube.Secrets), whole(kube.ResourceQuotas)
		policies                     = kube.As[kube.Object](rulePolicies(t, c, "v1"))
		plainPolicies                = kube.As[kube.Object](rulePolicies(t, c, "v1beta1"))
	)
	const (
		deployment = `{"spec":{"replicas":2,"selector":{"matchLabels":{"a":"b"}},"template":{"metadata":{"labels":{"a":"b"}},
			"spec":{"containers":[{"name":"web","image":"web:1"}]}}}}`
		owner = `{"apiVersion":"v1","kind":"Pod","name":"a","uid":"1"}`
	)
	for i, tc := range []struct {
		name, subresource string
		r                 kube.Resource[kube.Object]
		stored, change    string
		want              string // a part of the error, or "" for none
	}{
		{"misspelt", "", deployments, deployment, `{"spec":{"replicaz":3}}`, `spec.replicaz`},
		{"misspelt in a custom resource", "", policies, `{}`, `{"spec":{"rulez":[]}}`, `spec.rulez`},
		{"misspelt in a Secret", "", secrets, `{"stringData":{"k":"hunter2"}}`, `{"dataz":{"k":"hunter2"}}`, `dataz`},
		{"status", "", deployments, deployment, `{"spec":{"replicas":3},"status":{"replicas":3}}`, `would drop the change to /status/replicas, so nothing was written; write the status through Subresource("status")`},
		{"status replaced", "", whole(kube.Pods), `{"spec":{"containers":[{"name":"a","image":"a"}]}}`, `{"status":{"phase":"Running"}}`, `/status/phase`},
		{"status removed", "", whole(kube.Pods), `{"spec":{"containers":[{"name":"a","image":"a"}]}}`, `{"status":{"phase":null}}`, `/status/phase`},
		{"status of a custom resource", "", policies, `{}`, `{"status":{"main":{"message":"m"}}}`, `/status/main/message`},
		{"spec", "status", deployments, deployment, `{"spec":{"replicas":0},"status":{"replicas":3}}`, `would drop the change to /spec/replicas`},
		{"label", "status", policies, `{"metadata":{"labels":{"a":"b"}}}`, `{"metadata":{"labels":{"a":"c"}}}`, `dropped the change to /metadata/labels/a`},
		{"status of a scale", "scale", deployments, deployment, `{"status":{"selector":"c=d"}}`, `/status/selector`},
		{"a field that the server owns", "", secrets, `{"stringData":{"k":"hunter2"}}`, `{"metadata":{"selfLink":"hunter2"}}`, `/metadata/selfLink`},

		{"status in its place", "status", deployments, deployment, `{"status":{"replicas":3,"readyReplicas":0}}`, ""},
		{"an annotation that the status subresource takes", "status", deployments, deployment, `{"metadata":{"annotations":{"a":"b"}}}`, ""},
		{"scale", "scale", deployments, deployment, `{"spec":{"replicas":0}}`, ""},
		{"status without a subresource", "", plainPolicies, `{"status":{"main":{"message":"m"}}}`, `{"status":{"main":{"path":"/","allow":null}}}`, ""},
		{"defaulted", "", deployments, deployment, `{"spec":{"strategy":null,"template":{"spec":{"dnsPolicy":"","containers":[{"name":"web","image":"web:1"}]}}}}`, ""},
		{"zeros", "", deployments, deployment, `{"spec":{"paused":false,"template":{"metadata":{"creationTimestamp":"0001-01-01T00:00:00Z"},"spec":{"volumes":[]}}},"status":{"replicas":0}}`, ""},
		{"normalised", "", quotas, `{"spec":{"hard":{"cpu":"1"}}}`, `{"spec":{"hard":{"cpu":"1000m","memory":1024}}}`, ""},
		{"a duplicate", "", secrets, `{"metadata":{"ownerReferences":[` + owner + `]}}`, `{"metadata":{"ownerReferences":[` + owner + `,` + owner + `]}}`, ""},
		{"stringData", "", secrets, `{}`, `{"stringData":{"k":"hunter2"}}`, ""},
	} {
		for method, option := range map[string]kube.Option{"patch": {}, "put": kube.ByPut()} {
			t.Run(tc.name+"/"+method, func(t *testing.T) {
				name, r := fmt.Sprint(method, i), tc.r
				before := must(r.WithName(name).Create(ctx, object(t, tc.stored)))(t)
				if tc.subresource != "" {
					r = r.Subresource(tc.subresource)
				}
				_, err := r.Update(ctx, name, setting(t, tc.change), option, kube.Strict())
				if tc.want == "" {
					check(t, err)
					return
				}
				fails(t, err, kube.ErrInvalid, tc.want)
				lacks(t, fmt.Sprint(err), "hunter2", "aHVudGVyMg")
				after := must(tc.r.Get(ctx, name))(t)
				equal(t, field(t, after, "spec"), field(t, before, "spec"))
				equal(t, field(t, after, "status"), field(t, before, "status"))
				must(r.Update(ctx, name, setting(t, tc.change), option))(t) // only Strict minds
			})
		}
	}

	fails(t, errOf(policies.Update(ctx, "new", setting(t, `{"status":{"main":{"message":"m"}}}`), kube.OrCreate(), kube.Strict())), kube.ErrInvalid, "/status/main")
	fails(t, errOf(policies.Get(ctx, "new")), kube.ErrNotFound)
	must(whole(kube.Nodes).Update(ctx, c.Namespace(), setting(t, `{"status":{"capacity":{"cpu":"1"}}}`), kube.OrCreate(), kube.Strict(), kube.DryRun()))(t)

	// A Namespace's own finalizers change only through its finalize subresource.
	got, err := whole(kube.Namespaces).Update(ctx, c.Namespace(),
		setting(t, `{"metadata":{"labels":{"a":"b"}},"spec":{"finalizers":["kubernetes","a.io/one"]}}`), kube.Strict())
	fails(t, err, kube.ErrInvalid, "dropped the change to /spec/finalizers")
	equal(t, got.GetString("metadata", "labels", "a"), "b")
}

func TestStrictUpdateWithoutDiscovery(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	relay.Intercept(refuse(1, http.StatusForbidden, func(req *http.Request) bool { return req.URL.Path == "/apis/apps/v1" }))
	must(kube.For[kube.Object](direct, kube.Deployments).Create(t.Context(), object(t, deploymentJSON)))(t)
	_, err := kube.For[kube.Object](through, kube.Deployments).Update(t.Context(), "web", setting(t, `{"status":{"replicas":3}}`), kube.Strict())
	fails(t, err, kube.ErrInvalid, "dropped the change to /status/replicas")
}
