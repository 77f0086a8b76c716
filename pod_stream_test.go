package kube_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
)

func TestOnlyASuccessStatusIsSuccess(t *testing.T) {
	exit := func(code string) string {
		return "\x03" + `{"status":"Failure","reason":"NonZeroExitCode","details":{"causes":[{"reason":"ExitCode","message":"` + code + `"}]}}`
	}
	for want, last := range map[string]func(wsPeer){
		"cut: unexpected EOF":        func(wsPeer) {},
		"cut before the exit status": func(p wsPeer) { p.write(8, "\x03\xe8") },
		"close code 1011":            func(p wsPeer) { p.write(8, "\x03\xf3") },
		"the stream was cut":         func(p wsPeer) { _, _ = io.WriteString(p, "\x82\x7d"+successStatus) },
		"larger than 1 MiB":          func(p wsPeer) { p.send(successStatus + strings.Repeat(" ", 1<<20)) },
		"not JSON":                   func(p wsPeer) { p.send("\x03not JSON") },
		"500":                        func(p wsPeer) { p.send("\x03{}") },
		"NonZeroExitCode":            func(p wsPeer) { p.send(exit("many")) },
		"exited with code 137":       func(p wsPeer) { p.send(exit("137")) },
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedStream(t, streamV4)
			go func() {
				peer.send("\x03", "\x01out", "\x07unknown", "\x02err")
				last(peer)
				_ = peer.Close()
			}()
			var stdout, stderr strings.Builder
			err := execAny(t, pods, kube.StreamOptions{Stdout: &stdout, Stderr: &stderr})
			fails(t, err, nil, want, "/pods/web/exec")
			equal(t, stdout.String(), "out")
			equal(t, stderr.String(), "err")
			if errors.As(err, new(*kube.ExitError)) != strings.Contains(want, "exited") {
				t.Errorf("got %v, want an ExitError only for an exit code", err)
			}
		})
	}
}

func TestStdinThatCannotBeClosed(t *testing.T) {
	for _, keepOpen := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedStream(t, streamV4)
			go peer.serve(&journal[wsFrame]{})
			time.AfterFunc(4*time.Second, func() { peer.send("\x01output puts the error off") })
			time.AfterFunc(time.Hour, func() { peer.send(successStatus) })
			start := time.Now()
			if err := execAny(t, pods, kube.StreamOptions{Stdin: strings.NewReader("abc"), KeepStdinOpen: keepOpen}); keepOpen {
				check(t, err)
			} else {
				fails(t, err, nil, "end of Stdin", "1.30", "KeepStdinOpen")
				equal(t, time.Since(start), 10*time.Second)
			}
		})
	}
}

// The end of Stdin says only that the input has left the client.
func TestProcessWithUnreadInputIsNotWaitingForItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t, streamV4)
		go func() {
			peer.read() // the input is now in the network's buffers, and the pings wait behind it
			<-time.After(time.Hour + time.Second)
			peer.serve(&journal[wsFrame]{})
		}()
		start := time.Now()
		fails(t, execAny(t, pods, kube.StreamOptions{Stdin: strings.NewReader(strings.Repeat("x", 10_000))}), nil, "end of Stdin")
		equal(t, time.Since(start), time.Hour+10*time.Second)
	})
}

func TestOutputEndsWithTheContext(t *testing.T) {
	for _, c := range []struct{ write, wantReturn time.Duration }{
		{write: 300 * time.Millisecond, wantReturn: 300 * time.Millisecond},
		{write: time.Hour, wantReturn: 1100 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			pods, peer := scriptedStream(t, streamV4)
			go func() { _, _ = io.WriteString(peer, "\x82\x02\x01a\x82\x02\x01b") }() // both are buffered at once
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			stdout, start := &slowOutput{delay: c.write}, time.Now()
			fails(t, pods.Attach(ctx, "web", &kube.StreamOptions{Stdout: stdout}), context.DeadlineExceeded)
			equal(t, time.Since(start), c.wantReturn)
			pass(3 * time.Hour)
			equal(t, stdout.String(), "a")
		})
	}
}

func TestFailingOutputIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pods, peer := scriptedStream(t, streamV4)
		go peer.send("\x02lost", successStatus)
		r, w := io.Pipe()
		check(t, r.Close())
		fails(t, execAny(t, pods, kube.StreamOptions{Stderr: w}), io.ErrClosedPipe, "writing to Stderr")
	})
}
