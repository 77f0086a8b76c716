package kube_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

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

// A mergeCase has the members of a spec before and after an edit.
type mergeCase struct {
	stored string
	edit   func(*widgetSpec)
	want   string // or wantLossy
}

const wantLossy = "lossy"

func mergeCases() []mergeCase {
	const (
		named   = `"parts":[{"name":"a","value":1,"x":1},{"name":"b","value":2,"x":2},{"name":"c","value":3,"x":3}]`
		unnamed = `"parts":[{"value":1,"x":1},{"value":2,"x":2},{"value":3,"x":3}]`
		alike   = `"parts":[{"value":1,"x":1},{"value":1,"x":2}]`
		mounts  = `"mounts":[{"name":"a","mountPath":"/1","x":1},{"name":"b","mountPath":"/2"}]`
	)
	return []mergeCase{
		{`"big":9007199254740993,"ratio":9007199254740993`, func(s *widgetSpec) { s.Size = 1 }, `"big":9007199254740993,"ratio":9007199254740993,"size":1`},
		{`"size":1,"count":2,"note":"n"`, func(s *widgetSpec) { *s = widgetSpec{} }, `"size":0,"count":0`},
		{`"x":null,"y":[null,{}]`, func(s *widgetSpec) { s.Limit = new(int) }, `"x":null,"y":[null,{}],"limit":0`},
		{`"inner":null`, func(s *widgetSpec) { s.Inner = &part{Name: "a"} }, `"inner":{"name":"a","value":0}`},
		{`"inner":{"name":"a","x":1},"y":1`, func(s *widgetSpec) { s.Inner = nil }, `"y":1`},
		{`"nested":{"name":"a","x":1}`, func(s *widgetSpec) { s.Nested.Name = "" }, `"nested":{"x":1}`},
		{`"colour":"red"`, func(s *widgetSpec) { s.Colour = "blue" }, `"colour":"blue"`},
		{`"byName":{"a/~":{"x":1},"b":{"x":2}}`, func(s *widgetSpec) { s.ByName = map[string]part{"a/~": {Value: 1}} }, `"byName":{"a/~":{"value":1,"x":1}}`},
		{named, func(s *widgetSpec) { s.Parts = []part{{"c", 9, nil}, {"a", 8, nil}} }, `"parts":[{"name":"c","value":9,"x":3},{"name":"a","value":8,"x":1}]`},
		{named, func(s *widgetSpec) { s.Parts = []part{{"new", 0, nil}, s.Parts[0], s.Parts[1]} }, wantLossy},
		{named, func(s *widgetSpec) { s.Parts = append([]part{{"new", 0, nil}}, s.Parts...) },
			`"parts":[{"name":"new","value":0},{"name":"a","value":1,"x":1},{"name":"b","value":2,"x":2},{"name":"c","value":3,"x":3}]`},
		{named, func(s *widgetSpec) { s.Parts[1].Name = "renamed" }, wantLossy},
		{unnamed, func(s *widgetSpec) { s.Parts[1].Value = 3 }, `"parts":[{"value":1,"x":1},{"value":3,"x":2},{"value":3,"x":3}]`},
		{unnamed, func(s *widgetSpec) { s.Parts = []part{s.Parts[2], s.Parts[0]} }, wantLossy},
		{unnamed, func(s *widgetSpec) { s.Parts = s.Parts[1:] }, `"parts":[{"value":2,"x":2},{"value":3,"x":3}]`},
		{alike, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[1].Value = 7, 7 }, `"parts":[{"value":7,"x":1},{"value":7,"x":2}]`},
		{alike, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[1].Value = 7, 8 }, wantLossy},
		{`"parts":[{"value":1,"x":1},{"value":1,"x":2},{"value":1,"x":3}]`, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[2].Value = 7, 7 },
			`"parts":[{"value":7,"x":1},{"value":1,"x":2},{"value":7,"x":3}]`},
		{unnamed, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[1].Value = 7, 8 }, wantLossy},
		{unnamed, func(s *widgetSpec) { s.Parts = []part{s.Parts[0], {Value: 9}} }, wantLossy},
		{alike, func(s *widgetSpec) { s.Parts = s.Parts[1:] }, wantLossy},
		{`"parts":[{"name":"a","value":0}]`, func(s *widgetSpec) { s.Parts[0].Name = "b" }, `"parts":[{"name":"b","value":0}]`},
		{`"parts":[{"name":"a","value":0},{"name":"b","value":5}]`, func(s *widgetSpec) { s.Parts = []part{{"y", 5, nil}, {"x", 0, nil}} },
			`"parts":[{"name":"y","value":5},{"name":"x","value":0}]`},
		{mounts, func(s *widgetSpec) { s.Mounts[0].Name, s.Mounts[1].Name = "b", "a" }, wantLossy},
		{mounts, func(s *widgetSpec) { s.Mounts = []mount{{"a", "/2"}} }, wantLossy},
		{mounts, func(s *widgetSpec) { s.Mounts = []mount{{"a", "/3"}} }, `"mounts":[{"name":"a","mountPath":"/3","x":1}]`},
		{alike, func(s *widgetSpec) { s.Parts = append(s.Parts, part{Value: 1}) }, `"parts":[{"value":1,"x":1},{"value":1,"x":2},{"value":1}]`},
		{`"parts":[{"value":1},{"value":2}]`, func(s *widgetSpec) { s.Parts = []part{{Value: 9}} }, `"parts":[{"value":9}]`},
		{`"x":1`, func(s *widgetSpec) { s.ByName = map[string]part{"a": {}} }, `"x":1,"byName":{"a":{"value":0}}`},
		{named, func(s *widgetSpec) { s.Parts = []part{{"z", 3, nil}, s.Parts[0]} }, wantLossy}, // renamed and moved, with the same content
		{named, func(s *widgetSpec) { s.Parts = []part{{Value: 9}, s.Parts[0]} }, wantLossy},    // it may have lost its name
		// Swapping the declared fields looks like a move without a key, and is an edit with one.
		{unnamed, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[1].Value = 2, 1 }, wantLossy},
		{named, func(s *widgetSpec) { s.Parts[0].Value, s.Parts[1].Value = 2, 1 },
			`"parts":[{"name":"a","value":2,"x":1},{"name":"b","value":1,"x":2},{"name":"c","value":3,"x":3}]`},
	}
}

// verify checks the outcome of the case's edit: the error, and the object that is left.
func (tc mergeCase) verify(t *testing.T, got kube.Object, err error) {
	t.Helper()
	if tc.want == wantLossy {
		list := strings.Split(tc.stored, `"`)[1]
		fails(t, err, kube.ErrLossy, "/spec/"+list)
		tc.want = tc.stored
	} else {
		check(t, err)
	}
	equal(t, field(t, got, "spec"), field(t, object(t, `{`+tc.want+`}`)))
}

func (tc mergeCase) run(t *testing.T) {
	t.Helper()
	stored := object(t, `{"spec":{`+tc.stored+`}}`)
	got, err := kube.Merged(stored, func(w *widget) { tc.edit(&w.Spec) })
	if err != nil {
		got = stored
	}
	tc.verify(t, got, err)
}

func TestMerge(t *testing.T) {
	for i, tc := range mergeCases() {
		t.Run(strconv.Itoa(i), func(t *testing.T) { tc.run(t) })
	}
}

func TestMergeWritesWhatItAddsAsMarshalDoes(t *testing.T) {
	for name, tc := range map[string]mergeCase{
		"new element":     {`"parts":[{"name":"a"}]`, func(s *widgetSpec) { s.Parts = append(s.Parts, part{Name: "b"}) }, `"parts":[{"name":"a"},{"name":"b","value":0}]`},
		"new list":        {`"x":1`, func(s *widgetSpec) { s.Parts = []part{{Parts: []part{{}}}} }, `"x":1,"parts":[{"value":0,"parts":[{"value":0}]}]`},
		"new map entry":   {`"byName":{"a":{}}`, func(s *widgetSpec) { s.ByName["b"] = part{} }, `"byName":{"a":{},"b":{"value":0}}`},
		"new pointer":     {`"inner":null`, func(s *widgetSpec) { s.Inner = &part{} }, `"inner":{"value":0}`},
		"new struct":      {`"x":1`, func(s *widgetSpec) { s.Nested.Name = "a" }, `"x":1,"nested":{"name":"a","value":0}`},
		"existing struct": {`"nested":{"x":1}`, func(s *widgetSpec) { s.Nested.Name = "a" }, `"nested":{"name":"a","x":1}`},
		"replaced element": {`"mounts":[{"name":""}]`, func(s *widgetSpec) { s.Mounts = []mount{{Name: "a"}, {Name: "b"}} },
			`"mounts":[{"name":"a","mountPath":""},{"name":"b","mountPath":""}]`},
		"renamed element": {`"parts":[{"name":"a","x":1}]`, func(s *widgetSpec) { s.Parts[0].Name = "b" }, wantLossy},
	} {
		t.Run(name, func(t *testing.T) { tc.run(t) })
	}
}

// A computed has a key in its JSON that is no field of the struct.
type computed struct {
	Size int `json:"size"`
}

func (c computed) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"size":%d,"extra":{"double":%d}}`, c.Size, 2*c.Size), nil
}

func TestMergeKeepsWhatAMarshalerDoesNotWrite(t *testing.T) {
	got := must(kube.Merged(object(t, `{"size":1,"extra":{"double":2,"x":1}}`), func(c *computed) { c.Size = 2 }))(t)
	equal(t, got, object(t, `{"size":2,"extra":{"double":4,"x":1}}`))
}

func TestMergeRefusesAFieldWithoutATag(t *testing.T) {
	_, err := kube.Merged(kube.Object{}, func(w *widget) { w.Spec.Colour = "red" })
	fails(t, err, nil, "/spec/Colour needs a json tag")
}

// A fullPart is an element with all its fields. A property test makes one edit to
// it and to each view of it, and expects the same result from both.
type fullPart struct {
	Name   string     `json:"name,omitempty"`
	Value  int        `json:"value,omitempty"`
	Parts  []fullPart `json:"parts,omitempty"`
	Hidden int64      `json:"hidden,omitempty"`
}

type namelessPart struct {
	Value int            `json:"value,omitempty"`
	Parts []namelessPart `json:"parts,omitempty"`
}

type specOf[S any] struct {
	Spec S `json:"spec"`
}

func randomFullPart(random *rand.Rand, depth int) fullPart {
	v := fullPart{Name: strconv.FormatUint(random.Uint64(), 36), Value: 1 + random.IntN(1<<30), Hidden: random.Int64() * random.Int64N(2)}
	for range min(depth, 1) * (1 + random.IntN(4)) {
		v.Parts = append(v.Parts, randomFullPart(random, depth-1))
	}
	return v
}

// scramble makes up to three edits that depend on random alone, not on the type. It
// reports whether it removed an element.
func scramble[E any](random *rand.Rand, root *E, open func(*E) (*int, *[]E)) (removed bool) {
	for range 1 + random.IntN(3) {
		value, parts := open(root)
		for len(*parts) > 0 && random.IntN(3) > 0 {
			value, parts = open(&(*parts)[random.IntN(len(*parts))])
		}
		switch at, kind := random.IntN(len(*parts)+1), random.IntN(4); {
		case kind == 0:
			random.Shuffle(len(*parts), func(i, j int) { (*parts)[i], (*parts)[j] = (*parts)[j], (*parts)[i] })
		case kind == 1 && at < len(*parts):
			*parts, removed = slices.Delete(*parts, at, at+1), true
		case kind == 2:
			*parts = slices.Insert(*parts, at, *new(E))
			value, _ = open(&(*parts)[at])
			fallthrough
		default:
			*value = 1 + random.IntN(1<<30)
		}
	}
	return removed
}

// forgetInherited clears the name and the hidden field of the elements that scramble
// added. As documented, one that takes the place of a removed element keeps that one's fields.
func forgetInherited(got *fullPart, want fullPart) {
	if want.Name == "" {
		got.Name, got.Hidden = "", 0
	}
	for i := range min(len(got.Parts), len(want.Parts)) {
		forgetInherited(&got.Parts[i], want.Parts[i])
	}
}

// These give scramble the fields of each type.
func openFull(p *fullPart) (*int, *[]fullPart) { return &p.Value, &p.Parts }

func openNamed(p *part) (*int, *[]part) { return &p.Value, &p.Parts }

func openNameless(p *namelessPart) (*int, *[]namelessPart) { return &p.Value, &p.Parts }

// FuzzMergeView checks that an edit of a view is either refused, or has the same result
// as that edit of the whole.
func FuzzMergeView(f *testing.F) {
	for i := range uint64(200) {
		f.Add(i, i+1000)
	}
	f.Fuzz(func(t *testing.T, objectSeed, editSeed uint64) {
		whole := specOf[fullPart]{randomFullPart(rand.New(rand.NewPCG(objectSeed, 0)), 2)}
		stored := object(t, string(must(json.Marshal(whole))(t)))
		// Two streams, since equal seeds would make new values that equal old ones.
		edits := func() *rand.Rand { return rand.New(rand.NewPCG(editSeed, 1)) }
		removed := scramble(edits(), &whole.Spec, openFull)
		verify := func(merged kube.Object, err error) {
			t.Helper()
			if errors.Is(err, kube.ErrLossy) {
				return
			}
			check(t, err)
			var got specOf[fullPart]
			check(t, json.Unmarshal([]byte(field(t, merged)), &got))
			if removed {
				forgetInherited(&got.Spec, whole.Spec)
			}
			equal(t, string(must(json.Marshal(got))(t)), string(must(json.Marshal(whole))(t)))
		}
		verify(kube.Merged(stored, func(w *specOf[part]) { scramble(edits(), &w.Spec, openNamed) }))
		verify(kube.Merged(stored, func(w *specOf[namelessPart]) { scramble(edits(), &w.Spec, openNameless) }))
	})
}

// FuzzMergeWhole checks, for any two objects, that an edit of an Object gives just what
// the caller made, that the patch does too, and that the stored object is not touched.
func FuzzMergeWhole(f *testing.F) {
	for _, tc := range mergeCases() {
		if tc.want != wantLossy {
			f.Add(`{`+tc.stored+`}`, `{`+tc.want+`}`)
		}
	}
	f.Add(`{"a":[[1],{"Name":0},null],"":{"~/":null}}`, `{"a":[{"name":[]},[null],2],"":{"~/":{}}}`)
	f.Fuzz(func(t *testing.T, from, to string) {
		var stored, want kube.Object
		if json.Unmarshal([]byte(from), &stored) != nil || json.Unmarshal([]byte(to), &want) != nil || stored == nil || want == nil {
			return
		}
		original := field(t, stored)
		merged := must(kube.Merged(stored, func(o *kube.Object) { *o = want }))(t)
		equal(t, field(t, merged), field(t, want))
		equal(t, field(t, stored), original)
		ops := kube.DiffOps("", map[string]any(stored), map[string]any(merged))
		equal(t, field(t, applyOps(t, object(t, original), ops)), field(t, want))
	})
}

func TestMatchingByEachKey(t *testing.T) {
	type element struct {
		UID   string `json:"uid,omitempty"`
		Name  string `json:"name,omitempty"`
		Type  string `json:"type,omitempty"`
		Port  int    `json:"port,omitempty"`
		Value int    `json:"value,omitempty"`
	}
	// The first element is never edited, so that the other one moves.
	const first = `{"uid":"0","name":"0","type":"0"}`
	for _, tc := range []struct {
		name, stored string
		becomes      element
		want         string
	}{
		{"the same uid wins over the name", `{"uid":"1","name":"a","x":1}`, element{UID: "1", Name: "b"}, `{"name":"b","uid":"1","x":1}`},
		{"another uid wins over the name", `{"uid":"1","name":"a","x":1}`, element{UID: "2", Name: "a"}, wantLossy},
		{"the first shared identity counts", `{"uid":"1","type":"t","x":1}`, element{Name: "a", Type: "t"}, `{"name":"a","type":"t","x":1}`},
		{"another type", `{"uid":"1","type":"t","x":1}`, element{Name: "a", Type: "u"}, wantLossy},
		{"no shared identity", `{"uid":"1","x":1}`, element{Name: "a"}, wantLossy},
		{"a hint", `{"port":80,"value":1,"x":1}`, element{Port: 80, Value: 2}, `{"port":80,"value":2,"x":1}`},
		{"another hint", `{"port":80,"x":1}`, element{Port: 81}, wantLossy},
		{"another name with the same content", `{"name":"a","value":1,"x":1}`, element{Name: "b", Value: 1}, wantLossy},
		{"another name with other content", `{"name":"a","value":1,"x":1}`, element{Name: "b", Value: 2}, wantLossy},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := kube.Merged(object(t, `{"spec":[`+first+`,`+tc.stored+`]}`), func(s *specOf[[]element]) {
				s.Spec = []element{tc.becomes, s.Spec[0]}
			})
			if tc.want == wantLossy {
				fails(t, err, kube.ErrLossy, "/spec")
				return
			}
			check(t, err)
			equal(t, got, object(t, `{"spec":[`+tc.want+`,`+first+`]}`))
		})
	}
}

// BenchmarkUpdateList measures Update's own work on a long list: decoding, merging and diffing.
func BenchmarkUpdateList(b *testing.B) {
	renamed := func(parts []part) {
		for i := range parts {
			parts[i] = part{Name: fmt.Sprint("new", i), Value: -1 - i}
		}
	}
	edited := func(parts []part) []part {
		for i := range parts {
			parts[i].Value = -1 - i
		}
		return parts
	}
	const named, nameless, equalViews = `{"name":"n%d","value":%[1]d,"x":0}`, `{"value":%d}`, `{"value":1,"x":%d}`
	for _, bc := range []struct {
		name, element string
		edit          func([]part) []part
		want          error
	}{
		{"append", named, func(p []part) []part { return append(p, part{Name: "new"}) }, nil},
		{"edit-all", named, edited, nil},
		{"reverse", named, func(p []part) []part { slices.Reverse(p); return p }, nil},
		{"remove-half", named, func(p []part) []part { return p[len(p)/2:] }, nil},
		{"replace-half", named, func(p []part) []part { renamed(p[:len(p)/2]); slices.Reverse(p); return p }, kube.ErrLossy},
		{"rename-half", named, func(p []part) []part { renamed(p[:len(p)/2]); return p }, kube.ErrLossy},
		{"edit-all-nameless", nameless, edited, nil},
		{"append-to-equal", equalViews, func(p []part) []part { return append(p, p[0]) }, nil},
	} {
		for _, length := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", bc.name, length), func(b *testing.B) {
				elements := make([]string, length)
				for i := range elements {
					elements[i] = fmt.Sprintf(bc.element, i)
				}
				stored := object(b, `{"spec":[`+strings.Join(elements, ",")+`]}`)
				b.ReportAllocs()
				for b.Loop() {
					merged, err := kube.Merged(stored, func(s *specOf[[]part]) { s.Spec = bc.edit(s.Spec) })
					if !errors.Is(err, bc.want) {
						b.Fatalf("got error %v, want %v", err, bc.want)
					}
					kube.DiffOps("", map[string]any(stored), map[string]any(merged))
				}
			})
		}
	}
}

// applyOps carries out the operations that a diff can hold. It changes o.
func applyOps(t *testing.T, o kube.Object, ops []kube.PatchOp) kube.Object {
	var apply func(tree any, keys []string, op kube.PatchOp) any
	apply = func(tree any, keys []string, op kube.PatchOp) any {
		if len(keys) == 0 {
			return op.Value
		}
		key := strings.NewReplacer("~1", "/", "~0", "~").Replace(keys[0])
		if list, isList := tree.([]any); isList {
			i := must(strconv.Atoi(key))(t)
			list[i] = apply(list[i], keys[1:], op)
			return list
		}
		members := tree.(map[string]any)
		if _, exists := members[key]; !exists && op.Op != "add" {
			t.Fatalf("%s %s names a member that does not exist", op.Op, op.Path)
		}
		members[key] = apply(members[key], keys[1:], op)
		if len(keys) == 1 && op.Op == "remove" {
			delete(members, key)
		}
		return members
	}
	for _, op := range ops {
		o = apply(map[string]any(o), strings.Split(op.Path, "/")[1:], op).(map[string]any)
	}
	return o
}

func TestDiffOps(t *testing.T) {
	from, to := object(t, `{"gone":1,"a/b":{"same":1,"n":1},"l":[1,2],"m":[1],"z":null}`), object(t, `{"a/b":{"same":1,"n":"x"},"l":[1,"y"],"m":[],"z":true}`)
	equal(t, kube.DiffOps("", map[string]any(from), map[string]any(to)), []kube.PatchOp{
		{Op: "replace", Path: "/a~1b/n", Value: "x"},
		{Op: "remove", Path: "/gone"},
		{Op: "replace", Path: "/l/1", Value: "y"},
		{Op: "replace", Path: "/m", Value: []any{}},
		{Op: "add", Path: "/z", Value: true},
	})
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
			withNames := editsAgree(t, r, cases, openNamed, option)
			without := editsAgree(t, r, cases, openNameless, option)
			t.Logf("of %d edits, %d were refused with names declared, and %d without", cases, withNames, without)
			if withNames > mostWithNames || without > mostWithout {
				t.Errorf("got %d and %d refusals, want at most %d and %d", withNames, without, mostWithNames, mostWithout)
			}
		})
	}
}
