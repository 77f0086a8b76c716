package controlplane

import (
	"bufio"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
)

// Relay stands between clients and the real server, and injects the faults of a
// network or a load balancer. It is safe for concurrent use.
type Relay struct {
	URL string // trusted by the plane's authority

	server   *httptest.Server
	upstream *http.Transport
	tears    atomic.Int32
	holding  atomic.Bool

	mu        sync.Mutex
	conns     map[*relayConn]bool
	dials     int
	cutOff    bool
	intercept func(http.ResponseWriter, *http.Request) bool
}

// NewRelay starts a relay that speaks HTTP/2 or HTTP/1.1 to its clients. It
// passes tokens on, but cannot pass on client certificates.
func (p *Plane) NewRelay(http2 bool) *Relay {
	r := &Relay{upstream: p.transport(), conns: map[*relayConn]bool{}}
	r.upstream.DisableCompression = true
	quiet := log.New(io.Discard, "", 0)
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(p.URL)))
	proxy.Transport, proxy.FlushInterval, proxy.ErrorLog = r.upstream, -1, quiet
	proxy.ModifyResponse = func(resp *http.Response) error {
		body := bufio.NewReader(resp.Body)
		if r.holding.Load() {
			_, _ = body.Peek(1) // an error comes again with the first Read
		}
		resp.Body = &tearingBody{Reader: body, Closer: resp.Body, tears: &r.tears}
		return nil
	}
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.mu.Lock()
		intercept := r.intercept
		r.mu.Unlock()
		if intercept == nil || !intercept(w, req) {
			proxy.ServeHTTP(w, req)
		}
	}))
	r.server.Listener = relayListener{r.server.Listener, r}
	r.server.EnableHTTP2, r.server.TLS, r.server.Config.ErrorLog = http2, p.CA.ServerTLS(), quiet
	r.server.StartTLS()
	r.URL = r.server.URL
	return r
}

// Intercept shows each request to f first, which reports whether it answered.
// Nil stops that.
func (r *Relay) Intercept(f func(http.ResponseWriter, *http.Request) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = f
}

// Tear breaks off a response halfway through the next piece that the server sends.
func (r *Relay) Tear() { r.tears.Add(1) }

// HoldHeaders makes the relay keep each response's headers until its body begins.
func (r *Relay) HoldHeaders(hold bool) { r.holding.Store(hold) }

// Cut closes every open connection.
func (r *Relay) Cut() {
	for _, c := range r.open() {
		_ = c.Close()
	}
}

// Stall makes every open connection drop all data from now on, without closing.
func (r *Relay) Stall() {
	for _, c := range r.open() {
		c.stalled.Store(true)
	}
}

// CutOff stalls every connection, open or yet to come, until it is called with false.
func (r *Relay) CutOff(off bool) {
	r.mu.Lock()
	r.cutOff = off
	r.mu.Unlock()
	if off {
		r.Stall()
	} else {
		r.Cut()
	}
}

// Connections returns how many connections were ever accepted, and how many are open.
func (r *Relay) Connections() (accepted, open int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dials, len(r.conns)
}

// Close stops the relay.
func (r *Relay) Close() {
	_ = r.server.Listener.Close()
	r.Cut()
	r.server.Close()
	r.upstream.CloseIdleConnections()
}

func (r *Relay) open() []*relayConn {
	r.mu.Lock()
	defer r.mu.Unlock()
	var conns []*relayConn
	for c := range r.conns {
		conns = append(conns, c)
	}
	return conns
}

type relayListener struct {
	net.Listener
	relay *Relay
}

func (l relayListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &relayConn{Conn: conn, relay: l.relay}
	l.relay.mu.Lock()
	defer l.relay.mu.Unlock()
	c.stalled.Store(l.relay.cutOff)
	l.relay.conns[c] = true
	l.relay.dials++
	return c, nil
}

type relayConn struct {
	net.Conn
	relay   *Relay
	stalled atomic.Bool
}

func (c *relayConn) Read(p []byte) (int, error) {
	for {
		if n, err := c.Conn.Read(p); err != nil || !c.stalled.Load() {
			return n, err
		}
	}
}

func (c *relayConn) Write(p []byte) (int, error) {
	if c.stalled.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (c *relayConn) Close() error {
	c.relay.mu.Lock()
	delete(c.relay.conns, c)
	c.relay.mu.Unlock()
	return c.Conn.Close()
}

type tearingBody struct {
	io.Reader
	io.Closer
	tears *atomic.Int32
}

func (b *tearingBody) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if left := b.tears.Load(); n > 1 && left > 0 && b.tears.CompareAndSwap(left, left-1) {
		return n / 2, io.ErrUnexpectedEOF
	}
	return n, err
}
