package testkit

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

// RoundTripper makes an [http.RoundTripper] of a function.
type RoundTripper func(*http.Request) (*http.Response, error)

func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Faulty returns a client whose requests never reach a network, for faults and for
// synctest's clock.
func Faulty(t testing.TB, fault RoundTripper, adjust ...func(*kube.Config)) *kube.Client {
	config := &kube.Config{Server: "https://127.0.0.1:1", WrapTransport: func(http.RoundTripper) http.RoundTripper { return fault }}
	for _, f := range adjust {
		f(config)
	}
	return kubetest.Connect(t, config)
}

// Respond returns a response. The header is given as pairs of a name and a value.
func Respond(code int, body string, header ...string) (*http.Response, error) {
	resp := &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader(body)), Header: http.Header{}}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Add(header[i], header[i+1])
	}
	return resp, nil
}

// Hanging responds with text, and then with nothing until the request ends.
func Hanging(ctx context.Context, text string) (*http.Response, error) {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })
	return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(bytes.NewBufferString(text), r))}, nil
}

// IsWatch reports whether a request opens a watch.
func IsWatch(req *http.Request) bool { return req.URL.Query().Has("watch") }
