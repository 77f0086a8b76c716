package kube

import (
	"context"
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"path"
	"slices"
	"strings"
)

// The subprotocols of Kubernetes. In both, the first byte of a message is its channel.
const (
	// The API server passes version 4 on to the node. It cannot close stdin.
	protocolV4 = "v4.channel.k8s.io"
	// Version 5 can close stdin. The API server translates it for the node.
	protocolV5 = "v5.channel.k8s.io"
)

// streamRequest starts a request for a subresource that is reached by WebSocket.
func (r Resource[T]) streamRequest(subresource, name string) (*request, error) {
	req, err := r.Subresource(subresource).requestFor(http.MethodGet, name)
	if err == nil && !r.kind.is(Pods) {
		return nil, r.errorf("only pods have %s", subresource)
	}
	return req, err
}

// upgrade opens a WebSocket with one of the subprotocols. The context covers only the
// handshake. The request may start a command, so it is repeated only after a 401.
func (c *Client) upgrade(ctx context.Context, r *request, protocols ...string) (*webSocket, error) {
	ctx, clock := c.timeouts.stream.start(ctx)
	defer clock.stop()
	req, err := http.NewRequestWithContext(onNewConnection(ctx), r.method, c.server.String()+r.path+"?"+r.query.Encode(), nil)
	if err != nil {
		return nil, r.wrap(err)
	}
	key := base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))
	req.Header.Set("Connection", "Upgrade")
	req.Header.Set("Upgrade", "websocket")
	req.Header.Set("Sec-WebSocket-Version", "13")
	req.Header.Set("Sec-WebSocket-Key", key)
	req.Header.Set("Sec-WebSocket-Protocol", strings.Join(protocols, ", "))
	resp, err := c.send(r, req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= 300 {
		return nil, c.auth.explain(explainRefusal(r.responseError(resp)))
	}
	conn, err := upgradedConn(resp, key, protocols)
	if err != nil {
		_ = resp.Body.Close()
		return nil, r.wrap(err)
	}
	return newWebSocket(c.transport.ctx, conn, resp.Header.Get("Sec-WebSocket-Protocol")), nil
}

// onNewConnection keeps net/http from sending a request twice. It resends a GET when a
// reused connection breaks, though the server may have started the command. So each
// reused connection is closed before anything is written, and net/http takes another.
// Only a refused upgrade leaves one, since WebSocket requests share no connection with others.
func onNewConnection(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if got.Reused {
			_ = got.Conn.Close()
		}
	}})
}

func explainRefusal(e *StatusError) *StatusError {
	switch {
	case e.Code != http.StatusForbidden:
	case e.Message == "":
		e.Message = "the node or a proxy refused the WebSocket, perhaps for its subprotocol"
	default:
		e.Message += fmt.Sprintf(` (this call needs the permissions "get" and "create" on pods/%s)`, path.Base(e.Path))
	}
	return e
}

// upgradedConn checks the server's half of the handshake.
func upgradedConn(resp *http.Response, key string, protocols []string) (io.ReadWriteCloser, error) {
	accept := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) // fixed by RFC 6455
	conn, writable := resp.Body.(io.ReadWriteCloser)
	switch header := resp.Header; {
	case resp.StatusCode != http.StatusSwitchingProtocols:
		return nil, fmt.Errorf("the answer is %d and no upgrade; a proxy may not support WebSocket", resp.StatusCode)
	case !strings.EqualFold(header.Get("Upgrade"), "websocket"):
		return nil, fmt.Errorf("the server upgraded to %q, not to WebSocket", header.Get("Upgrade"))
	case header.Get("Sec-WebSocket-Accept") != base64.StdEncoding.EncodeToString(accept[:]):
		return nil, errors.New("the server's Sec-WebSocket-Accept does not match the request's key")
	case header.Get("Sec-WebSocket-Extensions") != "":
		return nil, errors.New("the server chose a WebSocket extension that was not offered")
	case !slices.Contains(protocols, header.Get("Sec-WebSocket-Protocol")):
		return nil, fmt.Errorf("the server chose the subprotocol %q, not one of %q", header.Get("Sec-WebSocket-Protocol"), protocols)
	case !writable:
		return nil, errors.New("the upgraded connection cannot be written to; Config.WrapTransport must keep the body of a 101 response")
	}
	return conn, nil
}
