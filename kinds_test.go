package kube_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestTableMatchesDiscovery(t *testing.T) {
	c := kubetest.Client(t)
	served := map[kube.Kind]bool{}
	for _, path := range []string{"/api", "/apis"} {
		req := must(http.NewRequestWithContext(t.Context(), "GET", path, nil))(t)
		req.Header.Set("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,"+
			"application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList")
		resp := must(c.Do(req))(t)
		var groups struct {
			Items []struct {
				Metadata kube.ObjectMeta
				Versions []struct {
					Version   string
					Resources []struct {
						Resource, Scope string
						ResponseKind    struct{ Kind string }
					}
				}
			}
		}
		check(t, errors.Join(json.NewDecoder(resp.Body).Decode(&groups), resp.Body.Close()))
		for _, g := range groups.Items {
			for _, v := range g.Versions {
				for _, r := range v.Resources {
					if !strings.HasSuffix(g.Metadata.Name, "example.com") && !strings.Contains(v.Version, "beta") {
						served[kube.Kind{Group: g.Metadata.Name, Version: v.Version, Name: r.ResponseKind.Kind, Plural: r.Resource, Namespaced: r.Scope == "Namespaced"}] = true
					}
				}
			}
		}
	}
	table := map[kube.Kind]bool{}
	for _, kind := range kube.BuiltinKinds {
		found, _ := kube.LookupKind(kind.APIVersion(), kind.Name)
		table[found] = true
	}
	for kind := range served {
		if !table[kind] {
			t.Errorf("the server serves %#v, which the table lacks", kind)
		}
	}
	t.Run("all of the table is served", func(t *testing.T) {
		testkit.NeedKubernetes(t, c, 34, "the kinds that were added up to then")
		for _, later := range []kube.Kind{
			kube.MutatingAdmissionPolicies, kube.MutatingAdmissionPolicyBindings, kube.ClusterTrustBundles,
			kube.PodCertificateRequests, kube.DeviceTaintRules, kube.StorageVersionMigrations,
		} {
			served[later] = true // the tests in compare check these against k8s.io/api
		}
		equal(t, table, served)
	})
}

func TestLookupKind(t *testing.T) {
	for apiVersion, want := range map[string]kube.Kind{"v1": kube.CoreEvents, "events.k8s.io/v1": kube.Events, "apps/v1": {}} {
		if got, ok := kube.LookupKind(apiVersion, "Event"); got != want || ok != (want != kube.Kind{}) {
			t.Errorf("Event in %s: got %v, %v; want %v", apiVersion, got, ok, want)
		}
	}
}

func TestEveryKindIsInTheTableOfFields(t *testing.T) {
	for _, kind := range kube.BuiltinKinds {
		if kind.Name = ""; !kube.InFieldTable(kind) {
			t.Errorf("the table of fields lacks %s; run go generate", kind)
		}
	}
	for _, kind := range []kube.Kind{{Group: "aaa", Version: "v1", Name: "Pod"}, {Group: "zzz", Version: "v1"}, {Version: "v2", Plural: "pods"}, {}} {
		if kube.InFieldTable(kind) {
			t.Errorf("the table of fields has %s, want only the built-in kinds", kind)
		}
	}
}
