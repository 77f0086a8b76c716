package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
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

// fill appends input to buf and reports whether there was any. Offsets into buf,
// and slices of it, stay good until release.
func (s *scanner) fill() bool {
	for s.src != nil {
		size := len(s.buf)
		if size-s.base > maxObjectSize {
			s.fail(errTooLarge)
			break
		}
		if size == cap(s.buf) {
			s.buf = slices.Grow(s.buf, max(size, 64<<10))
		}
		n, err := s.src.Read(s.buf[size:min(cap(s.buf), size+64<<10)])
		s.buf = s.buf[:size+n]
		if err != nil {
			s.src = nil
			if err != io.EOF {
				s.srcErr = err
			}
		}
		if n > 0 {
			return true
		}
	}
	return false
}

// release lets the scanner reuse the space of what it has passed.
func (s *scanner) release() {
	if s.pos > cap(s.buf)/2 {
		s.buf, s.pos = s.buf[:copy(s.buf, s.buf[s.pos:])], 0
	}
	s.base = s.pos
}

// next returns the byte at pos, or 0 at the end.
func (s *scanner) next() byte {
	if s.pos < len(s.buf) || s.fill() {
		return s.buf[s.pos]
	}
	return 0
}

// peek passes white space and returns the byte after it, or 0 at the end.
func (s *scanner) peek() byte {
	if s.pos < len(s.buf) && s.buf[s.pos] > ' ' {
		return s.buf[s.pos]
	}
	return s.peekSlowly()
}

func (s *scanner) peekSlowly() byte {
	for s.accept(" \n\r\t") {
	}
	return s.next()
}

// accept passes the next byte if it is in set.
func (s *scanner) accept(set string) bool {
	if strings.IndexByte(set, s.next()) < 0 {
		return false
	}
	s.pos++
	return true
}

// finish reads to the end, where only white space may be left, and returns the
// first error.
func (s *scanner) finish() error {
	if s.peek(); s.pos < len(s.buf) || s.srcErr != nil {
		s.unexpected("the end of the input")
	}
	return s.err
}

// skip passes one value.
func (s *scanner) skip() {
	switch s.peek() {
	case '"':
		s.quoted()
	case '{':
		for more := s.open('{', '}'); more; more = s.more('}') {
			s.key()
			s.skip()
		}
	case '[':
		for more := s.open('[', ']'); more; more = s.more(']') {
			s.skip()
		}
	case 't':
		s.literal("true")
	case 'f':
		s.literal("false")
	case 'n':
		s.literal("null")
	default:
		s.number()
	}
}

// raw passes one value and returns its text.
func (s *scanner) raw() []byte {
	s.peek()
	start := s.pos
	s.skip()
	return s.buf[start:s.pos]
}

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

// more passes the comma before another member or element, or else the closer.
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

// key passes a member's key and colon, and returns the key in its quotes.
func (s *scanner) key() []byte {
	if s.peek() != '"' {
		s.unexpected("a key")
		return nil
	}
	start := s.pos
	s.quoted()
	end := s.pos
	if s.peek() != ':' {
		s.unexpected("a colon")
		return nil
	}
	s.pos++
	return s.buf[start:end]
}

// quoted passes the string that starts at pos.
func (s *scanner) quoted() {
	s.pos++
	for s.err == nil {
		s.pos += plainPrefix(s.buf[s.pos:])
		switch c := s.next(); {
		case c == '"':
			s.pos++
			return
		case c == '\\':
			s.escape()
		case c < ' ':
			s.unexpected("the end of a string")
		}
	}
}

// plainPrefix returns how many bytes come before the first quote, backslash or
// control character.
func plainPrefix(text []byte) int {
	for i, c := range text {
		if c == '"' || c == '\\' || c < ' ' {
			return i
		}
	}
	return len(text)
}

func (s *scanner) escape() {
	const hex = digits + "abcdefABCDEF"
	s.pos++
	ok := s.accept(`"\/bfnrt`) || s.accept("u") && s.accept(hex) && s.accept(hex) && s.accept(hex) && s.accept(hex)
	if !ok {
		s.unexpected("an escape sequence")
	}
}

func (s *scanner) literal(word string) {
	for i := range len(word) {
		if s.next() != word[i] {
			s.unexpected("a value")
			return
		}
		s.pos++
	}
}

func (s *scanner) number() {
	s.accept("-")
	if !s.accept("0") {
		s.digits()
	}
	if s.accept(".") {
		s.digits()
	}
	if s.accept("eE") {
		s.accept("+-")
		s.digits()
	}
}

func (s *scanner) digits() {
	if !s.accept(digits) {
		s.unexpected("a value")
	}
	for s.accept(digits) {
	}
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

// tree passes one value and returns it as json.Decoder.UseNumber would.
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
