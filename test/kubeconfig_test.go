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
	"github.com/kube/kube/internal/testkit"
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

func TestKubeconfigListsMerge(t *testing.T) {
	dir := t.TempDir()
	first := writeFile(t, filepath.Join(dir, "a", "config"), "users: [{name: u, user: {tokenFile: token}}]")
	second := writeFile(t, filepath.Join(dir, "b", "config"), kubeconfigWith("server: 'https://b', certificate-authority: ca", "token: loses"))
	third := writeFile(t, filepath.Join(dir, "config"), "current-context: loses")
	t.Setenv("KUBECONFIG", strings.Join([]string{"", filepath.Join(dir, "missing"), first, second, third}, string(filepath.ListSeparator)))
	got := must(kube.LoadConfig())(t)
	equal(t, got.Server, "https://b")
	equal(t, got.Token, "")
	equal(t, got.TokenFile, filepath.Join(dir, "a", "token"))
	equal(t, got.CAFile, filepath.Join(dir, "b", "ca"))
}

func TestContexts(t *testing.T) {
	dir := t.TempDir()
	first := writeFile(t, filepath.Join(dir, "first"), "contexts: [{name: shop}, {name: broken}]")
	names, current, err := kube.Contexts(first)
	check(t, err)
	equal(t, names, []string{"broken", "shop"})
	equal(t, current, "")

	missing := filepath.Join(dir, "missing")
	t.Setenv("KUBECONFIG", strings.Join([]string{missing, first, "testdata/kubeconfig.yaml"}, string(filepath.ListSeparator)))
	names, current, err = kube.Contexts()
	check(t, err)
	equal(t, names, []string{"broken", "cloud", "shop"})
	equal(t, current, "shop")

	_, _, err = kube.Contexts(missing)
	fails(t, err, nil, "no kubeconfig", missing)
	_, _, err = kube.Contexts(writeFile(t, first, "contexts: ["))
	fails(t, err, nil, first, "line 1")
}

func TestWhereConfigIsSought(t *testing.T) {
	home := t.TempDir()
	path := filepath.Join(home, ".kube", "config")
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Setenv("HOMEPATH", "")
	t.Setenv("KUBECONFIG", "")
	fails(t, errOf(kube.Connect()), nil, path, "$KUBECONFIG", "$KUBERNETES_SERVICE_HOST")
	fails(t, errOf(kube.InClusterConfig()), nil, "$KUBERNETES_SERVICE_HOST")
	writeFile(t, path, kubeconfigWith("server: 'https://home'", ""))
	equal(t, must(kube.LoadConfig())(t).Server, "https://home")
	equal(t, must(kube.LoadKubeconfig("", ""))(t).Server, "https://home") // a CLI whose flags are not set
	equal(t, must(kube.LoadKubeconfig("", "", "testdata/kubeconfig.yaml"))(t).Namespace, "shop")
	fails(t, errOf(kube.LoadKubeconfig("", "", filepath.Join(home, "missing"))), nil, "no kubeconfig")
	t.Setenv("KUBECONFIG", filepath.Join(home, "missing")) // must not fall back to another cluster
	fails(t, errOf(kube.LoadConfig()), nil, filepath.Join(home, "missing"))
	fails(t, errOf(kube.NewClient(&kube.Config{})), nil, "no server")
}

func TestConnect(t *testing.T) {
	t.Setenv("KUBECONFIG", testkit.Plane(t).Kubeconfig)
	c := must(kube.Connect())(t)
	defer c.Close()
	equal(t, whoAmI(t, c).GetString("username"), "admin")
}
