package kube_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
)

func TestExecRequest(t *testing.T) {
	stdin := strings.NewReader("")
	for _, c := range []struct {
		options        kube.StreamOptions
		query, upgrade string
	}{
		{kube.StreamOptions{}, "stderr=false&stdin=false&stdout=true&tty=false", "GET websocket"},
		{kube.StreamOptions{Stderr: io.Discard, Container: "a&b"}, "container=a%26b&stderr=true&stdin=false&stdout=false&tty=false", "GET websocket"},
		{kube.StreamOptions{Stdin: stdin, Stdout: io.Discard, Stderr: io.Discard}, "stderr=true&stdin=true&stdout=true&tty=false", "POST SPDY/3.1"},
		{kube.StreamOptions{Stdin: stdin, KeepStdinOpen: true}, "stderr=false&stdin=true&stdout=true&tty=false", "GET websocket"},
		{kube.StreamOptions{Stdin: stdin, Stderr: io.Discard, TTY: true}, "stderr=false&stdin=true&stdout=true&tty=true", "GET websocket"},
	} {
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			equal(t, req.URL.RawQuery, "command=command&"+c.query)
			equal(t, req.Method+" "+req.Header.Get("Upgrade"), c.upgrade)
			equal(t, req.Header.Get("Sec-WebSocket-Protocol")+req.Header.Get("X-Stream-Protocol-Version"), streamV4)
			return respond(http.StatusNotFound, "")
		}), kube.Pods)
		fails(t, execAny(t, pods, c.options), kube.ErrNotFound)
	}
}

func TestStreamArgumentsAreChecked(t *testing.T) {
	pods, ctx := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
		t.Errorf("sent %s, want no request", req.URL)
		return nil, io.EOF
	}), kube.Pods), t.Context()
	fails(t, pods.Exec(ctx, "web", nil, nil), nil, "needs a command")
	fails(t, pods.Exec(ctx, "web", []string{""}, nil), nil, "needs a command")
	fails(t, pods.Attach(ctx, "web", &kube.StreamOptions{Resize: make(chan kube.TerminalSize)}), nil, "Resize needs TTY")
	for _, port := range []int{-1, 0, 65536} {
		fails(t, errOf(pods.Dial(ctx, "web", port)), nil, "between 1 and 65535")
	}
	for _, err := range openStreams(t, pods, "../secrets") {
		fails(t, err, nil, "invalid name")
	}
}

func TestOnlyASuccessStatusIsSuccess(t *testing.T) {
	exit := func(code string) string {
		return "\x03" + `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"` + code + `"}]}}`
	}
	for want, last := range map[string]func(wsPeer){
		"cut: unexpected EOF":        func(wsPeer) {},
		"cut before the exit status": func(p wsPeer) { p.write(8, "\x03\xe8") },
		"close code 1011":            func(p wsPeer) { p.write(8, "\x03\xf3") },
		"the stream was cut":         func(p wsPeer) { _, _ = io.WriteString(p, "\x82\x7d"+successStatus) },
		"larger than 1 MiB":          func(p wsPeer) { p.send(successStatus + strings.Repeat(" ", 1<<20)) },
		"not JSON":                   func(p wsPeer) { p.send("\x03not JSON") },
		"500":                        func(p wsPeer) { p.send("\x03{}") },
		"NonZeroExitCode":            func(p wsPeer) { p.send(exit("many")) },
		"exited with code 137":       func(p wsPeer) { p.send(exit("137")) },
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedStream(t)
			go func() {
				peer.send("\x03", "\x01out", "\x07unknown", "\x02err")
				last(peer)
				_ = peer.Close()
			}()
			var stdout, stderr strings.Builder
			err := execAny(t, pods, kube.StreamOptions{Stdout: &stdout, Stderr: &stderr})
			fails(t, err, nil, want, "/pods/web/exec")
			equal(t, stdout.String(), "out")
			equal(t, stderr.String(), "err")
			if errors.As(err, new(*kube.ExitError)) != strings.Contains(want, "exited") {
				t.Errorf("got %v, want an ExitError only for an exit code", err)
			}
		})
	}
}

func TestOutputEndsWithTheContext(t *testing.T) {
	for _, c := range []struct{ write, wantReturn time.Duration }{
		{write: 300 * time.Millisecond, wantReturn: 300 * time.Millisecond},
		{write: time.Hour, wantReturn: 1100 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedStream(t)
			go func() { _, _ = io.WriteString(peer, "\x82\x02\x01a\x82\x02\x01b") }() // both are buffered at once
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			stdout, start := &slowOutput{delay: c.write}, time.Now()
			fails(t, pods.Attach(ctx, "web", &kube.StreamOptions{Stdout: stdout}), context.DeadlineExceeded)
			equal(t, time.Since(start), c.wantReturn)
			pass(3 * time.Hour)
			equal(t, stdout.String(), "a")
		})
	}
}

func TestFailingOutputIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t)
		go peer.send("\x02lost", successStatus)
		r, w := io.Pipe()
		check(t, r.Close())
		fails(t, execAny(t, pods, kube.StreamOptions{Stderr: w}), io.ErrClosedPipe, "writing to Stderr")
	})
}

// scriptedConn dials through a proxy that allows only WebSocket.
func scriptedConn(t *testing.T) (net.Conn, wsPeer) {
	ours, theirs := net.Pipe()
	pods, peer := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Upgrade") != "websocket" {
			return respond(http.StatusForbidden, "")
		}
		return upgraded(req, ours), nil
	}), kube.Pods), wsPeer{theirs}
	conn := must(pods.Dial(t.Context(), "web", 80))(t)
	peer.send("\x00\x50\x00", "\x01\x50\x00")
	return conn, peer
}

func TestDialTellsAnEndFromACut(t *testing.T) {
	for want, last := range map[string]func(wsPeer){
		"":                       func(p wsPeer) { p.write(8, "\x03\xe8") },
		"the stream was cut":     func(p wsPeer) { _ = p.Close() },
		"connection reset":       func(p wsPeer) { p.send("\x01connection reset") },
		"not responded to pings": func(wsPeer) {},
	} {
		synctest.Test(t, func(t *testing.T) {
			conn, peer := scriptedConn(t)
			go func() {
				peer.send("\x00ab", "\x05unknown", "\x00c")
				last(peer)
			}()
			data, err := io.ReadAll(conn)
			equal(t, string(data), "abc")
			if want == "" {
				check(t, err)
			} else {
				fails(t, err, nil, "read portforward web:80", want)
			}
			check(t, conn.SetDeadline(time.Now().Add(time.Hour)))
			fails(t, errOf(conn.Write(data)), nil, "write portforward web:80", want)

			check(t, conn.Close())
			for _, err := range []error{errOf(conn.Read(data)), errOf(conn.Write(data)), conn.SetDeadline(time.Time{}), conn.Close()} {
				fails(t, err, net.ErrClosed)
			}
		})
	}
}

func TestDialSendsExactlyWhatWriteCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := scriptedConn(t)
		text := strings.Repeat("0123456789", 10_000)
		check(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err := io.WriteString(conn, text)
		fails(t, err, os.ErrDeadlineExceeded)

		var seen journal[wsFrame]
		go peer.serve(&seen)
		check(t, conn.SetWriteDeadline(time.Time{}))
		must(io.WriteString(conn, "end"))(t)
		check(t, conn.Close())
		synctest.Wait()
		equal(t, seen.all(), []wsFrame{{2, "\x00" + text[:n]}, {2, "\x00end"}, {8, "\x03\xe8"}})
		fails(t, errOf(peer.Read(make([]byte, 1))), io.EOF)
	})
}

func TestDialCloseGivesUpOnAStuckServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := scriptedConn(t)
		time.AfterFunc(time.Hour, func() { check(t, conn.Close()) })
		fails(t, errOf(conn.Write(make([]byte, 1<<20))), net.ErrClosed)
		pass(30 * time.Second)
		fails(t, errOf(peer.Read(make([]byte, 1))), io.EOF)
	})
}

func TestDialKeepsUnreadDataWhenAWriteFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := scriptedConn(t)
		peer.send("\x00goodbye")
		check(t, peer.Close())
		fails(t, errOf(io.WriteString(conn, "hello")), nil, "closed the connection")
		data, err := io.ReadAll(conn)
		equal(t, string(data), "goodbye")
		fails(t, err, io.ErrUnexpectedEOF)
	})
}
