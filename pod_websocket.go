package kube

import (
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
)

// This file has the handshake and the frames of WebSocket (RFC 6455) for the stream in pod_stream.go.

// webSocket returns the protocol for one connection. The first byte of each message is its channel.
func webSocket() protocol {
	key := base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))
	accept := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11")) // fixed by RFC 6455
	return protocol{
		method: http.MethodGet,
		request: []headerField{
			{"Upgrade", "websocket"}, {"Sec-WebSocket-Protocol", protocolV4}, {"Sec-WebSocket-Version", "13"}, {"Sec-WebSocket-Key", key},
		},
		response: []headerField{
			{"Upgrade", "websocket"}, {"Sec-WebSocket-Protocol", protocolV4}, {"Sec-WebSocket-Extensions", ""},
			{"Sec-WebSocket-Accept", base64.StdEncoding.EncodeToString(accept[:])},
		},
		proxyHint:  "a proxy in front of the API server must allow WebSocket",
		readFrames: (*podStream).readWebSocketFrames,
		appendMessage: func(frame []byte, channel byte, data []byte) []byte {
			return appendFrame(frame, opBinary, []byte{channel}, data)
		},
		closeInput: appendFrame(nil, opClose, nil, binary.BigEndian.AppendUint16(nil, closeNormal)),
		// A ping carries the count of bytes sent, so its pong confirms that the server has read them.
		// An empty message comes first, because only a message restarts the runtime's idle timeout
		// (handle in k8s.io/streaming v0.37, pkg/httpstream/wsstream/conn.go). That message goes
		// to channel 1, where exec and port-forward both discard input.
		ping: func(sent uint64) []byte {
			return appendFrame(appendFrame(nil, opBinary, []byte{1}, nil), opPing, nil, binary.BigEndian.AppendUint64(nil, sent))
		},
	}
}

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

// appendFrame appends a whole, masked message whose payload is head and then body, and is
// shorter than 64 KiB. It never fragments, because Kubernetes takes each frame for a message
// (Codec.Receive in golang.org/x/net/websocket, v0.57.0).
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

// readWebSocketFrames reads the channel of the next message. It skips empty messages, which have none.
func (s *podStream) readWebSocketFrames() (channel byte, err error) {
	for {
		if err := s.nextFrame(opBinary); err != nil {
			return 0, err
		}
		if _, err := io.ReadFull(s, s.scratch[:1]); err != io.EOF {
			return s.scratch[0], err
		}
	}
}

// nextFrame handles control frames until it has read the header of a data frame,
// which must have the wanted opcode.
func (s *podStream) nextFrame(want byte) error {
	for {
		opcode, final, size, err := s.readHeader()
		switch {
		case err != nil:
			return err
		case opcode == want:
			s.left, s.continued = size, !final
			return nil
		case opcode != opClose && opcode != opPing && opcode != opPong:
			return fmt.Errorf("invalid WebSocket frame: unexpected opcode %#x", opcode)
		case !final || size > maxControl:
			return errors.New("invalid WebSocket frame: a control frame is fragmented or too long")
		}
		payload, err := s.readSmall(int(size))
		switch {
		case err != nil:
			return err
		case opcode == opClose:
			return s.closeError(payload)
		case opcode == opPing:
			s.sendControl(appendFrame(nil, opPong, nil, payload))
		case len(payload) == 8: // the pong for one of our pings
			s.confirmed.Store(binary.BigEndian.Uint64(payload))
		}
	}
}

// readHeader leaves the reserved bits in the opcode, so that nextFrame refuses a frame that sets them.
func (s *podStream) readHeader() (opcode byte, final bool, size uint64, err error) {
	header, err := s.readSmall(2)
	if err != nil {
		return 0, false, 0, err
	}
	opcode, final, size = header[0]&^finalBit, header[0]&finalBit != 0, uint64(header[1])
	switch {
	case size&maskBit != 0:
		err = errors.New("invalid WebSocket frame: the server masked it")
	case size == length16:
		header, err = s.readSmall(2)
		size = uint64(binary.BigEndian.Uint16(header))
	case size == length64:
		header, err = s.readSmall(8)
		size = binary.BigEndian.Uint64(header)
		if err == nil && size > math.MaxInt64 {
			err = errors.New("invalid WebSocket frame: its length is negative")
		}
	}
	return opcode, final, size, err
}

func (s *podStream) closeError(payload []byte) error {
	switch {
	case len(payload) == 1:
		return errors.New("invalid WebSocket frame: half a close code")
	case len(payload) > 1 && binary.BigEndian.Uint16(payload) != closeNormal:
		return fmt.Errorf("the stream was cut with WebSocket close code %d %q: %w", binary.BigEndian.Uint16(payload), payload[2:], io.ErrUnexpectedEOF)
	case s.continued:
		return streamCut(io.EOF)
	}
	return errPeerClosed
}
