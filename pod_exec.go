package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// This file runs commands in pods and connects to their ports, over the WebSocket of
// pod_websocket.go.

// Exec runs a command in a pod and waits for it. No shell reads the arguments. The
// error is nil for exit code zero and wraps an [*ExitError] for another code. After any
// other error the command may have run, or may still be running: Kubernetes does not
// stop it when the context ends. Exec never starts a command twice.
//
// A cut stream is usually an error, and always is without Stdin or with KeepStdinOpen.
// To close Stdin, Kubernetes must translate the stream, and the translator reports success
// when it loses the command's status. Exec believes such a success only if no large input
// was left unsent and a second request still reaches the pod's node. Other cuts are wrongly
// reported as success. The likeliest one loses the end of a large output that is read slowly.
//
// Send no more input than the command reads. If it exits while more is arriving, Kubernetes
// can lose the exit code, and Exec then fails even though the command may have succeeded.
//
// Exec needs the permissions get and create on pods/exec.
func (r Resource[T]) Exec(ctx context.Context, name string, command []string, opts *StreamOptions) error {
	req, err := r.streamRequest("exec", name)
	if err != nil {
		return err
	}
	if len(command) == 0 || command[0] == "" {
		return r.errorf("Exec needs a command")
	}
	req.query = url.Values{"command": command}
	return r.client.streamProcess(ctx, req, orZero(opts))
}

// Attach connects to the main process of a container, until that process or the
// context ends. It is otherwise like [Resource.Exec], but reports no exit code: that
// is in the pod's status. Stdin and TTY need the same settings in the container's spec.
//
// Attach needs the permissions get and create on pods/attach.
func (r Resource[T]) Attach(ctx context.Context, name string, opts *StreamOptions) error {
	req, err := r.streamRequest("attach", name)
	if err != nil {
		return err
	}
	req.query = url.Values{}
	return r.client.streamProcess(ctx, req, orZero(opts))
}

// StreamOptions connects [Resource.Exec] or [Resource.Attach] to a process.
type StreamOptions struct {
	Container string // may be empty if the pod has only one

	// Stdin is the process's input, and its end closes that input. Servers before
	// Kubernetes 1.30 cannot close it. There, once the node has taken all of Stdin, the
	// call fails if the process writes nothing for 5 to 15 seconds, even if it is only slow.
	// A terminal has no end of input, so with TTY send "\x04" to a process that waits for one.
	//
	// A Read that is still blocked when the call returns is left to finish, and what it
	// reads is dropped.
	Stdin io.Reader

	// KeepStdinOpen keeps the end of Stdin from the process. Set it for a process that
	// ends by itself, such as an interactive shell. The exit status then comes straight
	// from the node, so that every cut is noticed, and old servers work like new ones.
	KeepStdinOpen bool

	// Stdout and Stderr get the output, which is dropped for one that is nil. One
	// goroutine writes to both, and begins no Write after the call has returned. A Write
	// that is blocked when the context ends delays the return by one second at most.
	Stdout, Stderr io.Writer

	TTY    bool                // give the process a terminal, whose output all goes to Stdout
	Resize <-chan TerminalSize // the terminal's first size and each change; needs TTY
}

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct{ Width, Height uint16 }

// ExitError is a command that ran to its end and exited with a code other than zero.
type ExitError struct {
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprintf("the command exited with code %d", e.Code) }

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

func (c *Client) streamProcess(ctx context.Context, req *request, o StreamOptions) error {
	if o.Resize != nil && !o.TTY {
		return req.wrap(errors.New("StreamOptions.Resize needs TTY"))
	}
	o.addTo(req.query)
	ws, err := c.upgrade(ctx, req, o.protocols()...)
	if err != nil {
		return err
	}
	s := &processStream{StreamOptions: o, ws: ws}
	status, err := s.run(ctx)
	if err != nil {
		return req.wrap(err)
	}
	if err := exitError(req, status); err != nil || ws.protocol == protocolV4 {
		return err
	}
	// The API server made this success up if its own stream to the node broke.
	if err := c.checkNodeResponds(ctx, req); err != nil {
		return req.wrap(fmt.Errorf("the stream may have been cut, since the node did not answer afterwards: %w", err))
	}
	// Input that piles up at the node makes it reset that stream. A few late keys do not.
	if s.unsentInput.Load() && ws.mayBeBackedUp() {
		return req.wrap(errUnsentInput)
	}
	return nil
}

var errUnsentInput = errors.New("the process ended while Stdin was still being sent, which can lose its exit code; " +
	"send no more input than it reads")

func (o StreamOptions) addTo(query url.Values) {
	if o.Container != "" {
		query.Set("container", o.Container)
	}
	stderr := o.Stderr != nil && !o.TTY
	query.Set("stdin", strconv.FormatBool(o.Stdin != nil))
	query.Set("stdout", strconv.FormatBool(o.Stdout != nil || !stderr)) // the node demands a stream
	query.Set("stderr", strconv.FormatBool(stderr))
	query.Set("tty", strconv.FormatBool(o.TTY))
}

// protocols offers version 5 only where stdin must be closed, because only version 4
// brings the node's own status.
func (o StreamOptions) protocols() []string {
	if o.Stdin == nil || o.KeepStdinOpen {
		return []string{protocolV4}
	}
	return []string{protocolV5, protocolV4}
}

// checkNodeResponds returns an error if the API server cannot reach the pod's node. It
// asks for neither a command nor a stream, which a node refuses without starting anything.
func (c *Client) checkNodeResponds(ctx context.Context, req *request) error {
	check := &request{method: req.method, path: req.path, query: url.Values{"container": req.query["container"]}}
	ws, err := c.upgrade(ctx, check, protocolV4)
	if err == nil {
		ws.end(nil)
		return nil
	}
	switch status := statusOf(err); {
	case status.Code == 0:
		return err
	case meansNodeLost(status):
		return errors.New(err.Error()) // as a StatusError it would say that the command was refused
	}
	return nil // the node's own refusal, or an admission policy's
}

// meansNodeLost includes a pod or a Node that is gone, and a pod that waits for a node. The
// connection to a machine that has vanished can outlast its Node and its pods.
func meansNodeLost(e *StatusError) bool {
	return e.Is(ErrUnavailable) || e.Is(ErrTimeout) || e.Is(ErrNotFound) ||
		strings.Contains(e.Message, "error dialing backend") || strings.Contains(e.Message, "does not have a host assigned")
}

// The channels of exec and attach.
const (
	stdinChannel  = 0
	stdoutChannel = 1
	stderrChannel = 2
	statusChannel = 3
	resizeChannel = 4
	closeChannel  = 255 // in version 5, closes the channel that the message names
)

const (
	blockedOutputTimeout = time.Second     // from the end of the context
	openStdinTimeout     = 5 * time.Second // of silence after an end of Stdin that could not be sent
)

var errCannotCloseStdin = errors.New("the process may be waiting for the end of Stdin, which this server cannot send (Kubernetes 1.30 can); " +
	"set KeepStdinOpen if the process ends by itself")

// A processStream carries the input and output of one Exec or Attach.
type processStream struct {
	StreamOptions
	ws *webSocket

	unsentInput atomic.Bool   // something was read from Stdin and has not been sent
	outputSteps atomic.Uint64 // counts the start and the end of each Write of output, so it is odd during one
}

// run copies until the server sends its status, and then ends the WebSocket.
func (s *processStream) run(ctx context.Context) (status []byte, err error) {
	defer s.ws.end(nil)
	defer context.AfterFunc(ctx, func() { s.ws.end(causeOf(ctx)) })()
	if s.Stdin != nil {
		go s.sendInput()
	}
	if s.Resize != nil {
		go s.sendSizes()
	}
	var report []byte
	received := make(chan error, 1)
	go func() {
		var err error
		report, err = s.receive()
		received <- err
	}()
	select {
	case err := <-received:
		return report, cmp.Or(s.ws.cause(), err)
	case <-s.ws.ctx.Done():
	}
	select {
	case <-received:
	case <-time.After(blockedOutputTimeout):
	}
	return nil, s.ws.cause()
}

// receive copies the output, and returns the status that follows it.
func (s *processStream) receive() ([]byte, error) {
	messages, buf := &s.ws.messages, make([]byte, maxMessageSize)
	outputs := map[byte]io.Writer{stdoutChannel: s.output("Stdout", s.Stdout), stderrChannel: s.output("Stderr", s.Stderr)}
	for {
		channel, err := messages.next()
		switch {
		case err == errPeerClosed:
			return nil, fmt.Errorf("the stream was cut before the exit status: %w", io.ErrUnexpectedEOF)
		case err != nil:
			return nil, err
		case outputs[channel] != nil:
			if _, err := io.CopyBuffer(outputs[channel], messages, buf); err != nil {
				return nil, err
			}
		case channel == statusChannel:
			// The server's first message is empty, and can be on this channel.
			if status, err := messages.readReport(); err != nil || len(status) > 0 {
				return status, err
			}
		}
	}
}

// output returns a writer that stops with the stream.
func (s *processStream) output(name string, w io.Writer) io.Writer {
	if w == nil {
		w = io.Discard
	}
	return writerFunc(func(p []byte) (int, error) {
		if err := s.ws.ctx.Err(); err != nil {
			return 0, err
		}
		s.outputSteps.Add(1)
		defer s.outputSteps.Add(1)
		n, err := w.Write(p)
		if err != nil {
			err = fmt.Errorf("writing to %s: %w", name, err)
		}
		return n, err
	})
}

// sendInput copies Stdin. If a send fails, the process may just have ended, so it is
// left to receive to say what happened.
func (s *processStream) sendInput() {
	buf := make([]byte, maxMessageSize)
	for s.ws.ctx.Err() == nil {
		n, err := s.Stdin.Read(buf)
		s.unsentInput.Store(n > 0)
		if s.ws.send(stdinChannel, buf[:n]) != nil {
			return
		}
		s.unsentInput.Store(false)
		if err == io.EOF {
			s.closeInput()
			return
		}
		if err != nil {
			s.ws.end(fmt.Errorf("reading Stdin: %w", err))
		}
	}
}

func (s *processStream) closeInput() {
	switch {
	case s.KeepStdinOpen:
	case s.ws.protocol == protocolV5:
		_ = s.ws.send(closeChannel, []byte{stdinChannel})
	default:
		s.failWhenSilent()
	}
}

// failWhenSilent ends a stream whose process seems to wait for more input. A process
// that has input left to read, or whose output is being written, does not.
func (s *processStream) failWhenSilent() {
	for {
		before, unread := s.outputSteps.Load(), s.ws.mayBeBackedUp()
		if sleep(s.ws.ctx, openStdinTimeout) != nil {
			return
		}
		if !unread && before%2 == 0 && s.outputSteps.Load() == before {
			s.ws.end(errCannotCloseStdin)
		}
	}
}

func (s *processStream) sendSizes() {
	for {
		select {
		case <-s.ws.ctx.Done():
			return
		case size, open := <-s.Resize:
			if !open || s.ws.send(resizeChannel, fmt.Appendf(nil, `{"Width":%d,"Height":%d}`, size.Width, size.Height)) != nil {
				return
			}
		}
	}
}

// exitError returns nil if the status that ended a stream says success.
func exitError(req *request, report []byte) error {
	var outcome struct{ Status string }
	if json.Unmarshal(report, &outcome) == nil && outcome.Status == "Success" {
		return nil
	}
	failure := req.parseStatus(http.StatusInternalServerError, report)
	for _, cause := range failure.Causes {
		if code, err := strconv.Atoi(cause.Message); cause.Reason == "ExitCode" && err == nil && code != 0 {
			return req.wrap(&ExitError{Code: code})
		}
	}
	return failure
}

// The channels of a port-forward to one port.
const (
	dataChannel  = 0
	errorChannel = 1
)

const (
	lingerTimeout = 30 * time.Second // for the pod to read what was written before Close
	reasonTimeout = time.Second      // for the server's reason to arrive after a write has failed
)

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
	_, err = c.out.Write(nil)
	if c.ws.cause() == errPeerClosed {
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
