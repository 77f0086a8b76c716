package kube

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// This file turns Go values into the JSON of a request.

// encode is json.Marshal with two differences. It refuses a string that is not UTF-8, which
// json.Marshal would alter. And it does not escape HTML, which makes "<" six bytes and can
// push a legal object past the server's limit on bodies.
func encode(v any) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, fmt.Errorf("kube: encoding %T: %w", v, err)
	}
	text := bytes.TrimSuffix(out.Bytes(), []byte("\n"))
	// A bad byte becomes U+FFFD: as an escape, or as itself where encoding/json is built on v2.
	// That character may also be meant, so only the value can tell.
	if bytes.Contains(text, []byte(`\ufffd`)) || bytes.Contains(text, []byte("\ufffd")) || !utf8.Valid(text) {
		if path, found := findInvalidUTF8(reflect.ValueOf(v)); found {
			return nil, shortened(fmt.Errorf("%w: the string at %q is not UTF-8; send binary data as a []byte", ErrInvalid, path))
		}
	}
	return text, nil
}

// encodeBody is encode for an object that has metadata. It copies the unparsed members,
// which encode would spend most of its time on checking again.
func encodeBody(obj partial) ([]byte, error) {
	parsed, pieces := Object{}, [][]byte{nil}
	for _, key := range slices.Sorted(maps.Keys(obj)) {
		if text, isText := obj[key].(unparsed); isText {
			quoted, _ := json.Marshal(key) // a string always encodes
			pieces = append(pieces, []byte(","), quoted, []byte(":"), text)
		} else {
			parsed[key] = obj[key]
		}
	}
	start, err := encode(parsed)
	pieces[0] = bytes.TrimSuffix(start, []byte("}"))
	return withoutNullTimestamps(bytes.Join(append(pieces, []byte("}")), nil)), err
}

// withoutNullTimestamps removes each "creationTimestamp":null from a body. Before 0.34, ObjectMeta in
// k8s.io/apimachinery puts one into every template, where a custom resource takes it for an unknown field.
func withoutNullTimestamps(body []byte) []byte {
	if !bytes.Contains(body, []byte(`"creationTimestamp":null`)) {
		return body
	}
	tree, _ := parseTree(body) // we encoded it
	removeNullTimestamps(tree)
	body, _ = encode(tree)
	return body
}

func removeNullTimestamps(tree any) {
	for _, element := range elementsOf(tree) {
		removeNullTimestamps(element)
	}
	members := membersOf(tree)
	for key, value := range members {
		switch {
		case key == "creationTimestamp" && value == nil:
			delete(members, key)
		case members["op"] == "test": // a JSON patch compares this with what is stored
		case key != "labels" && key != "annotations" && key != "data": // there a merge patch may mean the null
			removeNullTimestamps(value)
		}
	}
}

// findInvalidUTF8 returns the path of a string or map key in v that is not UTF-8.
func findInvalidUTF8(v reflect.Value) (path string, found bool) {
	under := func(key string, child reflect.Value) bool {
		path, found = findInvalidUTF8(child)
		path = JSONPointer(key) + path
		return found
	}
	switch v.Kind() {
	case reflect.String:
		return "", !utf8.ValidString(v.String())
	case reflect.Pointer, reflect.Interface:
		return findInvalidUTF8(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			f := v.Type().Field(i)
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name != "-" && (f.IsExported() || f.Anonymous) && under(cmp.Or(name, f.Name), v.Field(i)) {
				break
			}
		}
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return "", v.Type() == reflect.TypeFor[json.RawMessage]() && !utf8.Valid(v.Bytes())
		}
		for i := range v.Len() {
			if under(strconv.Itoa(i), v.Index(i)) {
				break
			}
		}
	case reflect.Map:
		for _, key := range v.MapKeys() {
			if under(key.String(), key) || under(key.String(), v.MapIndex(key)) {
				break
			}
		}
	}
	return path, found
}

// convert copies one Go value into another by way of JSON.
func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// toTree returns v as JSON sees it, sharing no memory with v.
func toTree(v any) (any, error) {
	text, err := encode(v)
	if err != nil {
		return nil, err
	}
	return parseTree(text)
}

// toObject is toTree for a value that must be a JSON object.
func toObject(v any) (Object, error) {
	obj, err := toPartial(v, nil)
	return Object(obj), err
}

// toPartial is toObject, but parses only what sh declares.
func toPartial(v any, sh *shape) (partial, error) {
	text, err := encode(v)
	if err != nil {
		return nil, err
	}
	if text[0] != '{' {
		return nil, fmt.Errorf("kube: this %T does not encode as a JSON object; pass JSON text as a json.RawMessage", v)
	}
	return parsePartial(text, sh), nil
}

// outline declares the parts of a body that the library itself looks into.
type outline struct {
	Metadata struct{} `json:"metadata"`
}

// toBody returns an object to send.
func (c *Client) toBody(v any) (partial, error) {
	if to := c.targetOf(reflect.TypeOf(v)); to.hasUntagged {
		return toTaggedObject(v, to.shape)
	}
	return toPartial(v, c.targetOf(reflect.TypeFor[outline]()).shape)
}

// toTaggedObject is toObject without the fields that have no json tag. The type of v has the shape sh.
func toTaggedObject(v any, sh *shape) (partial, error) {
	obj, err := toPartial(v, nil)
	if err != nil {
		return nil, err
	}
	return obj, removeUntagged(sh, "", map[string]any(obj))
}

// removeUntagged removes the fields without a json tag from a tree. Such a field can be read,
// but its key is not known, so it is an error if the field is set.
func removeUntagged(sh *shape, path string, tree any) error {
	if sh == nil {
		return nil
	}
	for i, element := range elementsOf(tree) {
		if err := removeUntagged(sh.elem, path+"/"+strconv.Itoa(i), element); err != nil {
			return err
		}
	}
	members := membersOf(tree)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		f, _ := sh.member([]byte(key))
		if f.untagged {
			if members[key] != nil && !equalTrees(members[key], membersOf(zeroTree(sh.typ))[key]) {
				return untaggedError(path + JSONPointer(key))
			}
			delete(members, key)
		} else if err := removeUntagged(f.shape, path+JSONPointer(key), members[key]); err != nil {
			return err
		}
	}
	return nil
}

func untaggedError(path string) error {
	return fmt.Errorf("kube: the field %s needs a json tag that says which key to write, since keys are case-sensitive", path)
}

func zeroTree(t reflect.Type) any {
	tree, _ := toTree(reflect.New(t).Interface()) // if the zero value does not encode, nothing counts as zero
	return tree
}

// zeroAsSent is zeroTree without the fields that have no json tag. The type t has the shape sh.
func zeroAsSent(t reflect.Type, sh *shape) any {
	zero := zeroTree(t)
	_ = removeUntagged(sh, "", zero) // a zero gives no error
	return zero
}
