package kube_test

import (
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestRelistRepairsAMuteStream(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	relay.Intercept(func(w http.ResponseWriter, req *http.Request) bool {
		if isWatch(req) {
			_ = http.NewResponseController(w).Flush()
			<-req.Context().Done()
		}
		return isWatch(req)
	})
	w := startWatch(t, configMaps(through), kube.WatchOptions{Relist: 100 * time.Millisecond, IdleTimeout: time.Second})
	w.connected(1)
	must(configMaps(direct).Create(t.Context(), newMap("a")))(t)
	w.expect("ADDED a")
	equal(t, w.missed(), 1)
}

func TestRelistSkipsNoEventAroundAnOutage(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), true)
	maps, ctx := configMaps(direct), t.Context()
	w := startWatch(t, configMaps(through), kube.WatchOptions{Relist: 200 * time.Millisecond})
	comeAndGo := func() {
		must(maps.Create(ctx, newMap("a")))(t)
		check(t, maps.Delete(ctx, "a"))
	}
	for _, code := range []int{503, 429, 0} {
		w.connected(w.count(kube.WatchConnected) + 1)
		// The changes fall between a stream's end and the list, which may then fail.
		once, failing := sync.OnceFunc(comeAndGo), refuse(3, code, func(req *http.Request) bool { return code != 0 && !isWatch(req) })
		relists := w.count(kube.WatchRelisted)
		eventually(t, "a relist", func() bool { return w.count(kube.WatchRelisted) > relists })
		relay.Intercept(func(rw http.ResponseWriter, req *http.Request) bool {
			if !isWatch(req) {
				once()
			}
			return failing(rw, req)
		})
		w.expect("ADDED a", "DELETED a")
	}
	got := w.totals()
	equal(t, got, watchTotals{Errors: 6, Delays: 6, Relists: got.Relists})
}

func TestRelistSkipsNoEventForASlowConsumer(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a", "n", "0")))(t)
	next, relists := 0, 0
	opts := &kube.WatchOptions{Relist: time.Second, IdleTimeout: time.Second, OnError: func(err error) { t.Error(err) }, OnReport: func(r kube.WatchReport) {
		if equal(t, r.Missed, 0); r.Type == kube.WatchRelisted {
			relists++
		}
		// The consumer is away for longer than both timers, while changes pile up.
		for n, start := 1, time.Now(); r.Type == kube.WatchConnected && next == 1 && time.Since(start) < 1500*time.Millisecond; n++ {
			must(maps.Apply(ctx, "m", newMap("a", "n", strconv.Itoa(n), "pad", strings.Repeat("x", 20<<10)), kube.Force()))(t)
		}
		if relists == 1 && r.Type == kube.WatchRelisted {
			check(t, maps.Delete(ctx, "a"))
		}
	}}
	for event, err := range maps.Watch(ctx, opts) {
		if check(t, err); event.Type == kube.Deleted {
			break
		}
		equal(t, event.Object.Data["n"], strconv.Itoa(next))
		next++
	}
}

// The list finds b before the stream, which is slow, has brought it. Only c was dropped.
func TestCheckWaitsForTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var from journal[string]
		start := time.Now()
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch late := time.Since(start) > 0; {
			case !isWatch(req) && late:
				return answer(200, pageJSON("20", "", itemJSON("b", "14"), itemJSON("c", "15")))
			case !isWatch(req):
				return answer(200, pageJSON("10", ""))
			}
			if from.add(req.URL.Query().Get("resourceVersion")); len(from.all()) != 2 {
				return hanging(req.Context(), "")
			}
			<-time.After(3 * time.Second)
			return hanging(req.Context(), eventLine("ADDED", "a", "11")+eventLine("DELETED", "a", "12")+
				eventLine("ADDED", "b", "13")+eventLine("MODIFIED", "b", "14")+eventLine("MODIFIED", "b", "21"))
		})), kube.WatchOptions{Relist: time.Minute})
		equal(t, w.expect("ADDED a", "DELETED a", "ADDED b", "MODIFIED b", "MODIFIED b", "ADDED c").Object.Metadata.ResourceVersion, "15")
		pass(time.Second)
		equal(t, w.totals(), watchTotals{Relists: 1, Missed: 1})
		equal(t, from.all(), []string{"10", "10", "21"})
		equal(t, len(w.events), 0)
	})
}

// fetchedPods returns how many pods the server has read from its cache or storage for lists.
func fetchedPods(t *testing.T, c *kube.Client) (total int) {
	resp := must(c.Do(must(http.NewRequestWithContext(t.Context(), "GET", "/metrics", nil))(t)))(t)
	defer func() { check(t, resp.Body.Close()) }()
	for line := range strings.Lines(string(must(io.ReadAll(resp.Body))(t))) {
		if strings.Contains(line, "_list_fetched_objects_total{") && strings.Contains(line, `pods"`) {
			total += int(must(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64))(t))
		}
	}
	return total
}

func TestNodeAgentIsCheapForTheServer(t *testing.T) {
	t.Parallel()
	if os.Getenv("CONTROLPLANE_ETCD") == "" {
		t.Skip("needs $CONTROLPLANE_ETCD to name etcd 3.6, without which the server reads current lists from etcd")
	}
	c := kubetest.Connect(t, testkit.Config(t, testkit.OwnPlane(t)))
	testkit.NeedKubernetes(t, c, 31, "current lists from its cache")
	pods := kube.For[kube.Object](c, kube.Pods)
	fill(t, pods, 499, object(t, `{"spec":{"nodeName":"other","containers":[{"name":"a","image":"a"}]}}`))
	must(pods.Create(t.Context(), object(t, `{"metadata":{"name":"mine"},"spec":{"nodeName":"here","containers":[{"name":"a","image":"a"}]}}`)))(t)
	before := fetchedPods(t, c)
	w := startWatch(t, pods.AllNamespaces().WithField("spec.nodeName", "here"), kube.WatchOptions{ServerTimeout: time.Second, Relist: 2500 * time.Millisecond})
	w.expect("ADDED mine")
	for n := range 8 {
		w.connected(n + 1)
		must(pods.Patch(t.Context(), "mine", merge(`{"metadata":{"labels":{"n":"`+strconv.Itoa(n)+`"}}}`)))(t)
		w.expect("MODIFIED mine")
	}
	fetched, totals, streams := fetchedPods(t, c)-before, w.totals(), w.count(kube.WatchConnected)
	t.Logf("%d streams and %d checks made the server fetch %d pods", streams, totals.Relists, fetched)
	inRange(t, "checks", totals.Relists, 1, streams)
	inRange(t, "pods fetched", fetched, 1, streams+2)
	equal(t, totals, watchTotals{Relists: totals.Relists})
}

func TestThrottledCheckLetsTheStreamGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		w := startWatch(t, configMaps(faulty(t, func(req *http.Request) (*http.Response, error) {
			switch late := time.Since(start) > 0; {
			case isWatch(req) && late:
				return hanging(req.Context(), eventLine("ADDED", "a", "2"))
			case isWatch(req):
				return hanging(req.Context(), "")
			case req.URL.Query().Has("continue"):
				return answer(429, "slow down")
			case late:
				return answer(200, pageJSON("1", "next"))
			}
			return answer(200, pageJSON("1", ""))
		})), kube.WatchOptions{Relist: time.Minute, MaxRetries: 5})
		w.expect("ADDED a")
		inRange(t, "the time to the event", time.Since(start), 54*time.Second, 61*time.Second)
	})
}
