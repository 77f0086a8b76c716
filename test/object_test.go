package kube_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestObjectGetters(t *testing.T) {
	o := object(t, `{"metadata":{"name":"a","generation":3},"spec":{"big":9007199254740993,"half":0.5,"on":true,"none":null,"text":"7"}}`)
	o["own"] = kube.Object{"n": 4, "labels": map[string]string{"k": "v"}}
	for path, want := range map[string]int64{"spec.big": 9007199254740993, "own.n": 4, "spec.half": 0, "spec.text": 0, "spec.none": 0, "spec.on.deeper": 0} {
		if n, ok := o.GetInt(strings.Split(path, ".")...); n != want || ok != (want != 0) {
			t.Errorf("GetInt(%s) gives %d, %v; want %d", path, n, ok, want)
		}
	}
	equal(t, o.GetString("own", "labels", "k"), "v")
	equal(t, map[string]bool{"spec.on": o.GetBool("spec", "on"), "spec": o.GetBool("spec")}, map[string]bool{"spec.on": true, "spec": false})
	equal(t, o.Meta(), kube.ObjectMeta{Name: "a", Generation: 3})
	equal(t, string(must(json.Marshal(kube.ObjectMeta{}))(t)), "{}")
	fails(t, json.Unmarshal([]byte("[]"), &o), nil, "not an object")
}

func TestObjectSet(t *testing.T) {
	o, labels := object(t, `{"spec":{"none":null,"text":"a","list":[]}}`), map[string]string{"k": "v"}
	o["metadata"], o["own"] = kube.ObjectMeta{Name: "a"}, kube.Object{"kept": true}
	check(t, o.Set(int64(1<<62+1), "spec", "none", "deep", "n"))
	check(t, o.Set(labels, "metadata", "labels"))
	check(t, o.Set(nil, "own", "a.b/c"))
	labels["k"] = "changed later"
	fails(t, o.Set(1, "spec", "text", "x"), nil, "/spec/text is not an object")
	fails(t, o.Set(1, "spec", "list", "0"), nil, "/spec/list is not an object")
	fails(t, o.Set(func() {}, "new", "x"), nil, "/new/x", "unsupported type")
	fails(t, o.Set(1), nil, "a path")
	fails(t, o.Set("\xff", "new"), kube.ErrInvalid, "not UTF-8")
	equal(t, field(t, o), `{"metadata":{"labels":{"k":"v"},"name":"a"},"own":{"a.b/c":null,"kept":true},`+
		`"spec":{"list":[],"none":{"deep":{"n":4611686018427387905}},"text":"a"}}`)
}

func TestUntaggedFieldsAreNotDroppedSilently(t *testing.T) {
	t.Parallel()
	type untagged struct{ Data map[string]string }
	c, ctx, value := kubetest.Client(t), t.Context(), untagged{map[string]string{"k": "v"}}
	r := kube.For[untagged](c, kube.ConfigMaps).WithName("a")
	must(configMaps(c).Create(ctx, newMap("a")))(t)
	for _, err := range []error{
		errOf(r.Create(ctx, value)), errOf(r.Apply(ctx, "m", value)), errOf(r.Patch(ctx, "a", kube.MergePatch(value))),
		errOf(r.Update(ctx, "a", func(u *untagged) error { *u = value; return nil })),
	} {
		fails(t, err, nil, "/Data needs a json tag")
	}
}

func TestZeroFieldsWithoutATagAreNotSent(t *testing.T) {
	t.Parallel()
	type part struct {
		Name string `json:"name"`
		Seen int
	}
	type widget struct {
		Parts  []part `json:"parts"`
		Status struct{ Phase string }
	}
	c, ctx, value := kubetest.Client(t), t.Context(), widget{Parts: []part{{Name: "a"}}}
	r := kube.For[widget](c, widgets(t, c)).WithName("a") // its schema would keep any key
	must(r.Create(ctx, value))(t)
	must(r.Apply(ctx, "m", value))(t)
	must(r.Patch(ctx, "a", kube.MergePatch(value)))(t)
	must(r.Update(ctx, "a", func(w *widget) error { w.Parts = append(w.Parts, part{Name: "b"}); return nil }))(t)
	stored := must(kube.As[kube.Object](r).Get(ctx, "a"))(t)
	equal(t, field(t, stored, "parts"), `[{"name":"a"},{"name":"b"}]`)
	equal(t, stored["Status"], nil)
}

func TestKeysThatDifferInCaseAreDifferentFields(t *testing.T) {
	t.Parallel()
	type widget struct {
		NoProxy string `json:"no_proxy,omitzero"`
	}
	c, ctx := kubetest.Client(t), t.Context()
	whole := kube.For[kube.Object](c, widgets(t, c)).WithName("a")
	must(whole.Create(ctx, kube.Object{"NO_PROXY": "theirs"}))(t)
	for _, values := range [][2]string{{"", "ours"}, {"ours", ""}} {
		must(kube.As[widget](whole).Update(ctx, "a", func(w *widget) error {
			equal(t, w.NoProxy, values[0])
			w.NoProxy = values[1]
			return nil
		}))(t)
		stored := must(whole.Get(ctx, "a"))(t)
		equal(t, []string{stored.GetString("NO_PROXY"), stored.GetString("no_proxy")}, []string{"theirs", values[1]})
	}
}

func TestAStringThatIsNotUTF8IsRefused(t *testing.T) {
	t.Parallel()
	const binary = "hunter2\xff"
	c, ctx := kubetest.Client(t), t.Context()
	r := configMaps(c).WithName("a")
	meant := map[string]string{"itself": "\ufffd", "spelt": `\ufffd`}
	stored := must(r.Create(ctx, configMap{Data: meant}))(t)
	equal(t, stored.Data, meant)
	bad := configMap{Data: map[string]string{"k": binary}}
	for _, err := range []error{
		errOf(r.Create(ctx, bad)), errOf(r.Apply(ctx, "m", bad)), errOf(r.Patch(ctx, "a", kube.MergePatch(bad))),
		errOf(r.Replace(ctx, kube.Object{"data": map[string]any{"k": &[]string{binary}}})),
		errOf(r.Replace(ctx, kube.Object{"data": map[string]string{"k\xff": "v"}})),
		errOf(r.Apply(ctx, "m", json.RawMessage(`{"data":{"k":"`+binary+`"}}`))),
		errOf(r.Patch(ctx, "a", kube.JSONPatch(kube.PatchOp{Op: "add", Path: "/data/k", Value: binary}))),
		errOf(r.Update(ctx, "a", func(m *configMap) error { m.Data["k"] = binary; return nil })),
	} {
		fails(t, err, kube.ErrInvalid, "not UTF-8")
		lacks(t, fmt.Sprint(err), "hunter2")
	}
	fails(t, errOf(r.Create(ctx, bad)), nil, "/data/k")
	equal(t, must(r.Get(ctx, "a"))(t), stored)

	// An Event is for people, so its message is cleaned.
	check(t, c.RecordEvent(ctx, kube.ConfigMaps, stored.Metadata, kube.Event{Reason: "Seen", Message: "a\xffb"}))
	equal(t, must(kube.For[kube.Object](c, kube.CoreEvents).List(ctx))(t)[0].GetString("message"), "a\ufffdb")
}

// microTime is the type that docs/start.md gives.
type microTime struct{ time.Time }

func (t microTime) MarshalJSON() ([]byte, error) {
	return json.Marshal(t.UTC().Format("2006-01-02T15:04:05.000000Z"))
}

func TestALeaseTakesSixDecimals(t *testing.T) {
	t.Parallel()
	type lease struct {
		Spec struct {
			RenewTime microTime `json:"renewTime,omitzero"`
		} `json:"spec"`
	}
	want := time.Date(2026, 1, 2, 3, 4, 5, 600_000_000, time.FixedZone("", 3600))
	got := must(kube.For[lease](kubetest.Client(t), kube.Leases).Update(t.Context(), "a", func(l *lease) error {
		l.Spec.RenewTime.Time = want
		return nil
	}, kube.OrCreate()))(t)
	equal(t, got.Spec.RenewTime.Time, want)
}

func TestSetCondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now().UTC()
		minute := func(n time.Duration) time.Time { return start.Add(n * time.Minute) }
		conditions := []kube.Condition{{Type: "Other"}}
		for _, step := range []struct {
			what    string
			set     kube.Condition
			changed bool
			since   time.Time
		}{
			{what: "a new condition", set: kube.Condition{Status: "False"}, changed: true, since: minute(0)},
			{what: "the same again", set: kube.Condition{Status: "False"}, changed: false, since: minute(0)},
			{what: "only another time", set: kube.Condition{Status: "False", LastTransitionTime: minute(50)}, changed: false, since: minute(0)},
			{what: "another reason", set: kube.Condition{Status: "False", Reason: "R"}, changed: true, since: minute(0)},
			{what: "another generation", set: kube.Condition{Status: "False", Reason: "R", ObservedGeneration: 2}, changed: true, since: minute(0)},
			{what: "another status with the old time", set: kube.Condition{Status: "True", LastTransitionTime: minute(0)}, changed: true, since: minute(5)},
			{what: "another status with a new time", set: kube.Condition{Status: "False", LastTransitionTime: minute(50)}, changed: true, since: minute(50)},
		} {
			step.set.Type = "Ready"
			changed := kube.SetCondition(&conditions, step.set)
			want := step.set
			want.LastTransitionTime = step.since
			if got, found := kube.FindCondition(conditions, "Ready"); changed != step.changed || !found || got != want {
				t.Errorf("%s: got %+v and changed %t, want %+v and %t", step.what, got, changed, want, step.changed)
			}
			pass(time.Minute + time.Millisecond)
		}
		equal(t, len(conditions), 2)
		if got, found := kube.FindCondition(conditions, "Missing"); found {
			t.Errorf("found %+v, want nothing", got)
		}
	})
}

// A Service's status has standard conditions, which the server validates.
func TestConditionSurvivesTheServer(t *testing.T) {
	t.Parallel()
	type service struct {
		Status struct {
			Conditions []kube.Condition `json:"conditions"`
		} `json:"status"`
	}
	c, ctx := kubetest.Client(t), t.Context()
	must(kube.For[kube.Object](c, kube.Services).WithName("a").Create(ctx, object(t, `{"spec":{"clusterIP":"None"}}`)))(t)
	var want service
	ready := kube.Condition{Type: "Ready", Status: "True", Reason: "Done", Message: "all is well", ObservedGeneration: 3}
	kube.SetCondition(&want.Status.Conditions, ready)
	got := must(kube.For[service](c, kube.Services).Subresource("status").Patch(ctx, "a", kube.MergePatch(want)))(t)
	equal(t, got, want)
	if kube.SetCondition(&got.Status.Conditions, ready) {
		t.Errorf("setting the stored condition again changed it to %+v", got.Status.Conditions)
	}
}

func TestObjectDelete(t *testing.T) {
	o := object(t, `{"top":1,"spec":{"none":null,"text":"a","list":[1],"inner":{"only":1}}}`)
	o["metadata"], o["own"] = kube.ObjectMeta{Name: "a", UID: "u"}, kube.Object{"labels": map[string]string{"a": "b", "c": "d"}}
	before := maps.Clone(o)
	for _, missing := range []string{"", "absent", "absent key", "spec none key", "spec text key", "spec list 0", "metadata labels key"} {
		o.Delete(strings.Fields(missing)...)
	}
	equal(t, o, before)
	for _, path := range []string{"top", "spec none", "spec inner only", "metadata uid", "own labels a"} {
		o.Delete(strings.Fields(path)...)
	}
	equal(t, field(t, o), `{"metadata":{"name":"a"},"own":{"labels":{"c":"d"}},"spec":{"inner":{},"list":[1],"text":"a"}}`)
	kube.Object(nil).Delete("a", "b")
}

func TestSetConditionCutsAMessageToWhatTheSchemaTakes(t *testing.T) {
	t.Parallel()
	c := kubetest.Client(t)
	kind := kube.Kind{Group: "conditions." + c.Namespace() + ".example.com", Version: "v1", Name: "Gizmo", Plural: "gizmos", Namespaced: true}
	crd := strings.Replace(rivalCRD(kind.Group, kind.Plural, "kind: Gizmo", "v1"), "type: object", `type: object, properties: {conditions: {type: array, `+
		`items: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {message: {type: string, maxLength: 32768}}}}}`, 1)
	must(c.ApplyManifest(t.Context(), "test", parsed(t, crd)))(t)
	type gizmo struct {
		Conditions []kube.Condition `json:"conditions"`
	}
	failure := kube.Condition{Type: "Ready", Status: "False", Message: "\xff" + strings.Repeat("€", 40_000)}
	var given gizmo
	kube.SetCondition(&given.Conditions, failure)
	stored := must(kube.For[gizmo](c, kind).WithName("a").Create(t.Context(), given))(t)
	equal(t, stored.Conditions[0].Message, "\ufffd"+strings.Repeat("€", 32767))
	equal(t, kube.SetCondition(&stored.Conditions, failure), false)
}
