package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

// listOnly returns a resource with n objects, n0 and on, whose watch is silent.
func listOnly(t *testing.T, n int, adjust ...func(*kube.Config)) kube.Resource[configMap] {
	return configMaps(listOnlyClient(t, n, adjust...))
}

func listOnlyClient(t *testing.T, n int, adjust ...func(*kube.Config)) *kube.Client {
	items := make([]string, n)
	for i := range items {
		items[i] = fmt.Sprintf(`{"metadata":{"name":"n%d","namespace":"default","resourceVersion":"1"}}`, i)
	}
	return faulty(t, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), "")
		}
		return answer(200, `{"metadata":{"resourceVersion":"1"},"items":[`+strings.Join(items, ",")+`]}`)
	}, adjust...)
}

// A controllerCall is Handle or Reconcile, with a callback that needs no arguments.
type controllerCall func(ctx context.Context, c *kube.Client, retryDelay time.Duration, onError func(error), callback func() error) error

func eachController(t *testing.T, test func(*testing.T, controllerCall)) {
	for name, call := range map[string]controllerCall{
		"Handle": func(ctx context.Context, c *kube.Client, delay time.Duration, onError func(error), callback func() error) error {
			queue := kube.NewQueue(&kube.QueueOptions{Backlog: 1})
			return configMaps(c).Handle(ctx, func(context.Context, mapEvent) error { return callback() },
				&kube.HandleOptions{Queue: queue, Retries: 3, RetryDelay: delay, OnError: onError, Watch: untiring})
		},
		"Reconcile": func(ctx context.Context, c *kube.Client, delay time.Duration, onError func(error), callback func() error) error {
			return configMaps(c).Reconcile(ctx, func(context.Context, kube.Key, *configMap) error { return callback() },
				&kube.ReconcileOptions{RetryDelay: delay, OnError: onError, Watch: untiring})
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, call) }) })
	}
}

func TestLongRetryDelayIsNotCut(t *testing.T) {
	eachController(t, func(t *testing.T, call controllerCall) {
		var calls journal[time.Time]
		c := listOnlyClient(t, 1)
		testkit.Go(t, func(ctx context.Context) error {
			return call(ctx, c, time.Hour, func(error) {}, func() error { calls.add(time.Now()); return io.EOF })
		})
		pass(5 * time.Hour)
		times := calls.all()
		for i := range 3 {
			if paused := times[i+1].Sub(times[i]); paused < time.Hour || paused > 90*time.Minute {
				t.Errorf("retry %d came after %s, want 1h to 1h30m", i+1, paused)
			}
		}
	})
}

// Handle's backlog is full, so it does not even read its watch.
func TestCloseEndsAController(t *testing.T) {
	eachController(t, func(t *testing.T, call controllerCall) {
		c := listOnlyClient(t, 3)
		time.AfterFunc(time.Minute, c.Close)
		start := time.Now()
		fails(t, call(t.Context(), c, time.Hour, func(error) {}, func() error { return io.EOF }), nil, "closed")
		equal(t, time.Since(start), time.Minute)
	})
}

func TestCloseEndsTheWaitForACache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := listOnlyClient(t, 0)
		time.AfterFunc(time.Minute, c.Close)
		cache := kube.NewCache(configMaps(c), nil) // nobody runs it
		fails(t, cache.Reconcile(t.Context(), func(context.Context, kube.Key, *configMap) error { return nil }, nil), nil, "closed")
		fails(t, cache.WaitSynced(t.Context()), nil, "closed")
	})
}

func TestFailingCallbackIsNeverLost(t *testing.T) {
	defer log.SetOutput(log.Writer())
	eachController(t, func(t *testing.T, call controllerCall) {
		own := &logbook{}
		errorsOnly := slog.New(slog.NewTextHandler(own, &slog.HandlerOptions{Level: slog.LevelError}))
		failing, panicking := func() error { return errors.New("oops") }, func() error { panic("oops") }
		for name, test := range map[string]struct {
			logger    *slog.Logger
			onError   func(error)
			callback  func() error
			toDefault bool
		}{
			"an error with neither":          {callback: failing, toDefault: true},
			"a panic with neither":           {callback: panicking, toDefault: true},
			"a panic that the Logger hides":  {logger: errorsOnly, callback: panicking, toDefault: true},
			"an error that the Logger hides": {logger: errorsOnly, callback: failing, toDefault: false},
			"an error with a Logger":         {logger: own.logger(), callback: failing, toDefault: false},
			"an error with OnError":          {onError: func(error) {}, callback: failing, toDefault: false},
		} {
			logs := &logbook{}
			log.SetOutput(logs) // where slog.Default writes
			c := listOnlyClient(t, 1, func(config *kube.Config) { config.Logger = test.logger })
			stop := testkit.Go(t, func(ctx context.Context) error { return call(ctx, c, time.Hour, test.onError, test.callback) })
			synctest.Wait()
			fails(t, stop(), context.Canceled)
			if got := strings.Contains(logs.String(), "oops"); got != test.toDefault {
				t.Errorf("%s: logged to slog.Default: %t, want %t", name, got, test.toDefault)
			}
		}
		contains(t, own.String(), `msg="callback failed"`, "object=default/n0", "error=oops")
	})
}
