package kube_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

// The first words of SPDY frames. Those of data are the IDs that the client gives its streams.
const (
	spdyStdin, spdyStdout, spdyStatus        = 1, 3, 7
	spdyOpen, spdyReset, spdyPing     uint32 = 0x80030001, 0x80030003, 0x80030006
)

// A spdyPeer is the server's end of a SPDY connection. Like a wsPeer, it has no buffer.
type spdyPeer struct{ net.Conn }

type spdyFrame struct {
	First   uint32
	Fin     bool
	Payload string
}

func scriptedSPDY(t *testing.T) (kube.Resource[kube.Object], spdyPeer) {
	pods, peer := scriptedStream(t)
	return pods, spdyPeer(peer)
}

func withInput(input string) kube.StreamOptions {
	return kube.StreamOptions{Stdin: strings.NewReader(input)}
}

func (p spdyPeer) write(first uint32, payload string) {
	_, _ = p.Write(append(binary.BigEndian.AppendUint64(nil, uint64(first)<<32|uint64(len(payload))), payload...))
}

func (p spdyPeer) succeed() { p.write(spdyStatus, successStatus[1:]) }

// serve echoes the client's pings, and records the frames that follow the opening of the
// streams, until the client hangs up.
func (p spdyPeer) serve(seen *journal[spdyFrame]) {
	for header := make([]byte, 8); errOf(io.ReadFull(p, header)) == nil; {
		payload := make([]byte, binary.BigEndian.Uint32(header[4:])&0xffffff)
		_, _ = io.ReadFull(p, payload)
		frame := spdyFrame{binary.BigEndian.Uint32(header), header[4] == 1, string(payload)}
		if frame.First != spdyOpen {
			seen.add(frame)
		}
		if frame.First == spdyPing && payload[3]%2 == 1 {
			p.write(spdyPing, frame.Payload)
		}
	}
}

func TestSPDYWithoutAStatusIsACut(t *testing.T) {
	for name, last := range map[string]func(spdyPeer){
		"closed":       func(p spdyPeer) { _ = p.Close() },
		"reset":        func(p spdyPeer) { p.write(spdyReset, "\x00\x00\x00\x03\x00\x00\x00\x05"); p.succeed() },
		"empty status": func(p spdyPeer) { p.write(spdyStatus, ""); _ = p.Close() },
		"cut in the status": func(p spdyPeer) {
			_, _ = io.WriteString(p, "\x00\x00\x00\x07\x00\x00\x01\x00"+successStatus[1:])
			_ = p.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods, peer := scriptedSPDY(t)
				go func() {
					peer.write(spdyStdout, "out")
					last(peer)
				}()
				var stdout strings.Builder
				fails(t, execAny(t, pods, kube.StreamOptions{Stdin: strings.NewReader(""), Stdout: &stdout}), io.ErrUnexpectedEOF, "cut")
				equal(t, stdout.String(), "out")
			})
		})
	}
}

func TestOnlyTheEndOfStdinClosesTheInput(t *testing.T) {
	broken := errors.New("the disk broke")
	for end, want := range map[error][]spdyFrame{
		io.EOF: {{spdyStdin, false, "half"}, {spdyStdin, true, ""}},
		broken: {{spdyStdin, false, "half"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedSPDY(t)
			var seen journal[spdyFrame]
			go peer.serve(&seen)
			time.AfterFunc(time.Second, peer.succeed)
			err := execAny(t, pods, kube.StreamOptions{Stdin: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(end))})
			if end == io.EOF {
				check(t, err)
			} else {
				fails(t, err, broken, "reading Stdin")
			}
			pass(time.Minute)
			equal(t, seen.all(), want)
		})
	}
}

func TestSPDYPings(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	for name, c := range map[string]struct {
		input     string
		readsFor  time.Duration
		wantAlive bool
	}{
		"a silent process":            {"ls\n", 2 * time.Hour, true},
		"a dead server":               {"ls\n", time.Minute, false},
		"input that a ping overtakes": {large, time.Minute, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods, peer := scriptedSPDY(t)
				check(t, peer.SetReadDeadline(time.Now().Add(c.readsFor)))
				go peer.serve(&journal[spdyFrame]{})
				defer time.AfterFunc(time.Hour, peer.succeed).Stop()
				if err := execAny(t, pods, withInput(c.input)); c.wantAlive {
					check(t, err)
				} else {
					fails(t, err, nil, "not responded to pings")
				}
			})
		})
	}
}

// A server that has finished would respond to any frame with a reset, and drop its output.
func TestSPDYEchoesPingsButSendsNoneWhileStdoutBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedSPDY(t)
		var seen journal[spdyFrame]
		go peer.serve(&seen)
		time.AfterFunc(time.Second, func() {
			peer.write(spdyPing, "\x00\x00\x00\x02")
			peer.write(spdyPing, "\x00\x00\x00\x01") // an echo, which must not be echoed again
			peer.write(spdyStdout, "a")
			peer.succeed()
		})
		stdout := &slowOutput{delay: time.Hour}
		check(t, execAny(t, pods, kube.StreamOptions{Stdin: strings.NewReader(""), Stdout: stdout}))
		equal(t, stdout.String(), "a")
		equal(t, seen.all(), []spdyFrame{{spdyStdin, true, ""}, {spdyPing, false, "\x00\x00\x00\x02"}})
	})
}

// A process that is slow to read is not a dead server. The bubble also fails the test if a goroutine is left.
func TestCancellingEndsAStuckUpload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedSPDY(t)
		go func() { _, _ = io.CopyN(io.Discard, peer, 100_000) }()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		o, start := withInput(strings.Repeat("x", 1<<20)), time.Now()
		fails(t, pods.Exec(ctx, "web", []string{"command"}, &o), context.DeadlineExceeded)
		equal(t, time.Since(start), time.Hour)
		synctest.Wait()
		fails(t, errOf(peer.Write([]byte{0})), io.ErrClosedPipe)
	})
}

func TestOnlyAProxysRefusalNamesKeepStdinOpen(t *testing.T) {
	const text, page, status = "text/plain; charset=utf-8", "text/html", "application/json"
	for _, c := range []struct {
		code              int
		contentType, body string
		wantHint          bool
	}{
		{403, "", "", true},
		{404, "", "", true},
		{400, page, "<html><h1>Bad Request</h1></html>", true},
		{502, page, "<html><h1>Bad Gateway</h1></html>", true},
		{403, text, "only WebSocket is allowed", true},
		{403, status, `{"message":"upgrade not allowed"}`, true},
		{200, page, "<html>Welcome</html>", true},
		{101, "", "", true},
		{401, text, "Unauthorized", false},
		{403, text, "Forbidden (user=kube-apiserver, verb=get, resource=nodes, subresource(s)=[proxy])", false},
		{404, text, "404 page not found", false},
		{405, text, "Debug endpoints are disabled.\n", false},
		{429, text, "maximum number of in-flight requests exceeded", false},
		{500, text, `container not found ("main")`, false},
	} {
		pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) {
			return respond(c.code, c.body, "Content-Type", c.contentType)
		}), kube.Pods)
		if err := execAny(t, pods, withInput("")); c.wantHint {
			fails(t, err, nil, "KeepStdinOpen")
			testkit.Lacks(t, err.Error(), "permissions")
		} else {
			fails(t, err, nil, strings.TrimSpace(c.body))
			testkit.Lacks(t, err.Error(), "KeepStdinOpen", "permissions")
		}
	}
}

func TestForbiddenWebSocketFallsBackOnce(t *testing.T) {
	for _, c := range []struct {
		webSocket, spdy int
		want, requests  string
	}{
		{403, 403, "GET /api", "GET POST"},
		{403, 400, "403", "GET POST"}, // from a proxy that allows only WebSocket
		{403, 502, "403", "GET POST"},
		{500, 400, "500", "GET"}, // the command may have started
	} {
		var methods []string
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			methods = append(methods, req.Method)
			return respond(map[string]int{"GET": c.webSocket, "POST": c.spdy}[req.Method], "")
		}), kube.Pods)
		fails(t, execAny(t, pods, kube.StreamOptions{}), nil, c.want)
		equal(t, strings.Join(methods, " "), c.requests)
	}
}

func TestDialFallsBackIfAProxyIgnoresSPDY(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodGet {
				return respond(403, "")
			}
			<-req.Context().Done()
			return nil, context.Cause(req.Context())
		}), kube.Pods)
		fails(t, errOf(pods.Dial(t.Context(), "web", 80)), kube.ErrForbidden, "GET /api", "POST /api")
	})
}

func TestDialOverSPDYTellsAnEndFromACut(t *testing.T) {
	const data, report = 1, 3
	for want, last := range map[string]func(spdyPeer){
		"":                   func(p spdyPeer) { p.write(report, "") },
		"the stream was cut": func(p spdyPeer) { p.write(spdyReset, "\x00\x00\x00\x01\x00\x00\x00\x05") },
		"connection reset":   func(p spdyPeer) { p.write(data, ""); p.write(report, "connection reset") },
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedSPDY(t)
			go peer.serve(&journal[spdyFrame]{})
			conn := must(pods.Dial(t.Context(), "web", 80))(t)
			go func() {
				peer.write(data, "abc")
				last(peer)
			}()
			text, err := io.ReadAll(conn)
			equal(t, string(text), "abc")
			if want == "" {
				check(t, err)
			} else {
				fails(t, err, nil, want)
			}
			check(t, conn.Close())
		})
	}
}

// A missing echo shows that input is waiting for the pod, and the server may then stop reading.
func TestDialOverSPDYTellsASlowPodFromADeadServer(t *testing.T) {
	for backedUp, want := range map[bool]string{false: "not responded to pings", true: "i/o timeout"} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedSPDY(t)
			check(t, peer.SetReadDeadline(time.Now().Add(time.Minute)))
			if backedUp {
				peer.Conn = &lossyConn{Conn: peer.Conn}
			}
			go peer.serve(&journal[spdyFrame]{})
			conn := must(pods.Dial(t.Context(), "web", 80))(t)
			must(conn.Write(make([]byte, 1<<20)))(t)
			check(t, conn.SetReadDeadline(time.Now().Add(time.Hour)))
			fails(t, errOf(conn.Read(make([]byte, 1))), nil, want)
			check(t, conn.Close())
		})
	}
}

// A lossyConn discards every fifth write.
type lossyConn struct {
	net.Conn
	writes int
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.writes++; c.writes%5 == 0 {
		return len(p), nil
	}
	return c.Conn.Write(p)
}
