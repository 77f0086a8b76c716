// Package controlplane runs a throwaway etcd and kube-apiserver on loopback, for
// kubetest, the examples and the benchmark. There are no nodes, so pods never
// start. Without [Options.Controllers], nothing is garbage collected either.
package controlplane

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Options configures a control plane.
type Options struct {
	Controllers bool     // also run kube-controller-manager
	Flags       []string // for kube-apiserver
}

// Plane is a running control plane. The methods that start or end its programs
// are not safe for concurrent use.
type Plane struct {
	URL         string     // of the API server
	Kubeconfig  string     // the path of a kubeconfig for the administrator
	CA          *Authority // signs the server's certificate and those of clients
	AdminToken  string     // has every permission
	NobodyToken string     // has no permissions

	programs                     programs
	workspace                    *workspace
	opts                         Options
	port, etcdURL, peerURL       string
	etcd, apiserver, controllers *process // nil unless running
}

// Start finds or fetches the programs, starts them, and waits until the server
// is ready. It writes a line to progress about anything that it fetches.
func Start(ctx context.Context, progress io.Writer, opts Options) (*Plane, error) {
	found, err := findPrograms(ctx, progress, opts.Controllers)
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		p := &Plane{programs: found, opts: opts, AdminToken: rand.Text(), NobodyToken: rand.Text()}
		if p.workspace, err = newWorkspace(); err != nil {
			return nil, fmt.Errorf("controlplane: %w", err)
		}
		if err = p.start(ctx); err == nil {
			return p, nil
		}
		p.Stop()
		// Another process can take a port after freePorts has chosen it.
		if attempt == 3 || !errors.Is(err, errPortTaken) {
			return nil, fmt.Errorf("controlplane: %w", err)
		}
	}
}

func (p *Plane) start(ctx context.Context) error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	p.port, p.URL = ports[0], "https://127.0.0.1:"+ports[0]
	p.etcdURL, p.peerURL = "http://127.0.0.1:"+ports[1], "http://127.0.0.1:"+ports[2]
	p.Kubeconfig = p.Path("kubeconfig")
	if err := p.writeFiles(); err != nil {
		return err
	}
	return p.Restart(ctx)
}

// PIDs returns the process ids of the API server and etcd, which must be running.
func (p *Plane) PIDs() []int { return []int{p.apiserver.cmd.Process.Pid, p.etcd.cmd.Process.Pid} }

// Path returns the path of one of the server's files. The server reloads
// server.crt, server.key and ca.crt when they change.
func (p *Plane) Path(name string) string { return filepath.Join(p.workspace.dir, name) }

func (p *Plane) writeFiles() error {
	p.CA = NewAuthority()
	cert, key := p.CA.Issue("kube-apiserver")
	_, signingKey := p.CA.Issue("service-accounts")
	for name, content := range map[string][]byte{
		"ca.crt": p.CA.PEM, "server.crt": cert, "server.key": key, "sa.key": signingKey,
		"tokens.csv": fmt.Appendf(nil, "%s,admin,1,system:masters\n%s,nobody,2\n", p.AdminToken, p.NobodyToken),
		"kubeconfig": p.KubeconfigFor(p.URL, p.AdminToken, "default"),
	} {
		if err := os.WriteFile(p.Path(name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// KubeconfigFor returns a kubeconfig that trusts the plane's authority.
func (p *Plane) KubeconfigFor(server, token, namespace string) []byte {
	return Kubeconfig(server, p.CA.PEM, token, namespace)
}

// Kubeconfig returns the text of a kubeconfig with one context.
func Kubeconfig(server string, ca []byte, token, namespace string) []byte {
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: local
clusters:
- name: local
  cluster:
    server: %q
    certificate-authority-data: %s
contexts:
- name: local
  context: {cluster: local, user: local, namespace: %q}
users:
- name: local
  user: {token: %q}
`, server, base64.StdEncoding.EncodeToString(ca), namespace, token)
}

// Kill ends the API server with SIGKILL and keeps its data.
func (p *Plane) Kill() {
	p.apiserver.kill()
	p.apiserver = nil
}

// Wipe kills the API server and etcd, and deletes all that etcd stored.
func (p *Plane) Wipe() error {
	p.Kill()
	p.etcd.kill()
	p.etcd = nil
	return os.RemoveAll(p.Path("etcd"))
}

// Restart starts what Kill or Wipe ended, on the same ports, and waits until
// the server is ready.
func (p *Plane) Restart(ctx context.Context) (err error) {
	if p.etcd == nil {
		p.etcd, err = p.workspace.start(p.programs["etcd"],
			"--data-dir=etcd", "--unsafe-no-fsync",
			"--listen-client-urls="+p.etcdURL, "--advertise-client-urls="+p.etcdURL,
			"--listen-peer-urls="+p.peerURL, "--initial-advertise-peer-urls="+p.peerURL,
			"--initial-cluster=default="+p.peerURL)
		if err != nil {
			return err
		}
	}
	if p.apiserver == nil {
		p.apiserver, err = p.workspace.start(p.programs["kube-apiserver"], append([]string{
			"--etcd-servers=" + p.etcdURL, "--secure-port=" + p.port,
			"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
			"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/16",
			"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt",
			"--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--allow-privileged=true",
			"--service-account-issuer=https://localhost", "--service-account-key-file=sa.key",
			"--service-account-signing-key-file=sa.key", "--disable-admission-plugins=ServiceAccount",
		}, p.opts.Flags...)...)
		if err != nil {
			return err
		}
	}
	// Ready means that the system's roles and the default namespace exist too.
	if err := p.waitFor(ctx, p.apiserver, "/readyz", "/api/v1/namespaces/default"); err != nil || !p.opts.Controllers {
		return err
	}
	// Running controllers are replaced too, since they exit if the server goes away
	// while they are starting.
	return p.startControllers(ctx)
}

// waitFor waits until a GET of each path succeeds, for which program must be running.
func (p *Plane) waitFor(ctx context.Context, program *process, paths ...string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for _, path := range paths {
		for !p.responds(ctx, path) {
			select {
			case <-p.etcd.exited:
				return p.etcd.failure("exited")
			case <-program.exited:
				return program.failure("exited")
			case <-ctx.Done():
				return program.failure("did not get ready: " + ctx.Err().Error())
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
	return nil
}

// responds has a short timeout, because another process may have taken the port
// and never respond.
func (p *Plane) responds(ctx context.Context, path string) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return p.request(ctx, http.MethodGet, path, "") == nil
}

// NewNamespace creates a namespace with a random name, and returns the name.
func (p *Plane) NewNamespace(ctx context.Context) (string, error) {
	name := "t-" + strings.ToLower(rand.Text()[:10])
	return name, p.request(ctx, http.MethodPost, "/api/v1/namespaces", fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
}

func (p *Plane) transport() *http.Transport {
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: p.CA.Pool()}}
}

// request calls the API server as the administrator, and returns nil for a 2xx status.
func (p *Plane) request(ctx context.Context, method, path, body string) error {
	req, err := http.NewRequestWithContext(ctx, method, p.URL+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+p.AdminToken)
	req.Close = true
	resp, err := (&http.Client{Transport: p.transport(), Timeout: time.Minute}).Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		message, _ := io.ReadAll(resp.Body) // only for the error
		return fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, message)
	}
	return nil
}

// Stop ends the programs and deletes their files.
func (p *Plane) Stop() {
	p.controllers.kill()
	p.Kill()
	p.etcd.kill()
	p.controllers, p.etcd = nil, nil
	p.workspace.remove()
}

func freePorts(n int) ([]string, error) {
	var ports []string
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer func() { _ = l.Close() }()
		ports = append(ports, fmt.Sprint(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
