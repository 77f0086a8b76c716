package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var want = regexp.MustCompile(`^connected to Kubernetes v1\.\S+
applied quickstart-\w+ map\[greeting:hello]
listed 1 ConfigMap
  watch: ADDED map\[greeting:hello]
patching
  watch: MODIFIED map\[greeting:hello to:world]
deleting
  watch: DELETED map\[greeting:hello to:world]
$`)

func TestTypes(t *testing.T) {
	kubetest.CheckType[ConfigMap](t, kubetest.Client(t), kube.ConfigMaps)
}

func TestQuickstart(t *testing.T) {
	plane := testkit.Plane(t)
	for _, myCluster := range []bool{false, true} {
		if myCluster {
			t.Setenv("KUBECONFIG", plane.Kubeconfig)
		}
		var out strings.Builder
		if testkit.Check(t, run(t.Context(), myCluster, &out)); !want.MatchString(out.String()) {
			t.Errorf("with -my-cluster=%v it printed:\n%s\nwant a match for:\n%s", myCluster, &out, want)
		}
	}
}
