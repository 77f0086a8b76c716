package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"
)

const (
	maxObjectSize = 64 << 20 // of a list item, a watch line or any other answer, after gunzip
	maxJSONDepth  = 10_000   // as in encoding/json and the server
)

var (
	errTooLarge  = errors.New("an object is larger than 64 MiB")
	errTooDeep   = errors.New("JSON is nested more than 10,000 deep")
	errMalformed = errors.New("malformed JSON")
)

// A readError is a failure of the scanner's source, rather than a fault in the JSON.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// A scanner walks and validates JSON in one pass, from buf and then from src.
// After the first error it acts as if the input had ended, so callers check err
// once, when they are done.
type scanner struct {
	src    io.Reader
	srcErr error // how src ended, unless with io.EOF
	buf    []byte
	pos    int
	base   int // where the value that counts towards maxObjectSize starts
	depth  int
	err    error
}

func (s *scanner) fail(err error) {
	if s.err == nil {
		s.err = err
	}
	s.src, s.pos = nil, len(s.buf)
}

// unexpected fails without quoting the input, which may be a Secret.
func (s *scanner) unexpected(want string) {
	switch {
	case s.pos < len(s.buf):
		s.fail(fmt.Errorf("%w: expected %s", errMalformed, want))
	case s.srcErr != nil:
		s.fail(s.srcErr)
	default:
		s.fail(io.ErrUnexpectedEOF)
	}
}

// fill appends input to buf and reports whether there was any. It at least doubles
// what lies ahead of pos, so that starting a value again costs linear time. Offsets
// into buf, and slices of it, stay valid until release.
func (s *scanner) fill() bool {
	if s.src == nil {
		return false
	}
	size := len(s.buf)
	if size-s.base > maxObjectSize {
		s.fail(errTooLarge)
		return false
	}
	least := min(size-s.pos, maxObjectSize-(size-s.base)) + 1
	s.buf = slices.Grow(s.buf, least+32<<10)
	for s.src != nil && len(s.buf) < size+least {
		n, err := s.src.Read(s.buf[len(s.buf) : size+least+32<<10])
		if s.buf = s.buf[:len(s.buf)+n]; err != nil {
			s.src = nil
		}
		if err != nil && err != io.EOF {
			s.srcErr = readError{err}
		}
	}
	return len(s.buf) > size
}

// release lets the scanner reuse the space of what it has read.
func (s *scanner) release() {
	if s.pos > len(s.buf)/2 {
		s.buf, s.pos = s.buf[:copy(s.buf, s.buf[s.pos:])], 0
	}
	s.base = s.pos
}

// peek skips white space and returns the byte after it, or 0 at the end.
func (s *scanner) peek() byte {
	if s.pos < len(s.buf) && s.buf[s.pos] > ' ' {
		return s.buf[s.pos]
	}
	return s.peekFurther()
}

func (s *scanner) peekFurther() (c byte) {
	for {
		if s.pos, c = afterSpace(s.buf, s.pos); s.pos < len(s.buf) || !s.fill() {
			return c
		}
	}
}

// finish reads to the end, where only white space may be left, and returns the
// first error.
func (s *scanner) finish() error {
	if s.peek(); s.pos < len(s.buf) || s.srcErr != nil {
		s.unexpected("the end of the input")
	}
	return s.err
}

// raw reads one value and returns its text.
func (s *scanner) raw() []byte {
	s.peek()
	end := endOfValue(s.buf, s.pos, s.depth)
	for (end == len(s.buf) || ^end == len(s.buf)) && s.fill() {
		end = endOfValue(s.buf, s.pos, s.depth)
	}
	switch start := s.pos; {
	case s.err != nil:
	case end >= 0:
		s.pos = end
		return s.buf[start:end]
	case end == nestedTooDeep:
		s.fail(errTooDeep)
	default:
		s.pos = ^end
		s.unexpected("a valid value")
	}
	return nil
}

func (s *scanner) skip() { s.raw() }

// open enters an object or array and reports whether it holds anything.
func (s *scanner) open(opener, closer byte) bool {
	if s.peek() != opener {
		s.unexpected(string(opener))
		return false
	}
	s.pos++
	if s.depth >= maxJSONDepth {
		s.fail(errTooDeep)
		return false
	}
	if s.peek() == closer {
		s.pos++
		return false
	}
	s.depth++
	return true
}

// more reads the comma before another member or element, or else the closer.
func (s *scanner) more(closer byte) bool {
	switch s.peek() {
	case ',':
		s.pos++
		return true
	case closer:
		s.pos++
		s.depth--
	default:
		s.unexpected("a comma or " + string(closer))
	}
	return false
}

// key reads a member's key and colon, and returns the key in its quotes.
func (s *scanner) key() []byte {
	if s.peek() != '"' {
		s.unexpected("a key")
		return nil
	}
	key := s.raw()
	if s.peek() != ':' {
		s.unexpected("a colon")
		return nil
	}
	s.pos++
	return key
}

// unquote returns the content of a JSON string, and nothing for any other value.
func unquote(raw []byte) []byte {
	if len(raw) < 2 || raw[0] != '"' {
		return nil
	}
	if text := raw[1 : len(raw)-1]; bytes.IndexByte(text, '\\') < 0 && utf8.Valid(text) {
		return text
	}
	var text string
	_ = json.Unmarshal(raw, &text) // fails only for input that the scanner has refused
	return []byte(text)
}

// tree reads one value and returns it as json.Decoder.UseNumber would.
func (s *scanner) tree() any {
	switch c := s.peek(); c {
	case '{':
		members := map[string]any{}
		for more := s.open('{', '}'); more; more = s.more('}') {
			key := string(unquote(s.key()))
			members[key] = s.tree()
		}
		return members
	case '[':
		elements := []any{}
		for more := s.open('[', ']'); more; more = s.more(']') {
			elements = append(elements, s.tree())
		}
		return elements
	case '"':
		return string(unquote(s.raw()))
	case 't', 'f':
		s.skip()
		return c == 't'
	case 'n':
		s.skip()
		return nil
	}
	return json.Number(s.raw())
}

func parseTree(data []byte) (any, error) {
	s := scanner{buf: data}
	tree := s.tree()
	return tree, s.finish()
}
