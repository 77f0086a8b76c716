package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

type (
	policyRule struct {
		Path    string `json:"path"`
		Message string `json:"message"` // required
		Allow   bool   `json:"allow"`   // true by default
	}
	policyQuota struct {
		Rule   policyRule        `json:"rule"` // required, as are the next three
		Hosts  []string          `json:"hosts"`
		Labels map[string]string `json:"labels"`
		Seed   []byte            `json:"seed"`
		Other  policyRule        `json:"other"`
	}
	policyOwner struct {
		Name string `json:"name,omitempty"` // required, as is the next
		ID   *int   `json:"id"`
	}
	policyBody struct {
		Rules  []policyRule            `json:"rules,omitempty"`
		ByHost map[string][]policyRule `json:"byHost,omitempty"`
		ByName map[string]policyRule   `json:"byName,omitempty"`
		Main   policyRule              `json:"main"`
		Quota  *policyQuota            `json:"quota,omitempty"`
		Owner  *policyOwner            `json:"owner,omitempty"`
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
			"byHost":{"type":"object","additionalProperties":` + rules + `},
			"byName":{"type":"object","additionalProperties":` + rule + `},
			"quota":{"type":"object","required":["rule","hosts","labels","seed"],"properties":{"rule":` + rule + `,"other":` + rule + `,
				"hosts":{"type":"array","items":{"type":"string"}},"seed":{"type":"string"},
				"labels":{"type":"object","additionalProperties":{"type":"string"}}}},
			"owner":{"type":"object","required":["name","id"],"properties":{"name":{"type":"string"},"id":{"type":"integer"}}}}}`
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

func TestUpdateWritesRequiredZeros(t *testing.T) {
	t.Parallel()
	r, ctx := rulePolicies(t, kubetest.Client(t), "v1"), t.Context()
	whole := kube.As[kube.Object](r)
	const empty = `{"message":"","allow":true}` // the server's default replaces the zero that it does not require
	for i, tc := range []struct {
		edit func(*policyBody)
		want string
	}{
		{func(b *policyBody) { b.Rules = []policyRule{{Message: "m"}, {}} }, `"rules":[{"message":"m","allow":true},` + empty + `]`},
		{func(b *policyBody) { b.ByName = map[string]policyRule{"a.b/c[0]": {}} }, `"byName":{"a.b/c[0]":` + empty + `}`},
		{func(b *policyBody) { b.ByHost = map[string][]policyRule{"a.io": {{}}} }, `"byHost":{"a.io":[` + empty + `]}`},
		{func(b *policyBody) { b.Main.Path = "/" }, `"main":{"path":"/","message":"","allow":true}`},
		{func(b *policyBody) { b.Quota = &policyQuota{} }, `"quota":{"rule":` + empty + `,"hosts":[],"labels":{},"seed":""}`},
	} {
		want := field(t, object(t, `{`+tc.want+`}`))
		for method, option := range map[string]kube.Option{"patch": {}, "put": kube.ByPut(), "create": kube.OrCreate()} {
			name, calls := fmt.Sprint(method, i), 0
			t.Run(name, func(t *testing.T) {
				if method != "create" {
					must(whole.WithName(name).Create(ctx, kube.Object{}))(t)
				}
				must(r.Update(ctx, name, func(p *rulePolicy) error { calls++; tc.edit(&p.Spec); return nil }, option, kube.Strict()))(t)
				equal(t, calls, 1)
				if method != "create" {
					must(r.Subresource("status").Update(ctx, name, func(p *rulePolicy) error { tc.edit(&p.Status); return nil }, option, kube.Strict()))(t)
					equal(t, field(t, must(whole.Get(ctx, name))(t), "status"), want)
				}
				equal(t, field(t, must(whole.Get(ctx, name))(t), "spec"), want)
			})
		}
	}

	// A nil pointer and a field under omitempty have no zero to write.
	_, err := r.Update(ctx, "patch0", func(p *rulePolicy) error { p.Spec.Owner, p.Spec.Main.Path = &policyOwner{}, "/"; return nil })
	fails(t, err, kube.ErrInvalid, "spec.owner.name: Required", "spec.owner.id: Required")
	lacks(t, fmt.Sprint(err), "spec.main.message")
}

func TestUpdateKeepZeros(t *testing.T) {
	t.Parallel()
	r, ctx := rulePolicies(t, kubetest.Client(t), "v1"), t.Context()
	deny := func(p *rulePolicy) error {
		p.Spec.Rules = append(p.Spec.Rules, policyRule{Path: "/admin", Allow: false})
		return nil
	}
	equal(t, must(r.Update(ctx, "a", deny, kube.OrCreate(), kube.KeepZeros()))(t).Spec.Rules, []policyRule{{Path: "/admin", Allow: false}})
	must(r.Update(ctx, "a", deny))(t)
	equal(t, must(r.Update(ctx, "a", deny, kube.KeepZeros()))(t).Spec.Rules,
		[]policyRule{{Path: "/admin", Allow: false}, {Path: "/admin", Allow: true}, {Path: "/admin", Allow: false}})
}

func TestUpdateWritesAZeroThatARuleReads(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	kind := kube.Kind{Group: "rules." + c.Namespace() + ".example.com", Version: "v1", Name: "Gate", Plural: "gates", Namespaced: true}
	const schema = `type: object, properties: {spec: {type: object, properties: {rules: {type: array, maxItems: 9, items: {type: object,
  properties: {path: {type: string}, allow: {type: boolean}}, x-kubernetes-validations: [{rule: "!self.allow || self.path != '/'"}]}}}}}`
	must(c.ApplyManifest(ctx, "test", parsed(t, strings.Replace(rivalCRD(kind.Group, kind.Plural, "kind: Gate", "v1"), "type: object", schema, 1))))(t)
	r := kube.For[rulePolicy](c, kind)
	must(r.Update(ctx, "a", func(p *rulePolicy) error { p.Spec.Rules = []policyRule{{Path: "/"}}; return nil }, kube.OrCreate()))(t)
	equal(t, field(t, must(kube.As[kube.Object](r).Get(ctx, "a"))(t), "spec"), `{"rules":[{"allow":false,"path":"/"}]}`)
}
