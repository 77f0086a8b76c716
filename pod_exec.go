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
	"sync/atomic"
	"time"
)

// This file runs commands in pods and connects to their ports.

// Exec runs a command in a pod and waits for it. No shell reads the arguments. The error
// is nil only if the container runtime has reported exit code zero and all output has been
// written. For another exit code, the error wraps an [*ExitError]. After any other error the
// command may have run, or may still be running: Kubernetes does not stop the command when the
// context ends. Exec never starts a command twice.
//
// Send no more input than the command reads. If the command exits while input is arriving,
// Kubernetes can lose the exit code, and Exec then fails even though the command may have succeeded.
//
// Exec needs the permission create on pods/exec. With get as well, it can use WebSocket,
// which some proxies demand.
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
// context ends. It works like [Resource.Exec], but reports no exit code; read that from the pod's status.
//
// To use Stdin, the container's spec must set stdin. TTY must match the spec's tty. Unless the
// spec sets stdinOnce, the end of Stdin detaches from the process, so set KeepStdinOpen to get
// the output that follows.
//
// Attach needs the same permissions as Exec, on pods/attach.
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

	// Stdin is copied to the process's input, which is closed when Stdin returns EOF. If a Read
	// fails, the call fails too, but the process sees an ordinary end of input. A terminal's
	// input cannot be closed, so with TTY send "\x04" (Ctrl-D) instead.
	//
	// A Read that is still blocked when the call returns is left to finish, and its data
	// is discarded.
	Stdin io.Reader

	// With KeepStdinOpen, the process's input stays open after Stdin returns EOF. Set it behind
	// a proxy that allows only WebSocket, because closing the input needs SPDY. The
	// process must then know how much to read, as "head -c SIZE" does.
	KeepStdinOpen bool

	// Stdout and Stderr receive the output. If either is nil, that output is discarded. One
	// goroutine writes to both, and starts no Write after the call has returned. If a Write
	// is blocked when the context ends, the call waits for it for at most one second.
	Stdout, Stderr io.Writer

	TTY    bool                // give the process a terminal, whose output all goes to Stdout
	Resize <-chan TerminalSize // the terminal's first size and each change; needs TTY
}

// TerminalSize is the size of a terminal, in characters.
type TerminalSize struct{ Width, Height uint16 }

// ExitError reports that a command exited with a code other than zero.
type ExitError struct {
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprintf("the command exited with code %d", e.Code) }

// Dial connects to a TCP port of a pod, through the API server. The context covers only
// the dialling. The connection lasts until you close it or the client.
//
// Kubernetes does not say when the pod has accepted a connection. So if nothing listens
// on the port, Dial succeeds and the first Read returns the refusal. Read returns io.EOF
// only if the node closed the stream cleanly, and another error if the stream was cut. There is
// no CloseWrite. After a Write that times out, the connection is still usable, and
// exactly the bytes that Write reported as written are sent.
//
// Dial needs the same permissions as [Resource.Exec], on pods/portforward.
func (r Resource[T]) Dial(ctx context.Context, name string, port int) (net.Conn, error) {
	req, err := r.streamRequest("portforward", name)
	if err != nil {
		return nil, err
	}
	if port < 1 || port > math.MaxUint16 {
		return nil, r.errorf("port %d is not between 1 and 65535", port)
	}
	// SPDY comes first, because a node needs three times the CPU to receive data over WebSocket.
	stream, err := r.client.upgrade(ctx, req, spdyPortForward())
	if err == nil {
		stream.openSPDYStreams([]string{dataChannel: "data", errorChannel: "error"}, "port", strconv.Itoa(port), "requestid", "0")
	} else if spdyErr := err; ctx.Err() == nil { // a proxy may allow only WebSocket, or a role only get
		req.query = url.Values{"ports": {strconv.Itoa(port)}}
		stream, err = r.client.upgrade(ctx, req, webSocket())
		err = clearerError(err, spdyErr)
	}
	if err != nil {
		return nil, err
	}
	return newPodConn(stream, podAddr(fmt.Sprintf("%s:%d", name, port))), nil
}

// streamRequest starts a request for a subresource that is reached by an upgrade.
func (r Resource[T]) streamRequest(subresource, name string) (*request, error) {
	req, err := r.Subresource(subresource).requestFor(http.MethodGet, name)
	if err == nil && !r.kind.is(Pods) {
		return nil, r.errorf("only pods have %s", subresource)
	}
	return req, err
}

func (c *Client) streamProcess(ctx context.Context, req *request, o StreamOptions) error {
	if o.Resize != nil && !o.TTY {
		return req.wrap(errors.New("StreamOptions.Resize needs TTY"))
	}
	p := &process{StreamOptions: o, overSPDY: o.closesStdin()}
	err := p.connect(ctx, c, req)
	if !p.overSPDY && errors.Is(err, ErrForbidden) {
		// WebSocket needs the permission get, which SPDY does not. Nothing has started yet.
		p.overSPDY = true
		err = clearerError(err, p.connect(ctx, c, req))
	}
	if err != nil {
		return err
	}
	status, err := p.run(ctx)
	if err != nil {
		return req.wrap(err)
	}
	return exitError(req, status)
}

// clearerError picks the result to report when both protocols were tried. A 403 for WebSocket may only
// mean that the role lacks get. So SPDY's result says more, if that request got through to Kubernetes.
func clearerError(webSocketErr, spdyErr error) error {
	switch refusal := statusOf(spdyErr); {
	case !errors.Is(webSocketErr, ErrForbidden), errors.Is(spdyErr, ErrForbidden), refusal.fromProxy:
		return webSocketErr
	case spdyErr != nil && refusal.Code == 0:
		return errors.Join(webSocketErr, spdyErr)
	}
	return spdyErr
}

// closesStdin reports whether the input must be closed, which only SPDY can do.
func (o StreamOptions) closesStdin() bool { return o.Stdin != nil && !o.KeepStdinOpen && !o.TTY }

// The channels of exec and attach.
const (
	stdinChannel  = 0
	stdoutChannel = 1
	stderrChannel = 2
	statusChannel = 3
	resizeChannel = 4
)

const blockedOutputTimeout = time.Second // how long a blocked Write may outlast the context

// A process is the input and output of one Exec or Attach.
type process struct {
	StreamOptions
	overSPDY bool
	stream   *podStream
}

// connect opens the stream to the process.
func (p *process) connect(ctx context.Context, c *Client, req *request) (err error) {
	if p.Container != "" {
		req.query.Set("container", p.Container)
	}
	stdout, stderr := p.outputs()
	req.query.Set("stdin", strconv.FormatBool(p.Stdin != nil))
	req.query.Set("stdout", strconv.FormatBool(stdout))
	req.query.Set("stderr", strconv.FormatBool(stderr))
	req.query.Set("tty", strconv.FormatBool(p.TTY))
	wire := webSocket()
	if p.closesStdin() {
		wire = spdy(protocolV4, "closing Stdin needs SPDY; if a proxy allows only WebSocket, set KeepStdinOpen and run a command that knows how much to read")
	} else if p.overSPDY {
		wire = spdy(protocolV4, forbiddenHint)
	}
	p.stream, err = c.upgrade(ctx, req, wire)
	return err
}

// outputs reports which outputs to ask the server for.
func (p *process) outputs() (stdout, stderr bool) {
	// Attach uses the tty of the container's spec (GetAttach in pkg/kubelet/kubelet_pods.go, 1.34),
	// and over SPDY would wait forever for a stream of sizes. With stderr, the node refuses instead.
	stderr = !p.TTY && (p.Stderr != nil || p.overSPDY)
	return p.Stdout != nil || !stderr, stderr // the node demands at least one stream
}

// run copies until the server sends its status, and then ends the stream.
func (p *process) run(ctx context.Context) (status []byte, err error) {
	defer p.stream.end(nil)
	defer context.AfterFunc(ctx, func() { p.stream.end(causeOf(ctx)) })()
	go p.send()
	var report []byte
	received := make(chan error, 1)
	go func() {
		var err error
		report, err = p.receive()
		received <- err
	}()
	select {
	case err := <-received:
		return report, cmp.Or(p.stream.cause(), err)
	case <-p.stream.ctx.Done():
	}
	select {
	case <-received:
	case <-time.After(blockedOutputTimeout):
	}
	return nil, p.stream.cause()
}

// receive copies the output, and returns the status that follows it.
func (p *process) receive() ([]byte, error) {
	buf := make([]byte, maxMessageSize)
	outputs := map[byte]io.Writer{stdoutChannel: p.output("Stdout", p.Stdout), stderrChannel: p.output("Stderr", p.Stderr)}
	for {
		channel, err := p.stream.next()
		switch {
		case err == errPeerClosed:
			return nil, fmt.Errorf("the stream was cut before the exit status: %w", io.ErrUnexpectedEOF)
		case err != nil:
			return nil, err
		case outputs[channel] != nil:
			if _, err := io.CopyBuffer(outputs[channel], p.stream, buf); err != nil {
				return nil, err
			}
		case channel == statusChannel:
			// The server's first message is empty, and can be on this channel
			// (k8s.io/cri-streaming v0.37, pkg/streaming/remotecommand/websocket.go).
			if status, err := p.stream.readReport(); err != nil || len(status) > 0 {
				return status, err
			}
		}
	}
}

// output wraps w so that it receives no Write after the stream has ended.
func (p *process) output(name string, w io.Writer) io.Writer {
	w = cmp.Or(w, io.Discard)
	return writerFunc(func(data []byte) (int, error) {
		if err := p.stream.ctx.Err(); err != nil {
			return 0, err
		}
		n, err := w.Write(data)
		if err != nil {
			err = fmt.Errorf("writing to %s: %w", name, err)
		}
		return n, err
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// send copies the terminal's sizes and Stdin to the process.
func (p *process) send() {
	if p.overSPDY {
		stdout, stderr := p.outputs()
		types := []string{stdinChannel: "stdin", stdoutChannel: "stdout", stderrChannel: "stderr", statusChannel: "error", resizeChannel: "resize"}
		for channel, wanted := range []bool{p.Stdin != nil, stdout, stderr, true, p.TTY} {
			if !wanted {
				types[channel] = ""
			}
		}
		p.stream.openSPDYStreams(types)
	}
	if p.Resize != nil {
		go p.sendSizes()
	}
	if p.Stdin != nil && p.sendInput() && p.closesStdin() {
		_ = p.stream.write(p.stream.closeInput, 0)
	}
}

// sendInput copies Stdin, and reports whether it has sent all of it. A failed send is not an error
// here, because the process may just have exited. The receive method reports what happened.
func (p *process) sendInput() bool {
	send, buf := p.stream.sender(stdinChannel), make([]byte, maxMessageSize)
	for p.stream.ctx.Err() == nil {
		n, err := p.Stdin.Read(buf)
		switch {
		case send(buf[:n]) != nil:
			return false
		case err == io.EOF:
			return true
		case err != nil:
			p.stream.end(fmt.Errorf("reading Stdin: %w", err))
		}
	}
	return false
}

func (p *process) sendSizes() {
	send := p.stream.sender(resizeChannel)
	for {
		select {
		case <-p.stream.ctx.Done():
			return
		case size, open := <-p.Resize:
			if !open || send(fmt.Appendf(nil, `{"Width":%d,"Height":%d}`, size.Width, size.Height)) != nil {
				return
			}
		}
	}
}

// exitError returns nil if the status that ended a stream says success. For the exit code, see
// ServeExec in pkg/streaming/remotecommand/exec.go in k8s.io/cri-streaming. Before Kubernetes 1.36,
// that package was under pkg/cri in k8s.io/kubelet.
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
// the stream and a net.Pipe. Deadlines apply to the pipes, so they never interrupt a frame.
type podConn struct {
	stream  *podStream
	addr    podAddr
	in, out net.Conn // the caller's ends of the pipes
	closed  atomic.Bool
}

func newPodConn(stream *podStream, addr podAddr) *podConn {
	in, received := net.Pipe()
	out, toSend := net.Pipe()
	context.AfterFunc(stream.ctx, func() {
		_ = received.Close()
		_ = toSend.Close()
	})
	c := &podConn{stream: stream, addr: addr, in: in, out: out}
	go func() { stream.end(c.receive(received)) }()
	go c.send(toSend)
	return c
}

// receive copies the pod's data, and returns why there is no more.
func (c *podConn) receive(pipe io.Writer) error {
	buf := make([]byte, maxMessageSize)
	// Over WebSocket, each channel's first message is only the port's number.
	overSPDY := c.stream.method == http.MethodPost
	opened := [2]bool{overSPDY, overSPDY}
	for {
		channel, err := c.stream.next()
		switch {
		case err != nil:
			return err
		case channel > errorChannel:
		case !opened[channel]:
			opened[channel] = true
		case channel == dataChannel:
			// After Close the data is read and discarded. Unread data would cause a TCP
			// reset, and the pod could then lose the end of what we wrote.
			if _, err := io.CopyBuffer(pipe, c.stream, buf); err != nil && err != io.ErrClosedPipe {
				return err
			}
		default:
			report, err := c.stream.readReport()
			if err == nil && len(report) == 0 {
				return errPeerClosed // SPDY closes the error stream after all data, if nothing failed
			}
			return cmp.Or(err, errors.New(printable(string(report))))
		}
	}
}

// send copies what the caller writes, until the pipe is closed or the connection breaks.
func (c *podConn) send(pipe net.Conn) {
	defer func() { _ = pipe.Close() }()
	send, buf := c.stream.sender(dataChannel), make([]byte, maxMessageSize)
	for {
		n, err := pipe.Read(buf)
		if err != nil {
			// The pod sees the end of its input after everything that was sent before this frame.
			_ = c.stream.write(c.stream.closeInput, 0)
			return
		}
		if send(buf[:n]) != nil {
			// The stream is not ended here, because data or a refusal may still be unread.
			_ = sleep(c.stream.ctx, reasonTimeout)
			return
		}
	}
}

func (c *podConn) Read(p []byte) (int, error) {
	n, err := c.in.Read(p)
	if err == io.EOF && c.stream.cause() == errPeerClosed {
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
	if c.stream.cause() == errPeerClosed {
		return n, nil
	}
	return n, c.opError("write", err)
}

// Close returns at once. The stream ends in the background, once the pod has had time to read what was written.
func (c *podConn) Close() error {
	if c.closed.Swap(true) {
		return c.opError("close", net.ErrClosed)
	}
	_ = c.in.Close()
	_ = c.out.Close()
	go func() {
		_ = sleep(c.stream.ctx, lingerTimeout)
		c.stream.end(net.ErrClosed)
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
		err = cmp.Or(c.stream.cause(), errPeerClosed)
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

// deadlineError ignores the error that a pipe gives for a deadline once the stream has ended.
// The caller then goes on to Read, which says why the stream ended.
func (c *podConn) deadlineError(err error) error {
	if !c.closed.Load() {
		return nil
	}
	return c.opError("set", err)
}
