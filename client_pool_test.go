package kube_test

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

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

func TestWriteIsRetriedAfterAFailedHandshake(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	dials := countDials(config, 2)
	check(t, errOf(configMaps(kubetest.Connect(t, config)).Create(t.Context(), newMap("a"))))
	equal(t, dials.Load(), 3)
}

// resettingGateway reads whole HTTP/2 requests, and answers each with the frame that
// reply gives for its stream. It returns the number of requests.
func resettingGateway(t *testing.T, reply func(stream []byte) []byte) (*kube.Client, *atomic.Int32) {
	const data, headers, settings, goAway, endStream = 0, 1, 4, 7, 1
	ca, requests := controlplane.NewAuthority(), &atomic.Int32{}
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
	return kubetest.Connect(t, &kube.Config{Server: s.URL, CAData: ca.PEM}), requests
}

func TestWriteIsResentOnlyIfItWasNotRead(t *testing.T) {
	const resetStream, goAway, protocolError, refusedStream = 3, 7, 1, 7
	reset := func(code byte) func([]byte) []byte {
		return func(stream []byte) []byte {
			return slices.Concat([]byte{0, 0, 4, resetStream, 0}, stream, []byte{0, 0, 0, code})
		}
	}
	for name, tc := range map[string]struct {
		reply       func(stream []byte) []byte
		creates, do int32
	}{
		"protocol error": {reply: reset(protocolError), creates: 1, do: 1},
		"refused stream": {reply: reset(refusedStream), creates: 5, do: 2},
		"goaway after the stream": {reply: func(stream []byte) []byte {
			return slices.Concat([]byte{0, 0, 8, goAway, 0, 0, 0, 0, 0}, stream, []byte{0, 0, 0, refusedStream})
		}, creates: 1, do: 1},
		"graceful goaway": {reply: func([]byte) []byte {
			return slices.Concat([]byte{0, 0, 8, goAway, 0}, make([]byte, 4+8))
		}, creates: 5, do: 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, requests := resettingGateway(t, tc.reply)
			fails(t, errOf(configMaps(c).Create(t.Context(), newMap("a"))), nil)
			equal(t, requests.Swap(0), tc.creates)
			fails(t, errOf(c.Do(must(http.NewRequestWithContext(t.Context(), "POST", "/without-a-body", nil))(t))), nil)
			equal(t, requests.Load(), tc.do)
		})
	}
}
