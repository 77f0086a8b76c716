package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/work"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"
	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"
)

// A node is this test binary in a process of its own, so that a test can kill it, and
// so that its goroutines and memory are not counted as the client's.
func init() {
	if len(os.Args) == 4 && os.Args[1] == "act-as-node" {
		serveNode(os.Args[2], work.Must(time.ParseDuration(os.Args[3])))
	}
}

// serveNode puts the kubelet's streaming server behind the kubelet's paths. It runs
// commands, so it listens on loopback and takes only the API server's certificate.
func serveNode(certDir string, idleTimeout time.Duration) {
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(work.Must(os.ReadFile(filepath.Join(certDir, "ca.crt"))))
	listener := work.Must(tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: controlplane.NewAuthority().ServerTLS().Certificates,
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: clients,
	}))
	config := streaming.DefaultConfig
	config.BaseURL, config.StreamIdleTimeout = &url.URL{Path: "/"}, idleTimeout
	server := work.Must(streaming.NewServer(config, localRuntime{}))
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // it ends if the test process dies
		_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL)
	}()
	log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		path, err := streamPath(server, req)
		if err != nil {
			_ = streaming.WriteError(err, w)
			return
		}
		req.URL.Path = path
		server.ServeHTTP(w, req)
	})))
}

// streamPath asks the streaming server where it will serve a request, as a kubelet does.
func streamPath(server streaming.Server, req *http.Request) (string, error) {
	parts := strings.Split(req.URL.Path, "/")
	verb, last := parts[1], parts[len(parts)-1]
	if verb == "portForward" {
		o, err := portforward.NewV4Options(req)
		if err != nil {
			return "", err
		}
		resp, err := server.GetPortForward(&runtimeapi.PortForwardRequest{PodSandboxId: last, Port: o.Ports})
		return resp.GetUrl(), err
	}
	o, err := remotecommand.NewOptions(req)
	if err != nil {
		return "", err
	}
	if verb == "attach" {
		tty := last == "console" // a kubelet goes by the container's spec, whatever the request says
		resp, err := server.GetAttach(&runtimeapi.AttachRequest{ContainerId: last, Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: tty})
		return resp.GetUrl(), err
	}
	resp, err := server.GetExec(&runtimeapi.ExecRequest{
		ContainerId: last, Cmd: req.URL.Query()["command"], Stdin: o.Stdin, Stdout: o.Stdout, Stderr: o.Stderr, Tty: o.TTY,
	})
	return resp.GetUrl(), err
}

// localRuntime stands in for containerd, with local processes and loopback ports.
type localRuntime struct{}

func (localRuntime) Exec(_ context.Context, container string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "CONTAINER=" + container}
	var err error
	if tty {
		err = runOnTerminal(cmd, in, out, resize)
	} else {
		err = runOnPipes(cmd, in, out, errOut)
	}
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) {
		return utilexec.CodeExitError{Err: err, Code: exit.ExitCode()}
	}
	return err
}

func runOnPipes(cmd *exec.Cmd, in io.Reader, out, errOut io.Writer) error {
	cmd.Stdout, cmd.Stderr = out, errOut
	if in != nil {
		stdin := work.Must(cmd.StdinPipe())
		go func() {
			_, _ = io.Copy(stdin, in)
			_ = stdin.Close()
		}()
	}
	return cmd.Run()
}

func runOnTerminal(cmd *exec.Cmd, in io.Reader, out io.Writer, resize <-chan remotecommand.TerminalSize) error {
	terminal, err := pty.Start(cmd)
	if err != nil {
		return err
	}
	defer func() { _ = terminal.Close() }()
	go func() {
		for size := range resize {
			_ = pty.Setsize(terminal, &pty.Winsize{Cols: size.Width, Rows: size.Height})
		}
	}()
	if in != nil {
		go func() { _, _ = io.Copy(terminal, in) }()
	}
	_, _ = io.Copy(out, terminal)
	return cmd.Wait()
}

// Attach finds a main process that greets, and answers one line.
func (r localRuntime) Attach(ctx context.Context, container string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	return r.Exec(ctx, container, shell(`echo "this is $CONTAINER"; read line; echo "got $line" >&2`), in, out, errOut, tty, resize)
}

func (localRuntime) PortForward(_ context.Context, _ string, port int32, stream io.ReadWriteCloser) error {
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	go func() {
		_, _ = io.Copy(conn, stream)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(stream, conn)
	return err
}

func shell(script string) []string { return []string{"sh", "-c", script} }

// A streamCluster is an API server that has a client certificate for nodes.
type streamCluster struct {
	plane   *controlplane.Plane
	certDir string
	hasV5   bool // the server has the protocol that client-go needs for WebSocket
}

func startStreamCluster(t testing.TB) *streamCluster {
	ca, dir := controlplane.NewAuthority(), t.TempDir()
	cert, key := ca.Issue("kube-apiserver")
	for name, content := range map[string][]byte{"ca.crt": ca.PEM, "client.crt": cert, "client.key": key} {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	plane := testkit.OwnPlane(t, "--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate="+filepath.Join(dir, "client.crt"), "--kubelet-client-key="+filepath.Join(dir, "client.key"))
	version := must(kubetest.Connect(t, testkit.Config(t, plane)).ServerVersion(t.Context()))(t)
	t.Log("Kubernetes", version.GitVersion)
	return &streamCluster{plane, dir, must(strconv.Atoi(strings.TrimSuffix(version.Minor, "+")))(t) >= 30}
}

// A testNode runs the pod "web", whose containers are "main", "side" and "console",
// and the pod "solo", which has one.
type testNode struct {
	*streamCluster
	config *kube.Config // the administrator, in the pods' namespace
	pods   kube.Resource[kube.Object]
	port   int
	kill   func()
}

func (c *streamCluster) startNode(t testing.TB) *testNode {
	return c.startNodeWithIdleTimeout(t, streaming.DefaultConfig.StreamIdleTimeout)
}

func (c *streamCluster) startNodeWithIdleTimeout(t testing.TB, idle time.Duration) *testNode {
	cmd := exec.Command(must(os.Executable())(t), "act-as-node", c.certDir, idle.String())
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	must(cmd.StdinPipe())(t)
	stdout := must(cmd.StdoutPipe())(t)
	testkit.Check(t, cmd.Start())
	n := &testNode{streamCluster: c, config: testkit.Config(t, c.plane), kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill() // first, so that the node cannot report the death of its commands
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})}
	t.Cleanup(n.kill)
	must(fmt.Fscanln(bufio.NewReader(stdout), &n.port))(t)

	client := kubetest.Connect(t, n.config)
	must(kube.For[kube.Object](client, kube.Nodes).WithName(n.config.Namespace).Create(t.Context(), kube.Object{"status": kube.Object{
		"addresses":       []kube.Object{{"type": "InternalIP", "address": "127.0.0.1"}},
		"daemonEndpoints": kube.Object{"kubeletEndpoint": kube.Object{"Port": n.port}},
	}}))(t)
	n.pods = kube.For[kube.Object](client, kube.Pods)
	containers := []kube.Object{{"name": "main", "image": "x"}, {"name": "side", "image": "x"}, {"name": "console", "image": "x", "stdin": true, "tty": true}}
	for name, containers := range map[string][]kube.Object{"web": containers, "solo": containers[:1]} {
		must(n.pods.WithName(name).Create(t.Context(), kube.Object{"spec": kube.Object{"nodeName": n.config.Namespace, "containers": containers}}))(t)
	}
	return n
}

// podsAs returns the pods through a new client, whose settings adjust may change.
func (n *testNode) podsAs(t testing.TB, adjust func(*kube.Config)) (*kube.Client, kube.Resource[kube.Object]) {
	config := *n.config
	adjust(&config)
	c := kubetest.Connect(t, &config)
	return c, kube.For[kube.Object](c, kube.Pods)
}

func (n *testNode) testDemandsCertificate(t *testing.T) {
	stranger := must(tls.X509KeyPair(n.plane.CA.Issue("stranger")))(t)
	for _, cert := range []*tls.Certificate{{}, &stranger} {
		conn := must(tls.Dial("tcp", fmt.Sprint("127.0.0.1:", n.port), &tls.Config{
			InsecureSkipVerify:   true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return cert, nil },
		}))(t)
		_, err := conn.Read(make([]byte, 1))
		wantError(t, err, nil, "remote error: tls")
		_ = conn.Close()
	}
}
