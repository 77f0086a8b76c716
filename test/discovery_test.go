package kube_test

import (
	stdcmp "cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestResolve(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.Plane(t), t.Context()
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	c := kubetest.Connect(t, config)
	widget, absent := widgets(t, c), kube.Kind{Group: "absent.example.com", Name: "Widget"}
	beta := widget
	beta.Version = "v1beta1"
	for want, candidates := range map[kube.Kind][]kube.Kind{
		widget:                        {absent, {Group: "example.com", Name: "Widget"}},
		beta:                          {{Group: "example.com", Version: "v2", Name: "Widget"}, {Group: "example.com", Version: "v1beta1", Plural: "widgets"}},
		kube.HorizontalPodAutoscalers: {{Group: "autoscaling", Name: "HorizontalPodAutoscaler"}},
		kube.Deployments:              {{Group: "apps", Name: "Scale"}, {Group: "apps", Name: "Deployment"}},
		kube.Endpoints:                {{Name: "Endpoints"}, kube.Pods},
		kube.NetworkPolicies:          {{Group: "networking.k8s.io", Name: "NetworkPolicy", Plural: "networkpolicys"}},
		kube.Pods:                     {{Name: "Absent", Plural: "services"}, {Name: "Pod", Plural: "services"}},
		kube.Nodes:                    {{Name: "Node", Namespaced: true}},
	} {
		equal(t, must(c.Resolve(ctx, candidates...))(t), want)
	}
	fails(t, errOf(c.Resolve(ctx, absent)), kube.ErrNotServed, "absent.example.com")
	fails(t, errOf(c.Resolve(ctx, kube.Kind{Name: "Deployment"})), kube.ErrNotServed, `Deployment needs the Group "apps"`)
	fails(t, errOf(c.Resolve(ctx, kube.Kind{Plural: "widgets"})), kube.ErrNotServed, "set the Group")
	lacks(t, errOf(c.Resolve(ctx, absent)).Error(), "Group")

	relay.Intercept(refuse(1, http.StatusForbidden, func(req *http.Request) bool { return strings.Contains(req.URL.Path, "example.com") }))
	fails(t, errOf(c.Resolve(ctx, widget, kube.Pods)), kube.ErrForbidden)
	relay.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	leavesOpen(t, errOf(c.Resolve(ctx, widget, kube.Pods)), nil, "example.com")
}

// leavesOpen is fails for an error that must not claim that something is not served.
func leavesOpen(t *testing.T, err, target error, parts ...string) {
	t.Helper()
	if fails(t, err, target, parts...); errors.Is(err, kube.ErrNotServed) {
		t.Errorf("got %v, want an error other than ErrNotServed", err)
	}
}

// OpenShift serves one kind as two resources, which a CRD cannot do.
func TestResolveAmongResourcesOfOneKind(t *testing.T) {
	c := faulty(t, func(*http.Request) (*http.Response, error) {
		return respond(200, `{"groups":[{"name":"example.com","versions":[{"version":"v1"}]}],"resources":[
			{"name":"processedtemplates","kind":"Template","verbs":["create"]},
			{"name":"templates","kind":"Template","verbs":["create","get","list"]}]}`)
	})
	for plural, want := range map[string]string{"": "templates", "templates": "templates", "processedtemplates": "processedtemplates"} {
		equal(t, must(c.Resolve(t.Context(), kube.Kind{Group: "example.com", Version: "v1", Name: "Template", Plural: plural}))(t).Plural, want)
		equal(t, must(c.Lookup(t.Context(), stdcmp.Or(plural, "Template")))(t).Plural, want)
	}
}

func TestResourceFor(t *testing.T) {
	t.Parallel()
	c, other, ctx := kubetest.Client(t), kubetest.Client(t), t.Context()
	for namespace, want := range map[string]string{"": c.Namespace(), other.Namespace(): other.Namespace()} {
		obj := kube.Object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": kube.ObjectMeta{Name: "a", Namespace: namespace}}
		r := must(c.ResourceFor(ctx, obj))(t)
		must(r.Create(ctx, obj))(t)
		equal(t, must(r.Get(ctx, "a"))(t).Meta().Namespace, want)
	}
	role := object(t, `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","metadata":{"name":"`+c.Namespace()+`","namespace":"ignored"}}`)
	equal(t, must(must(c.ResourceFor(ctx, role))(t).Apply(ctx, "test", role))(t).Meta().Namespace, "")

	fails(t, errOf(c.ResourceFor(ctx, nil)), nil, "needs an apiVersion and a kind")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"apps/","kind":"Deployment"}`))), nil, "apiVersion must look like")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"apps/v9","kind":"Deployment"}`))), kube.ErrNotServed, "apps/v9")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":".."}}`))), nil, "invalid namespace")
	fails(t, errOf(c.ResourceFor(ctx, object(t, `{"apiVersion":"v1","kind":"Pod","metadata":{"namespace":2024}}`))), nil, "metadata.namespace must be a string")
}

// kubectlOn runs kubectl as the plane's administrator, and returns all that it prints.
func kubectlOn(t *testing.T, p *controlplane.Plane, args ...string) string {
	t.Helper()
	home := t.TempDir()
	cmd := exec.CommandContext(t.Context(), testkit.Kubectl(t), append([]string{"--kubeconfig", p.Kubeconfig, "--cache-dir", home}, args...)...)
	cmd.Env = []string{"HOME=" + home}
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("kubectl %q: %v\n%s", args, err, out)
	}
	return string(out)
}

// withoutAggregation returns a client to which the server answers as if it had no aggregated discovery.
func withoutAggregation(t *testing.T, config kube.Config) *kube.Client {
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Accept", "application/json")
			return next.RoundTrip(req)
		})
	}
	return kubetest.Connect(t, &config)
}

// rivalCRD returns a CRD whose names are those of other resources.
func rivalCRD(group, plural, names string, versions ...string) string {
	for i, version := range versions {
		versions[i] = fmt.Sprintf("{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object}}}", version, i == 0)
	}
	return fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.%[1]s}
spec: {group: %[1]s, scope: Namespaced, names: {plural: %[2]s, %[3]s}, versions: [%[4]s]}
`, group, plural, names, strings.Join(versions, ", "))
}

// The steps share a server of their own, on which no other test adds or removes a group.
func TestDiscovery(t *testing.T) {
	t.Parallel()
	p := testkit.OwnPlane(t)
	config := testkit.Config(t, p)
	legacy := withoutAggregation(t, *config)
	requests := spy(config)
	c := kubetest.Connect(t, config)
	must(c.ApplyManifest(t.Context(), "test", parsed(t,
		rivalCRD("b.example.com", "gizmos", "kind: Gizmo, shortNames: [gz, deploy], categories: [all]", "v1beta1", "v2", "v1")+
			rivalCRD("b.example.com", "relics", "kind: Antique, singular: relic", "v1beta1")+
			rivalCRD("a.example.com", "gizmos", "kind: Gizmo", "v1")+
			rivalCRD("a.example.com", "services", "kind: Service", "v1")+
			rivalCRD("a.example.com", "cm", "kind: Centimetre", "v1"))))(t)

	before := len(requests.all())
	all := must(c.Discover(t.Context()))(t)
	if sent := len(requests.all()) - before; sent != 2 {
		t.Errorf("aggregated discovery took %d requests, want 2", sent)
	}
	t.Run("against kubectl api-resources", func(t *testing.T) { compareWithAPIResources(t, p, all) })
	t.Run("versions and subresources", func(t *testing.T) { checkVersionsAndSubresources(t, all) })
	t.Run("group by group", func(t *testing.T) {
		eventually(t, "the list of groups to catch up", func() bool { return len(must(legacy.Discover(t.Context()))(t)) >= len(all) })
		sameResources(t, must(legacy.Discover(t.Context()))(t), all)
	})
	t.Run("Lookup", func(t *testing.T) { compareLookups(t, p, c) })

	// The Service does not exist, so the server connects to nothing.
	must(c.ApplyManifest(t.Context(), "test", parsed(t, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.failing.example.com}
spec: {group: failing.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, service: {name: absent, namespace: default}}`)))(t)
	for name, c := range map[string]*kube.Client{"aggregated": c, "group by group": legacy} {
		t.Run("beside a failing group, "+name, func(t *testing.T) {
			eventually(t, "the group to fail", func() bool { return errOf(c.Discover(t.Context())) != nil })
			others, err := c.Discover(t.Context())
			leavesOpen(t, err, kube.ErrUnavailable, "failing.example.com/v1")
			sameResources(t, others, all)
			checkLookupBesideAFailingGroup(t, c)
		})
	}
	t.Run("manifests beside a failing group", func(t *testing.T) { checkManifestsBesideAFailingGroup(t, c) })
}

func compareWithAPIResources(t *testing.T, p *controlplane.Plane, all []kube.APIResource) {
	var got, want []string
	for _, r := range all {
		if k := r.Kind; r.Preferred {
			row := fmt.Sprintln(k.Plural, strings.Join(r.ShortNames, ","), k.APIVersion(), k.Namespaced, k.Name, strings.Join(r.Verbs, ","), strings.Join(r.Categories, ","))
			got = append(got, strings.Join(strings.Fields(row), " "))
		}
	}
	for row := range strings.Lines(kubectlOn(t, p, "api-resources", "--output=wide", "--no-headers")) {
		want = append(want, strings.Join(strings.Fields(row), " "))
	}
	slices.Sort(got)
	slices.Sort(want)
	equal(t, got, want)
}

func checkVersionsAndSubresources(t *testing.T, all []kube.APIResource) {
	var versions, subresources []string
	for _, r := range all {
		if r.Kind.Group == "b.example.com" && r.Kind.Plural == "gizmos" {
			versions = append(versions, fmt.Sprintf("%s preferred=%t", r.Kind.Version, r.Preferred))
		}
		if r.Kind == kube.Deployments {
			subresources = r.Subresources
		}
	}
	equal(t, versions, []string{"v2 preferred=true", "v1 preferred=false", "v1beta1 preferred=false"})
	equal(t, subresources, []string{"scale", "status"})
}

// sameResources ignores the order, in which the server's two forms of discovery differ.
func sameResources(t *testing.T, got, want []kube.APIResource) {
	t.Helper()
	byKind := cmpopts.SortSlices(func(a, b kube.APIResource) bool { return a.Kind.String() < b.Kind.String() })
	if diff := cmp.Diff(want, got, byKind, cmpopts.SortSlices(func(a, b string) bool { return a < b })); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// troubledGroups has no aggregated discovery, and a group for each kind of fault.
func troubledGroups(t *testing.T) *kube.Client {
	var throttled journal[bool]
	return faulty(t, func(req *http.Request) (*http.Response, error) {
		switch req.URL.Path {
		case "/api":
			return respond(404, "404 page not found")
		case "/apis":
			var groups []string
			for _, name := range []string{"slow", "slower", "denied", "gone", "throttled", "healthy"} {
				groups = append(groups, `{"name":"`+name+`","versions":[{"version":"v1"}]}`)
			}
			return respond(200, `{"groups":[`+strings.Join(groups, ",")+`]}`)
		case "/apis/slow/v1", "/apis/slower/v1":
			return hanging(req.Context(), "{")
		case "/apis/denied/v1":
			return respond(403, "")
		case "/apis/gone/v1":
			return respond(404, "")
		case "/apis/throttled/v1":
			throttled.add(true)
			if len(throttled.all()) == 1 {
				return respond(429, "")
			}
		}
		return respond(200, `{"resources":[{"name":"things","kind":"Thing"}]}`)
	})
}

func TestDiscoverGivesUpOnSlowGroups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := troubledGroups(t), time.Now()
		found, err := c.Discover(t.Context())
		equal(t, time.Since(start), 5*time.Second)
		leavesOpen(t, err, kube.ErrTimeout, "slow/v1", "slower/v1", "denied/v1")
		lacks(t, err.Error(), "gone", "throttled", "healthy")
		equal(t, found, []kube.APIResource{
			{Kind: kube.Kind{Group: "throttled", Version: "v1", Name: "Thing", Plural: "things"}, Preferred: true, Singular: "thing"},
			{Kind: kube.Kind{Group: "healthy", Version: "v1", Name: "Thing", Plural: "things"}, Preferred: true, Singular: "thing"},
		})

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		fails(t, errOf(c.Discover(ctx)), context.DeadlineExceeded)
	})
}

func TestDiscoverRefusesAnAnswerWithoutGroups(t *testing.T) {
	c := faulty(t, func(*http.Request) (*http.Response, error) { return respond(200, `{"login":"required"}`) })
	leavesOpen(t, errOf(c.Discover(t.Context())), nil, "lists no API group")
}

// compareLookups is a step of TestDiscovery. It has kubectl get a missing object by each
// name, and reads from kubectl's log which path that led to.
func compareLookups(t *testing.T, p *controlplane.Plane, c *kube.Client) {
	names := strings.Fields(`
		pods pod po Pod PODS pods. pods.v1. endpoints no
		deploy Deployment deployments.apps deployments.v1.apps Deployment.v1.apps deploy.apps deploy.v1.apps deploy.app
		events ev events.events.k8s.io events.events ev.events hpa horizontalpodautoscalers.v1.autoscaling crd ingress.networking
		gizmos Gizmo gz gizmos.b gizmos.b.example.com gizmos.v1beta1.b.example.com deploy.b.example.com
		relics relic Antique.b.example.com services svc services.a.example.com cm configmap`)
	args := []string{"get", "--ignore-not-found", "--v=6", "--namespace=default"}
	for i, name := range names {
		args = append(args, fmt.Sprintf("%s/missing-%d", name, i))
	}
	log := kubectlOn(t, p, args...)
	for i, name := range names {
		match := regexp.MustCompile(fmt.Sprintf(`https://[^/]+(/\S+/missing-%d)\b`, i)).FindStringSubmatch(log)
		if match == nil {
			t.Fatalf("kubectl's log has no request for %s:\n%s", name, log)
		}
		want := must(kube.ParsePath(match[1]))(t).Kind
		got := must(c.Lookup(t.Context(), name))(t)
		want.Name = got.Name
		if got != want { // a path does not tell the Name
			t.Errorf("Lookup(%q) is %#v, but kubectl takes %s", name, got, match[1])
		}
	}
	// kubectl ignores a version after a short name.
	equal(t, must(c.Lookup(t.Context(), "hpa.v1.autoscaling"))(t), kube.HorizontalPodAutoscalersV1)
	// kubectl refuses these two spellings.
	equal(t, must(c.Lookup(t.Context(), "antique"))(t).Plural, "relics")
	equal(t, must(c.Lookup(t.Context(), "DEPLOY.V1.Apps"))(t), kube.Deployments)
	for _, name := range []string{"absent", "pods.apps", "deployments.v9.apps", "pods/log", "scale"} {
		fails(t, errOf(c.Lookup(t.Context(), name)), kube.ErrNotServed, name)
	}
	fails(t, errOf(c.Lookup(t.Context(), "")), nil, "needs the name")
}

// checkLookupBesideAFailingGroup is a step of TestDiscovery.
func checkLookupBesideAFailingGroup(t *testing.T, c *kube.Client) {
	equal(t, must(c.Lookup(t.Context(), "deploy"))(t), kube.Deployments)
	for _, name := range []string{"things", "things.failing", "things.failing.example.com", "things.v1.failing.example.com"} {
		leavesOpen(t, errOf(c.Lookup(t.Context(), name)), kube.ErrUnavailable, "failing.example.com/v1")
	}
	for _, name := range []string{"things.apps", "things.v2.failing.example.com"} {
		fails(t, errOf(c.Lookup(t.Context(), name)), kube.ErrNotServed)
	}
}

func TestCanAgreesWithTheRealRequest(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	own := config.Namespace
	c := kubetest.Connect(t, kubetest.ServiceAccount(t, config, "reader",
		kubetest.Allow(kube.Nodes, "list"), kubetest.Allow(kube.Namespaces, "get", "list"), kubetest.Allow(kube.Pods, "list"),
		kubetest.Rule{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"a"}, Verbs: []string{"create"}},
		kubetest.Allow(kube.RoleBindings, "create"), kubetest.Allow(kube.ClusterRoles, "bind"),
		kubetest.Rule{APIGroups: []string{"example.com"}, Resources: []string{"things"}, Verbs: []string{"list"}}))
	all := func(kind kube.Kind) kube.Resource[kube.Object] { return kube.For[kube.Object](c, kind) }
	things := kube.Kind{Group: "example.com", Version: "v1", Plural: "things"}
	for _, tc := range []struct {
		verb string
		ref  kube.Ref
		err  error
	}{
		{"list", kube.Ref{Kind: kube.Nodes, Namespace: own}, errOf(all(kube.Nodes).List(ctx))},
		{"list", kube.Ref{Kind: things, Namespace: own}, errOf(all(things).List(ctx))},
		{"get", kube.Ref{Kind: kube.Namespaces, Name: own}, errOf(all(kube.Namespaces).Get(ctx, own))},
		{"get", kube.Ref{Kind: kube.Namespaces, Namespace: own, Name: "default"}, errOf(all(kube.Namespaces).Get(ctx, "default"))},
		{"list", kube.Ref{Kind: kube.Namespaces, Name: own}, errOf(all(kube.Namespaces).WithName(own).List(ctx))},
		{"list", kube.Ref{Kind: kube.Kind{Plural: "pods"}, Namespace: own}, errOf(all(kube.Pods).List(ctx))},
		{"create", kube.Ref{Kind: kube.ConfigMaps, Namespace: own, Name: "a"}, errOf(configMaps(c).Create(ctx, newMap("a")))},
		{"bind", kube.Ref{Kind: kube.ClusterRoles, Namespace: own, Name: "admin"},
			errOf(all(kube.RoleBindings).WithName("a").Create(ctx, kube.Object{"roleRef": kube.Object{"kind": "ClusterRole", "name": "admin"}}))},
	} {
		if can := must(c.Can(ctx, tc.verb, tc.ref))(t); can == errors.Is(tc.err, kube.ErrForbidden) {
			t.Errorf("Can(%q, %v) is %v, but the request gave the error %v", tc.verb, tc.ref, can, tc.err)
		}
	}
}
