package kube_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestErrorsFromTheServer(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.Plane(t), t.Context()
	config := testkit.Config(t, p)
	c := kubetest.Connect(t, config)
	var status *kube.StatusError
	if err := errOf(configMaps(c).Create(ctx, newMap("Not Valid"))); !errors.As(err, &status) || !errors.Is(err, kube.ErrInvalid) {
		t.Fatalf("got %v, want ErrInvalid", err)
	}
	equal(t, status.Causes[0].Field, "metadata.name")
	fails(t, errOf(configMaps(c).InNamespace("nowhere").Create(ctx, newMap("a"))), kube.ErrNotFound, `namespaces "nowhere"`)
	fails(t, errOf(configMaps(c).Create(ctx, newMap("a", "k", strings.Repeat("x", 4<<20)))), nil, "413")
	check(t, kube.For[kube.Object](c, kube.Namespaces).Delete(ctx, c.Namespace()))
	eventually(t, "a refusal in a terminating namespace", func() bool {
		err := errOf(configMaps(c).Create(ctx, newMap("a"), kube.DryRun()))
		return errors.Is(err, kube.ErrForbidden) && errors.As(err, &status) && status.Causes[0].Reason == "NamespaceTerminating"
	})
	for token, want := range map[string]error{"wrong-token": kube.ErrUnauthorized, p.NobodyToken: kube.ErrForbidden, "": kube.ErrForbidden} {
		config.Token = token
		fails(t, errOf(configMaps(kubetest.Connect(t, config)).List(ctx)), want)
	}
	config.CAData = controlplane.NewAuthority().PEM
	sent := spy(config)
	fails(t, errOf(configMaps(kubetest.Connect(t, config)).List(ctx)), nil, "unknown authority")
	equal(t, len(sent.all()), 1)
}

func TestErrorsAreBounded(t *testing.T) {
	long, ctx := strings.Repeat("é", 1<<20), t.Context()
	maps := configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
		if req.Method == http.MethodGet {
			return answer(200, `{"metadata":{"name":"a","creationTimestamp":"`+long+`"}}`)
		}
		return answer(422, statusJSON(422, "Invalid", "the start"+long+"the end", ""))
	}))
	refused := maps.Delete(ctx, "a")
	fails(t, refused, kube.ErrInvalid, "the start", "the end")
	for _, err := range []error{refused, maps.Delete(ctx, long+"/"), errOf(maps.Get(ctx, "a")), errOf(maps.WithLabel(long, "").List(ctx)), errOf(kube.ParsePath(long))} {
		inRange(t, "the length of an error", len(fmt.Sprint(err)), 1900, 2000)
	}
}
