package kube_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestWatch(t *testing.T) {
	t.Parallel()
	config, logs, ctx := kubetest.Config(t), &logbook{}, t.Context()
	config.Logger = logs.logger()
	sent := spy(config)
	maps := configMaps(kubetest.Connect(t, config))
	a := must(maps.Create(ctx, newMap("a", "k", "1")))(t)
	w := startWatch(t, maps, kube.WatchOptions{SendSynced: true})
	equal(t, w.expect("ADDED a"), kube.WatchEvent[configMap]{Type: kube.Added, Key: kube.Key{Namespace: config.Namespace, Name: "a"}, UID: a.Metadata.UID, Object: a})
	w.expect("SYNCED")
	huge := strings.Repeat("<", 1<<20-10) // a line of over 6 MB
	must(maps.Create(ctx, newMap("b", "k", huge)))(t)
	if got := w.expect("ADDED b").Object.Data["k"]; got != huge {
		t.Errorf("a value of %d bytes came as another, of %d", len(huge), len(got))
	}
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"2"}}`)))(t)
	check(t, maps.Delete(ctx, "a"))
	equal(t, w.expect("MODIFIED a", "DELETED a").Object.Data["k"], "2")

	contains(t, logs.String(), "watch="+w.reports.all()[0].ID)
	equal(t, sent.count(func(req *http.Request) bool {
		query := req.URL.Query()
		seconds, _ := strconv.Atoi(query.Get("timeoutSeconds"))
		return isWatch(req) && query.Get("resourceVersion") != "" && query.Get("allowWatchBookmarks") == "true" && seconds >= 540 && seconds <= 600
	}), 1)
}

func TestWatchEnds(t *testing.T) {
	t.Parallel()
	direct, through, relay := relayed(t, testkit.Plane(t), false)
	fill(t, kube.For[kube.Object](direct, kube.ConfigMaps), 3, kube.Object{})
	for _, leave := range []string{"break", "cancel"} {
		ctx, cancel := context.WithCancelCause(t.Context())
		var got []error
		for event, err := range configMaps(through).Watch(ctx, &kube.WatchOptions{OnReport: func(kube.WatchReport) {
			must(configMaps(direct).Create(ctx, newMap(leave)))(t)
		}}) {
			if event.Key.Name == leave && leave == "break" {
				break
			} else if event.Key.Name == leave {
				cancel(io.ErrClosedPipe)
			} else if err != nil {
				got = append(got, err)
			}
		}
		cancel(nil)
		equal(t, fmt.Sprint(got), map[string]string{"break": "[]", "cancel": "[" + io.ErrClosedPipe.Error() + "]"}[leave])
		eventually(t, "no connection", func() bool { _, open := relay.Connections(); return open == 0 })
	}
}

func TestWatchFailsEarly(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	c := kubetest.Connect(t, config)
	config.Token = testkit.Account(t, c, "lister")
	kubetest.Grant(t, c, "lister", c.Namespace(), kubetest.Allow(kube.ConfigMaps, "list"))
	lister := kubetest.Connect(t, config)
	for _, tc := range []struct {
		r    kube.Resource[configMap]
		want error
	}{
		{kube.For[configMap](lister, kube.Secrets), kube.ErrForbidden},
		{configMaps(lister), kube.ErrForbidden},
		{configMaps(lister).InNamespace(c.Namespace(), "default"), kube.ErrForbidden},
		{kube.For[configMap](c, kube.Kind{Group: "nothing.example.com", Version: "v1", Plural: "things"}), kube.ErrNotServed},
		{configMaps(c).WithField("no.such", "field"), kube.ErrInvalid},
	} {
		w := startWatch(t, tc.r, kube.WatchOptions{})
		fails(t, w.end(), tc.want)
		equal(t, w.count(kube.WatchGaveUp), 1)
	}
}

func TestWatchResumes(t *testing.T) {
	t.Parallel()
	bothProtocols(t, func(t *testing.T, http2 bool) {
		direct, through, relay := relayed(t, testkit.Plane(t), http2)
		maps, ctx := configMaps(direct), t.Context()
		w := startWatch(t, configMaps(through), kube.WatchOptions{IdleTimeout: 300 * time.Millisecond})
		w.connected(3)
		equal(t, len(w.problems.all()), 0) // a quiet kind is no failure
		for i, fault := range []func(change func()){
			func(change func()) { relay.Tear(); change() },
			func(change func()) { relay.Cut(); change() },
			func(change func()) { during(relay, change) },
		} {
			name := strconv.Itoa(i)
			fault(func() {
				must(maps.Create(ctx, newMap(name)))(t)
				must(maps.Patch(ctx, name, merge(`{"data":{"k":"v"}}`)))(t)
				check(t, maps.Delete(ctx, name))
			})
			w.expect("ADDED "+name, "MODIFIED "+name, "DELETED "+name)
		}
	})
}

func TestWatchRelistsAfterCompaction(t *testing.T) {
	t.Parallel()
	p, ctx := testkit.OwnPlane(t), t.Context()
	direct, through, relay := relayed(t, p, true)
	events, template := kube.For[kube.Object](direct, kube.CoreEvents), eventIn(direct.Namespace())
	template["message"] = "old"
	fill(t, events, 504, template)
	w := startWatch(t, kube.For[kube.Object](through, kube.CoreEvents), kube.WatchOptions{})
	for i := range 504 {
		w.expect(fmt.Sprintf("ADDED n%04d", i))
	}
	w.connected(1)
	relay.Intercept(refuse(1<<30, 429, func(*http.Request) bool { return true }))
	relay.Cut()
	check(t, events.Delete(ctx, "n0000"))
	check(t, events.Delete(ctx, "n0001"))
	must(events.WithName("n0001").Create(ctx, template))(t)
	must(events.Patch(ctx, "n0002", merge(`{"message":"new"}`)))(t)
	must(events.WithName("z").Create(ctx, template))(t)
	check(t, p.Compact(ctx))
	// The relist fails twice on its second page, which must delete nothing.
	relay.Intercept(refuse(2, 500, func(req *http.Request) bool { return req.URL.Query().Has("continue") }))
	equal(t, w.expect("DELETED n0000").Object.GetString("message"), "old")
	if old, fresh := w.expect("DELETED n0001"), w.expect("ADDED n0001"); old.UID == fresh.UID {
		t.Error("the recreated object has the old UID")
	}
	w.expect("MODIFIED n0002", "ADDED z")
	check(t, events.Delete(ctx, "z"))
	w.expect("DELETED z")
	equal(t, w.count(kube.WatchRelisted), 1)
	equal(t, w.missed(), 4)
	fails(t, startWatch(t, events, kube.WatchOptions{ResourceVersion: "2"}).end(), kube.ErrExpired)
}

func TestWatchFromAVersion(t *testing.T) {
	t.Parallel()
	maps, ctx := configMaps(kubetest.Client(t)), t.Context()
	must(maps.Create(ctx, newMap("a")))(t)
	version := must(maps.Create(ctx, newMap("b")))(t).Metadata.ResourceVersion
	must(maps.Patch(ctx, "a", merge(`{"data":{"k":"v"}}`)))(t)
	check(t, maps.Delete(ctx, "b"))
	must(maps.Create(ctx, newMap("c")))(t)
	startWatch(t, maps, kube.WatchOptions{ResourceVersion: version}).expect("MODIFIED a", "DELETED b", "ADDED c")
	fails(t, startWatch(t, maps, kube.WatchOptions{ResourceVersion: "abc"}).end(), kube.ErrInvalid)
	fails(t, startWatch(t, maps, kube.WatchOptions{ResourceVersion: "999999999"}).end(), nil, "Too large resource version")
}

func TestWatchOutlivesItsKind(t *testing.T) {
	t.Parallel()
	c := kubetest.Connect(t, testkit.Config(t, testkit.OwnPlane(t)))
	r := kube.For[sized](c, widgets(t, c))
	setSize(t, r, "a", "1")
	w := startWatch(t, r, kube.WatchOptions{ServerTimeout: time.Second})
	w.expect("ADDED a")
	w.connected(2)
	crds := kube.For[kube.Object](c, kube.CustomResourceDefinitions)
	check(t, crds.Delete(t.Context(), "widgets.example.com"))
	w.expect("DELETED a")
	check(t, crds.WaitGone(t.Context(), "widgets.example.com"))
	eventually(t, "a 404", func() bool {
		return w.problems.count(func(err error) bool { return errors.Is(err, kube.ErrNotServed) }) > 0
	})
	widgets(t, c)
	setSize(t, r, "b", "1")
	w.expect("ADDED b")
}
