package kube_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestWritesRefuseUnknownFields(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, kind := range []kube.Kind{kube.ConfigMaps, kube.Secrets} {
		r := kube.For[kube.Object](c, kind).WithName("a")
		bad := object(t, `{"data":{"k":"aHVudGVyMg=="},"imutable":true}`)
		bad["metadata"] = kube.ObjectMeta{Annotations: map[string]string{"applied": "the struct field hunter2 and .hunter2 expected" + strings.Repeat(".", 500)}}
		add := kube.JSONPatch(kube.PatchOp{Op: "add", Path: "/imutable", Value: true})
		writes := []func(...kube.Option) error{
			func(opts ...kube.Option) error { return errOf(r.Create(ctx, bad, opts...)) },
			func(opts ...kube.Option) error { return errOf(r.Replace(ctx, bad, opts...)) },
			func(opts ...kube.Option) error { return errOf(r.Patch(ctx, "a", kube.MergePatch(bad), opts...)) },
			func(opts ...kube.Option) error { return errOf(r.Patch(ctx, "a", kube.StrategicPatch(bad), opts...)) },
			func(opts ...kube.Option) error { return errOf(r.Patch(ctx, "a", add, opts...)) },
			func(opts ...kube.Option) error {
				return errOf(r.Update(ctx, "a", setting(t, `{"imutable":true}`), opts...))
			},
		}
		refused := []error{errOf(r.Apply(ctx, "m", bad)), errOf(r.Apply(ctx, "m", bad, kube.Lenient()))}
		for _, write := range writes {
			refused = append(refused, write())
			check(t, write(kube.Lenient()))
		}
		for _, err := range refused {
			fails(t, err, kube.ErrInvalid, "imutable")
			inRange(t, "the length of the error", len(fmt.Sprint(err)), 1, 400)
			if kind == kube.Secrets {
				lacks(t, fmt.Sprintf("%v %#[1]v", err), "aHVudGVyMg", "hunter2")
			}
		}
	}
}

func TestWritesRefuseTheOtherHalf(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		r, given := kube.For[kube.Object](c, kind).WithName("web"), object(t, deploymentJSON)
		status := r.Subresource("status")
		given["status"] = kube.Object{"replicas": 3}
		fails(t, errOf(r.Create(ctx, given)), kube.ErrInvalid, "/status", `Subresource("status")`)
		must(r.Create(ctx, given, kube.Lenient(), kube.DryRun()))(t)
		given["status"] = kube.Object{"replicas": 0, "conditions": []kube.Object{}}
		must(r.Create(ctx, given))(t)
		stored := must(status.Patch(ctx, "web", merge(`{"status":{"replicas":1}}`)))(t)

		given["status"] = kube.Object{"replicas": 3}
		for _, err := range []error{
			errOf(r.Replace(ctx, given)),
			errOf(r.Patch(ctx, "web", merge(`{"spec":{"replicas":7},"status":{"replicas":3}}`))),
			errOf(r.Patch(ctx, "web", merge(`{"status":{"replicas":0}}`))),
			errOf(r.Patch(ctx, "web", merge(`{"status":null}`))),
			errOf(r.Patch(ctx, "web", merge(`{"spec":{"replicas":7},"status":{"replicas":0}}`))),
			errOf(r.Apply(ctx, "m", object(t, `{"status":{"replicas":0}}`))),
			errOf(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "replace", Path: "/status/replicas", Value: 0}))),
			errOf(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "remove", Path: "/status"}))),
			errOf(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "move", From: "/status/replicas", Path: "/spec/replicas"}))),
			errOf(r.Apply(ctx, "m", object(t, `{"status":{"replicas":3}}`))),
		} {
			refusedByUs(t, err, kube.ErrInvalid, "would drop the change to /status", "Lenient()")
		}
		for _, err := range []error{
			errOf(status.Patch(ctx, "web", merge(`{"spec":{"replicas":0}}`))),
			errOf(status.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "replace", Path: "/spec/replicas", Value: 7}))),
			errOf(status.Apply(ctx, "m", object(t, `{"spec":{"replicas":7},"status":{"replicas":3}}`))),
		} {
			fails(t, err, kube.ErrInvalid, "would drop the change to /spec", "the status subresource")
		}
		must(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "test", Path: "/status/replicas", Value: 1})))(t)
		must(r.Patch(ctx, "web", kube.MergePatch(struct {
			Spec   kube.Object    `json:"spec"`
			Status map[string]int `json:"status"`
		}{Spec: kube.Object{}})))(t) // a struct's zeros say nothing
		equal(t, must(r.Get(ctx, "web"))(t), stored)
		fails(t, errOf(status.Patch(ctx, "web", merge(`{"metadata":{"labels":{"a":"b"}}}`))), kube.ErrPartlyStored, "dropped the change to /metadata/labels")
	}
	node := object(t, `{"status":{"capacity":{"memory":"1024Mi"}}}`)
	nodes := kube.For[kube.Object](c, kube.Nodes).WithName(c.Namespace())
	must(nodes.Create(ctx, node, kube.DryRun()))(t)
	must(nodes.Apply(ctx, "m", object(t, `{"status":{"capacity":{"cpu":"1"}}}`), kube.DryRun()))(t)
	must(kube.For[kube.Object](c, widgets(t, c)).WithName("a").Create(ctx, kube.Object{"status": kube.Object{"since": time.Time{}}}))(t)
}

func TestAnObjectThatWasReadMayBeSentBack(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		r := kube.For[kube.Object](c, kind)
		status := r.Subresource("status")
		must(r.Create(ctx, object(t, deploymentJSON)))(t)
		read := must(status.Patch(ctx, "web", merge(`{"status":{"replicas":1,"conditions":[{"type":"A","status":"True"},{"type":"B","status":"True"}]}}`)))(t)

		before := len(sent.all())
		check(t, read.Set("b", "metadata", "labels", "a"))
		read = must(r.Replace(ctx, read))(t)
		read = must(r.Apply(ctx, "m", read))(t)
		read = must(r.Patch(ctx, "web", kube.MergePatch(read)))(t)
		read = must(status.Replace(ctx, read))(t)
		copied := object(t, field(t, read))
		check(t, copied.Set("copy", "metadata", "name"))
		must(r.Create(ctx, copied))(t)
		equal(t, len(sent.all())-before, 5)

		for _, change := range []string{`{"status":{"replicas":0}}`, `{"status":{"conditions":[{"type":"A","status":"True"}]}}`} {
			changed := object(t, field(t, read))
			check(t, setting(t, change)(&changed))
			got, err := r.Replace(ctx, changed)
			fails(t, err, kube.ErrPartlyStored, "dropped the change to /status", `Subresource("status")`)
			equal(t, got, read)
		}
		guarded := fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"status":{"replicas":0}}`, read.Meta().ResourceVersion)
		fails(t, errOf(r.Patch(ctx, "web", merge(guarded))), kube.ErrPartlyStored, "dropped the change to /status")
		typed := map[string]map[string]any{"metadata": {"resourceVersion": read.Meta().ResourceVersion}, "status": {"replicas": 0}}
		fails(t, errOf(r.Patch(ctx, "web", kube.MergePatch(typed))), kube.ErrPartlyStored, "dropped the change to /status")
		fails(t, errOf(status.Patch(ctx, "web", merge(`{"metadata":{"labels":{"a":null}}}`))), kube.ErrPartlyStored, "dropped the change to /metadata/labels")
		read = must(r.Get(ctx, "web"))(t)
		check(t, read.Set(7, "spec", "replicas"))
		fails(t, errOf(status.Replace(ctx, read)), kube.ErrPartlyStored, "dropped the change to /spec")
	}
}

func TestAnOlderCopyIsPutBackWithoutItsOtherHalf(t *testing.T) {
	t.Parallel()
	r, ctx := kube.For[kube.Object](kubetest.Client(t), kube.Deployments), t.Context()
	old := must(r.Create(ctx, object(t, deploymentJSON)))(t)
	must(r.Patch(ctx, "web", merge(`{"spec":{"replicas":7}}`)))(t)
	must(r.Subresource("status").Patch(ctx, "web", merge(`{"status":{"replicas":7}}`)))(t)
	old.Delete("metadata", "resourceVersion")
	got := must(r.Update(ctx, "web", func(o *kube.Object) error { *o = old; return nil }))(t)
	equal(t, field(t, got, "spec"), field(t, old, "spec"))
	equal(t, field(t, got, "status"), `{"replicas":7}`)
}

func TestAStatusMayComeBackInAnotherForm(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()

	// The server clears the status of a Service that stops being a load balancer.
	services := kube.For[kube.Object](c, kube.Services).WithName("a")
	must(services.Create(ctx, object(t, `{"spec":{"type":"LoadBalancer","allocateLoadBalancerNodePorts":false,"ports":[{"port":80}]}}`)))(t)
	service := must(services.Subresource("status").Patch(ctx, "a", merge(`{"status":{"loadBalancer":{"ingress":[{"hostname":"a.example.com"}]}}}`)))(t)
	check(t, service.Set("ClusterIP", "spec", "type"))
	equal(t, field(t, must(services.Replace(ctx, service))(t), "status"), `{"loadBalancer":{}}`)

	// A time.Time spells a time in its own way.
	type widget struct {
		Metadata kube.ObjectMeta `json:"metadata"`
		Status   struct {
			Since time.Time `json:"since"`
		} `json:"status"`
	}
	r := kube.For[widget](c, widgets(t, c)).WithName("a")
	must(r.Create(ctx, widget{}))(t)
	must(r.Apply(ctx, "m", must(r.Subresource("status").Patch(ctx, "a", merge(`{"status":{"since":"2026-01-02T03:04:05.600000+00:00"}}`)))(t)))(t)
}

func TestAStatusIsWrittenWithTheObjectIfTheKindHasNoSubresource(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	kind := kube.Kind{Group: "inline." + c.Namespace() + ".example.com", Version: "v1", Name: "Gizmo", Plural: "gizmos", Namespaced: true}
	crd := strings.Replace(rivalCRD(kind.Group, kind.Plural, "kind: Gizmo", "v1"), "type: object", "type: object, x-kubernetes-preserve-unknown-fields: true", 1)
	must(c.ApplyManifest(ctx, "test", parsed(t, crd)))(t)
	r := kube.For[kube.Object](c, kind).WithName("a")
	must(r.Create(ctx, object(t, `{"status":{"ratio":1.0,"steps":[]}}`)))(t)
	add := func(step int) kube.PatchOp { return kube.PatchOp{Op: "add", Path: "/status/steps/-", Value: step} }
	equal(t, field(t, must(r.Patch(ctx, "a", kube.JSONPatch(add(1), add(2))))(t), "status"), `{"ratio":1,"steps":[1,2]}`)
	before := len(sent.all())
	must(r.Patch(ctx, "a", merge(`{"status":{"phase":"a"}}`)))(t)
	must(r.Update(ctx, "a", setting(t, `{"status":{"phase":"b"}}`)))(t)
	equal(t, len(sent.all())-before, 3)

	// The client notices when the kind gets the subresource.
	must(kube.For[kube.Object](c, kube.CustomResourceDefinitions).Patch(ctx, kind.Plural+"."+kind.Group,
		kube.JSONPatch(kube.PatchOp{Op: "add", Path: "/spec/versions/0/subresources", Value: object(t, `{"status":{}}`)})))(t)
	eventually(t, "the subresource to be served", func() bool { return errOf(r.Subresource("status").Get(ctx, "a")) == nil })
	eventually(t, "a status to be refused", func() bool { return errOf(r.Patch(ctx, "a", merge(`{"status":{"phase":"c"}}`))) != nil })
	fails(t, errOf(r.Update(ctx, "a", setting(t, `{"status":{"phase":"d"}}`))), kube.ErrInvalid, "would drop")
}

func TestWithoutDiscoveryTheResponseDecides(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	relay.Intercept(refuse(100, http.StatusForbidden, func(req *http.Request) bool { return req.URL.Path == "/apis/apps/v1" }))
	must(kube.For[kube.Object](direct, kube.Deployments).Create(t.Context(), object(t, deploymentJSON)))(t)
	r, ctx := kube.For[kube.Object](through, kube.Deployments), t.Context()
	fails(t, errOf(r.Update(ctx, "web", setting(t, `{"status":{"replicas":3}}`))), kube.ErrPartlyStored, "dropped the change to /status/replicas")
	fails(t, errOf(r.Patch(ctx, "web", merge(`{"status":{"replicas":3}}`))), kube.ErrPartlyStored, "dropped the change to /status")
	fails(t, errOf(r.Patch(ctx, "web", kube.JSONPatch(kube.PatchOp{Op: "add", Path: "/status/replicas", Value: 3}))), kube.ErrForbidden)
}

func TestANamespacesSpecNeedsItsSubresource(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	namespaces, name := kube.For[kube.Object](c, kube.Namespaces), c.Namespace()
	const finalizers = `{"spec":{"finalizers":["a.io/b"]}}`
	namespace := must(namespaces.Get(ctx, name))(t)
	check(t, namespace.Set([]string{"kubernetes", "a.io/b"}, "spec", "finalizers"))
	emptied := must(namespaces.Get(ctx, name))(t)
	emptied.Delete("spec", "finalizers")
	for _, err := range []error{
		errOf(namespaces.Replace(ctx, emptied, kube.DryRun())),
		errOf(namespaces.Replace(ctx, namespace)),
		errOf(namespaces.Patch(ctx, name, merge(`{"spec":{"finalizers":null}}`))),
		errOf(namespaces.Patch(ctx, name, kube.JSONPatch(kube.PatchOp{Op: "remove", Path: "/spec/finalizers/0"}))),
		errOf(namespaces.Update(ctx, name, setting(t, finalizers))),
		errOf(namespaces.WithName(name).Apply(ctx, "m", object(t, finalizers), kube.Force(), kube.DryRun())),
	} {
		fails(t, err, kube.ErrInvalid, "/spec", `Subresource("finalize")`)
	}
	must(namespaces.WithName(name+"-2").Create(ctx, object(t, finalizers), kube.DryRun()))(t)
	must(namespaces.WithName(name+"-2").Apply(ctx, "m", object(t, finalizers), kube.DryRun()))(t)
	namespace.Delete("metadata", "resourceVersion")
	equal(t, field(t, must(namespaces.Subresource("finalize").Replace(ctx, namespace))(t), "spec"), `{"finalizers":["kubernetes","a.io/b"]}`)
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

func TestUpdateRefusesWhatTheServerDrops(t *testing.T) {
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
		{"image", "ephemeralcontainers", whole(kube.Pods), `{"spec":{"containers":[{"name":"a","image":"a"}]}}`, `{"spec":{"containers":[{"name":"a","image":"b"}]}}`, `/spec/containers/0/image`},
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
				_, err := r.Update(ctx, name, setting(t, tc.change), option)
				if tc.want == "" {
					check(t, err)
					return
				}
				fails(t, err, kube.ErrInvalid, tc.want)
				lacks(t, fmt.Sprint(err), "hunter2", "aHVudGVyMg")
				after := must(tc.r.Get(ctx, name))(t)
				equal(t, field(t, after, "spec"), field(t, before, "spec"))
				equal(t, field(t, after, "status"), field(t, before, "status"))
				must(r.Update(ctx, name, setting(t, tc.change), option, kube.Lenient()))(t)
			})
		}
	}

	fails(t, errOf(policies.Update(ctx, "new", setting(t, `{"status":{"main":{"message":"m"}}}`), kube.OrCreate())), kube.ErrInvalid, "/status")
	fails(t, errOf(policies.Get(ctx, "new")), kube.ErrNotFound)
	must(whole(kube.Nodes).Update(ctx, c.Namespace(), setting(t, `{"status":{"capacity":{"cpu":"1"}}}`), kube.OrCreate(), kube.DryRun()))(t)
}

func TestUpdateOfAResize(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	testkit.NeedKubernetes(t, c, 33, "pods/resize")
	update := func(image, cpu string) func(*kube.Object) error {
		return func(o *kube.Object) error {
			containers, _ := o.Get("spec", "containers")
			container := kube.Object(containers.([]any)[0].(map[string]any))
			container["image"] = image
			return container.Set(cpu, "resources", "requests", "cpu")
		}
	}
	pods := kube.For[kube.Object](c, kube.Pods).WithName("web")
	must(pods.Create(ctx, object(t, `{"spec":{"containers":[{"name":"web","image":"web:1","resources":{"requests":{"cpu":"1"}}}]}}`)))(t)
	must(pods.Subresource("resize").Update(ctx, "web", update("web:1", "1000m")))(t) // the server spells that "1"
	resized, err := pods.Subresource("resize").Update(ctx, "web", update("web:2", "0.25"))
	fails(t, err, kube.ErrPartlyStored, "dropped the change to /spec/containers/0/image")
	contains(t, field(t, resized, "spec", "containers"), `"cpu":"250m"`)
}

// duration encodes as metav1.Duration does, so its zero is "0s".
type duration struct{ time.Duration }

func (d duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d *duration) UnmarshalText(text []byte) (err error) {
	d.Duration, err = time.ParseDuration(string(text))
	return err
}

func TestAZeroStatusOrSpecIsNoError(t *testing.T) {
	t.Parallel()
	type widget struct {
		Metadata kube.ObjectMeta `json:"metadata"`
		Spec     struct {
			Interval duration `json:"interval"`
		} `json:"spec"`
		Status struct {
			Ready bool     `json:"ready"`
			Took  duration `json:"took"`
			Count int      `json:"count,omitzero"`
			Done  *bool    `json:"done,omitzero"`
		} `json:"status"`
	}
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	r := kube.For[widget](c, widgets(t, c))
	desired, report := widget{Metadata: kube.ObjectMeta{Name: "a"}}, widget{Metadata: kube.ObjectMeta{Name: "a"}}
	desired.Spec.Interval.Duration, report.Status.Ready, report.Status.Count = time.Minute, true, 1
	assign := func(w widget) func(*widget) error { return func(to *widget) error { *to = w; return nil } }

	before := len(sent.all())
	must(r.Create(ctx, desired))(t)
	must(r.Subresource("status").Apply(ctx, "m", report))(t)
	must(r.Apply(ctx, "m", desired))(t)
	must(r.Patch(ctx, "a", kube.MergePatch(desired)))(t)
	must(r.Update(ctx, "a", assign(desired)))(t)
	got := must(r.Subresource("status").Update(ctx, "a", assign(report)))(t)
	desired.Metadata.ResourceVersion = got.Metadata.ResourceVersion
	got = must(r.Replace(ctx, object(t, string(must(json.Marshal(desired))(t)))))(t)
	equal(t, len(sent.all())-before, 9)
	equal(t, got.Spec, desired.Spec)
	equal(t, got.Status, report.Status)

	// A status that is cleared in place was meant, and so was a pointer to a zero.
	refusedByUs(t, errOf(r.Update(ctx, "a", func(w *widget) error { w.Status.Ready = false; return nil })), kube.ErrInvalid, "/status/ready")
	clearCount := func(w *widget) error { w.Status.Count = 0; return nil }
	refusedByUs(t, errOf(r.Update(ctx, "a", clearCount)), kube.ErrInvalid, "/status/count", `Subresource("status")`)
	must(r.Update(ctx, "a", clearCount, kube.Lenient()))(t)
	desired.Status.Done, desired.Metadata = new(bool), kube.ObjectMeta{Name: "b"}
	refusedByUs(t, errOf(r.Create(ctx, desired)), kube.ErrInvalid, "/status")
}

func TestNoWriteSendsANullCreationTimestamp(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.As[kube.Object](rulePolicies(t, c, "v1")).WithName("a")
	const main = `{"message":"m","creationTimestamp":null}` // the schema has no such field
	body := object(t, `{"metadata":{"labels":{"creationTimestamp":"a"}},"spec":{"main":`+main+`,"rules":[`+main+`]}}`)
	must(r.Create(ctx, body))(t)
	must(r.Apply(ctx, "m", body, kube.Force()))(t)
	must(r.Patch(ctx, "a", kube.JSONPatch(kube.PatchOp{Op: "add", Path: "/spec/main", Value: json.RawMessage(main)})))(t)
	must(r.Update(ctx, "a", func(o *kube.Object) error { return o.Set(json.RawMessage("["+main+"]"), "spec", "byHost", "a") }))(t)
	got := must(r.Patch(ctx, "a", merge(`{"metadata":{"labels":{"creationTimestamp":null}},"spec":{"main":`+main+`}}`)))(t)
	equal(t, got.Meta().Labels, nil)
}
