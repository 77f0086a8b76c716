package kube_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
)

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
		if want.Name = got.Name; got != want { // a path does not tell the Name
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
