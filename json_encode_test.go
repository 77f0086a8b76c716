package kube_test

import (
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestUntaggedFieldsAreNotDroppedSilently(t *testing.T) {
	t.Parallel()
	type untagged struct{ Data map[string]string }
	c, ctx, value := kubetest.Client(t), t.Context(), untagged{map[string]string{"k": "v"}}
	r := kube.For[untagged](c, kube.ConfigMaps).WithName("a")
	must(configMaps(c).Create(ctx, newMap("a")))(t)
	for _, err := range []error{
		errOf(r.Create(ctx, value)), errOf(r.Apply(ctx, "m", value)), errOf(r.Patch(ctx, "a", kube.MergePatch(value))),
		errOf(r.Update(ctx, "a", func(u *untagged) error { *u = value; return nil })),
	} {
		fails(t, err, nil, "/Data needs a json tag")
	}
}
