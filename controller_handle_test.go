package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func startHandle(t *testing.T, r kube.Resource[configMap], opts kube.HandleOptions, handle func(context.Context, mapEvent) error) (stop func() error) {
	opts.Watch = untiring
	return testkit.Go(t, func(ctx context.Context) error { return r.Handle(ctx, handle, &opts) })
}

func TestQueueKeys(t *testing.T) {
	objects := []struct {
		kind kube.Kind
		key  kube.Key
	}{
		{kube.Events, kube.Key{Namespace: "a", Name: "x"}}, {kube.Events, kube.Key{Namespace: "a", Name: "y"}}, {kube.Events, kube.Key{Namespace: "b", Name: "x"}},
		{kube.CoreEvents, kube.Key{Namespace: "a", Name: "x"}}, {kube.Nodes, kube.Key{Name: "x"}}, {kube.Nodes, kube.Key{Name: "y"}},
	}
	for want, strategy := range map[int]func(kube.Kind, kube.Key) string{1: kube.Global, 3: kube.ByKind, 4: kube.ByNamespace, 6: kube.ByName} {
		keys := map[string]bool{}
		for _, o := range objects {
			keys[strategy(o.kind, o.key)] = true
		}
		equal(t, len(keys), want)
	}
}

func TestHandle(t *testing.T) {
	t.Parallel()
	config, logs, ctx := kubetest.Config(t), &logbook{}, t.Context()
	config.Logger = logs.logger()
	c, queue := kubetest.Connect(t, config), kube.NewQueue(&kube.QueueOptions{Name: "shared"})
	maps, secrets, handled := configMaps(c), kube.For[configMap](c, kube.Secrets), make(chan string, 10)
	for _, r := range []kube.Resource[configMap]{maps, secrets} {
		must(r.Create(ctx, newMap("a")))(t)
	}
	note := func(kind string) func(context.Context, mapEvent) error {
		return func(_ context.Context, e mapEvent) error {
			handled <- fmt.Sprint(e.Type, " ", kind, " ", e.Key.Name)
			return nil
		}
	}
	startHandle(t, maps.WithName("a"), kube.HandleOptions{Queue: queue, Types: []kube.EventType{kube.Added, kube.Deleted}}, note("map"))
	equal(t, testkit.Receive(t, handled), "ADDED map a")
	startHandle(t, secrets, kube.HandleOptions{Queue: queue}, note("secret"))
	equal(t, testkit.Receive(t, handled), "ADDED secret a")
	must(maps.Create(ctx, newMap("b")))(t)
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"v"}}`)))(t)
	check(t, maps.Delete(ctx, "a"))
	equal(t, testkit.Receive(t, handled), "DELETED map a")
	eventually(t, "the statistics", func() bool { return queue.Stats() == kube.QueueStats{Name: "shared", Done: 3} })
	contains(t, logs.String(), "queue=shared", "object="+c.Namespace()+"/a")

	fails(t, kube.For[configMap](c, kube.Namespaces).InNamespace("a").Handle(ctx, note(""), nil), nil, "cluster-scoped")
	fails(t, maps.Handle(ctx, note(""), &kube.HandleOptions{Types: []kube.EventType{"created"}}), nil, `"created"`)
	fails(t, maps.Handle(ctx, note(""), &kube.HandleOptions{Queue: queue, Workers: 2}), nil, "QueueOptions")
	fails(t, maps.WithField("no.such", "field").Handle(ctx, note(""), nil), kube.ErrInvalid)
}

func TestHandleSurvivesItsCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var calls journal[string]
		var problems journal[error]
		queue := kube.NewQueue(&kube.QueueOptions{Workers: 1})
		startHandle(t, r, kube.HandleOptions{Queue: queue, Retries: 1, OnError: problems.add}, func(_ context.Context, e mapEvent) error {
			calls.add(e.Key.Name + e.Object.Metadata.ResourceVersion)
			switch e.Object.Metadata.ResourceVersion {
			case "1":
				return io.EOF
			case "2":
				panic("oops")
			case "3":
				runtime.Goexit()
			}
			return nil
		})
		for version, name := range []string{"a", "a", "a", "a", "a", "b"} {
			send("MODIFIED", name, version)
		}
		pass(time.Minute)
		equal(t, strings.ReplaceAll(strings.Join(calls.all(), " "), " b5", ""), "a0 a1 a1 a2 a2 a3 a3 a4")
		equal(t, calls.all()[3], "a1") // b ran while a waited for its retry
		fails(t, errors.Join(problems.all()...), io.EOF, "v1 ConfigMap a: EOF", "panic: oops", "controller_handle_test.go", "ended its goroutine")
		equal(t, queue.Stats(), kube.QueueStats{Done: 3, Failed: 6})
	})
}

func TestHandleRefusesRequeueAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		var problems journal[error]
		queue := kube.NewQueue(nil)
		startHandle(t, r, kube.HandleOptions{Queue: queue, OnError: problems.add}, func(context.Context, mapEvent) error {
			return kube.RequeueAfter(time.Second)
		})
		send("ADDED", "a", 1)
		synctest.Wait()
		equal(t, queue.Stats(), kube.QueueStats{Failed: 1})
		fails(t, errors.Join(problems.all()...), nil, "Handle has Retries")
	})
}

func TestPanicInAFilterEndsHandle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, send := scripted(t, kube.ConfigMaps)
		go func() {
			send("ADDED", "good", 1)
			<-time.After(time.Second)
			send("ADDED", "bad", 2)
		}()
		defer func() { contains(t, fmt.Sprint(recover()), "oops") }()
		_ = r.Where(func(m configMap) bool {
			if m.Metadata.Name == "bad" {
				panic("oops")
			}
			return true
		}).Handle(t.Context(), func(ctx context.Context, _ mapEvent) error { <-ctx.Done(); return nil }, nil)
	})
}
