package kube_test

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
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

func TestUnauthorizedSaysWhenATokenExpired(t *testing.T) {
	t.Parallel()
	jwt := func(expiry time.Time) string {
		return "e30." + base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"exp":%d}`, expiry.Unix())) + ".c2ln"
	}
	config, p := kubetest.Config(t), newPlugin(t)
	config.Token = jwt(time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC))
	p.gives(kube.Object{"token": config.Token})
	for _, config := range []*kube.Config{config, p.config} {
		err := errOf(review(t.Context(), kubetest.Connect(t, config)))
		fails(t, err, kube.ErrUnauthorized, "the token expired at 2020-01-02T03:04:05Z")
	}
	for _, config.Token = range []string{jwt(time.Now().Add(time.Hour)), "opaque"} {
		err := errOf(review(t.Context(), kubetest.Connect(t, config)))
		fails(t, err, kube.ErrUnauthorized)
		lacks(t, fmt.Sprint(err), "expired")
	}
}

func TestUnauthorizedSaysWhenACertificateExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cert, key := controlplane.NewAuthority().Issue("someone")
		expiry := must(tls.X509KeyPair(cert, key))(t).Leaf.NotAfter
		c := faulty(t, func(*http.Request) (*http.Response, error) { return respond(401, "Unauthorized") }, func(c *kube.Config) {
			c.CertData, c.KeyData = cert, key
		})
		lacks(t, fmt.Sprint(errOf(c.ServerVersion(t.Context()))), "expired")
		pass(time.Until(expiry) + time.Second)
		fails(t, errOf(c.ServerVersion(t.Context())), kube.ErrUnauthorized, "the client certificate expired at "+expiry.Format(time.RFC3339))
	})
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

// project replaces the files in dir as the kubelet does, by swapping one symlink.
func project(t *testing.T, dir string, files map[string][]byte) {
	version := must(os.MkdirTemp(dir, "..version"))(t)
	for name, content := range files {
		writeFile(t, filepath.Join(version, name), content)
		if link := filepath.Join(dir, name); errOf(os.Lstat(link)) != nil {
			check(t, os.Symlink(filepath.Join("..data", name), link))
		}
	}
	check(t, os.Symlink(filepath.Base(version), filepath.Join(dir, "..new")))
	check(t, os.Rename(filepath.Join(dir, "..new"), filepath.Join(dir, "..data")))
}

// traffic runs a watch and a loop of writes. Its result waits for more of both, and
// fails the test if a request failed or a change was missed.
func traffic(t *testing.T, c *kube.Client) (flows func()) {
	maps, next := configMaps(c), 0
	w := startWatch(t, maps, kube.WatchOptions{ServerTimeout: time.Second})
	w.connected(1)
	testkit.Go(t, func(ctx context.Context) error {
		for n, ticks := 0, time.Tick(10*time.Millisecond); ctx.Err() == nil; n++ {
			<-ticks
			if _, err := maps.Apply(ctx, "m", newMap("a", "n", strconv.Itoa(n))); err != nil && ctx.Err() == nil {
				t.Errorf("write %d: %v", n, err)
			}
		}
		return nil
	})
	return func() {
		t.Helper()
		w.connected(w.count(kube.WatchConnected) + 1)
		for range len(w.events) + 5 {
			equal(t, testkit.Receive(t, w.events).Object.Data["n"], strconv.Itoa(next))
			next++
		}
		equal(t, len(w.problems.all()), 0)
	}
}

func TestTokenRotates(t *testing.T) {
	t.Parallel()
	config, dir := kubetest.Config(t), t.TempDir()
	admin := kubetest.Connect(t, config)
	rotate := func(account string) {
		token := testkit.Account(t, admin, account)
		kubetest.Grant(t, admin, account, admin.Namespace(), kubetest.Allow(kube.ConfigMaps, "*"))
		project(t, dir, map[string][]byte{"token": []byte(token + "\n")})
	}
	rotate("old")
	config.Token, config.TokenFile = "", filepath.Join(dir, "token")
	c := kubetest.Connect(t, config)
	flows := traffic(t, c)
	flows()
	rotate("new")
	flows()
	check(t, kube.For[kube.Object](admin, kube.ServiceAccounts).Delete(t.Context(), "old"))
	contains(t, whoAmI(t, c).GetString("username"), ":new")
	check(t, os.Remove(config.TokenFile)) // as in the middle of a careless rotation
	flows()
}

func TestCertificatesAndAuthoritiesRotate(t *testing.T) {
	t.Parallel()
	p, next, dir := testkit.OwnPlane(t), controlplane.NewAuthority(), t.TempDir()
	config := testkit.Config(t, p)
	rotate := func(signer *controlplane.Authority, user string, trusted ...[]byte) {
		cert, key := signer.Issue(user, "system:masters")
		project(t, dir, map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": slices.Concat(trusted...)})
	}
	rotate(p.CA, "first", p.CA.PEM)
	c := kubetest.Connect(t, &kube.Config{
		Server: p.URL, Namespace: config.Namespace, TLS: &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		CAFile: filepath.Join(dir, "ca.crt"), CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"),
	})
	flows := traffic(t, c)
	flows()
	rotate(p.CA, "second", p.CA.PEM, next.PEM)
	equal(t, whoAmI(t, c).GetString("username"), "second")
	flows()

	cert, key := next.Issue("server")
	writeFile(t, p.Path("ca.crt"), slices.Concat(p.CA.PEM, next.PEM))
	writeFile(t, p.Path("server.key"), key)
	writeFile(t, p.Path("server.crt"), cert)
	config.Token, config.CAData = "", next.PEM
	config.CertData, config.KeyData = next.Issue("probe")
	eventually(t, "the server to use the new authority", func() bool {
		probe := kubetest.Connect(t, config)
		defer probe.Close()
		return errOf(review(t.Context(), probe)) == nil
	})
	rotate(next, "third", next.PEM)
	equal(t, whoAmI(t, c).GetString("username"), "third")
	rotate(next, "half written", p.CA.PEM, next.PEM[:200])
	equal(t, whoAmI(t, c).GetString("username"), "third")
	flows()
}
