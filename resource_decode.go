package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// A scratch is the memory for reading one answer, which a client uses again.
type scratch struct {
	body   bytes.Buffer
	pruned []byte
}

// fetch sends a request whose answer is one object.
func (r Resource[T]) fetch(ctx context.Context, req *request) (obj T, err error) {
	space, ok := r.client.scratch.Get().(*scratch)
	if !ok {
		space = &scratch{}
	}
	if err = r.client.callInto(ctx, req, &space.body); err == nil {
		obj, err = r.parseWith(space, space.body.Bytes())
	}
	if space.body.Cap() <= 1<<20 {
		r.client.scratch.Put(space)
	}
	return obj, err
}

// parse decodes a whole object.
func (r Resource[T]) parse(body []byte) (T, error) { return r.parseWith(&scratch{}, body) }

func (r Resource[T]) parseWith(space *scratch, body []byte) (obj T, err error) {
	p := r.pruner()
	p.pruned = space.pruned
	if err := p.readObject(body); err != nil {
		return obj, fmt.Errorf("kube: reading a %s: %w", r.kind, err)
	}
	space.pruned = p.pruned
	return r.decode(p.item.key(), string(p.pruned))
}

// decode is the one place where JSON from the server becomes a T.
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
	name := "the declared type"
	if s.target.typ.Name() != "" {
		name = s.target.typ.String()
	}
	return decodeError{shortened(fmt.Errorf("kube: %s %s does not fit %s: %w", s.kind, key, name, err))}
}

// checkDecodes returns the error that decode would, at a fraction of its cost.
func (s scope) checkDecodes(key Key, pruned string) error {
	if s.target.fits(pruned) {
		return nil
	}
	return s.decodeInto(reflect.New(s.target.typ), key, pruned)
}

type decodeError struct{ error }

func (e decodeError) Unwrap() error { return e.error }

// withoutValues keeps what a decoding error says of the field, and no more.
func withoutValues(err error) error {
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		return &json.UnmarshalTypeError{Value: "value", Type: mismatch.Type, Struct: mismatch.Struct, Field: mismatch.Field}
	}
	return fmt.Errorf("%T %s", err, withheld)
}
