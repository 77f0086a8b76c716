package kube_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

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

func TestServerRefusesAMalformedLabelSelector(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: "a", Labels: map[string]string{"a": "b"}}}))(t)
	malformed := []kube.Resource[configMap]{maps.WithLabel("a", "-b"), maps.WithLabel("a", strings.Repeat("b", 64)), maps.WithLabel("a/b/c", "d")}
	for _, expr := range []string{"a,", ",a", ",", "a b", "=b", "!", "a in", "a in (b) c", "a=(b,c)", "b), a in (b"} {
		// A selector that is joined to it must not make it valid.
		alone := maps.WithLabelSelector(expr)
		malformed = append(malformed, alone, alone.WithLabelSelector("a"), maps.WithLabelSelector("a").WithLabelSelector(expr))
	}
	for _, r := range malformed {
		fails(t, errOf(r.List(ctx)), kube.ErrInvalid)
		fails(t, r.DeleteAll(ctx), kube.ErrInvalid)
		fails(t, startWatch(t, r, kube.WatchOptions{}).end(), kube.ErrInvalid)
	}
	equal(t, names(must(maps.List(ctx))(t)), []string{"a"})
}

func TestNameSelectorThatTheServerIgnores(t *testing.T) {
	maps := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
		return respond(200, pageJSON("1", "", itemJSON("a", "1"), itemJSON("b", "1")))
	}))
	for _, r := range []kube.Resource[configMap]{maps.WithName("b"), maps.WithField("metadata.name", "b"), maps.WithoutField("metadata.name", "a")} {
		equal(t, names(must(r.List(t.Context()))(t)), []string{"b"})
	}
	fails(t, errOf(maps.WithLabel("app", "web").Get(t.Context(), "c")), kube.ErrNotFound)
}
