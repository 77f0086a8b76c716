package kube_test

import (
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func scriptedConn(t *testing.T) (net.Conn, wsPeer) {
	pods, peer := scriptedStream(t, streamV4)
	conn := must(pods.Dial(t.Context(), "web", 80))(t)
	peer.send("\x00\x50\x00", "\x01\x50\x00")
	return conn, peer
}

func TestDialTellsAnEndFromACut(t *testing.T) {
	for want, last := range map[string]func(wsPeer){
		"":                   func(p wsPeer) { p.write(8, "\x03\xe8") },
		"the stream was cut": func(p wsPeer) { _ = p.Close() },
		"connection reset":   func(p wsPeer) { p.send("\x01connection reset") },
		"answered no ping":   func(wsPeer) {},
	} {
		synctest.Test(t, func(t *testing.T) {
			conn, peer := scriptedConn(t)
			go func() {
				peer.send("\x00ab", "\x05unknown", "\x00c")
				last(peer)
			}()
			data, err := io.ReadAll(conn)
			equal(t, string(data), "abc")
			if want == "" {
				check(t, err)
			} else {
				fails(t, err, nil, "read portforward web:80", want)
			}
			check(t, conn.SetDeadline(time.Now().Add(time.Hour)))
			fails(t, errOf(conn.Write(data)), nil, "write portforward web:80", want)

			check(t, conn.Close())
			for _, err := range []error{errOf(conn.Read(data)), errOf(conn.Write(data)), conn.SetDeadline(time.Time{}), conn.Close()} {
				fails(t, err, net.ErrClosed)
			}
		})
	}
}

func TestDialSendsExactlyWhatWriteCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := scriptedConn(t)
		text := strings.Repeat("0123456789", 10_000)
		check(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		n, err := io.WriteString(conn, text)
		fails(t, err, os.ErrDeadlineExceeded)

		var seen journal[wsFrame]
		go peer.serve(&seen)
		check(t, conn.SetWriteDeadline(time.Time{}))
		must(io.WriteString(conn, "end"))(t)
		check(t, conn.Close())
		synctest.Wait()
		equal(t, seen.all(), []wsFrame{{2, "\x00" + text[:n]}, {2, "\x00end"}, {8, "\x03\xe8"}})
		fails(t, errOf(peer.Read(make([]byte, 1))), io.EOF)
	})
}

func TestDialCloseGivesUpOnAStuckServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := scriptedConn(t)
		time.AfterFunc(time.Hour, func() { check(t, conn.Close()) })
		fails(t, errOf(conn.Write(make([]byte, 1<<20))), net.ErrClosed)
		pass(30 * time.Second)
		fails(t, errOf(peer.Read(make([]byte, 1))), io.EOF)
	})
}

func TestDialKeepsUnreadDataWhenAWriteFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn, peer := scriptedConn(t)
		peer.send("\x00goodbye")
		check(t, peer.Close())
		fails(t, errOf(io.WriteString(conn, "hello")), nil, "closed the connection")
		data, err := io.ReadAll(conn)
		equal(t, string(data), "goodbye")
		fails(t, err, io.ErrUnexpectedEOF)
	})
}
