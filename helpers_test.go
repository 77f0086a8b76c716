package kube_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// The helpers that the root and test/ share are in testkit. These are their short names.
type (
	configMap    = testkit.ConfigMap
	roundTripper = testkit.RoundTripper
)

const (
	deploymentJSON = testkit.DeploymentJSON
	podJSON        = testkit.PodJSON
)

var (
	answer       = testkit.Respond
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
