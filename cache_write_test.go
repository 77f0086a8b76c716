package kube_test

import (
	"cmp"
	"context"
	"crypto/rand"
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
			catchUpWithPods(t, s, r)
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

// A repeated eviction causes no event, so it must not wait for one.
func TestChangesToAnEvictedPodsSuccessorCutTheBackoff(t *testing.T) {
	t.Parallel()
	s, r := startWithPods(t)
	var keepFailing func(context.Context) error
	keepFailing = func(context.Context) error {
		s.next <- keepFailing
		return io.EOF
	}
	s.run(func(ctx context.Context) error {
		must(r.Create(ctx, object(t, podOnANode)))(t)
		check(t, errors.Join(r.Evict(ctx, "web"), r.Evict(ctx, "web"), r.Evict(ctx, "web")))
		return keepFailing(ctx)
	})
	ctx := t.Context()
	for i, change := range []func() error{
		func() error { return r.Delete(ctx, "web", kube.GracePeriod(0)) },
		func() error { return errOf(r.Create(ctx, object(t, podOnANode))) },
		func() error { return errOf(r.Patch(ctx, "web", merge(stepOne))) },
		func() error { return r.Delete(ctx, "web") },
	} {
		before := len(s.shown.all())
		check(t, change())
		if catchUpWithPods(t, s, r); len(s.shown.all()) == before {
			t.Errorf("change %d caused no run, want one", i)
		}
	}
}

// catchUpWithPods returns once the runs for all earlier events are over. A watch keeps
// its order, so a run of "mark" shows that those events have come.
func catchUpWithPods(t *testing.T, s *steppedRun, pods kube.Resource[kube.Object]) {
	mark := object(t, podJSON)
	mark["metadata"] = kube.ObjectMeta{Name: "mark", Labels: map[string]string{"at": rand.Text()}}
	must(pods.Apply(t.Context(), "m", mark))(t)
	testkit.Receive(t, s.marks)
	s.flush() // a key that was running when its event came is queued behind the mark
}

// startWithPods reconciles ConfigMaps, which the pods of the same names wake.
func startWithPods(t *testing.T) (*steppedRun, kube.Resource[kube.Object]) {
	c := kubetest.Client(t)
	pods := kube.For[kube.Object](c, kube.Pods)
	return startStepped(t, kube.For[kube.Object](c, kube.ConfigMaps), c.Namespace(), showStep, kube.Mapped(pods, func(pod kube.Object) []kube.Key {
		return []kube.Key{{Namespace: c.Namespace(), Name: pod.Meta().Name}}
	})), pods
}
