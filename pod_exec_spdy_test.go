package kube

import (
	"bytes"
	"testing"
)

const (
	spdyHello     = "\x00\x00\x00\x03\x00\x00\x00\x05hello"
	spdyPingFrame = "\x80\x03\x00\x06\x00\x00\x00\x04\x00\x00\x00\x02"
)

var spdyCases = frameCases{
	"each output":     {spdyHello + "\x00\x00\x00\x05\x00\x00\x00\x01e\x00\x00\x00\x07\x00\x00\x00\x02{}", []string{"1:hello", "2:e", "3:{}"}, "cut"},
	"closed output":   {"\x00\x00\x00\x03\x01\x00\x00\x01x\x00\x00\x00\x05\x01\x00\x00\x00", []string{"1:x", "2:"}, "cut"},
	"reply and ping":  {"\x80\x03\x00\x02\x00\x00\x00\x06\x00\x00\x00\x03zz" + spdyPingFrame + spdyHello, []string{"1:hello"}, "cut"},
	"unknown stream":  {"\x00\x00\x02\x07\x00\x00\x00\x02{}\x00\x00\x00\x06\x00\x00\x00\x02{}" + spdyHello, []string{"1:hello"}, "cut"},
	"unknown control": {"\x80\x03\x00\x09\x00\x00\x00\x01x" + spdyHello, []string{"1:hello"}, "cut"},
	"empty ping":      {"\x80\x03\x00\x06\x00\x00\x00\x00" + spdyHello, []string{"1:hello"}, "cut"},
	"reset":           {"\x80\x03\x00\x03\x00\x00\x00\x08\x00\x00\x00\x03\x00\x00\x00\x05" + spdyHello, nil, "cut"},
	"going away":      {"\x80\x03\x00\x07\x00\x00\x00\x08\x00\x00\x00\x07\x00\x00\x00\x00" + spdyHello, nil, "cut"},
	"huge data":       {"\x00\x00\x00\x03\xff\xff\xff\xffx", nil, "cut"},
	"huge control":    {"\x80\x03\x00\x02\xff\xff\xff\xffx", nil, "cut"},
	"cut in a header": {spdyHello[:6], nil, "cut"},
	"cut in a ping":   {spdyPingFrame[:10], nil, "cut"},
}

func TestSPDYReader(t *testing.T) { spdyCases.test(t, spdy(protocolV4, "")) }

func FuzzSPDYReader(f *testing.F) {
	for _, c := range spdyCases {
		f.Add([]byte(c.wire), uint8(3))
	}
	f.Fuzz(func(t *testing.T, wire []byte, split uint8) {
		readsAnyBytes(t, spdy(protocolV4, ""), wire, split)

		// The same bytes as the payload of a frame that is skipped, and then of one that is not.
		framed := spdy(protocolV4, "").appendMessage(appendSPDYFrame(nil, spdyPing, 0, wire), stderrChannel, wire)
		if got, _ := readMessages(spdy(protocolV4, ""), bytes.NewReader(framed)); len(got) != 1 || got[0] != "2:"+string(wire) {
			t.Fatalf("got the messages %q, want %q on channel 2", got, wire)
		}
	})
}
