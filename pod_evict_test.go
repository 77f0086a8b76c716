package kube_test

import (
	"errors"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestEvict(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	pods, budgets := kube.For[kube.Object](c, kube.Pods), kube.For[kube.Object](c, kube.PodDisruptionBudgets)
	must(pods.Create(ctx, object(t, podJSON)))(t)
	must(pods.Subresource("status").Patch(ctx, "web", merge(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)))(t)
	must(budgets.Create(ctx, object(t, `{"metadata":{"name":"web"},"spec":{"minAvailable":1,"selector":{"matchLabels":{"app":"web"}}}}`)))(t)
	for range 2 { // first while the budget is unprocessed, when the refusal has a Retry-After
		before := len(sent.all())
		err := pods.Evict(ctx, "web")
		fails(t, err, kube.ErrDisruptionBudget)
		if errors.Is(err, kube.ErrThrottled) {
			t.Errorf("got %v, which should not match ErrThrottled", err)
		}
		equal(t, len(sent.all()), before+1)
		must(budgets.Subresource("status").Patch(ctx, "web", merge(`{"status":{"observedGeneration":1}}`)))(t)
	}
	check(t, budgets.Delete(ctx, "web"))
	check(t, pods.Evict(ctx, "web", kube.DryRun()))
	must(pods.Get(ctx, "web"))(t)
	check(t, pods.Evict(ctx, "web"))
	fails(t, errOf(pods.Get(ctx, "web")), kube.ErrNotFound)
	check(t, pods.Evict(ctx, "web"))
}
