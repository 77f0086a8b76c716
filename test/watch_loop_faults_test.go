package kube_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

var faultCount = flag.Int("faults", 26, "how many faults TestFaults injects")

// A replay rebuilds the server's state from a watch, and checks the order rule.
type replay struct {
	t *testing.T
	r kube.Resource[kube.Object]

	mu     sync.Mutex
	state  map[string]kube.Object // by name
	ended  map[string]bool        // by UID
	events int
}

func (p *replay) take(event kube.WatchEvent[kube.Object]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events++
	was := p.state[event.Key.Name]
	switch {
	case p.ended[event.UID]:
		p.t.Errorf("%s %s after its Deleted", event.Type, event.Key)
	case event.Type == kube.Added && was != nil:
		p.t.Errorf("%s was added twice", event.Key)
	case event.Type != kube.Added && was.Meta().UID != event.UID:
		p.t.Errorf("%s %s without its Added", event.Type, event.Key)
	case event.Type == kube.Modified && must(strconv.Atoi(serial(event.Object)))(p.t) <= must(strconv.Atoi(serial(was)))(p.t):
		p.t.Errorf("%s went from write %s to write %s", event.Key, serial(was), serial(event.Object))
	}
	p.state[event.Key.Name] = event.Object
	if event.Type == kube.Deleted {
		delete(p.state, event.Key.Name)
		p.ended[event.UID] = true
	}
}

func serial(o kube.Object) string { return o.GetString("metadata", "annotations", "serial") }

func (p *replay) matchesServer() bool {
	stored, err := p.r.List(p.t.Context())
	want := map[string]kube.Object{}
	for _, o := range stored {
		want[o.Meta().Name] = o
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return err == nil && maps.EqualFunc(p.state, want, func(a, b kube.Object) bool { return fmt.Sprint(a) == fmt.Sprint(b) })
}

// chaos is a plane with writers, and watches behind relays.
type chaos struct {
	t       *testing.T
	plane   *controlplane.Plane
	relays  []*controlplane.Relay
	replays []*replay
	calm    sync.RWMutex // held to keep the writers still
	writes  atomic.Int64
	relists atomic.Int64
}

func (c *chaos) watch(direct, through kube.Resource[kube.Object], relist time.Duration) {
	p := &replay{t: c.t, r: direct, state: map[string]kube.Object{}, ended: map[string]bool{}}
	c.replays = append(c.replays, p)
	opts := &kube.WatchOptions{RetryDelay: 2 * time.Millisecond, IdleTimeout: 500 * time.Millisecond, Relist: relist, OnReport: func(r kube.WatchReport) {
		if r.Type == kube.WatchRelisted {
			c.relists.Add(1)
		}
	}}
	testkit.Go(c.t, func(ctx context.Context) error {
		for event, err := range through.Watch(ctx, opts) {
			if err == nil {
				p.take(event)
			} else if ctx.Err() == nil {
				c.t.Errorf("the watch ended: %v", err)
			}
		}
		return nil
	})
}

// write goes on through failures, since the server is often away.
func (c *chaos) write(r kube.Resource[kube.Object], template kube.Object, random *rand.Rand) {
	testkit.Go(c.t, func(ctx context.Context) error {
		for n, ticks := 0, time.Tick(20*time.Millisecond); ctx.Err() == nil; n++ {
			<-ticks
			c.calm.RLock()
			name, obj := "o"+strconv.Itoa(random.IntN(12)), maps.Clone(template)
			obj["metadata"] = kube.ObjectMeta{Name: name, Annotations: map[string]string{"serial": strconv.Itoa(n)}}
			var err error
			if random.IntN(4) == 0 {
				err = r.Delete(ctx, name)
			} else {
				_, err = r.Apply(ctx, "writer", obj)
			}
			if c.calm.RUnlock(); err == nil {
				c.writes.Add(1)
			}
		}
		return nil
	})
}

func (c *chaos) awaitWrites(n int64) {
	n += c.writes.Load()
	eventually(c.t, "writes", func() bool { return c.writes.Load() >= n })
}

func (c *chaos) inject(fault string) {
	ctx := c.t.Context()
	for _, relay := range c.relays {
		switch fault {
		case "tear":
			relay.Tear()
		case "cut":
			relay.Cut()
		case "stall":
			relay.Stall()
		case "429", "500", "503":
			intercept(relay, refuse(3, must(strconv.Atoi(fault))(c.t), func(*http.Request) bool { return true }))
			relay.Cut()
		case "throttled pages", "expired pages":
			code := map[string]int{"throttled pages": 429, "expired pages": 410}[fault]
			pages, streams := refuse(4, code, func(req *http.Request) bool { return req.URL.Query().Has("continue") }), refuse(2, 410, isWatch)
			intercept(relay, func(w http.ResponseWriter, req *http.Request) bool { return streams(w, req) || pages(w, req) })
			relay.Cut()
		case "early ends":
			intercept(relay, endStreamsEarly(8))
			relay.Cut()
		case "held headers":
			relay.HoldHeaders(true)
			relay.Cut()
			defer relay.HoldHeaders(false)
		case "compaction":
			relay.CutOff(true)
			defer relay.CutOff(false)
		}
	}
	switch fault {
	case "held headers":
		c.awaitWrites(8)
	case "compaction":
		c.awaitWrites(4)
		check(c.t, c.plane.Compact(ctx))
	case "kill":
		c.plane.Kill()
		check(c.t, c.plane.Restart(ctx))
	case "wipe":
		check(c.t, errors.Join(c.plane.Wipe(), c.plane.Restart(ctx)))
	}
}

// intercept is Relay.Intercept, and also makes pages so small that most lists have several.
func intercept(relay *controlplane.Relay, fault func(http.ResponseWriter, *http.Request) bool) {
	relay.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		req.URL.RawQuery = strings.Replace(req.URL.RawQuery, "limit=500", "limit=4", 1)
		return fault(w, req)
	})
}

// endStreamsEarly ends the next n watch requests cleanly, without an event.
func endStreamsEarly(n int32) func(http.ResponseWriter, *http.Request) bool {
	var seen atomic.Int32
	return func(_ http.ResponseWriter, req *http.Request) bool { return isWatch(req) && seen.Add(1) <= n }
}

func (c *chaos) settle() {
	c.calm.Lock()
	defer c.calm.Unlock()
	for _, p := range c.replays {
		// After a slow restart, each of the next faults can cost a feed its longest pause of 30 s.
		testkit.Within(c.t, 4*time.Minute, "the replayed state to equal the server's", p.matchesServer)
	}
}

// TestFaults watches ConfigMaps, which the server caches, and Events, which it does
// not, each over both protocols. Those over HTTP/2 also check themselves every second.
func TestFaults(t *testing.T) {
	t.Parallel()
	c := &chaos{t: t, plane: testkit.OwnPlane(t)}
	config := testkit.Config(t, c.plane)
	config.Namespace, config.Timeouts = "default", kube.Timeouts{Read: 5 * time.Second, Stream: time.Second}
	direct := kubetest.Connect(t, config)
	for http2, relist := range map[bool]time.Duration{false: -1, true: time.Second} {
		relay, relayed := testkit.Relay(t, c.plane, config, http2)
		c.relays = append(c.relays, relay)
		for _, kind := range []kube.Kind{kube.ConfigMaps, kube.CoreEvents} {
			c.watch(kube.For[kube.Object](direct, kind), kube.For[kube.Object](kubetest.Connect(t, relayed), kind), relist)
		}
	}
	c.write(kube.For[kube.Object](direct, kube.ConfigMaps), kube.Object{}, seeded(1))
	c.write(kube.For[kube.Object](direct, kube.CoreEvents), eventIn("default"), seeded(2))

	// Each round has every fault, and the quick ones several times.
	round := []string{"kill", "wipe", "compaction", "compaction", "stall", "stall"}
	for range 2 {
		round = append(round, "throttled pages", "expired pages", "early ends", "held headers")
	}
	for range 2 {
		round = append(round, "tear", "tear", "cut", "429", "500", "503")
	}
	random, injected := seeded(3), map[string]int{}
	for i := range *faultCount {
		if i%len(round) == 0 {
			random.Shuffle(len(round), func(a, b int) { round[a], round[b] = round[b], round[a] })
		}
		c.awaitWrites(1 + random.Int64N(8))
		c.inject(round[i%len(round)])
		injected[round[i%len(round)]]++
		if c.awaitWrites(2); i%4 == 3 {
			c.settle()
		}
	}
	c.settle()
	events := 0
	for _, p := range c.replays {
		p.mu.Lock()
		events += p.events
		p.mu.Unlock()
	}
	t.Logf("faults %v; %d writes, %d events, %d relists", injected, c.writes.Load(), events, c.relists.Load())
}
