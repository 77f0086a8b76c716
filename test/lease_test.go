package kube_test

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

var (
	testLease  = kube.LeaseOptions{Name: "lock", Duration: 9 * time.Second} // long enough for a busy machine
	shortLease = kube.LeaseOptions{Name: "lock", Duration: 3 * time.Second} // for tests that let it run out
)

func leaseSpec(t *testing.T, c *kube.Client, name string) string {
	return field(t, must(kube.For[kube.Object](c, kube.Leases).Get(t.Context(), "lock"))(t), "spec", name)
}

// contend leads until told to stop. The channel brings the callback's context.
func contend(t *testing.T, c *kube.Client, opts kube.LeaseOptions) (leading <-chan context.Context, stop func() error) {
	started := make(chan context.Context, 1)
	return started, testkit.Go(t, func(ctx context.Context) error {
		return c.Lead(ctx, opts, func(ctx context.Context) error {
			started <- ctx
			<-ctx.Done()
			return ctx.Err()
		})
	})
}

func TestReplicasTakeTurns(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	admin := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, admin, "replica")
	kubetest.Grant(t, admin, "replica", admin.Namespace(), kubetest.Allow(kube.Leases, "get", "create", "update"))
	var leaders atomic.Int32
	var holders journal[string]
	var replicas sync.WaitGroup
	for range 5 {
		c := kubetest.Connect(t, config)
		replicas.Go(func() {
			fails(t, c.Lead(t.Context(), testLease, func(context.Context) error {
				equal(t, leaders.Add(1), 1)
				defer leaders.Add(-1)
				holder := leaseSpec(t, c, "holderIdentity")
				equal(t, holders.count(func(h string) bool { return h == holder }), 0)
				holders.add(holder)
				return io.EOF
			}), io.EOF)
		})
	}
	replicas.Wait()
	equal(t, leaseSpec(t, admin, "holderIdentity"), `""`)
	equal(t, leaseSpec(t, admin, "leaseTransitions"), "4")
}

func TestCutOffLeaderStopsBeforeTheNextStarts(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	leading, stop := contend(t, through, shortLease)
	first := testkit.Receive(t, leading)
	leading, _ = contend(t, direct, shortLease)
	relay.CutOff(true) // its requests hang
	testkit.Receive(t, leading)
	fails(t, context.Cause(first), kube.ErrLeaseLost, "not renewed")
	fails(t, stop(), kube.ErrLeaseLost)
}

func TestLeaderRenewsUntilItsCallbackReturns(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	ctx, shutDown := context.WithCancel(t.Context())
	defer shutDown()
	var rival <-chan context.Context
	twin := testLease
	twin.Identity = "twin"
	check(t, c.Lead(ctx, twin, func(ctx context.Context) error {
		shutDown()
		<-ctx.Done()
		rival, _ = contend(t, c, twin)
		must(kube.For[kube.Object](c, kube.Leases).Patch(t.Context(), "lock", merge(`{"metadata":{"labels":{"is":"kept"}}}`)))(t)
		renewals := map[string]bool{}
		eventually(t, "more renewals than fit the Duration", func() bool {
			renewals[leaseSpec(t, c, "renewTime")] = true
			return len(renewals) > 10
		})
		equal(t, len(rival), 0)
		return nil
	}))
	testkit.Receive(t, rival)
	equal(t, must(kube.For[kube.Object](c, kube.Leases).Get(t.Context(), "lock"))(t).Meta().Labels["is"], "kept")
}

func TestLeaseIgnoresOtherClocks(t *testing.T) {
	t.Parallel()
	for _, year := range []string{"1999", "2999"} {
		c := kubetest.Client(t)
		leases := kube.For[kube.Object](c, kube.Leases).WithName("lock")
		must(leases.Create(t.Context(), object(t, `{"spec":{"holderIdentity":"other","leaseDurationSeconds":1,"renewTime":"`+year+`-01-01T00:00:00.000000Z"}}`)))(t)
		start := time.Now()
		check(t, c.Lead(t.Context(), shortLease, func(context.Context) error {
			if waited := time.Since(start); waited < time.Second {
				t.Errorf("it took over a Lease renewed in %s after %s, want at least its duration of 1s", year, waited)
			}
			return nil
		}))
	}
}

func TestLeaseIsLost(t *testing.T) {
	t.Parallel()
	for want, take := range map[string]func(kube.Resource[kube.Object]) error{
		"it was deleted": func(r kube.Resource[kube.Object]) error { return r.Delete(t.Context(), "lock") },
		`now "thief"`: func(r kube.Resource[kube.Object]) error {
			return errOf(r.Patch(t.Context(), "lock", merge(`{"spec":{"holderIdentity":"thief"}}`)))
		},
	} {
		c := kubetest.Client(t)
		leading, stop := contend(t, c, testLease)
		ctx := testkit.Receive(t, leading)
		check(t, take(kube.For[kube.Object](c, kube.Leases)))
		testkit.Receive(t, ctx.Done())
		fails(t, stop(), kube.ErrLeaseLost, want)
	}
}

func TestReleaseLeavesAnotherHolderAlone(t *testing.T) {
	t.Parallel()
	config, read := kubetest.Config(t), make(chan struct{})
	admin := kubetest.Connect(t, config)
	var stolen atomic.Bool
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method != http.MethodGet || !stolen.CompareAndSwap(true, false) {
				return next.RoundTrip(req)
			}
			resp := must(next.RoundTrip(req))(t)
			defer func() { _ = resp.Body.Close() }()
			body := must(io.ReadAll(resp.Body))(t)
			close(read)
			<-req.Context().Done() // the callback has returned before the leader learns of the theft
			return respond(200, string(body))
		})
	}
	check(t, kubetest.Connect(t, config).Lead(t.Context(), testLease, func(context.Context) error {
		stolen.Store(true)
		must(kube.For[kube.Object](admin, kube.Leases).Patch(t.Context(), "lock", merge(`{"spec":{"holderIdentity":"thief"}}`)))(t)
		testkit.Receive(t, read)
		return nil
	}))
	equal(t, leaseSpec(t, admin, "holderIdentity"), `"thief"`)
}

func TestLeadNamesAMissingPermission(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	admin := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, admin, "replica")
	kubetest.Grant(t, admin, "replica", admin.Namespace(), kubetest.Allow(kube.Leases, "get", "create"))
	c, hold := kubetest.Connect(t, config), func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) }
	fails(t, c.Lead(t.Context(), shortLease, hold), kube.ErrLeaseLost, "cannot update")
	fails(t, c.Lead(t.Context(), shortLease, hold), kube.ErrForbidden, "cannot update")
}

func TestLeadFailsEarly(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	never := func(context.Context) error { return io.EOF }
	fails(t, kubetest.Connect(t, config).Lead(t.Context(), kube.LeaseOptions{Name: "a", Namespace: "missing"}, never), kube.ErrNotFound)
	config.Token = testkit.Plane(t).NobodyToken
	c := kubetest.Connect(t, config)
	fails(t, c.Lead(t.Context(), testLease, never), kube.ErrForbidden)
	fails(t, c.Lead(t.Context(), kube.LeaseOptions{}, never), nil, "name is empty")
	fails(t, c.Lead(t.Context(), kube.LeaseOptions{Name: "a", Duration: 15}, never), nil, "at least a second")
}

func TestStandbyTellsTheDefaultLogOfAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs, start := defaultLog(t), time.Now()
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			if time.Since(start) < time.Hour {
				return respond(503, "no healthy upstream")
			}
			return respond(200, `{"metadata":{"name":"lock"},"spec":{"holderIdentity":"other","leaseDurationSeconds":3600}}`)
		})
		testkit.Go(t, func(ctx context.Context) error {
			return c.Lead(ctx, kube.LeaseOptions{Name: "lock"}, func(context.Context) error { return nil })
		})
		pass(5 * time.Second)
		equal(t, len(logs.all()), 0)
		pass(time.Hour + time.Minute)
		outages := logs.count(func(line string) bool { return strings.Contains(line, "no healthy upstream") })
		inRange(t, "lines with the cause", outages, 30, 60)
		equal(t, len(logs.all()), outages+1)
		contains(t, logs.String(), "works again", "lock")
	})
}

func TestStandbyHonoursRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		last := time.Now().Add(-30 * time.Second)
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			inRange(t, "the pause", time.Since(last), 30*time.Second, 40*time.Second)
			last = time.Now()
			return respond(429, "slow down", "Retry-After", "30")
		}, func(c *kube.Config) { c.Logger = (&logbook{}).logger() })
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		fails(t, c.Lead(ctx, kube.LeaseOptions{Name: "lock"}, func(context.Context) error { return nil }), context.DeadlineExceeded)
		inRange(t, "the time since the last request", time.Since(last), 0, 40*time.Second)
	})
}

// The server throttles the leader for most of the 10 seconds in which it must renew.
func TestLeaderDoesNotWaitForRetryAfter(t *testing.T) {
	for _, after := range []string{"3", "30"} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			c := faulty(t, func(req *http.Request) (*http.Response, error) {
				switch since := time.Since(start); {
				case since > time.Second && since < 8500*time.Millisecond:
					return respond(429, "slow down", "Retry-After", after)
				case req.Method == http.MethodGet:
					return respond(200, `{"metadata":{"name":"lock"},"spec":{}}`)
				}
				return respond(200, string(must(io.ReadAll(req.Body))(t)))
			}, func(c *kube.Config) { c.Logger = (&logbook{}).logger() })
			check(t, c.Lead(t.Context(), kube.LeaseOptions{Name: "lock"}, func(context.Context) error {
				pass(time.Minute)
				return nil
			}))
		})
	}
}

func TestCloseEndsLead(t *testing.T) {
	t.Parallel()
	config, opts := kubetest.Config(t), kube.LeaseOptions{Name: "lock", Duration: time.Hour}
	leader := kubetest.Connect(t, config)
	leading, stop := contend(t, leader, opts)
	term := testkit.Receive(t, leading)

	logs, ended := &logbook{}, make(chan error, 1)
	config.Logger = logs.logger()
	standby := kubetest.Connect(t, config)
	go func() { ended <- standby.Lead(t.Context(), opts, func(context.Context) error { return nil }) }()
	eventually(t, "the standby to read the Lease", func() bool { return strings.Contains(logs.String(), "status=200") })
	standby.Close()
	fails(t, testkit.Receive(t, ended), nil, "closed")

	leader.Close()
	testkit.Receive(t, term.Done())
	fails(t, stop(), kube.ErrLeaseLost, "closed")
}

// The plugin takes longer than a request may, at first and again when its token expires.
func TestLeadWaitsForASlowPlugin(t *testing.T) {
	t.Parallel()
	config, runs := kubetest.Config(t), filepath.Join(t.TempDir(), "runs")
	admin, output := kubetest.Connect(t, config), writeFile(t, runs+".output", "")
	gives := func(status kube.Object) {
		writeFile(t, output, must(json.Marshal(kube.Object{"apiVersion": execV1, "kind": "ExecCredential", "status": status}))(t))
	}
	token := testkit.Plane(t).AdminToken
	gives(kube.Object{"token": token, "expirationTimestamp": time.Now().Add(6 * time.Second)})
	config.Token, config.CertData, config.KeyData = "", nil, nil
	config.Exec = &kube.ExecPlugin{APIVersion: execV1, Command: "sh", Args: []string{"-c", `sleep 4.1; cat "$1"; echo >>"$0"`, runs, output}}
	check(t, kubetest.Connect(t, config).Lead(t.Context(), kube.LeaseOptions{Name: "lock", Duration: 12 * time.Second}, func(ctx context.Context) error {
		gives(kube.Object{"token": token})
		eventually(t, "the plugin to finish again", func() bool { return len(must(os.ReadFile(runs))(t)) >= 2 || ctx.Err() != nil })
		renewals := map[string]bool{}
		eventually(t, "a renewal with the new token", func() bool {
			renewals[leaseSpec(t, admin, "renewTime")] = true
			return len(renewals) > 1 || ctx.Err() != nil
		})
		return ctx.Err()
	}))
}

func TestShortLeaseStatesASecondMore(t *testing.T) {
	t.Parallel()
	for duration, want := range map[time.Duration]string{0: "15", 7500 * time.Millisecond: "8", 7 * time.Second: "8"} {
		c := kubetest.Client(t)
		check(t, c.Lead(t.Context(), kube.LeaseOptions{Name: "lock", Duration: duration}, func(context.Context) error {
			equal(t, leaseSpec(t, c, "leaseDurationSeconds"), want)
			return nil
		}))
	}
}
