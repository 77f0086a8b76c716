package kube_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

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
		"200 and no upgrade":      func(r *http.Response) { r.StatusCode = 200 },
		"for its subprotocol":     func(r *http.Response) { r.StatusCode = 403 },
		`upgraded to "SPDY/3.1"`:  func(r *http.Response) { r.Header.Set("Upgrade", "SPDY/3.1") },
		"does not match":          func(r *http.Response) { r.Header.Set("Sec-WebSocket-Accept", "eA==") },
		"extension":               func(r *http.Response) { r.Header.Set("Sec-WebSocket-Extensions", "permessage-deflate") },
		`subprotocol "v5.channel`: func(r *http.Response) { r.Header.Set("Sec-WebSocket-Protocol", streamV5) },
		"WrapTransport":           func(r *http.Response) { r.Body = io.NopCloser(strings.NewReader("")) },
	} {
		pods := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
			ours, theirs := net.Pipe()
			resp := upgraded(req, streamV4, ours)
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
	for range 20 {
		for _, command := range []string{"refused", "refused", "broken"} {
			err := pods.Exec(t.Context(), "web", []string{command}, nil)
			if want = append(want, command); command == "refused" {
				fails(t, err, kube.ErrUnavailable)
			} else {
				fails(t, err, io.EOF)
			}
		}
	}
	equal(t, commands.all(), want)
}
