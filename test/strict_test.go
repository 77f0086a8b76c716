package kube_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestStrictRefusesMisspeltFields(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, kind := range []kube.Kind{kube.ConfigMaps, kube.Secrets} {
		r, strict := kube.For[kube.Object](c, kind).WithName("a"), kube.Strict()
		good, bad := object(t, `{"data":{"k":"aHVudGVyMg=="}}`), object(t, `{"data":{"k":"aHVudGVyMg=="},"imutable":true}`)
		bad["metadata"] = kube.ObjectMeta{Annotations: map[string]string{"applied": "the struct field hunter2 and .hunter2 expected"}}
		refused := []error{errOf(r.Create(ctx, bad, strict))}
		must(r.Create(ctx, good, strict))(t)
		for _, err := range append(refused,
			errOf(r.Replace(ctx, bad, strict)), errOf(r.Apply(ctx, "m", bad, strict)),
			errOf(r.Patch(ctx, "a", kube.MergePatch(bad), strict)), errOf(r.Patch(ctx, "a", kube.StrategicPatch(bad), strict)),
			errOf(r.Patch(ctx, "a", kube.JSONPatch(kube.PatchOp{Op: "add", Path: "/imutable", Value: true}), strict)),
		) {
			if fails(t, err, kube.ErrInvalid, "imutable"); kind == kube.Secrets {
				lacks(t, fmt.Sprintf("%v %#[1]v", err), "aHVudGVyMg", "hunter2")
			}
		}
	}
}

func TestStrictRefusesDroppedChanges(t *testing.T) {
	t.Parallel()
	c, ctx, strict := kubetest.Client(t), t.Context(), kube.Strict()
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		r, given := kube.For[kube.Object](c, kind).WithName("web"), object(t, deploymentJSON)
		status := r.Subresource("status")
		given["status"] = kube.Object{"replicas": 3}
		fails(t, errOf(r.Create(ctx, given, strict)), kube.ErrInvalid, "/status", `Subresource("status")`)
		given["status"] = kube.Object{"replicas": 0, "conditions": []string{}}
		must(r.Create(ctx, given, strict))(t)
		stored := must(status.Patch(ctx, "web", merge(`{"status":{"replicas":1,"conditions":[{"type":"A","status":"True"},{"type":"B","status":"False"}]}}`), strict))(t)
		stored = must(r.Replace(ctx, stored, strict))(t) // what was read may be sent back, to either
		stored = must(status.Replace(ctx, stored, strict))(t)

		for _, err := range []error{
			errOf(r.Patch(ctx, "web", merge(`{"spec":{"replicas":7},"status":{"replicas":3}}`), strict)),
			errOf(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "replace", Path: "/status/replicas", Value: 3}), strict)),
			errOf(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "replace", Path: "/status/conditions/1/status", Value: "True"}), strict)),
			errOf(r.Patch(ctx, "web", merge(`{"status":{"conditions":[{"type":"B","status":"False"}]}}`), strict)),
			errOf(r.Apply(ctx, "m", object(t, `{"status":{"replicas":3}}`), strict)),
		} {
			fails(t, err, kube.ErrInvalid, "drop the change to /status")
		}
		fails(t, errOf(status.Patch(ctx, "web", merge(`{"spec":{"replicas":7}}`), strict)), kube.ErrInvalid, "/spec", "only the status")
		fails(t, errOf(status.Patch(ctx, "web", merge(`{"metadata":{"labels":{"a":"b"}}}`), strict)), kube.ErrInvalid, "/metadata/labels")
		equal(t, must(r.Get(ctx, "web"))(t), stored)
	}
	node := object(t, `{"status":{"capacity":{"memory":"1024Mi"}}}`)
	check(t, errOf(kube.For[kube.Object](c, kube.Nodes).WithName(c.Namespace()).Create(ctx, node, strict, kube.DryRun())))
}

func TestStrictTakesAZeroTimeForUnset(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	r := kube.For[kube.Object](c, widgets(t, c)).WithName("a")
	must(r.Create(t.Context(), kube.Object{"status": kube.Object{"since": time.Time{}}}, kube.Strict()))(t)
}

func TestStrictChecksKeysThatLookLikeDirectives(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[kube.Object](c, widgets(t, c)).WithName("a")
	fails(t, errOf(r.Create(ctx, object(t, `{"status":{"$ref":"b"}}`), kube.Strict())), kube.ErrInvalid, "/status")

	deployments := kube.For[kube.Object](c, kube.Deployments)
	must(deployments.Create(ctx, object(t, deploymentJSON)))(t)
	must(deployments.Patch(ctx, "web", kube.StrategicPatch(object(t, `{"status":{"$patch":"replace"}}`)), kube.Strict()))(t)
}

func TestStrictLetsAStatusThroughIfTheKindHasNoSubresource(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	ctx, strict := t.Context(), kube.Strict()
	kind := kube.Kind{Group: "strict." + direct.Namespace() + ".example.com", Version: "v1", Name: "Gizmo", Plural: "gizmos", Namespaced: true}
	crd := strings.Replace(rivalCRD(kind.Group, kind.Plural, "kind: Gizmo", "v1"), "type: object", "type: object, x-kubernetes-preserve-unknown-fields: true", 1)
	must(direct.ApplyManifest(ctx, "test", parsed(t, crd)))(t)
	r := kube.For[kube.Object](through, kind).WithName("a")
	must(r.Create(ctx, object(t, `{"status":{"ratio":1.0,"steps":[]}}`), strict))(t)
	add := func(step int) kube.PatchOp { return kube.PatchOp{Op: "add", Path: "/status/steps/-", Value: step} }
	equal(t, field(t, must(r.Patch(ctx, "a", kube.JSONPatch(add(1), add(2)), strict))(t), "status"), `{"ratio":1,"steps":[1,2]}`)

	// Without discovery, the dry run alone decides.
	relay.Intercept(refuse(1, http.StatusForbidden, isRead))
	_, err := kube.For[kube.Object](through, widgets(t, direct)).WithName("a").Create(ctx, object(t, `{"status":{"replicas":3}}`), strict)
	fails(t, err, kube.ErrInvalid, "drop the change to /status")
}

func TestStrictKnowsOtherEndpoints(t *testing.T) {
	t.Parallel()
	c, ctx, strict := kubetest.Client(t), t.Context(), kube.Strict()
	deployments, pods, namespaces := kube.For[kube.Object](c, kube.Deployments), kube.For[kube.Object](c, kube.Pods), kube.For[kube.Object](c, kube.Namespaces)
	must(deployments.Create(ctx, object(t, deploymentJSON)))(t)
	must(pods.Create(ctx, object(t, podJSON)))(t)
	scale, ephemeral := deployments.Subresource("scale"), pods.Subresource("ephemeralcontainers")
	const image, finalizers = `{"spec":{"containers":[{"name":"web","image":"web:2"}]}}`, `{"spec":{"finalizers":["a.io/b"]}}`
	for want, err := range map[string]error{
		"/status, so nothing was written; the scale subresource": errOf(scale.Patch(ctx, "web", merge(`{"status":{"replicas":3}}`), strict)),
		"/metadata/labels":                       errOf(scale.Patch(ctx, "web", merge(`{"metadata":{"labels":{"a":"b"}}}`), strict)),
		"the ephemeralcontainers subresource":    errOf(ephemeral.Patch(ctx, "web", kube.StrategicPatch(object(t, image)), strict)),
		"dropped the change to /spec/containers": errOf(ephemeral.Update(ctx, "web", setting(t, image), strict)),
		`Subresource("finalize")`:                errOf(namespaces.Patch(ctx, c.Namespace(), merge(finalizers), strict)),
		"dropped the change to /spec/finalizers": errOf(namespaces.Update(ctx, c.Namespace(), setting(t, finalizers), strict)),
	} {
		fails(t, err, kube.ErrInvalid, want)
	}

	must(scale.Replace(ctx, must(scale.Patch(ctx, "web", merge(`{"spec":{"replicas":3}}`), strict))(t), strict))(t)
	must(ephemeral.Patch(ctx, "web", kube.StrategicPatch(object(t, `{"spec":{"ephemeralContainers":[{"name":"debug","image":"sh"}]}}`)), strict))(t)
	add := func(name string) kube.PatchOp {
		return kube.PatchOp{Op: "add", Path: "/spec/ephemeralContainers/-", Value: kube.Object{"name": name, "image": "sh"}}
	}
	must(ephemeral.Patch(ctx, "web", kube.JSONPatch(add("second"), add("third")), strict))(t)
	must(namespaces.WithName(c.Namespace()+"-2").Apply(ctx, "m", object(t, finalizers), strict, kube.DryRun()))(t)
	namespace := must(namespaces.Get(ctx, c.Namespace()))(t)
	check(t, namespace.Set([]string{"kubernetes", "a.io/b"}, "spec", "finalizers"))
	must(namespaces.Subresource("finalize").Replace(ctx, namespace, strict))(t)
}

// setting returns a change that merges JSON text into an object. A null removes a member.
func setting(t *testing.T, text string) func(*kube.Object) error {
	var set func(into, from map[string]any)
	set = func(into, from map[string]any) {
		for key, value := range from {
			members, isMap := value.(map[string]any)
			if existing, wasMap := into[key].(map[string]any); isMap && wasMap {
				set(existing, members)
			} else if value == nil {
				delete(into, key)
			} else {
				into[key] = value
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

func TestStrictKnowsResize(t *testing.T) {
	t.Parallel()
	c, ctx, strict := kubetest.Client(t), t.Context(), kube.Strict()
	testkit.NeedKubernetes(t, c, 33, "pods/resize")
	pod := func(image, cpu string) kube.Object {
		return object(t, fmt.Sprintf(`{"spec":{"containers":[{"name":"web","image":%q,"resources":{"requests":{"cpu":%q}}}]}}`, image, cpu))
	}
	update := func(image, cpu string) func(*kube.Object) error {
		return func(o *kube.Object) error {
			containers, _ := o.Get("spec", "containers")
			container := kube.Object(containers.([]any)[0].(map[string]any))
			container["image"] = image
			return container.Set(cpu, "resources", "requests", "cpu")
		}
	}
	pods := kube.For[kube.Object](c, kube.Pods).WithName("web")
	resize := pods.Subresource("resize")
	must(pods.Create(ctx, pod("web:1", "1")))(t)

	// The server spells each of these quantities another way.
	must(resize.Update(ctx, "web", update("web:1", "1000m"), strict))(t)
	must(resize.Patch(ctx, "web", kube.StrategicPatch(pod("web:1", "0.5")), strict))(t)
	resized := must(resize.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "replace", Path: "/spec/containers/0/resources/requests/cpu", Value: "0.25"}), strict))(t)
	contains(t, field(t, resized, "spec", "containers"), `"cpu":"250m"`)
	must(resize.Replace(ctx, resized, strict))(t)

	fails(t, errOf(resize.Patch(ctx, "web", kube.StrategicPatch(pod("web:2", "2")), strict)), kube.ErrInvalid, "/spec", "the resize subresource")
	fails(t, errOf(resize.Patch(ctx, "web", merge(`{"metadata":{"labels":{"resources":"b"}}}`), strict)), kube.ErrInvalid, "/metadata/labels")
	equal(t, must(pods.Get(ctx, "web"))(t), resized)
	fails(t, errOf(resize.Update(ctx, "web", update("web:2", "2"), strict)), kube.ErrInvalid, "dropped the change to /spec/containers")
}
