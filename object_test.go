package kube_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/kube/kube"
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
	fails(t, kube.Object(nil).Set(1, "a"), nil, "not nil")
	equal(t, field(t, o), `{"metadata":{"labels":{"k":"v"},"name":"a"},"own":{"a.b/c":null,"kept":true},`+
		`"spec":{"list":[],"none":{"deep":{"n":4611686018427387905}},"text":"a"}}`)
}
