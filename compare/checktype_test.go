package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/openapi"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// An apiType is the type that k8s.io/api has for a kind.
type apiType struct {
	kind kube.Kind
	typ  reflect.Type
	doc  *openapi.Document
}

// check is kubetest.CheckType for a type that is known only at run time.
func (a apiType) check(typ reflect.Type) []string { return a.doc.Check(typ, a.doc.Find(a.kind)) }

// apiTypes returns the type of each built-in kind that the server serves.
func apiTypes(t *testing.T, c *kube.Client) (all []apiType) {
	docs := map[string]*openapi.Document{}
	for _, resource := range must(c.Discover(t.Context()))(t) {
		kind := resource.Kind
		typ := scheme.Scheme.AllKnownTypes()[schema.FromAPIVersionAndKind(kind.APIVersion(), kind.Name)]
		if typ == nil {
			if _, builtIn := kube.LookupKind(kind.APIVersion(), kind.Name); builtIn && kind != kube.CustomResourceDefinitions && kind != kube.APIServices {
				t.Errorf("k8s.io/api has no type for %s, and only CRDs and APIServices are in other modules", kind)
			}
			continue
		}
		if docs[kind.APIVersion()] == nil {
			docs[kind.APIVersion()] = openAPIDocument(t, c, kind)
		}
		doc := docs[kind.APIVersion()]
		if doc.Find(kind) == nil {
			t.Fatalf("got no schema of %s", kind)
		}
		all = append(all, apiType{kind, typ, doc})
	}
	if len(all) < 50 {
		t.Fatalf("got %d kinds, want at least 50", len(all))
	}
	slices.SortFunc(all, func(a, b apiType) int { return strings.Compare(a.kind.String(), b.kind.String()) })
	return all
}

func openAPIDocument(t *testing.T, c *kube.Client, kind kube.Kind) (doc *openapi.Document) {
	path := "/openapi/v3/apis/" + kind.APIVersion()
	if kind.Group == "" {
		path = "/openapi/v3/api/v1"
	}
	resp := must(c.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))(t)))(t)
	defer func() { _ = resp.Body.Close() }()
	testkit.Check(t, kube.CheckResponse(resp))
	testkit.Check(t, json.NewDecoder(resp.Body).Decode(&doc))
	return doc
}

// The server is too old for a field if its own decoder, which does not use the
// schema, calls the field unknown.
func TestCheckTypeAcceptsAPITypes(t *testing.T) {
	c := kubetest.Client(t)
	types, tooNew := apiTypes(t, c), 0
	for _, a := range types {
		for _, finding := range a.check(a.typ) {
			path, problem, _ := strings.Cut(finding, ": ")
			sent := strings.ReplaceAll(path, "[]", "[0]")
			obj := objectWith(path)
			if obj["status"] != nil { // only a copy may be created with one
				obj["metadata"] = kube.Object{"creationTimestamp": "2026-01-01T00:00:00Z"}
			}
			_, err := kube.For[kube.Object](c, a.kind).WithName("x").Create(t.Context(), obj, kube.DryRun())
			if !strings.HasPrefix(problem, "the schema has no") || err == nil || !strings.Contains(err.Error(), "unknown field") ||
				!strings.Contains(err.Error(), sent) {
				t.Errorf("%s: got the finding %q; want none, or that the server does not know the field, but it says: %v", a.kind, finding, err)
			}
			tooNew++
		}
	}
	t.Logf("%d kinds, with %d fields that the server is too old for", len(types), tooNew)
}

// objectWith returns an object that has nothing but the field at path.
func objectWith(path string) kube.Object {
	name, rest, nested := strings.Cut(path, ".")
	var value any
	if nested {
		value = objectWith(rest)
	}
	for strings.HasSuffix(name, "[]") {
		name, value = strings.TrimSuffix(name, "[]"), []any{value}
	}
	return kube.Object{name: value}
}

type errorRecorder struct {
	testing.TB
	messages []string
}

func (r *errorRecorder) Errorf(format string, args ...any) {
	r.messages = append(r.messages, strings.TrimPrefix(fmt.Sprintf(format, args...), "kubetest: v1 Pod: "))
}

// The other tests here call what CheckType calls.
func TestCheckTypeReportsWhatCheckFinds(t *testing.T) {
	c, r := kubetest.Client(t), &errorRecorder{TB: t}
	type pod struct {
		corev1.Pod
		Extra string `json:"sepc"`
	}
	kubetest.CheckType[pod](r, c, kube.Pods)
	equal(t, r.messages, apiType{kind: kube.Pods, doc: openAPIDocument(t, c, kube.Pods)}.check(reflect.TypeFor[pod]()))
	if len(r.messages) == 0 {
		t.Error("got no finding, want one for sepc")
	}
}

func TestCheckTypeFindsMutatedTags(t *testing.T) {
	random, found := rand.New(rand.NewPCG(1, 2)), 0
	for _, a := range apiTypes(t, kubetest.Client(t)) {
		before := a.check(a.typ)
		for range 100 {
			m := mutation{random: random}
			mutant := m.apply("", a.typ)
			tooNew := func(finding string) bool {
				path, _, _ := strings.Cut(finding, ": ")
				rest, ok := strings.CutPrefix(m.parent+m.right, path)
				return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
			}
			if m.wrong == "" || slices.ContainsFunc(before, tooNew) {
				continue
			}
			added := slices.DeleteFunc(a.check(mutant), func(finding string) bool { return slices.Contains(before, finding) })
			if len(added) != 1 || !strings.HasPrefix(added[0], m.parent+m.wrong+": ") || m.unmistakable && !strings.HasSuffix(added[0], strconv.Quote(m.right)) {
				t.Errorf("%s with %s%s for %s: got the new findings %q, want one that names both", a.kind, m.parent, m.wrong, m.right, added)
			}
			found++
		}
	}
	if found < 4000 {
		t.Errorf("tried %d mutations, want at least 4000", found)
	}
	t.Logf("tried %d mutations", found)
}

// A mutation misspells one tag, somewhere in a type.
type mutation struct {
	random       *rand.Rand
	parent       string // the path of the field's struct, with a final dot
	right, wrong string // the tag; wrong is empty if nothing was changed
	unmistakable bool   // no other field's name is as near to wrong
}

// apply returns a copy of typ with the mutation.
func (m *mutation) apply(path string, typ reflect.Type) reflect.Type {
	switch typ.Kind() {
	case reflect.Pointer:
		return reflect.PointerTo(m.apply(path, typ.Elem()))
	case reflect.Slice:
		return reflect.SliceOf(m.apply(path+"[]", typ.Elem()))
	case reflect.Map:
		return reflect.MapOf(typ.Key(), m.apply(path+".*", typ.Elem()))
	}
	fields := flatFields(typ)
	for i := range fields {
		fields[i].Name = "F" + strconv.Itoa(i)
	}
	f := &fields[m.random.IntN(len(fields))]
	if hasFields(f.Type) && m.random.IntN(8) > 0 {
		f.Type = m.apply(path+"."+tagName(*f), f.Type)
		return reflect.StructOf(fields)
	}
	m.parent, m.right = strings.TrimPrefix(path+".", "."), tagName(*f)
	wrong := m.misspell(m.right)
	isOther := func(other reflect.StructField) bool {
		return tagName(other) != m.right && strings.EqualFold(tagName(other), wrong)
	}
	if wrong != m.right && !slices.ContainsFunc(fields, isOther) {
		m.wrong, f.Tag = wrong, reflect.StructTag(fmt.Sprintf("json:%q", wrong))
	}
	return reflect.StructOf(fields)
}

func (m *mutation) misspell(name string) string {
	i := m.random.IntN(len(name))
	switch m.random.IntN(5) {
	case 0:
		m.unmistakable = true
		return strings.ToLower(name)
	case 1:
		m.unmistakable = true
		return name[:i] + strings.ToUpper(name[i:i+1]) + name[i+1:]
	case 2:
		m.unmistakable = true
		return "_" + name
	case 3:
		return name[:i] + name[i+1:]
	default:
		return name[:i] + "q" + name[i+1:]
	}
}

func tagName(f reflect.StructField) string {
	name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
	return name
}

// flatFields returns a struct's fields, with those of inline structs in their place.
func flatFields(typ reflect.Type) (fields []reflect.StructField) {
	for f := range typ.Fields() {
		if tagName(f) == "" {
			fields = append(fields, flatFields(f.Type)...)
		} else if tagName(f) != "-" {
			fields = append(fields, reflect.StructField{Type: f.Type, Tag: f.Tag})
		}
	}
	return fields
}

// hasFields reports whether typ leads to a struct whose tags encoding/json reads.
func hasFields(typ reflect.Type) bool {
	switch {
	case reflect.PointerTo(typ).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return false
	case typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map:
		return hasFields(typ.Elem())
	}
	return typ.Kind() == reflect.Struct && len(flatFields(typ)) > 0
}
