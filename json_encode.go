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

// This file turns Go values into the JSON of a request, and JSON into trees. A tree is what
// json.Decoder.UseNumber gives for an interface. In a partial tree, the objects and arrays that
// nobody has looked into are still text, as a json.RawMessage.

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

// encodeBody is encode for a partial tree that has metadata. It copies the members that are
// still text, which encode would spend most of its time on checking again.
func encodeBody(obj Object) ([]byte, error) {
	parsed, pieces := Object{}, [][]byte{nil}
	for _, key := range slices.Sorted(maps.Keys(obj)) {
		if text, isText := obj[key].(json.RawMessage); isText {
			quoted, _ := json.Marshal(key) // a string always encodes
			pieces = append(pieces, []byte(","), quoted, []byte(":"), text)
		} else {
			parsed[key] = obj[key]
		}
	}
	start, err := encode(parsed)
	pieces[0] = bytes.TrimSuffix(start, []byte("}"))
	return bytes.Join(append(pieces, []byte("}")), nil), err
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
func toObject(v any) (Object, error) { return toPartialObject(v, nil) }

// toPartialObject is toObject with a tree of only what sh declares.
func toPartialObject(v any, sh *shape) (Object, error) {
	text, err := encode(v)
	if err != nil {
		return nil, err
	}
	if text[0] != '{' {
		return nil, fmt.Errorf("kube: this %T does not encode as a JSON object; pass JSON text as a json.RawMessage", v)
	}
	return parseObject(text, sh), nil
}

// outline declares the parts of a body that the library itself looks into.
type outline struct {
	Metadata struct{} `json:"metadata"`
}

// toBody returns an object to send, as a partial tree.
func (c *Client) toBody(v any) (Object, error) {
	if to := c.targetOf(reflect.TypeOf(v)); to.hasUntagged {
		return toTaggedObject(v, to.shape)
	}
	return toPartialObject(v, c.targetOf(reflect.TypeFor[outline]()).shape)
}

// toTaggedObject is toObject without the fields that have no json tag. The type of v has the shape sh.
func toTaggedObject(v any, sh *shape) (Object, error) {
	obj, err := toObject(v)
	if err != nil {
		return nil, err
	}
	return obj, dropUntagged(sh, "", map[string]any(obj))
}

// dropUntagged removes the fields without a json tag from a tree. Such a field can be read,
// but its key is not known, so it is an error if the field is set.
func dropUntagged(sh *shape, path string, tree any) error {
	if sh == nil {
		return nil
	}
	elements, _ := tree.([]any)
	for i, element := range elements {
		if err := dropUntagged(sh.elem, path+"/"+strconv.Itoa(i), element); err != nil {
			return err
		}
	}
	members, _ := tree.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(members)) {
		f, _ := sh.member([]byte(key))
		if f.untagged {
			zero, _ := zeroTree(sh.typ).(map[string]any)
			if members[key] != nil && !reflect.DeepEqual(members[key], zero[key]) {
				return untaggedError(path + JSONPointer(key))
			}
			delete(members, key)
		} else if err := dropUntagged(f.shape, path+JSONPointer(key), members[key]); err != nil {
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

func parseTree(text []byte) (any, error) {
	s := scanner{buf: text}
	tree := s.tree(nil)
	return tree, s.finish()
}

// parseObject returns a partial tree, which shares memory with text. Text must be a valid JSON object.
func parseObject(text []byte, sh *shape) Object {
	s := scanner{buf: text}
	return s.members(sh)
}

// whole returns a part of a partial tree, which it parses if that is still text.
func whole(tree any) any {
	if text, isText := tree.(json.RawMessage); isText {
		tree, _ = parseTree(text) // the scanner has checked it
	}
	return tree
}

// tree reads one value. It leaves as text the objects and arrays that sh does not declare.
func (s *scanner) tree(sh *shape) any {
	switch c := s.peek(); c {
	case '{':
		return s.members(sh)
	case '[':
		elements := []any{}
		for more := s.open('[', ']'); more; more = s.more(']') {
			elements = append(elements, s.tree(sh.element()))
		}
		return elements
	case '"':
		return string(unquote(s.raw()))
	case 't', 'f':
		s.skip()
		return c == 't'
	case 'n':
		s.skip()
		return nil
	}
	return json.Number(s.raw())
}

func (s *scanner) members(sh *shape) map[string]any {
	members := map[string]any{}
	for more := s.open('{', '}'); more; more = s.more('}') {
		key := unquote(s.key())
		f, declared := sh.member(key)
		if c := s.peek(); !declared && (c == '{' || c == '[') {
			members[string(key)] = json.RawMessage(s.raw())
		} else {
			members[string(key)] = s.tree(f.shape)
		}
	}
	return members
}

// countsAsUnset reports whether a tree holds only zeros, which built-in kinds do not store.
func countsAsUnset(tree any) bool {
	switch tree := whole(tree).(type) {
	case map[string]any:
		for _, value := range tree {
			if !countsAsUnset(value) {
				return false
			}
		}
		return true
	case []any:
		return len(tree) == 0
	}
	const zeroTime = "0001-01-01T00:00:00Z"
	return tree == nil || tree == zeroTime || isZeroScalar(tree)
}

func isZeroScalar(tree any) bool { return tree == "" || tree == false || tree == json.Number("0") }
