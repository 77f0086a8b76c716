package kube_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
)

func TestTransportReusesOneConnection(t *testing.T) {
	for _, tc := range []struct {
		proto, alpn string
		gzip        bool
	}{{"HTTP/2.0", "h2", true}, {"HTTP/1.1", "http/1.1", true}, {"HTTP/1.1", "http/1.1", false}} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			config, ctx := testkit.Config(t, testkit.Plane(t)), t.Context()
			var dials atomic.Int32
			var last *http.Response
			config.TLS, config.DisableCompression, config.UserAgent = &tls.Config{NextProtos: []string{tc.alpn}}, !tc.gzip, "shop/1.0"
			config.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
				dials.Add(1)
				return new(net.Dialer).DialContext(ctx, network, address)
			}
			config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
				return roundTripper(func(req *http.Request) (resp *http.Response, err error) {
					last, err = next.RoundTrip(req)
					return last, err
				})
			}
			maps := configMaps(testkit.Connect(t, config))
			must(maps.Create(ctx, newMap("big", "a", strings.Repeat("x", 300<<10))))
			for range 5 {
				fails(t, errOf(maps.Get(ctx, "missing")), kube.ErrNotFound)
				check(t, maps.Delete(ctx, "missing"))
				equal(t, len(must(maps.List(ctx))[0].Data["a"]), 300<<10)
			}
			equal(t, dials.Load(), 1)
			equal(t, last.Proto, tc.proto)
			equal(t, last.Uncompressed, tc.gzip)
			contains(t, fmt.Sprint(must(kube.As[kube.Object](maps).Get(ctx, "big"))["metadata"]), "manager:shop ")
		})
	}
}

func TestCloseEndsCallsAndConnections(t *testing.T) {
	bothProtocols(t, func(t *testing.T, http2 bool) {
		p := testkit.Plane(t)
		relay, config := testkit.Relay(t, p, testkit.Config(t, p), http2)
		c := testkit.Connect(t, config)
		w := startWatch(t, configMaps(c), kube.WatchOptions{})
		w.connected(1)
		c.Close()
		fails(t, w.end(), nil, "the client is closed")
		fails(t, errOf(c.ServerVersion(t.Context())), nil, "the client is closed")
		eventually(t, "no connection", func() bool { _, open := relay.Connections(); return open == 0 })
	})
}

func TestWarningsAreLogged(t *testing.T) {
	config, logs := testkit.Config(t, testkit.Plane(t)), &logbook{}
	config.Logger = logs.logger()
	must(kube.For[kube.Object](testkit.Connect(t, config), kube.ConfigMaps).Create(t.Context(), object(`{"metadata":{"name":"a"},"bogus":1}`)))
	contains(t, logs.String(), `level=WARN`, `unknown field \"bogus\"`, "status=201")
	lacks(t, logs.String(), config.Token)
}

func TestServerURLWithPrefix(t *testing.T) {
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	relay.Intercept(func(w http.ResponseWriter, req *http.Request) (answered bool) {
		var ok bool
		if req.URL.Path, ok = strings.CutPrefix(req.URL.Path, "/k8s/my cluster"); !ok {
			http.NotFound(w, req)
		}
		return !ok
	})
	config.Server += "/k8s/my%20cluster/"
	c := testkit.Connect(t, config)
	must(configMaps(c).Create(t.Context(), newMap("a")))
	for _, target := range []string{"/readyz", "readyz?verbose=1", config.Server + "readyz"} {
		resp := must(c.Do(must(http.NewRequestWithContext(t.Context(), "GET", target, nil))))
		equal(t, resp.StatusCode, 200)
		check(t, resp.Body.Close())
	}
}

func TestDoVersionAndCan(t *testing.T) {
	p, ctx := testkit.Plane(t), t.Context()
	config := testkit.Config(t, p)
	c := testkit.Connect(t, config)
	path := must(kube.Ref{Kind: kube.ConfigMaps, Namespace: c.Namespace()}.Path())
	for _, want := range []int{201, 409} {
		resp := must(c.Do(must(http.NewRequestWithContext(ctx, "POST", path, strings.NewReader(`{"metadata":{"name":"a"}}`)))))
		equal(t, resp.StatusCode, want)
		contains(t, string(must(io.ReadAll(resp.Body))), `"name":"a"`)
		check(t, resp.Body.Close())
	}
	stale := must(c.Do(must(http.NewRequestWithContext(ctx, "GET", "/openapi/v3/apis/apps/v1?hash=stale", nil))))
	equal(t, stale.StatusCode, 200) // after a redirect on the same server
	check(t, stale.Body.Close())

	version := must(c.ServerVersion(ctx))
	contains(t, version.GitVersion, "v1.")
	equal(t, version.Major, "1")

	config.Token = testkit.Account(t, c, "reader")
	testkit.Grant(t, c, "reader", c.Namespace(), testkit.Allow(kube.Pods, "list"))
	reader := testkit.Connect(t, config)
	here := kube.Ref{Kind: kube.Pods, Namespace: c.Namespace()}
	equal(t, must(reader.Can(ctx, "list", here)), true)
	equal(t, must(reader.Can(ctx, "delete", here)), false)
	equal(t, must(reader.Can(ctx, "list", kube.Ref{Kind: kube.Pods})), false)
}

func TestCredentialsStayOnTheServer(t *testing.T) {
	ca := controlplane.NewAuthority()
	elsewhere := serveTLS(t, ca, func(http.ResponseWriter, *http.Request) { t.Error("a request reached another server") })
	var methods journal[string]
	redirector := serveTLS(t, ca, func(w http.ResponseWriter, req *http.Request) {
		methods.add(req.Method)
		http.Redirect(w, req, map[string]string{"GET": elsewhere.URL + "/x?key=sesame", "DELETE": "/moved"}[req.Method], http.StatusFound)
	})
	c := testkit.Connect(t, &kube.Config{Server: redirector.URL, CAData: ca.PEM, Token: "sesame"})
	err := errOf(configMaps(c).Get(t.Context(), "a"))
	fails(t, err, nil, "302", "refusing to follow a redirect to "+elsewhere.URL)
	lacks(t, err.Error(), "sesame")
	fails(t, configMaps(c).Delete(t.Context(), "a"), nil, "302")
	equal(t, methods.all(), []string{"GET", "DELETE"})
	for _, target := range []string{elsewhere.URL, strings.TrimPrefix(elsewhere.URL, "https:"), strings.Replace(redirector.URL, "https", "http", 1)} {
		fails(t, errOf(c.Do(must(http.NewRequest("GET", target, nil)))), nil, "not the client's server")
	}
}

func TestDoUpgradesAConnection(t *testing.T) {
	ca := controlplane.NewAuthority()
	echo := serveTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err == nil {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.CopyN(conn, rw, 4)
			_ = conn.Close()
		}
	})
	req := must(http.NewRequest("GET", "/exec", nil))
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	resp := must(testkit.Connect(t, &kube.Config{Server: echo.URL, CAData: ca.PEM}).Do(req))
	must(io.WriteString(resp.Body.(io.Writer), "ping"))
	equal(t, string(must(io.ReadAll(resp.Body))), "ping")
	check(t, resp.Body.Close())
}

// verbs makes one call for each of the timeouts.
func verbs(ctx context.Context, c *kube.Client) map[string]func() error {
	maps, pods := configMaps(c), kube.For[kube.Object](c, kube.Pods)
	return map[string]func() error{
		"Get":    func() error { return errOf(maps.Get(ctx, "a")) },
		"List":   func() error { return errOf(maps.List(ctx)) },
		"Create": func() error { return errOf(maps.Create(ctx, newMap("a"))) },
		"Patch":  func() error { return errOf(maps.Patch(ctx, "a", merge(`{}`))) },
		"Apply":  func() error { return errOf(maps.Apply(ctx, "m", newMap("a"))) },
		"Delete": func() error { return maps.Delete(ctx, "a") },
		"Follow": func() error { return errOf(pods.Logs(ctx, "a", &kube.LogOptions{Follow: true})) },
	}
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
		log := must(kube.For[kube.Object](c, kube.Pods).Logs(ctx, "a", &kube.LogOptions{Follow: true}))
		start := time.Now()
		fails(t, errOf(io.ReadAll(log)), context.DeadlineExceeded)
		equal(t, time.Since(start), 24*time.Hour)
		check(t, log.Close())
	})
}

func TestRetries(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: errors.New("connection refused")}
	for _, tc := range []struct {
		name          string
		code          int
		retryAfter    string
		err           error
		reads, writes int
	}{
		{name: "throttled", code: 429, retryAfter: "2", reads: 5, writes: 5},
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
					if times = append(times, time.Now()); tc.err != nil {
						return nil, tc.err
					}
					return answer(tc.code, "try later", "Retry-After", tc.retryAfter)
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

func TestRetryResendsTheBody(t *testing.T) {
	p := testkit.Plane(t)
	relay, config := testkit.Relay(t, p, testkit.Config(t, p), true)
	relay.Intercept(refuse(2, http.StatusTooManyRequests, func(*http.Request) bool { return true }))
	maps := configMaps(testkit.Connect(t, config))
	equal(t, must(maps.Create(t.Context(), newMap("a", "k", "v"))).Data["k"], "v")
	relay.Tear()
	equal(t, must(maps.Get(t.Context(), "a")).Data["k"], "v")
	relay.Tear()
	fails(t, errOf(maps.Create(t.Context(), configMap{Metadata: kube.ObjectMeta{GenerateName: "once-"}})), nil)
	equal(t, len(must(maps.List(t.Context()))), 2)
}

// refuse answers the next n matching requests with a status code.
func refuse(n int32, code int, match func(*http.Request) bool) func(http.ResponseWriter, *http.Request) bool {
	var seen atomic.Int32
	return func(w http.ResponseWriter, req *http.Request) bool {
		if !match(req) || seen.Add(1) > n {
			return false
		}
		http.Error(w, "injected fault", code)
		return true
	}
}

func TestErrorsFromProxies(t *testing.T) {
	all := []error{kube.ErrInvalid, kube.ErrUnauthorized, kube.ErrForbidden, kube.ErrNotFound, kube.ErrAlreadyExists,
		kube.ErrConflict, kube.ErrExpired, kube.ErrThrottled, kube.ErrDisruptionBudget, kube.ErrUnavailable, kube.ErrTimeout}
	for _, tc := range []struct {
		code          int
		body, message string
		want          error
	}{
		{401, "no such token: Bearer open-sesame", "no such token: Bearer [redacted]", kube.ErrUnauthorized},
		{403, "<html><body><h1>Access\n denied</h1></body></html>", "Access denied", kube.ErrForbidden},
		{404, "404 page not found\n", "404 page not found", kube.ErrNotFound},
		{409, `{"unrelated":true}`, "", kube.ErrConflict},
		{429, "Too many requests, please try again later.\n", "Too many requests, please try again later.", kube.ErrThrottled},
		{502, "\x1b[2J" + strings.Repeat("x", 1<<20), "[2J" + strings.Repeat("x", 296) + "...", kube.ErrUnavailable},
		{504, `{"metadata":{},"status":"Failure","message":"too slow","reason":"Timeout","code":504}`, "too slow", kube.ErrTimeout},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := faulty(t, func(*http.Request) (*http.Response, error) { return answer(tc.code, tc.body) }, func(c *kube.Config) { c.Token = "open-sesame" })
			err := configMaps(c).Delete(t.Context(), "a")
			var status *kube.StatusError
			if !errors.As(err, &status) {
				t.Fatalf("got %v, want a StatusError", err)
			}
			equal(t, status.Code, tc.code)
			equal(t, status.Message, cmp.Or(tc.message, tc.body))
			for _, target := range all {
				equal(t, errors.Is(err, target), target == tc.want)
			}
		})
	}
}

func TestErrorsFromTheServer(t *testing.T) {
	p, ctx := testkit.Plane(t), t.Context()
	config := testkit.Config(t, p)
	c := testkit.Connect(t, config)
	var status *kube.StatusError
	if err := errOf(configMaps(c).Create(ctx, newMap("Not Valid"))); !errors.As(err, &status) || !errors.Is(err, kube.ErrInvalid) {
		t.Fatalf("got %v, want ErrInvalid", err)
	}
	equal(t, status.Causes[0].Field, "metadata.name")
	fails(t, errOf(configMaps(c).InNamespace("nowhere").Create(ctx, newMap("a"))), kube.ErrNotFound, `namespaces "nowhere"`)
	fails(t, errOf(configMaps(c).Create(ctx, newMap("a", "k", strings.Repeat("x", 4<<20)))), nil, "413")
	check(t, kube.For[kube.Object](c, kube.Namespaces).Delete(ctx, c.Namespace()))
	eventually(t, "a refusal in a terminating namespace", func() bool {
		err := errOf(configMaps(c).Create(ctx, newMap("a"), kube.DryRun()))
		return errors.Is(err, kube.ErrForbidden) && errors.As(err, &status) && status.Causes[0].Reason == "NamespaceTerminating"
	})
	for token, want := range map[string]error{"wrong-token": kube.ErrUnauthorized, p.NobodyToken: kube.ErrForbidden, "": kube.ErrForbidden} {
		config.Token = token
		fails(t, errOf(configMaps(testkit.Connect(t, config)).List(ctx)), want)
	}
	config.CAData = controlplane.NewAuthority().PEM
	sent := spy(config)
	fails(t, errOf(configMaps(testkit.Connect(t, config)).List(ctx)), nil, "unknown authority")
	equal(t, len(sent.all()), 1)
}

func TestSecretsStayOutOfErrors(t *testing.T) {
	config, logs, ctx := testkit.Config(t, testkit.Plane(t)), &logbook{}, t.Context()
	config.Logger = logs.logger()
	c := testkit.Connect(t, config)
	secrets := kube.For[kube.Object](c, kube.Secrets)
	must(secrets.Create(ctx, object(`{"metadata":{"name":"db"},"stringData":{"password":"hunter2"}}`)))
	policy := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"matchConstraints":{"resourceRules":[
		{"apiGroups":[""],"apiVersions":["v1"],"operations":["UPDATE"],"resources":["secrets"],"resourceNames":["db"]}]},
		"validations":[{"expression":"!has(object.metadata.labels)","reason":"Forbidden","messageExpression":"'weak: ' + object.data.password"}]}}`, c.Namespace())
	binding := fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"policyName":%[1]q,"validationActions":["Warn"]}}`, c.Namespace())
	must(kube.For[kube.Object](c, kube.ValidatingAdmissionPolicies).Create(ctx, object(policy)))
	bindings := kube.For[kube.Object](c, kube.ValidatingAdmissionPolicyBindings)
	must(bindings.Create(ctx, object(binding)))
	label := func() error {
		return errOf(secrets.Patch(ctx, "db", merge(`{"metadata":{"labels":{"a":"b"}}}`), kube.DryRun()))
	}
	eventually(t, "the policy to warn", func() bool { return label() == nil && strings.Contains(logs.String(), "server warning") })
	must(bindings.Patch(ctx, c.Namespace(), merge(`{"spec":{"validationActions":["Deny"]}}`)))
	eventually(t, "the policy to deny", func() bool { return label() != nil })

	type misfit struct{ Data struct{ Password time.Time } }
	for want, err := range map[string]error{
		"ValidatingAdmissionPolicy": label(),
		"patch: FieldValueInvalid":  errOf(secrets.Patch(ctx, "db", merge(`{"data":{"other":"!"}}`))),
		"data[a b]":                 errOf(secrets.Create(ctx, object(`{"metadata":{"name":"b"},"stringData":{"a b":"hunter2"}}`))),
		"500":                       errOf(secrets.Apply(ctx, "m", object(`{"metadata":{"name":"db"},"stringData":{"pin":8675309}}`))),
		"already exists":            errOf(secrets.Create(ctx, object(`{"metadata":{"name":"db"}}`))),
		"does not fit":              errOf(kube.As[misfit](secrets).Get(ctx, "db")),
	} {
		fails(t, err, nil, want)
		var status *kube.StatusError
		errors.As(err, &status)
		lacks(t, fmt.Sprintf("%v %#v %s", err, status, logs), "hunter2", "aHVudGVyMg", "8675309")
	}
	check(t, bindings.Delete(ctx, c.Namespace()))
}
