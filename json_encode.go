package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
)

// convert copies one Go value into another by way of JSON.
func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// toObject returns v as JSON sees it, sharing no memory with v.
func toObject(v any) (Object, error) {
	tree, err := toTree(v)
	if err != nil {
		return nil, fmt.Errorf("kube: encoding %T: %w", v, err)
	}
	members, ok := tree.(map[string]any)
	if !ok {
		return nil, fmt.Errorf("kube: this %T does not encode as a JSON object; pass JSON text as a json.RawMessage", v)
	}
	return members, nil
}

func toTree(v any) (any, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return parseTree(data)
}

// toBody is toObject for a value to send, whose type has the shape sh.
func toBody(sh *shape, v any) (Object, error) {
	obj, err := toObject(v)
	if err != nil {
		return nil, err
	}
	return obj, checkTags(sh, "", map[string]any(obj))
}

// checkTags refuses a field that is set and has no json tag. Such a field can be
// read, but the server would drop it from a write without an error.
func checkTags(sh *shape, path string, tree any) error {
	if sh == nil {
		return nil
	}
	elements, _ := tree.([]any)
	for i, element := range elements {
		if err := checkTags(sh.elem, path+"/"+strconv.Itoa(i), element); err != nil {
			return err
		}
	}
	members, _ := tree.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		f, _ := sh.member([]byte(key))
		if f.untagged && members[key] != nil {
			if zero, _ := zeroTree(sh.typ).(map[string]any); !reflect.DeepEqual(members[key], zero[key]) {
				return untaggedError(path + JSONPointer(key))
			}
		} else if f.shape != nil {
			if err := checkTags(f.shape, path+JSONPointer(key), members[key]); err != nil {
				return err
			}
		}
	}
	return nil
}

func untaggedError(path string) error {
	return fmt.Errorf("kube: the field %s needs a json tag, since the server ignores a key in another case", path)
}

// encode is json.Marshal without the escaping of HTML, which makes "<" six bytes
// and can push a legal object past the server's limit on bodies.
func encode(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, fmt.Errorf("kube: encoding a request: %w", err)
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

func zeroTree(t reflect.Type) any {
	tree, _ := toTree(reflect.New(t).Interface()) // if the zero value does not encode, nothing counts as zero
	return tree
}
