package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"
)

// The channels of a port-forward to one port.
const (
	dataChannel  = 0
	errorChannel = 1
)

const (
	lingerTimeout = 30 * time.Second // for the pod to read what was written before Close
	reasonTimeout = time.Second      // for the server's reason to arrive after a write has failed
)

// Dial connects to a TCP port of a pod, through the API server. The context covers only
// the dialling. The connection lasts until it or the client is closed.
//
// Kubernetes does not say when the pod has accepted a connection. So if nothing listens
// on the port, Dial succeeds and the first Read returns the refusal. Read returns io.EOF
// only if the node ended the stream in order, and another error if it was cut. There is
// no CloseWrite. After a Write that times out, the connection is still usable, and
// exactly the bytes that Write counted are sent.
//
// Dial needs the permissions get and create on pods/portforward.
func (r Resource[T]) Dial(ctx context.Context, name string, port int) (net.Conn, error) {
	req, err := r.streamRequest("portforward", name)
	if err != nil {
		return nil, err
	}
	if port < 1 || port > math.MaxUint16 {
		return nil, r.errorf("port %d is not between 1 and 65535", port)
	}
	req.query = url.Values{"ports": {strconv.Itoa(port)}}
	ws, err := r.client.upgrade(ctx, req, protocolV4)
	if err != nil {
		return nil, err
	}
	return newPodConn(ws, podAddr(fmt.Sprintf("%s:%d", name, port))), nil
}

// A podAddr is a pod's name and port.
type podAddr string

func (podAddr) Network() string  { return "portforward" }
func (a podAddr) String() string { return string(a) }

// A podConn is one connection to a pod. A goroutine for each direction copies between
// the WebSocket and a net.Pipe. Deadlines apply to the pipes, so they never tear a frame.
type podConn struct {
	ws      *webSocket
	addr    podAddr
	in, out net.Conn // the caller's ends of the pipes
	closed  atomic.Bool
}

func newPodConn(ws *webSocket, addr podAddr) *podConn {
	in, received := net.Pipe()
	out, toSend := net.Pipe()
	context.AfterFunc(ws.ctx, func() {
		_ = received.Close()
		_ = toSend.Close()
	})
	c := &podConn{ws: ws, addr: addr, in: in, out: out}
	go func() { ws.end(c.receive(received)) }()
	go c.send(toSend)
	return c
}

// receive copies the pod's data, and returns why there is no more.
func (c *podConn) receive(pipe io.Writer) error {
	messages, buf := &c.ws.messages, make([]byte, maxMessageSize)
	var opened [2]bool
	for {
		channel, err := messages.next()
		switch {
		case err != nil:
			return err
		case channel > errorChannel:
		case !opened[channel]:
			opened[channel] = true // each channel's first message is only the port's number
		case channel == dataChannel:
			// After Close the data is read and dropped, because data left unread would
			// reset the connection before the pod has all that was written.
			if _, err := io.CopyBuffer(pipe, messages, buf); err != nil && err != io.ErrClosedPipe {
				return err
			}
		default:
			report, err := messages.readReport()
			return cmp.Or(err, errors.New(printable(string(report))))
		}
	}
}

// send copies what the caller writes, until the pipe is closed or the connection breaks.
func (c *podConn) send(pipe net.Conn) {
	defer func() { _ = pipe.Close() }()
	buf := make([]byte, maxMessageSize)
	for {
		n, err := pipe.Read(buf)
		if err != nil {
			_ = c.ws.sendClose()
			return
		}
		if c.ws.send(dataChannel, buf[:n]) != nil {
			// The stream is not ended here, because data or a refusal may still be unread.
			_ = sleep(c.ws.ctx, reasonTimeout)
			return
		}
	}
}

func (c *podConn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if err == io.EOF && c.ws.cause() == errPeerClosed {
		return n, io.EOF
	}
	return n, c.opError("read", err)
}

func (c *podConn) Write(p []byte) (int, error) {
	n, err := c.out.Write(p)
	if err != nil {
		return n, c.opError("write", err)
	}
	// An empty write waits until send has passed p to the operating system, so that p is
	// not lost if the program exits now. It is no error if the pod reads p and closes first.
	if _, err = c.out.Write(nil); c.ws.cause() == errPeerClosed {
		return n, nil
	}
	return n, c.opError("write", err)
}

// Close returns at once. The stream ends when the server has read all that was written.
func (c *podConn) Close() error {
	if c.closed.Swap(true) {
		return c.opError("close", net.ErrClosed)
	}
	_ = c.in.Close()
	_ = c.out.Close()
	go func() {
		_ = sleep(c.ws.ctx, lingerTimeout)
		c.ws.end(net.ErrClosed)
	}()
	return nil
}

// opError turns an error of a pipe into what a TCP connection would return.
func (c *podConn) opError(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case c.closed.Load():
		err = net.ErrClosed
	case err == io.EOF || err == io.ErrClosedPipe:
		err = cmp.Or(c.ws.cause(), errPeerClosed)
	default:
		err = cmp.Or(errors.Unwrap(err), err) // a timeout, without the pipe's own OpError
	}
	return &net.OpError{Op: op, Net: c.addr.Network(), Addr: c.addr, Err: err}
}

func (c *podConn) LocalAddr() net.Addr  { return podAddr("client:0") }
func (c *podConn) RemoteAddr() net.Addr { return c.addr }

func (c *podConn) SetDeadline(t time.Time) error {
	return cmp.Or(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *podConn) SetReadDeadline(t time.Time) error { return c.deadlineError(c.in.SetReadDeadline(t)) }
func (c *podConn) SetWriteDeadline(t time.Time) error {
	return c.deadlineError(c.out.SetWriteDeadline(t))
}

// deadlineError hides that a pipe refuses deadlines once the stream has ended, so that
// the caller goes on to Read and learns the reason.
func (c *podConn) deadlineError(err error) error {
	if !c.closed.Load() {
		return nil
	}
	return c.opError("set", err)
}
