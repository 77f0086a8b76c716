package kube

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strings"
)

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
			if i = endOfString(text, i); i < 0 {
				return i
			}
			if i, c = afterSpace(text, i); c != ':' {
				return ^i
			}
			i, _ = afterSpace(text, i+1)
		}
		if i = endOfValue(text, i, depth); i < 0 {
			return i
		}
		i, c = afterSpace(text, i)
		if more = c == ','; more {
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

// specialBytes sets the top bit of the first quote, backslash or control character
// among eight bytes, and of none before it. Subtracting sets the top bit of a byte
// that was too small.
func specialBytes(word uint64) uint64 {
	const each = 0x0101010101010101
	special := ((word ^ '"'*each) - each) | ((word ^ '\\'*each) - each) | (word - ' '*each)
	return special &^ word & (0x80 * each)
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
		if c = byteAt(text, i+1); c == '+' || c == '-' {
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
