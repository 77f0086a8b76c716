package kube_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestResolve(t *testing.T) {
	t.Parallel()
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
		equal(t, must(c.Resolve(ctx, candidates...))(t), want)
	}
	fails(t, errOf(c.Resolve(ctx, absent)), kube.ErrNotServed, "absent.example.com")

	relay.Intercept(refuse(1, http.StatusForbidden, func(req *http.Request) bool { return strings.Contains(req.URL.Path, "example.com") }))
	fails(t, errOf(c.Resolve(ctx, widget, kube.Pods)), kube.ErrForbidden)
	relay.Intercept(func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) })
	err := errOf(c.Resolve(ctx, widget, kube.Pods))
	fails(t, err, nil, "example.com")
	equal(t, errors.Is(err, kube.ErrNotServed), false)
}
