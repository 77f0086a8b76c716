package kube

import (
	"context"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"
)

//go:generate go run -C compare ./generate ../fields_table.go

// This file reads fieldTable, which describes the fields of the built-in kinds. The table has a
// sorted line for each message, which is a struct in k8s.io/api. A line has the message's name,
// and then each field as KEY:NUMBER:TYPE.
//
//   - KEY is the key in JSON. It is empty for a message whose fields are inlined.
//   - NUMBER is the field's number in protobuf, or 0 if the field cannot be read from there.
//   - TYPE is the name of a message or, in lower case, of a simple value. In front, "*" marks a
//     pointer, "[]" a list and "{}" a map. At the end, "?" means that JSON omits the zero, and
//     "!" that JSON has null if the field is absent.

// An apiField is a field in the table, or an element or entry of one. The zero apiField
// stands for a field that the table lacks.
type apiField struct {
	key                 string
	number              int
	typ                 string // of the value, or of each element or entry
	pointer, list, dict bool
	omitsZero, nullable bool
}

// fieldsOf returns the message of a kind. Of a kind that is not in the table, only the metadata is known.
func fieldsOf(k Kind) (root apiField, builtIn bool) {
	if known, ok := findKind(k.is); ok {
		k.Name = known.Name // a Kind needs no Name
	}
	root = apiField{typ: k.APIVersion() + "." + k.Name}
	if root.isMessage() {
		return root, true
	}
	return apiField{typ: "PartialObjectMetadata"}, false
}

// tableLine returns the fields of a message as text, and whether there is such a message.
func tableLine(message string) (fields string, found bool) {
	lineAt := func(offset int) string {
		line, _, _ := strings.Cut(fieldTable[strings.LastIndexByte(fieldTable[:offset+1], '\n')+1:], "\n")
		return line
	}
	offset := sort.Search(len(fieldTable)-1, func(offset int) bool { return lineAt(offset) >= message })
	name, fields, _ := strings.Cut(lineAt(offset), " ")
	if name != message || name == "" {
		return "", false
	}
	return fields, true
}

func parseAPIField(text string) (f apiField) {
	f.key, text, _ = strings.Cut(text, ":")
	number, text, _ := strings.Cut(text, ":")
	f.number, _ = strconv.Atoi(number) // the generator has written it
	text, f.pointer = strings.CutPrefix(text, "*")
	text, f.list = strings.CutPrefix(text, "[]")
	text, f.dict = strings.CutPrefix(text, "{}")
	text, f.omitsZero = strings.CutSuffix(text, "?")
	f.typ, f.nullable = strings.CutSuffix(text, "!")
	return f
}

func (f apiField) isMessage() bool {
	_, found := tableLine(f.typ)
	return found && !f.list && !f.dict
}

// element returns an element of a list, or an entry of a map. An entry counts as a
// pointer, since a zero entry differs from a missing one.
func (f apiField) element() apiField { return apiField{typ: f.typ, pointer: f.dict} }

// child returns what a key or an index leads to.
func (f apiField) child(key string) apiField {
	if f.list || f.dict {
		return f.element()
	}
	return f.member(func(other string) bool { return other == key })
}

// member returns the field of a message whose key matches. It also looks into inlined messages.
func (f apiField) member(matches func(key string) bool) (found apiField) {
	line, _ := tableLine(f.typ)
	for text := range strings.FieldsSeq(line) {
		if key, _, _ := strings.Cut(text, ":"); key == "" {
			found = parseAPIField(text).member(matches)
		} else if matches(key) {
			found = parseAPIField(text)
		}
		if found.typ != "" {
			break
		}
	}
	return found
}

// at returns what a JSON Pointer leads to.
func (f apiField) at(path string) apiField {
	for key := range strings.SplitSeq(strings.TrimPrefix(path, "/"), "/") {
		f = f.child(key)
	}
	return f
}

// A typeOfKind is a T, as used for one kind.
type typeOfKind struct {
	shape *shape
	kind  Kind
}

// warnOfUnknownKeys logs the json tags of T that no built-in kind has, once for each T and kind.
// A key that exists elsewhere is let pass, since new fields often reuse one.
func (s scope) warnOfUnknownKeys(ctx context.Context, kind Kind) {
	if _, done := s.client.memo.LoadOrStore(typeOfKind{s.shape, kind}, true); done {
		return
	}
	if root, builtIn := fieldsOf(kind); builtIn {
		for _, path := range unknownKeys(root, s.shape, "", map[*shape]bool{}) {
			s.client.log.warnEvery(ctx, forever, "a json tag names no known field, so it is misspelt or newer than this library",
				kind.String()+path, "kind", kind.String(), "field", path)
		}
	}
}

// unknownKeys returns the paths of the tagged keys in sh that occur nowhere in the table.
func unknownKeys(f apiField, sh *shape, path string, seen map[*shape]bool) (paths []string) {
	if f.list || f.dict {
		return unknownKeys(f.element(), sh.element(), path, seen)
	}
	if !sh.isStruct() || seen[sh] || !f.isMessage() {
		return nil
	}
	seen[sh] = true
	for _, key := range slices.Sorted(maps.Keys(sh.fields)) {
		declared, member := sh.fields[key], f.child(key)
		if declared.untagged {
			member = f.member(func(other string) bool { return strings.EqualFold(key, other) })
		} else if member.typ == "" && !strings.Contains(fieldTable, " "+key+":") {
			paths = append(paths, path+JSONPointer(key))
		}
		paths = append(paths, unknownKeys(member, declared.shape, path+JSONPointer(member.key), seen)...)
	}
	return paths
}
