//go:build unix

package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

// TestMain lets the test binary act as the operator, so that a test can kill a
// replica. kubetest itself needs no TestMain.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_OPERATOR") != "" {
		main()
		return
	}
	m.Run()
}

// A replica is an operator process that reaches the server through a proxy.
type replica struct {
	cmd    *exec.Cmd
	log    string // the path of its output
	ended  chan struct{}
	cutOff atomic.Bool // the proxy responds to no request
}

// A trap cuts off the leader in mid-work: after it has deployed, as it writes the status.
type trap struct {
	armed  atomic.Bool
	caught chan *replica
}

// startProxy returns a copy of config that goes through the replica's proxy.
func (r *replica) startProxy(t *testing.T, config kube.Config, trap *trap) *kube.Config {
	server, err := url.Parse(config.Server)
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(config.CAData)
	forward := httputil.NewSingleHostReverseProxy(server)
	forward.Transport, forward.ErrorLog = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}, log.New(io.Discard, "", 0)
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/status") && trap.armed.CompareAndSwap(true, false) {
			r.cutOff.Store(true)
			trap.caught <- r
		}
		if !r.cutOff.Load() {
			forward.ServeHTTP(w, req)
			return
		}
		_, _ = io.Copy(io.Discard, req.Body) // until then, the server does not notice that a client has left
		<-req.Context().Done()
	}))
	t.Cleanup(proxy.Close)
	config.Server, config.CAData = proxy.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw})
	return &config
}

func startReplica(t *testing.T, config *kube.Config, trap *trap) *replica {
	r := &replica{log: filepath.Join(t.TempDir(), "log"), ended: make(chan struct{})}
	output, err := os.Create(r.log)
	check(t, err)
	r.cmd = exec.CommandContext(t.Context(), os.Args[0], "-lease=9s", "-listen=127.0.0.1:0")
	r.cmd.Env = append(os.Environ(), "BE_THE_OPERATOR=1", "KUBECONFIG="+kubetest.Kubeconfig(t, r.startProxy(t, *config, trap)))
	r.cmd.Stderr = output
	check(t, errors.Join(r.cmd.Start(), output.Close()))
	go func() {
		_ = r.cmd.Wait() // the test reads the log to see why it ended
		close(r.ended)
	}()
	t.Cleanup(func() {
		if <-r.ended; t.Failed() || r.logged("Forbidden") || r.logged("DATA RACE") {
			t.Errorf("a replica logged:\n%s", r.output())
		}
	})
	return r
}

func (r *replica) output() string {
	text, _ := os.ReadFile(r.log)
	return string(text)
}

func (r *replica) logged(part string) bool { return strings.Contains(r.output(), part) }

func (r *replica) readyz() string {
	resp, err := http.Get(regexp.MustCompile(`http://\S+/readyz`).FindString(r.output()))
	if err != nil {
		return err.Error()
	}
	_ = resp.Body.Close()
	return resp.Status
}

func receive[T any](t *testing.T, what string, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(90 * time.Second):
		t.Fatalf("gave up waiting for %s", what)
	}
	return v
}

func TestReplicasTakeOver(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	account, u, trap := install(t, config), user{t, kubetest.Connect(t, config)}, &trap{caught: make(chan *replica, 1)}
	u.setPages("hello") // before the caches sync, so that the Website never lacks it
	replicas := []*replica{startReplica(t, account, trap), startReplica(t, account, trap), startReplica(t, account, trap)}
	for _, r := range replicas {
		eventually(t, "200 OK", r.readyz) // those that stand by too
	}
	// Each generation has one Event, and each takeover adds one to those that have led.
	settles := func(generation, pods, leaders int) {
		t.Helper()
		const state = "generation %d, %d pods, %d Events, %d have led"
		eventually(t, fmt.Sprintf(state, generation, pods, generation, leaders), func() string {
			scale, _ := u.objects(kube.Deployments).GetScale(ctx, "website-shop") // zero until it exists
			led := slices.DeleteFunc(slices.Clone(replicas), func(r *replica) bool { return !r.logged("leading") })
			return fmt.Sprintf(state, u.site().Status.ObservedGeneration, scale.Desired, len(u.events()), len(led))
		})
	}
	u.setSite(2)
	settles(1, 2, 1)
	check(t, u.objects(kube.Deployments).SetScale(ctx, "website-shop", 9))
	settles(1, 2, 1)

	trap.armed.Store(true)
	u.setSite(3)
	check(t, receive(t, "a write of the status", trap.caught).cmd.Process.Kill())
	settles(2, 3, 2)

	trap.armed.Store(true)
	u.setSite(4)
	cutOff := receive(t, "a write of the status", trap.caught)
	settles(3, 4, 3)
	if receive(t, "the old leader to exit", cutOff.ended); !cutOff.logged("lease lost") {
		t.Error("the leader that was cut off did not log that it lost the Lease")
	}

	check(t, errors.Join(u.objects(websiteKind).Delete(ctx, "shop"), u.objects(websiteKind).WaitGone(ctx, "shop")))
	if _, err := u.objects(kube.Deployments).Get(ctx, "website-shop"); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("got error %v for the Deployment after the finalizer, want ErrNotFound", err)
	}
	for _, r := range replicas {
		_ = r.cmd.Process.Signal(syscall.SIGTERM) // two have ended already
		receive(t, "a replica to exit", r.ended)
	}
	lease, err := u.objects(kube.Leases).Get(ctx, manager)
	if holder := lease.GetString("spec", "holderIdentity"); err != nil || holder != "" {
		t.Errorf("got the holder %q and error %v, want a released Lease", holder, err)
	}
}
