package kube

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
)

// List returns all the objects, following the server's pages. It returns none if
// it fails partway; the error is [ErrExpired] if the server dropped the snapshot
// that the pages come from.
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
// slow, though the server keeps a snapshot for only about five minutes.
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
		overlap = p.overlap // a failure turns it off for the other namespaces too
	}
	return nil
}

// collectPage starts again if the response breaks off, since nobody has seen its items.
func (r Resource[T]) collectPage(ctx context.Context, p *pager, expected int) ([]T, error) {
	items := make([]T, 0, expected)
	err := p.read(ctx, r.collector(func(obj T) { items = append(items, obj) }), func() bool {
		items = items[:0]
		return true
	})
	return items, err
}

// yieldPage reads the page ahead of the loop, because the server breaks off a
// response that is not read within a minute.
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
	// With a limit, a version means exactly that version.
	p := r.pager(r.listNamespaces()[0], pageQuery{limit: cmp.Or(o.Limit, pageSize), token: o.Continue, version: o.ResourceVersion})
	items, err := r.collectPage(ctx, p, 0)
	if err != nil {
		return page, err
	}
	return Page[T]{items, p.next.token, p.version}, nil
}
