package kube_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestEveryVerb(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		t.Run(kind.Name, func(t *testing.T) {
			r := kube.For[kube.Object](c, kind)
			replicas := func(o kube.Object, err error) int64 { n, _ := must(o, err)(t).GetInt("spec", "replicas"); return n }
			given := object(t, deploymentJSON)
			must(r.Create(ctx, given, kube.DryRun()))(t)
			created := must(r.Create(ctx, given))(t)
			equal(t, given, object(t, deploymentJSON))
			equal(t, created.Meta().Namespace, c.Namespace())
			fails(t, errOf(r.Create(ctx, created)), kube.ErrAlreadyExists)
			equal(t, must(r.Get(ctx, "web"))(t), created)
			equal(t, must(r.List(ctx))(t), []kube.Object{created})

			equal(t, replicas(r.Patch(ctx, "web", merge(`{"spec":{"replicas":9}}`), kube.DryRun())), 9)
			equal(t, replicas(r.Replace(ctx, created)), 2)
			equal(t, replicas(r.Patch(ctx, "web", merge(`{"spec":{"replicas":3}}`))), 3)
			fails(t, errOf(r.Replace(ctx, created)), kube.ErrConflict)
			test := kube.PatchOp{Op: "test", Path: "/spec/replicas", Value: 3}
			equal(t, replicas(r.Patch(ctx, "web", kube.JSONPatch(test, kube.PatchOp{Op: "replace", Path: "/spec/replicas", Value: 0}))), 0)
			fails(t, errOf(r.Patch(ctx, "web", kube.JSONPatch(test))), kube.ErrInvalid)
			equal(t, replicas(r.Apply(ctx, "m", object(t, `{"metadata":{"name":"web"},"spec":{"replicas":4}}`), kube.Force())), 4)

			must(r.Subresource("status").Apply(ctx, "m", object(t, `{"metadata":{"name":"web"},"status":{"replicas":1}}`)))(t)
			for _, n := range []int{5, 0} {
				check(t, r.SetScale(ctx, "web", n))
				scale := must(r.GetScale(ctx, "web"))(t)
				equal(t, scale, kube.Scale{Desired: n, Current: 1, Selector: map[kube.Kind]string{kube.Deployments: "app=web"}[kind]})
			}
			if kind == kube.Deployments { // the server cannot apply a Scale to a kind with two versions
				must(r.Subresource("scale").Apply(ctx, "m", object(t, `{"metadata":{"name":"web"},"spec":{"replicas":6}}`), kube.Force()))(t)
			} else {
				check(t, r.SetScale(ctx, "web", 6))
			}

			check(t, r.Delete(ctx, "web", kube.DryRun()))
			check(t, r.WithLabelSelector("!absent").DeleteAll(ctx, kube.DryRun()))
			fails(t, r.Delete(ctx, "web", kube.IfUID("another")), kube.ErrConflict)
			equal(t, replicas(r.Get(ctx, "web")), 6)
			check(t, r.Delete(ctx, "web", kube.IfUID(created.Meta().UID)))
			check(t, r.Delete(ctx, "web"))
			err := errOf(r.Get(ctx, "web"))
			fails(t, err, kube.ErrNotFound)
			isNot(t, err, kube.ErrNotServed)
		})
	}
}

func TestNamesStayText(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	roles := kube.For[configMap](c, kube.Roles)
	all := []string{"a", "a?watch=1", "a#b", "a b+c", "a,metadata.name=b", `a\`, "a!", "system:größe;", "..."}
	for _, name := range all {
		must(roles.Create(ctx, configMap{Metadata: kube.ObjectMeta{Name: name}}))(t)
	}
	for i, name := range all {
		equal(t, must(roles.Get(ctx, name))(t).Metadata.Name, name)
		equal(t, names(must(roles.WithName(name).List(ctx))(t)), []string{name})
		check(t, roles.Delete(ctx, name))
		equal(t, len(must(roles.List(ctx))(t)), len(all)-i-1)
	}
}

func TestMain(m *testing.M) { testkit.Main(m) }

// The helpers that the root and test/ share are in testkit. These are their short names, for all tests in the root.
type configMap = testkit.ConfigMap

const (
	deploymentJSON = testkit.DeploymentJSON
	podJSON        = testkit.PodJSON
)

var (
	check        = testkit.Check
	configMaps   = testkit.ConfigMaps
	contains     = testkit.Contains
	fails        = testkit.Fails
	faulty       = testkit.Faulty
	field        = testkit.Field
	hanging      = testkit.Hanging
	inUTF16      = testkit.InUTF16
	isNot        = testkit.IsNot
	isWatch      = testkit.IsWatch
	lacks        = testkit.Lacks
	manyContexts = testkit.ManyContexts
	merge        = testkit.Merge
	names        = testkit.Names
	object       = testkit.Object
	respond      = testkit.Respond
	whoAmI       = testkit.WhoAmI
	widgets      = testkit.Widgets
)

var seeded = testkit.SeedFlag()

// must gives a value whose error would spoil the rest of the test, as in must(f())(t).
func must[T any](v T, err error) func(testing.TB) T { return testkit.Must(v, err) }

func errOf[T any](v T, err error) error { return testkit.ErrOf(v, err) }

func writeFile[S string | []byte](t testing.TB, path string, content S) string {
	t.Helper()
	return testkit.WriteFile(t, path, content)
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	testkit.NoDiff(t, cmp.Diff(want, got))
}
