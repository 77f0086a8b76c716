package kube_test

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// countDials counts the connections of clients made from config. The first few
// are closed at once, which fails their TLS handshake.
func countDials(config *kube.Config, broken int32) *atomic.Int32 {
	dials := &atomic.Int32{}
	config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if dials.Add(1) <= broken && err == nil {
			_ = conn.Close()
		}
		return conn, err
	}
	return dials
}

func TestBurstSharesConnections(t *testing.T) {
	config := kubetest.Config(t)
	dials := countDials(config, 0)
	namespaces := kube.For[struct{}](kubetest.Connect(t, config), kube.Namespaces)
	var calls sync.WaitGroup
	for range 1000 {
		calls.Go(func() { check(t, errOf(namespaces.Get(t.Context(), "default"))) })
	}
	calls.Wait()
	t.Logf("1,000 Gets dialled %d connections", dials.Load())
	inRange(t, "connections", dials.Load(), 1, 25)
}

func TestWatchesAreNotCapped(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		config := kubetest.Config(t)
		if !http2 {
			config.TLS = &tls.Config{NextProtos: []string{"http/1.1"}}
		}
		maps := configMaps(kubetest.Connect(t, config))
		var connected atomic.Int32
		opts := &kube.WatchOptions{OnReport: func(r kube.WatchReport) {
			if r.Type == kube.WatchConnected {
				connected.Add(1)
			}
		}}
		for range 150 {
			testkit.Go(t, kube.NewCache(maps, opts).Run)
		}
		eventually(t, "150 watches", func() bool { return connected.Load() >= 150 })
		check(t, errOf(maps.Create(t.Context(), newMap("a"))))
	})
}

func TestSlowDialHoldsUpOthersForASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials journal[time.Duration]
		start := time.Now()
		c := kubetest.Connect(t, &kube.Config{Server: "https://127.0.0.1:1", Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			dials.add(time.Since(start))
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		var calls sync.WaitGroup
		for range 3 {
			calls.Go(func() { fails(t, errOf(c.ServerVersion(t.Context())), kube.ErrTimeout) })
		}
		calls.Wait()
		equal(t, dials.all(), []time.Duration{0, time.Second, 2 * time.Second})
	})
}
