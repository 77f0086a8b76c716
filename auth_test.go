package kube_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	cryptorand "crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
)

func review(ctx context.Context, c *kube.Client) (kube.Object, error) {
	return kube.For[kube.Object](c, kube.SelfSubjectReviews).Create(ctx, kube.Object{})
}

// whoAmI returns the user as the server sees it.
func whoAmI(t *testing.T, c *kube.Client) kube.Object {
	t.Helper()
	answer, err := review(t.Context(), c)
	check(t, err)
	return object(field(answer, "status", "userInfo"))
}

// project replaces the files in dir as the kubelet does, by swapping one symlink.
func project(t *testing.T, dir string, files map[string][]byte) {
	version := must(os.MkdirTemp(dir, "..version"))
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
	config, dir := testkit.Config(t, testkit.Plane(t)), t.TempDir()
	admin := testkit.Connect(t, config)
	rotate := func(account string) {
		token := testkit.Account(t, admin, account)
		testkit.Grant(t, admin, account, admin.Namespace(), testkit.Allow(kube.ConfigMaps, "*"))
		project(t, dir, map[string][]byte{"token": []byte(token + "\n")})
	}
	rotate("old")
	config.Token, config.TokenFile = "", filepath.Join(dir, "token")
	c := testkit.Connect(t, config)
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
	p, next, dir := testkit.OwnPlane(t), controlplane.NewAuthority(), t.TempDir()
	config := testkit.Config(t, p)
	rotate := func(signer *controlplane.Authority, user string, trusted ...[]byte) {
		cert, key := signer.Issue(user, "system:masters")
		project(t, dir, map[string][]byte{"tls.crt": cert, "tls.key": key, "ca.crt": slices.Concat(trusted...)})
	}
	rotate(p.CA, "first", p.CA.PEM)
	c := testkit.Connect(t, &kube.Config{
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
		probe := testkit.Connect(t, config)
		defer probe.Close()
		return errOf(review(t.Context(), probe)) == nil
	})
	rotate(next, "third", next.PEM)
	equal(t, whoAmI(t, c).GetString("username"), "third")
	rotate(next, "half written", p.CA.PEM, next.PEM[:200])
	equal(t, whoAmI(t, c).GetString("username"), "third")
	flows()
}

func TestUnauthorizedIsRetriedOnce(t *testing.T) {
	config, path := testkit.Config(t, testkit.Plane(t)), filepath.Join(t.TempDir(), "token")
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
	maps := configMaps(testkit.Connect(t, config))
	fails(t, errOf(maps.Create(t.Context(), newMap("a"))), kube.ErrUnauthorized)
	equal(t, sent.Swap(0), 2)
	replacement = good
	check(t, errOf(maps.Create(t.Context(), newMap("a"))))
	equal(t, sent.Load(), 2)
}

func TestImpersonation(t *testing.T) {
	config := testkit.Config(t, testkit.Plane(t))
	config.Impersonate = kube.Impersonation{User: "other", UID: "7", Groups: []string{"g"}, Extra: map[string][]string{"a.io/b c": {"d"}}}
	equal(t, field(whoAmI(t, testkit.Connect(t, config))), `{"extra":{"a.io/b c":["d"]},"groups":["g","system:authenticated"],"uid":"7","username":"other"}`)
	config.Impersonate.User = "a\r\nImpersonate-Group: system:masters"
	fails(t, errOf(kube.NewClient(config)), nil, "line break")
}

func TestTLSSettings(t *testing.T) {
	p := testkit.Plane(t)
	version := func(config kube.Config) error {
		config.Server, config.Token = p.URL, p.AdminToken
		return errOf(testkit.Connect(t, &config).ServerVersion(t.Context()))
	}
	fails(t, version(kube.Config{CAData: controlplane.NewAuthority().PEM}), nil, "unknown authority")
	fails(t, version(kube.Config{CAData: p.CA.PEM, TLS: &tls.Config{ServerName: "other.example.com"}}), nil, "other.example.com")
	check(t, version(kube.Config{CAData: slices.Concat(controlplane.NewAuthority().PEM, p.CA.PEM)}))
	check(t, version(kube.Config{TLS: &tls.Config{InsecureSkipVerify: true}}))
	check(t, version(kube.Config{CAData: controlplane.NewAuthority().PEM, TLS: &tls.Config{RootCAs: p.CA.Pool()}}))
	fails(t, errOf(kube.NewClient(&kube.Config{Server: p.URL, CAData: []byte("text")})), nil, "no PEM certificate")
	fails(t, errOf(kube.NewClient(&kube.Config{Server: p.URL, CAFile: "missing.crt"})), os.ErrNotExist, "missing.crt")
}

func TestKeyFormats(t *testing.T) {
	p, rsaKey := testkit.Plane(t), must(rsa.GenerateKey(cryptorand.Reader, 2048))
	ecKey := must(ecdsa.GenerateKey(elliptic.P256(), cryptorand.Reader))
	edKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	for _, tc := range []struct {
		public crypto.PublicKey
		block  pem.Block
	}{
		{rsaKey.Public(), pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(rsaKey)}},
		{ecKey.Public(), pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(ecKey))}},
		{edKey.Public(), pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(edKey))}},
	} {
		config := &kube.Config{Server: p.URL, CAData: p.CA.PEM, CertData: p.CA.Sign(tc.public, "user"), KeyData: pem.EncodeToMemory(&tc.block)}
		equal(t, whoAmI(t, testkit.Connect(t, config)).GetString("username"), "user")
	}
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
		c := testkit.Connect(t, &kube.Config{Server: server, CAData: ca.PEM, Username: "u", Password: "hunter22"})
		fails(t, errOf(c.ServerVersion(t.Context())), kube.ErrUnauthorized, want)
	}
}

// tunnel joins a proxy's client to the server.
func tunnel(client net.Conn, server string) {
	upstream := must(net.Dial("tcp", strings.TrimPrefix(server, "https://")))
	go func() {
		_, _ = io.Copy(upstream, client)
		_ = upstream.Close()
	}()
	_, _ = io.Copy(client, upstream)
	_ = client.Close()
}

func TestProxies(t *testing.T) {
	p := testkit.Plane(t)
	var targets journal[string]
	connect := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		targets.add(req.Host)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		tunnel(conn, p.URL)
	})
	plain, socks := httptest.NewServer(connect), must(net.Listen("tcp", "127.0.0.1:0"))
	defer plain.Close()
	defer func() { _ = socks.Close() }()
	go func() {
		conn, err := socks.Accept()
		if err != nil {
			return
		}
		greeting, request := make([]byte, 3), make([]byte, 5+len("cluster.invalid")+2)
		_, _ = io.ReadFull(conn, greeting)
		_, _ = conn.Write([]byte{5, 0})
		_, _ = io.ReadFull(conn, request)
		targets.add(string(request[5:len(request)-2]) + ":443")
		_, _ = conn.Write([]byte{5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
		tunnel(conn, p.URL)
	}()
	for _, proxy := range []string{plain.URL, serveTLS(t, p.CA, connect).URL, "socks5://" + socks.Addr().String()} {
		config := &kube.Config{Server: "https://cluster.invalid", ProxyURL: proxy, CAData: p.CA.PEM, Token: p.AdminToken, TLS: &tls.Config{ServerName: "127.0.0.1"}}
		equal(t, whoAmI(t, testkit.Connect(t, config)).GetString("username"), "admin")
	}
	equal(t, targets.all(), slices.Repeat([]string{"cluster.invalid:443"}, 3))
}
