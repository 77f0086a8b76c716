package recipes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func must[T any](v T, err error) func(testing.TB) T { return testkit.Must(v, err) }

func objects(c *kube.Client, kind kube.Kind) kube.Resource[kube.Object] {
	return kube.For[kube.Object](c, kind)
}

func parse(t *testing.T, manifest string) []kube.Object {
	t.Helper()
	return must(kube.ParseManifest([]byte(manifest)))(t)
}

// limited returns a client with only the permissions that the manual names for a recipe.
func limited(t *testing.T, config *kube.Config, rules ...kubetest.Rule) *kube.Client {
	return kubetest.Connect(t, kubetest.ServiceAccount(t, config, "recipe", rules...))
}

func coreRule(resource, verb string) kubetest.Rule {
	return kubetest.Rule{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{verb}}
}

// start runs a recipe while the test plays the node, and delivers its result.
func start(t *testing.T, recipe func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	testkit.Go(t, func(ctx context.Context) error {
		result <- recipe(ctx)
		return nil
	})
	return result
}

// firstPod waits for the controllers to make a pod in the client's namespace.
func firstPod(t *testing.T, c *kube.Client) (pod kube.ObjectMeta) {
	t.Helper()
	testkit.Eventually(t, "a pod", func() bool {
		for _, found := range must(objects(c, kube.Pods).List(t.Context()))(t) {
			pod = found.Meta()
		}
		return pod.Name != ""
	})
	return pod
}

func setPhase(t *testing.T, c *kube.Client, pod, phase string) {
	t.Helper()
	status := kube.Object{"phase": phase, "conditions": []kube.Object{{"type": "Ready", "status": "True"}}}
	must(objects(c, kube.Pods).Subresource("status").Patch(t.Context(), pod, kube.MergePatch(kube.Object{"status": status})))(t)
}

func bind(t *testing.T, c *kube.Client, pod, node string) {
	t.Helper()
	must(objects(c, kube.Pods).WithName(pod).Subresource("binding").Create(t.Context(), kube.Object{"target": kube.Object{"name": node}}))(t)
}

func TestTypes(t *testing.T) {
	c := kubetest.Client(t)
	kubetest.CheckType[tokenReview](t, c, kube.TokenReviews)
	kubetest.CheckType[secret](t, c, kube.Secrets)
	kubetest.CheckType[deployment](t, c, kube.Deployments)
	kubetest.CheckType[job](t, c, kube.Jobs)
	kubetest.CheckType[jobPod](t, c, kube.Pods)
	kubetest.CheckType[managed](t, c, kube.ConfigMaps)
}

func TestAuthenticate(t *testing.T) {
	config := kubetest.Config(t)
	admin, c := kubetest.Connect(t, config), limited(t, config)
	tokenFor := func(audiences ...string) string {
		request := kube.Object{"spec": kube.Object{"audiences": audiences}}
		issued := must(objects(admin, kube.ServiceAccounts).WithName("recipe").Subresource("token").Create(t.Context(), request))(t)
		return "Bearer " + issued.GetString("status", "token")
	}
	handler := Authenticate(c, "shop", func(w http.ResponseWriter, _ *http.Request, user string) { _, _ = io.WriteString(w, user) })
	expect := func(what, header string, code int, body string) {
		t.Helper()
		req, resp := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		req.Header.Set("Authorization", header)
		handler(resp, req)
		if got := strings.TrimSpace(resp.Body.String()); resp.Code != code || got != body {
			t.Errorf("%s: got %d %q, want %d %q", what, resp.Code, got, code, body)
		}
	}
	expect("no permission to review", tokenFor("shop"), http.StatusServiceUnavailable, "try again later")
	kubetest.Grant(t, admin, "recipe", "", kubetest.Allow(kube.TokenReviews, "create"))
	expect("our audience", tokenFor("shop"), http.StatusOK, "system:serviceaccount:"+config.Namespace+":recipe")
	expect("another audience", tokenFor("bank"), http.StatusUnauthorized, "invalid token")
	expect("the API server's audience", tokenFor(), http.StatusUnauthorized, "invalid token")
	expect("a token without an audience", "Bearer "+config.Token, http.StatusUnauthorized, "invalid token")
	expect("nonsense", "Bearer "+rand.Text(), http.StatusUnauthorized, "invalid token")
	expect("bytes that are not text", "Bearer \xff", http.StatusUnauthorized, "no token")
	expect("an empty token", "Bearer ", http.StatusUnauthorized, "no token")
	expect("no header", "", http.StatusUnauthorized, "no token")
}

func TestRacingStoresLoseNothing(t *testing.T) {
	c := limited(t, kubetest.Config(t), kubetest.Allow(kube.Secrets, "get", "create", "patch"))
	if value := must(Load(t.Context(), c, "a"))(t); value != nil {
		t.Errorf("got %q before the first Store, want nil", value)
	}
	keys := strings.Fields("a b c d e")
	var writers sync.WaitGroup
	for _, key := range keys {
		writers.Go(func() {
			if err := Store(t.Context(), c, key, []byte("\xff"+key)); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	for _, key := range keys {
		if got := string(must(Load(t.Context(), c, key))(t)); got != "\xff"+key {
			t.Errorf("got %q, want %q", got, "\xff"+key)
		}
	}
}

func TestStoreKeepsAnEmptyValue(t *testing.T) {
	c := kubetest.Client(t)
	for i, value := range [][]byte{{}, nil, {}, nil} { // the first creates the Secret
		key := fmt.Sprint("key", i)
		testkit.Check(t, Store(t.Context(), c, key, value))
		if got := must(Load(t.Context(), c, key))(t); got == nil || len(got) > 0 {
			t.Errorf("got %#v after storing %#v, want an empty value that is not nil", got, value)
		}
	}
}

func TestWithControllers(t *testing.T) {
	server := kubetest.Start(t, &kubetest.Options{Controllers: true})
	t.Run("Rollout", func(t *testing.T) { testRollout(t, server.Config(t)) })
	t.Run("StuckRollout", func(t *testing.T) { testStuckRollout(t, server.Client(t)) })
	t.Run("Job", func(t *testing.T) { testJobs(t, server) })
	t.Run("AggregatedRole", func(t *testing.T) { testUpgradePrunesAnAggregatedRole(t, server.Client(t)) })
	t.Run("Evict", func(t *testing.T) { testEvict(t, server.Config(t)) })
}

// workload returns a Deployment or a StatefulSet with one pod, and more fields for its spec.
func workload(t *testing.T, kind, spec string) kube.Object {
	return parse(t, fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
  %s`, kind, spec))[0]
}

func testRollout(t *testing.T, config *kube.Config) {
	admin, c := kubetest.Connect(t, config), limited(t, config, kubetest.Allow(kube.Deployments, "list", "watch"))
	deployments := kube.For[deployment](admin, kube.Deployments)
	must(deployments.Apply(t.Context(), "test", workload(t, "Deployment", "")))(t)
	result := start(t, func(ctx context.Context) error {
		if err := WaitForRollout(ctx, c, "web"); err != nil {
			return err
		}
		d, err := deployments.Get(ctx, "web")
		if err == nil && d.Status.AvailableReplicas != 1 {
			return fmt.Errorf("got success with the status %+v, want an available pod", d.Status)
		}
		return err
	})
	setPhase(t, admin, firstPod(t, admin).Name, "Running")
	testkit.Check(t, testkit.Receive(t, result))
}

func testStuckRollout(t *testing.T, c *kube.Client) {
	must(objects(c, kube.Deployments).Create(t.Context(), workload(t, "Deployment", "progressDeadlineSeconds: 1")))(t)
	err := testkit.Receive(t, start(t, func(ctx context.Context) error { return WaitForRollout(ctx, c, "web") }))
	if got := fmt.Sprint(err); !strings.HasPrefix(got, "0 of 1 pods are available: ") || !strings.Contains(got, "timed out progressing") {
		t.Errorf("got error %v, want the number of pods and the controller's message", err)
	}
}

func TestRolloutOfADeploymentThatIsBeingDeletedFails(t *testing.T) {
	c, held := kubetest.Client(t), workload(t, "Deployment", "")
	must(objects(c, kube.Deployments).Create(t.Context(), held))(t)
	testkit.Check(t, objects(c, kube.Deployments).Delete(t.Context(), "web", kube.Propagation(kube.Foreground)))
	err := testkit.Receive(t, start(t, func(ctx context.Context) error { return WaitForRollout(ctx, c, "web") }))
	testkit.Fails(t, err, nil, "being deleted")
}

func TestAbandonedRolloutSaysHowFarItGot(t *testing.T) {
	config := kubetest.Config(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Has("watch") { // the recipe has seen the Deployment, and begins to wait
				cancel()
			}
			return next.RoundTrip(req)
		})
	}
	c := kubetest.Connect(t, config)
	must(objects(c, kube.Deployments).Create(ctx, workload(t, "Deployment", "replicas: 3")))(t)
	if err := WaitForRollout(ctx, c, "web"); !errors.Is(err, context.Canceled) || !strings.HasPrefix(err.Error(), "0 of 3 pods are available: ") {
		t.Errorf("got error %v, want the number of pods and the context's error", err)
	}
}

func testEvict(t *testing.T, config *kube.Config) {
	admin, ctx := kubetest.Connect(t, config), t.Context()
	c := limited(t, config, kubetest.Allow(kube.Pods, "list", "watch"), coreRule("pods/eviction", "create"))
	pods := objects(admin, kube.Pods)
	must(objects(admin, kube.StatefulSets).Create(ctx, workload(t, "StatefulSet", "serviceName: web")))(t)
	pod := firstPod(t, admin)
	bind(t, admin, pod.Name, "no-such-node") // a pod on a node stays until the node confirms its end
	setPhase(t, admin, pod.Name, "Running")
	evict := func(ctx context.Context) error { return EvictAndWait(ctx, c, pod) }

	result := start(t, evict)
	must(pods.Wait(ctx, pod.Name, func(p kube.Object) bool { return !p.Meta().DeletionTimestamp.IsZero() }))(t)
	if len(result) > 0 {
		t.Fatalf("got the result %v while the pod was terminating, want none yet", <-result)
	}
	testkit.Check(t, pods.Delete(ctx, pod.Name, kube.GracePeriod(0)))
	testkit.Check(t, testkit.Receive(t, result))

	// A caller that comes late neither evicts the successor nor waits for it.
	successor := firstPod(t, admin)
	testkit.Check(t, testkit.Receive(t, start(t, evict)))
	if got := must(pods.Get(ctx, pod.Name))(t).Meta(); got.UID != successor.UID || got.UID == pod.UID || !got.DeletionTimestamp.IsZero() {
		t.Errorf("got the pod %+v, want the successor %s untouched", got, successor.UID)
	}
}

// The server can refuse an eviction with a conflict over its disruption budget, after many races.
func TestEvictAndWaitReturnsAConflictThatIsNotASuccessor(t *testing.T) {
	config := kubetest.Config(t)
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/eviction") {
				return testkit.Respond(http.StatusConflict, `{"kind":"Status","reason":"Conflict","details":{"kind":"poddisruptionbudgets"}}`)
			}
			return next.RoundTrip(req)
		})
	}
	c := kubetest.Connect(t, config)
	pod := must(c.ApplyManifest(t.Context(), "test", parse(t, "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: a}]}}")))(t)[0]
	err := testkit.Receive(t, start(t, func(ctx context.Context) error { return EvictAndWait(ctx, c, pod.Meta()) }))
	testkit.Fails(t, err, kube.ErrConflict)
}
