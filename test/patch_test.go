package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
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

func TestApplyWhatWasRead(t *testing.T) {
	t.Parallel()
	maps := kube.For[kube.Object](kubetest.Client(t), kube.ConfigMaps).WithName("a")
	read := must(maps.Apply(t.Context(), "m", object(t, `{"data":{"k":"1"}}`)))(t)
	check(t, read.Set("2", "data", "k"))
	equal(t, must(maps.Apply(t.Context(), "m", read))(t).GetString("data", "k"), "2")
	contains(t, field(t, read, "metadata"), "managedFields")
}
