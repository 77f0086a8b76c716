package kube_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestSelectorsAreReadAsTheServerReadsThem(t *testing.T) {
	t.Parallel()
	secrets := kube.For[kube.Object](kubetest.Client(t), kube.Secrets)
	for i, text := range []string{
		`{}`, `{"metadata":{"labels":{"a":"x"}},"type":"b=c"}`, `{"metadata":{"labels":{"a":""}}}`,
		`{"metadata":{"labels":{"a":"y","b.io/n":"5"}}}`, `{"metadata":{"labels":{"in":"in","b.io/n":"12"}}}`,
	} {
		must(secrets.WithName(fmt.Sprint("n", i)).Create(t.Context(), object(t, text)))(t)
	}
	selections := map[string]kube.Resource[kube.Object]{
		"type is b=c": secrets.WithField("type", "b=c"), "type is not Opaque": secrets.WithoutField("type", "Opaque"),
		"label and field": secrets.WithLabel("a", "x").WithField("type", "Opaque"), "all": secrets,
	}
	for _, expr := range []string{
		"a", "!a", " ! a ", "a=x", "a == x", "a!=x", "a=", "a!=", "a in (x, y)", "a notin(x,y),in", "a in (x,)", "in in (in)",
		"b.io/n>5", "b.io/n < 12", "a in (y),b.io/n in (5,12),!c",
	} {
		selections[expr] = secrets.WithLabelSelector(expr)
	}
	all := must(secrets.List(t.Context()))(t)
	for name, r := range selections {
		var got []string
		for _, obj := range all {
			if kube.ServerSelects(r, must(json.Marshal(obj))(t)) {
				got = append(got, obj.Meta().Name)
			}
		}
		if want := names(must(kube.As[configMap](r).List(t.Context()))(t)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, but the server selects %q", name, got, want)
		}
	}
}
