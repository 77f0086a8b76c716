package kube

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"time"
)

const (
	maxAttempts   = 5
	maxRetryAfter = 5 * time.Minute // a longer Retry-After counts as this long
)

// A finalError ends the retries of a request, whatever its cause.
type finalError struct{ error }

// mayRetry reports whether sending a request again could help, and is safe.
func mayRetry(method string, err error) bool {
	switch status := statusOf(err); {
	case isPermanent(err):
		return false
	case wasNotCarriedOut(err):
		return true
	case method != http.MethodGet:
		return false // the write may have been carried out
	case status.Code == 0:
		return true // the connection broke
	default:
		// A bare 500 is as often the request's fault as the server's.
		return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrTimeout) || status.Code >= 500 && status.RetryAfter > 0
	}
}

// wasNotCarriedOut reports whether err proves that no handler has seen the request.
func wasNotCarriedOut(err error) bool {
	var network *net.OpError // from a transport that WrapTransport put in the place of ours
	return errors.As(err, new(unsentError)) || errors.Is(err, ErrThrottled) || isShuttingDown(statusOf(err)) ||
		errors.As(err, &network) && (network.Op == "dial" || network.Op == "proxyconnect")
}

func isShuttingDown(e *StatusError) bool {
	return e.Code == http.StatusServiceUnavailable && e.Message == "apiserver is shutting down"
}

// isPermanent reports whether err will recur until someone changes something.
func isPermanent(err error) bool {
	switch code := statusOf(err).Code; code {
	case 0:
		var untrusted *tls.CertificateVerificationError
		return errors.As(err, &untrusted) || errors.As(err, new(credentialError)) || errors.Is(err, http.ErrSchemeMismatch) ||
			errors.Is(err, errClosed) || errors.Is(err, errTooLarge) || errors.Is(err, errTooDeep)
	case http.StatusRequestTimeout, http.StatusConflict, http.StatusGone, http.StatusTooManyRequests:
		return false
	default:
		return code < 500
	}
}

func requestBackoff(failures int, err error) time.Duration {
	return backoff(100*time.Millisecond, 5*time.Second, failures, err)
}

// conflictBackoff is the pause after another writer has got there first.
func conflictBackoff(conflicts int) time.Duration {
	return backoff(4*time.Millisecond, time.Second, conflicts, nil)
}

// backoff returns the pause after that many failures in a row: from first it
// doubles up to most, with jitter, and is never less than err's Retry-After.
func backoff(first, most time.Duration, failures int, err error) time.Duration {
	most = max(most, orForever(first)/2*3) // a long first pause is never cut
	pause := orForever(first)
	for ; failures > 1 && pause < most; failures-- {
		pause *= 2
	}
	// Jitter lengthens the first pause but shortens the longest, to stay within both bounds.
	low := min(pause, max(most-most/3, orForever(first)))
	after := min(statusOf(err).RetryAfter, maxRetryAfter)
	return max(randomBetween(low, low+low/2), min(randomBetween(after, after+after/10), maxRetryAfter))
}

func randomBetween(low, high time.Duration) time.Duration {
	return low + rand.N(max(high-low, 1))
}

// retry calls attempt until that succeeds, or another call is pointless or would not
// fit into the timeout.
func (c *Client) retry(ctx context.Context, clock *stopwatch, r *request, attempt func() error) error {
	for attempts := r.priorAttempts + 1; ; attempts++ {
		err := attempt()
		if final, ok := err.(finalError); ok {
			return final.error
		}
		if err == nil || r.once || attempts == maxAttempts || ctx.Err() != nil || !mayRetry(r.method, err) {
			return err
		}
		pause := requestBackoff(attempts, err)
		if pause >= clock.remaining() {
			return err
		}
		c.log.DebugContext(ctx, "retrying a request", "error", err, "delay", pause)
		if cause := c.sleep(ctx, pause); cause != nil {
			return fmt.Errorf("%w while waiting to retry: %w", cause, err)
		}
	}
}

// sleep is the one way to wait between requests. It returns an error if ctx ends
// or the client is closed first.
func (c *Client) sleep(ctx context.Context, d time.Duration) error {
	ctx, stop := mergeCancel(ctx, c.transport.ctx)
	defer stop()
	return sleep(ctx, d)
}
