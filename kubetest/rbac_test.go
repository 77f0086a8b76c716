package kubetest_test

import (
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestServiceAccountHasOnlyItsRules(t *testing.T) {
	t.Parallel()
	config, other := kubetest.Config(t), kubetest.Config(t).Namespace
	admin, own := kubetest.Connect(t, config), config.Namespace
	c := kubetest.Connect(t, kubetest.ServiceAccount(t, config, "app", kubetest.Allow(kube.ConfigMaps, "get", "list"),
		kubetest.Rule{APIGroups: []string{""}, Resources: []string{"pods/status"}, ResourceNames: []string{"web"}, Verbs: []string{"patch"}}))
	expect := func(want bool, verb string, ref kube.Ref) {
		t.Helper()
		if got := testkit.Must(c.Can(t.Context(), verb, ref))(t); got != want {
			t.Errorf("%s %+v: got allowed=%v, want %v", verb, ref, got, want)
		}
	}
	expect(true, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: own})
	expect(false, "create", kube.Ref{Kind: kube.ConfigMaps, Namespace: own})
	expect(false, "list", kube.Ref{Kind: kube.Secrets, Namespace: own})
	expect(true, "patch", kube.Ref{Kind: kube.Pods, Namespace: own, Name: "web", Subresource: "status"})
	expect(false, "patch", kube.Ref{Kind: kube.Pods, Namespace: own, Name: "db", Subresource: "status"})
	expect(false, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: other})

	kubetest.Grant(t, admin, "app", other, kubetest.Allow(kube.ConfigMaps, "list"))
	expect(true, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: other})
	expect(false, "list", kube.Ref{Kind: kube.ConfigMaps})
	kubetest.Grant(t, admin, "app", "", kubetest.Allow(kube.ConfigMaps, "list"), kubetest.Allow(kube.Nodes, "*"))
	expect(true, "list", kube.Ref{Kind: kube.ConfigMaps})
	expect(true, "delete", kube.Ref{Kind: kube.Nodes})

	c = kubetest.Connect(t, kubetest.ServiceAccount(t, config, "no-rules"))
	expect(false, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: own})
	wantFatal(t, "verbs", func(t testing.TB) { kubetest.ServiceAccount(t, config, "bad", kubetest.Allow(kube.Pods)) })
}

func TestServiceAccountKeepsAnAccountThatExists(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	admin := kubetest.Connect(t, config)
	kubetest.Apply(t, admin, folder(t, map[string]string{"account.yaml": "{apiVersion: v1, kind: ServiceAccount, metadata: {name: app, labels: {team: shop}}}"}))
	kubetest.ServiceAccount(t, config, "app")
	if got := testkit.Must(objects(admin, kube.ServiceAccounts).Get(t.Context(), "app"))(t).Meta().Labels; got["team"] != "shop" {
		t.Errorf("got the labels %v, want team=shop", got)
	}
}
