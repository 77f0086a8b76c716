package kube_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
)

func TestRefusedBeforeAnyRequest(t *testing.T) {
	c, ctx := faulty(t, func(req *http.Request) (*http.Response, error) {
		t.Errorf("sent %s %s", req.Method, req.URL)
		return respond(400, "")
	}), t.Context()
	maps := configMaps(c)
	named := func(r kube.Resource[configMap], name string) []error {
		return []error{
			errOf(r.Apply(ctx, "m", newMap(name))), errOf(r.Replace(ctx, kube.Object{"metadata": kube.Object{"name": name}})),
			errOf(r.Patch(ctx, name, merge(`{}`))), errOf(r.Update(ctx, name, func(*configMap) error { return nil })),
			r.Delete(ctx, name), r.Evict(ctx, name), r.SetScale(ctx, name, 1), r.AddFinalizer(ctx, name, "a/b"),
		}
	}
	refused := func(want string, errs ...error) {
		t.Helper()
		for _, err := range errs {
			fails(t, err, nil, want)
		}
	}
	for _, name := range []string{"", ".", "..", "a/b", "a%2F", "/"} {
		refused("name", append(named(maps, name), errOf(maps.Get(ctx, name)), errOf(maps.WithName(name).List(ctx)), maps.WaitGone(ctx, name))...)
		refused("namespace", errOf(maps.InNamespace(name).List(ctx)), maps.InNamespace("a", name).AllNamespaces().Delete(ctx, "a"))
		refused("subresource", errOf(maps.Subresource(name).Get(ctx, "a")))
	}
	for _, name := range []string{"shop,blog", " blog", "shop\n", "*", "Shop", "a.b", "-a", "a-", "é", strings.Repeat("a", 64)} {
		refused("invalid namespace", errOf(maps.InNamespace("a", name).List(ctx)), maps.InNamespace(name).Delete(ctx, "a"))

		// As in kubectl, a client may have such a namespace as long as it uses others.
		c := must(kube.NewClient(&kube.Config{Server: "https://127.0.0.1:1", Namespace: name}))(t)
		own := kube.For[configMap](c, kube.ConfigMaps)
		refused("invalid namespace", append(named(own, "a"), errOf(own.List(ctx)), errOf(own.Create(ctx, newMap("a"))),
			own.WaitGone(ctx, "a"), own.WithLabel("a", "b").DeleteAll(ctx))...)
		c.Close()
	}
	for _, r := range []kube.Resource[configMap]{maps.AllNamespaces(), maps.InNamespace("a", "b")} {
		refused("one namespace", append(named(r, "a"), errOf(r.Get(ctx, "a")), errOf(r.Create(ctx, newMap("a"))), r.WithLabel("a", "b").DeleteAll(ctx))...)
	}
	filtered := []kube.Resource[configMap]{maps.WithAnnotation("a", "b"), maps.WithDeletionTimestamp(), maps.Where(func(configMap) bool { return true })}
	for _, r := range append(filtered, maps.WithLabel("a", "b"), maps.WithField("a", "b")) {
		refused("InNamespace of the object's own namespace", r.Delete(ctx, "a"))
		refused("would ignore", append(named(r, "a"), errOf(r.Create(ctx, newMap("a"))))...)
	}
	for _, r := range filtered {
		refused("would ignore", r.WithLabel("a", "b").DeleteAll(ctx), kube.As[kube.Object](r).WithLabel("a", "b").DeleteAll(ctx))
	}
	for _, expr := range []string{"a in ()", "a notin ( )", "a in (b", "a=b)", "a=b;c", "\x00", "a \x00"} {
		refused("label selector", errOf(maps.WithLabelSelector(expr).List(ctx)), maps.WithLabelSelector(expr).WithLabel("b", "c").DeleteAll(ctx))
	}
	for _, value := range []string{"b,c", "b c", `b\`, "b=c", "!b", "b\x00"} {
		refused("label", errOf(maps.WithLabel("a", value).List(ctx)), errOf(maps.WithLabel(value, "a").List(ctx)))
	}
	refused("field path", errOf(maps.WithField("a=b,c", "d").List(ctx)))
	refused("contradicts", append(named(maps.WithName("a"), "b"), errOf(maps.WithName("a").WithName("b").List(ctx)),
		errOf(maps.InNamespace("a").Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "x", Namespace: "b"}})))...)
	refused("needs a selector", maps.DeleteAll(ctx), maps.WithLabelSelector(" ").DeleteAll(ctx))
	refused("cluster-scoped", errOf(kube.For[configMap](c, kube.Namespaces).InNamespace("a").List(ctx)))
	refused("subresource", maps.Subresource("status").Delete(ctx, "a"), errOf(maps.Subresource("status").List(ctx)))
	refused("cannot honour", errOf(maps.Create(ctx, newMap("a"), kube.Force())), errOf(maps.Patch(ctx, "a", merge(`{}`), kube.Force())),
		errOf(maps.Apply(ctx, "m", newMap("a"), kube.IfUID("u"))), maps.WithName("a").DeleteAll(ctx, kube.IfUID("u")))
	refused("empty", maps.Delete(ctx, "a", kube.IfUID("")))
	refused("policy", maps.Delete(ctx, "a", kube.Propagation("orphan")))
	refused("negative", maps.Delete(ctx, "a", kube.GracePeriod(-1)))
	refused("at least one", errOf(maps.Patch(ctx, "a", kube.JSONPatch())))
	refused("JSON object", errOf(maps.Patch(ctx, "a", kube.MergePatch([]byte("{}")))), errOf(maps.Apply(ctx, "m", nil)), errOf(maps.Replace(ctx, nil)))
	refused("manager", errOf(maps.Apply(ctx, "", newMap("a"))))
	refused(`kind is "Secret"`, errOf(maps.Apply(ctx, "m", object(t, `{"kind":"Secret","metadata":{"name":"a"}}`))))
	refused("only pods", errOf(maps.Logs(ctx, "a", nil)), maps.Evict(ctx, "a"))
	refused("Resolve", errOf(kube.For[configMap](c, kube.Kind{Name: "Widget"}).List(ctx)))
}

func TestEveryPossibleNamespaceIsAccepted(t *testing.T) {
	maps := configMaps(faulty(t, func(*http.Request) (*http.Response, error) { return respond(200, emptyList) }))
	must(maps.InNamespace("a", "0", "9-a--b", strings.Repeat("a", 63)).List(t.Context()))(t)
}
