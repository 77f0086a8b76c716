package kube_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestRefusedBeforeAnyRequest(t *testing.T) {
	c, ctx := faulty(t, func(req *http.Request) (*http.Response, error) {
		t.Errorf("sent %s %s", req.Method, req.URL)
		return answer(400, "")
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
	for _, r := range []kube.Resource[configMap]{maps.AllNamespaces(), maps.InNamespace("a", "b")} {
		refused("one namespace", append(named(r, "a"), errOf(r.Get(ctx, "a")), errOf(r.Create(ctx, newMap("a"))), r.WithLabel("a", "b").DeleteAll(ctx))...)
	}
	filtered := []kube.Resource[configMap]{maps.WithAnnotation("a", "b"), maps.WithDeletionTimestamp(), maps.Where(func(configMap) bool { return true })}
	for _, r := range append(filtered, maps.WithLabel("a", "b"), maps.WithField("a", "b")) {
		refused("would ignore", append(named(r, "a"), errOf(r.Create(ctx, newMap("a"))))...)
	}
	for _, r := range filtered {
		refused("would ignore", r.WithLabel("a", "b").DeleteAll(ctx), kube.As[kube.Object](r).WithLabel("a", "b").DeleteAll(ctx))
	}
	for _, expr := range []string{"a,", ",a", "a in ()", "a in (b", "a=b)", "a=b;c", "a b", "=b", "!", "a in (b) c", "a=(b,c)"} {
		refused("label selector", errOf(maps.WithLabelSelector(expr).List(ctx)))
	}
	for _, value := range []string{"b,c", "b c", `b\`, "b=c", "-b", strings.Repeat("b", 64)} {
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
	refused("zero value", errOf(maps.Patch(ctx, "a", kube.Patch{})))
	refused("JSON object", errOf(maps.Patch(ctx, "a", kube.MergePatch([]byte("{}")))), errOf(maps.Apply(ctx, "m", nil)), errOf(maps.Replace(ctx, nil)))
	refused("manager", errOf(maps.Apply(ctx, "", newMap("a"))))
	refused(`kind is "Secret"`, errOf(maps.Apply(ctx, "m", object(t, `{"kind":"Secret","metadata":{"name":"a"}}`))))
	refused("only pods", errOf(maps.Logs(ctx, "a", nil)))
	refused("Resolve", errOf(kube.For[configMap](c, kube.Kind{Name: "Widget"}).List(ctx)))
	var zero kube.Resource[configMap]
	refused("no client", append(named(zero, "a"), errOf(zero.List(ctx)), errOf(zero.Get(ctx, "a")), kube.NewCache(zero, nil).Run(ctx))...)
}

func TestSelectorsAndFilters(t *testing.T) {
	t.Parallel()
	c, other, ctx := kubetest.Client(t), kubetest.Client(t), t.Context()
	maps := configMaps(c)
	for _, meta := range []kube.ObjectMeta{
		{Name: "a", Labels: map[string]string{"app": "web", "tier": "1"}, Annotations: map[string]string{"note": "x"}},
		{Name: "b", Labels: map[string]string{"app": "web", "tier": ""}, Finalizers: []string{"example.com/hold"}},
		{Name: "c", Labels: map[string]string{"app": c.Namespace()}, Annotations: map[string]string{"note": ""}},
		{Name: "d", Labels: map[string]string{"app": c.Namespace()}, Namespace: other.Namespace()},
	} {
		must(maps.Create(ctx, configMap{Metadata: meta, Data: map[string]string{"name": meta.Name}}))(t)
	}
	check(t, maps.Delete(ctx, "b"))
	web := maps.WithLabel("app", "web").WithLabelSelector("app").WithLabelSelector("app") // room in the slice, if it were shared
	type dataOnly struct{ Data struct{ Name string } }
	for _, tc := range []struct {
		want string
		r    kube.Resource[configMap]
	}{
		{"abc", maps},
		{"a", web.WithLabel("tier", "1")},
		{"b", web.WithLabel("tier", "")},
		{"ab", web},
		{"bc", maps.WithLabelSelector("tier notin (1, 2), app")},
		{"c", maps.WithLabelSelector("!tier")},
		{"a", maps.WithLabelSelector("tier>0,app==web")},
		{"bc", maps.WithoutField("metadata.name", "a")},
		{"a", maps.WithName("a").WithField("metadata.namespace", c.Namespace())},
		{"", maps.WithName("a").WithField("metadata.name", "b")},
		{"d", maps.InNamespace(other.Namespace(), other.Namespace(), "nowhere")},
		{"a", maps.WithAnnotation("note", "x")},
		{"c", maps.WithAnnotation("note", "")},
		{"b", maps.WithDeletionTimestamp()},
		{"b", maps.Where(func(m configMap) bool { return m.Metadata.Labels["app"] == "web" }).Where(func(m configMap) bool { return m.Data["name"] > "a" })},
	} {
		got := ""
		for _, m := range must(kube.As[dataOnly](tc.r).List(ctx))(t) {
			got += m.Data.Name
		}
		equal(t, got, tc.want)
		equal(t, strings.Join(names(must(tc.r.List(ctx))(t)), ""), tc.want)
		equal(t, len(must(kube.As[struct{}](tc.r).List(ctx))(t)), len(tc.want))
	}
	equal(t, len(must(maps.AllNamespaces().WithLabel("app", c.Namespace()).List(ctx))(t)), 2)
	equal(t, must(web.Get(ctx, "a"))(t).Data["name"], "a")
	fails(t, errOf(web.Get(ctx, "c")), kube.ErrNotFound)
	fails(t, errOf(maps.WithField("data.name", "a").List(ctx)), kube.ErrInvalid)
	check(t, maps.WithLabel("tier", "1").DeleteAll(ctx))
	equal(t, names(must(maps.List(ctx))(t)), []string{"b", "c"})
}

func TestUnusualLabelSelectorsAreAccepted(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	for _, expr := range []string{
		" ! a ", "a == x", "a=", "a!=", "a notin(x,y),in", "a in (x,)", "in in (in)", "b.io/n < 12", "a in (y),b.io/n in (5,12),!c",
	} {
		check(t, errOf(maps.WithLabelSelector(expr).List(t.Context())))
	}
}

func TestNameSelectorThatTheServerIgnores(t *testing.T) {
	maps := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
		return answer(200, pageJSON("1", "", itemJSON("a", "1"), itemJSON("b", "1")))
	}))
	for _, r := range []kube.Resource[configMap]{maps.WithName("b"), maps.WithField("metadata.name", "b"), maps.WithoutField("metadata.name", "a")} {
		equal(t, names(must(r.List(t.Context()))(t)), []string{"b"})
	}
	fails(t, errOf(maps.WithLabel("app", "web").Get(t.Context(), "c")), kube.ErrNotFound)
}
