package main

import (
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
)

func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_OPERATOR") != "" {
		main()
		return
	}
	testkit.Main(m)
}

func grantDocumentedRights(t *testing.T, admin *kube.Client) (token string) {
	token = testkit.Account(t, admin, "operator")
	readme, err := os.ReadFile("README.md")
	testkit.Check(t, err)
	for line := range strings.Lines(string(readme)) {
		if cells := strings.Split(strings.ReplaceAll(line, " ", ""), "|"); len(cells) == 6 && (cells[1] == "cluster" || cells[1] == "namespace") {
			rule := testkit.Allow(kube.Kind{Group: cells[2], Plural: cells[3]}, strings.Split(cells[4], ",")...)
			testkit.Grant(t, admin, "operator", map[string]string{"namespace": admin.Namespace()}[cells[1]], rule)
		}
	}
	return token
}

type replica struct {
	cmd   *exec.Cmd
	relay *controlplane.Relay
	log   string
	ended chan struct{}
}

// A trap catches one replica in mid-work: after it has deployed, as it writes the status.
type trap struct {
	armed  atomic.Bool
	caught chan *replica
}

func (trap *trap) startReplica(t *testing.T, config *kube.Config) *replica {
	plane, dir := testkit.Plane(t), t.TempDir()
	r := &replica{cmd: exec.CommandContext(t.Context(), os.Args[0], "-lease=3s"), log: filepath.Join(dir, "log"), ended: make(chan struct{})}
	r.relay, _ = testkit.Relay(t, plane, config, true)
	r.relay.Intercept(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.Method != http.MethodPatch || !strings.HasSuffix(req.URL.Path, "/status") || !trap.armed.CompareAndSwap(true, false) {
			return false
		}
		_, _ = io.Copy(io.Discard, req.Body)
		trap.caught <- r
		<-req.Context().Done()
		return true
	})
	kubeconfig := filepath.Join(dir, "kubeconfig")
	log, err := os.Create(r.log)
	testkit.Check(t, errors.Join(err, os.WriteFile(kubeconfig, plane.KubeconfigFor(r.relay.URL, config.Token, config.Namespace), 0o600)))
	r.cmd.Env, r.cmd.Stderr = append(os.Environ(), "BE_THE_OPERATOR=1", "KUBECONFIG="+kubeconfig), log
	testkit.Check(t, errors.Join(r.cmd.Start(), log.Close()))
	go func() {
		_ = r.cmd.Wait() // the test looks at the exit code
		close(r.ended)
	}()
	t.Cleanup(func() {
		if <-r.ended; t.Failed() || r.logged("Forbidden") || r.logged("DATA RACE") {
			text, _ := os.ReadFile(r.log)
			t.Errorf("a replica logged:\n%s", text)
		}
	})
	return r
}

func (r *replica) logged(part string) bool {
	text, _ := os.ReadFile(r.log)
	return strings.Contains(string(text), part)
}

func TestOperator(t *testing.T) {
	config, ctx := testkit.Config(t, testkit.Plane(t)), t.Context()
	admin := testkit.Connect(t, config)
	config.Token = grantDocumentedRights(t, admin)
	trap := &trap{caught: make(chan *replica, 1)}
	replicas := []*replica{trap.startReplica(t, config), trap.startReplica(t, config), trap.startReplica(t, config)}
	sites, deployments := kube.For[website](admin, websiteKind), kube.For[kube.Object](admin, kube.Deployments)
	want := func(replicas int) bool {
		_, err := sites.WithName("shop").Apply(ctx, "user", kube.Object{"spec": kube.Object{"image": "web:1", "replicas": replicas}})
		return err == nil
	}
	settles := func(generation int64, terms int) {
		t.Helper()
		testkit.Eventually(t, "the status, the Deployment and the Event", func() bool {
			site, _ := sites.Get(ctx, "shop")
			scale, _ := deployments.GetScale(ctx, "website-shop")
			events, _ := kube.For[kube.Object](admin, kube.CoreEvents).WithField("involvedObject.uid", site.Metadata.UID).List(ctx)
			return site.Status.ObservedGeneration == generation && scale.Desired == site.Spec.Replicas && len(events) == int(generation)
		})
		for _, r := range replicas {
			if r.logged("leading") {
				terms--
			}
		}
		if terms != 0 {
			t.Errorf("%d replicas too many have led", -terms)
		}
	}
	testkit.Eventually(t, "the CRD", func() bool { return want(2) })
	settles(1, 1)
	testkit.Check(t, deployments.SetScale(ctx, "website-shop", 9))
	settles(1, 1)

	trap.armed.Store(true)
	want(3)
	testkit.Check(t, testkit.Receive(t, trap.caught).cmd.Process.Kill())
	settles(2, 2)

	trap.armed.Store(true)
	want(4)
	cutOff := testkit.Receive(t, trap.caught)
	cutOff.relay.CutOff(true)
	settles(3, 3)
	if testkit.Receive(t, cutOff.ended); !cutOff.logged("lease lost") {
		t.Error("the leader that was cut off did not notice")
	}

	testkit.Check(t, errors.Join(sites.Delete(ctx, "shop"), sites.WaitGone(ctx, "shop")))
	if _, err := deployments.Get(ctx, "website-shop"); !errors.Is(err, kube.ErrNotFound) {
		t.Errorf("the finalizer left the Deployment: %v", err)
	}
	for _, r := range replicas {
		_ = r.cmd.Process.Signal(syscall.SIGTERM) // two have ended already
		testkit.Receive(t, r.ended)
	}
	if lease, err := kube.For[kube.Object](admin, kube.Leases).Get(ctx, manager); err != nil || lease.GetString("spec", "holderIdentity") != "" {
		t.Errorf("the last leader did not release the Lease: %v", err)
	}
}
