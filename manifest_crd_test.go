package kube_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestApplyManifestWaitsForEveryVersionOfACRD(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	group := c.Namespace() + ".example.com"
	for _, versions := range [][]string{{"v1"}, {"v1", "v2"}} {
		newest := kube.Kind{Group: group, Version: versions[len(versions)-1], Name: "Gizmo"}
		must(c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD(group, "gizmos", "kind: Gizmo", versions...))))(t)
		equal(t, must(c.Resolve(t.Context(), newest))(t).Plural, "gizmos")
	}
	_, err := c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD(group, "rivals", "kind: Gizmo", "v1")))
	fails(t, err, nil, `CustomResourceDefinition "rivals.`+group, "does not accept the CRD's names", "already in use")
	_, err = c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD(group, "others", "kind: Other, shortNames: [gizmo]", "v1")))
	fails(t, err, nil, `"gizmo" is already in use`)
}

// A real server establishes a CRD at once, unless its controllers are stuck.
func TestApplyManifestGivesUpOnACRDThatIsNeverServed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faulty(t, func(req *http.Request) (*http.Response, error) {
			if isRead(req) && strings.Contains(req.URL.Path, "gizmos") { // a missing permission must not end the wait
				return answer(403, "")
			}
			if !strings.HasSuffix(req.URL.Path, "/apis") {
				return answer(200, `{}`)
			}
			return answer(200, `{"items":[{"metadata":{"name":"apiextensions.k8s.io"},"versions":[{"version":"v1","resources":[
				{"resource":"customresourcedefinitions","responseKind":{"kind":"CustomResourceDefinition"}}]}]}]}`)
		})
		start := time.Now()
		_, err := c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD("example.com", "gizmos", "kind: Gizmo", "v1")))
		fails(t, err, kube.ErrTimeout, "gizmos.example.com", "does not serve it", "Timeouts.Update")
		equal(t, time.Since(start), 2*time.Minute)
	})
}

// The condition stays until the server's controller has looked at the corrected CRD.
func TestApplyManifestIgnoresAConflictOverANameThatTheCRDGaveUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		c := faulty(t, func(req *http.Request) (*http.Response, error) {
			groups := `{"metadata":{"name":"apiextensions.k8s.io"},"versions":[{"version":"v1","resources":[
				{"resource":"customresourcedefinitions","responseKind":{"kind":"CustomResourceDefinition"}}]}]}`
			if time.Since(start) > time.Second {
				groups += `,{"metadata":{"name":"example.com"},"versions":[{"version":"v1","resources":[
					{"resource":"gizmos","responseKind":{"kind":"Gizmo"}}]}]}`
			}
			if !strings.Contains(req.URL.Path, "gizmos") {
				return answer(200, `{"items":[`+groups+`]}`)
			}
			return answer(200, `{"spec":{"names":{"kind":"Gizmo","plural":"gizmos"}},"status":{"conditions":[
				{"type":"NamesAccepted","status":"False","message":"\"gz\" is already in use"}]}}`)
		})
		must(c.ApplyManifest(t.Context(), "test", parsed(t, rivalCRD("example.com", "gizmos", "kind: Gizmo", "v1"))))(t)
	})
}
