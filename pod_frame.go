package kube

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
)

// The parts of a WebSocket frame, from RFC 6455.
const (
	opContinuation = 0x0
	opBinary       = 0x2
	opClose        = 0x8
	opPing         = 0x9
	opPong         = 0xa

	finalBit   = 0x80 // in the first byte, beside the opcode
	maskBit    = 0x80 // in the second byte, beside the length
	length16   = 126  // the length follows in two bytes
	length64   = 127  // the length follows in eight bytes
	maxControl = 125  // the largest payload of a control frame

	closeNormal = 1000
)

// errPeerClosed is the orderly end of a WebSocket: a close frame between two messages.
var errPeerClosed = errors.New("the other end closed the connection")

// appendFrame appends a whole, masked message whose payload is head and then body.
// It never fragments, because Kubernetes drops continuation frames. The payload must
// be shorter than 64 KiB.
func appendFrame(frame []byte, opcode byte, head, body []byte) []byte {
	if size := len(head) + len(body); size < length16 {
		frame = append(frame, finalBit|opcode, maskBit|byte(size))
	} else {
		frame = binary.BigEndian.AppendUint16(append(frame, finalBit|opcode, maskBit|length16), uint16(size))
	}
	frame = append(frame, 0, 0, 0, 0)
	start := len(frame)
	_, _ = rand.Read(frame[start-4:]) // it never fails
	frame = append(append(frame, head...), body...)
	mask(frame[start:], binary.LittleEndian.Uint32(frame[start-4:]))
	return frame
}

func mask(payload []byte, key uint32) {
	wide := uint64(key)<<32 | uint64(key)
	for ; len(payload) >= 8; payload = payload[8:] {
		binary.LittleEndian.PutUint64(payload, binary.LittleEndian.Uint64(payload)^wide)
	}
	for i := range payload {
		payload[i] ^= byte(wide >> (8 * i))
	}
}

// A messageReader reads a server's messages one after another, as a tar.Reader reads
// files. It holds no message in memory, whatever length a frame claims.
type messageReader struct {
	src       *bufio.Reader
	onControl func(opcode byte, payload []byte) // gets pings and pongs, and must not keep the payload

	left      uint64 // the unread bytes of the current frame
	continued bool   // another frame of the current message follows
	scratch   [maxControl]byte
}

// next skips to the next message that is not empty, and returns its first byte, which
// is its channel. Read then gives the rest.
func (r *messageReader) next() (channel byte, err error) {
	for {
		if _, err := io.Copy(io.Discard, r); err != nil {
			return 0, err
		}
		if err := r.nextFrame(opBinary); err != nil {
			return 0, err
		}
		if _, err := io.ReadFull(r, r.scratch[:1]); err != io.EOF {
			return r.scratch[0], err
		}
	}
}

// Read returns io.EOF only at the end of a whole message.
func (r *messageReader) Read(p []byte) (int, error) {
	for r.left == 0 {
		if !r.continued {
			return 0, io.EOF
		}
		if err := r.nextFrame(opContinuation); err != nil {
			return 0, err
		}
	}
	n, err := r.src.Read(p[:min(uint64(len(p)), r.left)])
	r.left -= uint64(n)
	return n, streamCut(err)
}

// maxReportSize bounds the only messages that are held in memory: a status or an error.
const maxReportSize = 1 << 20

// readReport returns the rest of the current message.
func (r *messageReader) readReport() ([]byte, error) {
	report, err := io.ReadAll(io.LimitReader(r, maxReportSize+1))
	if len(report) > maxReportSize {
		return nil, errors.New("the server's report on the stream is larger than 1 MiB")
	}
	return report, err
}

// nextFrame handles control frames until it has read the header of a data frame,
// which must have the wanted opcode.
func (r *messageReader) nextFrame(want byte) error {
	for {
		opcode, final, size, err := r.readHeader()
		switch {
		case err != nil:
			return err
		case opcode == want:
			r.left, r.continued = size, !final
			return nil
		case opcode != opClose && opcode != opPing && opcode != opPong:
			return fmt.Errorf("invalid WebSocket frame: unexpected opcode %#x", opcode)
		case !final || size > maxControl:
			return errors.New("invalid WebSocket frame: a control frame is fragmented or too long")
		}
		payload, err := r.readSmall(int(size))
		if err != nil {
			return err
		}
		if opcode == opClose {
			return r.closeError(payload)
		}
		r.onControl(opcode, payload)
	}
}

// readHeader leaves the reserved bits in the opcode, so that a frame with one is refused.
func (r *messageReader) readHeader() (opcode byte, final bool, size uint64, err error) {
	header, err := r.readSmall(2)
	if err != nil {
		return 0, false, 0, err
	}
	opcode, final, size = header[0]&^finalBit, header[0]&finalBit != 0, uint64(header[1])
	switch {
	case size&maskBit != 0:
		err = errors.New("invalid WebSocket frame: the server masked it")
	case size == length16:
		header, err = r.readSmall(2)
		size = uint64(binary.BigEndian.Uint16(header))
	case size == length64:
		header, err = r.readSmall(8)
		if size = binary.BigEndian.Uint64(header); err == nil && size > math.MaxInt64 {
			err = errors.New("invalid WebSocket frame: its length is negative")
		}
	}
	return opcode, final, size, err
}

// readSmall returns n bytes, which are valid until the next read.
func (r *messageReader) readSmall(n int) ([]byte, error) {
	_, err := io.ReadFull(r.src, r.scratch[:n])
	return r.scratch[:n], streamCut(err)
}

func (r *messageReader) closeError(payload []byte) error {
	switch {
	case len(payload) == 1:
		return errors.New("invalid WebSocket frame: half a close code")
	case len(payload) > 1 && binary.BigEndian.Uint16(payload) != closeNormal:
		return fmt.Errorf("the stream was cut with WebSocket close code %d %q: %w", binary.BigEndian.Uint16(payload), payload[2:], io.ErrUnexpectedEOF)
	case r.continued:
		return streamCut(io.EOF)
	}
	return errPeerClosed
}

// streamCut explains an error of the connection. An orderly end has a close frame, so
// io.EOF is an error too.
func streamCut(err error) error {
	switch err {
	case nil:
		return nil
	case io.EOF:
		err = io.ErrUnexpectedEOF
	}
	return fmt.Errorf("the stream was cut: %w", err)
}
