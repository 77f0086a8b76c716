package recipes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// A drainTest has a node, and a client with the permissions that the manual names. The test
// plays the kubelet and the budget's controller.
type drainTest struct {
	*testing.T
	admin, limited *kube.Client
	node           string
	refusals       atomic.Int32 // of evictions
}

func newDrainTest(t *testing.T) *drainTest {
	config := kubetest.Config(t)
	d := &drainTest{T: t, admin: kubetest.Connect(t, config), node: config.Namespace}
	must(objects(d.admin, kube.Nodes).WithName(d.node).Create(t.Context(), kube.Object{}))(t)
	account := kubetest.ServiceAccount(t, config, "recipe")
	kubetest.Grant(t, d.admin, "recipe", "",
		kubetest.Allow(kube.Nodes, "patch"), kubetest.Allow(kube.Pods, "list", "watch"), coreRule("pods/eviction", "create"))
	account.Namespace = "default"
	account.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && resp.StatusCode >= 400 && strings.HasSuffix(req.URL.Path, "/eviction") {
				d.refusals.Add(1)
			}
			return resp, err
		})
	}
	d.limited = kubetest.Connect(t, account)
	return d
}

func (d *drainTest) drain(ctx context.Context) error { return Drain(ctx, d.limited, d.node) }

// addPod starts a pod in the namespace of c.
func (d *drainTest) addPod(c *kube.Client, node, name, metadata string) {
	must(objects(c, kube.Pods).Create(d.Context(), parse(d.T, fmt.Sprintf(
		`{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, spec: {nodeName: %s, containers: [{name: a, image: a}]}}`, name, metadata, node))[0]))(d)
	setPhase(d.T, c, name, "Running")
}

// addBudget covers the pods with the label "guarded", and allows no eviction yet.
func (d *drainTest) addBudget(c *kube.Client) {
	must(c.ApplyManifest(d.Context(), "test", parse(d.T,
		`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: guard}, spec: {minAvailable: 1, selector: {matchLabels: {guarded: "1"}}}}`)))(d)
}

// stopPod waits for a pod's eviction, and then removes the pod as its kubelet would.
func (d *drainTest) stopPod(c *kube.Client, name string, result <-chan error) {
	d.Helper()
	pods := objects(c, kube.Pods)
	testkit.Eventually(d, "the eviction of "+name, func() bool { return !must(pods.Get(d.Context(), name))(d).Meta().DeletionTimestamp.IsZero() })
	if len(result) > 0 {
		d.Fatalf("got the result %v while %s was terminating, want none yet", <-result, name)
	}
	testkit.Check(d, pods.Delete(d.Context(), name, kube.GracePeriod(0)))
}

func TestDrain(t *testing.T) {
	d, ctx := newDrainTest(t), t.Context()
	shop, blog := d.admin, kubetest.Client(t)
	d.addPod(shop, d.node, "db-0", "")
	d.addPod(blog, d.node, "web", `labels: {guarded: "1"}`)
	d.addPod(shop, d.node, "agent", "ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: u, controller: true}]")
	d.addPod(shop, d.node, "mirror", "annotations: {kubernetes.io/config.mirror: m}")
	d.addPod(shop, "another-node", "elsewhere", "")
	d.addBudget(blog)

	result := start(t, d.drain)
	d.stopPod(shop, "db-0", result) // the budget holds up only its own pod
	d.addPod(shop, "another-node", "db-0", "")
	if !must(objects(shop, kube.Nodes).Get(ctx, d.node))(t).GetBool("spec", "unschedulable") {
		t.Error("got a schedulable node during the drain, want it cordoned")
	}
	testkit.Eventually(t, "a retry after the budget's refusal", func() bool { return d.refusals.Load() >= 2 })
	must(objects(blog, kube.PodDisruptionBudgets).Subresource("status").Patch(ctx, "guard",
		testkit.Merge(`{"status":{"observedGeneration":1,"disruptionsAllowed":1}}`)))(t)
	d.stopPod(blog, "web", result)
	testkit.Check(t, testkit.Receive(t, result))

	var left []string
	for _, pod := range must(objects(shop, kube.Pods).List(ctx))(t) {
		if pod.Meta().DeletionTimestamp.IsZero() {
			left = append(left, pod.Meta().Name)
		}
	}
	if got, want := fmt.Sprint(left), "[agent db-0 elsewhere mirror]"; got != want {
		t.Errorf("got the untouched pods %s, want %s", got, want)
	}
	testkit.Fails(t, Drain(ctx, d.limited, "no-such-node"), kube.ErrNotFound)
}

func TestAbandonedDrainNamesThePodThatIsLeft(t *testing.T) {
	d := newDrainTest(t)
	d.addPod(d.admin, d.node, "web", `labels: {guarded: "1"}`)
	d.addBudget(d.admin)
	ctx, cancel := context.WithCancel(t.Context())
	result := start(t, func(context.Context) error { return d.drain(ctx) })
	testkit.Eventually(t, "the budget's refusal", func() bool { return d.refusals.Load() > 0 })
	cancel()
	testkit.Fails(t, testkit.Receive(t, result), context.Canceled, "pod "+d.admin.Namespace()+"/web")
}

func TestDrainWaitsForAPodWhoseNamespaceIsBeingDeleted(t *testing.T) {
	d, doomed, ctx := newDrainTest(t), kubetest.Client(t), t.Context()
	d.addPod(doomed, d.node, "web", "")
	testkit.Check(t, objects(doomed, kube.Namespaces).Delete(ctx, doomed.Namespace()))
	testkit.Eventually(t, "the namespace to refuse evictions", func() bool {
		return errors.Is(objects(doomed, kube.Pods).Evict(ctx, "web", kube.DryRun()), kube.ErrForbidden)
	})
	result := start(t, d.drain)
	testkit.Eventually(t, "the namespace's refusal", func() bool { return d.refusals.Load() > 0 })
	testkit.Check(t, objects(doomed, kube.Pods).Delete(ctx, "web")) // as the namespace's controller would
	d.stopPod(doomed, "web", result)
	testkit.Check(t, testkit.Receive(t, result))
}
