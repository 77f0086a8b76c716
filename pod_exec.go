package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
)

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

// Exec runs a command in a pod and waits for it. No shell reads the arguments. The
// error is nil for exit code zero and wraps an [*ExitError] for another code. After any
// other error the command may have run, or may still be running: Kubernetes does not
// stop it when the context ends. Exec never starts a command twice.
//
// A stream that is cut is an error, with one gap. To close Stdin, the API server must
// translate the stream, and it then reports success if it loses the node's report. Exec
// believes such a success only if no large input was left unsent and the pod's node can
// still be reached, which takes a second request. A break that leaves neither sign passes
// for success. The likeliest one loses the end of a large output that is read slowly.
// Without Stdin, or with KeepStdinOpen, there is no gap.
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
	if err := c.checkNodeAnswers(ctx, req); err != nil {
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

// checkNodeAnswers returns an error if the API server cannot reach the pod's node. It
// asks for neither a command nor a stream, which a node refuses without starting anything.
func (c *Client) checkNodeAnswers(ctx context.Context, req *request) error {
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
