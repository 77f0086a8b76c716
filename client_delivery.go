package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
)

// An unsentError is the failure of a request that the server certainly did not act on.
type unsentError struct{ error }

func (e unsentError) Unwrap() error { return e.error }

// errTurnedAway is routine when a server sheds connections. Another connection will
// probably take the request.
var errTurnedAway = errors.New("the connection did not take the request")

// A delivery follows one request through net/http, to tell how far the request got.
//
// It also keeps net/http from sending a write again, as it does after some HTTP/2 resets
// even if the server has read all of it. Over HTTP/1.1 it resends only if nothing was sent,
// or if the request has an idempotency key, which means nothing to the API server.
type delivery struct {
	req                *http.Request
	connected, written atomic.Bool // set by net/http's goroutines
}

// newDelivery prepares a copy of req, with ctx, for the protocol that is expected. It calls
// onConnect whenever net/http picks a connection.
func newDelivery(ctx context.Context, req *http.Request, expectHTTP1 bool, onConnect func(http2 bool)) *delivery {
	d := &delivery{}
	isWrite := req.Method != http.MethodGet && req.Method != http.MethodHead
	needsGuard := !expectHTTP1 || req.Header["Idempotency-Key"] != nil || req.Header["X-Idempotency-Key"] != nil
	var abort context.CancelCauseFunc // set for a write that must stay off HTTP/2
	if isWrite && !needsGuard && (req.GetBody != nil || !hasBody(req)) {
		ctx, abort = context.WithCancelCause(ctx) // released with its parent, which ends with the call
	}
	d.req = req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			conn, isTLS := info.Conn.(*tls.Conn)
			http2 := isTLS && conn.ConnectionState().NegotiatedProtocol == "h2"
			if http2 && abort != nil { // a load balancer has led to another kind of server
				abort(errTurnedAway)
			}
			d.connected.Store(true)
			onConnect(http2)
		},
		WroteHeaders: func() { d.written.Store(true) },
	}))
	if isWrite && needsGuard { // net/http resends no request that has a body but no GetBody
		if d.req.GetBody = nil; !hasBody(req) {
			d.req.Body = io.NopCloser(strings.NewReader(""))
		}
	}
	return d
}

// explain turns net/http's error into an unsentError, if no handler can have seen the request.
func (d *delivery) explain(err error) error {
	switch cause := context.Cause(d.req.Context()); {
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
// does so after our side of the handshake has ended.
func isCertificateAlert(err error) bool {
	var alert *net.OpError
	return errors.As(err, &alert) && alert.Op == "remote error" && strings.Contains(alert.Error(), "certificate")
}

// isRefusedStream reports whether an HTTP/2 server turned a stream away unread. It goes
// by an error's text, since net/http exports neither of these errors.
func isRefusedStream(text string) bool {
	return strings.Contains(text, "graceful shutdown GOAWAY") || strings.Contains(text, "stream error: ") && strings.Contains(text, "REFUSED_STREAM")
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }
