package kube_test

import (
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestWatchSeveralNamespaces(t *testing.T) {
	t.Parallel()
	config, other, ctx := kubetest.Config(t), kubetest.Client(t), t.Context()
	c := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, c, "reader")
	for _, in := range []*kube.Client{c, other} {
		kubetest.Grant(t, c, "reader", in.Namespace(), kubetest.Allow(kube.ConfigMaps, "list", "watch"))
		must(configMaps(in).Create(ctx, newMap("a")))(t)
	}
	w := startWatch(t, configMaps(kubetest.Connect(t, config)).InNamespace(c.Namespace(), other.Namespace()), kube.WatchOptions{SendSynced: true})
	w.expect("ADDED a", "ADDED a", "SYNCED")
	for _, in := range []*kube.Client{c, other} {
		check(t, configMaps(in).Delete(ctx, "a"))
		equal(t, w.expect("DELETED a").Key.Namespace, in.Namespace())
	}
}
