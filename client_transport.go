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
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var errClosed = errors.New("the client is closed")

// errNoResponse, as the cause of a request's context, tells the transport that the
// connection may be dead. The next request then uses a new connection.
var errNoResponse = errors.New("the server did not respond")

// A transport sends requests over its current pool of connections. It starts a
// new pool when a certificate changes or a connection may be dead, because
// HTTP/2 would otherwise go on using the old connection for as long as any watch
// keeps it busy. Requests on the old pool run to their end.
type transport struct {
	ctx    context.Context // ends with the client
	cancel context.CancelCauseFunc

	base        *tls.Config
	proxy       func(*http.Request) (*url.URL, error)
	dial        func(ctx context.Context, network, address string) (net.Conn, error)
	compression bool
	ca          *liveFile
	http1       atomic.Bool // see pool

	mu      sync.Mutex
	pem     pemSet      // what tls was made from
	tls     *tls.Config // for new pools
	current *pool       // nil until a request needs one
}

type pemSet struct{ ca, cert, key string }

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
	t.pem = pemSet{t.ca.read(), cred.cert, cred.key}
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
	if pem == t.pem || isTruncated(pem.ca) || isTruncated(pem.cert) {
		return
	}
	if config, err := pem.addTo(t.base); err == nil {
		t.pem, t.tls = pem, config
		if t.current != nil && t.current.requests == 0 {
			t.current.closeAll()
		}
		t.current = nil
	}
}

func isTruncated(pem string) bool {
	return strings.Count(pem, "-----BEGIN ") != strings.Count(pem, "-----END ")
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	p := t.acquire()
	release := sync.OnceFunc(func() {
		t.release(p, errors.Is(context.Cause(req.Context()), errNoResponse))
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

func (t *transport) acquire() *pool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.current == nil {
		t.current = t.openPool()
	}
	t.current.requests++
	return t.current
}

// release ends a request. After a timeout the connection may be dead, so the pool is replaced.
func (t *transport) release(p *pool, timedOut bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if timedOut && t.current == p {
		t.current = nil
	}
	if p.requests--; p.requests == 0 && t.current != p {
		p.closeAll()
	}
}

func (t *transport) openPool() *pool {
	alive, closeAll := context.WithCancel(t.ctx)
	return newPool(&http.Transport{
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			limitWait(ctx)
			return t.dialFor(ctx, alive, network, address)
		},
		Proxy:               t.proxy,
		TLSClientConfig:     t.tls.Clone(),
		TLSHandshakeTimeout: 10 * time.Second,
		DisableCompression:  !t.compression,
		MaxIdleConnsPerHost: 100,
		IdleConnTimeout:     90 * time.Second,
		ForceAttemptHTTP2:   offersHTTP2(t.tls),
		HTTP2:               &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second},
	}, closeAll, &t.http1)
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
