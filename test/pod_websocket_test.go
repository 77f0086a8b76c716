package kube_test

import (
	"bytes"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// The tests of streams in this package script faults, and run on synctest's clock. Those
// in compare/ use a real API server and the kubelet's streaming server.

const (
	streamV4      = "v4.channel.k8s.io"
	successStatus = "\x03" + `{"status":"Success"}`
)

// A wsPeer is the server's end of a WebSocket. It has no buffer, so the client's writes
// block unless the peer reads.
type wsPeer struct{ net.Conn }

type wsFrame struct {
	Opcode  byte
	Payload string
}

func (p wsPeer) write(opcode byte, payload string) {
	_, _ = p.Write(append(binary.BigEndian.AppendUint64([]byte{0x80 | opcode, 127}, uint64(len(payload))), payload...))
}

// send writes messages, each of which begins with its channel.
func (p wsPeer) send(messages ...string) {
	for _, message := range messages {
		p.write(2, message)
	}
}

// read returns the next frame, or the zero frame once the client has hung up.
func (p wsPeer) read() wsFrame {
	take := func(n int) []byte {
		data := make([]byte, n)
		_, _ = io.ReadFull(p, data)
		return data
	}
	header := take(2)
	size := int(header[1] & 0x7f)
	if size == 126 {
		size = int(binary.BigEndian.Uint16(take(2)))
	}
	key, payload := take(4), take(size)
	for i := range payload {
		payload[i] ^= key[i%4]
	}
	return wsFrame{header[0] & 0xf, string(payload)}
}

// serve answers pings and records all frames, until the client hangs up or sends a close frame.
func (p wsPeer) serve(seen *journal[wsFrame]) {
	for frame := p.read(); frame.Opcode != 0; frame = p.read() {
		seen.add(frame)
		switch frame.Opcode {
		case 8:
			p.write(8, frame.Payload)
		case 9:
			p.write(10, frame.Payload)
		}
	}
}

// upgraded accepts the upgrade that req asks for.
func upgraded(req *http.Request, conn io.ReadCloser) *http.Response {
	accept := sha1.Sum([]byte(req.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	header := []string{"Upgrade", "WebSocket", "Sec-WebSocket-Protocol", streamV4, "Sec-WebSocket-Accept", base64.StdEncoding.EncodeToString(accept[:])}
	if req.Header.Get("Upgrade") == "SPDY/3.1" {
		header = []string{"Upgrade", "SPDY/3.1", "X-Stream-Protocol-Version", req.Header.Get("X-Stream-Protocol-Version")}
	}
	resp, _ := respond(http.StatusSwitchingProtocols, "", header...)
	resp.Body = conn
	return resp
}

// scriptedStream returns pods whose request is upgraded and leads to peer.
func scriptedStream(t *testing.T) (_ kube.Resource[kube.Object], peer wsPeer) {
	ours, theirs := net.Pipe()
	return kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
		return upgraded(req, ours), nil
	}), kube.Pods), wsPeer{theirs}
}

func execAny(t *testing.T, pods kube.Resource[kube.Object], o kube.StreamOptions) error {
	return pods.Exec(t.Context(), "web", []string{"command"}, &o)
}

func TestPingsKeepASilentStreamAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t)
		var seen journal[wsFrame]
		go peer.serve(&seen)
		time.AfterFunc(time.Hour+time.Second, func() { peer.send(successStatus) })
		check(t, execAny(t, pods, kube.StreamOptions{}))
		if pings := seen.count(func(f wsFrame) bool { return f.Opcode == 9 }); pings < 120 {
			t.Errorf("got %d pings in an hour, want enough for a proxy that closes a connection after 30 idle seconds", pings)
		}
		if messages := seen.count(func(f wsFrame) bool { return f == wsFrame{2, "\x01"} }); messages == 0 {
			t.Error("got only pings, want also empty messages, which restart the runtime's idle timeout")
		}
	})
}

func TestPingsFindADeadServer(t *testing.T) {
	for name, input := range map[string]string{"no input": "", "little input": "ls\n", "much input, all read": strings.Repeat("x", 1<<20)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods, peer := scriptedStream(t)
				wantAfter := 30 * time.Second
				if len(input) > 100 {
					go peer.serve(&journal[wsFrame]{})
					check(t, peer.SetReadDeadline(time.Now().Add(6*time.Second))) // it dies after one pong
					wantAfter += 5 * time.Second
				}
				start := time.Now()
				fails(t, execAny(t, pods, kube.StreamOptions{Stdin: strings.NewReader(input), KeepStdinOpen: true}), nil, "not responded to pings for 30s")
				equal(t, time.Since(start), wantAfter)
			})
		})
	}
}

func TestSlowProcessIsNotADeadServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t)
		time.AfterFunc(time.Hour, func() { peer.send(successStatus) })
		check(t, execAny(t, pods, kube.StreamOptions{Stdin: bytes.NewReader(make([]byte, 1<<20)), KeepStdinOpen: true}))
	})
}

// slowOutput takes its time over each Write, and then records it.
type slowOutput struct {
	logbook
	delay time.Duration
}

func (w *slowOutput) Write(p []byte) (int, error) {
	<-time.After(w.delay)
	return w.logbook.Write(p)
}

func TestSlowStdoutIsNotADeadServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t)
		var seen journal[wsFrame]
		go peer.serve(&seen)
		go peer.send("\x01a", "\x01b", successStatus)
		stdout := &slowOutput{delay: time.Hour}
		check(t, execAny(t, pods, kube.StreamOptions{Stdout: stdout}))
		equal(t, stdout.String(), "ab")
		equal(t, seen.all(), nil) // a ping would make a finished server drop the rest
	})
}

func TestServersPingIsAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t)
		go func() {
			peer.write(9, "hello")
			equal(t, peer.read(), wsFrame{10, "hello"})
			for range 100 { // pongs that nobody reads must not stop the client's reading
				peer.write(9, "again")
			}
			peer.send(successStatus)
		}()
		check(t, execAny(t, pods, kube.StreamOptions{}))
	})
}

// openStreams calls Exec, Attach and Dial, and returns their errors by subresource.
func openStreams(t *testing.T, pods kube.Resource[kube.Object], name string) map[string]error {
	return map[string]error{
		"exec":        pods.Exec(t.Context(), name, []string{"true"}, nil),
		"attach":      pods.Attach(t.Context(), name, nil),
		"portforward": errOf(pods.Dial(t.Context(), name, 80)),
	}
}

func TestStreamsAreRefused(t *testing.T) {
	t.Parallel()
	plane := testkit.Plane(t)
	config := testkit.Config(t, plane)
	c := kubetest.Connect(t, config)
	pods := kube.For[kube.Object](c, kube.Pods)
	must(pods.Create(t.Context(), object(t, podJSON)))(t)
	for _, err := range openStreams(t, pods, "missing") {
		fails(t, err, kube.ErrNotFound, `"missing" not found`)
	}
	for _, err := range openStreams(t, pods, "web") {
		fails(t, err, kube.ErrInvalid, "does not have a host assigned")
	}
	for subresource, err := range openStreams(t, kube.For[kube.Object](c, kube.Deployments), "web") {
		fails(t, err, nil, "only pods have "+subresource)
	}
	config.Token = plane.NobodyToken
	for subresource, err := range openStreams(t, kube.For[kube.Object](kubetest.Connect(t, config), kube.Pods), "web") {
		fails(t, err, kube.ErrForbidden, `permissions "get" and "create" on pods/`+subresource)
	}
}

func TestHandshakeIsChecked(t *testing.T) {
	for want, spoil := range map[string]func(*http.Response){
		"200 and no upgrade":          func(r *http.Response) { r.StatusCode = 200 },
		"must allow WebSocket":        func(r *http.Response) { r.StatusCode = 403 },
		`"SPDY/3.1", not "websocket"`: func(r *http.Response) { r.Header.Set("Upgrade", "SPDY/3.1") },
		"Sec-WebSocket-Accept":        func(r *http.Response) { r.Header.Set("Sec-WebSocket-Accept", "eA==") },
		"permessage-deflate":          func(r *http.Response) { r.Header.Set("Sec-WebSocket-Extensions", "permessage-deflate") },
		"v5.channel.k8s.io":           func(r *http.Response) { r.Header.Set("Sec-WebSocket-Protocol", "v5.channel.k8s.io") },
		"WrapTransport":               func(r *http.Response) { r.Body = io.NopCloser(strings.NewReader("")) },
	} {
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Upgrade") != "websocket" {
				return respond(http.StatusForbidden, "")
			}
			ours, theirs := net.Pipe()
			resp := upgraded(req, ours)
			spoil(resp)
			return resp, theirs.Close()
		}), kube.Pods)
		for _, err := range openStreams(t, pods, "web") {
			fails(t, err, nil, want)
		}
	}
}

func TestHandshakeTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}), kube.Pods)
		for _, err := range openStreams(t, pods, "web") {
			fails(t, err, kube.ErrTimeout, "15s", "Timeouts.Stream")
		}
	})
}

// A refusal leaves an idle connection, on which net/http would resend a GET.
func TestCommandIsNeverStartedTwice(t *testing.T) {
	var commands journal[string]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		command := req.URL.Query().Get("command")
		commands.add(command)
		if command == "broken" {
			panic(http.ErrAbortHandler)
		}
		w.Header().Set("Retry-After", "0")
		http.Error(w, "try again", http.StatusServiceUnavailable)
	}))
	defer server.Close()
	pods := kube.For[kube.Object](kubetest.Connect(t, &kube.Config{Server: server.URL}), kube.Pods)
	var want []string
	for _, o := range slices.Repeat([]kube.StreamOptions{{}, withInput("")}, 10) {
		for _, command := range []string{"refused", "refused", "broken"} {
			err := pods.Exec(t.Context(), "web", []string{command}, &o)
			want = append(want, command)
			if command == "refused" {
				fails(t, err, kube.ErrUnavailable)
			} else {
				fails(t, err, io.EOF)
			}
		}
	}
	equal(t, commands.all(), want)
}
