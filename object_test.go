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
		n, ok := o.GetInt(strings.Split(path, ".")...)
		equal(t, n, want)
		equal(t, ok, want != 0)
	}
	equal(t, o.GetString("own", "labels", "k"), "v")
	equal(t, []bool{o.GetBool("spec", "on"), o.GetBool("spec")}, []bool{true, false})
	equal(t, o.Meta(), kube.ObjectMeta{Name: "a", Generation: 3})
	equal(t, string(must(json.Marshal(kube.ObjectMeta{}))(t)), "{}")
	fails(t, json.Unmarshal([]byte("[]"), &o), nil, "not an object")
}
