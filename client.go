package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

// A request passes through four functions. The first is call (or open, for a stream), which applies
// the timeout and the retries. Then attempt builds one HTTP request and turns a failed status into
// an error, send adds the credential, and roundTrip hands the request to net/http and logs it.
// Do and the handshakes of pod streams build their own HTTP request, and start at send.

// Client talks to one API server. It is safe for concurrent use, and meant to be
// shared: it holds the connections and the credentials.
type Client struct {
	server    *url.URL // its Path is the prefix, without a final slash
	namespace string
	header    http.Header // sent with every request
	timeouts  timeoutSet
	log       logger
	auth      *authenticator
	transport *transport
	http      *http.Client
	memo      sync.Map  // what is derived once from a Go type; each use has its own type of key
	scratch   sync.Pool // of *scratch

	inlineStatus sync.Map // Kind to whether its status is written with the object, as last discovered
}

// NewClient checks config and reads the files that it names. It makes no request
// and runs no plugin. Later changes to config have no effect.
func NewClient(config *Config) (*Client, error) {
	c, err := newClient(*config)
	if err != nil {
		return nil, fmt.Errorf("kube: config: %w", err)
	}
	return c, nil
}

// Namespace returns the namespace that a [Resource] has until it is given another.
func (c *Client) Namespace() string { return c.namespace }

// Close closes the client's connections. Calls in flight fail, also those that are
// waiting to retry, and so do later calls. Close kills a credential plugin that is running.
func (c *Client) Close() {
	c.transport.close()
	c.auth.wait() // for a plugin to be killed, or for refreshed OIDC tokens to be saved
}

// Format prints the server and the namespace, and no credential, whatever the verb.
func (c *Client) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "kube.Client[server=%s namespace=%s]", c.server, c.namespace)
}

// Do sends a request with the client's credentials. Its URL is a path, such as
// "/healthz", which is put after the server's URL; or a whole URL on that server.
// Any other host is refused.
//
// As with [http.Client.Do], a status other than 2xx is no error, and the caller
// closes the body; [CheckResponse] turns such a status into an error. Do does not
// retry a 429. It sends a write or an upgrade again only after a 401, or if the connection
// ended before the server could read the request. A read, such as a plain GET, may also be
// sent again if its connection breaks later. The timeout for the method runs until the response
// headers arrive. After that only the request's context counts.
//
// A request with an Upgrade header gets an HTTP/1.1 connection of its own.
// The body of a 101 response is the connection. Cancelling the context leaves that
// connection open: close the body, or the Client, to end it.
func (c *Client) Do(req *http.Request) (*http.Response, error) {
	r := rawRequest(req)
	target, err := c.resolveURL(req.URL)
	if err != nil {
		closeBody(req)
		return nil, r.wrap(err)
	}
	ctx, clock := c.timeoutFor(r.method).start(req.Context())
	req = req.Clone(context.WithValue(ctx, requestKey{}, r))
	req.URL, req.Host = target, ""
	if req.Header == nil {
		req.Header = http.Header{}
	}
	var resp *http.Response
	err = c.retry(req.Context(), clock, r, func() (err error) {
		resp, err = c.send(r, req)
		if errors.Is(err, errTurnedAway) {
			if again := rewind(req); again != nil {
				req = again
				return err
			}
		}
		return finalError{err}
	})
	if err != nil {
		clock.stop()
		return nil, err
	}
	// The request that was sent has the credential, which printing the response would show.
	sent := cmp.Or(resp.Request, req) // a WrapTransport may have left it out
	resp.Request = req.WithContext(req.Context())
	resp.Request.URL = sent.URL // after any redirect
	if resp.StatusCode == http.StatusSwitchingProtocols {
		clock.stop() // an upgraded connection belongs to the caller
		return resp, nil
	}
	resp.Body = r.timed(ctx, clock, resp.Body)
	return resp, nil
}

func newClient(config Config) (c *Client, err error) {
	c = &Client{
		namespace: cmp.Or(config.Namespace, "default"),
		header:    config.header(),
		timeouts:  config.Timeouts.withDefaults(),
		log:       newLogger(config.Logger),
	}
	if c.server, err = parseServer(config.Server); err != nil {
		return nil, err
	}
	if err := config.check(); err != nil {
		return nil, err
	}
	if c.auth, err = newAuthenticator(config, c.server); err != nil {
		return nil, err
	}
	c.server.User = nil
	if c.transport, err = newTransport(config, c.auth.fromFiles()); err != nil {
		return nil, err
	}
	c.http = &http.Client{Transport: c.transport, CheckRedirect: c.checkRedirect}
	if config.WrapTransport != nil {
		c.http.Transport = config.WrapTransport(c.transport)
	}
	return c, nil
}

// rawRequest describes a request that the caller built.
func rawRequest(req *http.Request) *request {
	r := &request{method: cmp.Or(req.Method, http.MethodGet), path: req.URL.EscapedPath(), stream: true}
	r.secret = strings.Contains(req.URL.Path, "/secrets") || strings.Contains(req.URL.Path, "/tokenreviews")
	if _, token, ok := strings.Cut(req.Header.Get("Authorization"), " "); ok {
		r.credentials = []string{token}
	}
	return r
}

func (c *Client) resolveURL(u *url.URL) (*url.URL, error) {
	if u.Scheme == "" && u.Host == "" {
		return url.Parse(c.server.String() + "/" + strings.TrimPrefix(u.RequestURI(), "/"))
	}
	if !c.isServer(u) {
		return nil, fmt.Errorf("refusing to send credentials to %s://%s, which is not the client's server", u.Scheme, u.Host)
	}
	return u, nil
}

func (c *Client) isServer(u *url.URL) bool {
	return u.Scheme == c.server.Scheme && strings.EqualFold(u.Host, c.server.Host)
}

// checkRedirect stays on our server, since even the TLS handshake carries
// credentials. It also stops a redirect that turns a write into a GET, because the
// success of that GET would look like the write's.
func (c *Client) checkRedirect(req *http.Request, via []*http.Request) error {
	if !c.isServer(req.URL) || req.Method != via[0].Method || len(via) >= 10 {
		return http.ErrUseLastResponse
	}
	return nil
}

// A request is one call of the API, over all its attempts.
type request struct {
	method, path        string
	ref                 Ref // what the path names; zero if that is not a resource
	query               url.Values
	body                []byte
	accept, contentType string               // JSON if empty
	transcode           func(*http.Response) // turns the body into JSON; nil if only JSON is accepted

	stream      bool     // the timeout covers only the wait for the headers
	once        bool     // the caller does its own retrying
	secret      bool     // the server's messages may quote a secret
	credentials []string // those sent, which must not show in messages
}

func (r *request) wrap(err error) error {
	return shortened(fmt.Errorf("kube: %s %s: %w", r.method, r.path, err))
}

// timed hands the request's clock over to its response body.
func (r *request) timed(ctx context.Context, clock *stopwatch, body io.ReadCloser) io.ReadCloser {
	clock.pause()
	if r.stream {
		clock.left = forever
	}
	return timedBody{body, ctx, clock}
}

// call makes a request with its timeout and retries, and gives read the body of a
// successful response.
func (c *Client) call(ctx context.Context, r *request, read bodyReader) error {
	ctx, clock := c.timeoutFor(r.method).start(ctx)
	defer clock.stop()
	return c.retry(ctx, clock, r, func() error {
		body, err := c.attempt(ctx, r)
		if err != nil {
			return err
		}
		defer drain(body)
		switch err := read(r, body).(type) {
		case nil:
			return nil
		case finalError:
			return finalError{r.wrap(err.error)}
		default:
			return r.wrap(cmp.Or(r.interruption(ctx), err))
		}
	})
}

// open is call for a GET whose body the caller reads and closes: a log or a watch.
func (c *Client) open(ctx context.Context, r *request, t timeout) (body io.ReadCloser, err error) {
	ctx, clock := t.start(ctx)
	err = c.retry(ctx, clock, r, func() error {
		body, err = c.attempt(ctx, r)
		return err
	})
	if err != nil {
		clock.stop()
		return nil, err
	}
	return r.timed(ctx, clock, body), nil
}

// attempt sends r, and returns the body of a successful response.
func (c *Client) attempt(ctx context.Context, r *request) (io.ReadCloser, error) {
	address := c.server.String() + r.path
	if len(r.query) > 0 {
		address += "?" + r.query.Encode()
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, bytes.NewReader(r.body))
	if err != nil {
		return nil, r.wrap(err)
	}
	req.Header.Set("Accept", cmp.Or(r.accept, "application/json"))
	if r.body != nil {
		req.Header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	}
	resp, err := c.send(r, req)
	if err != nil {
		return nil, err
	}
	if r.transcode != nil {
		r.transcode(resp)
	}
	if resp.StatusCode/100 != 2 {
		return nil, c.auth.explain(r.responseError(resp))
	}
	return resp.Body, nil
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
	roundTrip, hooked := ctx.Value(hookKey{}).(requestHook)
	if !hooked {
		roundTrip = (*Client).roundTrip
	}
	for retried := false; ; retried = true {
		cred, err := c.auth.credential(ctx, c.transport.ctx)
		if err != nil {
			closeBody(req)
			return nil, r.wrap(err)
		}
		c.transport.setCredential(cred)
		authorized := req
		if cred.authorization != "" && !callersOwn {
			authorized = withHeader(req, "Authorization", cred.authorization)
		}
		r.credentials = append(r.credentials, cred.secrets...)
		resp, err := roundTrip(c, r, authorized)
		if err != nil || resp.StatusCode != http.StatusUnauthorized {
			return resp, err
		}
		if retried || callersOwn || !c.auth.reject(cred) {
			return resp, nil
		}
		req = rewind(req)
		if req == nil {
			return resp, nil
		}
		drain(resp.Body)
	}
}

func (c *Client) roundTrip(r *request, req *http.Request) (*http.Response, error) {
	ctx, start := req.Context(), time.Now()
	resp, err := c.http.Do(req)
	if err != nil {
		cause := r.interruption(ctx)
		if errors.As(err, new(unsentError)) {
			cause = causeOf(ctx)
		}
		// The *url.Error around the cause would repeat the method and the path.
		return nil, r.wrap(cmp.Or(cause, context.Cause(c.transport.ctx), errors.Unwrap(err), err))
	}
	if c.log.enabled(ctx, slog.LevelDebug) {
		c.log.debug(ctx, "request", "method", r.method, "path", r.path, "status", resp.StatusCode, "took", time.Since(start),
			"contentType", resp.Header.Get("Content-Type"))
	}
	for _, header := range resp.Header["Warning"] {
		text := r.warning(header)
		c.log.warnEvery(ctx, forever, "server warning", text, "method", r.method, "path", r.path, "warning", text)
	}
	return resp, nil
}

// interruption says why ctx ended, if it did, while the server had the request.
func (r *request) interruption(ctx context.Context) error {
	if t, ok := context.Cause(ctx).(timeout); ok && r.method != http.MethodGet {
		t.likely = slowWebhook
		return t
	}
	return causeOf(ctx)
}

// withHeader returns a shallow copy of req with one more header.
func withHeader(req *http.Request, name, value string) *http.Request {
	req = req.WithContext(req.Context())
	req.Header = maps.Clone(req.Header)
	req.Header.Set(name, value)
	return req
}

// rewind returns a copy of req to send again, or nil if its body cannot be read again.
func rewind(req *http.Request) *http.Request {
	again := req.WithContext(req.Context())
	if req.GetBody != nil {
		body, err := req.GetBody()
		if err != nil {
			return nil
		}
		again.Body = body
	} else if hasBody(req) {
		return nil
	}
	return again
}

// A bodyReader reads the body of a successful response. A retry calls it again.
type bodyReader func(*request, io.Reader) error

// intoBuffer reads a body that is one object.
func intoBuffer(buf *bytes.Buffer) bodyReader {
	return func(r *request, body io.Reader) error {
		buf.Reset()
		if _, err := buf.ReadFrom(io.LimitReader(body, maxObjectSize+1)); err != nil {
			return err
		}
		if buf.Len() > maxObjectSize {
			return errTooLarge
		}
		return r.failureIn(buf.Bytes())
	}
}

// intoJSON decodes a body into one of our own types.
func intoJSON(v any) bodyReader {
	return func(r *request, body io.Reader) error {
		var buf bytes.Buffer
		if err := intoBuffer(&buf)(r, body); err != nil {
			return err
		}
		if err := json.Unmarshal(buf.Bytes(), v); err != nil {
			return finalError{err}
		}
		return nil
	}
}

// discard is the bodyReader for a request of which only the status matters.
func discard(r *request, body io.Reader) error {
	start, _ := io.ReadAll(io.LimitReader(body, 64<<10)) // the status code stands even if the body breaks off
	start = bytes.TrimSpace(start)
	if len(start) > 0 && start[0] != '{' { // a proxy's login page is a 200 as well
		return errors.New("the response is not JSON, so it is not the API server's")
	}
	return r.failureIn(start)
}

// drain closes a body after reading what little is left, without which an
// HTTP/1.1 connection cannot be used again.
func drain(body io.ReadCloser) {
	_, _ = io.CopyN(io.Discard, body, 256<<10)
	_ = body.Close()
}

// A requestHook takes the place of roundTrip for the requests whose context has it under
// hookKey. It is how Reconcile learns of its callback's writes.
type requestHook func(*Client, *request, *http.Request) (*http.Response, error)

type hookKey struct{}
