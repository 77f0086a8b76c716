package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestApply(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Apply(ctx, "first", newMap("a", "one", "1", "two", "2")))(t)
	equal(t, must(maps.Apply(ctx, "second & co", newMap("a", "three", "3")))(t).Data, map[string]string{"one": "1", "two": "2", "three": "3"})
	err := errOf(maps.Apply(ctx, "first", newMap("a", "three", "mine")))
	fails(t, err, kube.ErrConflict, ".data.three", `"second & co"`)
	var status *kube.StatusError
	errors.As(err, &status)
	equal(t, status.Causes, []kube.StatusCause{{Reason: "FieldManagerConflict", Field: ".data.three", Message: `conflict with "second & co"`}})
	must(maps.Apply(ctx, "first", newMap("a", "three", "dry"), kube.Force(), kube.DryRun()))(t)
	equal(t, must(maps.Get(ctx, "a"))(t).Data["three"], "3")
	equal(t, must(maps.Apply(ctx, "first", newMap("a", "three", "mine"), kube.Force()))(t).Data, map[string]string{"three": "mine"})

	for _, text := range []string{"a\u0085b \u007f\u009f\ufffe\uffff\ufeff\u2028 \x00/😀", strings.Repeat("<", 1<<20-10)} {
		equal(t, must(maps.Apply(ctx, "m", newMap("text", "k", text)))(t).Data["k"], text)
		equal(t, must(maps.Create(ctx, newMap("new", "k", text), kube.DryRun()))(t).Data["k"], text)
	}
	equal(t, must(maps.Apply(ctx, "m", json.RawMessage(`{"metadata":{"name":"text"},"data":{"k":"\/\ud83d\ude00"}}`)))(t).Data["k"], "/😀")
}

func TestPatchFormats(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	deployments, custom := kube.For[kube.Object](c, kube.Deployments), kube.For[kube.Object](c, widgets(t, c))
	must(deployments.Create(ctx, object(t, deploymentJSON)))(t)
	must(custom.Create(ctx, object(t, deploymentJSON)))(t)
	strategic := kube.StrategicPatch(object(t, `{"spec":{"template":{"spec":{"containers":[{"name":"proxy","image":"proxy:2"}]}}}}`))
	contains(t, fmt.Sprint(must(deployments.Patch(ctx, "web", strategic))(t)["spec"]), "web:1", "proxy:2")
	fails(t, errOf(custom.Patch(ctx, "web", strategic)), nil, "415")
	patched := must(custom.Patch(ctx, "web", kube.JSONPatch(
		kube.PatchOp{Op: "add", Path: kube.JSONPointer("spec", "a/b~1"), Value: int64(1<<63 - 1)},
		kube.PatchOp{Op: "copy", From: kube.JSONPointer("spec", "a/b~1"), Path: "/spec/copy"},
		kube.PatchOp{Op: "remove", Path: "/spec/template"})))(t)
	for _, key := range []string{"a/b~1", "copy"} {
		n, _ := patched.GetInt("spec", key)
		equal(t, n, 1<<63-1)
	}
}

func TestApplyTakesAnyJSONText(t *testing.T) {
	t.Parallel()
	r := configMaps(kubetest.Client(t)).WithName("a")
	got := must(r.Apply(t.Context(), "m", json.RawMessage("{\"data\":\t{\"k\":\"a\\/b \\ud83d\\ude00 \u0085\"}}")))(t)
	equal(t, got.Data["k"], "a/b \U0001F600 \u0085")
}

func TestApplyWhatWasRead(t *testing.T) {
	t.Parallel()
	maps := kube.For[kube.Object](kubetest.Client(t), kube.ConfigMaps).WithName("a")
	read := must(maps.Apply(t.Context(), "m", object(t, `{"data":{"k":"1"}}`)))(t)
	check(t, read.Set("2", "data", "k"))
	equal(t, must(maps.Apply(t.Context(), "m", read))(t).GetString("data", "k"), "2")
	contains(t, field(t, read, "metadata"), "managedFields")
}

func TestApplyRemovesAKeyThatLeavesStringData(t *testing.T) {
	t.Parallel()
	secrets, ctx := kube.For[kube.Object](kubetest.Client(t), kube.Secrets).WithName("login"), t.Context()
	apply := func(text string, opts ...kube.Option) string {
		given := object(t, text)
		applied := must(secrets.Apply(ctx, "m", given, opts...))(t)
		equal(t, given, object(t, text))
		return field(t, applied, "data")
	}
	const all = `{"both":"Yg==","empty":"","kept":"ZA==","old":"w6k="}`
	equal(t, apply(`{"data":{"kept":"ZA==","both":"ZA=="},"stringData":{"both":"b","old":"é","empty":null}}`), all)
	equal(t, apply(`{"stringData":{"both":"b"}}`, kube.DryRun()), `{"both":"Yg=="}`)
	equal(t, field(t, must(secrets.Get(ctx, "login"))(t), "data"), all)
	equal(t, apply(`{"data":{"kept":"ZA=="},"stringData":{"both":"c"}}`), `{"both":"Yw==","kept":"ZA=="}`)

	err := errOf(secrets.Apply(ctx, "other", object(t, `{"stringData":{"both":"hunter2"}}`)))
	fails(t, err, kube.ErrConflict, ".data.both")
	lacks(t, fmt.Sprintf("%v %#[1]v", err), "hunter2", "aHVudGVyMg")
	fails(t, errOf(secrets.Apply(ctx, "m", object(t, `{"data":[],"stringData":{"k":"v"}}`))), kube.ErrInvalid, "data: wrong type")
	equal(t, apply(`{"stringData":{}}`), "null")
}

// Other clients send stringData as it is, which leaves the keys of data without an owner.
func TestApplyTakesOverOnlyTheSecretKeysThatItSends(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	req := must(http.NewRequestWithContext(ctx, http.MethodPatch, "/api/v1/namespaces/"+c.Namespace()+"/secrets/login?fieldManager=m",
		strings.NewReader(`{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {kept: a, droppedLater: a, droppedAtOnce: a}}`)))(t)
	req.Header.Set("Content-Type", "application/apply-patch+yaml")
	resp := must(c.Do(req))(t)
	check(t, kube.CheckResponse(resp))
	check(t, resp.Body.Close())

	secrets := kube.For[kube.Object](c, kube.Secrets).WithName("login")
	must(secrets.Apply(ctx, "m", object(t, `{"stringData":{"kept":"b","droppedLater":"a"}}`)))(t)
	applied := must(secrets.Apply(ctx, "m", object(t, `{"stringData":{"kept":"b"}}`)))(t)
	equal(t, field(t, applied, "data"), `{"droppedAtOnce":"YQ==","kept":"Yg=="}`)
}

func TestApplyLeavesAggregatedRulesToTheControlPlane(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Start(t, &kubetest.Options{Controllers: true}).Client(t), t.Context()
	roles := kube.For[kube.Object](c, kube.ClusterRoles)
	const rules = `[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]`
	must(roles.Apply(ctx, "m", object(t, `{"metadata":{"name":"part","labels":{"part":"yes"}},"rules":`+rules+`}`)))(t)
	whole := func(rules string) string {
		return `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":"whole"},
			"aggregationRule":{"clusterRoleSelectors":[{"matchLabels":{"part":"yes"}}]},"rules":` + rules + `}`
	}
	// The first release is applied with its empty rules, as other clients do.
	req := must(http.NewRequestWithContext(ctx, http.MethodPatch, "/apis/rbac.authorization.k8s.io/v1/clusterroles/whole?fieldManager=m", strings.NewReader(whole("[]"))))(t)
	req.Header.Set("Content-Type", "application/apply-patch+yaml")
	resp := must(c.Do(req))(t)
	check(t, kube.CheckResponse(resp))
	check(t, resp.Body.Close())
	eventually(t, "the rules to be aggregated", func() bool { return field(t, must(roles.Get(ctx, "whole"))(t), "rules") == rules })

	for _, given := range []string{"[]", "null", strings.Replace(rules, "get", "list", 1)} {
		for _, option := range []kube.Option{kube.DryRun(), kube.Force()} {
			equal(t, field(t, must(roles.Apply(ctx, "m", object(t, whole(given)), option))(t), "rules"), rules)
			equal(t, field(t, must(c.ApplyManifest(ctx, "m", parsed(t, whole(given)), option))(t)[0], "rules"), rules)
		}
	}
}
