package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func must[T any](v T, err error) func(testing.TB) T { return testkit.Must(v, err) }

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// peerClient returns client-go, for the same server and user.
func peerClient(config *kube.Config) kubernetes.Interface {
	return kubernetes.NewForConfigOrDie(&rest.Config{
		Host: config.Server, BearerToken: config.Token, QPS: -1, TLSClientConfig: rest.TLSClientConfig{CAData: config.CAData},
	})
}

func webPod() corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "web", Image: "web:1", Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("250m")}},
		}}},
	}
}

func TestAPITypesForEveryVerb(t *testing.T) {
	config := kubetest.Config(t)
	c, peer := kubetest.Connect(t, config), peerClient(config)
	pods, ctx := kube.For[corev1.Pod](c, kube.Pods), t.Context()
	stored := func(got corev1.Pod, err error) corev1.Pod {
		t.Helper()
		testkit.Check(t, err)
		want := must(peer.CoreV1().Pods(c.Namespace()).Get(ctx, "web", metav1.GetOptions{}))(t)
		want.Kind, want.APIVersion = "Pod", "v1"
		equal(t, got, *want)
		return got
	}
	stored(pods.Create(ctx, webPod()))
	stored(pods.Get(ctx, "web"))
	stored(must(pods.List(ctx))(t)[0], nil)
	stored(must(pods.ListPage(ctx, nil))(t).Items[0], nil)
	stored(pods.Apply(ctx, "typed", webPod()))
	equal(t, stored(pods.Apply(ctx, "builder", applycorev1.Pod("web", c.Namespace()).WithLabels(map[string]string{"a": "b"}))).Labels["a"], "b")
	equal(t, stored(pods.Patch(ctx, "web", kube.StrategicPatch(applycorev1.Pod("web", c.Namespace()).WithLabels(map[string]string{"a": "c"})))).Labels["a"], "c")
	equal(t, stored(pods.Update(ctx, "web", func(p *corev1.Pod) error { p.Spec.Containers[0].Image = "web:2"; return nil })).Spec.Containers[0].Image, "web:2")
	stored(pods.Subresource("status").Update(ctx, "web", func(p *corev1.Pod) error { p.Status.Phase = corev1.PodRunning; return nil }))
	stored(pods.Replace(ctx, must(kube.As[kube.Object](pods).Get(ctx, "web"))(t)))
	stored(pods.Wait(ctx, "web", func(p corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }))

	cache, seen := kube.NewCache(pods, nil), make(chan corev1.Pod, 10)
	testkit.Go(t, cache.Run)
	testkit.Check(t, cache.WaitSynced(ctx))
	cached, _ := cache.Snapshot()
	stored(cached[0], nil)
	testkit.Go(t, func(ctx context.Context) error {
		return pods.Reconcile(ctx, func(_ context.Context, _ kube.Key, p *corev1.Pod) error { seen <- *p; return nil }, nil)
	})
	stored(testkit.Receive(t, seen), nil)
	testkit.Go(t, func(ctx context.Context) error {
		return pods.Handle(ctx, func(_ context.Context, e kube.WatchEvent[corev1.Pod]) error { seen <- e.Object; return nil }, nil)
	})
	stored(testkit.Receive(t, seen), nil)
}

func TestAPITypesForDeletionAndSubresources(t *testing.T) {
	c, ctx, pod := kubetest.Client(t), t.Context(), webPod()
	pods, deployments := kube.For[*corev1.Pod](c, kube.Pods), kube.For[appsv1.Deployment](c, kube.Deployments)
	must(deployments.Create(ctx, appsv1.Deployment{ObjectMeta: pod.ObjectMeta, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
	}}))(t)
	testkit.Check(t, deployments.SetScale(ctx, "web", 3))
	equal(t, must(deployments.GetScale(ctx, "web"))(t).Desired, 3)
	for _, remove := range []func() error{
		func() error { return pods.Delete(ctx, "web") },
		func() error { return pods.Evict(ctx, "web") },
		func() error { return pods.WithLabel("app", "web").DeleteAll(ctx) },
	} {
		must(pods.Create(ctx, &pod))(t)
		log := must(pods.Logs(ctx, "web", nil))(t)
		equal(t, len(must(io.ReadAll(log))(t)), 0) // it has no node
		testkit.Check(t, errors.Join(log.Close(), remove(), pods.WaitGone(ctx, "web")))
	}
}

// No server that the tests run on is new enough for these.
func TestNewestKindsMatchClientGo(t *testing.T) {
	var paths []string
	peer := kubernetes.NewForConfigOrDie(&rest.Config{Host: "https://127.0.0.1:1", Transport: pathRecorder{&paths}})
	ctx, all := t.Context(), metav1.ListOptions{}
	_, _ = peer.AdmissionregistrationV1().MutatingAdmissionPolicies().List(ctx, all)
	_, _ = peer.AdmissionregistrationV1().MutatingAdmissionPolicyBindings().List(ctx, all)
	_, _ = peer.CertificatesV1().ClusterTrustBundles().List(ctx, all)
	_, _ = peer.CertificatesV1().PodCertificateRequests("n").List(ctx, all)
	_, _ = peer.ResourceV1().DeviceTaintRules().List(ctx, all)
	_, _ = peer.StoragemigrationV1().StorageVersionMigrations().List(ctx, all)
	var ours []string
	for _, kind := range []kube.Kind{
		kube.MutatingAdmissionPolicies, kube.MutatingAdmissionPolicyBindings, kube.ClusterTrustBundles,
		kube.PodCertificateRequests, kube.DeviceTaintRules, kube.StorageVersionMigrations,
	} {
		ours = append(ours, must(kube.Ref{Kind: kind, Namespace: map[bool]string{true: "n"}[kind.Namespaced]}.Path())(t))
		if !scheme.Scheme.Recognizes(schema.FromAPIVersionAndKind(kind.APIVersion(), kind.Name)) {
			t.Errorf("client-go does not know %s", kind)
		}
	}
	equal(t, ours, paths)
}

type pathRecorder struct{ paths *[]string }

func (r pathRecorder) RoundTrip(req *http.Request) (*http.Response, error) {
	*r.paths = append(*r.paths, req.URL.Path)
	return nil, errors.ErrUnsupported
}
