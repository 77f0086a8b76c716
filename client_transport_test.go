package kube_test

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestTransportReusesOneConnection(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		proto, alpn string
		gzip        bool
	}{{"HTTP/2.0", "h2", true}, {"HTTP/1.1", "http/1.1", true}, {"HTTP/1.1", "http/1.1", false}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			config, ctx := kubetest.Config(t), t.Context()
			var dials atomic.Int32
			var last *http.Response
			config.TLS, config.DisableCompression, config.UserAgent = &tls.Config{NextProtos: []string{tc.alpn}}, !tc.gzip, "shop/1.0"
			config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (resp *http.Response, err error) {
					last, err = next.RoundTrip(req)
					return last, err
				})
			}
			maps := configMaps(kubetest.Connect(t, config))
			must(maps.Create(ctx, newMap("big", "a", strings.Repeat("x", 300<<10))))(t)
			for range 5 {
				fails(t, errOf(maps.Get(ctx, "missing")), kube.ErrNotFound)
				check(t, maps.Delete(ctx, "missing"))
				equal(t, len(must(maps.List(ctx))(t)[0].Data["a"]), 300<<10)
			}
			equal(t, dials.Load(), 1)
			equal(t, last.Proto, tc.proto)
			equal(t, last.Uncompressed, tc.gzip)
			contains(t, fmt.Sprint(must(kube.As[kube.Object](maps).Get(ctx, "big"))(t)["metadata"]), "manager:shop ")
		})
	}
}

func TestTLSSettings(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	version := func(config kube.Config) error {
		config.Server, config.Token = p.URL, p.AdminToken
		return errOf(kubetest.Connect(t, &config).ServerVersion(t.Context()))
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
	t.Parallel()
	p, rsaKey := testkit.Plane(t), must(rsa.GenerateKey(rand.Reader, 2048))(t)
	ecKey := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	edKey := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	for _, tc := range []struct {
		public crypto.PublicKey
		block  pem.Block
	}{
		{rsaKey.Public(), pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(rsaKey)}},
		{ecKey.Public(), pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(ecKey))(t)}},
		{edKey.Public(), pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(edKey))(t)}},
	} {
		config := &kube.Config{Server: p.URL, CAData: p.CA.PEM, CertData: p.CA.Sign(tc.public, "user"), KeyData: pem.EncodeToMemory(&tc.block)}
		equal(t, whoAmI(t, kubetest.Connect(t, config)).GetString("username"), "user")
	}
}

// tunnel joins a proxy's client to the server.
func tunnel(t *testing.T, client net.Conn, server string) {
	upstream := must(net.Dial("tcp", strings.TrimPrefix(server, "https://")))(t)
	go func() {
		_, _ = io.Copy(upstream, client)
		_ = upstream.Close()
	}()
	_, _ = io.Copy(client, upstream)
	_ = client.Close()
}

func TestProxies(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	var targets journal[string]
	connect := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		targets.add(req.Host)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		tunnel(t, conn, p.URL)
	})
	plain, socks := httptest.NewServer(connect), must(net.Listen("tcp", "127.0.0.1:0"))(t)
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
		tunnel(t, conn, p.URL)
	}()
	for _, proxy := range []string{plain.URL, serveTLS(t, p.CA, connect).URL, "socks5://" + socks.Addr().String()} {
		config := &kube.Config{Server: "https://cluster.invalid", ProxyURL: proxy, CAData: p.CA.PEM, Token: p.AdminToken, TLS: &tls.Config{ServerName: "127.0.0.1"}}
		equal(t, whoAmI(t, kubetest.Connect(t, config)).GetString("username"), "admin")
	}
	equal(t, targets.all(), slices.Repeat([]string{"cluster.invalid:443"}, 3))
}

// This takes the 45 s of an unanswered ping, which is well before the IdleTimeout.
func TestPingsFindADeadConnection(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	w := startWatch(t, configMaps(through), kube.WatchOptions{})
	w.connected(1)
	relay.Stall()
	must(configMaps(direct).Create(t.Context(), newMap("a")))(t)
	w.expect("ADDED a")
	w.connected(2)
}
