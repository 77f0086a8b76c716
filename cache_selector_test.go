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
	for name, r := range selections {
		selectsLikeTheServer(t, name, secrets, r)
	}
}

func TestFieldsWithAnotherNameAreReadAsTheServerReadsThem(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	jobs, pods, events := kube.For[kube.Object](c, kube.Jobs), kube.For[kube.Object](c, kube.Pods), kube.For[kube.Object](c, kube.CoreEvents)
	must(jobs.WithName("a").Create(ctx, object(t, `{"spec":{"template":{"spec":{"restartPolicy":"Never","containers":[{"name":"c","image":"i"}]}}}}`)))(t)
	must(jobs.Subresource("status").Patch(ctx, "a", merge(`{"status":{"succeeded":1}}`)))(t)
	must(pods.Create(ctx, object(t, podOnANode)))(t)
	about := kube.Object{"namespace": c.Namespace()}
	must(events.WithName("a").Create(ctx, kube.Object{"involvedObject": about, "source": kube.Object{"component": "x"}, "reportingComponent": "y"}))(t)
	must(events.WithName("b").Create(ctx, kube.Object{"involvedObject": about, "reportingComponent": "y"}))(t)
	selectsLikeTheServer(t, "one success", jobs, jobs.WithField("status.successful", "1"))
	selectsLikeTheServer(t, "no success", jobs, jobs.WithField("status.successful", "0"))
	selectsLikeTheServer(t, "host", pods, pods.WithField("spec.host", "node"))
	selectsLikeTheServer(t, "source x", events, events.WithField("source", "x"))
	selectsLikeTheServer(t, "source y", events, events.WithField("source", "y"))
}

func selectsLikeTheServer(t *testing.T, name string, all, selected kube.Resource[kube.Object]) {
	t.Helper()
	var got []string
	for _, obj := range must(all.List(t.Context()))(t) {
		if kube.ServerSelects(selected, must(json.Marshal(obj))(t)) {
			got = append(got, obj.Meta().Name)
		}
	}
	if want := names(must(kube.As[configMap](selected).List(t.Context()))(t)); !slices.Equal(got, want) {
		t.Errorf("%s: got %q, but the server selects %q", name, got, want)
	}
}
