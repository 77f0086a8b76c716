package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
)

// Client talks to one API server. It is safe for concurrent use, and meant to be
// shared: it holds the connections and the credentials.
type Client struct {
	server    *url.URL // its Path is the prefix, without a final slash
	namespace string
	header    http.Header // sent with every request
	timeouts  timeoutSet
	log       *slog.Logger
	auth      *authenticator
	transport *transport
	http      *http.Client
	targets   sync.Map  // reflect.Type to *target
	scratch   sync.Pool // of *scratch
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
		timeouts:  config.Timeouts.withDefaults(),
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

// Close closes the client's connections. Calls in flight fail, also those that are
// waiting to retry, and so do later ones.
func (c *Client) Close() {
	if c.check() == nil {
		c.transport.close()
		c.auth.close()
	}
}

func (c *Client) check() error {
	if c == nil || c.transport == nil {
		return errors.New("kube: the Client was not made by NewClient")
	}
	return nil
}

// Do sends a request with the client's credentials. Its URL is a path, such as
// "/healthz", which is put after the server's URL; or a whole URL on that server.
// Any other host is refused.
//
// As with [http.Client.Do], a status other than 2xx is no error, and the caller
// closes the body; [CheckResponse] turns such a status into an error. Do sends a
// request again only after a 401, or if its connection ended before the server could
// read it. The timeout for the method runs until the response headers arrive. After
// that only the request's context counts.
//
// An upgrade to WebSocket just works; any other needs HTTP/2 turned off in [Config].TLS.
// The body of a 101 response is the connection. Cancelling the context leaves that
// connection open: close the body, or the Client, to end it.
func (c *Client) Do(req *http.Request) (*http.Response, error) {
	if req == nil || req.URL == nil {
		return nil, errors.New("kube: Do needs a request with a URL")
	}
	if err := c.check(); err != nil {
		closeBody(req)
		return nil, err
	}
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
	resp, err := c.sendUntilTaken(clock, r, req)
	if err == nil {
		resp.Request = cmp.Or(resp.Request, req) // a WrapTransport may have left it out
	}
	if err != nil || resp.StatusCode == http.StatusSwitchingProtocols {
		clock.stop() // an upgraded connection belongs to the caller
		return resp, err
	}
	resp.Body = r.timed(ctx, clock, resp.Body)
	return resp, nil
}

// sendUntilTaken sends req again only if its connection did not take it.
func (c *Client) sendUntilTaken(clock *stopwatch, r *request, req *http.Request) (resp *http.Response, _ error) {
	var last error
	err := c.retry(req.Context(), clock, r, func() error {
		if last != nil {
			if req = rewind(req); req == nil {
				return finalError{last}
			}
		}
		if resp, last = c.send(r, req); !errors.Is(last, errTurnedAway) {
			return finalError{last}
		}
		return last
	})
	return resp, err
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
