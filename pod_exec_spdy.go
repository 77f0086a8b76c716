package kube

import (
	"encoding/binary"
	"net/http"
)

// This file has the part of SPDY/3.1 that Exec and Attach need. It has no flow control, because
// the server has none (github.com/moby/spdystream v0.5.1, connection.go).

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

// spdy returns the protocol for a call that must close Stdin, or else for one whose WebSocket was forbidden.
func spdy(closesStdin bool) protocol {
	hint := `WebSocket was forbidden, so this was SPDY; if a proxy allows only WebSocket, grant the permissions "get" and "create"`
	if closesStdin {
		hint = "closing Stdin needs SPDY; if a proxy allows only WebSocket, set KeepStdinOpen and run a command that knows how much to read"
	}
	fields := []headerField{{"Upgrade", "SPDY/3.1"}, {"X-Stream-Protocol-Version", protocolV4}}
	return protocol{
		method:  http.MethodPost, // POST needs only the permission create, and some proxies take a GET for WebSocket
		request: fields, response: fields, proxyHint: hint,
		readFrames: (*podStream).readSPDYFrames,
		appendMessage: func(frame []byte, channel byte, data []byte) []byte {
			return appendSPDYFrame(frame, spdyStreamID(channel), 0, data)
		},
		// An echo does not prove that earlier input was read, because the server lets pings overtake data.
		ping: func(uint64) []byte { return appendSPDYFrame(nil, spdyPing, 0, []byte{0, 0, 0, 1}) },
	}
}

// spdyStreamID gives each channel a stream. A client's IDs are odd.
func spdyStreamID(channel byte) uint32 { return 2*uint32(channel) + 1 }

// openSPDYStreams opens each stream that the request named. The process starts once all are open.
func (p *process) openSPDYStreams() {
	// All header blocks form one zlib stream. Its start names SPDY's dictionary by a
	// checksum, and blocks that are not compressed never refer to the dictionary itself.
	zlibStart := "\x78\x20\xe3\xc6\xa7\xc2"
	open := func(channel byte, streamType string, wanted bool) {
		if !wanted {
			return
		}
		payload := binary.BigEndian.AppendUint32(nil, spdyStreamID(channel))
		payload = append(payload, 0, 0, 0, 0, 0, 0) // no parent stream, priority or slot
		payload = appendHeaderBlock(append(payload, zlibStart...), "streamtype", streamType)
		zlibStart = ""
		_ = p.stream.write(appendSPDYFrame(nil, spdySynStream, 0, payload), 0) // receive reports a broken connection
	}
	stdout, stderr := p.outputs()
	open(stdinChannel, "stdin", p.Stdin != nil)
	open(stdoutChannel, "stdout", stdout)
	open(stderrChannel, "stderr", stderr)
	open(statusChannel, "error", true)
	open(resizeChannel, "resize", p.TTY)
}

// appendHeaderBlock appends one header as a stored block of deflate (RFC 1951, section
// 3.2.4), and then the empty block that flushes it.
func appendHeaderBlock(payload []byte, name, value string) []byte {
	block := binary.BigEndian.AppendUint32(nil, 1) // the number of headers
	for _, text := range []string{name, value} {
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

// readSPDYFrames treats each data frame on the stdout, stderr or status stream as one message.
func (s *podStream) readSPDYFrames() (channel byte, err error) {
	for {
		header, err := s.readSmall(8)
		if err != nil {
			return 0, err
		}
		first, size := binary.BigEndian.Uint32(header), binary.BigEndian.Uint32(header[4:])&spdyLengthMask
		switch first {
		case spdyStreamID(stdoutChannel), spdyStreamID(stderrChannel), spdyStreamID(statusChannel):
			s.left = uint64(size)
			return byte(first / 2), nil
		case spdyRstStream, spdyGoAway:
			return 0, errPeerClosed
		case spdyPing:
			// An even ID is the server's own ping, and an odd one is the echo of ours.
			if id, err := s.src.Peek(4); err == nil && id[3]%2 == 0 {
				s.sendControl(appendSPDYFrame(nil, spdyPing, 0, id))
			}
		}
		if _, err := s.src.Discard(int(size)); err != nil {
			return 0, streamCut(err)
		}
	}
}
