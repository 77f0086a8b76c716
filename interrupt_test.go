package kube_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

func TestCancelCauseIsNotTheServersAnswer(t *testing.T) {
	c := testkit.Client(t)
	maps := configMaps(c)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errOf(maps.Get(ctx, "missing"))) // as an errgroup does
	for _, err := range []error{
		maps.Delete(ctx, "a"), maps.RemoveFinalizer(ctx, "a", "a.io/b"), errOf(maps.Get(ctx, "a")), errOf(maps.List(ctx)),
		errOf(maps.Wait(ctx, "a", func(configMap) bool { return true })), errOf(c.Resolve(ctx, kube.Pods)),
	} {
		fails(t, err, context.Canceled, "missing")
		equal(t, errors.Is(err, kube.ErrNotFound), false)
	}
}

func TestLoginPageIsNoSuccess(t *testing.T) {
	pods := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) { return answer(200, "\n<html>Log in") }), kube.Pods)
	for _, err := range []error{pods.Delete(t.Context(), "a"), pods.Evict(t.Context(), "a"), pods.WithName("a").DeleteAll(t.Context())} {
		fails(t, err, nil, "not JSON")
	}
}

func TestCloseEndsTheWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := faulty(t, func(*http.Request) (*http.Response, error) { return answer(429, "", "Retry-After", "20") }), time.Now()
		time.AfterFunc(time.Second, c.Close)
		fails(t, errOf(c.ServerVersion(t.Context())), nil, "closed")
		equal(t, time.Since(start), time.Second)
	})
}

func TestWriteIsRetriedIfTheProxyIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dials := 0
		c := testkit.Connect(t, &kube.Config{Server: "https://127.0.0.1:1", ProxyURL: "http://127.0.0.1:2", Dial: func(context.Context, string, string) (net.Conn, error) {
			dials++
			return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
		}})
		fails(t, errOf(configMaps(c).Create(t.Context(), newMap("a"))), net.ErrClosed)
		equal(t, dials, 5)
	})
}

func TestListRetriesAPageThatBreaksOff(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		direct, through, relay := relayed(t, testkit.Plane(t), http2)
		fill(t, kube.For[kube.Object](direct, kube.ConfigMaps), 3, kube.Object{})
		relay.Tear()
		equal(t, names(must(configMaps(through).List(t.Context()))), []string{"n0000", "n0001", "n0002"})
	})
}

func TestPanicInAFilterReachesTheCaller(t *testing.T) {
	maps := configMaps(testkit.Client(t))
	must(maps.Create(t.Context(), newMap("a")))
	maps = maps.Where(func(configMap) bool { panic("oops") })
	for _, loop := range []func(){
		func() { maps.All(t.Context())(func(configMap, error) bool { return true }) },
		func() { maps.Watch(t.Context(), nil)(func(mapEvent, error) bool { return true }) },
	} {
		func() {
			defer func() { contains(t, fmt.Sprint(recover()), "oops", "interrupt_test.go") }()
			loop()
		}()
	}
}
