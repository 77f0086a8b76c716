package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	peerexec "k8s.io/client-go/util/exec"
)

// TestPodStreams goes through a real API server and the kubelet's streaming server.
func TestPodStreams(t *testing.T) {
	n := startStreamCluster(t).startNode(t)
	endStalls := n.startStalledOutputs(t) // the other tests fill the time
	endSilence := n.startSilentStreams(t)
	t.Run("NodeDemandsCertificate", n.testDemandsCertificate)
	t.Run("AgreesWithClientGo", n.testAgreesWithClientGo)
	t.Run("EndOfStdin", n.testEndOfStdin)
	t.Run("ContainersAndAttach", n.testContainersAndAttach)
	t.Run("Terminal", n.testTerminal)
	t.Run("CreateAlone", n.testCreateAlone)
	t.Run("100MBEachWay", n.testLargeStreams)
	t.Run("32MBUpload", n.testUpload)
	t.Run("100AtOnce", n.testManyCommands)
	t.Run("BlockedStdin", n.testBlockedStdin)
	t.Run("FloodedStdin", n.testFloodedStdin)
	t.Run("NodeKilled", n.testNodeKilled)
	t.Run("LinkToNodeCut", n.testLinkCut)
	t.Run("WebSocketOnlyProxy", n.testWebSocketOnlyProxy)
	t.Run("RefusalsBlameNoProxy", n.testRefusalsBlameNoProxy)
	t.Run("ClientSettings", n.testClientSettings)
	t.Run("ClientClose", n.testClientClose)
	t.Run("Dial", n.testDial)
	t.Run("DialOverWebSocket", n.withoutSPDY(t).testDial)
	t.Run("StalledStdout", endStalls)
	t.Run("SilentStreams", endSilence)
}

func wantError(t *testing.T, err, target error, part string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want %v with %q", err, target, part)
	}
}

// An executor runs a command in the pod "solo".
type executor func(ctx context.Context, command []string, o kube.StreamOptions) error

func (n *testNode) exec(ctx context.Context, command []string, o kube.StreamOptions) error {
	return n.pods.Exec(ctx, "solo", command, &o)
}

func (n *testNode) peerRequest(subresource string, query url.Values) (*rest.Config, *url.URL) {
	u, _ := url.Parse(fmt.Sprintf("%s/api/v1/namespaces/%s/pods/solo/%s?%s", n.config.Server, n.config.Namespace, subresource, query.Encode()))
	return &rest.Config{Host: n.config.Server, BearerToken: n.config.Token, TLSClientConfig: rest.TLSClientConfig{CAData: n.config.CAData}}, u
}

// peerExec returns client-go on WebSocket or on SPDY.
func (n *testNode) peerExec(webSocket bool) executor {
	return func(ctx context.Context, command []string, o kube.StreamOptions) error {
		config, u := n.peerRequest("exec", url.Values{"command": command, "tty": {fmt.Sprint(o.TTY)},
			"stdin": {fmt.Sprint(o.Stdin != nil)}, "stdout": {fmt.Sprint(o.Stdout != nil)}, "stderr": {fmt.Sprint(o.Stderr != nil && !o.TTY)}})
		e, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, u)
		if webSocket {
			e, err = remotecommand.NewWebSocketExecutor(config, http.MethodGet, u.String())
		}
		if err != nil {
			return err
		}
		return e.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY})
	}
}

// An outcome is what a command did. Its Code is -1 for an error that is no exit code.
type outcome struct {
	Stdout, Stderr string
	Code           int
}

func outcomeOf(t *testing.T, run executor, command []string, o kube.StreamOptions) outcome {
	var stdout, stderr bytes.Buffer
	o.Stdout, o.Stderr = &stdout, &stderr
	err := run(t.Context(), command, o)
	return outcome{stdout.String(), stderr.String(), exitCode(err)}
}

func exitCode(err error) int {
	if exit, ok := errors.AsType[*kube.ExitError](err); ok {
		return exit.Code
	}
	if exit, ok := errors.AsType[peerexec.CodeExitError](err); ok {
		return exit.Code
	}
	if err != nil {
		return -1
	}
	return 0
}

func (n *testNode) testAgreesWithClientGo(t *testing.T) {
	args := []string{"", "two words", "$HOME;`id`|*", "a&command=b#c", "%41+", "é😀\n\t", `"'\`, "--tty=1", "a,b"}
	binary := string(must(io.ReadAll(noise(200_000)))(t))
	for name, c := range map[string]struct {
		command []string
		stdin   string
		tty     bool
		want    outcome
	}{
		"silent":         {command: []string{"true"}},
		"both outputs":   {command: shell("echo out; echo err >&2"), want: outcome{Stdout: "out\n", Stderr: "err\n"}},
		"exit 1":         {command: []string{"false"}, want: outcome{Code: 1}},
		"exit 255":       {command: shell("printf last; exit 255"), want: outcome{Stdout: "last", Code: 255}},
		"arguments":      {command: append([]string{"printf", "[%s]"}, args...), want: outcome{Stdout: "[" + strings.Join(args, "][") + "]"}},
		"no program":     {command: []string{"/no/such/program"}, want: outcome{Code: -1}},
		"binary":         {command: []string{"head", "-c", "200000"}, stdin: binary, want: outcome{Stdout: binary}},
		"input and exit": {command: shell("read code; echo bye >&2; exit $code"), stdin: "42\n", want: outcome{Stderr: "bye\n", Code: 42}},
		"terminal":       {command: shell("test -t 1 && echo err >&2; exit 3"), tty: true, want: outcome{Stdout: "err\r\n", Code: 3}},
	} {
		for client, run := range map[string]executor{"kube": n.exec, "client-go": n.peerExec(n.hasV5)} {
			t.Run(name+"/"+client, func(t *testing.T) {
				o := kube.StreamOptions{TTY: c.tty}
				if c.stdin != "" {
					o.Stdin = strings.NewReader(c.stdin)
				}
				equal(t, outcomeOf(t, run, c.command, o), c.want)
			})
		}
	}
	wantError(t, n.exec(t.Context(), []string{"/no/such/program"}, kube.StreamOptions{}), nil, "/no/such/program")
	equal(t, exitCode(n.pods.Exec(t.Context(), "solo", shell("echo dropped; exit 7"), nil)), 7)
}

func (n *testNode) testEndOfStdin(t *testing.T) {
	for _, input := range []string{"", "abc"} {
		got := outcomeOf(t, n.exec, shell("wc -c; exit 2"), kube.StreamOptions{Stdin: strings.NewReader(input)})
		equal(t, got, outcome{Stdout: fmt.Sprintln(len(input)), Code: 2})
	}
	var stderr strings.Builder
	testkit.Check(t, n.exec(t.Context(), shell("cat >&2"), kube.StreamOptions{Stdin: strings.NewReader("abc"), Stderr: &stderr}))
	equal(t, stderr.String(), "abc")

	broken := errors.New("the disk broke")
	stdin := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))
	wantError(t, n.exec(t.Context(), []string{"cat"}, kube.StreamOptions{Stdin: stdin}), broken, "reading Stdin")
}

func (n *testNode) testContainersAndAttach(t *testing.T) {
	inWeb := func(ctx context.Context, command []string, o kube.StreamOptions) error {
		return n.pods.Exec(ctx, "web", command, &o)
	}
	equal(t, outcomeOf(t, inWeb, shell("echo $CONTAINER"), kube.StreamOptions{Container: "side"}), outcome{Stdout: "side\n"})
	wantError(t, inWeb(t.Context(), []string{"true"}, kube.StreamOptions{}), kube.ErrInvalid, "container name must be specified")

	attach := func(ctx context.Context, _ []string, o kube.StreamOptions) error {
		return n.pods.Attach(ctx, "web", &o)
	}
	got := outcomeOf(t, attach, nil, kube.StreamOptions{Container: "side", Stdin: strings.NewReader("hello\n")})
	equal(t, got, outcome{Stdout: "this is side\n", Stderr: "got hello\n"})
	equal(t, outcomeOf(t, attach, nil, kube.StreamOptions{Container: "main"}), outcome{Stdout: "this is main\n", Stderr: "got \n"})

	// Without TTY, a container that has a terminal is refused, and the call does not hang.
	ctx, cancel := context.WithTimeout(t.Context(), testkit.WaitLimit)
	defer cancel()
	console := kube.StreamOptions{Container: "console", Stdin: strings.NewReader("hello\n"), Stdout: io.Discard}
	err := attach(ctx, nil, console)
	wantError(t, err, nil, "tty")
	testkit.Lacks(t, fmt.Sprint(err), "KeepStdinOpen")
	console.TTY = true
	testkit.Check(t, attach(ctx, nil, console))
}

// start runs a command in the background, and returns its output and its result.
func start(ctx context.Context, run executor, command []string, o kube.StreamOptions) (*bufio.Reader, <-chan error) {
	stdout, w := io.Pipe()
	o.Stdout = w
	result := make(chan error, 1)
	go func() {
		result <- run(ctx, command, o)
		_ = w.Close()
	}()
	return bufio.NewReader(stdout), result
}

// openStdin returns input that blocks until the test writes to it or ends.
func openStdin(t *testing.T) (io.Reader, io.Writer) {
	r, w := io.Pipe()
	t.Cleanup(func() { _ = w.Close() })
	return r, w
}

func (n *testNode) testTerminal(t *testing.T) {
	for _, keepOpen := range []bool{false, true} {
		stdin, keys := openStdin(t)
		sizes := make(chan kube.TerminalSize)
		stdout, result := start(t.Context(), n.exec, shell(`stty -echo; echo ready; while read line && test "$line" != quit; do stty size; done; exit 9`),
			kube.StreamOptions{Stdin: stdin, KeepStdinOpen: keepOpen, TTY: true, Resize: sizes})
		equal(t, must(stdout.ReadString('\n'))(t), "ready\r\n")
		for _, size := range []kube.TerminalSize{{Width: 101, Height: 42}, {Width: 300, Height: 7}} {
			sizes <- size
			testkit.Eventually(t, fmt.Sprint("the terminal to have the size ", size), func() bool {
				must(io.WriteString(keys, "\n"))(t)
				return must(stdout.ReadString('\n'))(t) == fmt.Sprintf("%d %d\r\n", size.Height, size.Width)
			})
		}
		must(io.WriteString(keys, "quit\n"))(t)
		equal(t, exitCode(testkit.Receive(t, result)), 9)
	}
}

// With only the permission create, WebSocket is forbidden and everything goes over SPDY.
func (n *testNode) testCreateAlone(t *testing.T) {
	rule := kubetest.Rule{APIGroups: []string{""}, Resources: []string{"pods/exec", "pods/attach", "pods/portforward"}, Verbs: []string{"create"}}
	limited := *n
	limited.pods = kube.For[kube.Object](kubetest.Connect(t, kubetest.ServiceAccount(t, n.config, "creator", rule)), kube.Pods)
	t.Run("AgreesWithClientGo", limited.testAgreesWithClientGo)
	t.Run("ContainersAndAttach", limited.testContainersAndAttach)
	t.Run("Terminal", limited.testTerminal)
	t.Run("Dial", limited.testDialForHTTP)

	// timeout exits with 124 if cat is still waiting for more input.
	got := outcomeOf(t, limited.exec, []string{"timeout", "0.3", "cat"}, kube.StreamOptions{Stdin: strings.NewReader(""), KeepStdinOpen: true})
	equal(t, got, outcome{Code: 124})
	ctx, cancel := context.WithTimeout(t.Context(), testkit.WaitLimit)
	defer cancel()
	testkit.Check(t, limited.pods.Attach(ctx, "solo", &kube.StreamOptions{TTY: true})) // the container has no terminal
}

// noise returns the same bytes each time. They repeat a block of prime length, which is
// cheap under the race detector and still shows a message that is lost or out of place.
func noise(size int64) io.Reader {
	block := make([]byte, 100_003)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	blocks := make([]io.Reader, size/int64(len(block))+1)
	for i := range blocks {
		blocks[i] = bytes.NewReader(block)
	}
	return io.LimitReader(io.MultiReader(blocks...), size)
}

const largeStream = 100_000_000

func checksum(t *testing.T, r io.Reader) string {
	sum := crc32.NewIEEE()
	size := must(io.Copy(sum, r))(t)
	return fmt.Sprintf("%d bytes with the CRC %x", size, sum.Sum32())
}

// inConstantMemory fails if run allocates more than a small part of a largeStream.
func inConstantMemory(t *testing.T, run func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	most := uint64(3 << 20)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		most += largeStream * 0.3 // the race detector makes sync.Pool drop a quarter of the buffers of crypto/tls
	}
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > most {
		t.Errorf("allocated %d bytes, want at most %d", allocated, most)
	}
}

func (n *testNode) testLargeStreams(t *testing.T) {
	want := checksum(t, noise(largeStream))
	for keepOpen, command := range map[bool][]string{false: {"cat"}, true: {"head", "-c", fmt.Sprint(largeStream)}} {
		inConstantMemory(t, func() {
			stdout, result := start(t.Context(), n.exec, command, kube.StreamOptions{Stdin: noise(largeStream), KeepStdinOpen: keepOpen})
			equal(t, checksum(t, stdout), want)
			testkit.Check(t, testkit.Receive(t, result))
		})
	}
}

func (n *testNode) testUpload(t *testing.T) {
	const size = 32 << 20
	sum := sha256.New()
	must(io.Copy(sum, noise(size)))(t)
	equal(t, outcomeOf(t, n.exec, []string{"sha256sum"}, kube.StreamOptions{Stdin: noise(size)}), outcome{Stdout: fmt.Sprintf("%x  -\n", sum.Sum(nil))})
}

// countedConn lowers a count when it is closed.
type countedConn struct {
	net.Conn
	closed func()
}

func (c countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func (n *testNode) testManyCommands(t *testing.T) {
	var open atomic.Int32
	_, pods := n.podsAs(t, func(c *kube.Config) {
		c.Timeouts.Stream = testkit.WaitLimit
		c.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			open.Add(1)
			return countedConn{conn, sync.OnceFunc(func() { open.Add(-1) })}, nil
		}
	})
	run := func(ctx context.Context, command []string, o kube.StreamOptions) error {
		return pods.Exec(ctx, "solo", command, &o)
	}
	goroutines := runtime.NumGoroutine()
	var running, ended sync.WaitGroup
	running.Add(100)
	for i := range 100 {
		ended.Go(func() {
			stdin, keys := io.Pipe()
			defer func() { _ = keys.Close() }()
			stdout, result := start(t.Context(), run, shell("echo ready; read code; echo $code; exit $code"),
				kube.StreamOptions{Stdin: stdin, KeepStdinOpen: i%2 == 1})
			greeting, _ := stdout.ReadString('\n')
			running.Done()
			running.Wait()
			go func() { _, _ = fmt.Fprintln(keys, i) }()
			rest, _ := io.ReadAll(stdout)
			equal(t, outcome{Stdout: greeting + string(rest), Code: exitCode(<-result)}, outcome{Stdout: fmt.Sprintf("ready\n%d\n", i), Code: i})
		})
	}
	ended.Wait()
	testkit.Eventually(t, "all connections to be closed, with the client still open", func() bool { return open.Load() == 0 })
	testkit.Eventually(t, "all goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
}

func (n *testNode) testBlockedStdin(t *testing.T) {
	stdin, _ := openStdin(t)
	equal(t, outcomeOf(t, n.exec, []string{"echo", "done"}, kube.StreamOptions{Stdin: stdin}), outcome{Stdout: "done\n"})

	ctx, cancel := context.WithCancel(t.Context())
	stdout, result := start(ctx, n.exec, shell("echo ready; cat"), kube.StreamOptions{Stdin: stdin})
	equal(t, must(stdout.ReadString('\n'))(t), "ready\n")
	cancel()
	wantError(t, testkit.Receive(t, result), context.Canceled, "/pods/solo/exec")
}

// useAll calls Exec, Attach and Dial, and returns their errors by subresource.
func (n *testNode) useAll(t *testing.T, pods kube.Resource[kube.Object]) map[string]error {
	conn, err := pods.Dial(t.Context(), "solo", portOf(listen(t).Addr()))
	if err == nil {
		err = conn.Close()
	}
	return map[string]error{
		"exec":        pods.Exec(t.Context(), "solo", []string{"cat"}, &kube.StreamOptions{Stdin: strings.NewReader("over SPDY")}),
		"attach":      pods.Attach(t.Context(), "solo", nil),
		"portforward": err,
	}
}

func (n *testNode) testClientSettings(t *testing.T) {
	allWork := func(t *testing.T, adjust func(*kube.Config)) {
		_, pods := n.podsAs(t, adjust)
		equal(t, n.useAll(t, pods), map[string]error{"exec": nil, "attach": nil, "portforward": nil})
	}
	t.Run("certificate", func(t *testing.T) {
		allWork(t, func(c *kube.Config) {
			c.Token = ""
			c.CertData, c.KeyData = n.plane.CA.Issue("someone", "system:masters")
		})
	})
	t.Run("token replaced after a 401", func(t *testing.T) {
		marker := filepath.Join(t.TempDir(), "ran")
		script := `token=stale; test -e "$0" && token=$1; touch "$0"
			echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"'$token'"}}'`
		allWork(t, func(c *kube.Config) {
			c.Exec = &kube.ExecPlugin{APIVersion: "client.authentication.k8s.io/v1", Command: "sh", Args: []string{"-c", script, marker, c.Token}}
			c.Token = ""
		})
		must(os.Stat(marker))(t)
	})
	t.Run("impersonation", func(t *testing.T) {
		_, pods := n.podsAs(t, func(c *kube.Config) { c.Impersonate.User = "guest" })
		for subresource, err := range n.useAll(t, pods) {
			wantError(t, err, kube.ErrForbidden, `User "guest"`)
			wantError(t, err, kube.ErrForbidden, `"get" and "create" on pods/`+subresource)
		}
	})
	t.Run("the permissions in the manual", func(t *testing.T) {
		c, _ := n.podsAs(t, func(*kube.Config) {})
		const group = "rbac.authorization.k8s.io"
		must(kube.For[kube.Object](c, kube.Roles).WithName("streams").Create(t.Context(), kube.Object{"rules": []kube.Object{{
			"apiGroups": []string{""}, "resources": []string{"pods/exec", "pods/attach", "pods/portforward"}, "verbs": []string{"get", "create"},
		}}}))(t)
		must(kube.For[kube.Object](c, kube.RoleBindings).WithName("streams").Create(t.Context(), kube.Object{
			"roleRef":  kube.Object{"apiGroup": group, "kind": "Role", "name": "streams"},
			"subjects": []kube.Object{{"apiGroup": group, "kind": "User", "name": "operator"}},
		}))(t)
		asOperator := func(c *kube.Config) { c.Impersonate.User = "operator" }
		_, pods := n.podsAs(t, asOperator)
		testkit.Eventually(t, "the role to take effect", func() bool { return pods.Attach(t.Context(), "solo", nil) == nil })
		allWork(t, asOperator)
	})
	t.Run("path prefix", func(t *testing.T) {
		gateway := n.startGateway(t, func(next http.Handler) http.Handler { return http.StripPrefix("/k8s/c-1", next) })
		allWork(t, func(c *kube.Config) { c.Server = gateway + "/k8s/c-1" })
	})
	t.Run("proxy", func(t *testing.T) {
		var tunnels atomic.Int32
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			tunnels.Add(1)
			tunnel(t, w, strings.TrimPrefix(n.config.Server, "https://"))
		}))
		defer proxy.Close()
		allWork(t, func(c *kube.Config) { c.ProxyURL = proxy.URL })
		equal(t, tunnels.Load(), 3)
	})
}

// startGateway returns the URL of a reverse proxy for the API server, whose handler wrap may change.
func (n *testNode) startGateway(t *testing.T, wrap func(http.Handler) http.Handler) string {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(n.config.Server))(t))
	proxy.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: n.plane.CA.Pool()}, DisableKeepAlives: true}
	gateway := httptest.NewUnstartedServer(wrap(proxy))
	gateway.TLS = n.plane.CA.ServerTLS()
	gateway.StartTLS()
	t.Cleanup(gateway.Close)
	return gateway.URL
}

// tunnel answers a CONNECT request.
func tunnel(t *testing.T, w http.ResponseWriter, address string) {
	server, dialErr := net.Dial("tcp", address)
	client, _, err := http.NewResponseController(w).Hijack()
	if err := errors.Join(dialErr, err); err != nil {
		t.Error(err)
		return
	}
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	splice(client, server)
}

func (n *testNode) testClientClose(t *testing.T) {
	own := *n
	var c *kube.Client
	c, own.pods = n.podsAs(t, func(*kube.Config) {})
	stdin, _ := openStdin(t)
	attach := func(ctx context.Context, _ []string, o kube.StreamOptions) error {
		return own.pods.Attach(ctx, "solo", &o)
	}
	var results []<-chan error
	for _, run := range []executor{own.exec, attach} {
		stdout, result := start(t.Context(), run, shell("echo ready; cat"), kube.StreamOptions{Stdin: stdin})
		must(stdout.ReadString('\n'))(t)
		results = append(results, result)
	}
	conn, _ := own.connect(t)

	c.Close()
	_, readErr := conn.Read(make([]byte, 1))
	_, writeErr := conn.Write(make([]byte, 1))
	for _, err := range []error{testkit.Receive(t, results[0]), testkit.Receive(t, results[1]), readErr, writeErr, own.useAll(t, own.pods)["exec"]} {
		wantError(t, err, nil, "the client is closed")
	}
}
