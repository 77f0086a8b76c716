package kube

import "net/http"

// A writeHook is called around each attempt of each write that is made with a
// context that holds the hook. The path has no prefix from the server's URL.
type writeHook func(path string, req *http.Request, send func() (*http.Response, error)) (*http.Response, error)

type writeHookKey struct{}

// sendHooked sends one attempt of a request, through the context's hook if it is a write.
func (c *Client) sendHooked(r *request, req *http.Request) (*http.Response, error) {
	hook, ok := req.Context().Value(writeHookKey{}).(writeHook)
	if !ok || r.method == http.MethodGet {
		return c.roundTrip(r, req)
	}
	return hook(r.path, req, func() (*http.Response, error) { return c.roundTrip(r, req) })
}
