package kube_test

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/kubetest"
)

func TestUnauthorizedIsRetriedOnce(t *testing.T) {
	t.Parallel()
	config, path := kubetest.Config(t), filepath.Join(t.TempDir(), "token")
	good, replacement := config.Token, "stale-too"
	var sent atomic.Int32
	config.Token, config.TokenFile = "", writeFile(t, path, "stale-token")
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			sent.Add(1)
			writeFile(t, path, replacement)
			return next.RoundTrip(req)
		})
	}
	maps := configMaps(kubetest.Connect(t, config))
	fails(t, errOf(maps.Create(t.Context(), newMap("a"))), kube.ErrUnauthorized)
	equal(t, sent.Swap(0), 2)
	replacement = good
	check(t, errOf(maps.Create(t.Context(), newMap("a"))))
	equal(t, sent.Load(), 2)
}

// The server has no basic authentication, but a proxy before it may.
func TestPasswordsGoOnlyOverTLS(t *testing.T) {
	echo := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		user, password, _ := req.BasicAuth()
		http.Error(w, "user="+user+" password="+password+" length="+strconv.Itoa(len(password)), http.StatusUnauthorized)
	})
	ca, plain := controlplane.NewAuthority(), httptest.NewServer(echo)
	defer plain.Close()
	for server, want := range map[string]string{serveTLS(t, ca, echo).URL: "user=u password=[redacted] length=8", plain.URL: "length=0 (the credentials were not sent"} {
		c := kubetest.Connect(t, &kube.Config{Server: server, CAData: ca.PEM, Username: "u", Password: "hunter22"})
		fails(t, errOf(c.ServerVersion(t.Context())), kube.ErrUnauthorized, want)
	}
}
