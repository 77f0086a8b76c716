package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually waits until describe returns want.
func eventually(t *testing.T, want string, describe func() string) {
	t.Helper()
	ticks, deadline := time.Tick(20*time.Millisecond), time.Now().Add(90*time.Second)
	for got := describe(); got != want; got = describe() {
		if (<-ticks).After(deadline) {
			t.Fatalf("gave up waiting: got %q, want %q", got, want)
		}
	}
}

// install applies the CRD, and returns an account with only the permissions in README.md.
func install(t *testing.T, config *kube.Config) *kube.Config {
	admin, account := kubetest.Connect(t, config), kubetest.ServiceAccount(t, config, "operator")
	kubetest.Apply(t, admin, "crd.yaml")
	readme, err := os.ReadFile("README.md")
	check(t, err)
	namespaces := map[string]string{"cluster": "", "namespace": config.Namespace}
	for line := range strings.Lines(string(readme)) {
		if cells := strings.Split(strings.ReplaceAll(line, " ", ""), "|"); len(cells) == 6 {
			if namespace, ok := namespaces[cells[1]]; ok {
				rule := kubetest.Rule{APIGroups: cells[2:3], Resources: cells[3:4], Verbs: strings.Split(cells[4], ",")}
				kubetest.Grant(t, admin, "operator", namespace, rule)
			}
		}
	}
	return account
}

// A user has one Website, "shop", in a namespace of their own.
type user struct {
	t *testing.T
	c *kube.Client
}

func (u user) objects(kind kube.Kind) kube.Resource[kube.Object] {
	return kube.For[kube.Object](u.c, kind)
}

func (u user) apply(kind kube.Kind, name string, obj kube.Object) kube.Object {
	u.t.Helper()
	applied, err := u.objects(kind).WithName(name).Apply(u.t.Context(), "user", obj)
	check(u.t, err)
	return applied
}

func (u user) setSite(replicas int) {
	u.apply(websiteKind, "shop", kube.Object{"spec": kube.Object{"image": "web:1", "replicas": replicas, "configMap": "pages"}})
}

func (u user) setPages(text string) (version string) {
	return u.apply(kube.ConfigMaps, "pages", kube.Object{"data": kube.Object{"index.html": text}}).Meta().ResourceVersion
}

func (u user) site() website {
	site, err := kube.For[website](u.c, websiteKind).Get(u.t.Context(), "shop")
	check(u.t, err)
	return site
}

func (u user) ready() string {
	ready, _ := kube.FindCondition(u.site().Status.Conditions, "Ready")
	return ready.Status + " " + ready.Reason
}

func (u user) deployedPages() string {
	d, _ := u.objects(kube.Deployments).Get(u.t.Context(), "website-shop") // empty until it exists
	return d.GetString("spec", "template", "metadata", "annotations", "example.com/pages")
}

func (u user) events() []kube.Object {
	events, err := u.objects(kube.CoreEvents).WithField("involvedObject.uid", u.site().Metadata.UID).List(u.t.Context())
	check(u.t, err)
	return events
}

// startPods does what a kubelet would, since the server has no nodes.
func (u user) startPods() {
	pods, err := u.objects(kube.Pods).List(u.t.Context())
	check(u.t, err)
	running := kube.MergePatch(kube.Object{"status": kube.Object{"phase": "Running", "conditions": []kube.Object{{"type": "Ready", "status": "True"}}}})
	for _, pod := range pods {
		if _, err := u.objects(kube.Pods).Subresource("status").Patch(u.t.Context(), pod.Meta().Name, running); !errors.Is(err, kube.ErrNotFound) {
			check(u.t, err)
		}
	}
}

func TestTypes(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	kubetest.Apply(t, c, "crd.yaml")
	kubetest.CheckType[website](t, c, websiteKind)
	kubetest.CheckType[configMap](t, c, kube.ConfigMaps)
	kubetest.CheckType[deployment](t, c, kube.Deployments)
}

// A requestLog holds the method and path of each request, other than those of caches and of the Lease.
type requestLog struct {
	next http.RoundTripper
	mu   sync.Mutex
	all  []string
}

func (l *requestLog) RoundTrip(req *http.Request) (*http.Response, error) {
	if path := req.URL.Path; strings.Contains(path, "/namespaces/") && !strings.Contains(path, "/leases") {
		l.mu.Lock()
		l.all = append(l.all, req.Method+" "+path)
		l.mu.Unlock()
	}
	return l.next.RoundTrip(req)
}

func runOperator(t *testing.T, o *operator) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := o.run(ctx, time.Minute); ctx.Err() == nil {
			t.Errorf("the operator ended early: %v", err)
		}
	})
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

func TestOperatorUndoesEditsAndThenRests(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Start(t, nil).Config(t), t.Context()
	account, u := install(t, config), user{t, kubetest.Connect(t, config)}
	deployments := u.objects(kube.Deployments)
	edit := func(patch string) {
		_, err := deployments.Patch(ctx, "website-shop", kube.StrategicPatch(json.RawMessage(patch)))
		check(t, err)
	}
	describe := func() string {
		d, _ := deployments.Get(ctx, "website-shop") // empty until it exists
		return fmt.Sprint(d["spec"], d.Meta().Labels, d.Meta().OwnerReferences)
	}
	pages := u.setPages("hello")
	u.setSite(0)
	stop := runOperator(t, newOperator(kubetest.Connect(t, account)))
	eventually(t, pages, u.deployedPages)
	want := describe()
	for _, patch := range []string{
		`{"metadata": {"labels": null}}`,
		`{"metadata": {"ownerReferences": null}}`,
		`{"spec": {"replicas": 9}}`,
		`{"spec": {"template": {"metadata": {"annotations": null}}}}`,
		`{"spec": {"template": {"spec": {"volumes": [{"name": "pages", "configMap": {"name": "other"}}]}}}}`,
		`{"spec": {"template": {"spec": {"containers": [{"name": "web", "image": "other"}]}}}}`,
		`{"spec": {"template": {"spec": {"containers": [{"name": "web", "volumeMounts": null}]}}}}`,
	} {
		edit(patch)
		eventually(t, want, describe)
	}
	check(t, deployments.Delete(ctx, "website-shop"))
	eventually(t, want, describe)
	eventually(t, "False Deploying", u.ready)
	stop()
	stored, err := u.objects(websiteKind).Get(ctx, "shop")
	if got, found := stored.GetInt("status", "readyReplicas"); got != 0 || !found {
		t.Errorf("got the status %v and error %v, want readyReplicas 0", stored["status"], err)
	}

	// What others add to the Deployment is no reason to write, nor is a restart.
	edit(`{"metadata": {"labels": {"team": "a"}}, "spec": {"template": {
		"metadata": {"annotations": {"restartedAt": "noon"}}, "spec": {"containers": [{"name": "proxy", "image": "proxy"}]}}}}`)
	requests := &requestLog{}
	account.WrapTransport = func(next http.RoundTripper) http.RoundTripper { requests.next = next; return requests }
	o := newOperator(kubetest.Connect(t, account))
	stop = runOperator(t, o)
	check(t, errors.Join(o.configMaps.WaitSynced(ctx), o.deployments.WaitSynced(ctx)))
	site := u.site()
	check(t, o.reconcile(ctx, kube.Key{Namespace: config.Namespace, Name: "shop"}, &site))
	stop()
	if len(requests.all) > 0 {
		t.Errorf("got the requests %q from a run that found all in order, want none", requests.all)
	}
}

func TestOperator(t *testing.T) {
	t.Parallel()
	server := kubetest.Start(t, &kubetest.Options{Controllers: true})
	o := newOperator(kubetest.Connect(t, install(t, server.Config(t))))
	readyz := func() string {
		response := httptest.NewRecorder()
		o.readyz(response, nil)
		return response.Result().Status
	}
	eventually(t, "503 Service Unavailable", readyz)
	runOperator(t, o)
	eventually(t, "200 OK", readyz)

	// Two namespaces use the same names, and only one has the ConfigMap.
	ann, bob := user{t, server.Client(t)}, user{t, server.Client(t)}
	ann.setSite(2)
	bob.setSite(1)
	eventually(t, "False ConfigMapMissing", ann.ready)
	eventually(t, ann.setPages("hello"), ann.deployedPages)
	eventually(t, "False Deploying", ann.ready)
	eventually(t, "True Deployed", func() string { ann.startPods(); return ann.ready() })
	eventually(t, "False ConfigMapMissing", bob.ready)

	// New pages start a second rollout.
	eventually(t, ann.setPages("goodbye"), ann.deployedPages)
	eventually(t, "map[ConfigMapMissing:1 Deployed:1 Deploying:2]", func() string {
		counts := map[string]int{}
		for _, event := range ann.events() {
			counts[event.GetString("reason")]++
		}
		return fmt.Sprint(counts)
	})
	check(t, ann.objects(kube.ConfigMaps).Delete(t.Context(), "pages"))
	eventually(t, "False ConfigMapMissing", ann.ready)

	server.Kill()
	eventually(t, "503 Service Unavailable", readyz)
}
