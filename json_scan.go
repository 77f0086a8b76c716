package kube

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"
)

// This file walks JSON text without decoding it. The scanner reads from a stream, within
// the limits on size and nesting, and the endOf functions check the syntax of one value.

const (
	maxObjectSize = 64 << 20 // of a list item, a watch line or any other response, after gunzip
	maxJSONDepth  = 10_000   // as in encoding/json and the server
)

var (
	errTooLarge   = errors.New("an object is larger than 64 MiB")
	errTooDeep    = errors.New("JSON is nested more than 10,000 deep")
	errMalformed  = errors.New("malformed JSON")
	errUnreadable = errors.New("unreadable watch event")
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
		s.buf = s.buf[:len(s.buf)+n]
		if err != nil {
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
		s.pos, c = afterSpace(s.buf, s.pos)
		if s.pos < len(s.buf) || !s.fill() {
			return c
		}
	}
}

// finish reads to the end, where only white space may be left, and returns the
// first error.
func (s *scanner) finish() error {
	s.peek()
	if s.pos < len(s.buf) || s.srcErr != nil {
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

// The endOf functions check the JSON that starts at text[i], and return the index
// after it. For a syntax error they return the complement of its index, which is negative.
// An error at len(text) means that the value may go on in text that is yet to come.
// Most of a client's time is spent here, which is why they keep their state in arguments.

const nestedTooDeep = math.MinInt

func endOfValue(text []byte, i, depth int) int {
	switch byteAt(text, i) {
	case '"':
		return endOfString(text, i)
	case '{':
		return endOfCollection(text, i, depth+1, '}')
	case '[':
		return endOfCollection(text, i, depth+1, ']')
	case 't':
		return endOfWord(text, i, "true")
	case 'f':
		return endOfWord(text, i, "false")
	case 'n':
		return endOfWord(text, i, "null")
	}
	return endOfNumber(text, i)
}

// byteAt returns 0 beyond the end.
func byteAt(text []byte, i int) byte {
	if uint(i) < uint(len(text)) {
		return text[i]
	}
	return 0
}

// afterSpace returns the index of the next byte that is not white space, and that byte.
func afterSpace(text []byte, i int) (int, byte) {
	for ; uint(i) < uint(len(text)); i++ {
		if c := text[i]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return i, c
		}
	}
	return i, 0
}

func endOfCollection(text []byte, i, depth int, closer byte) int {
	if depth > maxJSONDepth {
		return nestedTooDeep
	}
	i, c := afterSpace(text, i+1)
	for more := c != closer; more; {
		if closer == '}' {
			i = endOfString(text, i)
			if i < 0 {
				return i
			}
			i, c = afterSpace(text, i)
			if c != ':' {
				return ^i
			}
			i, _ = afterSpace(text, i+1)
		}
		i = endOfValue(text, i, depth)
		if i < 0 {
			return i
		}
		i, c = afterSpace(text, i)
		more = c == ','
		if more {
			i, _ = afterSpace(text, i+1)
		} else if c != closer {
			return ^i
		}
	}
	return i + 1
}

func endOfString(text []byte, i int) int {
	if byteAt(text, i) != '"' {
		return ^i
	}
	for i++; i >= 0; {
		for ; i+8 <= len(text); i += 8 {
			if found := specialBytes(binary.LittleEndian.Uint64(text[i : i+8 : i+8])); found != 0 {
				i += bits.TrailingZeros64(found) / 8
				break
			}
		}
		switch c := byteAt(text, i); {
		case c == '"':
			return i + 1
		case c == '\\':
			i = endOfEscape(text, i)
		case c < ' ':
			return ^i
		default:
			i++
		}
	}
	return i
}

const topBits = 0x8080808080808080 // of eight bytes

// specialBytes sets the top bit of the first quote, backslash or control character
// among eight bytes, and of none before it. Subtracting sets the top bit of a byte
// that was too small.
func specialBytes(word uint64) uint64 {
	const each = 0x0101010101010101
	special := ((word ^ '"'*each) - each) | ((word ^ '\\'*each) - each) | (word - ' '*each)
	return special &^ word & topBits
}

func endOfEscape(text []byte, i int) int {
	switch byteAt(text, i+1) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i + 2
	case 'u':
		for digit := i + 2; digit < i+6; digit++ {
			if strings.IndexByte(digits+"abcdefABCDEF", byteAt(text, digit)) < 0 {
				return ^digit
			}
		}
		return i + 6
	}
	return ^(i + 1)
}

func endOfWord(text []byte, i int, word string) int {
	for n := range len(word) {
		if byteAt(text, i+n) != word[n] {
			return ^(i + n)
		}
	}
	return i + len(word)
}

func endOfNumber(text []byte, i int) int {
	if byteAt(text, i) == '-' {
		i++
	}
	if byteAt(text, i) == '0' {
		i++
	} else {
		i = endOfDigits(text, i)
	}
	if byteAt(text, i) == '.' {
		i = endOfDigits(text, i+1)
	}
	if c := byteAt(text, i); c == 'e' || c == 'E' {
		c = byteAt(text, i+1)
		if c == '+' || c == '-' {
			i++
		}
		i = endOfDigits(text, i+1)
	}
	return i
}

func endOfDigits(text []byte, start int) int {
	i := start
	for c := byteAt(text, i); '0' <= c && c <= '9'; c = byteAt(text, i) {
		i++
	}
	if i == start {
		return ^i
	}
	return i
}
