// Package controlplane runs a throwaway etcd and kube-apiserver on loopback,
// for tests and examples. There are no nodes and no controllers: objects are
// stored, validated and watched, but pods never start and nothing is garbage
// collected.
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
	"time"
)

// Plane is a running control plane. Its methods are not safe for concurrent use.
type Plane struct {
	URL         string     // of the API server
	Kubeconfig  string     // the path of a kubeconfig for the administrator
	CA          *Authority // signs the server's certificate and those of clients
	AdminToken  string     // has every right
	NobodyToken string     // has none

	programs               programs
	dir                    string
	flags                  []string
	port, etcdURL, peerURL string
	etcd, apiserver        *process
	sweeper                *guard
}

// Start finds or fetches the programs, starts them, and waits until the server
// is ready. It tells progress what it fetches. The flags go to kube-apiserver.
func Start(ctx context.Context, progress io.Writer, flags ...string) (*Plane, error) {
	found, err := findPrograms(ctx, progress)
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		p := &Plane{programs: found, flags: flags, AdminToken: rand.Text(), NobodyToken: rand.Text()}
		if err = p.start(ctx); err == nil {
			return p, nil
		}
		p.Stop()
		// Another process can take a port between our choosing and using it.
		if attempt == 3 || !errors.Is(err, errPortTaken) {
			return nil, fmt.Errorf("controlplane: %w", err)
		}
	}
}

func (p *Plane) start(ctx context.Context) (err error) {
	if p.dir, err = os.MkdirTemp("", "kube-controlplane-"); err != nil {
		return err
	}
	p.sweeper = startGuard(`sleep 1; rm -rf -- "$1"`, p.dir)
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

// Path returns the path of one of the server's files. The server reloads
// server.crt, server.key and ca.crt when they change.
func (p *Plane) Path(name string) string { return filepath.Join(p.dir, name) }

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
	return fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: local
clusters:
- name: local
  cluster:
    server: %s
    certificate-authority-data: %s
contexts:
- name: local
  context: {cluster: local, user: local, namespace: %q}
users:
- name: local
  user: {token: %q}
`, server, base64.StdEncoding.EncodeToString(p.CA.PEM), namespace, token)
}

// Kill ends the API server with SIGKILL and keeps its data.
func (p *Plane) Kill() {
	p.apiserver.kill()
	p.apiserver = nil
}

// Wipe kills both programs and deletes all that etcd stored.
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
		p.etcd, err = startProcess(p.dir, "etcd.log", p.programs["etcd"],
			"--data-dir=etcd", "--unsafe-no-fsync",
			"--listen-client-urls="+p.etcdURL, "--advertise-client-urls="+p.etcdURL,
			"--listen-peer-urls="+p.peerURL, "--initial-advertise-peer-urls="+p.peerURL,
			"--initial-cluster=default="+p.peerURL)
		if err != nil {
			return err
		}
	}
	if p.apiserver == nil {
		p.apiserver, err = startProcess(p.dir, "apiserver.log", p.programs["kube-apiserver"], append([]string{
			"--etcd-servers=" + p.etcdURL, "--secure-port=" + p.port,
			"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
			"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/16",
			"--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--client-ca-file=ca.crt",
			"--token-auth-file=tokens.csv", "--authorization-mode=RBAC",
			"--service-account-issuer=https://localhost", "--service-account-key-file=sa.key",
			"--service-account-signing-key-file=sa.key", "--disable-admission-plugins=ServiceAccount",
		}, p.flags...)...)
		if err != nil {
			return err
		}
	}
	return p.waitReady(ctx)
}

func (p *Plane) waitReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	// Ready means the system's roles and the default namespace too.
	for !p.answers(ctx, "/readyz") || !p.answers(ctx, "/api/v1/namespaces/default") {
		select {
		case <-p.etcd.exited:
			return p.etcd.failure("exited")
		case <-p.apiserver.exited:
			return p.apiserver.failure("exited")
		case <-ctx.Done():
			return p.apiserver.failure("did not get ready: " + ctx.Err().Error())
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}

func (p *Plane) transport() *http.Transport {
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: p.CA.Pool()}}
}

func (p *Plane) answers(ctx context.Context, path string) bool {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, p.URL+path, nil)
	if err != nil {
		return false
	}
	req.Header.Set("Authorization", "Bearer "+p.AdminToken)
	req.Close = true
	resp, err := (&http.Client{Transport: p.transport(), Timeout: 5 * time.Second}).Do(req)
	if err != nil {
		return false
	}
	_ = resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// Stop ends both programs and deletes their files.
func (p *Plane) Stop() {
	p.Kill()
	p.etcd.kill()
	p.etcd = nil
	p.sweeper.dismiss()
	p.sweeper = nil
	_ = os.RemoveAll(p.dir)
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
