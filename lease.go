package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"reflect"
	"sync"
	"time"
)

// Lead waits until this replica holds the Lease, and then calls lead. It renews
// the Lease until lead returns, even after ctx has ended, and then releases it. It
// needs permission to get, create and update Leases, and works alongside
// client-go's leader election.
//
// If renewals fail, the context of lead is cancelled with the cause
// [ErrLeaseLost], a third of Duration before another replica may take over. A lease
// is not fencing: a process that is paused, or ignores its context, can still
// write after that. A context is cancelled only once, so have lead return within a
// third of Duration whatever the cause, on shutdown too. If other replicas use
// client-go, allow one second less.
//
// Lead calls lead at most once. It returns an error that is ErrLeaseLost if the Lease
// was lost, and otherwise the result of lead. If it never gets the Lease, it returns the cause of
// ctx, or a permanent error, such as [ErrForbidden], from its first read or from any write.
// Other failures are retried with backoff, and logged if they last. Closing the client ends
// the wait for the Lease, or loses the Lease if it is held.
func (c *Client) Lead(ctx context.Context, opts LeaseOptions, lead func(context.Context) error) (err error) {
	e, err := c.newElector(opts)
	if err != nil {
		return err
	}
	if err := e.acquire(ctx); err != nil {
		return err
	}
	e.log.info(ctx, "leading")
	term, endTerm := context.WithCancelCause(context.WithoutCancel(ctx))
	work, stopWork := mergeCancel(ctx, term)
	defer stopWork()
	var renewing sync.WaitGroup
	renewing.Go(func() { e.renew(term, endTerm) })
	defer func() {
		endTerm(nil)
		renewing.Wait()
		if cause := context.Cause(term); errors.Is(cause, ErrLeaseLost) {
			err = e.lostError(cause, err)
		} else {
			e.release(ctx)
		}
	}()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return lead(work)
}

// ErrLeaseLost is the error of [Client.Lead] when the Lease could not be renewed,
// or now belongs to another replica.
var ErrLeaseLost = errors.New("kube: lease lost")

// LeaseOptions names the Lease that replicas contend for.
type LeaseOptions struct {
	Namespace string // the client's if empty
	Name      string
	Identity  string // shown as the holder; by default the host's name and a random part
	// Duration is how long other replicas wait for a leader that does not renew; 15 s if zero,
	// and at least 1 s. The leader renews every 2/15 of Duration, and stops leading after 2/3 of
	// Duration without a renewal. The other replicas' wait is rounded up to seconds. It is a second
	// longer for a Duration below 7.5 s, since client-go sees at most one renewal a second.
	Duration time.Duration
}

// microTime is the only form of time that a Lease accepts.
const microTime = "2006-01-02T15:04:05.000000Z07:00"

// An elector judges expiry by how long it has seen the Lease unchanged, on its
// own monotonic clock. The times in the Lease are only for people to read.
type elector struct {
	LeaseOptions
	leases Resource[Object]
	key    string // of the Lease
	log    logger

	// The goroutine that renews owns these during a term, and Lead's at other times.
	lease       Object    // as last read or written; nil if there is none
	changed     time.Time // when we saw its spec change
	acquireTime string    // of our last attempt; it distinguishes us from a replica with the same Identity
	renewed     time.Time // when we sent the last write that succeeded
	failure     error     // of the last renewal
}

func (c *Client) newElector(opts LeaseOptions) (*elector, error) {
	host, _ := os.Hostname() // the random part alone will do
	opts.Identity = cmp.Or(opts.Identity, host+"_"+rand.Text())
	opts.Duration = cmp.Or(opts.Duration, 15*time.Second)
	if opts.Duration < time.Second {
		return nil, errors.New("kube: the Duration of a Lease must be at least a second")
	}
	leases := For[Object](c, Leases).InNamespace(cmp.Or(opts.Namespace, c.namespace))
	key, err := leases.locate(Key{Name: opts.Name})
	return &elector{LeaseOptions: opts, leases: leases, key: key.String(), log: c.log.with("lease", key.String(), "identity", opts.Identity)}, err
}

func (e *elector) period() time.Duration        { return e.Duration / 15 * 2 }
func (e *elector) renewDeadline() time.Duration { return e.Duration / 3 * 2 }

// statedSeconds is the duration to write in the Lease. client-go compares renewTime in whole
// seconds, so it may count from the first of the renewals that fall in one second; see
// RenewTime in its tools/leaderelection/resourcelock/interface.go (still so in v0.37).
func (e *elector) statedSeconds() int64 {
	if e.period() < time.Second {
		return wholeSeconds(e.Duration) + 1
	}
	return wholeSeconds(e.Duration)
}

// withTimeout gives a request a third of Duration, so that one that hangs leaves time
// for another.
func (e *elector) withTimeout(ctx context.Context, request func(context.Context) error) error {
	ctx, clock := timeout{e.Duration / 3, slowServer, "LeaseOptions.Duration"}.start(ctx)
	defer clock.stop()
	return request(ctx)
}

// finishing returns a context for requests that must go on after ctx has ended.
func (e *elector) finishing(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), e.Duration)
}

// acquire returns nil once the Lease is ours.
func (e *elector) acquire(ctx context.Context) error {
	outages, workedAt := outageLog{log: e.log, what: "leader election", cause: e.key}, time.Now()
	for first, failures := true, 0; ; {
		won, err := e.tryAcquire(ctx)
		if err == nil {
			outages.over(ctx)
			workedAt, failures = time.Now(), 0
		}
		method := statusOf(err).Method
		writeRefused := method == http.MethodPost || method == http.MethodPut
		switch {
		case won:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		// A server that is starting may refuse a read, but then no write is tried.
		case isPermanent(err) && (first || writeRefused), errors.Is(err, errClosed):
			return err
		case err != nil:
			outages.failing(ctx, workedAt, err)
			failures++
		}
		if errors.Is(err, errNoCredentialYet) { // nothing was sent, so the server needs no pause
			continue
		}
		first = false
		if err := e.leases.client.sleep(ctx, backoff(e.period(), e.Duration/2, failures, err)); err != nil {
			return cmp.Or(context.Cause(ctx), fmt.Errorf("kube: waiting for the lease: %w", err))
		}
	}
}

func (e *elector) tryAcquire(ctx context.Context) (won bool, err error) {
	if err := e.read(ctx); err != nil {
		return false, err
	}
	seconds, _ := e.lease.GetInt("spec", "leaseDurationSeconds")
	lasts := cmp.Or(time.Duration(seconds)*time.Second, e.Duration)
	if e.holder() != "" && !e.isOurs() && time.Since(e.changed) < lasts {
		return false, nil
	}
	transitions, _ := e.lease.GetInt("spec", "leaseTransitions")
	if e.lease["metadata"] != nil && !e.isOurs() {
		transitions++
	}
	if !e.isOurs() {
		e.acquireTime = time.Now().UTC().Format(microTime)
	}
	// The write runs on when ctx ends, so that we know whether there is a term to release.
	ctx, cancel := e.finishing(ctx)
	defer cancel()
	err = e.write(ctx, Object{
		"holderIdentity": e.Identity, "acquireTime": e.acquireTime,
		"leaseDurationSeconds": e.statedSeconds(), "leaseTransitions": transitions,
	})
	if errors.Is(err, ErrConflict) || errors.Is(err, ErrAlreadyExists) {
		return false, nil
	}
	return err == nil && time.Since(e.renewed) < e.renewDeadline(), err
}

func (e *elector) holder() string { return e.lease.GetString("spec", "holderIdentity") }

func (e *elector) isOurs() bool {
	return e.lease["metadata"] != nil && e.holder() == e.Identity && e.lease.GetString("spec", "acquireTime") == e.acquireTime
}

// read gets the Lease. If the Lease was deleted, read keeps the last spec, because
// the holder may not know yet and its duration must still run out.
func (e *elector) read(ctx context.Context) error {
	var lease Object
	err := e.withTimeout(ctx, func(ctx context.Context) (err error) {
		lease, err = e.leases.Get(ctx, e.Name)
		return err
	})
	if isMissing(err) {
		lease, err = Object{"spec": e.lease["spec"]}, nil
	}
	if err != nil {
		return err
	}
	if !reflect.DeepEqual(lease["spec"], e.lease["spec"]) || lease.GetString("metadata", "uid") != e.lease.GetString("metadata", "uid") {
		e.changed = time.Now()
	}
	e.lease = lease
	return nil
}

// write changes the spec, unless someone has changed the Lease since we saw it.
func (e *elector) write(ctx context.Context, changes Object) error {
	lease, spec := maps.Clone(e.lease), map[string]any{}
	old, _ := lease["spec"].(map[string]any)
	maps.Copy(spec, old)
	maps.Copy(spec, changes)
	lease["spec"] = spec
	isRenewal := len(changes) == 0
	return e.withTimeout(ctx, func(ctx context.Context) (err error) {
		sent := time.Now()
		spec["renewTime"] = sent.UTC().Format(microTime)
		if lease["metadata"] == nil {
			lease, err = e.leases.WithName(e.Name).Create(ctx, lease)
		} else {
			// renew has its own retries, since waiting for a Retry-After could cost the Lease.
			lease, err = e.leases.writeObject(ctx, http.MethodPut, lease, options{once: isRenewal})
		}
		if err == nil {
			e.lease, e.renewed = lease, sent
		}
		return err
	})
}

// update writes to our own Lease. A conflict may be an earlier write of ours whose
// response was lost, or someone's new label, so update reads the Lease before it gives up.
func (e *elector) update(ctx context.Context, changes Object) error {
	if e.isOurs() {
		if err := e.write(ctx, changes); !errors.Is(err, ErrConflict) && !isMissing(err) {
			return err
		}
	}
	switch err := e.read(ctx); {
	case err != nil:
		return err
	case e.lease["metadata"] == nil:
		return fmt.Errorf("%w: it was deleted", ErrLeaseLost)
	case !e.isOurs():
		return fmt.Errorf("%w: its holder is now %q", ErrLeaseLost, e.holder())
	}
	return e.write(ctx, changes)
}

// renew renews until the term ends. A timer, which no request can hold up, ends the
// term if renewals stop succeeding.
func (e *elector) renew(term context.Context, end context.CancelCauseFunc) {
	left := func() time.Duration { return e.renewDeadline() - time.Since(e.renewed) }
	deadline := time.AfterFunc(left(), func() { end(fmt.Errorf("%w: not renewed for %s", ErrLeaseLost, e.renewDeadline())) })
	defer deadline.Stop()
	for pause := e.period(); ; {
		if err := e.leases.client.sleep(term, pause); err != nil {
			if errors.Is(err, errClosed) {
				end(fmt.Errorf("%w: %w", ErrLeaseLost, err))
			}
			return
		}
		switch err := e.update(term, nil); {
		case err == nil:
			deadline.Reset(left())
			pause, e.failure = e.period(), nil
		case errors.Is(err, ErrLeaseLost):
			end(err)
		case term.Err() == nil:
			e.log.warn(term, "cannot renew the lease", e.key, "error", err)
			pause, e.failure = e.period()/4, err
		}
	}
}

// lostError returns the error for a lost Lease. It includes the callback's result,
// unless that result only repeats the cancellation.
func (e *elector) lostError(cause, result error) error {
	lost := cause
	if e.failure != nil {
		lost = fmt.Errorf("%w; the last attempt: %w", cause, e.failure)
	}
	if result == cause || errors.Is(result, context.Canceled) {
		return lost
	}
	return errors.Join(lost, result)
}

// release frees the Lease, so that the next leader need not wait. If that fails, the Lease expires.
func (e *elector) release(ctx context.Context) {
	ctx, cancel := e.finishing(ctx)
	defer cancel()
	if err := e.update(ctx, Object{"holderIdentity": "", "leaseDurationSeconds": 1}); err != nil {
		e.log.warn(ctx, "cannot release the lease", e.key, "error", err)
	}
}
