package kube_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
)

// fill creates n objects, named in order, from a template.
func fill(t testing.TB, r kube.Resource[kube.Object], n int, template kube.Object) {
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			for i := w; i < n; i += 8 {
				if _, err := r.WithName(fmt.Sprintf("n%04d", i)).Create(t.Context(), template); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
}

func eventIn(namespace string) kube.Object {
	return kube.Object{"involvedObject": kube.Object{"namespace": namespace}}
}

// Events are the kind whose pages come from etcd, and so expire with a compaction.
func TestPages(t *testing.T) {
	p, ctx := testkit.OwnPlane(t), t.Context()
	c := testkit.Connect(t, testkit.Config(t, p))
	events := kube.For[configMap](c, kube.CoreEvents)
	fill(t, kube.As[kube.Object](events), 1001, eventIn(c.Namespace()))
	all := names(must(events.List(ctx)))
	equal(t, []string{all[0], all[500], all[len(all)-1]}, []string{"n0000", "n0500", "n1000"})

	first := must(events.ListPage(ctx, &kube.PageOptions{Limit: 2}))
	check(t, events.Delete(ctx, "n0002"))
	second := must(events.ListPage(ctx, &kube.PageOptions{Limit: 2, Continue: first.Continue}))
	equal(t, names(second.Items), []string{"n0002", "n0003"})
	equal(t, second.ResourceVersion, first.ResourceVersion)
	equal(t, names(must(events.ListPage(ctx, &kube.PageOptions{Limit: 3, ResourceVersion: first.ResourceVersion})).Items), all[:3])
	fails(t, errOf(events.ListPage(ctx, &kube.PageOptions{Continue: first.Continue, ResourceVersion: "1"})), nil, "exclude")
	must(kube.As[kube.Object](events).WithName("n0002").Create(ctx, eventIn(c.Namespace())))

	interrupted := func(ctx context.Context, interrupt func()) (n int, last error) {
		for _, last = range events.All(ctx) {
			if n++; n == 1 {
				interrupt()
			}
		}
		return n, last
	}
	n, err := interrupted(ctx, func() { check(t, p.Compact(ctx)) })
	equal(t, n, 501)
	fails(t, err, kube.ErrExpired)
	cancelled, cancel := context.WithCancelCause(ctx)
	n, err = interrupted(cancelled, func() { cancel(io.ErrClosedPipe) })
	equal(t, n, 2)
	fails(t, err, io.ErrClosedPipe)
}

func TestMetadataOnlyIsChosen(t *testing.T) {
	config, ctx := testkit.Config(t, testkit.Plane(t)), t.Context()
	sent := spy(config)
	c := testkit.Connect(t, config)
	type header struct {
		Kind, APIVersion string
		Metadata         struct{ Name string }
	}
	for _, kind := range []kube.Kind{kube.Deployments, widgets(t, c)} {
		r, before := kube.For[header](c, kind), len(sent.all())
		equal(t, must(r.List(ctx)), []header{})
		w := startWatch(t, r, kube.WatchOptions{})
		w.connected(1)
		for _, req := range sent.all()[before:] {
			contains(t, req.Header.Get("Accept"), "as=PartialObjectMetadata")
		}
		must(kube.As[kube.Object](r).Create(ctx, object(deploymentJSON)))
		want := header{kind.Name, kind.APIVersion(), struct{ Name string }{"web"}}
		equal(t, w.expect("ADDED web").Object, want)
		equal(t, must(r.List(ctx)), []header{want})
	}
}

func TestListBodies(t *testing.T) {
	const a, b = `{"metadata":{"name":"a"}}`, `{"metadata":{"name":"b"}}`
	list := func(body string) ([]configMap, error) {
		return configMaps(faulty(t, func(*http.Request) (*http.Response, error) { return answer(200, body) })).List(t.Context())
	}
	for body, want := range map[string][]string{
		" [" + a + ",\n" + b + "]\n":                                  {"a", "b"},
		`{"items":[` + a + `],"kind":"X","metadata":{"continue":""}}`: {"a"},
		`{"items":null}`:           nil,
		`{"kind":"ConfigMapList"}`: nil,
		`[]`:                       nil,
	} {
		equal(t, names(must(list(body))), want)
	}
	for body, want := range map[string]string{
		`{}`: "not a list", `{"kind":"Status"}`: "not a list", `<html>`: "malformed", `null`: "malformed", `[null]`: "malformed",
		`{"items":{}}`: "malformed", `[` + a + `,]`: "malformed", `[] []`: "malformed", `[{"skipped":[1,}]}]`: "malformed",
		`[{"skipped":"\x"}]`: "malformed", `{"items":[],"metadata":{"continue":1}}`: "malformed",
		`{"items":[],"metadata":{"continue":"loop"}}`: "again and again",
		`[{"metadata":{"name":"a"},"data":7}]`:        "ConfigMap a does not fit",
		`[{"x":` + strings.Repeat("[", 20_000):        "nested",
	} {
		got, err := list(body)
		fails(t, err, nil, want)
		equal(t, got, nil)
	}
	whole := `{"kind":"List","items":[` + a + `,{"x":[1.5e3,true,null,"\u00e9"]}],"metadata":{}}`
	for n := range len(whole) {
		fails(t, errOf(list(whole[:n])), io.ErrUnexpectedEOF)
	}
}

func TestSizeLimitHoldsAfterGunzip(t *testing.T) {
	ca := controlplane.NewAuthority()
	bomb := serveTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		z := must(gzip.NewWriterLevel(w, gzip.BestSpeed))
		_, err := io.WriteString(z, `{"items":[{"x":"`)
		for chunk := []byte(strings.Repeat("x", 1<<20)); err == nil; {
			_, err = z.Write(chunk)
			err = errors.Join(err, z.Flush())
		}
	})
	maps := configMaps(testkit.Connect(t, &kube.Config{Server: bomb.URL, CAData: ca.PEM, Timeouts: kube.Timeouts{Read: -1}}))
	fails(t, errOf(maps.List(t.Context())), nil, "64 MiB")
	fails(t, errOf(maps.Get(t.Context(), "a")), nil, "64 MiB")
}
