package recipes

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// An installation keeps Upgrade's result between calls, with only the fields that the manual names.
type installation struct {
	t        *testing.T
	admin, c *kube.Client
	previous []kube.Object
	fault    func(*http.Request, http.RoundTripper) (*http.Response, error) // if set, it sends the requests of c
}

func install(t *testing.T) *installation {
	config := kubetest.Config(t)
	in := &installation{t: t, admin: kubetest.Connect(t, config)}
	config = kubetest.ServiceAccount(t, config, "recipe", kubetest.Allow(kube.ConfigMaps, "get", "create", "patch", "delete"))
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if in.fault != nil {
				return in.fault(req, next)
			}
			return next.RoundTrip(req)
		})
	}
	in.c = kubetest.Connect(t, config)
	return in
}

func release(t *testing.T, names string) (manifest []kube.Object) {
	for name := range strings.FieldsSeq(names) {
		manifest = append(manifest, parse(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: "+name+"}, data: {k: v}}")...)
	}
	return manifest
}

func (in *installation) upgrade(names string) error {
	result, err := Upgrade(in.t.Context(), in.c, release(in.t, names), in.previous)
	in.previous = nil
	for _, obj := range result {
		meta := obj.Meta()
		in.previous = append(in.previous, kube.Object{
			"apiVersion": obj["apiVersion"], "kind": obj["kind"],
			"metadata": kube.Object{"namespace": meta.Namespace, "name": meta.Name, "uid": meta.UID},
		})
	}
	return err
}

func (in *installation) expect(want string) {
	in.t.Helper()
	var names []string
	for _, obj := range must(objects(in.admin, kube.ConfigMaps).List(in.t.Context()))(in.t) {
		names = append(names, obj.Meta().Name)
	}
	if got := strings.Join(names, " "); got != want {
		in.t.Errorf("got the ConfigMaps %q, want %q", got, want)
	}
}

func TestUpgradePrunesOnlyItsOwn(t *testing.T) {
	in, ctx := install(t), t.Context()
	configMaps := objects(in.admin, kube.ConfigMaps)
	testkit.Check(t, in.upgrade("dropped edited gone kept replaced"))
	must(configMaps.Patch(ctx, "edited", kube.MergePatch(kube.Object{"data": kube.Object{"note": "x"}})))(t)
	testkit.Check(t, configMaps.Delete(ctx, "gone"))
	testkit.Check(t, configMaps.Delete(ctx, "replaced"))
	must(configMaps.WithName("replaced").Create(ctx, kube.Object{}))(t)
	testkit.Check(t, in.upgrade("added kept"))
	in.expect("added kept replaced")
}

func TestUpgradeRefusesAnEmptyRelease(t *testing.T) {
	in := install(t)
	testkit.Check(t, in.upgrade("a"))
	testkit.Fails(t, in.upgrade(""), nil, "empty")
	in.expect("a")
	testkit.Check(t, in.upgrade("b"))
	in.expect("b")
}

func TestUpgradeRemembersAFailedRelease(t *testing.T) {
	in := install(t)
	testkit.Check(t, in.upgrade("old"))
	testkit.Fails(t, in.upgrade("stray Not_A_Name unsent"), kube.ErrInvalid)
	testkit.Fails(t, in.upgrade("not/a/name"), nil, "invalid name")
	in.expect("old stray")
	testkit.Check(t, in.upgrade("new"))
	in.expect("new")
}

func TestUpgradeRemembersAnApplyWhoseResponseWasLost(t *testing.T) {
	for next, want := range map[string]string{"new": "foreign new", "lost": "foreign lost"} {
		in := install(t)
		must(objects(in.admin, kube.ConfigMaps).WithName("foreign").Create(t.Context(), kube.Object{}))(t)
		in.fault = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && req.Method == http.MethodPatch {
				return nil, errors.Join(errors.New("cut"), resp.Body.Close())
			}
			return resp, err
		}
		testkit.Fails(t, in.upgrade("lost foreign unsent"), nil, "cut")
		in.expect("foreign lost")
		in.fault = nil
		testkit.Check(t, in.upgrade(next))
		in.expect(want)
	}
}

func TestUpgradeRemembersWhatItCouldNotPrune(t *testing.T) {
	in := install(t)
	testkit.Check(t, in.upgrade("a held z"))
	in.fault = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodDelete && strings.HasSuffix(req.URL.Path, "/held") {
			return testkit.Respond(http.StatusForbidden, "")
		}
		return next.RoundTrip(req)
	}
	testkit.Fails(t, in.upgrade("second"), kube.ErrForbidden, "ConfigMap held")
	in.expect("held second")
	in.fault = nil
	testkit.Check(t, in.upgrade("third"))
	in.expect("third")
}

func TestUpgradePrunesAnAPIServiceOnlyAfterAllElse(t *testing.T) {
	in, ctx := install(t), t.Context()
	group := in.admin.Namespace() + ".example.com"
	kubetest.Grant(t, in.admin, "recipe", "", kubetest.Allow(kube.APIServices, "get", "create", "patch", "delete"))
	manifest := append(release(t, "held"), parse(t, fmt.Sprintf(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.%s},
  spec: {group: %[1]s, version: v1, groupPriorityMinimum: 100, versionPriority: 1}}`, group))...)
	in.previous = must(Upgrade(ctx, in.c, manifest, nil))(t)

	in.fault = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodDelete && strings.HasSuffix(req.URL.Path, "/held") {
			return testkit.Respond(http.StatusForbidden, "")
		}
		return next.RoundTrip(req)
	}
	testkit.Fails(t, in.upgrade("second"), kube.ErrForbidden, "ConfigMap held")
	must(objects(in.admin, kube.APIServices).Get(ctx, "v1."+group))(t)
	in.fault = nil
	testkit.Check(t, in.upgrade("second"))
	testkit.Fails(t, testkit.ErrOf(objects(in.admin, kube.APIServices).Get(ctx, "v1."+group)), kube.ErrNotFound)
}

func TestUpgradeSparesWhatAnotherManagerApplies(t *testing.T) {
	in, ctx := install(t), t.Context()
	testkit.Check(t, in.upgrade("late own shared"))
	must(in.admin.ApplyManifest(ctx, "other", release(t, "shared")))(t)
	in.fault = func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method == http.MethodDelete { // after Upgrade has read the object
			must(in.admin.ApplyManifest(ctx, "other", release(t, "late")))(t)
		}
		return next.RoundTrip(req)
	}
	testkit.Check(t, in.upgrade("own"))
	in.expect("late own shared")
	shared := must(kube.For[managed](in.admin, kube.ConfigMaps).Get(ctx, "shared"))(t)
	if owners := shared.Metadata.ManagedFields; len(owners) != 1 || owners[0]["manager"] != "other" {
		t.Errorf("got the owners %v, want only the other manager", owners)
	}
}

func TestUpgradeSparesNamespacesAndCRDsAndFindsOldVersions(t *testing.T) {
	c, ctx := kubetest.Client(t), t.Context()
	first := must(Upgrade(ctx, c, parse(t, fmt.Sprintf(`
{apiVersion: v1, kind: Namespace, metadata: {name: %[1]s}}
---
{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gizmos.%[1]s.example.com},
  spec: {group: %[1]s.example.com, scope: Cluster, names: {plural: gizmos, kind: Gizmo},
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}}`, c.Namespace())), nil))(t)
	first[2]["apiVersion"] = "coordination.k8s.io/v1beta1" // as recorded before an upgrade of the cluster
	must(Upgrade(ctx, c, release(t, "a"), first))(t)
	testkit.Fails(t, testkit.ErrOf(objects(c, kube.Leases).Get(ctx, "a")), kube.ErrNotFound)
	for i, kind := range []kube.Kind{kube.Namespaces, kube.CustomResourceDefinitions} {
		if meta := must(objects(c, kind).Get(ctx, first[i].Meta().Name))(t).Meta(); !meta.DeletionTimestamp.IsZero() {
			t.Errorf("the %s is being deleted, want it spared", kind.Name)
		}
	}
}

func testUpgradePrunesAnAggregatedRole(t *testing.T, c *kube.Client) {
	ctx, roles := t.Context(), objects(c, kube.ClusterRoles)
	first := must(Upgrade(ctx, c, parse(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: viewer},
  aggregationRule: {clusterRoleSelectors: [{matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}]}}`), nil))(t)
	must(roles.Wait(ctx, "viewer", func(role kube.Object) bool { return role["rules"] != nil }))(t)
	must(Upgrade(ctx, c, release(t, "a"), first))(t)
	testkit.Fails(t, testkit.ErrOf(roles.Get(ctx, "viewer")), kube.ErrNotFound)
}
