package kube_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kube/kube"
)

func TestExecRequest(t *testing.T) {
	const both = streamV5 + ", " + streamV4
	stdin := strings.NewReader("")
	for _, c := range []struct {
		options          kube.StreamOptions
		query, protocols string
	}{
		{kube.StreamOptions{}, "stderr=false&stdin=false&stdout=true&tty=false", streamV4},
		{kube.StreamOptions{Stderr: io.Discard, Container: "a&b"}, "container=a%26b&stderr=true&stdin=false&stdout=false&tty=false", streamV4},
		{kube.StreamOptions{Stdin: stdin, Stdout: io.Discard, Stderr: io.Discard}, "stderr=true&stdin=true&stdout=true&tty=false", both},
		{kube.StreamOptions{Stdin: stdin, KeepStdinOpen: true, Stderr: io.Discard, TTY: true}, "stderr=false&stdin=true&stdout=true&tty=true", streamV4},
	} {
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			equal(t, req.URL.RawQuery, "command=command&"+c.query)
			equal(t, req.Header.Get("Sec-WebSocket-Protocol"), c.protocols)
			return answer(http.StatusNotFound, "")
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

func TestTranslatedSuccessNeedsTheNode(t *testing.T) {
	for name, c := range map[string]struct {
		code    int
		body    string
		wantCut bool
	}{
		"the node refuses":     {code: 400, body: "you must specify at least 1 of stdin, stdout, stderr", wantCut: false},
		"another kind of node": {code: 500, body: "no command", wantCut: false},
		"a policy refuses":     {code: 403, body: `{"reason":"Forbidden","message":"this command is not allowed"}`, wantCut: false},
		"the pod is gone":      {code: 404, body: `{"reason":"NotFound","message":"pods \"web\" not found"}`, wantCut: true},
		"the node is down":     {code: 500, body: `{"message":"error dialing backend: dial tcp 10.0.0.7:10250: connect: no route to host"}`, wantCut: true},
		"a gateway is down":    {code: 502, body: "Bad Gateway", wantCut: true},
		"no answer":            {code: 0, body: "", wantCut: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pods, peer := scriptedStream(t, streamV5, func(req *http.Request) (*http.Response, error) {
					equal(t, req.URL.RawQuery, "container=side") // nothing that could start a process
					if c.code == 0 {
						<-req.Context().Done()
						return nil, req.Context().Err()
					}
					return answer(c.code, c.body)
				})
				go func() {
					equal(t, peer.read(), wsFrame{2, "\xff\x00"})
					peer.send(successStatus)
				}()
				if err := execAny(t, pods, kube.StreamOptions{Container: "side", Stdin: strings.NewReader("")}); c.wantCut {
					fails(t, err, nil, "may have been cut")
					if errors.As(err, new(*kube.StatusError)) {
						t.Errorf("got %v, want no StatusError, which would say that the command was refused", err)
					}
				} else {
					check(t, err)
				}
			})
		})
	}
}

func TestSuccessWithUnsentInput(t *testing.T) {
	for _, protocol := range []string{streamV4, streamV5} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedStream(t, protocol)
			go func() {
				synctest.Wait()
				peer.send(successStatus)
			}()
			if err := execAny(t, pods, kube.StreamOptions{Stdin: bytes.NewReader(make([]byte, 1<<20))}); protocol == streamV5 {
				fails(t, err, nil, "Stdin was still being sent", "no more input than it reads")
			} else {
				check(t, err) // the status is the node's own
			}
		})
	}
}

func TestSuccessWithInputThatComesTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdin, keys := io.Pipe()
		pods, peer := scriptedStream(t, streamV5, func(*http.Request) (*http.Response, error) {
			must(io.WriteString(keys, "late\n"))(t)
			synctest.Wait()
			return answer(http.StatusBadRequest, "you must specify at least 1 of stdin, stdout, stderr")
		})
		go func() {
			_, _ = io.WriteString(keys, "exit\n")
			equal(t, peer.read(), wsFrame{2, "\x00exit\n"})
			synctest.Wait()
			peer.send(successStatus)
		}()
		check(t, execAny(t, pods, kube.StreamOptions{Stdin: stdin}))
	})
}
