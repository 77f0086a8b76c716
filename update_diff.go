package kube

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// maxPatchOps is well below the 10,000 operations that the server takes in one patch.
const maxPatchOps = 1000

// diffOps returns the JSON patch that turns one value at path into another. A value
// that would need more than maxPatchOps is replaced whole, even the object itself.
func diffOps(path string, from, to any) (ops []PatchOp) {
	fromMap, wasMap := from.(map[string]any)
	toMap, isMap := to.(map[string]any)
	fromList, wasList := from.([]any)
	toList, isList := to.([]any)
	whole := []PatchOp{{Op: "replace", Path: path, Value: to}}
	switch {
	case wasMap && isMap:
		for _, key := range unionOfKeys(fromMap, toMap) {
			old, had := fromMap[key]
			switch value, has := toMap[key]; {
			case !has:
				ops = append(ops, PatchOp{Op: "remove", Path: path + JSONPointer(key)})
			case !had || old == nil && value != nil:
				ops = append(ops, PatchOp{Op: "add", Path: path + JSONPointer(key), Value: value})
			default:
				ops = append(ops, diffOps(path+JSONPointer(key), old, value)...)
			}
		}
	case wasList && isList && len(fromList) == len(toList):
		for i := range toList {
			ops = append(ops, diffOps(path+"/"+strconv.Itoa(i), fromList[i], toList[i])...)
		}
	case !reflect.DeepEqual(from, to):
		return whole
	}
	if len(ops) > maxPatchOps {
		return whole
	}
	return ops
}

func unionOfKeys(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
