package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestLogs(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	kubelet := serveTLS(t, testkit.Plane(t).CA, func(w http.ResponseWriter, req *http.Request) {
		_, _ = fmt.Fprintln(w, req.URL.Path[strings.LastIndex(req.URL.Path, "/"):], req.URL.RawQuery)
		if req.URL.Query().Has("follow") {
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
	})
	pods := kube.For[kube.Object](c, kube.Pods)
	must(pods.Create(ctx, object(t, podJSON)))(t)
	read := func(opts *kube.LogOptions) string {
		log := must(pods.Logs(ctx, "web", opts))(t)
		defer func() { check(t, log.Close()) }()
		return string(must(io.ReadAll(log))(t))
	}
	equal(t, read(&kube.LogOptions{Follow: true}), "")
	must(kube.For[kube.Object](c, kube.Nodes).WithName(c.Namespace()).Create(ctx, object(t, fmt.Sprintf(
		`{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
		kubelet.Listener.Addr().(*net.TCPAddr).Port))))(t)
	must(pods.Subresource("binding").WithName("web").Create(ctx, kube.Object{"target": kube.Object{"name": c.Namespace()}}))(t)
	equal(t, read(nil), "/web \n")
	equal(t, read(&kube.LogOptions{Container: "web", TailLines: 7, Previous: true}), "/web previous=true&tailLines=7\n")
	since := time.Date(2025, 3, 4, 7, 6, 7, 890, time.FixedZone("east", 2*60*60))
	equal(t, read(&kube.LogOptions{Timestamps: true, Since: since, LimitBytes: 1 << 33}),
		"/web limitBytes=8589934592&sinceTime=2025-03-04T05%3A06%3A07Z&timestamps=true\n")
	fails(t, errOf(pods.Logs(ctx, "web", &kube.LogOptions{LimitBytes: -1})), kube.ErrInvalid, "limitBytes")
	fails(t, errOf(pods.Logs(ctx, "web", &kube.LogOptions{Container: "other"})), kube.ErrInvalid)

	following, cancel := context.WithCancel(ctx)
	log := must(pods.Logs(following, "web", &kube.LogOptions{Follow: true, TailLines: -1}))(t)
	line := make([]byte, len("/web follow=true&tailLines=0\n"))
	must(io.ReadFull(log, line))(t)
	equal(t, string(line), "/web follow=true&tailLines=0\n")
	cancel()
	fails(t, errOf(io.ReadAll(log)), context.Canceled)
	_ = log.Close()
}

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
