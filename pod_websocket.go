package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// This file is a WebSocket client (RFC 6455) with only what Kubernetes needs: the handshake,
// then messages and pings, then frames.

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
	req, err := http.NewRequestWithContext(ctx, r.method, c.server.String()+r.path+"?"+r.query.Encode(), nil)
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
		return nil, fmt.Errorf("the response is %d and no upgrade; a proxy may not support WebSocket", resp.StatusCode)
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

const (
	pingInterval   = 5 * time.Second
	maxSilence     = 30 * time.Second
	maxMessageSize = 32 << 10 // of the data that we send
	// smallInput fits in any pipe, socket or terminal, even if the process reads nothing.
	smallInput = 4000
)

var errDeadPeer = errors.New("the server has answered no ping for 30s")

// A webSocket is the client's end of a stream to a pod. One goroutine reads its
// messages, and any may send.
type webSocket struct {
	protocol string
	messages messageReader

	ctx    context.Context         // ends with the stream, and holds the reason
	end    context.CancelCauseFunc // also closes conn
	client context.Context         // ends with the Client
	conn   io.ReadWriteCloser

	silence     *time.Ticker  // runs only while a read waits for the server
	silentTicks atomic.Int64  // since that read began
	sent        atomic.Uint64 // the bytes of all messages, counted before they are written
	confirmed   atomic.Uint64 // how many of those the server had read at its last pong
	controls    chan controlFrame

	writing   chan struct{} // a lock that guards writing to conn, and the fields below
	frame     []byte
	closeSent bool
}

// A controlFrame is a ping or a pong that waits to be sent.
type controlFrame struct {
	opcode  byte
	payload []byte
}

// newWebSocket returns a WebSocket that lasts until its end is called or client ends.
func newWebSocket(client context.Context, conn io.ReadWriteCloser, protocol string) *webSocket {
	ws := &webSocket{
		protocol: protocol, client: client, conn: conn,
		silence: time.NewTicker(forever), controls: make(chan controlFrame, 4), writing: make(chan struct{}, 1),
	}
	ws.messages = messageReader{src: bufio.NewReader(readerFunc(ws.readConn)), onControl: ws.onControl}
	ws.ctx, ws.end = context.WithCancelCause(client)
	go ws.keepAlive()
	go ws.sendControls()
	return ws
}

// cause returns why the stream has ended, or nil. Closing the client can break the
// connection a moment before ctx ends, so the client is asked too.
func (ws *webSocket) cause() error {
	return cmp.Or(context.Cause(ws.ctx), context.Cause(ws.client))
}

// readConn times the server's silence, of which a slow consumer is no part. Nor is a
// ping sent while the consumer is slow: a server that has finished would answer with a
// TCP reset, and drop the output that it still holds.
func (ws *webSocket) readConn(p []byte) (int, error) {
	ws.silentTicks.Store(0)
	ws.silence.Reset(pingInterval)
	defer ws.silence.Stop()
	n, err := ws.conn.Read(p)
	if err != nil {
		err = cmp.Or(ws.cause(), err)
	}
	return n, err
}

// keepAlive pings a silent server, and closes the connection when the stream ends.
func (ws *webSocket) keepAlive() {
	for {
		select {
		case <-ws.ctx.Done():
			_ = ws.conn.Close()
			return
		case <-ws.silence.C:
			// A ping carries the count of bytes sent, which its pong confirms.
			ws.queueControl(opPing, binary.BigEndian.AppendUint64(nil, ws.sent.Load()))
			if ws.silentTicks.Add(1) >= int64(maxSilence/pingInterval) && !ws.mayBeBackedUp() {
				ws.end(errDeadPeer)
			}
		}
	}
}

// mayBeBackedUp reports whether our pings may be waiting behind input that the pod is
// slow to read. Silence then proves nothing, and only TCP can find the connection dead.
func (ws *webSocket) mayBeBackedUp() bool {
	sent := ws.sent.Load()
	return sent > smallInput && sent != ws.confirmed.Load()
}

func (ws *webSocket) onControl(opcode byte, payload []byte) {
	if opcode == opPing {
		ws.queueControl(opPong, bytes.Clone(payload))
	} else if len(payload) == 8 {
		ws.confirmed.Store(binary.BigEndian.Uint64(payload))
	}
}

// queueControl never blocks. The queue fills only while a write is stuck, when one
// more ping or pong would be of no use.
func (ws *webSocket) queueControl(opcode byte, payload []byte) {
	select {
	case ws.controls <- controlFrame{opcode, payload}:
	default:
	}
}

// sendControls has a goroutine of its own, so that a stuck write stops neither reading
// nor keepAlive.
func (ws *webSocket) sendControls() {
	for {
		select {
		case <-ws.ctx.Done():
			return
		case control := <-ws.controls:
			_ = ws.writeFrame(control.opcode, nil, control.payload) // the reader reports a broken connection
		}
	}
}

// send writes one message of at most maxMessageSize bytes to a channel, unless data is empty.
func (ws *webSocket) send(channel byte, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return ws.writeFrame(opBinary, []byte{channel}, data)
}

// sendClose asks the server to close, once it has read all that was sent.
func (ws *webSocket) sendClose() error {
	return ws.writeFrame(opClose, nil, binary.BigEndian.AppendUint16(nil, closeNormal))
}

func (ws *webSocket) writeFrame(opcode byte, head, body []byte) error {
	select {
	case ws.writing <- struct{}{}:
		defer func() { <-ws.writing }()
	case <-ws.ctx.Done():
		return net.ErrClosed
	}
	if ws.closeSent || ws.ctx.Err() != nil {
		return net.ErrClosed
	}
	switch opcode {
	case opBinary:
		ws.sent.Add(uint64(len(head) + len(body)))
	case opClose:
		ws.closeSent = true
	}
	ws.frame = appendFrame(ws.frame[:0], opcode, head, body)
	_, err := ws.conn.Write(ws.frame)
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// The parts of a WebSocket frame, from RFC 6455.
const (
	opContinuation = 0x0
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xa

	finalBit   = 0x80 // in the first byte, beside the opcode
	maskBit    = 0x80 // in the second byte, beside the length
	length16   = 126  // the length follows in two bytes
	length64   = 127  // the length follows in eight bytes
	maxControl = 125  // the largest payload of a control frame

	closeNormal = 1000
)

// errPeerClosed is the orderly end of a WebSocket: a close frame between two messages.
var errPeerClosed = errors.New("the other end closed the connection")

// appendFrame appends a whole, masked message whose payload is head and then body.
// It never fragments, because Kubernetes drops continuation frames. The payload must
// be shorter than 64 KiB.
func appendFrame(frame []byte, opcode byte, head, body []byte) []byte {
	if size := len(head) + len(body); size < length16 {
		frame = append(frame, finalBit|opcode, maskBit|byte(size))
	} else {
		frame = binary.BigEndian.AppendUint16(append(frame, finalBit|opcode, maskBit|length16), uint16(size))
	}
	frame = append(frame, 0, 0, 0, 0)
	start := len(frame)
	_, _ = rand.Read(frame[start-4:]) // it never fails
	frame = append(append(frame, head...), body...)
	mask(frame[start:], binary.LittleEndian.Uint32(frame[start-4:]))
	return frame
}

func mask(payload []byte, key uint32) {
	wide := uint64(key)<<32 | uint64(key)
	for ; len(payload) >= 8; payload = payload[8:] {
		binary.LittleEndian.PutUint64(payload, binary.LittleEndian.Uint64(payload)^wide)
	}
	for i := range payload {
		payload[i] ^= byte(wide >> (8 * i))
	}
}

// A messageReader reads a server's messages one after another, as a tar.Reader reads
// files. It holds no message in memory, whatever length a frame claims.
type messageReader struct {
	src       *bufio.Reader
	onControl func(opcode byte, payload []byte) // gets pings and pongs, and must not keep the payload

	left      uint64 // the unread bytes of the current frame
	continued bool   // another frame of the current message follows
	scratch   [maxControl]byte
}

// next skips to the next message that is not empty, and returns its first byte, which
// is its channel. Read then gives the rest.
func (r *messageReader) next() (channel byte, err error) {
	for {
		if _, err := io.Copy(io.Discard, r); err != nil {
			return 0, err
		}
		if err := r.nextFrame(opBinary); err != nil {
			return 0, err
		}
		if _, err := io.ReadFull(r, r.scratch[:1]); err != io.EOF {
			return r.scratch[0], err
		}
	}
}

// Read returns io.EOF only at the end of a whole message.
func (r *messageReader) Read(p []byte) (int, error) {
	for r.left == 0 {
		if !r.continued {
			return 0, io.EOF
		}
		if err := r.nextFrame(opContinuation); err != nil {
			return 0, err
		}
	}
	n, err := r.src.Read(p[:min(uint64(len(p)), r.left)])
	r.left -= uint64(n)
	return n, streamCut(err)
}

// maxReportSize bounds the only messages that are held in memory: a status or an error.
const maxReportSize = 1 << 20

// readReport returns the rest of the current message.
func (r *messageReader) readReport() ([]byte, error) {
	report, err := io.ReadAll(io.LimitReader(r, maxReportSize+1))
	if len(report) > maxReportSize {
		return nil, errors.New("the server's report on the stream is larger than 1 MiB")
	}
	return report, err
}

// nextFrame handles control frames until it has read the header of a data frame,
// which must have the wanted opcode.
func (r *messageReader) nextFrame(want byte) error {
	for {
		opcode, final, size, err := r.readHeader()
		switch {
		case err != nil:
			return err
		case opcode == want:
			r.left, r.continued = size, !final
			return nil
		case opcode != opClose && opcode != opPing && opcode != opPong:
			return fmt.Errorf("invalid WebSocket frame: unexpected opcode %#x", opcode)
		case !final || size > maxControl:
			return errors.New("invalid WebSocket frame: a control frame is fragmented or too long")
		}
		payload, err := r.readSmall(int(size))
		if err != nil {
			return err
		}
		if opcode == opClose {
			return r.closeError(payload)
		}
		r.onControl(opcode, payload)
	}
}

// readHeader leaves the reserved bits in the opcode, so that a frame with one is refused.
func (r *messageReader) readHeader() (opcode byte, final bool, size uint64, err error) {
	header, err := r.readSmall(2)
	if err != nil {
		return 0, false, 0, err
	}
	opcode, final, size = header[0]&^finalBit, header[0]&finalBit != 0, uint64(header[1])
	switch {
	case size&maskBit != 0:
		err = errors.New("invalid WebSocket frame: the server masked it")
	case size == length16:
		header, err = r.readSmall(2)
		size = uint64(binary.BigEndian.Uint16(header))
	case size == length64:
		header, err = r.readSmall(8)
		size = binary.BigEndian.Uint64(header)
		if err == nil && size > math.MaxInt64 {
			err = errors.New("invalid WebSocket frame: its length is negative")
		}
	}
	return opcode, final, size, err
}

// readSmall returns n bytes, which are valid until the next read.
func (r *messageReader) readSmall(n int) ([]byte, error) {
	_, err := io.ReadFull(r.src, r.scratch[:n])
	return r.scratch[:n], streamCut(err)
}

func (r *messageReader) closeError(payload []byte) error {
	switch {
	case len(payload) == 1:
		return errors.New("invalid WebSocket frame: half a close code")
	case len(payload) > 1 && binary.BigEndian.Uint16(payload) != closeNormal:
		return fmt.Errorf("the stream was cut with WebSocket close code %d %q: %w", binary.BigEndian.Uint16(payload), payload[2:], io.ErrUnexpectedEOF)
	case r.continued:
		return streamCut(io.EOF)
	}
	return errPeerClosed
}

// streamCut explains an error of the connection. An orderly end has a close frame, so
// io.EOF is an error too.
func streamCut(err error) error {
	switch err {
	case nil:
		return nil
	case io.EOF:
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the stream was cut: %w", err)
}
