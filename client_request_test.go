package kube_test

import (
	"net/http"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestWarningsAreLogged(t *testing.T) {
	t.Parallel()
	config, logs := kubetest.Config(t), &logbook{}
	config.Logger = logs.logger()
	must(kube.For[kube.Object](kubetest.Connect(t, config), kube.ConfigMaps).Create(t.Context(), object(t, `{"metadata":{"name":"a"},"bogus":1}`)))(t)
	contains(t, logs.String(), `level=WARN`, `unknown field \"bogus\"`, "status=201")
	lacks(t, logs.String(), config.Token)
}

func TestLoginPageIsNoSuccess(t *testing.T) {
	pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) { return answer(200, "\n<html>Log in") }), kube.Pods)
	for _, err := range []error{pods.Delete(t.Context(), "a"), pods.Evict(t.Context(), "a"), pods.WithName("a").DeleteAll(t.Context())} {
		fails(t, err, nil, "not JSON")
	}
}

func TestFailureWithStatus200IsNoSuccess(t *testing.T) {
	maps := configMaps(faulty(t, func(*http.Request) (*http.Response, error) {
		return answer(200, `{"kind":"Status","status":"Failure","reason":"Forbidden","message":"not today","code":403}`)
	}))
	fails(t, maps.Delete(t.Context(), "a"), kube.ErrForbidden, "not today")
	fails(t, errOf(maps.Create(t.Context(), newMap("a"))), kube.ErrForbidden, "not today")
}
