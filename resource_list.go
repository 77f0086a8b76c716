package kube

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"
)

const pageSize = 500

// List returns all the objects, following the server's pages. It returns none if
// it fails partway; the error is [ErrExpired] if the server dropped the snapshot
// that the pages come from.
func (r Resource[T]) List(ctx context.Context) ([]T, error) {
	var pages [][]T // joined once, since growing one slice of large structs is costly
	err := r.eachPage(func(p *pruner, namespace string, opts PageOptions) (listMeta, error) {
		items, meta, err := r.collectPage(ctx, p, namespace, opts)
		pages = append(pages, items)
		return meta, err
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
// slow, though the server keeps a snapshot for only about five minutes.
func (r Resource[T]) All(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := r.eachPage(func(p *pruner, namespace string, opts PageOptions) (listMeta, error) {
			return r.yieldPage(ctx, p, namespace, opts, yield)
		})
		if err != nil && !errors.Is(err, errStopped) {
			var zero T
			yield(zero, err)
		}
	}
}

var errStopped = errors.New("the loop has ended")

// eachPage calls read for every page of every namespace.
func (s scope) eachPage(read func(p *pruner, namespace string, opts PageOptions) (listMeta, error)) error {
	if err := s.checkCollection(); err != nil {
		return err
	}
	p := s.pruner()
	for _, namespace := range s.listNamespaces() {
		if _, err := followPages(PageOptions{}, func(opts PageOptions) (listMeta, error) { return read(p, namespace, opts) }); err != nil {
			return err
		}
	}
	return nil
}

// collectPage starts again if the response breaks off, since nobody has seen its items.
func (r Resource[T]) collectPage(ctx context.Context, p *pruner, namespace string, opts PageOptions) ([]T, listMeta, error) {
	for attempt := 1; ; attempt++ {
		items := []T{}
		meta, err := r.readPage(ctx, p, namespace, opts, r.collector(func(obj T) { items = append(items, obj) }))
		broke := errors.As(err, new(readError)) && !errors.Is(err, ErrTimeout)
		if !broke || attempt == maxAttempts || sleep(ctx, requestBackoff(attempt, nil)) != nil {
			return items, meta, err
		}
	}
}

// yieldPage reads the page ahead of the loop, because the server breaks off a
// response that is not read within a minute.
func (r Resource[T]) yieldPage(ctx context.Context, p *pruner, namespace string, opts PageOptions, yield func(T, error) bool) (listMeta, error) {
	reading, stop := context.WithCancel(ctx)
	ahead := make(chan T, pageSize)
	var meta listMeta
	var readErr error
	raiseHere := func() {}
	go func() {
		defer close(ahead)
		defer forwardPanic(func(raise func()) { raiseHere = raise })
		meta, readErr = r.readPage(reading, p, namespace, opts, r.collector(func(obj T) { ahead <- obj }))
	}()
	defer func() {
		stop()
		for range ahead {
		}
		raiseHere()
	}()
	for obj := range ahead {
		if ctx.Err() != nil {
			return listMeta{}, causeOf(ctx)
		}
		if !yield(obj, nil) {
			return listMeta{}, errStopped
		}
	}
	return meta, readErr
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

// PageOptions selects one page of a list.
type PageOptions struct {
	Limit    int    // the most objects; 500 if zero. The server may ignore it.
	Continue string // from the page before
	// ResourceVersion asks for the objects as they were at that version; "0" takes
	// any cached state, and ignores Limit. Empty means now. It excludes Continue.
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
	items, meta, err := r.collectPage(ctx, r.pruner(), r.listNamespaces()[0], o)
	if err != nil {
		return page, err
	}
	return Page[T]{items, meta.Continue, meta.ResourceVersion}, nil
}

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

// followPages reads a list to its end and returns its version.
func followPages(opts PageOptions, read func(PageOptions) (listMeta, error)) (version string, err error) {
	for {
		meta, err := read(opts)
		if err != nil || meta.Continue == "" {
			return meta.ResourceVersion, err
		}
		if meta.Continue == opts.Continue {
			return "", errors.New("kube: the server sends the same page of a list again and again")
		}
		opts = PageOptions{Continue: meta.Continue}
	}
}

// collection starts a list or a watch; as is the kind to ask for if metadata will do.
func (s scope) collection(namespace, as string, query url.Values) (*request, error) {
	req, err := s.request(http.MethodGet, Key{Namespace: namespace})
	req.query = s.selectors()
	for name, values := range query {
		if values[0] != "" {
			req.query[name] = values
		}
	}
	if s.shape.metadataOnly() && !s.wholeObjects && s.kind.Name != "" {
		req.accept = "application/json;as=" + as + ";g=meta.k8s.io;v=v1,application/json"
	}
	return req, err
}

func (s scope) pageRequest(namespace string, opts PageOptions) (*request, error) {
	return s.collection(namespace, "PartialObjectMetadataList", url.Values{
		"limit":           {strconv.Itoa(cmp.Or(opts.Limit, pageSize))},
		"continue":        {opts.Continue},
		"resourceVersion": {opts.ResourceVersion}, // with a limit, this means exactly that version
	})
}

// readPage calls visit for each item as it arrives.
func (s scope) readPage(ctx context.Context, p *pruner, namespace string, opts PageOptions, visit func(*item) error) (listMeta, error) {
	req, err := s.pageRequest(namespace, opts)
	if err != nil {
		return listMeta{}, err
	}
	req.once = s.retriesItself
	body, err := s.client.open(ctx, req)
	if err != nil {
		return listMeta{}, err
	}
	defer func() { _ = body.Close() }()
	var visitErr error
	meta, err := p.readList(body, func(it *item) error {
		visitErr = visit(it)
		return visitErr
	})
	if err != nil {
		return listMeta{}, cmp.Or(visitErr, req.wrap(err))
	}
	return meta, nil
}
