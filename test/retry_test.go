package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestRetries(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	for _, tc := range []struct {
		name          string
		code          int
		retryAfter    string
		err           error
		reads, writes int
	}{
		{name: "never sent", err: refused, reads: 5, writes: 5},
		{name: "broken connection", err: io.ErrUnexpectedEOF, reads: 5, writes: 1},
		{name: "reset", err: &net.OpError{Op: "read", Err: errors.New("reset")}, reads: 5, writes: 1},
		{name: "bad gateway", code: 502, reads: 5, writes: 1},
		{name: "unavailable", code: 503, retryAfter: "2", reads: 5, writes: 1},
		{name: "gateway timeout", code: 504, retryAfter: "2", reads: 5, writes: 1},
		{name: "bare 500", code: 500, reads: 1, writes: 1},
		{name: "500 that asks for it", code: 500, retryAfter: "2", reads: 5, writes: 1},
		{name: "forbidden", code: 403, reads: 1, writes: 1},
		{name: "Retry-After beyond the timeout", code: 429, retryAfter: "3600", reads: 1, writes: 1},
		{name: "Retry-After as a date", code: 429, retryAfter: "Sun, 02 Jan 2000 00:00:00 GMT", reads: 1, writes: 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var times []time.Time
				c := faulty(t, func(*http.Request) (*http.Response, error) {
					times = append(times, time.Now())
					if tc.err != nil {
						return nil, tc.err
					}
					return respond(tc.code, "try later", "Retry-After", tc.retryAfter)
				})
				for verb, want := range map[string]int{"Get": tc.reads, "List": tc.reads, "Create": tc.writes, "Patch": tc.writes, "Delete": tc.writes} {
					times = nil
					fails(t, verbs(t.Context(), c)[verb](), tc.err)
					equal(t, len(times), want)
					for i := 1; i < len(times); i++ {
						least := map[string]time.Duration{"2": 2 * time.Second, "": 100 * time.Millisecond << (i - 1)}[tc.retryAfter]
						if pause := times[i].Sub(times[i-1]); pause < least || pause > 2*least {
							t.Errorf("%s: pause %d is %s, want %s with jitter", verb, i, pause, least)
						}
					}
				}
			})
		})
	}
}

func TestThrottledRequestIsRetriedUntilItsTimeout(t *testing.T) {
	for verb, timeout := range map[string]time.Duration{"Get": 30 * time.Second, "List": 30 * time.Second, "Create": 2 * time.Minute, "Delete": 3 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			start, last := time.Now(), time.Now().Add(-2*time.Second)
			c := faulty(t, func(*http.Request) (*http.Response, error) {
				inRange(t, "a pause of "+verb, time.Since(last), 2*time.Second, 5*time.Second)
				last = time.Now()
				return respond(429, "try later", "Retry-After", "2")
			})
			fails(t, verbs(t.Context(), c)[verb](), kube.ErrThrottled)
			inRange(t, "the time that "+verb+" took", time.Since(start), timeout-5*time.Second, timeout)
		})
	}
}

func TestRetryResendsTheBody(t *testing.T) {
	t.Parallel()
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	relay.Intercept(refuse(2, http.StatusTooManyRequests, func(*http.Request) bool { return true }))
	maps := configMaps(kubetest.Connect(t, config))
	equal(t, must(maps.Create(t.Context(), newMap("a", "k", "v")))(t).Data["k"], "v")
	relay.Tear()
	equal(t, must(maps.Get(t.Context(), "a"))(t).Data["k"], "v")
	relay.Tear()
	fails(t, errOf(maps.Create(t.Context(), configMap{Metadata: kube.ObjectMeta{GenerateName: "once-"}})), nil)
	equal(t, len(must(maps.List(t.Context()))(t)), 2)
}

func TestCloseEndsTheWaitForARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := faulty(t, func(*http.Request) (*http.Response, error) { return respond(429, "", "Retry-After", "20") }), time.Now()
		time.AfterFunc(time.Second, c.Close)
		fails(t, errOf(c.ServerVersion(t.Context())), nil, "closed")
		equal(t, time.Since(start), time.Second)
	})
}

func TestWriteIsRetriedIfTheProxyIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dials := 0
		c := kubetest.Connect(t, &kube.Config{Server: "https://127.0.0.1:1", ProxyURL: "http://127.0.0.1:2", Dial: func(context.Context, string, string) (net.Conn, error) {
			dials++
			return nil, &net.OpError{Op: "dial", Err: net.ErrClosed}
		}})
		fails(t, errOf(configMaps(c).Create(t.Context(), newMap("a"))), net.ErrClosed)
		equal(t, dials, 5)
	})
}

func TestWriteIsRetriedWhileTheServerShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests := 0
		c := faulty(t, func(*http.Request) (*http.Response, error) {
			requests++
			if requests == 1 {
				return respond(503, statusJSON(503, "ServiceUnavailable", "apiserver is shutting down", ""), "Retry-After", "1")
			}
			return respond(201, itemJSON("a", "1"))
		})
		check(t, errOf(kube.For[configMap](c, kube.Secrets).Create(t.Context(), newMap("a"))))
	})
}

func TestTimeouts(t *testing.T) {
	set := kube.Timeouts{Read: 1 * time.Hour, Create: 2 * time.Hour, Update: 3 * time.Hour, Delete: 4 * time.Hour, Stream: 5 * time.Hour}
	for _, tc := range []struct {
		verb, method, setting, cause string
		byDefault, whenSet           time.Duration
	}{
		{"Get", "GET", "Read", "overloaded", 30 * time.Second, set.Read},
		{"List", "GET", "Read", "overloaded", 30 * time.Second, set.Read},
		{"Create", "POST", "Create", "admission webhook", 2 * time.Minute, set.Create},
		{"Patch", "PATCH", "Update", "admission webhook", 2 * time.Minute, set.Update},
		{"Apply", "PATCH", "Update", "admission webhook", 2 * time.Minute, set.Update},
		{"Delete", "DELETE", "Delete", "admission webhook", 3 * time.Minute, set.Delete},
		{"Follow", "GET", "Stream", "overloaded", 15 * time.Second, set.Stream},
	} {
		for want, timeouts := range map[time.Duration]kube.Timeouts{tc.byDefault: {}, tc.whenSet: set} {
			synctest.Test(t, func(t *testing.T) {
				c := faulty(t, func(req *http.Request) (*http.Response, error) {
					<-req.Context().Done()
					return nil, req.Context().Err()
				}, func(c *kube.Config) { c.Timeouts = timeouts })
				start := time.Now()
				err := verbs(t.Context(), c)[tc.verb]()
				equal(t, time.Since(start), want)
				fails(t, err, kube.ErrTimeout, tc.method+" /api/v1/namespaces/default/", want.String(), tc.cause, "Config.Timeouts."+tc.setting)
				fails(t, err, context.DeadlineExceeded)
			})
		}
	}
}

func TestTimeoutCountsOnlyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := faulty(t, func(req *http.Request) (*http.Response, error) {
			if strings.HasSuffix(req.URL.Path, "/pods/a") {
				return respond(200, "{}")
			}
			return hanging(req.Context(), `{"items":[`+strings.Repeat(`{"metadata":{"name":"`+strings.Repeat("a", 500)+`"}},`, 2000))
		})
		n := 0
		for _, err := range configMaps(c).All(t.Context()) {
			if err != nil {
				fails(t, err, kube.ErrTimeout, "GET", "Timeouts.Read")
				break
			}
			n++
			time.Sleep(time.Hour)
		}
		equal(t, n, 2000)

		ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
		defer cancel()
		log := must(kube.For[kube.Object](c, kube.Pods).Logs(ctx, "a", &kube.LogOptions{Follow: true}))(t)
		start := time.Now()
		fails(t, errOf(io.ReadAll(log)), context.DeadlineExceeded)
		equal(t, time.Since(start), 24*time.Hour)
		check(t, log.Close())
	})
}

func TestTimeoutBlamesNoWebhookIfNothingWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kubetest.Connect(t, &kube.Config{Server: "https://127.0.0.1:1", Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}})
		err := errOf(configMaps(c).Create(t.Context(), newMap("a")))
		fails(t, err, kube.ErrTimeout, "unreachable", "Timeouts.Create")
		lacks(t, fmt.Sprint(err), "webhook")
	})
}

func TestCancelCauseIsNotTheServersAnswer(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	maps := configMaps(c)
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errOf(maps.Get(ctx, "missing"))) // as an errgroup does
	for _, err := range []error{
		maps.Delete(ctx, "a"), maps.RemoveFinalizer(ctx, "a", "a.io/b"), errOf(maps.Get(ctx, "a")), errOf(maps.List(ctx)),
		errOf(maps.Wait(ctx, "a", func(configMap) bool { return true })), errOf(c.Resolve(ctx, kube.Pods)),
	} {
		fails(t, err, context.Canceled, "missing")
		isNot(t, err, kube.ErrNotFound)
	}
}

func TestPanicInAFilterReachesTheCaller(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("a")))(t)
	maps = maps.Where(func(configMap) bool { panic("oops") })
	for _, loop := range []func(){
		func() { maps.All(t.Context())(func(configMap, error) bool { return true }) },
		func() { maps.Watch(t.Context(), nil)(func(mapEvent, error) bool { return true }) },
	} {
		func() {
			defer func() { contains(t, fmt.Sprint(recover()), "oops", "retry_test.go") }()
			loop()
		}()
	}
}

func TestOnlyQuotaAdmissionsConflictIsRetried(t *testing.T) {
	for _, tc := range []struct {
		written  kube.Kind
		about    string
		attempts int
	}{{kube.Secrets, "resourcequotas", 5}, {kube.Secrets, "secrets", 1}, {kube.ResourceQuotas, "resourcequotas", 1}} {
		synctest.Test(t, func(t *testing.T) {
			requests, ctx := 0, t.Context()
			r := kube.For[kube.Object](faulty(t, func(*http.Request) (*http.Response, error) {
				requests++
				return respond(409, statusJSON(409, "Conflict", "the object has been modified", `{"name":"a","kind":"`+tc.about+`"}`))
			}), tc.written).WithName("a")
			for _, err := range []error{
				errOf(r.Create(ctx, kube.Object{})), errOf(r.Replace(ctx, kube.Object{})),
				errOf(r.Patch(ctx, "a", merge(`{}`))), errOf(r.Apply(ctx, "m", kube.Object{})),
			} {
				fails(t, err, kube.ErrConflict)
			}
			equal(t, requests, 4*tc.attempts)
		})
	}
}

func TestConcurrentCreatesUnderAQuotaSucceed(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	requests := spy(config)
	c := kubetest.Connect(t, config)
	quotas := kube.For[kube.Object](c, kube.ResourceQuotas).WithName("team")
	created := must(quotas.Create(ctx, object(t, `{"spec":{"hard":{"secrets":"500"}}}`)))(t)
	// This is the quota controller's write, after which the quota binds.
	must(quotas.Subresource("status").Patch(ctx, "team", merge(`{"status":{"hard":{"secrets":"500"},"used":{"secrets":"0"}}}`)))(t)
	secrets := kube.For[kube.Object](c, kube.Secrets)
	fill(t, secrets, 200, kube.Object{})
	equal(t, len(must(secrets.List(ctx))(t)), 200)
	t.Logf("%d creates were sent again", requests.count(func(req *http.Request) bool { return req.Method == http.MethodPost })-201)

	fails(t, errOf(quotas.Replace(ctx, created)), kube.ErrConflict)
	equal(t, resourcesSent(requests, http.MethodPut), "resourcequotas")
}

func TestOnlyReadsAreRetriedWhileEtcdRecovers(t *testing.T) {
	for message, reads := range map[string]int{
		"etcdserver: leader changed": 5,
		"etcdserver: request timed out, possibly due to previous leader failure": 5,
		"rpc error: code = Unavailable desc = error reading from server: EOF":    5,
		"etcdserver: mvcc: required revision is a future revision":               1,
	} {
		synctest.Test(t, func(t *testing.T) {
			requests := map[string]int{}
			secrets := kube.For[kube.Object](faulty(t, func(req *http.Request) (*http.Response, error) {
				requests[req.Method]++
				return respond(500, statusJSON(500, "", message, ""))
			}), kube.Secrets)
			fails(t, errOf(secrets.Get(t.Context(), "a")), nil, "500")
			fails(t, errOf(secrets.Patch(t.Context(), "a", merge(`{}`))), nil, "500")
			equal(t, requests, map[string]int{"GET": reads, "PATCH": 1})
		})
	}
}
