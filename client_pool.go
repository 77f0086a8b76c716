package kube

import (
	"context"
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
	http1Dials = 16          // how many connections are opened at once over HTTP/1.1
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
}

func newPool(transport *http.Transport, closeAll context.CancelFunc) *pool {
	p := &pool{transport: transport, closeAll: closeAll, dialing: make(chan struct{}, http1Dials)}
	for range http1Dials - 1 {
		p.dialing <- struct{}{}
	}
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
	var connected atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) {
			connected.Store(true)
			dialed()
		},
	}))
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		forbidResend(req)
	}
	resp, err := p.transport.RoundTrip(req)
	switch {
	case err == nil:
		if resp.ProtoMajor == 1 && !isUpgrade(req) {
			p.widen.Do(p.allowParallelDials)
		}
		return resp, nil
	case !connected.Load():
		return nil, unsentError{err}
	// net/http exports neither error.
	case strings.Contains(err.Error(), "graceful shutdown GOAWAY"), strings.Contains(err.Error(), "REFUSED_STREAM"):
		return nil, unsentError{errRefusedStream}
	}
	return nil, err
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

func (p *pool) allowParallelDials() {
	for range http1Dials - 1 {
		<-p.dialing
	}
}

// forbidResend keeps net/http from sending a write again, as it does after some
// HTTP/2 resets, even if the server has read all of it. It cannot resend a body
// that it cannot rewind.
func forbidResend(req *http.Request) {
	req.GetBody = nil
	if (req.Body == nil || req.Body == http.NoBody) && !isUpgrade(req) {
		req.Body = io.NopCloser(strings.NewReader(""))
	}
}

func isUpgrade(req *http.Request) bool { return req.Header.Get("Upgrade") != "" }

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
