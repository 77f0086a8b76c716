package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// unmarshal is json.Unmarshal for text that is known to be valid, in half the
// time. It walks plain structs, slices, pointers and strings itself, and gives
// every other value to encoding/json. If anything fails, that does all the work
// again, so the errors are its own too.
func unmarshal[T any](sh *shape, text []byte) (T, error) {
	var quick T
	if s := (scanner{buf: text}); s.populate(sh, reflect.ValueOf(&quick).Elem()) {
		return quick, nil
	}
	var obj T
	err := json.Unmarshal(text, &obj)
	return obj, err
}

// populate decodes one value into v, and reports whether it could.
func (s *scanner) populate(sh *shape, v reflect.Value) bool {
	switch c, t := s.peek(), v.Type(); {
	case c == '{' && t == reflect.TypeFor[map[string]string]() && v.IsNil():
		return s.populateStrings(v)
	case c == '{' && sh != nil && sh.typ == t && sh.direct:
		return s.populateStruct(sh, v)
	case c == '[' && sh != nil && t.Kind() == reflect.Slice && v.IsNil():
		return s.populateSlice(sh, v)
	case c != 'n' && t.Kind() == reflect.Pointer && t.Name() == "" && t.Elem().Kind() != reflect.Pointer && v.IsNil():
		v.Set(reflect.New(t.Elem()))
		return s.populate(sh, v.Elem())
	case sh == nil && t.Kind() == reflect.Struct && t.Name() == "":
		return false // whether its embedded methods count depends on what holds it
	}
	text := s.raw()
	return text != nil && populateWhole(text, v)
}

func populateWhole(text []byte, v reflect.Value) bool {
	to := v.Addr()
	if custom, ok := to.Interface().(json.Unmarshaler); ok && text[0] != 'n' {
		return custom.UnmarshalJSON(text) == nil
	}
	switch plain := to.NumMethod() == 0; {
	case plain && v.Kind() == reflect.String && text[0] == '"':
		v.SetString(string(unquote(text)))
	case plain && v.Kind() == reflect.Bool && (text[0] == 't' || text[0] == 'f'):
		v.SetBool(text[0] == 't')
	default:
		return json.Unmarshal(text, to.Interface()) == nil
	}
	return true
}

func (s *scanner) populateStruct(sh *shape, v reflect.Value) bool {
	for more := s.open('{', '}'); more; more = s.more('}') {
		if f, wanted := sh.member(unquote(s.key())); !wanted {
			s.skip()
		} else if !s.populate(f.shape, v.FieldByIndex(f.index)) {
			return false
		}
	}
	return true
}

func (s *scanner) populateSlice(sh *shape, v reflect.Value) bool {
	for more := s.open('[', ']'); more; more = s.more(']') {
		n := v.Len()
		v.Grow(1)
		if v.SetLen(n + 1); !s.populate(sh.elem, v.Index(n)) {
			return false
		}
	}
	if v.IsNil() {
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	}
	return true
}

func (s *scanner) populateStrings(v reflect.Value) bool {
	members := map[string]string{}
	for more := s.open('{', '}'); more; more = s.more('}') {
		key := string(unquote(s.key()))
		if s.peek() != '"' {
			return false
		}
		members[key] = string(unquote(s.raw()))
	}
	v.Set(reflect.ValueOf(members))
	return true
}

// parse decodes a whole object.
func (r Resource[T]) parse(body []byte) (obj T, err error) {
	p := r.pruner()
	p.buf = body
	p.object()
	if err := p.finish(); err != nil {
		return obj, fmt.Errorf("kube: reading a %s: %w", r.kind, err)
	}
	return r.decode(p.item.key(), p.pruned)
}

// decode is the one place where JSON from the server becomes a T.
func (r Resource[T]) decode(key Key, pruned []byte) (obj T, err error) {
	if obj, err = unmarshal[T](r.shape, pruned); err == nil {
		return obj, nil
	}
	if holdsSecrets(r.kind) {
		err = withoutValues(err)
	}
	var zero T
	return zero, decodeError{shortened(fmt.Errorf("kube: %s %s does not fit %s: %w", r.kind, key, typeName[T](), err))}
}

type decodeError struct{ error }

func (e decodeError) Unwrap() error { return e.error }

func typeName[T any]() string {
	if t := reflect.TypeFor[T](); t.Name() != "" {
		return t.String()
	}
	return "the declared type"
}

// withoutValues keeps what a decoding error says of the field, and no more.
func withoutValues(err error) error {
	var mismatch *json.UnmarshalTypeError
	if errors.As(err, &mismatch) {
		return &json.UnmarshalTypeError{Value: "value", Type: mismatch.Type, Struct: mismatch.Struct, Field: mismatch.Field}
	}
	return fmt.Errorf("%T %s", err, withheld)
}
