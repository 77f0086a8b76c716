package kube_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestOwnWritesToAPodDoNotCutTheBackoff(t *testing.T) {
	t.Parallel()
	type pods = kube.Resource[kube.Object]
	now := kube.GracePeriod(0)
	for name, test := range map[string]struct {
		pod   string
		write func(context.Context, pods) error
	}{
		"DeleteAll": {podJSON, func(ctx context.Context, r pods) error { return r.DeleteAll(ctx) }},
		"Evict":     {podJSON, func(ctx context.Context, r pods) error { return r.Evict(ctx, "web") }},
		"Delete, and then at once": {podOnANode, func(ctx context.Context, r pods) error {
			return errors.Join(r.Delete(ctx, "web"), r.Delete(ctx, "web", now))
		}},
		"Evict, with ever less time": {podOnANode, func(ctx context.Context, r pods) error {
			return errors.Join(r.Evict(ctx, "web"), r.Evict(ctx, "web", kube.GracePeriod(10*time.Second)), r.Evict(ctx, "web", now))
		}},
		"a binding": {podJSON, func(ctx context.Context, r pods) error {
			return errOf(r.Subresource("binding").Create(ctx, kube.Object{"target": kube.Object{"name": "node"}}))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s, r := startWithPods(t)
			s.run(func(ctx context.Context) error {
				must(r.Create(ctx, object(t, test.pod)))(t)
				check(t, test.write(ctx, r.WithName("web")))
				return io.EOF
			})
			// A watch keeps its order, so a run of "mark" shows that all earlier events have come.
			mark := object(t, podJSON)
			mark["metadata"] = kube.ObjectMeta{Name: "mark"}
			must(r.Create(t.Context(), mark))(t)
			testkit.Receive(t, s.marks)
			equal(t, s.shown.all(), []string{"nil"})
		})
	}
}

func TestKubeletsEndOfADeletionCutsTheBackoff(t *testing.T) {
	t.Parallel()
	s, r := startWithPods(t)
	s.run(func(ctx context.Context) error {
		must(r.Create(ctx, object(t, podOnANode)))(t)
		return cmp.Or(r.Evict(ctx, "web"), io.EOF)
	})
	check(t, r.Delete(t.Context(), "web", kube.GracePeriod(0)))
	equal(t, s.after(1), "nil")
}

// startWithPods reconciles ConfigMaps, which the pods of the same names wake.
func startWithPods(t *testing.T) (*steppedRun, kube.Resource[kube.Object]) {
	c := kubetest.Client(t)
	pods := kube.For[kube.Object](c, kube.Pods)
	return startStepped(t, kube.For[kube.Object](c, kube.ConfigMaps), c.Namespace(), showStep, kube.Mapped(pods, func(pod kube.Object) []kube.Key {
		return []kube.Key{{Namespace: c.Namespace(), Name: pod.Meta().Name}}
	})), pods
}
