package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/kube/kube"
	"github.com/kube/kube/compare/recipes"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/net/http2"
)

// An instrumented client has the manual's metrics and tracing.
type instrumented struct {
	*kube.Client
	ctx      context.Context // has the span that the requests' spans descend from
	registry *prometheus.Registry
	spans    *tracetest.SpanRecorder
}

func instrument(t *testing.T, config kube.Config) instrumented {
	c := instrumented{registry: prometheus.NewRegistry(), spans: tracetest.NewSpanRecorder()}
	recipes.Instrument(&config, c.registry)
	c.Client = kubetest.Connect(t, &config)
	ctx, cancel := context.WithTimeout(t.Context(), testkit.WaitLimit)
	t.Cleanup(cancel)
	c.ctx, _ = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(c.spans)).Tracer("test").Start(ctx, "test")
	return c
}

func (c instrumented) scrape() string {
	resp := httptest.NewRecorder()
	promhttp.HandlerFor(c.registry, promhttp.HandlerOpts{}).ServeHTTP(resp, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return resp.Body.String()
}

func (c instrumented) wantMetrics(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if got := c.scrape(); !strings.Contains(got, part) {
			t.Errorf("want %q among the metrics, and got:\n%s", part, got)
		}
	}
}

func (c instrumented) endedSpans() (names []string) {
	for _, span := range c.spans.Ended() {
		names = append(names, span.Name())
	}
	return names
}

func TestRecipeLabelsHoldNoNames(t *testing.T) {
	c := instrument(t, *kubetest.Config(t))
	for i := range 3 {
		name := fmt.Sprint("unbounded-", i)
		_, err := kube.For[kube.Object](c.Client, kube.Deployments).InNamespace(name).Get(c.ctx, name)
		wantError(t, err, kube.ErrNotFound, name)
		resp := must(c.Do(must(http.NewRequestWithContext(c.ctx, http.MethodGet, "/"+name, nil))(t)))(t)
		testkit.Check(t, resp.Body.Close())
	}
	c.wantMetrics(t,
		`kube_request_seconds_count{code="404",method="get",resource="apps/deployments"} 3`,
		`kube_request_seconds_count{code="404",method="get",resource="other"} 3`)
	if got := c.scrape(); strings.Contains(got, "unbounded") {
		t.Errorf("want no name in a label, and got:\n%s", got)
	}
	equal(t, c.endedSpans(), slices.Repeat([]string{"GET apps/deployments", "GET other"}, 3))
}

func bothProtocols(t *testing.T, test func(t *testing.T, useHTTP2 bool)) {
	t.Run("HTTP1", func(t *testing.T) { test(t, false) })
	t.Run("HTTP2", func(t *testing.T) { test(t, true) })
}

func TestRecipeKeepsWatches(t *testing.T) {
	bothProtocols(t, func(t *testing.T, useHTTP2 bool) {
		config := kubetest.Config(t)
		direct := kube.For[kube.Object](kubetest.Connect(t, config), kube.ConfigMaps)
		relay, relayed := testkit.Relay(t, testkit.Plane(t), config, useHTTP2)
		c := instrument(t, *relayed)
		opts := &kube.WatchOptions{SendSynced: true, OnReport: recipes.CountReports(c.registry), OnError: func(error) {}}
		next, stop := iter.Pull2(kube.For[kube.Object](c.Client, kube.ConfigMaps).Watch(c.ctx, opts))
		defer stop()
		expect := func(typ kube.EventType, name string) {
			t.Helper()
			event, err, _ := next()
			testkit.Check(t, err)
			equal(t, fmt.Sprint(event.Type, " ", event.Key.Name), fmt.Sprint(typ, " ", name))
		}
		expect(kube.Synced, "")
		must(direct.WithName("before").Create(c.ctx, kube.Object{}))(t)
		expect(kube.Added, "before")
		relay.Cut()
		must(direct.WithName("after").Create(c.ctx, kube.Object{}))(t)
		expect(kube.Added, "after")
		stop()

		c.wantMetrics(t,
			`kube_watch_reports_total{failed="false",resource="configmaps",type="connected"}`,
			`kube_watch_reports_total{failed="true",resource="configmaps",type="reconnecting"}`,
			`kube_request_seconds_count{code="200",method="get",resource="configmaps"}`)
		testkit.Eventually(t, "the end of every span but the test's", func() bool { return len(c.spans.Ended()) == len(c.spans.Started())-1 })
	})
}

func TestRecipeSendsAWriteOnce(t *testing.T) {
	bothProtocols(t, func(t *testing.T, useHTTP2 bool) {
		config := kubetest.Config(t)
		direct := kubetest.Connect(t, config)
		relay, relayed := testkit.Relay(t, testkit.Plane(t), config, useHTTP2)
		c := instrument(t, *relayed)
		configMaps := kube.For[kube.Object](c.Client, kube.ConfigMaps)

		// The server carries out each write, and the relay drops the response.
		var writes atomic.Int32
		relay.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
			if req.Method == http.MethodGet {
				return false
			}
			writes.Add(1)
			body, _ := io.ReadAll(req.Body)
			forward, _ := http.NewRequestWithContext(t.Context(), req.Method, req.URL.RequestURI(), bytes.NewReader(body))
			if resp, err := direct.Do(forward); err == nil {
				_ = resp.Body.Close()
			}
			panic(http.ErrAbortHandler)
		})
		must(configMaps.List(c.ctx))(t) // net/http resends most readily on a connection that it has used before
		_, err := configMaps.Create(c.ctx, kube.Object{"metadata": kube.Object{"generateName": "once-"}})
		wantError(t, err, nil, "POST")
		equal(t, writes.Load(), 1)
		equal(t, len(must(configMaps.List(c.ctx))(t)), 1)

		// A write that never left is still retried.
		var dials atomic.Int32
		config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials.Add(1) == 1 {
				return nil, errors.New("no route yet")
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		c = instrument(t, *config)
		must(kube.For[kube.Object](c.Client, kube.ConfigMaps).WithName("retried").Create(c.ctx, kube.Object{}))(t)
		equal(t, c.endedSpans(), []string{"POST configmaps", "POST configmaps"})
		c.wantMetrics(t, `kube_request_seconds_count{code="201",method="post",resource="configmaps"} 1`)
	})
}

// Left alone, net/http sends a write again after this reset, though the gateway has read all of it.
func TestRecipeSendsAWriteOnceAfterAReset(t *testing.T) {
	var writes atomic.Int32
	ca, gateway := controlplane.NewAuthority(), httptest.NewUnstartedServer(nil)
	gateway.TLS = ca.ServerTLS()
	gateway.TLS.NextProtos = []string{"h2"}
	gateway.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		_ = framer.WriteSettings()
		for frame, err := framer.ReadFrame(); err == nil && writes.Load() < 3; frame, err = framer.ReadFrame() {
			if data, ok := frame.(*http2.DataFrame); ok && data.StreamEnded() {
				writes.Add(1)
				_ = framer.WriteRSTStream(data.StreamID, http2.ErrCodeProtocol)
			}
		}
	}}
	gateway.StartTLS()
	t.Cleanup(gateway.Close)
	c := instrument(t, kube.Config{Server: gateway.URL, CAData: ca.PEM})
	_, err := kube.For[kube.Object](c.Client, kube.ConfigMaps).WithName("a").Create(c.ctx, kube.Object{})
	wantError(t, err, nil, "POST")
	equal(t, writes.Load(), 1)
}

func TestRecipeKeepsPodStreams(t *testing.T) {
	n := startStreamCluster(t).startNode(t)
	c := instrument(t, *n.config)
	pods := kube.For[kube.Object](c.Client, kube.Pods)
	run := func(_ context.Context, command []string, o kube.StreamOptions) error {
		return pods.Exec(c.ctx, "solo", command, &o)
	}
	got := outcomeOf(t, run, shell(`password=hunter2; read line; echo "got $line"; exit 3`), kube.StreamOptions{Stdin: strings.NewReader("this\n")})
	equal(t, got, outcome{Stdout: "got this\n", Code: 3})
	c.wantMetrics(t, `kube_request_seconds_count{code="101",method="post",resource="pods/exec"}`)
	testkit.Eventually(t, "the end of the span", func() bool { return len(c.spans.Ended()) > 0 })
	spans := string(must(json.Marshal(tracetest.SpanStubsFromReadOnlySpans(c.spans.Ended())))(t))
	testkit.Contains(t, spans, "/pods/solo/exec")
	testkit.Lacks(t, spans, "hunter2")
	equal(t, n.useAll(t, pods), map[string]error{"exec": nil, "attach": nil, "portforward": nil})
}

func TestRecipeMeasuresQueues(t *testing.T) {
	c := instrument(t, *kubetest.Config(t))
	configMaps := kube.For[kube.Object](c.Client, kube.ConfigMaps)
	for _, name := range []string{"a", "b", "c"} {
		must(configMaps.WithName(name).Create(c.ctx, kube.Object{}))(t)
	}
	queue := kube.NewQueue(&kube.QueueOptions{Name: "busy", Workers: 1})
	recipes.MeasureQueue(c.registry, queue)
	recipes.MeasureQueue(c.registry, kube.NewQueue(&kube.QueueOptions{Name: "idle"}))
	testkit.Go(t, func(ctx context.Context) error {
		return configMaps.Handle(ctx, func(ctx context.Context, event kube.WatchEvent[kube.Object]) error {
			if event.Key.Name != "a" {
				<-ctx.Done()
			}
			return errors.New("failed")
		}, &kube.HandleOptions{Queue: queue, QueueKey: kube.Global, OnError: func(error) {}})
	})
	testkit.Eventually(t, "one failed, one running and one waiting event", func() bool {
		s := queue.Stats()
		return s.Failed == 1 && s.Running == 1 && s.Depth == 1
	})
	c.wantMetrics(t, `kube_queue_depth{queue="busy"} 1`, `kube_queue_failures_total{queue="busy"} 1`, `kube_queue_depth{queue="idle"} 0`)
}
