package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	http1Dials = 32          // how many connections are opened at once over HTTP/1.1
	slowDial   = time.Second // how long one dial may hold up the next
)

// A pool is a set of connections with the same TLS settings.
type pool struct {
	transport *http.Transport
	closeAll  context.CancelFunc
	requests  int // guarded by the mutex of the kube transport

	// dialing holds a value for each request that has no connection yet. Left alone,
	// net/http would dial once for each request of a burst, although one HTTP/2
	// connection carries a hundred. So the channel has room for one request, until
	// the server turns out to speak HTTP/1.1.
	dialing chan struct{}
	widen   sync.Once
	http1   *atomic.Bool // the latest connection, of this pool or an earlier one, was not HTTP/2
}

func newPool(transport *http.Transport, closeAll context.CancelFunc, http1 *atomic.Bool) *pool {
	p := &pool{transport: transport, closeAll: closeAll, http1: http1, dialing: make(chan struct{}, http1Dials)}
	for range http1Dials - 1 {
		p.dialing <- struct{}{}
	}
	p.noteProtocol(!http1.Load())
	return p
}

// An unsentError is the failure of a request that the server certainly did not act on.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// errRefusedStream stands for net/http's errors for a stream that an HTTP/2 server
// turned away unread.
var errRefusedStream = errors.New("the server closed the HTTP/2 stream before it read the request")

func (p *pool) roundTrip(req *http.Request) (*http.Response, error) {
	dialed, err := p.waitToDial(req)
	if err != nil {
		closeBody(req)
		return nil, unsentError{err}
	}
	defer dialed()
	var connected, http2 atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			conn, isTLS := info.Conn.(*tls.Conn)
			connected.Store(true)
			http2.Store(isTLS && conn.ConnectionState().NegotiatedProtocol == "h2")
			if !isUpgrade(req) {
				p.noteProtocol(http2.Load())
			}
			dialed()
		},
	}))
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		p.forbidResend(req, &http2)
	}
	resp, err := p.transport.RoundTrip(req)
	switch {
	case err == nil:
		return resp, nil
	case !connected.Load():
		return nil, unsentError{err}
	case isRefusedStream(err.Error()):
		return nil, unsentError{errRefusedStream}
	}
	return nil, err
}

// isRefusedStream goes by an error's text, since net/http exports neither of these errors.
func isRefusedStream(text string) bool {
	return strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "stream error: ") && strings.Contains(text, "REFUSED_STREAM")
}

// waitToDial returns when req may look for a connection. The caller then calls
// dialed, at least once.
func (p *pool) waitToDial(req *http.Request) (dialed func(), err error) {
	if isUpgrade(req) { // it needs a connection of its own
		return func() {}, nil
	}
	select {
	case p.dialing <- struct{}{}:
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	}
	release := sync.OnceFunc(func() { <-p.dialing })
	timer := time.AfterFunc(slowDial, release)
	return func() {
		timer.Stop()
		release()
	}, nil
}

func (p *pool) noteProtocol(http2 bool) {
	if p.http1.Store(!http2); !http2 {
		p.widen.Do(func() {
			for range http1Dials - 1 {
				<-p.dialing
			}
		})
	}
}

// forbidResend keeps net/http from sending a write again, as it does after some
// HTTP/2 resets even if the server has read all of it. net/http cannot resend a body
// without GetBody, so that is removed. Over HTTP/1.1 it resends only if nothing was sent.
func (p *pool) forbidResend(req *http.Request, gotHTTP2 *atomic.Bool) {
	switch rewind := req.GetBody; {
	case !p.http1.Load() && !isUpgrade(req):
		if req.GetBody = nil; req.Body == nil || req.Body == http.NoBody {
			req.Body = io.NopCloser(strings.NewReader(""))
		}
	case rewind != nil:
		req.GetBody = func() (io.ReadCloser, error) {
			if gotHTTP2.Load() { // a load balancer has led to another kind of server
				return nil, errors.New("the HTTP/2 stream was reset")
			}
			return rewind()
		}
	}
}

func isUpgrade(req *http.Request) bool { return req.Header.Get("Upgrade") != "" }

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
