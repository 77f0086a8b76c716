package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"
)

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
