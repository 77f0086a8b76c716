package kube_test

import (
	"net/http"
	"testing"

	"github.com/kube/kube"
)

func TestScaleWithASelectorThatIsAMap(t *testing.T) {
	for status, want := range map[string]string{
		`"selector":{"tier":"1","app":"web"}`:                         "app=web,tier=1",
		`"selector":{"app":"web"},"targetSelector":"app=web,!canary"`: "app=web,!canary",
		`"selector":null`: "",
	} {
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			return answer(200, `{"spec":{"replicas":3},"status":{"replicas":2,`+status+`}}`)
		})
		equal(t, must(kube.For[kube.Object](c, kube.Deployments).GetScale(t.Context(), "web"))(t), kube.Scale{Desired: 3, Current: 2, Selector: want})
	}
}
