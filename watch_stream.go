package kube

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"
)

// errRoutine is the cause with which we end a stream that has not failed.
var errRoutine = errors.New("routine reconnect")

// errSilent ends a stream that has sent nothing for a long time. Either nothing
// changed or the connection is dead, so the next request uses a new connection.
var errSilent = errors.Join(errRoutine, errNoResponse)

// A stream is one watch request.
type stream struct {
	request *request
	body    io.ReadCloser
	cancel  context.CancelCauseFunc
	timeout time.Duration // after which the server was asked to end it
}

// streamTimers say when the client ends a stream.
type streamTimers struct {
	idle        time.Duration // without a line
	idleCause   error
	maxDuration time.Duration
}

func (s scope) openStream(ctx context.Context, namespace, version string, serverTimeout time.Duration) (*stream, error) {
	seconds := wholeSeconds(randomBetween(serverTimeout-serverTimeout/10, serverTimeout))
	req := s.collection(namespace, "PartialObjectMetadata", url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"},
		"resourceVersion": {version}, "timeoutSeconds": {strconv.FormatInt(seconds, 10)},
	})
	req.stream, req.once = true, true
	ctx, cancel := context.WithCancelCause(ctx)
	body, err := s.client.open(ctx, req)
	if err != nil {
		cancel(nil)
		return nil, err
	}
	return &stream{req, body, cancel, time.Duration(seconds) * time.Second}, nil
}

// read gives visit each event, with its object in p, and then closes the stream.
// It returns nil if the server ended it, and errRoutine if visit or a timer did.
func (s *stream) read(p *pruner, timers streamTimers, visit func(EventType) (more bool)) error {
	defer s.cancel(nil)
	defer func() { _ = s.body.Close() }()
	defer time.AfterFunc(timers.maxDuration, func() { s.cancel(errRoutine) }).Stop()
	defer time.AfterFunc(s.timeout+s.timeout/10, func() { s.cancel(errSilent) }).Stop()
	silence := time.AfterFunc(timers.idle, func() { s.cancel(timers.idleCause) })
	defer silence.Stop()

	lines := bufio.NewScanner(s.body)
	lines.Buffer(make([]byte, 64<<10), maxObjectSize+len("\n"))
	lines.Split(wholeLines())
	for ; lines.Scan(); silence.Reset(timers.idle) {
		silence.Stop() // a slow consumer is not a silent server
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		typ, err := p.watchLine(lines.Bytes())
		if err != nil {
			return s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, err))
		}
		if typ == "ERROR" {
			status := s.request.parseStatus(0, p.found[atRoot])
			status.Code = cmp.Or(status.Code, 500)
			return status
		}
		if !visit(typ) {
			return errRoutine
		}
	}
	switch err := lines.Err(); {
	case err == nil || errors.Is(err, errRoutine):
		return err
	case errors.Is(err, bufio.ErrTooLong):
		return s.request.wrap(fmt.Errorf("%w: %w", errUnreadable, errTooLarge))
	default:
		return s.request.wrap(err)
	}
}

var errUnreadable = errors.New("unreadable watch event")
