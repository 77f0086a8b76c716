package kube

import (
	"context"
	"net/http"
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

func (p *pool) roundTrip(req *http.Request) (*http.Response, error) {
	dialed, err := p.waitToDial(req)
	if err != nil {
		closeBody(req)
		return nil, unsentError{err}
	}
	defer dialed()
	d := newDelivery(context.WithValue(req.Context(), dialedKey{}, dialed), req, p.http1.Load() || isUpgrade(req), func(http2 bool) {
		if !isUpgrade(req) {
			p.noteProtocol(http2)
		}
		dialed()
	})
	resp, err := p.transport.RoundTrip(d.req)
	if err != nil {
		return nil, d.explain(err)
	}
	return resp, nil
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
	return sync.OnceFunc(func() { <-p.dialing }), nil
}

// dialedKey is the context key for a request's function from waitToDial.
type dialedKey struct{}

// limitWait lets the next request go on if the dial that ctx belongs to is slow. The timer
// starts only with a dial, since a timer for each request would keep waking the scheduler.
func limitWait(ctx context.Context) {
	if dialed, ok := ctx.Value(dialedKey{}).(func()); ok {
		time.AfterFunc(slowDial, dialed)
	}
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

func isUpgrade(req *http.Request) bool { return req.Header.Get("Upgrade") != "" }

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
