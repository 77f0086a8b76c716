package main

import (
	"bytes"
	"net"
	"time"

	"github.com/kube/kube/compare/internal/work"
)

// startDelayRelay forwards TCP connections to address, and adds to each round trip.
// It leaves TLS and HTTP alone, so it costs little CPU, and it does not limit bandwidth.
func startDelayRelay(address string, roundTrip time.Duration) net.Listener {
	listener := work.Must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return // the listener is closed
			}
			server := work.Must(net.Dial("tcp", address))
			go copyDelayed(server, client, roundTrip/2)
			go copyDelayed(client, server, roundTrip/2)
		}
	}()
	return listener
}

// copyDelayed writes each piece from src to dst after delay, and keeps reading
// meanwhile. It closes dst when src has ended.
func copyDelayed(dst, src net.Conn, delay time.Duration) {
	type piece struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan piece, 4096)
	go func() {
		defer close(inFlight)
		for buf := make([]byte, 256<<10); ; {
			n, err := src.Read(buf)
			if err != nil {
				return
			}
			inFlight <- piece{bytes.Clone(buf[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range inFlight {
		time.Sleep(time.Until(p.due))
		_, _ = dst.Write(p.data) // if dst is gone, the other direction closes src
	}
	_ = dst.Close()
}
