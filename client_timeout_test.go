package kube_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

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
