package kube_test

import (
	"testing"

	"github.com/kube/kube"
)

var paths = map[string]kube.Ref{
	"/api/v1/pods":                                                  {Kind: kube.Pods},
	"/api/v1/namespaces/n/pods":                                     {Kind: kube.Pods, Namespace: "n"},
	"/api/v1/namespaces/n/pods/p/log":                               {Kind: kube.Pods, Namespace: "n", Name: "p", Subresource: "log"},
	"/api/v1/namespaces":                                            {Kind: kube.Namespaces},
	"/api/v1/namespaces/pods":                                       {Kind: kube.Namespaces, Name: "pods"},
	"/api/v1/namespaces/n/finalize":                                 {Kind: kube.Namespaces, Name: "n", Subresource: "finalize"},
	"/api/v1/nodes/a/status":                                        {Kind: kube.Nodes, Name: "a", Subresource: "status"},
	"/apis/events.k8s.io/v1/events":                                 {Kind: kube.Events},
	"/apis/x.io/v2/namespaces/n/things/api":                         {Kind: kube.Kind{Group: "x.io", Version: "v2", Plural: "things", Namespaced: true}, Namespace: "n", Name: "api"},
	"/apis/rbac.authorization.k8s.io/v1/clusterroles/a:b%20c%3F%23": {Kind: kube.ClusterRoles, Name: "a:b c?#"},
}

func TestPaths(t *testing.T) {
	for path, ref := range paths {
		equal(t, must(ref.Path())(t), path)
		equal(t, must(kube.ParsePath(path+"?a=b"))(t), ref)
	}
	for _, path := range []string{
		"", "/", "api/v1/pods", "/api/v1", "/apis/apps/v1", "/healthz/a/b", "/api/v1/pods/", "/api/v1/pods/p", "/api/v1/namespaces//pods",
		"/api/v1/namespaces/n/nodes", "/api/v1/nodes/..", "/api/v1/nodes/a%2Fb", "/api/v1/nodes/%zz", "/api/v1/nodes/a/proxy/more",
	} {
		fails(t, errOf(kube.ParsePath(path)), nil, "path")
	}
	for _, ref := range []kube.Ref{{}, {Kind: kube.Pods, Name: "p"}, {Kind: kube.Nodes, Namespace: "n"}, {Kind: kube.Nodes, Name: ".."}, {Kind: kube.Nodes, Subresource: "status"}} {
		fails(t, errOf(ref.Path()), nil)
	}
}

func FuzzParsePath(f *testing.F) {
	for path := range paths {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		if ref, err := kube.ParsePath(path); err == nil {
			equal(t, must(kube.ParsePath(must(ref.Path())(t)))(t), ref)
		}
	})
}
