package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

// A request is one call of the API, over all its attempts.
type request struct {
	method, path        string
	query               url.Values
	body                []byte
	accept, contentType string // JSON if empty

	stream      bool     // only the wait for the headers is limited
	once        bool     // the caller does its own retrying
	secret      bool     // the server's messages may quote a secret
	credentials []string // those sent, which must not show in messages
}

func (r *request) wrap(err error) error { return fmt.Errorf("kube: %s %s: %w", r.method, r.path, err) }

// timed hands the request's clock over to its response body.
func (r *request) timed(ctx context.Context, clock *stopwatch, body io.ReadCloser) io.ReadCloser {
	clock.pause()
	if r.stream {
		clock.left = forever
	}
	return timedBody{body, ctx, clock}
}

// call returns the body of a successful response.
func (c *Client) call(ctx context.Context, r *request) ([]byte, error) {
	var answer []byte
	ctx, clock := c.timeoutFor(r.method).start(ctx)
	defer clock.stop()
	err := c.retry(ctx, clock, r, func(body io.ReadCloser) (err error) {
		defer func() { _ = body.Close() }()
		answer, err = io.ReadAll(io.LimitReader(body, maxObjectSize+1))
		if len(answer) > maxObjectSize {
			return errTooLarge
		}
		return err
	})
	return answer, err
}

// discard makes a request whose status says all.
func (c *Client) discard(ctx context.Context, r *request) error {
	ctx, clock := c.timeoutFor(r.method).start(ctx)
	defer clock.stop()
	return c.retry(ctx, clock, r, func(body io.ReadCloser) error {
		defer drain(body)
		// A proxy's login page is a 200 as well.
		if s := (scanner{src: body}); s.peek() != '{' && s.pos < len(s.buf) {
			return errors.New("the answer is not JSON, so it is not the API server's")
		}
		return nil
	})
}

// callJSON decodes the body of a successful response into one of our own types.
func (c *Client) callJSON(ctx context.Context, r *request, answer any) error {
	body, err := c.call(ctx, r)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(body, answer); err != nil {
		return r.wrap(err)
	}
	return nil
}

// open returns the body of a successful response to a GET, unread.
func (c *Client) open(ctx context.Context, r *request) (opened io.ReadCloser, err error) {
	l := c.timeouts.read
	if r.stream {
		l = c.timeouts.stream
	}
	ctx, clock := l.start(ctx)
	err = c.retry(ctx, clock, r, func(body io.ReadCloser) error {
		opened = r.timed(ctx, clock, body)
		return nil
	})
	if err != nil {
		clock.stop()
	}
	return opened, err
}

func (c *Client) attempt(ctx context.Context, r *request, use func(io.ReadCloser) error) error {
	address := c.server.String() + r.path
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, bytes.NewReader(r.body))
	if err != nil {
		return r.wrap(err)
	}
	req.Header.Set("Accept", cmp.Or(r.accept, "application/json"))
	if r.body != nil {
		req.Header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	}
	resp, err := c.send(r, req)
	if err != nil {
		return err
	}
	if resp.StatusCode/100 != 2 {
		return c.auth.explain(r.responseError(resp))
	}
	if err := use(resp.Body); err != nil {
		return r.wrap(cmp.Or(causeOf(ctx), err))
	}
	return nil
}

// send authenticates req and sends it, and once more with a fresh credential
// after a 401. It may change req.
func (c *Client) send(r *request, req *http.Request) (*http.Response, error) {
	for name, values := range c.header {
		if req.Header[name] == nil {
			req.Header[name] = values
		}
	}
	ctx, callersOwn := req.Context(), req.Header.Get("Authorization") != ""
	for retried := false; ; retried = true {
		cred, err := c.credential(ctx)
		if err != nil {
			if req.Body != nil {
				_ = req.Body.Close()
			}
			return nil, r.wrap(err)
		}
		c.transport.setCredential(cred)
		if cred.authorization != "" && !callersOwn {
			req.Header.Set("Authorization", cred.authorization)
		}
		r.credentials = append(r.credentials, cred.secrets...)
		resp, err := c.sendHooked(r, req)
		if err != nil || resp.StatusCode != http.StatusUnauthorized || retried || callersOwn || !c.auth.reject(cred) {
			return resp, err
		}
		if req = rewind(req); req == nil {
			return resp, nil
		}
		drain(resp.Body)
	}
}

func (c *Client) credential(ctx context.Context) (*credential, error) {
	if err := context.Cause(c.transport.ctx); err != nil {
		return nil, err
	}
	if c.auth.fetch != nil { // nothing else waits
		var stop func()
		ctx, stop = mergeCancel(ctx, c.transport.ctx)
		defer stop()
	}
	return c.auth.credential(ctx)
}

// rewind returns a copy of req to send again, or nil if its body is spent.
func rewind(req *http.Request) *http.Request {
	again := req.Clone(req.Context())
	again.Header.Del("Authorization")
	if req.GetBody != nil {
		body, err := req.GetBody()
		if err != nil {
			return nil
		}
		again.Body = body
	} else if req.Body != nil && req.Body != http.NoBody {
		return nil
	}
	return again
}

func (c *Client) roundTrip(r *request, req *http.Request) (*http.Response, error) {
	ctx, start := req.Context(), time.Now()
	resp, err := c.http.Do(req)
	if err != nil {
		// The *url.Error around the cause would repeat the method and the path.
		return nil, r.wrap(cmp.Or(causeOf(ctx), context.Cause(c.transport.ctx), errors.Unwrap(err), err))
	}
	c.log.DebugContext(ctx, "request", "method", r.method, "path", r.path, "status", resp.StatusCode, "took", time.Since(start))
	for _, header := range resp.Header["Warning"] {
		c.log.WarnContext(ctx, "server warning", "method", r.method, "path", r.path, "warning", r.warning(header))
	}
	return resp, nil
}

// drain closes a body after reading what little is left, without which an
// HTTP/1.1 connection cannot be used again.
func drain(body io.ReadCloser) {
	_, _ = io.CopyN(io.Discard, body, 256<<10)
	_ = body.Close()
}
