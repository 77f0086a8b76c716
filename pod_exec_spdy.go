package kube

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"sync/atomic"
)

// This file has the part of SPDY/3.1 that Exec, Attach and Dial need. It has no flow control,
// because the server has none (github.com/moby/spdystream v0.5.1, connection.go).

// A frame starts with two 32-bit words. The first word is one of these constants in a control
// frame, and a stream's ID in a data frame. The second has a byte of flags, and then the payload's length.
const (
	spdySynStream = 0x80030001
	spdyRstStream = 0x80030003
	spdyPing      = 0x80030006
	spdyGoAway    = 0x80030007

	spdyFin        = 1 << 24 // the flag that closes the sender's half of a stream
	spdyLengthMask = 1<<24 - 1
)

const forbiddenHint = `WebSocket was forbidden and SPDY failed; if a proxy allows only WebSocket, grant the permissions "get" and "create"`

func spdy(subprotocol, proxyHint string) protocol {
	fields := []headerField{{"Upgrade", "SPDY/3.1"}, {"X-Stream-Protocol-Version", subprotocol}}
	return protocol{
		method:  http.MethodPost, // POST needs only the permission create, and some proxies take a GET for WebSocket
		request: fields, response: fields, proxyHint: proxyHint,
		readFrames: (*podStream).readSPDYFrames,
		appendMessage: func(frame []byte, channel byte, data []byte) []byte {
			return appendSPDYFrame(frame, spdyStreamID(channel), 0, data)
		},
		closeInput: appendSPDYFrame(nil, spdyStreamID(0), spdyFin, nil),
		// One echo does not prove that earlier input was read, because the server lets pings overtake data.
		ping:   func(uint64) []byte { return appendSPDYFrame(nil, spdyPing, 0, []byte{0, 0, 0, 1}) },
		echoed: func(*podStream) {},
	}
}

// spdyPortForward returns the protocol of Dial, whose connections must notice a dead server even after
// much input. The server hands pings to its five workers in turn, and unread input blocks one worker.
// So we send five pings at a time, and once all have been echoed, the server has read the earlier input.
func spdyPortForward() protocol {
	const workers = 5 // FRAME_WORKERS in connection.go
	var unechoed atomic.Int64
	var pinged atomic.Uint64 // the bytes sent before the latest pings
	p := spdy("portforward.k8s.io", forbiddenHint)
	pings := bytes.Repeat(p.ping(0), workers)
	p.ping = func(sent uint64) []byte {
		unechoed.Add(workers)
		pinged.Store(sent)
		return pings
	}
	p.echoed = func(s *podStream) {
		if sent := pinged.Load(); unechoed.Add(-1) == 0 {
			s.confirmed.Store(sent)
		}
	}
	return p
}

// spdyStreamID gives each channel a stream. A client's IDs are odd.
func spdyStreamID(channel byte) uint32 { return 2*uint32(channel) + 1 }

// openSPDYStreams opens a stream for each channel whose index in types has a name. Each stream also gets
// the headers, which are pairs of a name and a value. The node waits until all the streams that it expects are open.
func (s *podStream) openSPDYStreams(types []string, headers ...string) {
	// All header blocks form one zlib stream. Its start names SPDY's dictionary by a
	// checksum, and blocks that are not compressed never refer to the dictionary itself.
	zlibStart := "\x78\x20\xe3\xc6\xa7\xc2"
	for channel, streamType := range types {
		if streamType == "" {
			continue
		}
		payload := binary.BigEndian.AppendUint32(nil, spdyStreamID(byte(channel)))
		payload = append(payload, 0, 0, 0, 0, 0, 0) // no parent stream, priority or slot
		payload = appendHeaderBlock(append(payload, zlibStart...), append([]string{"streamtype", streamType}, headers...))
		zlibStart = ""
		_ = s.write(appendSPDYFrame(nil, spdySynStream, 0, payload), 0) // the reader reports a broken connection
	}
}

// appendHeaderBlock appends headers as a stored block of deflate (RFC 1951, section
// 3.2.4), and then the empty block that flushes it.
func appendHeaderBlock(payload []byte, headers []string) []byte {
	block := binary.BigEndian.AppendUint32(nil, uint32(len(headers)/2))
	for _, text := range headers {
		block = append(binary.BigEndian.AppendUint32(block, uint32(len(text))), text...)
	}
	payload = binary.LittleEndian.AppendUint16(append(payload, 0), uint16(len(block)))
	payload = binary.LittleEndian.AppendUint16(payload, ^uint16(len(block)))
	return append(append(payload, block...), 0, 0, 0, 0xff, 0xff)
}

func appendSPDYFrame(frames []byte, first, flags uint32, payload []byte) []byte {
	frames = binary.BigEndian.AppendUint32(frames, first)
	frames = binary.BigEndian.AppendUint32(frames, flags|uint32(len(payload)))
	return append(frames, payload...)
}

// readSPDYFrames treats each data frame on the streams of channels 0 to 3 as one message.
func (s *podStream) readSPDYFrames() (channel byte, err error) {
	for {
		header, err := s.readSmall(8)
		if err != nil {
			return 0, err
		}
		first, size := binary.BigEndian.Uint32(header), binary.BigEndian.Uint32(header[4:])&spdyLengthMask
		switch first {
		case spdyStreamID(0), spdyStreamID(1), spdyStreamID(2), spdyStreamID(3):
			s.left = uint64(size)
			return byte(first / 2), nil
		case spdyRstStream, spdyGoAway:
			return 0, streamCut(io.EOF) // a clean end would have come earlier, as a message
		case spdyPing:
			// An even ID is the server's own ping, and an odd one is the echo of ours.
			if id, err := s.src.Peek(4); err == nil && id[3]%2 == 0 {
				s.sendControl(appendSPDYFrame(nil, spdyPing, 0, id))
			} else {
				s.echoed(s)
			}
		}
		if _, err := s.src.Discard(int(size)); err != nil {
			return 0, streamCut(err)
		}
	}
}
