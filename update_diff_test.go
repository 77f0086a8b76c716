package kube_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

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
		if members[key] = apply(members[key], keys[1:], op); len(keys) == 1 && op.Op == "remove" {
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

// The server refuses a patch of more than 10,000 operations.
func TestUpdateOfMoreValuesThanAPatchTakes(t *testing.T) {
	t.Parallel()
	c, ctx := kubetest.Client(t), t.Context()
	r := kube.For[kube.Object](c, widgets(t, c))
	for name, lengths := range map[string][]int{"one-list": {10_500}, "many-lists": slices.Repeat([]int{900}, 12)} {
		setAll := func(value int) func(*kube.Object) error {
			return func(o *kube.Object) error {
				for i, length := range lengths {
					(*o)[fmt.Sprint("list", i)] = slices.Repeat([]int{value}, length)
				}
				return nil
			}
		}
		must(r.Update(ctx, name, setAll(1), kube.OrCreate()))(t)
		// The patch must still be guarded, so the rival's label survives.
		rival := sync.OnceValue(func() error { return errOf(r.Patch(ctx, name, merge(`{"metadata":{"labels":{"a":"b"}}}`))) })
		got := must(r.Update(ctx, name, func(o *kube.Object) error { return errors.Join(rival(), setAll(2)(o)) }))(t)
		equal(t, got.Meta().Labels, map[string]string{"a": "b"})
		for i, length := range lengths {
			equal(t, field(t, got, fmt.Sprint("list", i)), "["+strings.Repeat("2,", length-1)+"2]")
		}
	}
}
