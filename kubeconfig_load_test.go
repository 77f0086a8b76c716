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
	equal(t, []string{got.Server, got.Token, got.TokenFile, got.CAFile}, []string{"https://b", "", filepath.Join(dir, "a", "token"), filepath.Join(dir, "b", "ca")})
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
