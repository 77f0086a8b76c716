package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// This file is the layer below the Client. The transport holds the TLS settings and the
// current pool, a pool holds connections, and a delivery tells whether a request that
// failed can have reached the server. The comments on net/http describe Go 1.26.

var errClosed = errors.New("the client is closed")

// A transport sends requests over its current pool of connections. It starts a
// new pool when a certificate changes or a connection may be dead, because
// HTTP/2 would otherwise go on using the old connection for as long as any watch
// keeps it busy. Requests on the old pool run to their end.
type transport struct {
	ctx    context.Context // ends with the client
	cancel context.CancelCauseFunc

	base        *tls.Config
	proxy       func(*http.Request) (*url.URL, error)
	dial        dialFunc
	compression bool
	ca          *liveFile
	http1       atomic.Bool // the latest connection was not HTTP/2

	mu      sync.Mutex
	pem     *pemSet     // what tls was made from; a pointer, so that fmt never prints the key
	tls     *tls.Config // for new pools
	current *pool       // nil until a request needs one
}

type pemSet struct{ ca, cert, key string }

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

const handshakeTimeout = 10 * time.Second

func newTransport(config Config, cred *credential) (t *transport, err error) {
	t = &transport{base: config.TLS.Clone(), dial: config.Dial, compression: !config.DisableCompression}
	if t.base == nil {
		t.base = &tls.Config{}
	}
	if t.dial == nil {
		t.dial = (&net.Dialer{Timeout: 30 * time.Second}).DialContext
	}
	if t.proxy, err = parseProxy(config.ProxyURL); err != nil {
		return nil, err
	}
	if t.ca, err = openLiveFile("certificate authority", config.CAFile, string(config.CAData)); err != nil {
		return nil, err
	}
	t.pem = &pemSet{t.ca.read(), cred.cert, cred.key}
	if t.tls, err = t.pem.addTo(t.base); err != nil {
		return nil, err
	}
	t.http1.Store(!offersHTTP2(t.tls) || strings.HasPrefix(config.Server, "http:"))
	t.ctx, t.cancel = context.WithCancelCause(context.Background())
	return t, nil
}

func offersHTTP2(config *tls.Config) bool {
	return len(config.NextProtos) == 0 || slices.Contains(config.NextProtos, "h2")
}

func (p pemSet) addTo(base *tls.Config) (*tls.Config, error) {
	config := base.Clone()
	if p.ca != "" {
		config.RootCAs = cmp.Or(base.RootCAs, x509.NewCertPool()).Clone()
		if !config.RootCAs.AppendCertsFromPEM([]byte(p.ca)) {
			return nil, errors.New("the certificate authority holds no PEM certificate")
		}
	}
	if p.cert != "" {
		pair, err := tls.X509KeyPair([]byte(p.cert), []byte(p.key))
		if err != nil {
			return nil, fmt.Errorf("client certificate: %w", err)
		}
		config.ClientSessionCache = nil // a resumed session would keep the old identity
		// Unlike Certificates, this is sent even if the server names other authorities.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return config, nil
}

// setCredential makes later requests use the credential's certificate and the CA as it
// is now. Files that do not parse are halfway through a rotation, so the last
// good ones stay in use.
func (t *transport) setCredential(cred *credential) {
	pem := pemSet{t.ca.read(), cred.cert, cred.key}
	t.mu.Lock()
	defer t.mu.Unlock()
	if pem == *t.pem || isTruncated(pem.ca) || isTruncated(pem.cert) {
		return
	}
	if config, err := pem.addTo(t.base); err == nil {
		*t.pem, t.tls = pem, config
		t.retireLocked(t.current)
	}
}

func isTruncated(pem string) bool {
	return strings.Count(pem, "-----BEGIN ") != strings.Count(pem, "-----END ")
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	p := t.acquire(req)
	release := sync.OnceFunc(func() {
		t.release(p, timedOut(context.Cause(req.Context())))
	})
	resp, err := p.roundTrip(req)
	if err != nil {
		release()
		return nil, err
	}
	if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded {
		resp.Body = struct {
			io.ReadCloser
			io.Writer
		}{pooledBody{conn, release}, conn}
	} else {
		resp.Body = pooledBody{resp.Body, release}
	}
	return resp, nil
}

type pooledBody struct {
	io.ReadCloser
	release func()
}

func (b pooledBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

func (t *transport) acquire(req *http.Request) *pool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current == nil {
		t.current = t.openPool(req)
	}
	t.current.requests++
	return t.current
}

// release ends a request. After a timeout the connection may be dead, so the pool is retired.
func (t *transport) release(p *pool, mayBeDead bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.requests--
	if mayBeDead || t.current != p {
		t.retireLocked(p)
	}
}

// retirer returns a function that retires the pool that is current now. It leaves later pools
// alone, so that many watches that give up one connection share the next.
func (t *transport) retirer() func() {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.current
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.retireLocked(p)
	}
}

// retireLocked keeps new requests away from a pool, and closes the pool once its requests have ended.
func (t *transport) retireLocked(p *pool) {
	if t.current == p {
		t.current = nil
	}
	if p != nil && p.requests == 0 {
		p.closeAll()
	}
}

// openPool starts a pool for req and the later requests, which go to the same server.
func (t *transport) openPool(req *http.Request) *pool {
	alive, closeAll := context.WithCancel(t.ctx)
	shared := t.httpTransport(alive, req)
	shared.ForceAttemptHTTP2 = offersHTTP2(t.tls)
	upgrades := t.httpTransport(alive, req)
	upgrades.TLSClientConfig.NextProtos, upgrades.DisableKeepAlives = nil, true
	p := &pool{transport: shared, upgrades: upgrades, closeAll: closeAll, http1: &t.http1, dialing: make(chan struct{}, http1Dials)}
	for range http1Dials - 1 {
		p.dialing <- struct{}{}
	}
	p.noteProtocol(!t.http1.Load())
	return p
}

// httpTransport returns an HTTP/1.1 transport whose connections are closed when alive ends.
func (t *transport) httpTransport(alive context.Context, req *http.Request) *http.Transport {
	transport := &http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			limitWait(ctx)
			return t.dialFor(ctx, alive, network, address)
		},
		Proxy:                  t.proxy,
		OnProxyConnectResponse: nameRefusingProxy,
		TLSClientConfig:        t.tls.Clone(),
		TLSHandshakeTimeout:    handshakeTimeout,
		DisableCompression:     !t.compression,
		MaxIdleConnsPerHost:    100,
		IdleConnTimeout:        90 * time.Second,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second},
	}
	if proxy, _ := t.proxy(req); proxy != nil && proxy.Scheme == "https" { // net/http reports the error
		transport.DialTLSContext = proxyDialer(transport.DialContext, t.tls)
	}
	return transport
}

// nameRefusingProxy replaces net/http's error for a refused tunnel, which is only the text of
// the status, such as "Forbidden".
func nameRefusingProxy(_ context.Context, proxy *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	return fmt.Errorf("the proxy %s refused a tunnel to the server: %d %s", proxy.Host, resp.StatusCode, http.StatusText(resp.StatusCode))
}

// proxyDialer connects to an https proxy. Left alone, net/http would expect the API server's
// name in the proxy's certificate, and offer the proxy HTTP/2 but then speak HTTP/1.1 to it;
// see addTLS in net/http/transport.go.
func proxyDialer(dial dialFunc, server *tls.Config) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		config := server.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address)
		config.NextProtos = nil
		secured := tls.Client(conn, config)
		ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
		defer cancel()
		if err := secured.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("TLS handshake: %w", err)
		}
		return secured, nil
	}
}

// dialFor opens a connection that is closed when the pool's context ends.
func (t *transport) dialFor(ctx, pool context.Context, network, address string) (net.Conn, error) {
	if pool.Err() != nil {
		return nil, context.Cause(pool)
	}
	ctx, stop := mergeCancel(ctx, pool)
	defer stop()
	conn, err := t.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return pooledConn{conn, context.AfterFunc(pool, func() { _ = conn.Close() })}, nil
}

type pooledConn struct {
	net.Conn
	leavePool func() bool
}

func (c pooledConn) Close() error {
	c.leavePool()
	return c.Conn.Close()
}

func (t *transport) close() { t.cancel(errClosed) }

const (
	http1Dials = 32          // how many connections are opened at once over HTTP/1.1
	slowDial   = time.Second // how long one dial may hold up the next
)

// A pool is a set of connections with the same TLS settings.
type pool struct {
	transport *http.Transport
	closeAll  context.CancelFunc
	requests  int // guarded by the mutex of the kube transport

	// upgrades gives each upgrade a new HTTP/1.1 connection. HTTP/2 has no upgrades, and net/http
	// resends a GET when a reused connection breaks, though the server may have started a command.
	upgrades *http.Transport

	// dialing holds a value for each request that has no connection yet. Left alone,
	// net/http would dial once for each request of a burst, although one HTTP/2
	// connection carries a hundred. So the channel has room for one request, until
	// the server turns out to speak HTTP/1.1.
	dialing chan struct{}
	widen   sync.Once
	http1   *atomic.Bool // the latest connection, of this pool or an earlier one, was not HTTP/2
}

func (p *pool) roundTrip(req *http.Request) (*http.Response, error) {
	if req.Header.Get("Upgrade") != "" {
		return newDelivery(req.Context(), req, true, func(bool) {}).send(p.upgrades)
	}
	dialed, err := p.waitToDial(req)
	if err != nil {
		closeBody(req)
		return nil, unsentError{err}
	}
	defer dialed()
	return newDelivery(context.WithValue(req.Context(), dialedKey{}, dialed), req, p.http1.Load(), func(http2 bool) {
		p.noteProtocol(http2)
		dialed()
	}).send(p.transport)
}

// waitToDial returns when req may look for a connection. The caller then calls
// dialed, at least once.
func (p *pool) waitToDial(req *http.Request) (dialed func(), err error) {
	select {
	case p.dialing <- struct{}{}:
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	}
	return sync.OnceFunc(func() { <-p.dialing }), nil
}

// dialedKey is the context key for the function that waitToDial has returned for a request.
type dialedKey struct{}

// limitWait lets the next request go on if the dial that ctx belongs to is slow. The timer
// starts only with a dial, since a timer for each request would keep waking the scheduler.
func limitWait(ctx context.Context) {
	if dialed, ok := ctx.Value(dialedKey{}).(func()); ok {
		time.AfterFunc(slowDial, dialed)
	}
}

func (p *pool) noteProtocol(http2 bool) {
	p.http1.Store(!http2)
	if !http2 {
		p.widen.Do(func() {
			for range http1Dials - 1 {
				<-p.dialing
			}
		})
	}
}

func isHTTP2(conn net.Conn) bool {
	secured, isTLS := conn.(*tls.Conn)
	return isTLS && secured.ConnectionState().NegotiatedProtocol == "h2"
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// An unsentError is the failure of a request that the server certainly did not act on.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// errTurnedAway is routine when a server sheds connections. Another connection will
// probably take the request.
var errTurnedAway = errors.New("the connection did not take the request")

// A delivery follows one request through net/http, to tell how far the request got.
//
// It also keeps net/http from sending a write again. Go 1.26 does that after some HTTP/2 resets, even
// if the server has read the whole request (golang/go#47635); see http2canRetryError in its
// net/http/h2_bundle.go. Go 1.27 does not; see canRetryError in its net/http/internal/http2/transport.go.
// Over HTTP/1.1, net/http resends only if nothing was sent, or if the request has an idempotency key,
// which means nothing to the API server; see isReplayable in net/http/request.go.
type delivery struct {
	req                *http.Request
	connected, written atomic.Bool // set by net/http's goroutines
}

// newDelivery prepares a copy of req, with ctx, for the protocol that is expected. It calls
// onConnect whenever net/http picks a connection.
func newDelivery(ctx context.Context, req *http.Request, expectHTTP1 bool, onConnect func(http2 bool)) *delivery {
	d := &delivery{}
	isWrite := req.Method != http.MethodGet && req.Method != http.MethodHead
	hasKey := req.Header["Idempotency-Key"] != nil || req.Header["X-Idempotency-Key"] != nil
	resendable := isWrite && (req.GetBody != nil || !hasBody(req))
	safeOverHTTP1 := expectHTTP1 && !hasKey
	var abort context.CancelCauseFunc
	if resendable && safeOverHTTP1 {
		ctx, abort = context.WithCancelCause(ctx) // released with its parent, which ends with the call
	}
	d.req = req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			http2 := isHTTP2(info.Conn)
			if http2 && abort != nil { // a load balancer has led to another kind of server
				abort(errTurnedAway)
			}
			d.connected.Store(true)
			onConnect(http2)
		},
		WroteHeaders: func() { d.written.Store(true) },
	}))
	if resendable && !safeOverHTTP1 { // net/http resends no request that has a body but no GetBody
		d.req.GetBody = nil
		if !hasBody(req) {
			d.req.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	return d
}

func (d *delivery) send(transport *http.Transport) (*http.Response, error) {
	resp, err := transport.RoundTrip(d.req)
	if err != nil {
		return nil, d.explain(err)
	}
	return resp, nil
}

// explain turns net/http's error into an unsentError, if no handler can have seen the request.
func (d *delivery) explain(err error) error {
	var record tls.RecordHeaderError
	switch cause := context.Cause(d.req.Context()); {
	case errors.As(err, &record) && string(record.RecordHeader[:]) == "HTTP/":
		// Client.send in net/http/client.go does this too, but only for an error that is not wrapped.
		return unsentError{fmt.Errorf("%w: %w", err, http.ErrSchemeMismatch)}
	case !d.connected.Load() || isCertificateAlert(err):
		return unsentError{err}
	case errors.Is(cause, errTurnedAway) || isRefusedStream(err.Error()):
		return unsentError{errTurnedAway}
	case !d.written.Load() && cause == nil: // after a cancellation net/http may still be writing
		return unsentError{fmt.Errorf("%w: %w", errTurnedAway, err)}
	}
	return err
}

// isCertificateAlert reports whether the server refused our certificate. In TLS 1.3 it
// does so after our side of the handshake has ended. crypto/tls/conn.go exports no type for the alert.
func isCertificateAlert(err error) bool {
	var alert *net.OpError
	return errors.As(err, &alert) && alert.Op == "remote error" && strings.Contains(alert.Error(), "certificate")
}

// isRefusedStream reports whether an HTTP/2 server turned a stream away unread. It goes
// by an error's text, since net/http exports neither errClientConnGotGoAway nor StreamError.
// They are in net/http/internal/http2 in Go 1.27, and in net/http/h2_bundle.go before.
func isRefusedStream(text string) bool {
	refused := strings.Contains(text, "stream error: ") && strings.Contains(text, "REFUSED_STREAM")
	return refused || strings.Contains(text, "graceful shutdown GOAWAY")
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }
