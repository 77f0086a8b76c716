package kube_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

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
	t.Setenv("KUBECONFIG", "")
	fails(t, errOf(kube.Connect()), nil, path, "$KUBECONFIG", "$KUBERNETES_SERVICE_HOST")
	fails(t, errOf(kube.InClusterConfig()), nil, "$KUBERNETES_SERVICE_HOST")
	writeFile(t, path, kubeconfigWith("server: 'https://home'", ""))
	equal(t, must(kube.LoadConfig())(t).Server, "https://home")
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
