package kube_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestTableMatchesDiscovery(t *testing.T) {
	c := testkit.Client(t)
	served := map[kube.Kind]bool{}
	for _, path := range []string{"/api", "/apis"} {
		req := must(http.NewRequestWithContext(t.Context(), "GET", path, nil))
		req.Header.Set("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
		resp := must(c.Do(req))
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

func TestResolve(t *testing.T) {
	p, ctx := testkit.Plane(t), t.Context()
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	c := testkit.Connect(t, config)
	widget, absent := widgets(t, c), kube.Kind{Group: "absent.example.com", Name: "Widget"}
	beta := widget
	beta.Version = "v1beta1"
	for want, candidates := range map[kube.Kind][]kube.Kind{
		widget:                        {absent, {Group: "example.com", Name: "Widget"}},
		beta:                          {{Group: "example.com", Version: "v2", Name: "Widget"}, {Group: "example.com", Version: "v1beta1", Plural: "widgets"}},
		kube.HorizontalPodAutoscalers: {{Group: "autoscaling", Name: "HorizontalPodAutoscaler"}},
		kube.Deployments:              {{Group: "apps", Name: "Scale"}, {Group: "apps", Name: "Deployment"}},
		kube.Endpoints:                {{Name: "Endpoints"}, kube.Pods},
		kube.Nodes:                    {{Name: "Node", Namespaced: true}},
	} {
		equal(t, must(c.Resolve(ctx, candidates...)), want)
	}
	fails(t, errOf(c.Resolve(ctx, absent)), kube.ErrNotServed, "absent.example.com")

	relay.Intercept(refuse(1, http.StatusForbidden, func(req *http.Request) bool { return strings.Contains(req.URL.Path, "example.com") }))
	fails(t, errOf(c.Resolve(ctx, widget, kube.Pods)), kube.ErrForbidden)
	relay.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	err := errOf(c.Resolve(ctx, widget, kube.Pods))
	fails(t, err, nil, "example.com")
	equal(t, errors.Is(err, kube.ErrNotServed), false)
}
