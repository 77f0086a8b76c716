package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
)

// BenchmarkPodStreams moves 100 MB in each operation. The API server and the node are
// other processes, so the memory and the CPU time are the client's, and for Dial also
// those of the pod's end of the connection.
func BenchmarkPodStreams(b *testing.B) {
	n := startStreamCluster(b).startNode(b)
	head := []string{"head", "-c", fmt.Sprint(largeStream)}
	for _, client := range []struct {
		name string
		run  executor
	}{{"kube", n.exec}, {"client-go-websocket", n.peerExec(true)}, {"client-go-spdy", n.peerExec(false)}} {
		if client.name == "client-go-websocket" && !n.hasV5 {
			b.Log("client-go has no WebSocket protocol for this server")
			continue
		}
		measureStream(b, "Stdout/"+client.name, func(b *testing.B) {
			var stdout byteCount
			testkit.Check(b, client.run(b.Context(), append(head, "/dev/zero"), kube.StreamOptions{Stdout: &stdout}))
			wantLargeStream(b, int64(stdout))
		})
		measureStream(b, "StdoutAfterStdin/"+client.name, func(b *testing.B) {
			var stdout byteCount
			testkit.Check(b, client.run(b.Context(), append(head, "/dev/zero"), kube.StreamOptions{Stdin: noise(0), Stdout: &stdout}))
			wantLargeStream(b, int64(stdout))
		})
		measureStream(b, "Stdin/"+client.name, func(b *testing.B) {
			script := fmt.Sprintf("test $(head -c %d | wc -c) = %[1]d", largeStream)
			testkit.Check(b, client.run(b.Context(), shell(script), kube.StreamOptions{Stdin: noise(largeStream), Stdout: io.Discard}))
		})
	}
	for _, client := range []struct {
		name    string
		connect func(testing.TB) (ours, pods net.Conn)
	}{{"kube", n.connect}, {"client-go-spdy", n.peerConnect}} {
		measureStream(b, "DialRead/"+client.name, func(b *testing.B) {
			ours, pods := client.connect(b)
			transfer(b, ours, pods)
		})
		measureStream(b, "DialWrite/"+client.name, func(b *testing.B) {
			ours, pods := client.connect(b)
			transfer(b, pods, ours)
		})
	}
}

func measureStream(b *testing.B, name string, operation func(*testing.B)) {
	cpu := func() time.Duration {
		var usage syscall.Rusage
		testkit.Check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.Run(name, func(b *testing.B) {
		b.SetBytes(largeStream)
		b.ReportAllocs()
		operation(b) // the servers are slower the first time
		before := cpu()
		for b.Loop() {
			operation(b)
		}
		b.ReportMetric(float64((cpu()-before).Milliseconds())/float64(b.N), "cpu-ms/op")
	})
}

type byteCount int64

func (c *byteCount) Write(p []byte) (int, error) {
	*c += byteCount(len(p))
	return len(p), nil
}

func wantLargeStream(b *testing.B, got int64) {
	if got != largeStream {
		b.Fatalf("got %d bytes, want %d", got, largeStream)
	}
}

func transfer(b *testing.B, to, from net.Conn) {
	go func() { _, _ = io.Copy(from, noise(largeStream)) }()
	wantLargeStream(b, must(io.CopyN(new(byteCount), to, largeStream))(b))
}

// peerConnect is connect through client-go, which forwards a local port.
func (n *testNode) peerConnect(t testing.TB) (ours, pods net.Conn) {
	l, ready := listen(t), make(chan struct{})
	config, u := n.peerRequest("portforward", nil)
	transport, upgrader, err := spdy.RoundTripperFor(config)
	testkit.Check(t, err)
	forwarder := must(portforward.NewOnAddresses(spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, u),
		[]string{"127.0.0.1"}, []string{fmt.Sprint("0:", portOf(l.Addr()))}, t.Context().Done(), ready, io.Discard, io.Discard))(t)
	go func() { _ = forwarder.ForwardPorts() }()
	testkit.Receive(t, ready)
	ours = must(net.Dial("tcp", fmt.Sprint("127.0.0.1:", must(forwarder.GetPorts())(t)[0].Local)))(t)
	pods = must(l.Accept())(t)
	t.Cleanup(func() { _, _ = ours.Close(), pods.Close() })
	return ours, pods
}
