package kube_test

import (
	"crypto/tls"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/kube/kube"
)

func TestKubeconfigFixtures(t *testing.T) {
	dir := must(filepath.Abs("testdata"))(t)
	want := map[string]*kube.Config{
		"": {
			Server: "https://shop.example.com:6443/k8s", Namespace: "shop", CAFile: filepath.Join(dir, "pki", "ca.crt"),
			ProxyURL: "socks5://proxy.example.com:1080", DisableCompression: true, TokenFile: filepath.Join(dir, "token"),
			Impersonate: kube.Impersonation{User: "auditor", UID: "42", Groups: []string{"a", "b"}, Extra: map[string][]string{"scope": {"view"}}},
		},
		"cloud": {
			Server: "https://cloud.example.com", Namespace: "default", CAData: []byte("not really a certificate"),
			TLS: &tls.Config{ServerName: "kubernetes"},
			Exec: &kube.ExecPlugin{
				APIVersion: "client.authentication.k8s.io/v1beta1", Command: filepath.Join(dir, "bin", "login"), InteractiveMode: "IfAvailable",
				Args: []string{"token", "--cluster=a b"}, Env: []string{"PROFILE=007"}, InstallHint: "Install it first.\n", ProvideClusterInfo: true,
			},
		},
	}
	for _, file := range []string{"kubeconfig.yaml", "kubeconfig.json"} {
		for context, want := range want {
			got := must(kube.LoadKubeconfig(context, filepath.Join("testdata", file)))(t)
			if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(kube.Config{}, kube.ExecPlugin{}, tls.Config{})); diff != "" {
				t.Errorf("%s, context %q: -want +got:\n%s", file, context, diff)
			}
		}
	}
	fails(t, errOf(kube.LoadKubeconfig("typo", "testdata/kubeconfig.yaml")), nil, "kubeconfig.yaml", `no context "typo"`, `["cloud" "shop"]`)
}

func TestNamelessContextIsCurrentIfNoneIsSet(t *testing.T) {
	text := "contexts: [{context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'https://h'}}]"
	equal(t, must(kube.ParseKubeconfig("", []byte(text)))(t).Server, "https://h")
}

func TestKubeconfigRefusals(t *testing.T) {
	const server = "server: 'https://h'"
	for text, want := range map[string]string{
		"a: b\n c: hunter22":                                                                      "line 2",
		"- hunter22":                                                                              "line 1: the file must be a mapping",
		"kind: Secret\napiVersion: v1":                                                            "not a v1 Config",
		"contexts: [{name: a}, {name: b}]":                                                        `no current-context is set; the contexts are ["a" "b"]`,
		"contexts:\n- name: a\n- name: a":                                                         `line 3: context "a" is already defined on line 2`,
		kubeconfigWith("Server: 'https://h'", ""):                                                 "line 3): no server",
		kubeconfigWith("server: 'ftp://u:hunter22@h'", ""):                                        "not a URL",
		kubeconfigWith(server+", proxy-url: 'x://u:hunter22@p'", ""):                              "proxy",
		kubeconfigWith(server+", insecure-skip-tls-verify: 'true'", ""):                           "line 3: insecure-skip-tls-verify must be a boolean",
		kubeconfigWith(server+", insecure-skip-tls-verify: on, certificate-authority: a", ""):     "exclude each other",
		kubeconfigWith(server, "token: 12345678"):                                                 "line 4: token must be a string, not a number",
		kubeconfigWith(server, "client-key-data: hunter22!"):                                      "line 4: client-key-data: illegal base64",
		kubeconfigWith(server, "client-certificate: a"):                                           "has no key",
		kubeconfigWith(server, "token: hunter22, username: a"):                                    "exclude each other",
		kubeconfigWith(server, "as-groups: [a]"):                                                  "needs a user",
		kubeconfigWith(server, "auth-provider: {name: gcp}"):                                      "gke-gcloud-auth-plugin",
		kubeconfigWith(server, "auth-provider: {name: azure}"):                                    "kubelogin",
		kubeconfigWith(server, "exec: {command: a, apiVersion: v1alpha1}"):                        "apiVersion",
		kubeconfigWith(server, "exec: {command: a, apiVersion: client.authentication.k8s.io/v1}"): "interactiveMode",
	} {
		path := writeFile(t, filepath.Join(t.TempDir(), "config"), text)
		_, err := kube.LoadKubeconfig("", path)
		fails(t, err, nil, path, want)
		lacks(t, strings.ReplaceAll(fmt.Sprint(err), path, ""), "hunter22", "12345678")
	}
}

func manyContexts(n int) string {
	text := &strings.Builder{}
	text.WriteString("current-context: n0\n")
	for _, section := range [][2]string{
		{"clusters", "cluster:\n    server: https://n#.example.com\n    certificate-authority-data: " + strings.Repeat("QUJD", 350)},
		{"contexts", "context:\n    cluster: n#\n    user: n#"},
		{"users", "user:\n    token: " + strings.Repeat("t", 800)},
	} {
		text.WriteString(section[0] + ":\n")
		for i := range n {
			text.WriteString(strings.ReplaceAll("- name: n#\n  "+section[1]+"\n", "#", strconv.Itoa(i)))
		}
	}
	return text.String()
}

func BenchmarkKubeconfig(b *testing.B) {
	for _, n := range []int{500, 5000} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			data := []byte(manyContexts(n))
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			for b.Loop() {
				must(kube.ParseKubeconfig("", data))(b)
			}
		})
	}
}
