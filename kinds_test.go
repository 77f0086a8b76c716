package kube_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestTableMatchesDiscovery(t *testing.T) {
	c := testkit.Client(t)
	served := map[kube.Kind]bool{}
	for _, path := range []string{"/api", "/apis"} {
		req := must(http.NewRequestWithContext(t.Context(), "GET", path, nil))(t)
		req.Header.Set("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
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
					if g.Metadata.Name != "example.com" {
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
	equal(t, table, served)
}

func TestLookupKind(t *testing.T) {
	for apiVersion, want := range map[string]kube.Kind{"v1": kube.CoreEvents, "events.k8s.io/v1": kube.Events, "apps/v1": {}} {
		got, ok := kube.LookupKind(apiVersion, "Event")
		equal(t, got, want)
		equal(t, ok, want != kube.Kind{})
	}
}
