package kubetest

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/kube/kube"
)

// CheckType reports, with t.Errorf, each field of T that the server's schema of
// kind lacks or that T cannot hold. A report has the field's JSON path, such as
// spec.ports[].targetPort, and says what to write instead.
//
//	kubetest.CheckType[service](t, c, kube.Services)
//
// T's fields are those that encoding/json sees. A field without a tag may have any
// case, but a tag must match exactly. A type must hold every value that the schema
// allows, so an integer may be narrow or unsigned only if the schema has such
// bounds. CheckType does not look into any, [json.RawMessage], [kube.Object] or
// another type with an UnmarshalJSON method. It accepts any field where the schema
// preserves unknown ones.
//
// The client needs no permissions. CheckType waits for the schema of a CRD that was
// just installed, and ends the test if the kind has no schema. It waits for a change
// to a CRD too, if the client may get the CRD or if [Apply] made the change.
func CheckType[T any](t testing.TB, c *kube.Client, kind kube.Kind) {
	t.Helper()
	doc := waitForSchema(t, c, kind)
	w := walk{schemas: doc.Components.Schemas, active: map[visit]bool{}}
	w.value("", reflect.TypeFor[T](), doc.root)
	for _, finding := range w.findings {
		t.Errorf("kubetest: %s: %s", kind, finding)
	}
}

// A walk compares a Go type with a schema.
type walk struct {
	schemas  map[string]*schema // by name
	active   map[visit]bool     // the comparisons under way, which end a recursive type
	findings []string
}

type visit struct {
	typ    reflect.Type
	schema *schema
}

func (w *walk) report(path, format string, args ...any) {
	path = cmp.Or(strings.TrimPrefix(path, "."), "the whole object")
	w.findings = append(w.findings, path+": "+fmt.Sprintf(format, args...))
}

func (w *walk) value(path string, t reflect.Type, s *schema) {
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
func (w *walk) field(path string, f field, parent *schema) {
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
	case parent.named && f.owner == reflect.TypeFor[kube.Condition]() && name == "observedGeneration":
		// Most built-in kinds have conditions that differ from the standard one in this field alone.
	case len(parent.Properties) == 0:
		w.report(path, "the schema has no fields here; add this one to the CRD, or remove it")
	default:
		w.report(path, "the schema has no such field; the nearest is %q", nearest(name, parent.names()))
	}
}

// resolve follows a reference, which may be wrapped in an allOf.
func (w *walk) resolve(s *schema) *schema {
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
func holds(t reflect.Type, s *schema) bool {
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

// A schema is the part of an OpenAPI schema that decides which Go types fit.
type schema struct {
	rules
	Properties           map[string]*schema
	AdditionalProperties *schema // of the values of a map
	Items                *schema

	Ref   string `json:"$ref"`
	AllOf []schema
	Kinds []groupVersionKind `json:"x-kubernetes-group-version-kind"`
	named bool               // it is a built-in type or the root of a CRD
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
func (s *schema) UnmarshalJSON(data []byte) error {
	if data[0] != '{' { // additionalProperties may be a boolean
		return nil
	}
	type plain schema
	var raw struct {
		plain
		IntOrString                        bool `json:"x-kubernetes-int-or-string"`
		OneOf                              []schema
		Enum                               []any
		ExclusiveMinimum, ExclusiveMaximum bool
	}
	raw.Minimum, raw.Maximum, raw.MaxItems = math.MinInt64, math.MaxInt64, math.MaxInt64
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*s = schema(raw.plain)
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
func (s *schema) narrow(enum []any, exclusiveMinimum, exclusiveMaximum bool) {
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

func (s *schema) names() []string { return slices.Sorted(maps.Keys(s.Properties)) }

// lookup returns the property that a field of that name reads, or else name itself.
func (s *schema) lookup(name string) (property string, found bool) {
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
func (s *schema) describe() (sent, goType string) {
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

// A document holds the schemas of one version of a group.
type document struct {
	Components struct{ Schemas map[string]*schema }
	root       *schema // of the kind that was asked for
}

var (
	errNoSchema = errors.New("the server serves the kind, but /openapi/v3 does not describe it")
	errStale    = errors.New("the server still publishes an earlier schema")
)

// unseenCRDWait is how long a client that may not read CRDs waits for a missing
// schema. Such a client cannot tell a new CRD from one that does not exist.
const unseenCRDWait = 10 * time.Second

// waitForSchema returns the kind's document. The server publishes a CRD's schema some
// time after it has stored the CRD, so the stored CRD says what to wait for.
func waitForSchema(t testing.TB, c *kube.Client, kind kube.Kind) (doc *document) {
	t.Helper()
	start := time.Now()
	waitFor(t, func() (err error) {
		t.Helper()
		var resolved kube.Kind
		doc, resolved, err = publishedSchema(t.Context(), c, kind)
		if !errors.Is(err, kube.ErrNotServed) && !errors.Is(err, errNoSchema) {
			check(t, err)
		}
		stored, crdErr := storedSchema(t.Context(), c, resolved)
		switch {
		case errors.Is(crdErr, kube.ErrForbidden) && time.Since(start) < unseenCRDWait:
			return err
		case crdErr != nil && !errors.Is(crdErr, kube.ErrForbidden):
			check(t, crdErr)
		case stored == nil: // nothing is on its way
			check(t, err)
		case err == nil && !sameSchema(doc.root, stored, true):
			return fmt.Errorf("%w of %s", errStale, kind)
		}
		return err
	})
	return doc
}

// waitOutStaleSchemas waits until the server publishes no earlier schema of a CRD
// that was just applied. A client that may not read the CRD could not tell.
func waitOutStaleSchemas(t testing.TB, c *kube.Client, applied kube.Object) {
	t.Helper()
	versions, _ := applied.Get("spec", "versions")
	list, _ := versions.([]any)
	for _, version := range list {
		fields, _ := version.(map[string]any)
		kind := kube.Kind{
			Group: applied.GetString("spec", "group"), Version: kube.Object(fields).GetString("name"),
			Plural: applied.GetString("spec", "names", "plural"),
		}
		waitFor(t, func() error {
			// A schema that is missing or cannot be read misleads nobody.
			doc, _, err := publishedSchema(t.Context(), c, kind)
			stored, _ := storedSchema(t.Context(), c, kind)
			if err == nil && stored != nil && !sameSchema(doc.root, stored, true) {
				return fmt.Errorf("%w of %s", errStale, kind)
			}
			return nil
		})
	}
}

// publishedSchema returns the kind's document, and the kind as far as discovery completes it.
func publishedSchema(ctx context.Context, c *kube.Client, kind kube.Kind) (*document, kube.Kind, error) {
	resolved, err := c.Resolve(ctx, kind)
	if err != nil {
		return nil, kind, fmt.Errorf("no schema of %s: %w", kind, err)
	}
	doc, err := fetchDocument(ctx, c, resolved)
	if err != nil {
		return nil, resolved, fmt.Errorf("no schema of %s: %w", kind, err)
	}
	for _, s := range doc.Components.Schemas {
		// The parts of a CRD have no names. A named schema without properties is a
		// built-in one that takes any object, such as RawExtension.
		s.named, s.PreservesUnknown = true, s.PreservesUnknown || len(s.Properties) == 0
		if slices.Contains(s.Kinds, groupVersionKind{resolved.Group, resolved.Version, resolved.Name}) {
			doc.root = s
		}
	}
	if doc.root == nil {
		return nil, resolved, fmt.Errorf("no schema of %s: %w", kind, errNoSchema)
	}
	return doc, resolved, nil
}

func fetchDocument(ctx context.Context, c *kube.Client, kind kube.Kind) (*document, error) {
	path := "/openapi/v3/apis/"
	if kind.Group == "" {
		path = "/openapi/v3/api/"
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, path+kind.APIVersion(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := c.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusNotFound {
		return nil, errNoSchema
	}
	if err := kube.CheckResponse(resp); err != nil {
		return nil, err
	}
	doc := &document{}
	return doc, json.NewDecoder(resp.Body).Decode(doc)
}

// storedSchema returns the schema in the CRD that serves kind, or nil if no CRD does.
func storedSchema(ctx context.Context, c *kube.Client, kind kube.Kind) (*schema, error) {
	type definition struct {
		Spec struct {
			Names    struct{ Kind string }
			Versions []struct {
				Name   string
				Served bool
				Schema struct{ OpenAPIV3Schema *schema }
			}
		}
	}
	if !strings.Contains(kind.Group, ".") || kind.Plural == "" { // the group of a CRD has a dot
		return nil, nil
	}
	crd, err := kube.For[definition](c, kube.CustomResourceDefinitions).Get(ctx, kind.Plural+"."+kind.Group)
	if errors.Is(err, kube.ErrNotFound) {
		return nil, nil
	}
	for _, version := range crd.Spec.Versions {
		if version.Served && version.Name == kind.Version && (kind.Name == "" || kind.Name == crd.Spec.Names.Kind) {
			return version.Schema.OpenAPIV3Schema, nil
		}
	}
	return nil, err
}

// sameSchema reports whether a published schema is that of a stored CRD. It leaves
// out the three fields that the server adds to the root and to embedded resources.
func sameSchema(published, stored *schema, isRoot bool) bool {
	if published == nil || stored == nil {
		return published == stored
	}
	properties := map[string]*schema{}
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
