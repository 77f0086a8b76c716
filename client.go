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
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
)

// Client talks to one API server. It is safe for concurrent use, and meant to be
// shared: it holds the connections and the credentials.
type Client struct {
	server    *url.URL // its Path is the prefix, without a final slash
	namespace string
	header    http.Header // sent with every request
	limits    limits
	log       *slog.Logger
	auth      *authenticator
	transport *transport
	http      *http.Client
	shapes    sync.Map // reflect.Type to *shape
}

// Connect returns a client for the cluster that [LoadConfig] finds.
func Connect() (*Client, error) {
	config, err := LoadConfig()
	if err != nil {
		return nil, err
	}
	return NewClient(config)
}

// NewClient checks config and reads the files that it names. It makes no request
// and runs no plugin. Later changes to config have no effect.
func NewClient(config *Config) (*Client, error) {
	if config == nil {
		return nil, errors.New("kube: NewClient needs a Config")
	}
	c, err := newClient(*config)
	if err != nil {
		return nil, fmt.Errorf("kube: config: %w", err)
	}
	return c, nil
}

func newClient(config Config) (c *Client, err error) {
	c = &Client{
		namespace: cmp.Or(config.Namespace, "default"),
		header:    config.header(),
		limits:    config.Timeouts.limits(),
		log:       cmp.Or(config.Logger, slog.New(slog.DiscardHandler)),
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

// Namespace returns the namespace that a [Resource] has until it is given another.
func (c *Client) Namespace() string { return c.namespace }

// Close closes the client's connections. Calls in flight fail, as do later ones.
func (c *Client) Close() {
	c.transport.close()
	c.auth.close()
}

// Do sends a request with the client's credentials. Its URL is a path, such as
// "/healthz", which is put after the server's URL; or a whole URL on that server.
// Any other host is refused.
//
// As with [http.Client.Do], a status other than 2xx is no error, and the caller
// closes the body. Do retries only after a 401. The timeout for the method runs
// until the response headers arrive; after that only the request's context counts.
// An upgrade to WebSocket just works; any other needs HTTP/2 turned off in [Config].TLS.
func (c *Client) Do(req *http.Request) (*http.Response, error) {
	if req == nil || req.URL == nil {
		return nil, errors.New("kube: Do needs a request with a URL")
	}
	r := &request{method: cmp.Or(req.Method, http.MethodGet), path: req.URL.EscapedPath(), stream: true}
	r.secret = strings.Contains(r.path, "/secrets") || strings.Contains(r.path, "/tokenreviews")
	target, err := c.target(req.URL)
	if err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, r.wrap(err)
	}
	ctx, clock := c.limitFor(r.method).start(req.Context())
	req = req.Clone(ctx)
	req.URL, req.Host = target, ""
	if req.Header == nil {
		req.Header = http.Header{}
	}
	resp, err := c.send(r, req)
	if err != nil || resp.StatusCode == http.StatusSwitchingProtocols {
		clock.stop() // an upgraded connection belongs to the caller
		return resp, err
	}
	resp.Body = r.timed(ctx, clock, resp.Body)
	return resp, nil
}

func (c *Client) target(u *url.URL) (*url.URL, error) {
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
// credentials. Nor may a write become a GET, whose success would pass for its own.
func (c *Client) checkRedirect(req *http.Request, via []*http.Request) error {
	if !c.isServer(req.URL) || req.Method != via[0].Method || len(via) >= 10 {
		return http.ErrUseLastResponse
	}
	return nil
}

func (c *Client) limitFor(method string) limit {
	switch method {
	case http.MethodPost:
		return c.limits.create
	case http.MethodPut, http.MethodPatch:
		return c.limits.update
	case http.MethodDelete:
		return c.limits.delete
	}
	return c.limits.read
}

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
	ctx, clock := c.limitFor(r.method).start(ctx)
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
	ctx, clock := c.limitFor(r.method).start(ctx)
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
	l := c.limits.read
	if r.stream {
		l = c.limits.stream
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

// retry makes attempts until one succeeds or another is pointless. It gives the
// body of a successful response to use.
func (c *Client) retry(ctx context.Context, clock *stopwatch, r *request, use func(io.ReadCloser) error) error {
	for attempt := 1; ; attempt++ {
		err := c.attempt(ctx, r, use)
		if err == nil || r.once || attempt == maxAttempts || ctx.Err() != nil || !mayRetry(r.method, err) {
			return err
		}
		pause := requestBackoff(attempt, err)
		if pause >= clock.remaining() {
			return err
		}
		c.log.DebugContext(ctx, "retrying a request", "error", err, "delay", pause)
		waiting, stop := until(ctx, c.transport.ctx)
		cause := sleep(waiting, pause)
		if stop(); cause != nil {
			return fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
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
		return c.auth.explain(r.refusal(resp))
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
		c.transport.present(cred)
		if cred.authorization != "" && !callersOwn {
			req.Header.Set("Authorization", cred.authorization)
		}
		r.credentials = append(r.credentials, cred.secrets...)
		resp, err := c.roundTrip(r, req)
		if err != nil || resp.StatusCode != http.StatusUnauthorized || retried || callersOwn || !c.auth.reject(cred) {
			return resp, err
		}
		if req = rewound(req); req == nil {
			return resp, nil
		}
		drain(resp.Body)
	}
}

func (c *Client) credential(ctx context.Context) (*credential, error) {
	if err := context.Cause(c.transport.ctx); err != nil {
		return nil, err
	}
	if c.auth.issue != nil { // nothing else waits
		var stop func()
		ctx, stop = until(ctx, c.transport.ctx)
		defer stop()
	}
	return c.auth.credential(ctx)
}

// rewound returns a copy of req to send again, or nil if its body is spent.
func rewound(req *http.Request) *http.Request {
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
