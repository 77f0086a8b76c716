package kube

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A real plugin cannot run on synctest's clock. The tests in test/ show that its context kills it.
func TestFetchThatHangsEndsAfterFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, start := &authenticator{fetch: func(ctx context.Context, _ *credential) (*credential, error) {
			<-ctx.Done()
			return nil, context.Cause(ctx)
		}}, time.Now()
		_, err := a.fetched(t.Context(), t.Context())
		if took := time.Since(start); took != 5*time.Minute || !isPermanent(err) || !strings.Contains(err.Error(), "not finished") {
			t.Errorf("got %v after %s, want a permanent error after 5 minutes", err, took)
		}
	})
}
