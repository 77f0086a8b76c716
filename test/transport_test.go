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
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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

// countDials counts the connections of clients made from config. The first few
// are closed at once, which fails their TLS handshake.
func countDials(config *kube.Config, broken int32) *atomic.Int32 {
	dials := &atomic.Int32{}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if dials.Add(1) <= broken && err == nil {
			_ = conn.Close()
		}
		return conn, err
	}
	return dials
}

func TestBurstSharesConnections(t *testing.T) {
	config := kubetest.Config(t)
	dials := countDials(config, 0)
	namespaces := kube.For[struct{}](kubetest.Connect(t, config), kube.Namespaces)
	var calls sync.WaitGroup
	for range 1000 {
		calls.Go(func() { check(t, errOf(namespaces.Get(t.Context(), "default"))) })
	}
	calls.Wait()
	t.Logf("1,000 Gets dialled %d connections", dials.Load())
	inRange(t, "connections", dials.Load(), 1, 25)
}

func TestWatchesAreNotCapped(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		config := kubetest.Config(t)
		if !http2 {
			config.TLS = &tls.Config{NextProtos: []string{"http/1.1"}}
		}
		maps := configMaps(kubetest.Connect(t, config))
		var connected atomic.Int32
		opts := &kube.WatchOptions{OnReport: func(r kube.WatchReport) {
			if r.Type == kube.WatchConnected {
				connected.Add(1)
			}
		}}
		for range 150 {
			testkit.Go(t, kube.NewCache(maps, opts).Run)
		}
		eventually(t, "150 watches", func() bool { return connected.Load() >= 150 })
		check(t, errOf(maps.Create(t.Context(), newMap("a"))))
	})
}

func TestSlowDialHoldsUpOthersForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials journal[time.Duration]
		start := time.Now()
		c := kubetest.Connect(t, &kube.Config{Server: "https://127.0.0.1:1", Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			dials.add(time.Since(start))
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() { fails(t, errOf(c.ServerVersion(t.Context())), kube.ErrTimeout) })
		}
		calls.Wait()
		equal(t, dials.all(), []time.Duration{0, time.Second, 2 * time.Second})
	})
}

func TestWriteIsRetriedAfterAFailedHandshake(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	dials := countDials(config, 2)
	check(t, errOf(configMaps(kubetest.Connect(t, config)).Create(t.Context(), newMap("a"))))
	equal(t, dials.Load(), 3)
}

// A closingConn reports that net/http has closed it.
type closingConn struct {
	net.Conn
	closed func()
}

func (c closingConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}

// A server that sheds connections causes this now and then: the connection ends
// after net/http has picked it for a request, but before anything is written.
func TestWriteIsRetriedIfItsConnectionEndsFirst(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(context.Context, *testing.T, *kube.Client){
		"Create": func(ctx context.Context, t *testing.T, c *kube.Client) {
			check(t, errOf(configMaps(c).Create(ctx, configMap{Metadata: kube.ObjectMeta{GenerateName: "once-"}})))
			equal(t, len(must(configMaps(c).List(ctx))(t)), 2)
		},
		"Do without a body": func(ctx context.Context, t *testing.T, c *kube.Client) {
			resp := must(c.Do(must(http.NewRequestWithContext(ctx, "DELETE", "/api/v1/namespaces/"+c.Namespace()+"/configmaps/a", nil))(t)))(t)
			check(t, resp.Body.Close())
			equal(t, resp.StatusCode, http.StatusOK)
		},
	} {
		t.Run(name, func(t *testing.T) {
			config, closed := kubetest.Config(t), make(chan struct{})
			onClose := sync.OnceFunc(func() { close(closed) })
			config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, address)
				return closingConn{conn, onClose}, err
			}
			c := kubetest.Connect(t, config)
			check(t, errOf(configMaps(c).Create(t.Context(), newMap("a"))))
			var first sync.Once
			write(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
				first.Do(func() {
					check(t, info.Conn.SetReadDeadline(time.Unix(1, 0)))
					<-closed
				})
			}}), t, c)
		})
	}
}

// resettingGateway reads whole HTTP/2 requests, and answers each with the frame that
// reply gives for its stream. It returns the number of requests.
func resettingGateway(t *testing.T, ca *controlplane.Authority, reply func(stream []byte) []byte) (*kube.Config, *atomic.Int32) {
	const data, headers, settings, goAway, endStream = 0, 1, 4, 7, 1
	requests := &atomic.Int32{}
	s := httptest.NewUnstartedServer(nil)
	s.TLS = ca.ServerTLS()
	s.TLS.NextProtos = []string{"h2"}
	s.Config.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		_, _ = io.CopyN(io.Discard, conn, int64(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")))
		_, _ = conn.Write([]byte{0, 0, 0, settings, 0, 0, 0, 0, 0})
		for frame := make([]byte, 9); requests.Load() < 20 && errOf(io.ReadFull(conn, frame)) == nil; {
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(frame)>>8))
			if (frame[3] == data || frame[3] == headers) && frame[4]&endStream != 0 {
				requests.Add(1)
				response := reply(frame[5:])
				_, _ = conn.Write(response)
				if response[3] == goAway {
					return
				}
			}
		}
	}}
	s.StartTLS()
	t.Cleanup(s.Close)
	return &kube.Config{Server: s.URL, CAData: ca.PEM}, requests
}

const protocolError, refusedStream = 1, 7 // HTTP/2 error codes

func resetWith(code byte) func(stream []byte) []byte {
	const resetStream = 3
	return func(stream []byte) []byte {
		return slices.Concat([]byte{0, 0, 4, resetStream, 0}, stream, []byte{0, 0, 0, code})
	}
}

func TestWriteIsResentOnlyIfItWasNotRead(t *testing.T) {
	const goAway = 7
	for name, tc := range map[string]struct {
		reply    func(stream []byte) []byte
		requests int32
	}{
		"protocol error": {reply: resetWith(protocolError), requests: 1},
		"refused stream": {reply: resetWith(refusedStream), requests: 5},
		"goaway after the stream": {reply: func(stream []byte) []byte {
			return slices.Concat([]byte{0, 0, 8, goAway, 0, 0, 0, 0, 0}, stream, []byte{0, 0, 0, refusedStream})
		}, requests: 1},
		"graceful goaway": {reply: func([]byte) []byte {
			return slices.Concat([]byte{0, 0, 8, goAway, 0}, make([]byte, 4+8))
		}, requests: 5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, requests := resettingGateway(t, controlplane.NewAuthority(), tc.reply)
			c := kubetest.Connect(t, config)
			fails(t, errOf(configMaps(c).Create(t.Context(), newMap("a"))), nil)
			equal(t, requests.Swap(0), tc.requests)
			fails(t, errOf(c.Do(must(http.NewRequestWithContext(t.Context(), "POST", "/without-a-body", nil))(t))), nil)
			equal(t, requests.Load(), tc.requests)
		})
	}
}

func TestWriteIsSentOnceWhenTheProtocolChanges(t *testing.T) {
	t.Parallel()
	for name, body := range map[string]string{"with a body": "{}", "without a body": ""} {
		t.Run(name, func(t *testing.T) {
			ca := controlplane.NewAuthority()
			http1 := serveTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") })
			config, requests := resettingGateway(t, ca, resetWith(protocolError))
			var dials atomic.Int32
			config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				if dials.Add(1) == 1 {
					address = http1.Listener.Addr().String()
				}
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			c := kubetest.Connect(t, config)
			post := func() *http.Request {
				return must(http.NewRequestWithContext(t.Context(), "POST", "/write", strings.NewReader(body)))(t)
			}
			resp := must(c.Do(post()))(t)
			check(t, resp.Body.Close())
			equal(t, resp.Proto, "HTTP/1.1")
			fails(t, errOf(c.Do(post())), nil, "PROTOCOL_ERROR")
			equal(t, requests.Load(), 1)
		})
	}
}

func TestWriteWithAnIdempotencyKeyIsSentOnce(t *testing.T) {
	t.Parallel()
	for _, header := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		ca, writes := controlplane.NewAuthority(), &atomic.Int32{}
		s := serveTLS(t, ca, func(w http.ResponseWriter, req *http.Request) {
			if req.Method == http.MethodPost && writes.Add(1) == 1 {
				panic(http.ErrAbortHandler)
			}
			_, _ = io.WriteString(w, "{}")
		})
		c := kubetest.Connect(t, &kube.Config{Server: s.URL, CAData: ca.PEM})
		must(c.ServerVersion(t.Context()))(t) // net/http resends only on a connection that was used before
		req := must(http.NewRequestWithContext(t.Context(), "POST", "/write", strings.NewReader("{}")))(t)
		req.Header.Set(header, "1")
		fails(t, errOf(c.Do(req)), nil)
		equal(t, writes.Load(), 1)
	}
}

func TestWriteIsRetriedAfterItsCertificateWasRefused(t *testing.T) {
	t.Parallel()
	ca, wrote := controlplane.NewAuthority(), make(chan struct{})
	var handshakes atomic.Int32
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	s.TLS, s.Config.ErrorLog = ca.ServerTLS(), log.New(io.Discard, "", 0)
	s.TLS.VerifyConnection = func(tls.ConnectionState) error {
		if handshakes.Add(1) > 1 {
			return nil
		}
		<-wrote
		return errors.New("not this one")
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	onWrite := sync.OnceFunc(func() { close(wrote) })
	defer onWrite()
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteHeaders: onWrite})
	check(t, errOf(configMaps(kubetest.Connect(t, &kube.Config{Server: s.URL, CAData: ca.PEM})).Create(ctx, newMap("a"))))
	equal(t, handshakes.Load(), 2)
}

// net/http reads $HTTPS_PROXY once, so the test runs itself again with that variable set.
func TestProxyThatOffersHTTP2(t *testing.T) {
	t.Parallel()
	reach := func(config kube.Config) {
		config.Server, config.TLS = "https://cluster.invalid", &tls.Config{ServerName: "localhost"}
		resp := must(kubetest.Connect(t, &config).Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, "/api", nil))(t)))(t)
		equal(t, resp.Proto+" "+resp.Status, "HTTP/2.0 200 OK")
		check(t, resp.Body.Close())
	}
	if token := os.Getenv("PROXY_TEST_TOKEN"); token != "" {
		reach(kube.Config{Token: token, CAData: []byte(os.Getenv("PROXY_TEST_CA"))})
		return
	}
	p := testkit.Plane(t)
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		equal(t, req.Header.Get("Authorization"), "")
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		tunnel(t, conn, p.URL)
	}))
	proxy.EnableHTTP2, proxy.TLS, proxy.Config.ErrorLog = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}, log.New(io.Discard, "", 0)
	proxy.StartTLS() // its certificate is for 127.0.0.1, and not for the ServerName
	defer proxy.Close()
	authorities := slices.Concat(p.CA.PEM, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}))
	reach(kube.Config{ProxyURL: proxy.URL, Token: p.AdminToken, CAData: authorities})

	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	again.Env = []string{"HTTPS_PROXY=" + proxy.URL, "PROXY_TEST_TOKEN=" + p.AdminToken, "PROXY_TEST_CA=" + string(authorities)}
	if output, err := again.CombinedOutput(); err != nil {
		t.Errorf("with $HTTPS_PROXY: %v\n%s", err, output)
	}
	untrusting := kubetest.Connect(t, &kube.Config{Server: p.URL, ProxyURL: proxy.URL, CAData: p.CA.PEM})
	fails(t, errOf(untrusting.ServerVersion(t.Context())), nil, "proxyconnect", "unknown authority")
}
