package kube_test

import (
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestDelete(t *testing.T) {
	t.Parallel()
	c, ctx := testkit.Client(t), t.Context()
	for policy, finalizer := range map[kube.PropagationPolicy]string{kube.Foreground: "foregroundDeletion", kube.Orphan: "orphan"} {
		must(configMaps(c).Create(ctx, newMap(strings.ToLower(finalizer))))(t)
		check(t, configMaps(c).Delete(ctx, strings.ToLower(finalizer), kube.Propagation(policy)))
		equal(t, must(configMaps(c).Get(ctx, strings.ToLower(finalizer)))(t).Metadata.Finalizers, []string{finalizer})
	}
	jobs := kube.For[kube.Object](c, kube.Jobs) // by the server's default a Job would stay, to orphan its pods
	must(jobs.Create(ctx, object(t, `{"metadata":{"name":"j"},"spec":{"template":{"spec":{"restartPolicy":"Never","containers":[{"name":"a","image":"a"}]}}}}`)))(t)
	check(t, jobs.Delete(ctx, "j"))
	fails(t, errOf(jobs.Get(ctx, "j")), kube.ErrNotFound)

	pods := kube.For[kube.Object](c, kube.Pods)
	must(pods.Create(ctx, object(t, podJSON)))(t)
	must(pods.Subresource("binding").WithName("web").Create(ctx, object(t, `{"target":{"name":"node"}}`)))(t)
	check(t, pods.Delete(ctx, "web", kube.GracePeriod(76500*time.Millisecond)))
	grace, _ := must(pods.Get(ctx, "web"))(t).GetInt("metadata", "deletionGracePeriodSeconds")
	equal(t, grace, 77)
	check(t, pods.Delete(ctx, "web", kube.GracePeriod(0)))
	fails(t, errOf(pods.Get(ctx, "web")), kube.ErrNotFound)

	for _, kind := range []kube.Kind{
		{Group: "apps", Version: "v1", Plural: "nothings", Namespaced: true},
		{Group: "nothing.example.com", Version: "v1", Plural: "nothings"},
		{Group: widgets(t, c).Group, Version: "v9", Plural: "widgets", Namespaced: true},
		{Group: "example.com", Version: "v1", Plural: "widgets"},
		{Version: "v1", Plural: "configmaps"},
	} {
		fails(t, kube.For[kube.Object](c, kind).Delete(ctx, "a"), kube.ErrNotServed)
	}
}
