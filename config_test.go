package kube_test

import (
	"net"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestInCluster(t *testing.T) {
	p, admin, dir := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	host, port, _ := net.SplitHostPort(must(url.Parse(p.URL))(t).Host)
	t.Setenv("POD_NAMESPACE", "")
	t.Setenv("KUBERNETES_SERVICE_HOST", host)
	t.Setenv("KUBERNETES_SERVICE_PORT", port)
	fails(t, errOf(kube.PodConfig(dir)), os.ErrNotExist, "no service account")
	writeFile(t, filepath.Join(dir, "token"), testkit.Account(t, admin, "app"))
	writeFile(t, filepath.Join(dir, "ca.crt"), p.CA.PEM)
	writeFile(t, filepath.Join(dir, "namespace"), admin.Namespace()+"\n")
	c := kubetest.Connect(t, must(kube.PodConfig(dir))(t))
	equal(t, whoAmI(t, c).GetString("username"), "system:serviceaccount:"+c.Namespace()+":app")
	t.Setenv("KUBERNETES_SERVICE_HOST", "fd00::1")
	equal(t, must(kube.PodConfig(dir))(t).Server, "https://[fd00::1]:"+port)
}
