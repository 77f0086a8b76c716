package main

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const leaseDuration = 7 * time.Second

// An election is a contender: it calls lead while it holds the Lease, and lets
// the Lease go only after that has returned.
type election func(t *testing.T, ctx context.Context, config *kube.Config, lead func(context.Context)) error

func ourElection(t *testing.T, ctx context.Context, config *kube.Config, lead func(context.Context)) error {
	c := must(kube.NewClient(config))(t)
	defer c.Close()
	return c.Lead(ctx, kube.LeaseOptions{Name: "lock", Duration: leaseDuration}, func(ctx context.Context) error {
		lead(ctx)
		return nil
	})
}

func peerLock(config *kube.Config) resourcelock.Interface {
	return &resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: config.Namespace, Name: "lock"}, Client: peerClient(config).CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: "client-go-" + time.Now().String()},
	}
}

func peerElection(_ *testing.T, ctx context.Context, config *kube.Config, lead func(context.Context)) error {
	// client-go releases as soon as its context ends, so that must wait for lead.
	election, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	unhook := context.AfterFunc(ctx, end)
	leaderelection.RunOrDie(election, leaderelection.LeaderElectionConfig{
		Lock: peerLock(config), LeaseDuration: leaseDuration, RenewDeadline: 2 * time.Second, RetryPeriod: 500 * time.Millisecond, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{OnStoppedLeading: func() {}, OnStartedLeading: func(term context.Context) {
			unhook()
			defer end()
			term, cancel := context.WithCancel(term)
			defer context.AfterFunc(ctx, cancel)()
			lead(term)
		}},
	})
	return nil
}

func TestLeaseIsSharedWithClientGo(t *testing.T) {
	config := kubetest.Config(t)
	leases := kube.For[kube.Object](kubetest.Connect(t, config), kube.Leases)
	var leaders atomic.Int32
	var handOver func()
	// Each side hands over once by releasing, and once by being cut off.
	for turn, contend := range []election{ourElection, peerElection, ourElection, peerElection, ourElection} {
		relay, relayed := testkit.Relay(t, testkit.Plane(t), config, true)
		leading := make(chan struct{})
		stop := testkit.Go(t, func(ctx context.Context) error {
			return contend(t, ctx, relayed, func(ctx context.Context) {
				if leaders.Add(1) != 1 {
					t.Errorf("two lead in turn %d", turn)
				}
				close(leading)
				<-ctx.Done()
				leaders.Add(-1)
			})
		})
		if handOver != nil {
			start := time.Now() // the leader must first hold the Lease against us for longer than it lasts
			must(leases.Wait(t.Context(), "lock", func(kube.Object) bool { return time.Since(start) > leaseDuration+time.Second }))(t)
			handOver()
		}
		testkit.Receive(t, leading)
		handOver = func() { _ = stop() }
		if turn >= 2 {
			handOver = func() { relay.CutOff(true) }
		}
	}
	transitions, _ := must(leases.Get(t.Context(), "lock"))(t).GetInt("spec", "leaseTransitions")
	equal(t, transitions, 4)
}

// client-go sees only the first renewal of each second, so the leader is cut off late in one.
func TestClientGoWaitsForALeaderWithTheShortestLease(t *testing.T) {
	config := kubetest.Config(t)
	leases := kube.For[kube.Object](kubetest.Connect(t, config), kube.Leases)
	relay, relayed := testkit.Relay(t, testkit.Plane(t), config, true)
	c, terms, peerLeads := kubetest.Connect(t, relayed), make(chan context.Context, 1), make(chan struct{})
	testkit.Go(t, func(ctx context.Context) error {
		return c.Lead(ctx, kube.LeaseOptions{Name: "lock", Duration: time.Second}, func(ctx context.Context) error {
			terms <- ctx
			<-ctx.Done()
			return nil
		})
	})
	term, start := testkit.Receive(t, terms), time.Now()
	testkit.Go(t, func(ctx context.Context) error {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock: peerLock(config), LeaseDuration: leaseDuration, RenewDeadline: 2 * time.Second, RetryPeriod: 20 * time.Millisecond,
			Callbacks: leaderelection.LeaderCallbacks{OnStoppedLeading: func() {}, OnStartedLeading: func(context.Context) {
				if term.Err() == nil {
					t.Error("client-go leads, but our term has not ended")
				}
				close(peerLeads)
			}},
		})
		return nil
	})
	must(leases.Wait(t.Context(), "lock", func(lease kube.Object) bool {
		renewed := must(time.Parse(time.RFC3339, lease.GetString("spec", "renewTime")))(t)
		return time.Since(start) > time.Second && renewed.Nanosecond() > 700e6
	}))(t)
	relay.CutOff(true)
	testkit.Receive(t, peerLeads)
}
