package kube_test

import (
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestCreate(t *testing.T) {
	t.Parallel()
	c, other, ctx := kubetest.Client(t), kubetest.Client(t), t.Context()
	generated := must(configMaps(c).Create(ctx, configMap{Metadata: kube.ObjectMeta{GenerateName: "job-"}}))(t)
	equal(t, len(generated.Metadata.Name), len("job-xxxxx"))
	own := configMap{Metadata: kube.ObjectMeta{Name: "a", Namespace: other.Namespace()}}
	equal(t, must(configMaps(c).Create(ctx, own))(t).Metadata.Namespace, other.Namespace())
	type bare struct {
		Data map[string]string `json:"data"`
	}
	must(kube.For[bare](c, kube.ConfigMaps).WithName("bare").Create(ctx, bare{map[string]string{"k": "v"}}))(t)
	equal(t, must(configMaps(c).Get(ctx, "bare"))(t).Data["k"], "v")
}
