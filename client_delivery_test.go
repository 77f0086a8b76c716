package kube_test

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/kubetest"
)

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
				answer := reply(frame[5:])
				if _, _ = conn.Write(answer); answer[3] == goAway {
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
