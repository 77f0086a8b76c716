package kube

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"time"
)

// This file has the verbs that read. Lists go through a pager, which requests the pages and
// retries them. Every object that a verb returns passes the decoder of json_decode.go.

// Get returns one object, or an error that is [ErrNotFound]. Through selectors or
// filters it finds only an object that they select, and needs permission to list.
func (r Resource[T]) Get(ctx context.Context, name string) (obj T, err error) {
	if r.selects() && r.subresource == "" {
		return r.getSelected(ctx, name)
	}
	req, err := r.requestFor(http.MethodGet, name)
	if err != nil {
		return obj, err
	}
	return r.fetch(ctx, req, nil)
}

// List returns all the objects, following the server's pages. It returns none if
// it fails partway; the error is [ErrExpired] if the server no longer has the snapshot
// that the pages come from. On a slow link, List asks for smaller pages.
func (r Resource[T]) List(ctx context.Context) ([]T, error) {
	var pages [][]T // joined once, since growing one slice of large structs is costly
	expected := 0
	err := r.eachPage(true, func(p *pager) error {
		items, err := r.collectPage(ctx, p, expected)
		pages, expected = append(pages, items), len(items)
		return err
	})
	if err != nil {
		return nil, err
	}
	if objects := slices.Concat(pages...); objects != nil {
		return objects, nil
	}
	return []T{}, nil
}

// All is [Resource.List] one object at a time, holding at most a page of 500. A
// listing that is cut short, also by ctx, ends with an error. The loop may be
// slow, though the server keeps a snapshot for only about five minutes. Unlike List,
// All does not request a page again once you have seen a part of it, so on a link too
// slow for a whole page, use List or raise [Timeouts].Read.
func (r Resource[T]) All(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		// A page that was requested ahead would wait for the loop, however slow that is.
		err := r.eachPage(false, func(p *pager) error { return r.yieldPage(ctx, p, yield) })
		if err != nil && !errors.Is(err, errStopped) {
			var zero T
			yield(zero, err)
		}
	}
}

// PageOptions selects one page of a list.
type PageOptions struct {
	Limit    int    // the most objects; 500 if zero. The server may ignore it.
	Continue string // from the page before
	// ResourceVersion asks for the objects as they were at that version; "0" takes
	// any cached state, and ignores Limit. Empty means now. It cannot be combined with Continue.
	ResourceVersion string
}

// Page is part of a list. It can be short, or empty, and yet not be the last.
type Page[T any] struct {
	Items           []T
	Continue        string // empty on the last page
	ResourceVersion string // the same on all pages
}

// ListPage returns one page, from one namespace or all.
func (r Resource[T]) ListPage(ctx context.Context, opts *PageOptions) (page Page[T], err error) {
	o := orZero(opts)
	switch err := r.checkCollection(); {
	case err != nil:
		return page, err
	case len(r.listNamespaces()) > 1:
		return page, r.errorf("ListPage needs one namespace or all, not several")
	case o.Limit < 0:
		return page, r.errorf("the Limit is negative")
	case o.Continue != "" && o.ResourceVersion != "":
		return page, r.errorf("Continue and ResourceVersion exclude each other")
	}
	// With a limit, a version means exactly that version.
	p := r.pager(r.listNamespaces()[0], pageQuery{limit: cmp.Or(o.Limit, pageSize), token: o.Continue, version: o.ResourceVersion})
	items, err := r.collectPage(ctx, p, 0)
	if err != nil {
		return page, err
	}
	return Page[T]{items, p.next.token, p.version}, nil
}

func (r Resource[T]) getSelected(ctx context.Context, name string) (obj T, err error) {
	key, err := r.locate(Key{Name: name})
	if err != nil {
		return obj, err
	}
	switch found, err := r.WithName(name).List(ctx); {
	case err != nil:
		return obj, err
	case len(found) == 0:
		return obj, r.statusError(key, http.StatusNotFound, "no such object passes the selectors and filters")
	default:
		return found[0], nil
	}
}

var errStopped = errors.New("the loop has ended")

// eachPage calls read for every page of every namespace.
func (s scope) eachPage(overlap bool, read func(*pager) error) error {
	if err := s.checkCollection(); err != nil {
		return err
	}
	for _, namespace := range s.listNamespaces() {
		p := s.pager(namespace, pageQuery{limit: pageSize})
		p.overlap = overlap
		if err := p.readAll(func() error { return read(p) }); err != nil {
			return err
		}
	}
	return nil
}

// collectPage returns the objects of the next page. If the response breaks off, the page can be
// read again, since the caller has not seen its objects yet.
func (r Resource[T]) collectPage(ctx context.Context, p *pager, expected int) ([]T, error) {
	items := make([]T, 0, expected)
	err := p.read(ctx, r.collector(func(obj T) { items = append(items, obj) }), func() bool {
		items = items[:0]
		return true
	})
	return items, err
}

// yieldPage reads the page ahead of the loop, which may take longer than responseTimeLimit.
func (r Resource[T]) yieldPage(ctx context.Context, p *pager, yield func(T, error) bool) error {
	reading, stop := context.WithCancel(ctx)
	ahead := make(chan T, pageSize)
	readErr := errors.New("kube: a filter ended its goroutine")
	raiseHere := func() {}
	go func() {
		defer close(ahead)
		defer forwardPanic(func(raise func()) { raiseHere = raise })
		unseen := true
		readErr = p.read(reading, r.collector(func(obj T) {
			unseen = false
			ahead <- obj
		}), func() bool { return unseen })
	}()
	defer func() {
		stop()
		for range ahead {
		}
		raiseHere()
	}()
	for obj := range ahead {
		if ctx.Err() != nil {
			return causeOf(ctx)
		}
		if !yield(obj, nil) {
			return errStopped
		}
	}
	return readErr
}

// collector returns a function that gives add each item that passes the filters.
func (r Resource[T]) collector(add func(T)) func(*item) error {
	return func(it *item) error {
		obj, ok, err := r.decodeSelected(it)
		if ok {
			add(obj)
		}
		return err
	}
}

const pageSize = 500

// responseTimeLimit is when the server, by default, breaks off a response that has not been read.
// It is RequestTimeout in k8s.io/apiserver/pkg/server/config.go, the same in 1.29 and 1.34.
const responseTimeLimit = time.Minute

var (
	errPageCycle  = errors.New("kube: the server sends the same page of a list again and again")
	errPageShrunk = errors.New("the page must be requested again with a lower limit")
)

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
	once      bool // the caller retries a first page that fails, by starting a new list
	// overlap allows requesting the next page as soon as its token is known, so that the
	// server encodes two pages at a time. Built-in kinds send the token before their items.
	overlap bool

	fast    bool // isFast held for the last page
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
	// page's turn. The timeout starts only when that turn comes.
	first chan attemptResult
	// items counts what the latest attempt has received. The late items came long after the
	// response had begun, which points to a slow link rather than a slow server.
	items, lateItems int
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
	defer p.cancelAhead()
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
	meta, err := p.readPage(ctx, visit, rewind)
	for errors.Is(err, errPageShrunk) {
		meta, err = p.readPage(ctx, visit, rewind)
	}
	if err != nil {
		return err
	}
	if p.seen[meta.Continue] {
		return errPageCycle
	}
	p.seen[meta.Continue] = true
	p.next, p.done = p.pageAfter(meta), meta.Continue == ""
	p.version = cmp.Or(p.version, meta.ResourceVersion)
	if p.ahead != nil && p.ahead.query != p.next {
		p.cancelAhead()
	}
	return nil
}

// readPage makes the attempts at the next page that fit into one timeout. If the page is too
// large for the link, readPage lowers the limit for the rest of the list and returns errPageShrunk.
func (p *pager) readPage(ctx context.Context, visit func(*item) error, rewind func() bool) (meta listMeta, err error) {
	current := p.ahead
	p.ahead = nil
	if current == nil {
		current = p.newPage(ctx, p.next)
	}
	defer current.close()
	err = p.scope.client.retry(current.ctx, current.clock, current.request, func() (err error) {
		meta, err = p.attempt(ctx, current, visit)
		if err != nil {
			p.cancelAhead()
			p.overlap = false // the server is throttling, or struggling
		}
		switch brokeOff := errors.As(err, new(readError)); {
		case brokeOff && !rewind():
			return finalError{err}
		case brokeOff && current.isTooLarge() && ctx.Err() == nil:
			p.next.limit = current.items / 2
			return finalError{errPageShrunk}
		}
		return err
	})
	return meta, err
}

func (p *pager) pageAfter(meta listMeta) pageQuery {
	return pageQuery{limit: cmp.Or(p.next.limit, pageSize), token: meta.Continue}
}

func (p *pager) attempt(ctx context.Context, current *page, visit func(*item) error) (listMeta, error) {
	started := time.Now()
	current.items, current.lateItems = 0, 0
	body, err := current.open(p.scope.client)
	if err != nil {
		return listMeta{}, err
	}
	defer func() { _ = body.Close() }()
	current.clock.pause()
	defer current.clock.resume()
	var visitErr error
	opened := time.Now()
	meta, err := p.reader.readList(timedBody{body, current.ctx, current.clock},
		func(meta listMeta) { p.requestAhead(ctx, meta) },
		func(it *item) error {
			current.items++
			if !p.isFast(started) {
				p.cancelAhead()
				if !p.isFast(opened) {
					current.lateItems++
				}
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
	p.fast = p.isFast(started)
	return meta, nil
}

// isFast reports whether a page has so far taken less than an eighth of our timeout and of
// the server's. Two pages share the link's bandwidth, so they overlap only while pages are fast.
func (p *pager) isFast(started time.Time) bool {
	return time.Since(started) < min(orForever(p.scope.client.timeouts.read.after), responseTimeLimit)/8
}

func (p *pager) requestAhead(ctx context.Context, meta listMeta) {
	hasNewPage := meta.Continue != "" && !p.seen[meta.Continue]
	if !p.overlap || !p.fast || !hasNewPage || p.ahead != nil {
		return
	}
	ahead := p.newPage(ctx, p.pageAfter(meta))
	ahead.first, p.ahead = make(chan attemptResult, 1), ahead
	ahead.clock.pause()
	go func(first chan<- attemptResult) {
		body, err := p.scope.client.attempt(ahead.ctx, ahead.request)
		first <- attemptResult{body, err}
	}(ahead.first)
}

// cancelAhead cancels the request that was made ahead, if there is one.
func (p *pager) cancelAhead() {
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
	req.once = p.once && q.token == ""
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

// isTooLarge reports whether a lower limit would help a page that broke off. It would if items
// were still arriving, and the server obeys the limit. One late item is no proof, since the
// scanner may hold an item back until a stalled response fails.
func (g *page) isTooLarge() bool { return g.lateItems > 1 && g.items <= g.query.limit }

func (g *page) close() {
	g.clock.stop()
	if g.first != nil {
		if result := <-g.first; result.err == nil {
			_ = result.body.Close()
		}
	}
}

// checkCollection returns the mistake, if any, that keeps the scope from being listed.
func (s scope) checkCollection() error {
	if s.err != nil {
		return s.err
	}
	if s.subresource != "" {
		return s.errorf("subresource %q belongs to one object, not to a collection", s.subresource)
	}
	_, err := s.request(http.MethodGet, Key{Namespace: s.listNamespaces()[0]})
	return err
}

// collection starts a list or a watch of a scope that has passed checkCollection.
// If T declares only metadata, it asks for the kind partialKind, and the pruner
// puts the Name of the real kind back.
func (s scope) collection(namespace, partialKind string, query url.Values) *request {
	req, _ := s.request(http.MethodGet, Key{Namespace: namespace}) // checkCollection or InNamespace has checked the name
	req.query = s.selectors()
	for name, values := range query {
		if values[0] != "" {
			req.query[name] = values
		}
	}
	if s.shape.metadataOnly() && !s.wholeObjects && s.kind.Name != "" {
		req.accept = "application/json;as=" + partialKind + ";g=meta.k8s.io;v=v1,application/json"
	}
	if c, ok := any(s.client).(protobufClient); ok {
		c.acceptProtobuf(s, req)
	}
	return req
}

// A protobufClient is a *Client in a package that has protobuf.go. Going through this
// interface lets users delete that file.
type protobufClient interface {
	acceptProtobuf(scope, *request)
}

// A scratch is the memory for reading one response. A client keeps a pool of them.
type scratch struct {
	body   bytes.Buffer
	pruned []byte
}

func (c *Client) borrowScratch() *scratch {
	if space, ok := c.scratch.Get().(*scratch); ok {
		return space
	}
	return &scratch{}
}

func (c *Client) returnScratch(space *scratch) {
	if space.body.Cap() <= 1<<20 {
		c.scratch.Put(space)
	}
}

// fetch sends a request whose response is one object. Unless verify is nil, it gets the
// text of the response, and its error is returned along with the object.
func (r Resource[T]) fetch(ctx context.Context, req *request, verify func([]byte) error) (obj T, err error) {
	space := r.client.borrowScratch()
	defer r.client.returnScratch(space)
	if err := r.call(ctx, req, intoBuffer(&space.body)); err != nil {
		return obj, err
	}
	obj, err = r.parseWith(space, space.body.Bytes())
	if err != nil || verify == nil {
		return obj, err
	}
	return obj, verify(space.body.Bytes())
}

// parse decodes a whole object.
func (r Resource[T]) parse(body []byte) (T, error) { return r.parseWith(&scratch{}, body) }

func (r Resource[T]) parseWith(space *scratch, body []byte) (obj T, err error) {
	it, err := r.prune(space, body)
	if err != nil {
		return obj, err
	}
	return r.decodeItem(it)
}

// decodeItem is decode for an item. Making a string of a long one would only cause garbage.
func (r Resource[T]) decodeItem(it *item) (T, error) {
	if len(it.pruned) > maxSharedText {
		var obj T
		if d := (decoder[[]byte]{text: it.pruned}); d.value(r.target, reflect.ValueOf(&obj).Elem()) {
			return obj, nil
		}
	}
	return r.decode(it.key(), string(it.pruned))
}

// decode turns JSON from the server into a T.
func (r Resource[T]) decode(key Key, pruned string) (obj T, err error) {
	if err := r.decodeInto(reflect.ValueOf(&obj), key, pruned); err != nil {
		var zero T
		return zero, err
	}
	return obj, nil
}

// decodeInto fills the zero T that ptr points to.
func (s scope) decodeInto(ptr reflect.Value, key Key, pruned string) error {
	err := s.target.unmarshal(pruned, ptr)
	if err == nil {
		return nil
	}
	if holdsSecrets(s.kind) {
		err = withoutValues(err)
	}
	// The error of a field's own UnmarshalJSON, such as that of time.Time, does not name the field.
	if !errors.As(err, new(*json.UnmarshalTypeError)) {
		if path := s.target.misfit(pruned); path != "" {
			err = fmt.Errorf("field %s: %w", path, err)
		}
	}
	name := "the declared type"
	if s.target.typ.Name() != "" {
		name = s.target.typ.String()
	}
	return shortened(fmt.Errorf("kube: %s %s does not fit %s: %w", s.kind, key, name, err))
}

// checkDecodes returns the error that decode would, at a fraction of its cost.
func (s scope) checkDecodes(key Key, pruned string) error {
	if s.target.fits(pruned) {
		return nil
	}
	return s.decodeInto(reflect.New(s.target.typ), key, pruned)
}

// withoutValues keeps what a decoding error says of the field, and no more.
func withoutValues(err error) error {
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		return &json.UnmarshalTypeError{Value: "value", Type: mismatch.Type, Struct: mismatch.Struct, Field: mismatch.Field}
	}
	return fmt.Errorf("%T %s", err, withheld)
}
