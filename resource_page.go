package kube

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

const pageSize = 500

var errPageCycle = errors.New("kube: the server sends the same page of a list again and again")

// A pageQuery selects one page of a list.
type pageQuery struct {
	limit   int    // zero for the whole list
	token   string // "continue"
	version string
	match   string // "resourceVersionMatch"
}

// A pager reads the pages of one list in order. It is not safe for concurrent use.
type pager struct {
	scope     scope
	namespace string
	reader    *pruner
	once      bool // the caller retries a page that fails, by reading again
	// overlap requests the next page as soon as its token is known, so that the server
	// encodes two pages at a time. Built-in kinds send the token before their items.
	overlap bool

	next    pageQuery
	done    bool
	version string          // of the first page, in case they differ
	seen    map[string]bool // tokens
	ahead   *page           // the request for next, if it has been started
}

// A page is the request for one page, with its timeout.
type page struct {
	query   pageQuery
	request *request
	ctx     context.Context
	clock   *stopwatch
	// first brings the result of the first attempt, if that was made ahead of the
	// page's turn. The clock stands still until the turn comes.
	first chan attemptResult
	// slowedByOverlap is true if the latest attempt still received items in the second half
	// of the timeout, with the next page in flight. On a slow link the two share the bandwidth.
	slowedByOverlap bool
}

type attemptResult struct {
	body io.ReadCloser
	err  error
}

func (s scope) pager(namespace string, first pageQuery) *pager {
	return &pager{scope: s, namespace: namespace, reader: s.pruner(), next: first, seen: map[string]bool{}}
}

// readAll calls readNext until the list is done or a call fails. readNext must call read.
func (p *pager) readAll(readNext func() error) error {
	defer p.dropAhead()
	for !p.done {
		if err := readNext(); err != nil {
			return err
		}
	}
	return nil
}

// read calls visit for each item of the next page, as it arrives. If the response
// breaks off, read calls rewind, and starts the page again if that returns true.
func (p *pager) read(ctx context.Context, visit func(*item) error, rewind func() bool) error {
	current := p.ahead
	if p.ahead = nil; current == nil {
		current = p.newPage(ctx, p.next)
	}
	return p.readPage(ctx, current, visit, rewind)
}

// readPage reads one page, with retries. A page that times out because it shared the
// link with the next page is read again, alone and with a new timeout.
func (p *pager) readPage(ctx context.Context, current *page, visit func(*item) error, rewind func() bool) error {
	defer current.close()
	var meta listMeta
	err := p.scope.client.retry(current.ctx, current.clock, current.request, func() (err error) {
		if meta, err = p.attempt(ctx, current, visit); err != nil {
			p.dropAhead()
			p.overlap = false // the server is throttling, or struggling
		}
		if errors.As(err, new(readError)) && !rewind() {
			return finalError{err}
		}
		return err
	})
	if !p.once && current.slowedByOverlap && errors.As(err, new(timeout)) && rewind() {
		alone := p.newPage(ctx, current.query)
		alone.request.priorAttempts = 1 // only a first attempt overlaps
		return p.readPage(ctx, alone, visit, rewind)
	}
	if err != nil {
		return err
	}
	if p.seen[meta.Continue] {
		return errPageCycle
	}
	p.seen[meta.Continue] = true
	p.next, p.done, p.version = pageAfter(meta), meta.Continue == "", cmp.Or(p.version, meta.ResourceVersion)
	if p.ahead != nil && p.ahead.query != p.next {
		p.dropAhead()
	}
	return nil
}

func pageAfter(meta listMeta) pageQuery {
	return pageQuery{limit: pageSize, token: meta.Continue}
}

func (p *pager) attempt(ctx context.Context, current *page, visit func(*item) error) (listMeta, error) {
	current.slowedByOverlap = false
	body, err := current.open(p.scope.client)
	if err != nil {
		return listMeta{}, err
	}
	defer func() { _ = body.Close() }()
	current.clock.pause()
	defer current.clock.resume()
	var visitErr error
	meta, err := p.reader.readList(timedReader{body, current.ctx, current.clock},
		func(meta listMeta) { p.requestAhead(ctx, meta) },
		func(it *item) error {
			// After the timeout, items come from the scanner's buffer and show no progress.
			if p.ahead != nil && current.ctx.Err() == nil {
				current.slowedByOverlap = current.clock.left < p.scope.client.timeouts.read.after/2
			}
			visitErr = visit(it)
			return visitErr
		})
	switch {
	case visitErr != nil:
		return meta, finalError{visitErr}
	case errors.As(err, new(readError)):
		return meta, current.request.wrap(err)
	case err != nil:
		return meta, finalError{current.request.wrap(err)}
	}
	return meta, nil
}

func (p *pager) requestAhead(ctx context.Context, meta listMeta) {
	if !p.overlap || p.ahead != nil || meta.Continue == "" || p.seen[meta.Continue] {
		return
	}
	ahead := p.newPage(ctx, pageAfter(meta))
	ahead.first, p.ahead = make(chan attemptResult, 1), ahead
	ahead.clock.pause()
	go func(first chan<- attemptResult) {
		body, err := p.scope.client.attempt(ahead.ctx, ahead.request)
		first <- attemptResult{body, err}
	}(ahead.first)
}

// dropAhead gives up the request that was made ahead, if there is one.
func (p *pager) dropAhead() {
	if p.ahead != nil {
		p.ahead.close()
		p.ahead = nil
	}
}

func (p *pager) newPage(ctx context.Context, q pageQuery) *page {
	query := url.Values{"continue": {q.token}, "resourceVersion": {q.version}, "resourceVersionMatch": {q.match}}
	if q.limit > 0 {
		query.Set("limit", strconv.Itoa(q.limit))
	}
	req := p.scope.collection(p.namespace, "PartialObjectMetadataList", query)
	req.once = p.once
	ctx, clock := p.scope.client.timeouts.read.start(ctx)
	return &page{query: q, request: req, ctx: ctx, clock: clock}
}

// open returns the body of the page's next attempt.
func (g *page) open(c *Client) (io.ReadCloser, error) {
	if g.first == nil {
		return c.attempt(g.ctx, g.request)
	}
	g.clock.resume()
	result := <-g.first
	g.first = nil
	return result.body, result.err
}

func (g *page) close() {
	g.clock.cancel(nil)
	if g.first != nil {
		if result := <-g.first; result.err == nil {
			_ = result.body.Close()
		}
	}
	g.clock.stop()
}

// checkCollection returns the mistake, if any, that keeps the scope from being listed.
func (s scope) checkCollection() error {
	if err := s.check(); err != nil {
		return err
	}
	if s.subresource != "" {
		return s.errorf("subresource %q belongs to one object, not to a collection", s.subresource)
	}
	_, err := s.request(http.MethodGet, Key{})
	return err
}

// collection starts a list or a watch of a scope that has passed checkCollection.
// If T declares only metadata, it asks for the kind partialKind.
func (s scope) collection(namespace, partialKind string, query url.Values) *request {
	req, _ := s.request(http.MethodGet, Key{Namespace: namespace}) // InNamespace has checked the name
	req.query = s.selectors()
	for name, values := range query {
		if values[0] != "" {
			req.query[name] = values
		}
	}
	if s.shape.metadataOnly() && !s.wholeObjects && s.kind.Name != "" {
		req.accept = "application/json;as=" + partialKind + ";g=meta.k8s.io;v=v1,application/json"
	}
	return req
}
