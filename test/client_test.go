package kube_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestCloseEndsCallsAndConnections(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		p := testkit.Plane(t)
		relay, config := testkit.Relay(t, p, testkit.Config(t, p), http2)
		c := kubetest.Connect(t, config)
		w := startWatch(t, configMaps(c), kube.WatchOptions{})
		w.connected(1)
		c.Close()
		fails(t, w.end(), nil, "the client is closed")
		fails(t, errOf(c.ServerVersion(t.Context())), nil, "the client is closed")
		eventually(t, "no connection", func() bool { _, open := relay.Connections(); return open == 0 })
	})
}

func TestServerURLWithPrefix(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	relay.Intercept(func(w http.ResponseWriter, req *http.Request) (answered bool) {
		var ok bool
		req.URL.Path, ok = strings.CutPrefix(req.URL.Path, "/k8s/my cluster")
		if !ok {
			http.NotFound(w, req)
		}
		return !ok
	})
	config.Server += "/k8s/my%20cluster/"
	c := kubetest.Connect(t, config)
	must(configMaps(c).Create(t.Context(), newMap("a")))(t)
	for _, target := range []string{"/readyz", "readyz?verbose=1", config.Server + "readyz"} {
		resp := must(c.Do(must(http.NewRequestWithContext(t.Context(), "GET", target, nil))(t)))(t)
		equal(t, resp.StatusCode, 200)
		check(t, resp.Body.Close())
	}
}

func TestDoVersionAndCan(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.Plane(t), t.Context()
	config := testkit.Config(t, p)
	c := kubetest.Connect(t, config)
	path := must(kube.Ref{Kind: kube.ConfigMaps, Namespace: c.Namespace()}.Path())(t)
	for _, want := range []int{201, 409} {
		resp := must(c.Do(must(http.NewRequestWithContext(ctx, "POST", path, strings.NewReader(`{"metadata":{"name":"a"}}`)))(t)))(t)
		equal(t, resp.StatusCode, want)
		contains(t, string(must(io.ReadAll(resp.Body))(t)), `"name":"a"`)
		check(t, resp.Body.Close())
	}
	stale := must(c.Do(must(http.NewRequestWithContext(ctx, "GET", "/openapi/v3/apis/apps/v1?hash=stale", nil))(t)))(t)
	equal(t, stale.StatusCode, 200) // after a redirect on the same server
	check(t, stale.Body.Close())

	version := must(c.ServerVersion(ctx))(t)
	contains(t, version.GitVersion, "v1.")
	equal(t, version.Major, "1")

	config.Token = testkit.Account(t, c, "reader")
	kubetest.Grant(t, c, "reader", c.Namespace(), kubetest.Allow(kube.Pods, "list"))
	reader := kubetest.Connect(t, config)
	here := kube.Ref{Kind: kube.Pods, Namespace: c.Namespace()}
	equal(t, map[string]bool{
		"list here":       must(reader.Can(ctx, "list", here))(t),
		"delete here":     must(reader.Can(ctx, "delete", here))(t),
		"list everywhere": must(reader.Can(ctx, "list", kube.Ref{Kind: kube.Pods}))(t),
	}, map[string]bool{"list here": true, "delete here": false, "list everywhere": false})
}

func TestCredentialsStayOnTheServer(t *testing.T) {
	ca := controlplane.NewAuthority()
	elsewhere := serveTLS(t, ca, func(http.ResponseWriter, *http.Request) { t.Error("a request reached another server") })
	var methods journal[string]
	redirector := serveTLS(t, ca, func(w http.ResponseWriter, req *http.Request) {
		methods.add(req.Method)
		http.Redirect(w, req, map[string]string{"GET": elsewhere.URL + "/x?key=sesame", "DELETE": "/moved"}[req.Method], http.StatusFound)
	})
	c := kubetest.Connect(t, &kube.Config{Server: redirector.URL, CAData: ca.PEM, Token: "sesame"})
	err := errOf(configMaps(c).Get(t.Context(), "a"))
	fails(t, err, nil, "302", "refusing to follow a redirect to "+elsewhere.URL)
	lacks(t, err.Error(), "sesame")
	fails(t, configMaps(c).Delete(t.Context(), "a"), nil, "302")
	equal(t, methods.all(), []string{"GET", "DELETE"})
	for _, target := range []string{elsewhere.URL, strings.TrimPrefix(elsewhere.URL, "https:"), strings.Replace(redirector.URL, "https", "http", 1)} {
		fails(t, errOf(c.Do(must(http.NewRequest("GET", target, nil))(t))), nil, "not the client's server")
	}
}

func TestDoUpgradesAConnection(t *testing.T) {
	ca := controlplane.NewAuthority()
	echo := serveTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.CopyN(conn, rw, 4)
			_ = conn.Close()
		}
	})
	req := must(http.NewRequest("GET", "/exec", nil))(t)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	resp := must(kubetest.Connect(t, &kube.Config{Server: echo.URL, CAData: ca.PEM}).Do(req))(t)
	must(io.WriteString(resp.Body.(io.Writer), "ping"))(t)
	equal(t, string(must(io.ReadAll(resp.Body))(t)), "ping")
	check(t, resp.Body.Close())
}

func TestWarningsAreLogged(t *testing.T) {
	t.Parallel()
	config, logs := kubetest.Config(t), &logbook{}
	config.Logger = logs.logger()
	must(kube.For[kube.Object](kubetest.Connect(t, config), kube.ConfigMaps).Create(t.Context(), object(t, `{"metadata":{"name":"a"},"bogus":1}`), kube.Lenient()))(t)
	contains(t, logs.String(), `level=WARN`, `unknown field \"bogus\"`, "status=201")
	lacks(t, logs.String(), config.Token)
}

func TestLoginPageIsNoSuccess(t *testing.T) {
	pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) { return respond(200, "\n<html>Log in") }), kube.Pods)
	for _, err := range []error{pods.Delete(t.Context(), "a"), pods.Evict(t.Context(), "a"), pods.WithName("a").DeleteAll(t.Context())} {
		fails(t, err, nil, "not JSON")
	}
}

func TestFailureWithStatus200IsNoSuccess(t *testing.T) {
	maps := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
		return respond(200, `{"kind":"Status","status":"Failure","reason":"Forbidden","message":"not today","code":403}`)
	}))
	fails(t, maps.Delete(t.Context(), "a"), kube.ErrForbidden, "not today")
	fails(t, errOf(maps.Create(t.Context(), newMap("a"))), kube.ErrForbidden, "not today")
}

// A refusal leaves an idle connection, on which net/http would resend a GET.
func TestDoSendsAnUpgradeOnce(t *testing.T) {
	var paths journal[string]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		paths.add(req.URL.Path)
		if req.URL.Path == "/broken" {
			panic(http.ErrAbortHandler)
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	c := kubetest.Connect(t, &kube.Config{Server: server.URL})
	var want []string
	for _, protocol := range slices.Repeat([]string{"websocket", "SPDY/3.1"}, 10) {
		for _, path := range []string{"/refused", "/refused", "/broken"} {
			want = append(want, path)
			req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))(t)
			req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {protocol}}
			resp, err := c.Do(req)
			if path == "/broken" {
				fails(t, err, io.EOF)
			} else {
				check(t, err)
				fails(t, kube.CheckResponse(resp), kube.ErrForbidden)
			}
		}
	}
	equal(t, paths.all(), want)
}

func TestUpgradeHasItsOwnHTTP1Connection(t *testing.T) {
	t.Parallel()
	config, dials := kubetest.Config(t), new(atomic.Int32)
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	c := kubetest.Connect(t, config)
	must(c.ServerVersion(t.Context()))(t)
	req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "/version", nil))(t)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
	resp := must(c.Do(req))(t)
	check(t, resp.Body.Close())
	equal(t, resp.Proto, "HTTP/1.1")
	must(c.ServerVersion(t.Context()))(t)
	equal(t, dials.Load(), 2) // the other requests share one
}
