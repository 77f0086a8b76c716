package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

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
