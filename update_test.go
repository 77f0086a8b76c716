package kube_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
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
	config, ctx := testkit.Config(t, testkit.Plane(t)), t.Context()
	sent := spy(config)
	whole := kube.For[kube.Object](testkit.Connect(t, config), kube.Deployments)
	r, before := kube.As[deployment](whole), must(whole.Create(ctx, object(t, deploymentJSON)))(t)

	must(r.Update(ctx, "web", func(*deployment) error { return nil }))(t)
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return io.EOF })), io.EOF)
	fails(t, errOf(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return nil }, kube.IfUID("other"))), kube.ErrConflict)
	fails(t, errOf(r.Update(ctx, "missing", func(*deployment) error { return nil })), kube.ErrNotFound)
	equal(t, sent.count(isPatch), 0)
	equal(t, must(r.Update(ctx, "web", func(d *deployment) error { d.Spec.Paused = true; return nil }, kube.DryRun()))(t).Spec.Paused, true)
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

type (
	part struct {
		Name  string `json:"name,omitempty"`
		Value int    `json:"value"`
		Parts []part `json:"parts,omitempty"`
	}
	mount struct {
		Name      string `json:"name"`
		MountPath string `json:"mountPath"`
	}
	widgetSpec struct {
		Size   int             `json:"size"`
		Count  int             `json:"count,omitempty"`
		Note   string          `json:"note,omitempty"`
		Ratio  float64         `json:"ratio"`
		Limit  *int            `json:"limit,omitempty"`
		Inner  *part           `json:"inner,omitempty"`
		Nested part            `json:"nested,omitzero"`
		Parts  []part          `json:"parts"`
		ByName map[string]part `json:"byName"`
		Mounts []mount         `json:"mounts"`
		Colour string
	}
	widget struct {
		Spec widgetSpec `json:"spec"`
	}
)

func TestUpdateEdits(t *testing.T) {
	t.Parallel()
	const (
		named   = `"parts":[{"name":"a","value":1,"x":1},{"name":"b","value":2,"x":2},{"name":"c","value":3,"x":3}]`
		unnamed = `"parts":[{"value":1,"x":1},{"value":2,"x":2},{"value":3,"x":3}]`
		alike   = `"parts":[{"value":1,"x":1},{"value":1,"x":2}]`
		mounts  = `"mounts":[{"name":"a","mountPath":"/1","x":1},{"name":"b","mountPath":"/2"}]`
		lossy   = "lossy"
	)
	c := testkit.Client(t)
	whole := kube.For[kube.Object](c, widgets(t, c))
	for i, tc := range []struct {
		stored string
		edit   func(*widgetSpec)
		want   string
	}{
		{`"big":9007199254740993,"ratio":9007199254740993`, func(s *widgetSpec) { s.Size = 1 }, `"big":9007199254740993,"ratio":9007199254740993,"size":1`},
		{`"size":1,"count":2,"note":"n"`, func(s *widgetSpec) { *s = widgetSpec{} }, `"size":0,"count":0`},
		{`"x":null,"y":[null,{}]`, func(s *widgetSpec) { s.Limit = new(int) }, `"x":null,"y":[null,{}],"limit":0`},
		{`"inner":null`, func(s *widgetSpec) { s.Inner = &part{Name: "a"} }, `"inner":{"name":"a"}`},
		{`"inner":{"name":"a","x":1},"y":1`, func(s *widgetSpec) { s.Inner = nil }, `"y":1`},
		{`"nested":{"name":"a","x":1}`, func(s *widgetSpec) { s.Nested.Name = "" }, `"nested":{"x":1}`},
		{`"colour":"red"`, func(s *widgetSpec) { s.Colour = "blue" }, `"colour":"blue"`},
		{`"byName":{"a/~":{"x":1},"b":{"x":2}}`, func(s *widgetSpec) { s.ByName = map[string]part{"a/~": {Value: 1}} }, `"byName":{"a/~":{"value":1,"x":1}}`},
		{named, func(s *widgetSpec) { s.Parts = []part{{"c", 9, nil}, {"a", 8, nil}} }, `"parts":[{"name":"c","value":9,"x":3},{"name":"a","value":8,"x":1}]`},
		{named, func(s *widgetSpec) { s.Parts = []part{{"new", 0, nil}, s.Parts[0], s.Parts[1]} }, `"parts":[{"name":"new"},{"name":"a","value":1,"x":1},{"name":"b","value":2,"x":2}]`},
		{named, func(s *widgetSpec) { s.Parts[1].Name = "renamed" }, lossy},
		{unnamed, func(s *widgetSpec) { s.Parts[1].Value = 3 }, `"parts":[{"value":1,"x":1},{"value":3,"x":2},{"value":3,"x":3}]`},
		{unnamed, func(s *widgetSpec) { s.Parts = []part{s.Parts[2], s.Parts[0]} }, `"parts":[{"value":3,"x":3},{"value":1,"x":1}]`},
		{unnamed, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[1].Value = 7, 8 }, lossy},
		{unnamed, func(s *widgetSpec) { s.Parts = []part{s.Parts[0], {Value: 9}} }, lossy},
		{alike, func(s *widgetSpec) { s.Parts = s.Parts[1:] }, lossy},
		{`"parts":[{"name":"a","value":0}]`, func(s *widgetSpec) { s.Parts[0].Name = "b" }, `"parts":[{"name":"b","value":0}]`},
		{`"parts":[{"name":"a","value":0},{"name":"b","value":5}]`, func(s *widgetSpec) { s.Parts = []part{{"y", 5, nil}, {"x", 0, nil}} },
			`"parts":[{"name":"y","value":5},{"name":"x","value":0}]`},
		{mounts, func(s *widgetSpec) { s.Mounts[0].Name, s.Mounts[1].Name = "b", "a" }, lossy},
		{mounts, func(s *widgetSpec) { s.Mounts = []mount{{"a", "/2"}} }, lossy},
		{mounts, func(s *widgetSpec) { s.Mounts = []mount{{"a", "/3"}} }, `"mounts":[{"name":"a","mountPath":"/3","x":1}]`},
		{alike, func(s *widgetSpec) { s.Parts = append(s.Parts, part{Value: 1}) }, `"parts":[{"value":1,"x":1},{"value":1,"x":2},{"value":1}]`},
		{`"parts":[{"value":1},{"value":2}]`, func(s *widgetSpec) { s.Parts = []part{{Value: 9}} }, `"parts":[{"value":9}]`},
	} {
		name := "w" + strconv.Itoa(i)
		must(whole.WithName(name).Create(t.Context(), object(t, `{"spec":{`+tc.stored+`}}`)))(t)
		_, err := kube.As[widget](whole).Update(t.Context(), name, func(w *widget) error { tc.edit(&w.Spec); return nil })
		if tc.want == lossy {
			list := strings.Split(tc.stored, `"`)[1]
			fails(t, err, kube.ErrLossy, "/spec/"+list)
			tc.want = tc.stored
		} else {
			check(t, err)
		}
		equal(t, field(t, must(whole.Get(t.Context(), name))(t), "spec"), field(t, object(t, `{`+tc.want+`}`)))
	}
}

// A truth is an element with all its fields. The property test makes one edit to
// it and to each view of it, and expects the same result from both.
type truth struct {
	Name   string  `json:"name,omitempty"`
	Value  int     `json:"value,omitempty"`
	Parts  []truth `json:"parts,omitempty"`
	Hidden int64   `json:"hidden,omitempty"`
}

type namelessPart struct {
	Value int            `json:"value,omitempty"`
	Parts []namelessPart `json:"parts,omitempty"`
}

type specOf[S any] struct {
	Spec S `json:"spec"`
}

func randomTruth(random *rand.Rand, depth int) truth {
	v := truth{Name: strconv.FormatUint(random.Uint64(), 36), Value: 1 + random.IntN(1<<30), Hidden: random.Int64() * random.Int64N(2)}
	for range min(depth, 1) * (1 + random.IntN(4)) {
		v.Parts = append(v.Parts, randomTruth(random, depth-1))
	}
	return v
}

// scramble makes up to three edits that depend on random alone, not on the type.
func scramble[E any](random *rand.Rand, root *E, open func(*E) (*int, *[]E)) {
	for range 1 + random.IntN(3) {
		value, parts := open(root)
		for len(*parts) > 0 && random.IntN(3) > 0 {
			value, parts = open(&(*parts)[random.IntN(len(*parts))])
		}
		switch at, kind := random.IntN(len(*parts)+1), random.IntN(4); {
		case kind == 0:
			random.Shuffle(len(*parts), func(i, j int) { (*parts)[i], (*parts)[j] = (*parts)[j], (*parts)[i] })
		case kind == 1 && at < len(*parts):
			*parts = slices.Delete(*parts, at, at+1)
		case kind == 2:
			*parts = slices.Insert(*parts, at, *new(E))
			value, _ = open(&(*parts)[at])
			fallthrough
		default:
			*value = 1 + random.IntN(1<<30)
		}
	}
}

// editsAgree returns how many of the random edits Update refused.
func editsAgree[E any](t *testing.T, r kube.Resource[specOf[truth]], cases int, open func(*E) (*int, *[]E)) (refused int) {
	for i := range cases {
		name, want := fmt.Sprintf("w%d", i), randomTruth(seeded(i), 2)
		must(r.WithName(name).Create(t.Context(), specOf[truth]{want}))(t)
		_, err := kube.As[specOf[E]](r).Update(t.Context(), name, func(w *specOf[E]) error {
			scramble(seeded(-i), &w.Spec, open)
			return nil
		})
		if errors.Is(err, kube.ErrLossy) {
			refused++
		} else {
			check(t, err)
			scramble(seeded(-i), &want, func(v *truth) (*int, *[]truth) { return &v.Value, &v.Parts })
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
	const cases = 200
	c := testkit.Client(t)
	r := kube.For[specOf[truth]](c, widgets(t, c))
	withNames := editsAgree(t, r, cases, func(p *part) (*int, *[]part) { return &p.Value, &p.Parts })
	without := editsAgree(t, r, cases, func(p *namelessPart) (*int, *[]namelessPart) { return &p.Value, &p.Parts })
	t.Logf("of %d edits, %d were refused with names declared, and %d without", cases, withNames, without)
	if withNames > cases/10 || without > cases/2 {
		t.Error("too many edits were refused")
	}
}

func TestSixteenWritersLoseNothing(t *testing.T) {
	t.Parallel()
	maps, want := configMaps(testkit.Client(t)), map[string]string{}
	must(maps.Create(t.Context(), newMap("a")))(t)
	var writers sync.WaitGroup
	for writer := range 16 {
		keys := []string{fmt.Sprint("a", writer), fmt.Sprint("b", writer), fmt.Sprint("c", writer)}
		for _, key := range keys {
			want[key] = "v"
		}
		writers.Go(func() {
			for _, key := range keys {
				must(maps.Update(t.Context(), "a", func(m *configMap) error {
					if m.Data == nil {
						m.Data = map[string]string{}
					}
					m.Data[key] += "v"
					return nil
				}))(t)
			}
		})
	}
	writers.Wait()
	equal(t, must(maps.Get(t.Context(), "a"))(t).Data, want)
}

func TestUpdateRaces(t *testing.T) {
	t.Parallel()
	config, ctx := testkit.Config(t, testkit.Plane(t)), t.Context()
	rival := configMaps(testkit.Connect(t, config))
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
	_, err := configMaps(testkit.Connect(t, config)).Update(ctx, "a", func(m *configMap) error {
		calls++
		must(rival.Patch(ctx, "a", merge(`{"data":{"n":"`+strconv.Itoa(calls)+`"}}`)))(t)
		m.Data["mine"] = "v"
		return nil
	})
	fails(t, err, context.DeadlineExceeded, "Timeouts.Update")
	lacks(t, fmt.Sprint(must(rival.Get(ctx, "a"))(t).Data), "mine")
}
