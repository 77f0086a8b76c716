// Package openapi compares a Go type with the OpenAPI schema of a kind, for
// kubetest.CheckType. It takes a reflect.Type, so tests can give it types that they
// make at run time.
package openapi

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/kube/kube"
)

// A Document is what the server publishes under /openapi/v3 for one version of a group.
type Document struct {
	Components struct{ Schemas map[string]*Schema }
}

// Find returns the schema of kind, or nil.
func (d *Document) Find(kind kube.Kind) *Schema {
	for _, s := range d.Components.Schemas {
		if slices.Contains(s.Kinds, groupVersionKind{kind.Group, kind.Version, kind.Name}) {
			return s
		}
	}
	return nil
}

// Check returns a finding for each field of t that s lacks or that t cannot hold.
// A finding starts with the field's JSON path and a colon.
func (d *Document) Check(t reflect.Type, s *Schema) []string {
	w := walk{schemas: d.Components.Schemas, active: map[visit]bool{}}
	w.value("", t, s)
	return w.findings
}

// Same reports whether a published schema is that of a stored CRD.
func Same(published, stored *Schema) bool { return sameSchema(published, stored, true) }

// A walk compares a Go type with a schema.
type walk struct {
	schemas  map[string]*Schema // by name
	active   map[visit]bool     // the comparisons under way, which end a recursive type
	findings []string
}

type visit struct {
	typ    reflect.Type
	schema *Schema
}

func (w *walk) report(path, format string, args ...any) {
	path = cmp.Or(strings.TrimPrefix(path, "."), "the whole object")
	w.findings = append(w.findings, path+": "+fmt.Sprintf(format, args...))
}

func (w *walk) value(path string, t reflect.Type, s *Schema) {
	s = w.resolve(s)
	if s == nil || s.Type == "" || w.active[visit{t, s}] { // a schema without a type allows anything
		return
	}
	w.active[visit{t, s}] = true
	defer delete(w.active, visit{t, s})
	switch {
	case t.Kind() == reflect.Pointer:
		w.value(path, t.Elem(), s)
	case !holds(t, s):
		sent, instead := s.describe()
		w.report(path, "%s cannot hold %s; use %s", typeName(t), sent, instead)
	case decodesItself(t):
	case t.Kind() == reflect.Struct:
		for _, f := range jsonFields(t) {
			w.field(path, f, s)
		}
	case t.Kind() == reflect.Map && len(s.Properties) == 0 && s.AdditionalProperties == nil && !s.PreservesUnknown && !w.isNamed(s):
		w.report(path, "the server drops every key here; add additionalProperties or x-kubernetes-preserve-unknown-fields to the CRD")
	case t.Kind() == reflect.Map:
		w.value(path+".*", t.Elem(), s.AdditionalProperties)
		for _, name := range s.names() {
			w.value(path+"."+name, t.Elem(), s.Properties[name])
		}
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Array:
		w.value(path+"[]", t.Elem(), s.Items)
	}
}

// field checks one field of a struct, given the schema of the whole struct.
func (w *walk) field(path string, f field, parent *Schema) {
	name, found := parent.lookup(f.name)
	s := w.resolve(cmp.Or(parent.Properties[name], parent.AdditionalProperties))
	if found && f.tagged && name != f.name {
		w.report(path+"."+f.name, "the tag has the wrong case; write %q", name)
	}
	path += "." + name
	switch {
	case f.unsettable:
		w.report(path, "encoding/json cannot fill an embedded pointer to an unexported struct; embed the struct itself")
	case s != nil && f.quoted:
		if s.Type != "" && (s.Type != "string" || f.typ == reflect.TypeFor[string]()) {
			sent, instead := s.describe()
			w.report(path, `a field with the option ",string" cannot hold %s; use %s without the option`, sent, instead)
		}
	case s != nil:
		w.value(path, f.typ, s)
	case parent.PreservesUnknown:
	case w.isNamed(parent) && len(parent.Properties) == 0:
		// A built-in type such as RawExtension takes any object, whereas a CRD would drop the field.
	case w.isNamed(parent) && f.owner == reflect.TypeFor[kube.Condition]() && name == "observedGeneration":
		// Most built-in kinds have conditions that differ from the standard one in this field alone.
	case len(parent.Properties) == 0:
		w.report(path, "the schema has no fields here; add this one to the CRD, or remove it")
	default:
		w.report(path, "the schema has no such field; %s", w.advice(name, parent))
	}
}

// advice says what to do about a field that parent lacks. The field may be at the wrong
// level, or misspelt, or missing from a CRD.
func (w *walk) advice(name string, parent *Schema) string {
	for _, child := range parent.names() {
		if _, found := cmp.Or(w.resolve(parent.Properties[child]), &Schema{}).lookup(name); found {
			return fmt.Sprintf("move it into %q", child)
		}
	}
	near := nearest(name, parent.names())
	if 2*edits(name, near) > len(name) {
		return fmt.Sprintf("remove it, or add it to the CRD if there is one; the nearest is %q", near)
	}
	return fmt.Sprintf("the nearest is %q", near)
}

// isNamed reports whether s is a built-in type or the root of a CRD. The parts of a CRD have no names.
func (w *walk) isNamed(s *Schema) bool {
	return slices.Contains(slices.Collect(maps.Values(w.schemas)), s)
}

// resolve follows a reference, which may be wrapped in an allOf.
func (w *walk) resolve(s *Schema) *Schema {
	if s == nil {
		return nil
	}
	ref := s.Ref
	if len(s.AllOf) == 1 {
		ref = cmp.Or(ref, s.AllOf[0].Ref)
	}
	if ref == "" {
		return s
	}
	return w.schemas[strings.TrimPrefix(ref, "#/components/schemas/")]
}

// holds reports whether t can hold the values of s, without looking at their fields or elements.
func holds(t reflect.Type, s *Schema) bool {
	zero := reflect.Zero(t)
	switch kind := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return s.Type == "string" && slices.Contains([]string{"", "date-time", "datetime"}, s.Format)
	case t == reflect.TypeFor[kube.Object]():
		return s.Type == "object"
	case decodesItself(t):
		return true
	case decodesText(t):
		return s.Type == "string" || s.Type == "quantity"
	case t == reflect.TypeFor[json.Number]() || zero.CanFloat():
		return s.Type == "number" || s.Type == "integer"
	case zero.CanInt():
		return s.Type == "integer" && s.Minimum >= -math.Exp2(float64(t.Bits()-1)) && s.Maximum <= math.Exp2(float64(t.Bits()-1))-1
	case zero.CanUint():
		return s.Type == "integer" && s.Minimum >= 0 && s.Maximum <= math.Exp2(float64(t.Bits()))-1
	case kind == reflect.String:
		return s.Type == "string" || s.Type == "quantity"
	case kind == reflect.Bool:
		return s.Type == "boolean"
	case kind == reflect.Slice:
		return s.Type == "array" || s.Type == "string" && s.Format == "byte" && t.Elem().Kind() == reflect.Uint8
	case kind == reflect.Array:
		return s.Type == "array" && s.MaxItems <= int64(t.Len())
	case kind == reflect.Map:
		return s.Type == "object" && (t.Key().Kind() == reflect.String || decodesText(t.Key()))
	case kind == reflect.Struct:
		return s.Type == "object"
	default:
		return kind == reflect.Interface && t.NumMethod() == 0
	}
}

func decodesItself(t reflect.Type) bool {
	_, streams := reflect.PointerTo(t).MethodByName("UnmarshalJSONFrom") // of encoding/json/v2
	return streams || reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

func decodesText(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// typeName returns the type as it is written, without the fields of an unnamed struct.
func typeName(t reflect.Type) string {
	name, _, _ := strings.Cut(strings.ReplaceAll(t.String(), "interface {}", "any"), " {")
	return name
}

// nearest returns the first of the names that the fewest edits turn name into.
func nearest(name string, names []string) string {
	return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(edits(name, a), edits(name, b)) })
}

// edits returns the Levenshtein distance of two names, whatever their case.
func edits(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	row := make([]int, len(b)+1) // row[j] is the distance from what has been read of a to b[:j]
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		above := slices.Clone(row)
		row[0]++
		for j := range len(b) {
			row[j+1] = above[j]
			if a[i] != b[j] {
				row[j+1] = 1 + min(above[j], above[j+1], row[j])
			}
		}
	}
	return row[len(b)]
}

// A field is a field of a struct, as encoding/json sees it.
type field struct {
	name       string
	typ, owner reflect.Type
	depth      int  // how deeply it is embedded
	tagged     bool // the name comes from a tag
	quoted     bool // the option ",string" applies
	unsettable bool // it is behind an embedded pointer to an unexported struct
}

// jsonFields returns the fields that encoding/json decodes into. Of those that share
// a name, the least deeply embedded wins, and then the tagged one. A tie leaves none.
func jsonFields(t reflect.Type) (fields []field) {
	all := declaredFields(t, nil, false)
	for i, f := range all {
		hides := func(other field) bool {
			return other.name == f.name && (other.depth < f.depth || other.depth == f.depth && (other.tagged || !f.tagged))
		}
		if !slices.ContainsFunc(all[:i], hides) && !slices.ContainsFunc(all[i+1:], hides) {
			fields = append(fields, f)
		}
	}
	return fields
}

// declaredFields returns the fields of t and of the structs that it embeds. The
// structs in outer are those that embed t.
func declaredFields(t reflect.Type, outer []reflect.Type, unsettable bool) (fields []field) {
	if slices.Contains(outer, t) {
		return nil
	}
	for i := range t.NumField() {
		f := t.Field(i)
		typ := f.Type
		if typ.Kind() == reflect.Pointer && typ.Name() == "" {
			typ = typ.Elem()
		}
		name, options := parseTag(f.Tag.Get("json"))
		embedded := f.Anonymous && typ.Kind() == reflect.Struct
		unsettable := unsettable || !f.IsExported() && typ != f.Type
		switch {
		case f.Tag.Get("json") == "-" || !f.IsExported() && !embedded:
		case embedded && name == "":
			fields = append(fields, declaredFields(typ, append(outer, t), unsettable)...)
		default:
			fields = append(fields, field{
				name: cmp.Or(name, f.Name), typ: typ, owner: t, depth: len(outer), tagged: name != "",
				quoted: slices.Contains(options, "string") && canQuote(typ), unsettable: unsettable,
			})
		}
	}
	return fields
}

// parseTag splits a json tag. Like encoding/json, it ignores a name with a forbidden character.
func parseTag(tag string) (name string, options []string) {
	parts := strings.Split(tag, ",")
	for _, r := range parts[0] {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r) {
			return "", parts[1:]
		}
	}
	return parts[0], parts[1:]
}

// canQuote reports whether the option ",string" means anything for t.
func canQuote(t reflect.Type) bool {
	zero := reflect.Zero(t)
	return zero.CanInt() || zero.CanUint() || zero.CanFloat() || t.Kind() == reflect.Bool || t.Kind() == reflect.String
}

// A Schema is the part of an OpenAPI schema that decides which Go types fit.
type Schema struct {
	rules
	Properties           map[string]*Schema
	AdditionalProperties *Schema // of the values of a map
	Items                *Schema

	Ref   string `json:"$ref"`
	AllOf []Schema
	Kinds []groupVersionKind `json:"x-kubernetes-group-version-kind"`
}

// rules is what a schema says about the value itself.
type rules struct {
	Type             string // one of OpenAPI's, or "int-or-string" or "quantity"
	Format           string
	Minimum, Maximum float64 // of an integer
	MaxItems         int64
	PreservesUnknown bool `json:"x-kubernetes-preserve-unknown-fields"`
	IsResource       bool `json:"x-kubernetes-embedded-resource"`
}

type groupVersionKind struct{ Group, Version, Kind string }

// UnmarshalJSON reduces the several ways to state a type or a bound to one.
func (s *Schema) UnmarshalJSON(data []byte) error {
	if data[0] != '{' { // additionalProperties may be a boolean
		return nil
	}
	type plain Schema
	var raw struct {
		plain
		IntOrString                        bool `json:"x-kubernetes-int-or-string"`
		OneOf                              []Schema
		Enum                               []any
		ExclusiveMinimum, ExclusiveMaximum bool
	}
	raw.Minimum, raw.Maximum, raw.MaxItems = math.MinInt64, math.MaxInt64, math.MaxInt64
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*s = Schema(raw.plain)
	switch {
	case raw.IntOrString || s.Type == "" && s.Format == "int-or-string":
		s.Type = "int-or-string"
	case len(raw.OneOf) == 2 && raw.OneOf[0].Type == "string" && raw.OneOf[1].Type == "number":
		s.Type = "quantity" // only a built-in one looks like this, and it is always sent as a string
	case s.Type == "integer":
		s.narrow(raw.Enum, raw.ExclusiveMinimum, raw.ExclusiveMaximum)
	}
	for items := s.Items; items != nil && s.PreservesUnknown; items = items.Items {
		items.PreservesUnknown = true // as the server has it when it prunes
	}
	return nil
}

// narrow makes Minimum and Maximum the least and the greatest integer that s allows.
func (s *Schema) narrow(enum []any, exclusiveMinimum, exclusiveMaximum bool) {
	if exclusiveMinimum {
		s.Minimum++
	}
	if exclusiveMaximum {
		s.Maximum--
	}
	if s.Format == "int32" {
		s.Minimum, s.Maximum = max(s.Minimum, math.MinInt32), min(s.Maximum, math.MaxInt32)
	}
	if len(enum) > 0 {
		s.Minimum, s.Maximum = math.MaxInt64, math.MinInt64
	}
	for _, value := range enum {
		n, _ := value.(float64) // null decodes as zero
		s.Minimum, s.Maximum = min(s.Minimum, n), max(s.Maximum, n)
	}
}

func (s *Schema) names() []string { return slices.Sorted(maps.Keys(s.Properties)) }

// lookup returns the property that a field of that name reads, or else name itself.
func (s *Schema) lookup(name string) (property string, found bool) {
	if s.Properties[name] != nil {
		return name, true
	}
	for _, property := range s.names() {
		if strings.EqualFold(property, name) {
			return property, true
		}
	}
	return name, false
}

// describe says what the server may send, and which Go type holds that.
func (s *Schema) describe() (sent, goType string) {
	switch {
	case s.Type == "int-or-string":
		return "a value that is an integer or a string", "json.RawMessage"
	case s.Type == "quantity":
		return `a quantity, such as "500m"`, "string"
	case holds(reflect.TypeFor[int32](), s):
		return fmt.Sprintf("every integer from %.0f to %.0f", s.Minimum, s.Maximum), "int32 or int"
	case s.Type == "integer":
		return "every 64-bit integer", "int64"
	case s.Type == "number":
		return "a number, such as 0.5", "float64"
	case s.Type == "boolean":
		return "a boolean", "bool"
	case s.Type == "array":
		return "a list of any length", "a slice"
	case s.Type == "object" && s.AdditionalProperties != nil:
		return "a map with any keys", "a map with string keys"
	case s.Type == "object":
		return "an object", "a struct"
	case s.Format == "byte":
		return "bytes in base64", "[]byte"
	case s.Format == "date-time":
		return "a time", "time.Time"
	default:
		return "every string", "string"
	}
}

// sameSchema leaves out the three fields that the server adds to the root and to
// embedded resources.
func sameSchema(published, stored *Schema, isRoot bool) bool {
	if published == nil || stored == nil {
		return published == stored
	}
	properties := map[string]*Schema{}
	maps.Copy(properties, published.Properties)
	maps.Copy(properties, stored.Properties)
	for name := range properties {
		added := (isRoot || stored.IsResource) && (name == "apiVersion" || name == "kind" || name == "metadata")
		if !added && !sameSchema(published.Properties[name], stored.Properties[name], false) {
			return false
		}
	}
	return published.rules == stored.rules && sameSchema(published.Items, stored.Items, false) &&
		sameSchema(published.AdditionalProperties, stored.AdditionalProperties, false)
}
