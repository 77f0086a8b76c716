package kube

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// readMessages lists the whole messages, up to the first error.
func readMessages(p protocol, src io.Reader) (seen []string, err error) {
	r := &podStream{protocol: p, src: bufio.NewReader(src)}
	for {
		channel, err := r.next()
		if err != nil {
			return seen, err
		}
		data, err := io.ReadAll(r)
		if err != nil {
			return seen, err
		}
		seen = append(seen, fmt.Sprintf("%d:%s", channel, data))
	}
}

const normalCloseFrame = "\x88\x02\x03\xe8"

type frameCases map[string]struct {
	wire string
	want []string
	err  string
}

var webSocketCases = frameCases{
	"two messages":        {"\x82\x03\x01hi\x82\x01\x03" + normalCloseFrame, []string{"1:hi", "3:"}, "other end closed"},
	"empty message":       {"\x82\x00\x02\x00\x80\x00\x82\x02\x02x\x88\x00", []string{"2:x"}, "other end closed"},
	"fragments":           {"\x02\x00\x00\x02\x01a\x89\x01p\x00\x00\x8a\x00\x80\x01b", []string{"1:ab"}, "cut"},
	"two-byte length":     {"\x82\x7e\x01\x00\x01" + strings.Repeat("x", 255), []string{"1:" + strings.Repeat("x", 255)}, "cut"},
	"eight-byte length":   {"\x82\x7f\x00\x00\x00\x00\x00\x00\x00\x02\x01x", []string{"1:x"}, "cut"},
	"huge length":         {"\x82\x7f\x7f\xff\xff\xff\xff\xff\xff\xff\x01x", nil, "cut"},
	"negative length":     {"\x82\x7f\x80\x00\x00\x00\x00\x00\x00\x00", nil, "negative"},
	"cut in a header":     {"\x82\x7e\x01", nil, "cut"},
	"closed in a message": {"\x02\x02\x01a" + normalCloseFrame, nil, "cut"},
	"close code":          {"\x88\x05\x03\xe9bye", nil, `close code 1001 "bye"`},
	"half a close code":   {"\x88\x01\x03", nil, "half a close code"},
	"masked":              {"\x82\x81abcdx", nil, "masked"},
	"reserved bit":        {"\xc2\x01\x01", nil, "opcode 0x42"},
	"text":                {"\x81\x01\x01", nil, "opcode 0x1"},
	"stray continuation":  {"\x80\x01\x01", nil, "opcode 0x0"},
	"message in another":  {"\x02\x01\x01\x82\x01\x01", nil, "opcode 0x2"},
	"fragmented ping":     {"\x09\x00", nil, "control frame"},
	"long ping":           {"\x89\x7e\x00\x7e", nil, "control frame"},
}

func (cases frameCases) test(t *testing.T, p protocol) {
	for name, c := range cases {
		got, err := readMessages(p, strings.NewReader(c.wire))
		if diff := cmp.Diff(c.want, got); diff != "" || !strings.Contains(err.Error(), c.err) {
			t.Errorf("%s: got the error %q, want %q; -want +got:\n%s", name, err, c.err, diff)
		}
	}
}

// readsAnyBytes fails if the reader depends on how the bytes are split, or takes a part of
// the stream for all of it.
func readsAnyBytes(t *testing.T, p protocol, wire []byte, split uint8) {
	src := bytes.NewReader(wire)
	slowly, slowErr := readMessages(p, iotest.OneByteReader(src))
	whole, err := readMessages(p, bytes.NewReader(wire))
	if diff := cmp.Diff(whole, slowly); diff != "" || err.Error() != slowErr.Error() {
		t.Fatalf("at once the error is %q, and byte by byte %q:\n%s", err, slowErr, diff)
	}
	if errors.Is(err, io.EOF) {
		t.Fatalf("got %v, want no error that passes for a clean end", err)
	}
	if used := len(wire) - src.Len(); used > 0 {
		if _, err := readMessages(p, bytes.NewReader(wire[:int(split)%used])); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a part of the stream gave %v, want io.ErrUnexpectedEOF", err)
		}
	}
}

func TestWebSocketReader(t *testing.T) { webSocketCases.test(t, webSocket()) }

func FuzzWebSocketReader(f *testing.F) {
	for _, c := range webSocketCases {
		f.Add([]byte(c.wire), uint8(3))
	}
	f.Fuzz(func(t *testing.T, wire []byte, split uint8) {
		readsAnyBytes(t, webSocket(), wire, split)

		// The same bytes as the payload of one message, in fragments with pongs between them.
		var framed []byte
		opcode, rest := byte(opBinary), append([]byte{1}, wire...)
		for len(rest) > 0 {
			n := min(len(rest), int(split)+1)
			framed = append(binary.BigEndian.AppendUint16(append(framed, opcode, length16), uint16(n)), rest[:n]...)
			framed, opcode, rest = append(framed, finalBit|opPong, 0), opContinuation, rest[n:]
		}
		got, _ := readMessages(webSocket(), bytes.NewReader(append(framed, finalBit, 0)))
		if want := "1:" + string(wire); got[len(got)-1] != want {
			t.Fatalf("the fragments gave %q, want %q", got[len(got)-1], want)
		}
	})
}

func TestAppendFrame(t *testing.T) {
	for size, header := range map[int]string{0: "\x82\x81", 124: "\x82\xfd", 125: "\x82\xfe\x00\x7e", maxMessageSize: "\x82\xfe\x80\x01"} {
		body := bytes.Repeat([]byte("abcdefg"), size)[:size]
		rest, found := bytes.CutPrefix(appendFrame(nil, opBinary, []byte{4}, body), []byte(header))
		if !found {
			t.Fatalf("the frame for %d bytes begins %x, want %x", size, rest[:4], header)
		}
		key, payload := rest[:4], rest[4:]
		for i := range payload {
			payload[i] ^= key[i%4]
		}
		if want := append([]byte{4}, body...); !bytes.Equal(payload, want) {
			t.Errorf("the unmasked payload is %.40q, want %.40q", payload, want)
		}
	}
}
