package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// addNode creates a Node with the name of the client's namespace, whose kubelet is the handler.
func addNode(t *testing.T, c *kube.Client, handler http.HandlerFunc) {
	kubelet := serveTLS(t, testkit.Plane(t).CA, handler)
	must(kube.For[kube.Object](c, kube.Nodes).WithName(c.Namespace()).Create(t.Context(), object(t, fmt.Sprintf(
		`{"status":{"addresses":[{"type":"InternalIP","address":"127.0.0.1"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
		kubelet.Listener.Addr().(*net.TCPAddr).Port))))(t)
}

// addPod creates the pod "web" on a node, with one container and one init container.
func addPod(t *testing.T, c *kube.Client, node string) kube.Resource[kube.Object] {
	pods := kube.For[kube.Object](c, kube.Pods)
	must(pods.Create(t.Context(), object(t, `{"metadata":{"name":"web"},"spec":{"nodeName":"`+node+`",
		"containers":[{"name":"web","image":"a"}],"initContainers":[{"name":"init","image":"a"}]}}`)))(t)
	return pods
}

func containerJSON(name, state string, restarts int) string {
	return fmt.Sprintf(`[{"name":%q,"restartCount":%d,"state":{%q:{}}}]`, name, restarts, state)
}

func TestLogs(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	addNode(t, c, func(w http.ResponseWriter, req *http.Request) {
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

// The API server ends its response cleanly, however the kubelet ends.
func TestFollowedLogEndsOnlyWithItsContainer(t *testing.T) {
	t.Parallel()
	setState := func(t *testing.T, c *kube.Client, state string, restarts int) {
		must(kube.For[kube.Object](c, kube.Pods).Subresource("status").Patch(t.Context(), "web", merge(`{"status":{"containerStatuses":`+
			containerJSON("web", state, restarts)+`,"initContainerStatuses":`+containerJSON("init", "running", 0)+`}}`)))(t)
	}
	exit := func(t *testing.T, c *kube.Client) { setState(t, c, "terminated", 2) }
	remove := func(t *testing.T, c *kube.Client) {
		check(t, kube.For[kube.Object](c, kube.Pods).Delete(t.Context(), "web", kube.GracePeriod(0)))
	}
	var cases sync.WaitGroup // the cuts take some seconds, so all cases run at once
	defer cases.Wait()
	for name, tc := range map[string]struct {
		opts             kube.LogOptions
		meanwhile        func(*testing.T, *kube.Client)
		abort, mayNotGet bool
		want             error
	}{
		"the kubelet ends it":     {want: io.ErrUnexpectedEOF},
		"the link breaks":         {abort: true, want: io.ErrUnexpectedEOF},
		"another container exits": {opts: kube.LogOptions{Container: "init"}, meanwhile: exit, want: io.ErrUnexpectedEOF},
		"before LimitBytes":       {opts: kube.LogOptions{LimitBytes: 7}, want: io.ErrUnexpectedEOF},
		"at LimitBytes":           {opts: kube.LogOptions{LimitBytes: 6}},
		"the previous run":        {opts: kube.LogOptions{Previous: true}},
		"no permission to get":    {mayNotGet: true},
		"the container exits":     {meanwhile: exit},
		"the container restarts":  {meanwhile: func(t *testing.T, c *kube.Client) { setState(t, c, "running", 3) }},
		"the pod is deleted":      {meanwhile: remove},
		"the pod is replaced": {meanwhile: func(t *testing.T, c *kube.Client) {
			remove(t, c)
			addPod(t, c, c.Namespace())
			setState(t, c, "running", 2)
		}},
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				config := kubetest.Config(t)
				c := kubetest.Connect(t, config)
				addNode(t, c, func(w http.ResponseWriter, _ *http.Request) {
					_, _ = io.WriteString(w, "first\n")
					if _ = http.NewResponseController(w).Flush(); tc.abort {
						panic(http.ErrAbortHandler)
					}
				})
				pods := addPod(t, c, c.Namespace())
				setState(t, c, "running", 2)
				if tc.mayNotGet {
					account := kubetest.ServiceAccount(t, config, "logs", kubetest.Allow(kube.Kind{Plural: "pods/log"}, "get"))
					pods = kube.For[kube.Object](kubetest.Connect(t, account), kube.Pods)
				}
				tc.opts.Follow = true
				log := must(pods.Logs(t.Context(), "web", &tc.opts))(t)
				if tc.meanwhile != nil {
					tc.meanwhile(t, c)
				}
				text, err := io.ReadAll(log)
				if string(text) != "first\n" || !errors.Is(err, tc.want) {
					t.Errorf("got %q and the error %v, want the first line and %v", text, err, tc.want)
				}
				check(t, log.Close())
			})
		})
	}
}

func TestFollowedLogWaitsForThePodsStatus(t *testing.T) {
	podIn := func(state string) string {
		return `{"spec":{"containers":[{"name":"web"}]},"status":{"containerStatuses":` + containerJSON("web", state, 0) + `}}`
	}
	for name, tc := range map[string]struct {
		code       int // of the pod, from 3 s after the log's end
		pod        string
		closeAfter time.Duration
		want       error
	}{
		"a late status":  {200, podIn("terminated"), time.Hour, nil},
		"a dead server":  {503, "", time.Hour, io.ErrUnexpectedEOF},
		"an early Close": {200, podIn("running"), time.Second, context.Canceled},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
				switch {
				case strings.HasSuffix(req.URL.Path, "/log"):
					return respond(200, "last\n")
				case time.Since(start) < 3*time.Second:
					return respond(200, podIn("running"))
				}
				return respond(tc.code, tc.pod)
			}), kube.Pods)
			log := must(pods.Logs(t.Context(), "web", &kube.LogOptions{Follow: true}))(t)
			defer time.AfterFunc(tc.closeAfter, func() { check(t, log.Close()) }).Stop()
			if text, err := io.ReadAll(log); string(text) != "last\n" || !errors.Is(err, tc.want) {
				t.Errorf("%s: got %q and the error %v, want the last line and %v", name, text, err, tc.want)
			}
		})
	}
}

func TestA404ThroughANodeSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	lost, forgetful := kubetest.Client(t), kubetest.Client(t)
	addNode(t, forgetful, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "pod does not exist", http.StatusNotFound) })
	for want, pods := range map[string]kube.Resource[kube.Object]{
		`its node "spot-1" does not`: addPod(t, lost, "spot-1"),
		"the kubelet on its node":    addPod(t, forgetful, forgetful.Namespace()),
		`pods "web" not found`:       kube.For[kube.Object](kubetest.Client(t), kube.Pods),
	} {
		errs := openStreams(t, pods, "web")
		errs["log"] = errOf(pods.Logs(t.Context(), "web", nil))
		errs["followed log"] = errOf(pods.Logs(t.Context(), "web", &kube.LogOptions{Follow: true}))
		for _, err := range errs {
			fails(t, err, kube.ErrNotFound, want)
			isNot(t, err, kube.ErrNotServed)
		}
	}
}

func TestEvictRefusesOtherKinds(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	for _, kind := range []kube.Kind{kube.Nodes, kube.ConfigMaps} {
		r := kube.For[kube.Object](c, kind)
		must(r.WithName(c.Namespace()).Create(t.Context(), kube.Object{}))(t)
		fails(t, r.Evict(t.Context(), c.Namespace()), nil, "only pods", "Drain", "Delete")
		must(r.Get(t.Context(), c.Namespace()))(t)
	}
}

func TestEvictInATerminatingNamespace(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	pods := addPod(t, c, "node")
	check(t, kube.For[kube.Object](c, kube.Namespaces).Delete(ctx, c.Namespace()))
	eventually(t, "a refusal for a pod that is not terminating", func() bool { return errors.Is(pods.Evict(ctx, "web", kube.DryRun()), kube.ErrForbidden) })
	check(t, pods.Delete(ctx, "web"))
	check(t, pods.Evict(ctx, "web", kube.MustExist()))
	check(t, pods.Evict(ctx, "missing"))
	fails(t, pods.Evict(ctx, "missing", kube.MustExist()), kube.ErrNotFound)
}

func TestEvict(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	c := kubetest.Connect(t, config)
	pods, budgets := kube.For[kube.Object](c, kube.Pods), kube.For[kube.Object](c, kube.PodDisruptionBudgets)
	must(pods.Create(ctx, object(t, podJSON)))(t)
	must(pods.Subresource("status").Patch(ctx, "web", merge(`{"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}}`)))(t)
	must(budgets.Create(ctx, object(t, `{"metadata":{"name":"guard"},"spec":{"minAvailable":1,"selector":{"matchLabels":{"app":"web"}}}}`)))(t)
	pending := kube.Object{}
	for i := range 2001 {
		pending[fmt.Sprint("pod-", i)] = "2025-01-02T03:04:05Z"
	}
	for _, status := range []kube.Object{
		{}, // the refusal of a budget that is unprocessed has a Retry-After
		{"observedGeneration": 1},
		{"disruptionsAllowed": 1, "disruptedPods": pending}, // a 403
	} {
		must(budgets.Subresource("status").Patch(ctx, "guard", kube.MergePatch(kube.Object{"status": status}), kube.Lenient()))(t)
		before := len(sent.all())
		err := pods.Evict(ctx, "web")
		fails(t, err, kube.ErrDisruptionBudget, "guard")
		isNot(t, err, kube.ErrThrottled)
		isNot(t, err, kube.ErrForbidden)
		equal(t, len(sent.all()), before+1)
	}
	check(t, budgets.Delete(ctx, "guard"))
	check(t, pods.Evict(ctx, "web", kube.DryRun()))
	must(pods.Get(ctx, "web"))(t)
	check(t, pods.Evict(ctx, "web"))
	fails(t, errOf(pods.Get(ctx, "web")), kube.ErrNotFound)
	check(t, pods.Evict(ctx, "web"))
}
