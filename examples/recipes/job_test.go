package recipes

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// A lineWriter delivers each write as it happens.
type lineWriter chan string

func (w lineWriter) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

// A jobRun is one call of the recipe, with the real Job controller. The test plays the node.
type jobRun struct {
	*testing.T
	admin  *kube.Client
	jobs   kube.Resource[kube.Object]
	log    lineWriter
	exit   chan struct{} // a send ends the log that is open
	result <-chan error
}

func startJob(t *testing.T, config *kube.Config, spec string, limit time.Duration) *jobRun {
	admin := kubetest.Connect(t, config)
	r := &jobRun{T: t, admin: admin, jobs: objects(admin, kube.Jobs), log: make(lineWriter, 10), exit: make(chan struct{})}
	node := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, "migrating\n")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.exit:
			_, _ = io.WriteString(w, "the end\n")
		case <-req.Context().Done():
		case <-t.Context().Done():
		}
	}))
	node.TLS = controlplane.NewAuthority().ServerTLS()
	node.StartTLS()
	t.Cleanup(node.Close)
	must(objects(admin, kube.Nodes).WithName(config.Namespace).Create(t.Context(), kube.Object{"status": kube.Object{
		"addresses":       []kube.Object{{"type": "InternalIP", "address": "127.0.0.1"}},
		"daemonEndpoints": kube.Object{"kubeletEndpoint": kube.Object{"Port": node.Listener.Addr().(*net.TCPAddr).Port}},
	}}))(t)

	account := kubetest.ServiceAccount(t, config, "recipe",
		kubetest.Allow(kube.Jobs, "create", "list", "watch"), kubetest.Allow(kube.Pods, "get", "list", "watch"), coreRule("pods/log", "get"))
	account.Namespace = "default" // the Job names its own
	c := kubetest.Connect(t, account)
	manifest := parse(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate, namespace: `+config.Namespace+`}, spec: {backoffLimit: 0,
  template: {metadata: {labels: {app: migrate}}, spec: {restartPolicy: Never, containers: [{name: main, image: migrate}]}}, `+spec+`}}`)[0]
	r.result = start(t, func(ctx context.Context) error { return runJob(ctx, c, manifest, r.log, limit) })
	must(r.jobs.Wait(t.Context(), "migrate", func(kube.Object) bool { return true }))(t)
	return r
}

// runPod starts the pod that is pending, and waits until the recipe has copied its first line.
func (r *jobRun) runPod() (name string) {
	r.Helper()
	testkit.Eventually(r, "a pending pod", func() bool {
		for _, pod := range must(objects(r.admin, kube.Pods).WithField("status.phase", "Pending").List(r.Context()))(r) {
			name = pod.Meta().Name
		}
		return name != ""
	})
	bind(r.T, r.admin, name, r.admin.Namespace())
	setPhase(r.T, r.admin, name, "Running")
	r.expectLine("migrating\n")
	return name
}

func (r *jobRun) endLog() {
	r.Helper()
	r.exit <- struct{}{}
	r.expectLine("the end\n")
}

// finishLogOf ends the log of a pod that then succeeds.
func (r *jobRun) finishLogOf(pod string) {
	r.Helper()
	r.endLog()
	setPhase(r.T, r.admin, pod, "Succeeded")
}

func (r *jobRun) finishPod(phase string) {
	r.Helper()
	pod := r.runPod()
	r.endLog()
	setPhase(r.T, r.admin, pod, phase)
}

func (r *jobRun) setContainer(pod string, restarts int, state string) {
	status := kube.Object{"containerStatuses": []kube.Object{{"name": "main", "restartCount": restarts, "state": kube.Object{state: kube.Object{}}}}}
	must(objects(r.admin, kube.Pods).Subresource("status").Patch(r.Context(), pod, kube.MergePatch(kube.Object{"status": status})))(r)
}

func (r *jobRun) expectLine(want string) {
	r.Helper()
	if got := testkit.Receive(r, r.log); got != want {
		r.Errorf("got %q in the log, want %q", got, want)
	}
}

func (r *jobRun) setSpec(key string, value any) {
	must(r.jobs.Patch(r.Context(), "migrate", kube.MergePatch(kube.Object{"spec": kube.Object{key: value}})))(r)
}

func (r *jobRun) waitFor(condition string) {
	must(kube.As[job](r.jobs).Wait(r.Context(), "migrate", func(j job) bool {
		found, _ := kube.FindCondition(j.Status.Conditions, condition)
		return found.Status == "True"
	}))(r)
}

func (r *jobRun) delete(opts ...kube.Option) {
	testkit.Check(r, r.jobs.Delete(r.Context(), "migrate", opts...))
}

func testJobs(t *testing.T, server *kubetest.Server) {
	const short, never = 100 * time.Millisecond, time.Hour
	for _, c := range []struct {
		name, spec string
		limit      time.Duration
		play       func(*jobRun)
		want       string // a part of the error, or empty for none
	}{
		{"completes", "", never, func(r *jobRun) { r.finishPod("Succeeded") }, ""},
		{"fails", "", never, func(r *jobRun) { r.finishPod("Failed") }, "job migrate: failed: BackoffLimitExceeded"},
		{"needs two pods", "completions: 2", never, func(r *jobRun) { r.finishPod("Succeeded"); r.finishPod("Failed") }, "failed"},
		{"has its own selector", "manualSelector: true, selector: {matchLabels: {app: migrate}}", never, func(r *jobRun) { r.finishPod("Succeeded") }, ""},
		{"fails before its log ends", "", never, func(r *jobRun) {
			setPhase(r.T, r.admin, r.runPod(), "Failed")
			r.waitFor("Failed")
			r.endLog()
		}, "failed"},
		{"is removed by its TTL", "ttlSecondsAfterFinished: 0", never, func(r *jobRun) {
			setPhase(r.T, r.admin, r.runPod(), "Succeeded")
			testkit.Check(r, r.jobs.WaitGone(r.Context(), "migrate"))
			r.endLog()
		}, ""},
		{"has a log that never ends", "", short, func(r *jobRun) { setPhase(r.T, r.admin, r.runPod(), "Succeeded") }, "completed, but its log is incomplete"},
		{"has a log that is cut", "", never, func(r *jobRun) {
			pod := r.runPod()
			r.setContainer(pod, 0, "running")
			r.finishLogOf(pod)
		}, "completed, but its log is incomplete"},
		{"restarts its container", "", never, func(r *jobRun) {
			pod := r.runPod()
			r.setContainer(pod, 1, "running")
			r.finishLogOf(pod)
		}, "restarted"},
		{"loses its node", "", never, func(r *jobRun) {
			pod := firstPod(r.T, r.admin).Name
			bind(r.T, r.admin, pod, "lost")
			setPhase(r.T, r.admin, pod, "Succeeded")
		}, `its node "lost" does not`},
		{"never starts", "activeDeadlineSeconds: 1", never, func(*jobRun) {}, "DeadlineExceeded"},
		{"runs too long", "", never, func(r *jobRun) { r.runPod(); r.setSpec("activeDeadlineSeconds", 1) }, "DeadlineExceeded"},
		{"loses its pending pod", "", never, func(r *jobRun) {
			testkit.Check(r, objects(r.admin, kube.Pods).Delete(r.Context(), firstPod(r.T, r.admin).Name))
		}, "failed"},
		{"is deleted before it starts", "", never, func(r *jobRun) { r.delete() }, "deleted"},
		{"is deleted and held by its pod", "", never, func(r *jobRun) { r.runPod(); r.delete(kube.Propagation(kube.Foreground)) }, "deleted"},
		{"is replaced by one that completes", "", never, func(r *jobRun) {
			r.delete()
			must(r.jobs.Create(r.Context(), parse(r.T, `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate},
  spec: {completions: 0, template: {spec: {restartPolicy: Never, containers: [{name: main, image: migrate}]}}}}`)[0]))(r)
		}, "deleted"},
		{"is suspended for good", "", short, func(r *jobRun) { r.runPod(); r.setSpec("suspend", true) }, "suspended"},
		{"is never resumed", "suspend: true", short, func(*jobRun) {}, "suspended"},
		{"may run no pod", "parallelism: 0", short, func(*jobRun) {}, "suspended"},
		{"is resumed", "suspend: true", never, func(r *jobRun) {
			r.waitFor("Suspended")
			r.setSpec("suspend", false)
			r.finishPod("Succeeded")
		}, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := startJob(t, server.Config(t), c.spec, c.limit)
			c.play(r)
			if err := testkit.Receive(t, r.result); c.want == "" {
				testkit.Check(t, err)
			} else {
				testkit.Fails(t, err, nil, c.want)
			}
		})
	}
}

// The Job ends before the recipe's watches have begun.
func TestRunJobCopiesTheLogOfAJobThatHasAlreadyEnded(t *testing.T) {
	config := kubetest.Config(t)
	admin := kubetest.Connect(t, config)
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/log") {
				return testkit.Respond(http.StatusOK, "done\n")
			}
			resp, err := next.RoundTrip(req)
			if req.Method == http.MethodPost {
				failAndDeleteJob(t, admin)
			}
			return resp, err
		})
	}
	manifest := parse(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: migrate}]}}}}`)[0]
	var log strings.Builder
	testkit.Fails(t, RunJob(t.Context(), kubetest.Connect(t, config), manifest, &log), nil, "failed: BackoffLimitExceeded")
	testkit.Contains(t, log.String(), "done\n")
}

// The Job's pod is deleted before the recipe has seen it.
func TestRunJobFailsIfAPodWasNeverSeen(t *testing.T) {
	c := kubetest.Client(t)
	manifest := parse(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: migrate},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: migrate}]}}}}`)[0]
	result := start(t, func(ctx context.Context) error { return RunJob(ctx, c, manifest, io.Discard) })
	must(objects(c, kube.Jobs).Wait(t.Context(), "migrate", func(kube.Object) bool { return true }))(t)
	status := kube.Object{"succeeded": 1, "conditions": []kube.Object{{"type": "SuccessCriteriaMet", "status": "True"}}}
	must(objects(c, kube.Jobs).Subresource("status").Patch(t.Context(), "migrate", kube.MergePatch(kube.Object{"status": status})))(t)
	testkit.Fails(t, testkit.Receive(t, result), nil, "its log is incomplete")
}

// failAndDeleteJob does what the controllers would, on a server without them.
func failAndDeleteJob(t *testing.T, c *kube.Client) {
	ctx, jobs := t.Context(), objects(c, kube.Jobs)
	template, _ := must(jobs.Get(ctx, "migrate"))(t).Get("spec", "template")
	must(objects(c, kube.Pods).WithName("migrate-0").Create(ctx, template.(map[string]any)))(t)
	setPhase(t, c, "migrate-0", "Failed")
	condition := kube.Object{"type": "FailureTarget", "status": "True", "reason": "BackoffLimitExceeded"}
	must(jobs.Subresource("status").Patch(ctx, "migrate", kube.MergePatch(kube.Object{"status": kube.Object{"conditions": []kube.Object{condition}}})))(t)
	testkit.Check(t, jobs.Delete(ctx, "migrate"))
}
