package kube

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"
)

// This file has what Exec, Attach and Dial share: the HTTP upgrade, and then a stream of messages
// with pings. Each message belongs to a numbered channel, such as stdout. The frames that carry
// the messages are in pod_websocket.go and pod_exec_spdy.go.

// protocolV4 is the subprotocol that the API server passes on to the container runtime. Version 5
// can close stdin over WebSocket, but the API server translates it, and reports success when its
// connection to the node breaks (k8s.io/apiserver, pkg/util/proxy/streamtranslator.go, on by default from 1.30).
const protocolV4 = "v4.channel.k8s.io"

// A protocol is the handshake and the frames of WebSocket or of SPDY.
type protocol struct {
	method            string
	request, response []headerField // the headers to send, and those that must come back
	proxyHint         string        // advice for an error that a proxy may have caused

	readFrames    func(*podStream) (channel byte, err error) // reads up to the start of the next message's data
	appendMessage func(frame []byte, channel byte, data []byte) []byte
	ping          func(sent uint64) []byte // returns a ping's frames, given the bytes of data sent so far
	echoed        func(*podStream)         // handles the echo of a SPDY ping
	closeInput    []byte                   // the frame that ends the input on channel 0; over WebSocket it ends the whole stream
}

type headerField struct{ name, value string }

// upgrade opens a stream. The context covers only the handshake. The request may start a
// command, so it is retried only after a 401.
func (c *Client) upgrade(ctx context.Context, r *request, p protocol) (*podStream, error) {
	r.method = p.method
	ctx, clock := c.timeouts.stream.start(ctx)
	defer clock.stop()
	req, err := http.NewRequestWithContext(ctx, r.method, c.server.String()+r.path+"?"+r.query.Encode(), nil)
	if err != nil {
		return nil, r.wrap(err)
	}
	req.Header.Set("Connection", "Upgrade")
	for _, field := range p.request {
		req.Header.Set(field.name, field.value)
	}
	resp, err := c.send(r, req)
	if errors.Is(err, io.EOF) && !errors.As(err, new(unsentError)) {
		return nil, fmt.Errorf("%w: the connection was closed with no response (%s)", err, p.proxyHint)
	}
	if err != nil {
		return nil, err
	}
	if resp.StatusCode >= 300 {
		return nil, c.auth.explain(p.explainRefusal(r.responseError(resp), resp.Header))
	}
	conn, err := p.upgradedConn(resp)
	if err != nil {
		_ = resp.Body.Close()
		return nil, r.wrap(err)
	}
	return newPodStream(c.transport.ctx, conn, p), nil
}

// explainRefusal adds advice to a refused upgrade. In Kubernetes 1.34, "Upgrade request required"
// is in k8s.io/apimachinery, pkg/util/proxy/upgradeaware.go.
func (p protocol) explainRefusal(e *StatusError, header http.Header) *StatusError {
	fromAPIServer := e.Reason != "" || header.Get("Audit-Id") != ""
	lostHeaders := e.Message == "Upgrade request required"
	switch {
	case fromAPIServer && e.Code == http.StatusForbidden:
		e.Message += fmt.Sprintf(` (grant the permissions "get" and "create" on pods/%s)`, path.Base(e.Path))
	case lostHeaders, !fromAPIServer && !isNodeRefusal(e, header):
		e.Message, e.fromProxy = strings.TrimSpace(e.Message+" ("+p.proxyHint+")"), true
	}
	return e
}

// isNodeRefusal reports whether the kubelet sent the error (pkg/kubelet/server/server.go in Kubernetes 1.34).
func isNodeRefusal(e *StatusError, header http.Header) bool {
	switch e.Code {
	case http.StatusUnauthorized, http.StatusNotFound, http.StatusTooManyRequests, http.StatusInternalServerError:
		return strings.HasPrefix(header.Get("Content-Type"), "text/plain")
	}
	return strings.HasPrefix(e.Message, "Forbidden (user=") || e.Message == "Debug endpoints are disabled."
}

// upgradedConn checks the response to the handshake, and returns the connection.
func (p protocol) upgradedConn(resp *http.Response) (io.ReadWriteCloser, error) {
	if resp.StatusCode != http.StatusSwitchingProtocols {
		return nil, fmt.Errorf("the response is %d and no upgrade (%s)", resp.StatusCode, p.proxyHint)
	}
	for _, want := range p.response {
		if got := resp.Header.Get(want.name); !strings.EqualFold(got, want.value) {
			return nil, fmt.Errorf("the response's %s header is %q, not %q (%s)", want.name, got, want.value, p.proxyHint)
		}
	}
	conn, writable := resp.Body.(io.ReadWriteCloser)
	if !writable {
		return nil, errors.New("the upgraded connection cannot be written to; Config.WrapTransport must keep the body of a 101 response")
	}
	return conn, nil
}

const (
	pingInterval   = 5 * time.Second
	maxSilence     = 30 * time.Second
	maxMessageSize = 32 << 10 // the most data that we send in one message
	maxReportSize  = 1 << 20  // limits a status or an error, the only messages that are held in memory
	smallInput     = 4000     // this much input fits in any pipe, socket or terminal, even if the process reads nothing
)

var (
	errPeerClosed = errors.New("the other end closed the connection") // cleanly, between two messages
	errDeadPeer   = errors.New("the server has not responded to pings for 30s")
)

// A podStream is the client's end of a stream to a pod. Any goroutine may send. One goroutine
// reads the messages in turn, as from a tar.Reader, so even a huge message takes no memory.
type podStream struct {
	protocol

	ctx    context.Context         // ends with the stream, and holds the reason
	end    context.CancelCauseFunc // also closes conn
	client context.Context         // ends with the Client
	conn   io.ReadWriteCloser

	src       *bufio.Reader
	left      uint64 // the unread bytes of the current frame
	continued bool   // another WebSocket frame of the current message follows
	scratch   [maxControl]byte

	silence     *time.Ticker  // runs only while a read waits for the server
	silentTicks atomic.Int64  // the ticks since that read began
	sent        atomic.Uint64 // the bytes of all messages, counted before they are written
	confirmed   atomic.Uint64 // how many of those bytes the server is known to have read
	controls    chan struct{} // has a value for each ping or pong that waits to be sent
	writing     chan struct{} // a lock that guards writing to conn
}

// newPodStream returns a stream that lasts until s.end is called or the client's context ends.
func newPodStream(client context.Context, conn io.ReadWriteCloser, p protocol) *podStream {
	s := &podStream{
		protocol: p, client: client, conn: conn,
		silence: time.NewTicker(forever), controls: make(chan struct{}, 4), writing: make(chan struct{}, 1),
	}
	s.ctx, s.end = context.WithCancelCause(client)
	s.src = bufio.NewReader(readerFunc(s.readConn))
	go s.keepAlive()
	return s
}

// cause returns why the stream has ended, or nil. Closing the client can break the
// connection a moment before ctx ends, so the client's context is checked too.
func (s *podStream) cause() error {
	return cmp.Or(context.Cause(s.ctx), context.Cause(s.client))
}

// readConn runs the ping timer only while it waits for the server. So a slow consumer does not
// count as a silent server, and causes no ping. A server that has finished would respond to a ping
// with a TCP reset, and discard the output that it still holds (RFC 1122, section 4.2.2.13).
func (s *podStream) readConn(p []byte) (int, error) {
	s.silentTicks.Store(0)
	s.silence.Reset(pingInterval)
	defer s.silence.Stop()
	n, err := s.conn.Read(p)
	if err != nil {
		err = cmp.Or(s.cause(), err)
	}
	return n, err
}

// next skips to the next message, and returns its channel. Read then gives its data.
func (s *podStream) next() (channel byte, err error) {
	if _, err := io.Copy(io.Discard, s); err != nil {
		return 0, err
	}
	return s.readFrames(s)
}

// Read returns io.EOF only at the end of a whole message.
func (s *podStream) Read(p []byte) (int, error) {
	for s.left == 0 {
		if !s.continued {
			return 0, io.EOF
		}
		if err := s.nextFrame(opContinuation); err != nil {
			return 0, err
		}
	}
	n, err := s.src.Read(p[:min(uint64(len(p)), s.left)])
	s.left -= uint64(n)
	return n, streamCut(err)
}

// readSmall returns n bytes, which are valid until the next read.
func (s *podStream) readSmall(n int) ([]byte, error) {
	_, err := io.ReadFull(s.src, s.scratch[:n])
	return s.scratch[:n], streamCut(err)
}

// readReport returns the rest of the current message, which is a status or an error text.
func (s *podStream) readReport() ([]byte, error) {
	report, err := io.ReadAll(io.LimitReader(s, maxReportSize+1))
	if len(report) > maxReportSize {
		return nil, errors.New("the server's report on the stream is larger than 1 MiB")
	}
	return report, err
}

// keepAlive pings a silent server, and closes the connection when the stream ends.
func (s *podStream) keepAlive() {
	for {
		select {
		case <-s.ctx.Done():
			_ = s.conn.Close()
			return
		case <-s.silence.C:
			s.sendControl(s.ping(s.sent.Load()))
			silence := time.Duration(s.silentTicks.Add(1)) * pingInterval
			if silence >= maxSilence && !s.mayBeBackedUp() {
				s.end(errDeadPeer)
			}
		}
	}
}

// mayBeBackedUp reports whether our pings may be waiting behind input that the pod is
// slow to read. Silence then proves nothing, and only TCP can detect a dead connection.
func (s *podStream) mayBeBackedUp() bool {
	sent := s.sent.Load()
	return sent > smallInput && sent != s.confirmed.Load()
}

// sendControl sends a ping or a pong in the background, so that a stuck write stops neither
// reading nor keepAlive. If several are waiting already, one more would be of no use.
func (s *podStream) sendControl(frame []byte) {
	select {
	case s.controls <- struct{}{}:
		go func() {
			_ = s.write(frame, 0) // the reader reports a broken connection
			<-s.controls
		}()
	default:
	}
}

// sender returns a function with which one goroutine sends messages to a channel. A message
// may have up to maxMessageSize bytes. Empty messages are not sent.
func (s *podStream) sender(channel byte) func(data []byte) error {
	var frame []byte
	return func(data []byte) error {
		if len(data) == 0 {
			return nil
		}
		frame = s.appendMessage(frame[:0], channel, data)
		return s.write(frame, len(data))
	}
}

// write sends whole frames, which carry dataSize bytes of messages.
func (s *podStream) write(frames []byte, dataSize int) error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	if s.ctx.Err() != nil {
		return net.ErrClosed
	}
	s.sent.Add(uint64(dataSize))
	_, err := s.conn.Write(frames)
	return err
}

// streamCut wraps an error from reading the connection. The server announces a clean end
// with a frame, so io.EOF is an error too.
func streamCut(err error) error {
	switch err {
	case nil:
		return nil
	case io.EOF:
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the stream was cut: %w", err)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
