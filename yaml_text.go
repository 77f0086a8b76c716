package kube

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A textEncoding is how a file was saved.
type textEncoding struct {
	bom   string
	utf16 binary.AppendByteOrder // nil for UTF-8
}

// decodeText returns data as UTF-8 without a byte order mark.
func decodeText(data []byte) (string, textEncoding, error) {
	switch {
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return string(data[3:]), textEncoding{bom: "\xef\xbb\xbf"}, nil
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return decodeUTF16(data, binary.LittleEndian, textEncoding{"\xff\xfe", binary.LittleEndian})
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return decodeUTF16(data, binary.BigEndian, textEncoding{"\xfe\xff", binary.BigEndian})
	}
	return string(data), textEncoding{}, nil
}

func decodeUTF16(data []byte, order binary.ByteOrder, encoding textEncoding) (string, textEncoding, error) {
	var units []uint16
	for i := 2; i+1 < len(data); i += 2 {
		units = append(units, order.Uint16(data[i:]))
	}
	text := string(utf16.Decode(units))
	if !bytes.Equal(encoding.encode(text), data) {
		return "", encoding, errors.New("it starts as UTF-16 but is not valid UTF-16")
	}
	return text, encoding, nil
}

func (e textEncoding) encode(text string) []byte {
	data := []byte(e.bom)
	if e.utf16 == nil {
		return append(data, text...)
	}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = e.utf16.AppendUint16(data, unit)
	}
	return data
}

// checkCharacters checks the text up to the end of the current document.
func (p *yamlParser) checkCharacters() {
	for p.checked < len(p.src) && p.err == nil {
		r, size := utf8.DecodeRuneInString(p.src[p.checked:])
		switch {
		case r == '-' && p.checked >= p.pos && p.isMarker(p.checked, "---"):
			return
		case r == utf8.RuneError && size == 1:
			p.failAt(p.checked, "the text is not valid UTF-8; save it as UTF-8")
		case !isYAMLSafe(r):
			p.failAt(p.checked, fmt.Sprintf("character %U is not allowed; remove it, or save the text as UTF-8", r))
		}
		p.checked += size
	}
}

// withLineFeeds turns CRLF and CR into LF.
func withLineFeeds(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}
