package kube

import (
	"context"
	"net/http"
	"strings"
)

// A requestHook is called around each attempt of each request that is made with a
// context from withHook, once the attempt has its credential.
type requestHook func(hookedAttempt) (*http.Response, error)

// A hookedAttempt is an attempt that the hook must send.
type hookedAttempt struct {
	client *Client
	path   string // without the prefix from the server's URL
	req    *http.Request
	send   func() (*http.Response, error)
}

type hookKey struct{}

func withHook(ctx context.Context, hook requestHook) context.Context {
	return context.WithValue(ctx, hookKey{}, hook)
}

// sendHooked sends one attempt of a request, through the context's hook if it has one.
func (c *Client) sendHooked(r *request, req *http.Request) (*http.Response, error) {
	hook, ok := req.Context().Value(hookKey{}).(requestHook)
	if !ok {
		return c.roundTrip(r, req)
	}
	path := strings.TrimPrefix(req.URL.EscapedPath(), c.server.EscapedPath())
	return hook(hookedAttempt{c, path, req, func() (*http.Response, error) { return c.roundTrip(r, req) }})
}
