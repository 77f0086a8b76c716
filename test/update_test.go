package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestUpdateKeepsWhatTheTypeLacks(t *testing.T) {
	t.Parallel()
	type container struct {
		Name  string `json:"name"`
		Image string `json:"image"`
	}
	type deployment struct {
		Spec struct {
			Paused   bool `json:"paused"`
			Template struct {
				Spec struct {
					Containers []container `json:"containers"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
		Status struct {
			Replicas int `json:"replicas"`
		} `json:"status"`
	}
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	whole := kube.For[kube.Object](kubetest.Connect(t, config), kube.Deployments)
	r, before := kube.As[deployment](whole), must(whole.Create(ctx, object(t, deploymentJSON)))(t)

	must(r.Update(ctx, "web", func(*deployment) error { return nil }))(t)
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return io.EOF })), io.EOF)
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return nil }, kube.IfUID("other"))), kube.ErrConflict)
	fails(t, errOf(r.Update(ctx, "missing", func(*deployment) error { return nil })), kube.ErrNotFound)
	equal(t, sent.count(isPatch), 0)
	if !must(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return nil }, kube.DryRun()))(t).Spec.Paused {
		t.Error("a dry run returns the object with spec.paused false, want true")
	}
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Template.Spec.Containers = nil; return nil })), kube.ErrInvalid)

	must(r.Update(ctx, "web", func(d *deployment) error {
		containers := d.Spec.Template.Spec.Containers
		containers[0].Image = "web:2"
		slices.Reverse(containers)
		return nil
	}))(t)
	list, _ := before.Get("spec", "template", "spec", "containers")
	list.([]any)[0].(map[string]any)["image"] = "web:2"
	slices.Reverse(list.([]any))
	equal(t, field(t, must(whole.Get(ctx, "web"))(t), "spec"), field(t, before, "spec"))

	must(r.Subresource("status").Update(ctx, "web", func(d *deployment) error { d.Status.Replicas = 3; return nil }))(t)
	equal(t, field(t, must(whole.Get(ctx, "web"))(t), "status"), `{"replicas":3}`)
}

// putKey returns a change that appends to one key of a ConfigMap.
func putKey(key string) func(*configMap) error {
	return func(m *configMap) error {
		if m.Data == nil {
			m.Data = map[string]string{}
		}
		m.Data[key] += "v"
		return nil
	}
}

func TestSixteenWritersLoseNothing(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("existing")))(t)
	for name, opts := range map[string][]kube.Option{
		"existing": nil, "missing": {kube.OrCreate()}, "missing-by-put": {kube.OrCreate(), kube.ByPut()},
	} {
		want := map[string]string{}
		var writers sync.WaitGroup
		for writer := range 16 {
			keys := []string{fmt.Sprint("a", writer), fmt.Sprint("b", writer), fmt.Sprint("c", writer)}
			for _, key := range keys {
				want[key] = "v"
			}
			writers.Go(func() {
				for _, key := range keys {
					if _, err := maps.Update(t.Context(), name, putKey(key), opts...); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				}
			})
		}
		writers.Wait()
		equal(t, must(maps.Get(t.Context(), name))(t).Data, want)
	}
}

func TestUpdateRaces(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	rival := configMaps(kubetest.Connect(t, config))
	must(rival.Create(ctx, newMap("a", "k", "v")))(t)
	calls := 0
	got := must(rival.Update(ctx, "a", func(m *configMap) error {
		calls++
		if calls == 1 { // the patch will not even fit
			must(rival.Patch(ctx, "a", merge(`{"data":null}`)))(t)
		}
		m.Data = map[string]string{"was": m.Data["k"]}
		return nil
	}))(t)
	equal(t, got.Data, map[string]string{"was": ""})

	config.Timeouts.Update = 300 * time.Millisecond
	_, err := configMaps(kubetest.Connect(t, config)).Update(ctx, "a", func(m *configMap) error {
		calls++
		must(rival.Patch(ctx, "a", merge(`{"data":{"n":"`+strconv.Itoa(calls)+`"}}`)))(t)
		m.Data["mine"] = "v"
		return nil
	})
	fails(t, err, context.DeadlineExceeded, "Timeouts.Update")
	lacks(t, fmt.Sprint(must(rival.Get(ctx, "a"))(t).Data), "mine")
}

func TestUpdateOrCreate(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	maps := configMaps(c)

	got := must(maps.Update(ctx, "new", func(m *configMap) error { equal(t, *m, configMap{}); return nil }, kube.OrCreate()))(t)
	equal(t, must(maps.Get(ctx, "new"))(t), got)
	whole := must(kube.As[kube.Object](maps).Update(ctx, "whole", func(o *kube.Object) error { return o.Set("v", "data", "k") }, kube.OrCreate()))(t)
	equal(t, field(t, whole, "data"), `{"k":"v"}`)

	// A rival creates the object between the read and the write, and later deletes it there.
	for _, tc := range []struct {
		rival func() error
		want  map[string]string
	}{
		{func() error { return errOf(maps.Create(ctx, newMap("raced", "theirs", "v"))) }, map[string]string{"theirs": "v", "mine": "v"}},
		{func() error { return maps.Delete(ctx, "raced") }, map[string]string{"mine": "v"}},
	} {
		once := sync.OnceValue(tc.rival)
		got := must(maps.Update(ctx, "raced", func(m *configMap) error { return errors.Join(once(), putKey("mine")(m)) }, kube.OrCreate()))(t)
		equal(t, got.Data, tc.want)
	}

	equal(t, must(maps.Update(ctx, "a", putKey("k"), kube.OrCreate(), kube.DryRun()))(t).Data, map[string]string{"k": "v"})
	fails(t, errOf(maps.Update(ctx, "a", func(*configMap) error { return io.EOF }, kube.OrCreate())), io.EOF)
	fails(t, errOf(maps.Update(ctx, "a", putKey("not a key"), kube.OrCreate())), kube.ErrInvalid)
	fails(t, errOf(maps.Update(ctx, "a", putKey("k"), kube.OrCreate(), kube.IfUID("u"))), nil, "OrCreate", "IfUID")
	fails(t, errOf(maps.Subresource("status").Update(ctx, "a", putKey("k"), kube.OrCreate())), nil, "OrCreate", "subresource")
	fails(t, errOf(maps.InNamespace("absent").Update(ctx, "a", putKey("k"), kube.OrCreate())), kube.ErrNotFound, "absent")
	unserved := kube.For[configMap](c, kube.Kind{Group: "absent.example.com", Version: "v1", Name: "A", Plural: "as"})
	fails(t, errOf(unserved.Update(ctx, "a", func(*configMap) error { return io.EOF }, kube.OrCreate())), kube.ErrNotServed)
	equal(t, names(must(maps.List(ctx))(t)), []string{"new", "raced", "whole"})
}

// alwaysConflicts answers a read with an object, and a write with a conflict.
func alwaysConflicts(req *http.Request) (*http.Response, error) {
	if isPatch(req) {
		return respond(http.StatusConflict, `{"reason":"Conflict"}`)
	}
	return respond(http.StatusOK, `{"metadata":{"name":"a","resourceVersion":"1"}}`)
}

func TestUpdateTimeoutLeavesOutTheCallersFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, calls := time.Now(), 0
		_, err := configMaps(faulty(t, alwaysConflicts)).Update(t.Context(), "a", func(m *configMap) error {
			calls++
			pass(time.Hour)
			return putKey("k")(m)
		})
		fails(t, err, kube.ErrTimeout, "Timeouts.Update")
		fails(t, err, kube.ErrConflict)
		equal(t, time.Since(start)-time.Duration(calls)*time.Hour, 2*time.Minute)
	})
}

func TestUpdateTimeoutBlamesAWebhookOnlyForAWrite(t *testing.T) {
	for method, want := range map[string]string{http.MethodGet: "overloaded", http.MethodPatch: "admission webhook"} {
		synctest.Test(t, func(t *testing.T) {
			c := faulty(t, func(req *http.Request) (*http.Response, error) {
				if req.Method != method {
					return alwaysConflicts(req)
				}
				<-req.Context().Done()
				return nil, req.Context().Err()
			}, func(c *kube.Config) { c.Timeouts.Update = time.Second })
			fails(t, errOf(configMaps(c).Update(t.Context(), "a", putKey("k"))), kube.ErrTimeout, "Timeouts.Update", want)
		})
	}
}

func TestCloseEndsUpdatesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := faulty(t, alwaysConflicts), time.Now()
		time.AfterFunc(time.Minute, c.Close)
		fails(t, errOf(configMaps(c).Update(t.Context(), "a", putKey("k"))), kube.ErrConflict, "closed")
		equal(t, time.Since(start), time.Minute)
	})
}

func TestByPutNeedsNoPermissionToPatch(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	admin := kubetest.Connect(t, config)
	must(kube.For[kube.Object](admin, kube.ConfigMaps).Create(ctx, object(t, `{"metadata":{"name":"a"},"binaryData":{"b":"AA=="}}`)))(t)
	config.Token = testkit.Account(t, admin, "writer")
	kubetest.Grant(t, admin, "writer", admin.Namespace(), kubetest.Allow(kube.ConfigMaps, "get", "update"))
	maps := configMaps(kubetest.Connect(t, config))

	fails(t, errOf(maps.Update(ctx, "a", putKey("k"))), kube.ErrForbidden, "patch", "ByPut()")
	must(maps.Update(ctx, "a", putKey("k"), kube.ByPut()))(t)
	must(maps.Update(ctx, "a", putKey("dry"), kube.ByPut(), kube.DryRun()))(t)
	check(t, maps.AddFinalizer(ctx, "a", "a.io/one", kube.ByPut()))
	got := must(kube.As[kube.Object](maps).Get(ctx, "a"))(t)
	equal(t, field(t, got, "data"), `{"k":"v"}`)
	equal(t, field(t, got, "binaryData"), `{"b":"AA=="}`)
	equal(t, got.Meta().Finalizers, []string{"a.io/one"})
}

func TestByPutIsGuardedWhateverTheFunctionClears(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	maps := configMaps(c)
	must(maps.Create(ctx, newMap("a")))(t)
	rival := sync.OnceValue(func() error { return errOf(maps.Update(ctx, "a", putKey("theirs"))) })
	got := must(maps.Update(ctx, "a", func(m *configMap) error {
		m.Metadata = kube.ObjectMeta{}
		return errors.Join(rival(), putKey("mine")(m))
	}, kube.ByPut()))(t)
	equal(t, got.Data, map[string]string{"theirs": "v", "mine": "v"})

	// A PUT can create a Lease, but Update must not bring a deleted one back.
	leases := kube.For[kube.Object](c, kube.Leases)
	must(leases.WithName("a").Create(ctx, kube.Object{}))(t)
	_, err := leases.Update(ctx, "a", func(o *kube.Object) error {
		*o = kube.Object{"spec": kube.Object{"holderIdentity": "me"}}
		return leases.Delete(ctx, "a")
	}, kube.ByPut())
	fails(t, err, kube.ErrNotFound)
	fails(t, errOf(leases.Get(ctx, "a")), kube.ErrNotFound)
}

func TestUpdateWritesNoOtherObject(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a")))(t)
	for _, name := range []string{"a", "missing"} {
		update := func(meta kube.ObjectMeta) error {
			return errOf(maps.Update(ctx, name, func(m *configMap) error { m.Metadata = meta; return nil }, kube.ByPut(), kube.OrCreate()))
		}
		fails(t, update(kube.ObjectMeta{Name: "other"}), nil, `name "other" contradicts`)
		fails(t, update(kube.ObjectMeta{Namespace: "default"}), nil, `namespace "default" contradicts`)
		if name == "a" {
			fails(t, update(kube.ObjectMeta{UID: "other"}), kube.ErrInvalid, "metadata.uid")
		}
	}
	equal(t, names(must(maps.List(ctx))(t)), []string{"a"})
}

// The server's own refusal would be withheld, since the object is a Secret.
func TestUpdateSaysThatTheFunctionChangedTheName(t *testing.T) {
	t.Parallel()
	secrets, ctx := kube.For[kube.Object](kubetest.Client(t), kube.Secrets), t.Context()
	stored := must(secrets.WithName("a").Create(ctx, kube.Object{}))(t)
	_, err := secrets.Update(ctx, "a", func(o *kube.Object) error { *o = object(t, `{"metadata":{"name":"b"}}`); return nil })
	fails(t, err, kube.ErrInvalid, "changed metadata.name")
	equal(t, must(secrets.Get(ctx, "a"))(t), stored)
}

type (
	policyRule struct {
		Path    string `json:"path"`
		Message string `json:"message"` // required
		Allow   bool   `json:"allow"`   // true by default
	}
	policyBody struct {
		Rules []policyRule `json:"rules,omitempty"`
	}
	rulePolicy struct {
		Spec   policyBody `json:"spec"`
		Status policyBody `json:"status"`
	}
)

// rulePolicies installs a kind with a schema for rulePolicy. Only v1 has a status subresource.
func rulePolicies(t *testing.T, c *kube.Client, version string) kube.Resource[rulePolicy] {
	const (
		rule = `{"type":"object","required":["message"],"properties":{
			"path":{"type":"string"},"message":{"type":"string"},"allow":{"type":"boolean","default":true}}}`
		rules = `{"type":"array","items":` + rule + `}`
		body  = `{"type":"object","properties":{"rules":` + rules + `,"main":` + rule + `,
			"byHost":{"type":"object","additionalProperties":` + rules + `}}}`
		schema = `"schema":{"openAPIV3Schema":{"type":"object","properties":{"spec":` + body + `,"status":` + body + `}}}`
	)
	must(kube.For[kube.Object](c, kube.CustomResourceDefinitions).Apply(t.Context(), "test", object(t, `{
		"metadata":{"name":"rulepolicies.update.example.com"},
		"spec":{"group":"update.example.com","scope":"Namespaced","names":{"kind":"RulePolicy","plural":"rulepolicies"},"versions":[
			{"name":"v1","served":true,"storage":true,"subresources":{"status":{}},`+schema+`},
			{"name":"v1beta1","served":true,"storage":false,`+schema+`}]}}`)))(t)
	kind := kube.Kind{Group: "update.example.com", Version: version, Name: "RulePolicy", Plural: "rulepolicies", Namespaced: true}
	r := kube.For[rulePolicy](c, kind)
	eventually(t, "the kind to be served", func() bool { return errOf(c.Resolve(t.Context(), kind)) == nil && errOf(r.List(t.Context())) == nil })
	return r
}

func TestUpdateStoresTheZerosThatItAdds(t *testing.T) {
	t.Parallel()
	type body struct {
		Rules  []policyRule            `json:"rules,omitzero"`
		ByHost map[string][]policyRule `json:"byHost,omitzero"`
		Main   policyRule              `json:"main,omitzero"`
	}
	type policy struct {
		Spec   body `json:"spec,omitzero"`
		Status body `json:"status,omitzero"`
	}
	r, ctx := kube.As[policy](rulePolicies(t, kubetest.Client(t), "v1")), t.Context()
	whole := kube.As[kube.Object](r)
	const empty = `{"path":"","message":"","allow":false}` // though allow defaults to true
	for i, tc := range []struct {
		edit func(*body)
		want string
	}{
		{func(b *body) { b.Rules = []policyRule{{}} }, `"rules":[` + empty + `]`},
		{func(b *body) { b.ByHost = map[string][]policyRule{"a.io": {{}}} }, `"byHost":{"a.io":[` + empty + `]}`},
		{func(b *body) { b.Main.Path = "/" }, `"main":{"path":"/","message":"","allow":false}`},
	} {
		want := field(t, object(t, `{`+tc.want+`}`))
		for method, option := range map[string]kube.Option{"patch": {}, "put": kube.ByPut(), "create": kube.OrCreate()} {
			name := fmt.Sprint(method, i)
			t.Run(name, func(t *testing.T) {
				if method != "create" {
					must(whole.WithName(name).Create(ctx, kube.Object{}))(t)
					must(r.Subresource("status").Update(ctx, name, func(p *policy) error { tc.edit(&p.Status); return nil }, option))(t)
					equal(t, field(t, must(whole.Get(ctx, name))(t), "status"), want)
				}
				must(r.Update(ctx, name, func(p *policy) error { tc.edit(&p.Spec); return nil }, option))(t)
				equal(t, field(t, must(whole.Get(ctx, name))(t), "spec"), want)
			})
		}
	}

	// An element that was there keeps lacking what the function did not touch.
	must(whole.WithName("old").Create(ctx, object(t, `{"spec":{"rules":[{"message":"m"}]}}`)))(t)
	must(r.Update(ctx, "old", func(p *policy) error { p.Spec.Rules[0].Allow = false; return nil }))(t)
	equal(t, field(t, must(whole.Get(ctx, "old"))(t), "spec"), `{"rules":[{"allow":false,"message":"m"}]}`)
}

func TestUpdateRefusesAnOlderCopy(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	maps := configMaps(kubetest.Connect(t, config))
	old := must(maps.Create(ctx, newMap("a", "k", "old")))(t)
	current := must(maps.Patch(ctx, "a", merge(`{"metadata":{"finalizers":["a.io/b"]},"data":{"theirs":"v"}}`)))(t)
	restore := func(m *configMap) error { *m = old; return nil }

	before := len(sent.all())
	refusedByUs(t, errOf(maps.Update(ctx, "a", restore)), kube.ErrConflict, "resourceVersion")
	fails(t, errOf(maps.Update(ctx, "a", restore, kube.ByPut())), kube.ErrConflict, "resourceVersion")
	fails(t, errOf(maps.Update(ctx, "a", restore, kube.Lenient())), kube.ErrConflict, "resourceVersion")
	fails(t, errOf(maps.Update(ctx, "missing", restore, kube.OrCreate())), kube.ErrConflict, "resourceVersion")
	equal(t, len(sent.all())-before, 4) // one read each
	equal(t, must(maps.Get(ctx, "a"))(t), current)

	old.Metadata.ResourceVersion = ""
	equal(t, must(maps.Update(ctx, "a", restore))(t).Data, old.Data)
	patches := sent.count(isPatch)
	must(maps.Update(ctx, "a", restore))(t)
	equal(t, sent.count(isPatch), patches)
}

func TestIfResourceVersion(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	pods := kube.For[kube.Object](c, kube.Pods)
	for verb, call := range map[string]func(name string, opts ...kube.Option) error{
		"delete":    func(name string, opts ...kube.Option) error { return pods.Delete(ctx, name, opts...) },
		"evict":     func(name string, opts ...kube.Option) error { return pods.Evict(ctx, name, opts...) },
		"finalizer": func(name string, opts ...kube.Option) error { return pods.AddFinalizer(ctx, name, "a.io/b", opts...) },
		"update": func(name string, opts ...kube.Option) error {
			return errOf(pods.Update(ctx, name, setting(t, `{"metadata":{"labels":{"c":"d"}}}`), opts...))
		},
	} {
		judged := must(pods.WithName(verb).Create(ctx, object(t, `{"spec":{"containers":[{"name":"a","image":"a"}]}}`)))(t).Meta()
		current := must(pods.Patch(ctx, verb, merge(`{"metadata":{"labels":{"a":"b"}}}`)))(t)
		fails(t, call(verb, kube.IfResourceVersion(judged.ResourceVersion), kube.IfUID(judged.UID)), kube.ErrConflict)
		fails(t, call(verb, kube.IfResourceVersion("")), nil, "IfResourceVersion is empty")
		equal(t, must(pods.Get(ctx, verb))(t), current)
		check(t, call(verb, kube.IfResourceVersion(current.Meta().ResourceVersion)))
	}

	// The condition still holds after a lost race.
	version := must(pods.Get(ctx, "update"))(t).Meta().ResourceVersion
	_, err := pods.Update(ctx, "update", func(o *kube.Object) error {
		return errors.Join(errOf(pods.Patch(ctx, "update", merge(`{"metadata":{"labels":{"rival":"a"}}}`))), o.Set("a", "metadata", "labels", "mine"))
	}, kube.IfResourceVersion(version))
	fails(t, err, kube.ErrConflict, "resourceVersion")
}

func TestUpdateWritesAZeroThatARuleReads(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	kind := kube.Kind{Group: "rules." + c.Namespace() + ".example.com", Version: "v1", Name: "Gate", Plural: "gates", Namespaced: true}
	const schema = `type: object, properties: {spec: {type: object, properties: {rules: {type: array, maxItems: 9, items: {type: object,
  properties: {path: {type: string}, allow: {type: boolean}}, x-kubernetes-validations: [{rule: "!self.allow || self.path != '/'"}]}}}}}`
	must(c.ApplyManifest(ctx, "test", parsed(t, strings.Replace(rivalCRD(kind.Group, kind.Plural, "kind: Gate", "v1"), "type: object", schema, 1))))(t)
	r := kube.For[rulePolicy](c, kind)
	must(kube.As[kube.Object](r).WithName("a").Create(ctx, kube.Object{}))(t)
	must(r.Update(ctx, "a", func(p *rulePolicy) error { p.Spec.Rules = []policyRule{{Path: "/"}}; return nil }, kube.Lenient()))(t) // the schema has no message
	equal(t, field(t, must(kube.As[kube.Object](r).Get(ctx, "a"))(t), "spec"), `{"rules":[{"allow":false,"path":"/"}]}`)
}

func TestFinalizers(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a", "k", "v")))(t)
	for _, finalizer := range []string{"a.io/one", "a.io/two", "a.io/one"} {
		check(t, maps.AddFinalizer(ctx, "a", finalizer))
	}
	check(t, maps.Delete(ctx, "a"))
	check(t, maps.RemoveFinalizer(ctx, "a", "a.io/one"))
	equal(t, must(maps.Get(ctx, "a"))(t).Metadata.Finalizers, []string{"a.io/two"})
	for range 2 {
		check(t, maps.RemoveFinalizer(ctx, "a", "a.io/two"))
	}
	fails(t, maps.AddFinalizer(ctx, "a", "a.io/one"), kube.ErrNotFound)
}

func TestRemoveFinalizerRefusesOneInANamespacesSpec(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	namespaces := kube.For[kube.Object](c, kube.Namespaces)
	fails(t, namespaces.RemoveFinalizer(ctx, c.Namespace(), "kubernetes"), kube.ErrInvalid, `Subresource("finalize")`)
	check(t, namespaces.AddFinalizer(ctx, c.Namespace(), "a.io/b"))
	check(t, namespaces.RemoveFinalizer(ctx, c.Namespace(), "a.io/b"))
	check(t, namespaces.RemoveFinalizer(ctx, "absent", "kubernetes"))
	stored := must(namespaces.Get(ctx, c.Namespace()))(t)
	equal(t, field(t, stored, "spec"), `{"finalizers":["kubernetes"]}`)
	equal(t, stored.Meta().Finalizers, nil)
}

func TestFinalizerOptions(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[kube.Object](c, widgets(t, c))
	must(r.WithName("a").Create(ctx, kube.Object{}))(t)
	fails(t, r.Subresource("status").AddFinalizer(ctx, "a", "a.io/one"), kube.ErrInvalid, "/metadata/finalizers")
	check(t, r.AddFinalizer(ctx, "a", "a.io/one"))
	fails(t, r.Subresource("status").RemoveFinalizer(ctx, "a", "a.io/one"), kube.ErrInvalid, "/metadata/finalizers")
	check(t, r.Delete(ctx, "a"))
	check(t, r.RemoveFinalizer(ctx, "a", "a.io/one"))
	fails(t, r.AddFinalizer(ctx, "a", "a.io/one", kube.OrCreate()), nil, "AddFinalizer cannot honour the option OrCreate")
	fails(t, r.RemoveFinalizer(ctx, "a", "a.io/one", kube.OrCreate()), nil, "RemoveFinalizer cannot honour the option OrCreate")
	fails(t, errOf(r.Get(ctx, "a")), kube.ErrNotFound)
}

// The server refuses a patch of more than 10,000 operations.
func TestUpdateOfMoreValuesThanAPatchTakes(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[kube.Object](c, widgets(t, c))
	for name, lengths := range map[string][]int{"one-list": {10_500}, "many-lists": slices.Repeat([]int{900}, 12)} {
		setAll := func(value int) func(*kube.Object) error {
			return func(o *kube.Object) error {
				for i, length := range lengths {
					(*o)[fmt.Sprint("list", i)] = slices.Repeat([]int{value}, length)
				}
				return nil
			}
		}
		must(r.Update(ctx, name, setAll(1), kube.OrCreate()))(t)
		// The patch must still be guarded, so the rival's label survives.
		rival := sync.OnceValue(func() error { return errOf(r.Patch(ctx, name, merge(`{"metadata":{"labels":{"a":"b"}}}`))) })
		got := must(r.Update(ctx, name, func(o *kube.Object) error { return errors.Join(rival(), setAll(2)(o)) }))(t)
		equal(t, got.Meta().Labels, map[string]string{"a": "b"})
		for i, length := range lengths {
			equal(t, field(t, got, fmt.Sprint("list", i)), "["+strings.Repeat("2,", length-1)+"2]")
		}
	}
}

func TestUpdateKeepsWhatAWholeObjectLacks(t *testing.T) {
	t.Parallel()
	r, ctx := kube.For[kube.Object](kubetest.Client(t), kube.Deployments), t.Context()
	assign := func(text string) func(*kube.Object) error {
		return func(o *kube.Object) error { *o = object(t, text); return nil }
	}
	nameless := strings.Replace(deploymentJSON, `"name":"web"`, `"finalizers":["a.io/b"]`, 1)
	for range 2 {
		must(r.Update(ctx, "a", assign(nameless), kube.OrCreate()))(t)
	}
	got := must(r.Subresource("status").Update(ctx, "a", assign(`{"status":{"replicas":1}}`)))(t)
	equal(t, got.Meta().Finalizers, []string{"a.io/b"})
	equal(t, field(t, got, "status"), `{"replicas":1}`)
	template, _ := got.Get("spec", "template") // before Kubernetes 1.34 it has a null creationTimestamp
	must(r.Patch(ctx, "a", kube.JSONPatch(kube.PatchOp{Op: "test", Path: "/spec/template", Value: template})))(t)
}
