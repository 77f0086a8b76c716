package kubetest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

const (
	deploymentJSON = `{"metadata":{"name":"web","ownerReferences":[%s]},"spec":{"selector":{"matchLabels":{"app":"web"}},
		"template":{"metadata":{"labels":{"app":"web"}},"spec":{"containers":[{"name":"web","image":"web:1"}]}}}}`
	ownerCRD = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",
		"metadata":{"name":"owners.example.com"},"spec":{"group":"example.com","scope":"Namespaced",
		"names":{"kind":"Owner","plural":"owners"},
		"versions":[{"name":"v1","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object"}}}]}}`
)

var owners = kube.Kind{Group: "example.com", Version: "v1", Name: "Owner", Plural: "owners", Namespaced: true}

// The parts share one server, because each start costs seconds.
func TestOwnServer(t *testing.T) {
	t.Parallel()
	s := kubetest.Start(t, &kubetest.Options{Controllers: true, Flags: []string{"--runtime-config=autoscaling/v2=false"}})

	t.Run("flags", func(t *testing.T) {
		if _, err := objects(s.Client(t), kube.HorizontalPodAutoscalers).List(t.Context()); !errors.Is(err, kube.ErrNotServed) {
			t.Errorf("got error %v for a version that a flag turns off, want ErrNotServed", err)
		}
	})
	t.Run("a custom resource's Deployment gets a Pod and is collected", func(t *testing.T) {
		c, ctx := s.Client(t), t.Context()
		kubetest.Apply(t, c, folder(t, map[string]string{"crd.json": ownerCRD}))
		owner := testkit.Must(kube.NewOwnerReference(owners, create(t, c, owners, `{"metadata":{"name":"a"}}`).Meta()))(t)
		create(t, c, kube.Deployments, fmt.Sprintf(deploymentJSON, testkit.Must(json.Marshal(owner))(t)))
		pods := func() int { return len(testkit.Must(objects(c, kube.Pods).List(ctx))(t)) }
		testkit.Eventually(t, "a Pod", func() bool { return pods() == 1 })
		testkit.Check(t, objects(c, owners).Delete(ctx, "a"))
		testkit.Eventually(t, "the Pod to be collected", func() bool { return pods() == 0 })
	})
	t.Run("a namespace finishes deleting", func(t *testing.T) {
		c := s.Client(t)
		create(t, c, kube.PersistentVolumeClaims, // which the server gives a finalizer
			`{"metadata":{"name":"a"},"spec":{"accessModes":["ReadWriteOnce"],"resources":{"requests":{"storage":"1Gi"}}}}`)
		ctx, cancel := context.WithTimeout(t.Context(), testkit.WaitLimit)
		defer cancel()
		testkit.Check(t, objects(c, kube.Namespaces).Delete(ctx, c.Namespace()))
		testkit.Check(t, objects(c, kube.Namespaces).WaitGone(ctx, c.Namespace()))
	})
	t.Run("a restart keeps objects and controllers", func(t *testing.T) {
		config := s.Config(t)
		c := kubetest.Connect(t, config)
		create(t, c, kube.ConfigMaps, `{"metadata":{"name":"a"}}`)
		s.Kill()
		if conn, err := net.Dial("tcp", strings.TrimPrefix(config.Server, "https://")); err == nil {
			t.Error("the server still listens after Kill")
			_ = conn.Close()
		}
		s.Restart(t)
		testkit.Must(objects(c, kube.ConfigMaps).Get(t.Context(), "a"))(t)
		create(t, c, kube.Deployments, fmt.Sprintf(deploymentJSON, ""))
		testkit.Eventually(t, "a Pod", func() bool { return len(testkit.Must(objects(c, kube.Pods).List(t.Context()))(t)) == 1 })
	})
}

func TestStartSaysWhyItFailed(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("needs kube-apiserver, which -short leaves out")
	}
	wantFatal(t, "unknown flag: --no-such-flag", func(t testing.TB) {
		kubetest.Start(t, &kubetest.Options{Flags: []string{"--no-such-flag"}})
	})
}
