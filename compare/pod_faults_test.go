package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

// startStalledOutputs starts commands whose output is not read. The test that it returns reads
// it, once the stall has outlasted two pings, and wants all of the output or an error.
func (n *testNode) startStalledOutputs(t *testing.T) func(*testing.T) {
	var tests []func(*testing.T)
	for _, size := range []int64{2e6, 4e6, 6e6, 8e6, 11e6, 14e6} {
		stdout, result := start(t.Context(), n.exec, shell(fmt.Sprintf("cat; head -c %d /dev/zero", size)), kube.StreamOptions{Stdin: strings.NewReader("")})
		must(stdout.Peek(1))(t)
		tests = append(tests, func(t *testing.T) {
			got := must(io.Copy(io.Discard, stdout))(t)
			err := testkit.Receive(t, result)
			t.Logf("got %d of %d bytes, and the error %v", got, size, err)
			if err != nil {
				wantError(t, err, nil, "cut")
			} else {
				equal(t, got, size)
			}
		})
	}
	stalled := time.After(12 * time.Second)
	return func(t *testing.T) {
		<-stalled
		for _, test := range tests {
			test(t)
		}
	}
}

// startSilentStreams opens streams on a node with a short idle timeout. The test that it returns
// wants each to work after a silence that is longer than that timeout.
func (n *testNode) startSilentStreams(t *testing.T) func(*testing.T) {
	n = n.startNodeWithIdleTimeout(t, 9*time.Second)
	attach := func(ctx context.Context, _ []string, o kube.StreamOptions) error {
		return n.pods.Attach(ctx, "solo", &o)
	}
	var tests []func(*testing.T)
	for _, c := range []struct {
		run       executor
		webSocket bool
	}{{n.exec, true}, {n.exec, false}, {attach, true}} {
		stdin, keys := openStdin(t)
		var stderr strings.Builder
		stdout, result := start(t.Context(), c.run, shell(`echo ready; read line; echo "got $line" >&2`),
			kube.StreamOptions{Stdin: stdin, Stderr: &stderr, KeepStdinOpen: c.webSocket})
		must(stdout.ReadString('\n'))(t)
		tests = append(tests, func(t *testing.T) {
			must(io.WriteString(keys, "late\n"))(t)
			testkit.Check(t, testkit.Receive(t, result))
			equal(t, stderr.String(), "got late\n")
		})
	}
	for _, n := range []*testNode{n, n.withoutSPDY(t)} {
		ours, pods := n.connect(t)
		tests = append(tests, func(t *testing.T) {
			must(io.WriteString(ours, "late"))(t)
			testkit.Check(t, ours.Close())
			equal(t, string(must(io.ReadAll(pods))(t)), "late")
		})
	}
	silent := time.After(13 * time.Second)
	return func(t *testing.T) {
		<-silent
		for _, test := range tests {
			test(t)
		}
	}
}

// A command that fails while input floods in can lose its status to a TCP reset.
func (n *testNode) testFloodedStdin(t *testing.T) {
	codes := map[int]int{}
	for i := range 60 {
		codes[exitCode(n.exec(t.Context(), shell("exit 4"), kube.StreamOptions{Stdin: noise(largeStream), KeepStdinOpen: i%6 == 0}))]++
	}
	t.Log("runs by exit code:", codes)
	if codes[4] == 0 || codes[4]+codes[-1] != 60 {
		t.Errorf("got these runs by exit code: %v; want 4, or at times an error without a code (-1)", codes)
	}
}

// wantCuts starts a stream of each kind, and wants them all to fail after cut.
func (n *testNode) wantCuts(t *testing.T, cut func()) {
	stdin, _ := openStdin(t)
	results := map[string]<-chan error{}
	for name, o := range map[string]kube.StreamOptions{
		"no Stdin": {}, "KeepStdinOpen": {Stdin: stdin, KeepStdinOpen: true}, "TTY": {Stdin: stdin, TTY: true},
		"open Stdin": {Stdin: stdin}, "ended Stdin": {Stdin: strings.NewReader("")},
	} {
		stdout, result := start(t.Context(), n.exec, shell("echo ready; exec sleep 600"), o)
		equal(t, strings.TrimSpace(must(stdout.ReadString('\n'))(t)), "ready")
		results[name] = result
	}
	conn, _ := n.connect(t)

	cut()
	for name, result := range results {
		t.Run(name, func(t *testing.T) { wantError(t, testkit.Receive(t, result), nil, "cut") })
	}
	wantError(t, testkit.ErrOf(conn.Read(make([]byte, 1))), nil, "cut")
}

func (n *testNode) testNodeKilled(t *testing.T) {
	n = n.startNode(t)
	n.wantCuts(t, n.kill)
	for _, o := range []kube.StreamOptions{{}, {Stdin: strings.NewReader("")}} {
		err := n.exec(t.Context(), []string{"true"}, o)
		wantError(t, err, nil, "connection refused")
		testkit.Lacks(t, fmt.Sprint(err), "proxy")
	}
}

// The API server and the node both stay up, and a relay between them drops its connections.
func (n *testNode) testLinkCut(t *testing.T) {
	n = n.startNode(t)
	relay, links := listen(t), make(chan net.Conn, 100)
	go func() {
		for {
			server, err := relay.Accept()
			if err != nil {
				return
			}
			node, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", n.port))
			if err != nil {
				t.Error(err)
				return
			}
			links <- server
			go splice(server, node)
		}
	}()
	c, _ := n.podsAs(t, func(*kube.Config) {})
	must(kube.For[kube.Object](c, kube.Nodes).Subresource("status").Patch(t.Context(), n.config.Namespace, kube.MergePatch(kube.Object{
		"status": kube.Object{"daemonEndpoints": kube.Object{"kubeletEndpoint": kube.Object{"Port": portOf(relay.Addr())}}},
	})))(t)

	n.wantCuts(t, func() {
		for len(links) > 0 {
			_ = (<-links).Close()
		}
	})
	equal(t, outcomeOf(t, n.exec, []string{"cat"}, kube.StreamOptions{Stdin: strings.NewReader("still up")}), outcome{Stdout: "still up"})
}

// splice copies both ways, until either connection ends.
func splice(a, b net.Conn) {
	go func() {
		_, _ = io.Copy(b, a)
		_ = b.Close()
	}()
	_, _ = io.Copy(a, b)
	_ = a.Close()
}

func (n *testNode) testWebSocketOnlyProxy(t *testing.T) {
	for name, refuse := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"an empty 403": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusForbidden) },
		"hangs up":     func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) },
		"a page of its own": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(http.StatusBadRequest)
			_, _ = io.WriteString(w, "<html><body>Bad Request</body></html>")
		},
		"drops both headers": func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			req.Header.Del("Connection")
			req.Header.Del("Upgrade")
			next.ServeHTTP(w, req)
		},
		"drops only Upgrade": func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			proxy := *next.(*httputil.ReverseProxy)
			inner := proxy.Transport
			proxy.Transport = testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
				req.Header.Del("Upgrade") // any earlier, and the proxy would drop Connection too
				return inner.RoundTrip(req)
			})
			proxy.ServeHTTP(w, req)
		},
	} {
		t.Run(name, func(t *testing.T) {
			gateway := n.startGateway(t, func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
					if req.Header.Get("Upgrade") == "websocket" {
						next.ServeHTTP(w, req)
					} else {
						refuse(w, req, next)
					}
				})
			})
			_, pods := n.podsAs(t, func(c *kube.Config) { c.Server = gateway })
			runs := filepath.Join(t.TempDir(), "runs")
			command := append(shell(`echo started >>"$0"; head -c 5 >>"$0"`), runs)
			err := pods.Exec(t.Context(), "solo", command, &kube.StreamOptions{Stdin: strings.NewReader("first")})
			t.Log(err)
			wantError(t, err, nil, "KeepStdinOpen")
			testkit.Check(t, pods.Exec(t.Context(), "solo", command, &kube.StreamOptions{Stdin: strings.NewReader("again"), KeepStdinOpen: true}))
			equal(t, string(must(os.ReadFile(runs))(t)), "started\nagain")
		})
	}
}

func (n *testNode) testRefusalsBlameNoProxy(t *testing.T) {
	_, asGuest := n.podsAs(t, func(c *kube.Config) { c.Impersonate.User = "guest" })
	o := &kube.StreamOptions{Stdin: strings.NewReader("")}
	for want, err := range map[error]error{
		kube.ErrNotFound:  n.pods.Exec(t.Context(), "missing", []string{"true"}, o),
		kube.ErrInvalid:   n.pods.Exec(t.Context(), "web", []string{"true"}, o),
		kube.ErrForbidden: asGuest.Exec(t.Context(), "solo", []string{"true"}, o),
	} {
		testkit.Fails(t, err, want)
		testkit.Lacks(t, fmt.Sprint(err), "KeepStdinOpen")
	}
}
