package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"golang.org/x/net/nettest"
)

func listen(t testing.TB) net.Listener {
	l := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func portOf(addr net.Addr) int { return addr.(*net.TCPAddr).Port }

// connect returns both ends of a connection to the pod. The context of Dial has ended.
func (n *testNode) connect(t testing.TB) (ours, pods net.Conn) {
	l := listen(t)
	ctx, cancel := context.WithCancel(t.Context())
	ours = must(n.pods.Dial(ctx, "solo", portOf(l.Addr())))(t)
	cancel()
	pods = must(l.Accept())(t)
	t.Cleanup(func() { _, _ = ours.Close(), pods.Close() })
	return ours, pods
}

// withoutSPDY returns the node as seen by a client whose requests for SPDY are refused, as by
// a proxy. A real proxy in this process would count toward the memory that the tests measure.
func (n *testNode) withoutSPDY(t *testing.T) *testNode {
	limited := *n
	_, limited.pods = n.podsAs(t, func(c *kube.Config) {
		c.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
			return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
				if req.Header.Get("Upgrade") != "websocket" {
					return testkit.Respond(http.StatusBadRequest, "only WebSocket")
				}
				return next.RoundTrip(req)
			})
		}
	})
	return &limited
}

func (n *testNode) testDial(t *testing.T) {
	t.Run("IsAConn", n.testDialIsAConn)
	t.Run("ForHTTP", n.testDialForHTTP)
	t.Run("Refused", n.testDialRefused)
	t.Run("100MBEachWay", n.testDialLargeStreams)
	t.Run("WriteThenClose", n.testWriteThenClose)
}

func (n *testNode) testWriteThenClose(t *testing.T) {
	ours, pods := n.connect(t)
	received := make(chan string)
	go func() { received <- checksum(t, pods) }()
	must(io.Copy(ours, noise(1e6)))(t)
	testkit.Check(t, ours.Close())
	equal(t, testkit.Receive(t, received), checksum(t, noise(1e6)))
}

func (n *testNode) testDialIsAConn(t *testing.T) {
	nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
		c1, c2 = n.connect(t)
		return c1, c2, func() { _, _ = c1.Close(), c2.Close() }, nil
	})
}

func (n *testNode) httpClient(t *testing.T, port int) *http.Client {
	c := &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return n.pods.Dial(ctx, "solo", port)
	}}}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func (n *testNode) testDialForHTTP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { _, _ = io.WriteString(w, req.RemoteAddr) }))
	defer server.Close()
	client, callers := n.httpClient(t, portOf(server.Listener.Addr())), map[string]int{}
	for range 3 {
		resp := must(client.Get("http://solo/"))(t)
		callers[string(must(io.ReadAll(resp.Body))(t))]++
		testkit.Check(t, resp.Body.Close())
	}
	if len(callers) != 1 {
		t.Errorf("the requests came from %v, want one connection for all", callers)
	}
}

func (n *testNode) testDialRefused(t *testing.T) {
	// Nothing can listen on the port of an outgoing connection while that is open.
	holder := must(net.Dial("tcp", listen(t).Addr().String()))(t)
	defer func() { _ = holder.Close() }()
	port := portOf(holder.LocalAddr())
	conn := must(n.pods.Dial(t.Context(), "solo", port))(t)
	defer func() { _ = conn.Close() }()
	_, readErr := conn.Read(make([]byte, 1))
	_, writeErr := conn.Write(make([]byte, 1))
	_, getErr := n.httpClient(t, port).Get("http://solo/")
	for _, err := range []error{readErr, writeErr, getErr} {
		wantError(t, err, nil, fmt.Sprint("solo:", port))
		wantError(t, err, nil, "connection refused")
	}
}

func (n *testNode) testDialLargeStreams(t *testing.T) {
	want := checksum(t, noise(largeStream))
	ours, pods := n.connect(t)
	go func() {
		_, _ = io.CopyN(pods, pods, largeStream)
		_ = pods.Close()
	}()
	inConstantMemory(t, func() {
		written := make(chan error)
		go func() {
			_, err := io.Copy(ours, noise(largeStream))
			written <- err
		}()
		equal(t, checksum(t, ours), want)
		testkit.Check(t, testkit.Receive(t, written))
	})
}
