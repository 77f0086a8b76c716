package kube

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// diffOps returns the JSON patch that turns one value at path into another.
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
	if len(ops) > 1000 && path != "" { // the server takes 10,000 in all
		return whole
	}
	return ops
}

func unionOfKeys(a, b map[string]any) []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))
	slices.Sort(keys)
	return slices.Compact(keys)
}
