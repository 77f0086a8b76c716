package kube_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestUpdateKeepsWhatTheTypeLacks(t *testing.T) {
	t.Parallel()
	type container struct {
		Name  string `json:"name"`
		Image string `json:"image"`
	}
	type deployment struct {
		Spec struct {
			Paused   bool `json:"paused"`
			Template struct {
				Spec struct {
					Containers []container `json:"containers"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
		Status struct {
			Replicas int `json:"replicas"`
		} `json:"status"`
	}
	config, ctx := kubetest.Config(t), t.Context()
	sent := spy(config)
	whole := kube.For[kube.Object](kubetest.Connect(t, config), kube.Deployments)
	r, before := kube.As[deployment](whole), must(whole.Create(ctx, object(t, deploymentJSON)))(t)

	must(r.Update(ctx, "web", func(*deployment) error { return nil }))(t)
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return io.EOF })), io.EOF)
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return nil }, kube.IfUID("other"))), kube.ErrConflict)
	fails(t, errOf(r.Update(ctx, "missing", func(*deployment) error { return nil })), kube.ErrNotFound)
	equal(t, sent.count(isPatch), 0)
	if !must(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return nil }, kube.DryRun()))(t).Spec.Paused {
		t.Error("a dry run returns the object with spec.paused false, want true")
	}
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Template.Spec.Containers = nil; return nil })), kube.ErrInvalid)

	must(r.Update(ctx, "web", func(d *deployment) error {
		containers := d.Spec.Template.Spec.Containers
		containers[0].Image = "web:2"
		slices.Reverse(containers)
		return nil
	}))(t)
	list, _ := before.Get("spec", "template", "spec", "containers")
	list.([]any)[0].(map[string]any)["image"] = "web:2"
	slices.Reverse(list.([]any))
	equal(t, field(t, must(whole.Get(ctx, "web"))(t), "spec"), field(t, before, "spec"))

	must(r.Subresource("status").Update(ctx, "web", func(d *deployment) error { d.Status.Replicas = 3; return nil }))(t)
	equal(t, field(t, must(whole.Get(ctx, "web"))(t), "status"), `{"replicas":3}`)
}

func TestUpdateEdits(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	whole := kube.For[kube.Object](c, widgets(t, c))
	for method, option := range map[string]kube.Option{"patch": {}, "put": kube.ByPut()} {
		for i, tc := range mergeCases() {
			name := method + strconv.Itoa(i)
			t.Run(name, func(t *testing.T) {
				must(whole.WithName(name).Create(t.Context(), object(t, `{"spec":{`+tc.stored+`}}`)))(t)
				_, err := kube.As[widget](whole).Update(t.Context(), name, func(w *widget) error { tc.edit(&w.Spec); return nil }, option)
				tc.verify(t, must(whole.Get(t.Context(), name))(t), err)
			})
		}
	}
}

// editsAgree returns how many of the random edits Update refused.
func editsAgree[E any](t *testing.T, r kube.Resource[specOf[fullPart]], cases int, open func(*E) (*int, *[]E), opts ...kube.Option) (refused int) {
	for i := range cases {
		name, want := fmt.Sprintf("w%d", i), randomFullPart(seeded(i), 2)
		must(r.WithName(name).Create(t.Context(), specOf[fullPart]{want}))(t)
		_, err := kube.As[specOf[E]](r).Update(t.Context(), name, func(w *specOf[E]) error {
			scramble(seeded(-i), &w.Spec, open)
			return nil
		}, opts...)
		if errors.Is(err, kube.ErrLossy) {
			refused++
		} else {
			check(t, err)
			scramble(seeded(-i), &want, openFull)
		}
		got := must(r.Get(t.Context(), name))(t).Spec
		if diff := cmp.Diff(string(must(json.Marshal(want))(t)), string(must(json.Marshal(got))(t))); diff != "" {
			t.Errorf("case %d, refused: %v; -want +got:\n%s", i, err, diff)
		}
		check(t, r.Delete(t.Context(), name))
	}
	return refused
}

func TestUpdateProperty(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]kube.Option{"patch": {}, "put": kube.ByPut()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const cases, mostWithNames, mostWithout = 200, 4, 75
			c := kubetest.Client(t)
			r := kube.For[specOf[fullPart]](c, widgets(t, c))
			// Strict must find nothing wrong with any of these edits.
			withNames := editsAgree(t, r, cases, openNamed, option, kube.Strict())
			without := editsAgree(t, r, cases, openNameless, option)
			t.Logf("of %d edits, %d were refused with names declared, and %d without", cases, withNames, without)
			if withNames > mostWithNames || without > mostWithout {
				t.Errorf("got %d and %d refusals, want at most %d and %d", withNames, without, mostWithNames, mostWithout)
			}
		})
	}
}

// putKey returns a change that appends to one key of a ConfigMap.
func putKey(key string) func(*configMap) error {
	return func(m *configMap) error {
		if m.Data == nil {
			m.Data = map[string]string{}
		}
		m.Data[key] += "v"
		return nil
	}
}

func TestSixteenWritersLoseNothing(t *testing.T) {
	t.Parallel()
	maps := configMaps(kubetest.Client(t))
	must(maps.Create(t.Context(), newMap("existing")))(t)
	for name, opts := range map[string][]kube.Option{
		"existing": nil, "missing": {kube.OrCreate()}, "missing-by-put": {kube.OrCreate(), kube.ByPut()},
	} {
		want := map[string]string{}
		var writers sync.WaitGroup
		for writer := range 16 {
			keys := []string{fmt.Sprint("a", writer), fmt.Sprint("b", writer), fmt.Sprint("c", writer)}
			for _, key := range keys {
				want[key] = "v"
			}
			writers.Go(func() {
				for _, key := range keys {
					if _, err := maps.Update(t.Context(), name, putKey(key), opts...); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				}
			})
		}
		writers.Wait()
		equal(t, must(maps.Get(t.Context(), name))(t).Data, want)
	}
}

func TestUpdateRaces(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	rival := configMaps(kubetest.Connect(t, config))
	must(rival.Create(ctx, newMap("a", "k", "v")))(t)
	calls := 0
	got := must(rival.Update(ctx, "a", func(m *configMap) error {
		if calls++; calls == 1 { // the patch will not even fit
			must(rival.Patch(ctx, "a", merge(`{"data":null}`)))(t)
		}
		m.Data = map[string]string{"was": m.Data["k"]}
		return nil
	}))(t)
	equal(t, got.Data, map[string]string{"was": ""})

	config.Timeouts.Update = 300 * time.Millisecond
	_, err := configMaps(kubetest.Connect(t, config)).Update(ctx, "a", func(m *configMap) error {
		calls++
		must(rival.Patch(ctx, "a", merge(`{"data":{"n":"`+strconv.Itoa(calls)+`"}}`)))(t)
		m.Data["mine"] = "v"
		return nil
	})
	fails(t, err, context.DeadlineExceeded, "Timeouts.Update")
	lacks(t, fmt.Sprint(must(rival.Get(ctx, "a"))(t).Data), "mine")
}

func TestUpdateOrCreate(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	maps := configMaps(c)

	got := must(maps.Update(ctx, "new", func(m *configMap) error { equal(t, *m, configMap{}); return nil }, kube.OrCreate()))(t)
	equal(t, must(maps.Get(ctx, "new"))(t), got)
	whole := must(kube.As[kube.Object](maps).Update(ctx, "whole", func(o *kube.Object) error { return o.Set("v", "data", "k") }, kube.OrCreate()))(t)
	equal(t, field(t, whole, "data"), `{"k":"v"}`)

	// A rival creates the object between the read and the write, and later deletes it there.
	for _, tc := range []struct {
		rival func() error
		want  map[string]string
	}{
		{func() error { return errOf(maps.Create(ctx, newMap("raced", "theirs", "v"))) }, map[string]string{"theirs": "v", "mine": "v"}},
		{func() error { return maps.Delete(ctx, "raced") }, map[string]string{"mine": "v"}},
	} {
		once := sync.OnceValue(tc.rival)
		got := must(maps.Update(ctx, "raced", func(m *configMap) error { return errors.Join(once(), putKey("mine")(m)) }, kube.OrCreate()))(t)
		equal(t, got.Data, tc.want)
	}

	equal(t, must(maps.Update(ctx, "a", putKey("k"), kube.OrCreate(), kube.DryRun()))(t).Data, map[string]string{"k": "v"})
	fails(t, errOf(maps.Update(ctx, "a", func(*configMap) error { return io.EOF }, kube.OrCreate())), io.EOF)
	fails(t, errOf(maps.Update(ctx, "a", putKey("not a key"), kube.OrCreate())), kube.ErrInvalid)
	fails(t, errOf(maps.Update(ctx, "a", putKey("k"), kube.OrCreate(), kube.IfUID("u"))), nil, "OrCreate", "IfUID")
	fails(t, errOf(maps.Subresource("status").Update(ctx, "a", putKey("k"), kube.OrCreate())), nil, "OrCreate", "subresource")
	fails(t, errOf(maps.InNamespace("absent").Update(ctx, "a", putKey("k"), kube.OrCreate())), kube.ErrNotFound, "absent")
	unserved := kube.For[configMap](c, kube.Kind{Group: "absent.example.com", Version: "v1", Name: "A", Plural: "as"})
	fails(t, errOf(unserved.Update(ctx, "a", func(*configMap) error { return io.EOF }, kube.OrCreate())), kube.ErrNotServed)
	equal(t, names(must(maps.List(ctx))(t)), []string{"new", "raced", "whole"})
}

func TestUpdateNeedsAClient(t *testing.T) {
	ctx := t.Context()
	for _, r := range []kube.Resource[configMap]{{}, configMaps(&kube.Client{}), kube.For[configMap](&kube.Client{}, kube.Nodes)} {
		fails(t, errOf(r.Update(ctx, "a", putKey("k"), kube.OrCreate())), nil, "kube: ")
		fails(t, r.AddFinalizer(ctx, "a", "a.io/one"), nil, "kube: ")
		fails(t, r.RemoveFinalizer(ctx, "a", "a.io/one"), nil, "kube: ")
	}
}

// alwaysConflicts answers a read with an object, and a write with a conflict.
func alwaysConflicts(req *http.Request) (*http.Response, error) {
	if isPatch(req) {
		return answer(http.StatusConflict, `{"reason":"Conflict"}`)
	}
	return answer(http.StatusOK, `{"metadata":{"name":"a","resourceVersion":"1"}}`)
}

func TestUpdateTimeoutLeavesOutTheCallersFunction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, calls := time.Now(), 0
		_, err := configMaps(faulty(t, alwaysConflicts)).Update(t.Context(), "a", func(m *configMap) error {
			calls++
			pass(time.Hour)
			return putKey("k")(m)
		})
		fails(t, err, kube.ErrTimeout, "Timeouts.Update")
		fails(t, err, kube.ErrConflict)
		equal(t, time.Since(start)-time.Duration(calls)*time.Hour, 2*time.Minute)
	})
}

func TestUpdateTimeoutBlamesAWebhookOnlyForAWrite(t *testing.T) {
	for method, want := range map[string]string{http.MethodGet: "overloaded", http.MethodPatch: "admission webhook"} {
		synctest.Test(t, func(t *testing.T) {
			c := faulty(t, func(req *http.Request) (*http.Response, error) {
				if req.Method != method {
					return alwaysConflicts(req)
				}
				<-req.Context().Done()
				return nil, req.Context().Err()
			}, func(c *kube.Config) { c.Timeouts.Update = time.Second })
			fails(t, errOf(configMaps(c).Update(t.Context(), "a", putKey("k"))), kube.ErrTimeout, "Timeouts.Update", want)
		})
	}
}

func TestCloseEndsUpdatesWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := faulty(t, alwaysConflicts), time.Now()
		time.AfterFunc(time.Minute, c.Close)
		fails(t, errOf(configMaps(c).Update(t.Context(), "a", putKey("k"))), kube.ErrConflict, "closed")
		equal(t, time.Since(start), time.Minute)
	})
}

func TestUpdateExample(t *testing.T) {
	p, c, dir := testkit.Plane(t), kubetest.Client(t), t.TempDir()
	t.Setenv("KUBECONFIG", writeFile(t, filepath.Join(dir, "config"), p.KubeconfigFor(p.URL, p.AdminToken, c.Namespace())))
	ExampleOrCreate()
	state := must(kube.For[kube.Object](c, kube.Secrets).Get(t.Context(), "state"))(t)
	equal(t, field(t, state, "data"), `{"replica-1":"cmVhZHk="}`)
}
