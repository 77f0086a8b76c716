package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/apitypes"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// fillRandomly sets a value, with many zeros and nils in it.
func fillRandomly(random *rand.Rand, v reflect.Value, depth int) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	text := func() string { return pick("", "", "a", "two words", "<&>", "\"\\\n\x00\x7f", "é\u2028😀", "\xff") }
	embedded := []byte(pick(`{}`, `{"f:a":{".":{}}}`, "{\"a\": [1,\n\"<\"]}", `9007199254740993`))
	at := time.Unix(random.Int64N(2)*random.Int64N(4e9), 1000*random.Int64N(1e6))
	if depth > 0 && random.IntN(5) == 0 || depth > 14 {
		return
	}
	switch p := v.Addr().Interface().(type) {
	case *metav1.TypeMeta:
	case *metav1.Time:
		p.Time = at.Truncate(time.Second)
	case *metav1.MicroTime:
		p.Time = at
	case *resource.Quantity:
		*p = resource.MustParse(pick("0", "500m", "1Gi", "1e3", "-7"))
	case *intstr.IntOrString:
		*p = []intstr.IntOrString{intstr.FromInt32(-random.Int32N(3)), intstr.FromString(text())}[random.IntN(2)]
	case *metav1.FieldsV1:
		_ = p.UnmarshalJSON(embedded) // it only copies the text
	case *runtime.RawExtension:
		p.Raw = embedded
	case *apiextensionsv1.JSON:
		p.Raw = embedded
	case *[]byte:
		*p = []byte(text())
	default:
		fillByKind(random, v, depth, text)
	}
}

func fillByKind(random *rand.Rand, v reflect.Value, depth int, text func() string) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text())
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Int32, reflect.Int64:
		v.SetInt(int64(random.Uint64()) >> (64 - v.Type().Bits()) * random.Int64N(2))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillRandomly(random, v.Elem(), depth+1)
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[apiextensionsv1.JSONSchemaProps]() {
			depth += 2 // it holds itself in many fields
		}
		for _, field := range v.Fields() {
			fillRandomly(random, field, depth+1)
		}
	case reflect.Slice:
		n := random.IntN(3)
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fillRandomly(random, v.Index(i), depth+1)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for range random.IntN(3) {
			value := reflect.New(v.Type().Elem()).Elem()
			fillRandomly(random, value, depth+1)
			v.SetMapIndex(reflect.ValueOf(strings.ToValidUTF8(text(), "")).Convert(v.Type().Key()), value)
		}
	}
}

// A randomList is a list of one kind, in both encodings.
type randomList struct {
	kind           kube.Kind
	typ            reflect.Type
	json, protobuf []byte
}

// randomLists returns a list of each built-in kind that has one.
func randomLists(t *testing.T) (lists []randomList) {
	scheme, types := apitypes.Scheme(), apitypes.BuiltIn()
	serializer := protobuf.NewSerializer(scheme, scheme)
	for i, kind := range slices.SortedFunc(maps.Keys(types), func(a, b kube.Kind) int { return strings.Compare(a.String(), b.String()) }) {
		gvk := schema.GroupVersionKind{Group: kind.Group, Version: kind.Version, Kind: kind.Name + "List"}
		list, err := scheme.New(gvk)
		if err != nil {
			continue // a review or a Binding
		}
		items, random := reflect.ValueOf(list).Elem().FieldByName("Items"), rand.New(rand.NewPCG(*seed, uint64(i)))
		items.Set(reflect.MakeSlice(items.Type(), 20, 20))
		for n := range items.Len() {
			fillRandomly(random, items.Index(n), 0)
		}
		list.GetObjectKind().SetGroupVersionKind(gvk)
		// The server encodes what it has read back from etcd, where an empty list becomes nil.
		stored := must(runtime.Decode(serializer, must(runtime.Encode(serializer, list))(t)))(t)
		lists = append(lists, randomList{kind, types[kind], must(json.Marshal(stored))(t), must(runtime.Encode(serializer, stored))(t)})
	}
	return lists
}

type typedLister struct {
	typ  reflect.Type
	list func(*testing.T, *kube.Client, kube.Kind) any
}

func lister[P any]() typedLister {
	return typedLister{reflect.TypeFor[P]().Elem(), func(t *testing.T, c *kube.Client, kind kube.Kind) any {
		return must(kube.For[P](c, kind).List(t.Context()))(t)
	}}
}

func TestProtobufAndJSONGiveTheSameAPITypes(t *testing.T) {
	t.Parallel()
	var needJSON []string
	lists := randomLists(t)
	equal(t, len(lists), len(typedListers))
	for _, l := range lists {
		lister := typedListers[slices.IndexFunc(typedListers, func(e typedLister) bool { return e.typ == l.typ })]
		want := lister.list(t, testkit.Faulty(t, func(*http.Request) (*http.Response, error) { return testkit.Respond(200, string(l.json)) }), l.kind)
		got := lister.list(t, testkit.Faulty(t, func(req *http.Request) (*http.Response, error) {
			if !strings.HasPrefix(req.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
				needJSON = append(needJSON, l.kind.Name)
				return testkit.Respond(200, string(l.json))
			}
			return testkit.Respond(200, string(l.protobuf), "Content-Type", runtime.ContentTypeProtobuf)
		}), l.kind)
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s differs over protobuf", l.kind)
			equal(t, got, want)
		}
	}
	// These have a schema, a nested kind, and a user's extra values.
	equal(t, needJSON, []string{"CustomResourceDefinition", "StatefulSet", "CertificateSigningRequest"})
}

// partialType returns the source of a type with some of t's fields, or "" if protobuf does not have t.
func partialType(random *rand.Rand, t reflect.Type, depth int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	leaf := func(types ...string) string { return pick(append(types, "*"+types[0], "any", "json.RawMessage")...) }
	switch reflect.Zero(t).Interface().(type) {
	case metav1.Time, metav1.MicroTime:
		return leaf("time.Time", "string")
	case resource.Quantity:
		return leaf("string")
	case intstr.IntOrString, metav1.FieldsV1, runtime.RawExtension, apiextensionsv1.JSON:
		return leaf("json.RawMessage")
	case []byte:
		return leaf("[]byte", "string")
	}
	if _, isMessage := t.MethodByName("Marshal"); isMessage || depth > 12 || t.Kind() == reflect.Float64 || strings.HasPrefix(t.Name(), "JSONSchemaPropsOr") {
		return ""
	}
	switch t.Kind() {
	case reflect.Pointer:
		return partialType(random, t.Elem(), depth)
	case reflect.Slice, reflect.Map:
		element := partialType(random, t.Elem(), depth+1)
		if element != "" && t.Kind() == reflect.Map {
			return "map[string]" + element
		} else if element != "" && t.Elem().Kind() == reflect.String {
			return leaf("[]" + element)
		} else if element != "" {
			return "[]" + element
		}
		return ""
	case reflect.Struct:
		return pick("", "*") + "struct {\n" + partialFields(random, t, depth) + "}"
	}
	return leaf(t.Kind().String(), t.Kind().String())
}

func partialFields(random *rand.Rand, t reflect.Type, depth int) (fields string) {
	for f := range t.Fields() {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Type == reflect.TypeFor[metav1.TypeMeta]() && depth > 0:
		case key == "":
			fields += partialFields(random, f.Type, depth)
		case depth > 0 && random.IntN(t.NumField()) >= 4:
		default:
			if typ := partialType(random, f.Type, depth+1); typ != "" && (random.IntN(4) > 0 || !strings.EqualFold(key, f.Name)) {
				fields += fmt.Sprintf("F%s %s `json:%q`\n", f.Name, typ, key)
			} else if typ != "" {
				fields += f.Name + " " + typ + "\n"
			}
		}
	}
	return fields
}

// A type parameter cannot be made at run time, so this test writes a program and runs it.
func TestProtobufAndJSONGiveTheSamePartialTypes(t *testing.T) {
	t.Parallel()
	const typesPerKind = 2
	dir, lists, random := t.TempDir(), randomLists(t), rand.New(rand.NewPCG(*seed, 0))
	program := bytes.NewBuffer(must(os.ReadFile("testdata/partial.go.txt"))(t))
	program.WriteString("\nfunc main() {\n")
	for i, l := range lists {
		name := filepath.Join(dir, fmt.Sprint(i))
		testkit.WriteFile(t, name+".json", l.json)
		testkit.WriteFile(t, name+".pb", l.protobuf)
		for range typesPerKind {
			fmt.Fprintf(program, "check[*struct {\n%s}](%#v, %q)\n", partialFields(random, l.typ, 0), l.kind, name)
		}
	}
	program.WriteString("}\n")
	out, err := exec.Command("go", "run", "-gcflags=-N -l", testkit.WriteFile(t, filepath.Join(dir, "main.go"), program.Bytes())).CombinedOutput()
	if want := strings.Repeat("same\n", len(lists)*typesPerKind); err != nil || string(out) != want {
		t.Errorf("want the same values from both encodings, got %v and:\n%.20000s", err, strings.ReplaceAll(string(out), "same\n", ""))
	}
}

// createWebPod stores testdata/pod.json, with its status, as the pod "web".
func createWebPod(t testing.TB, c *kube.Client) kube.Resource[kube.Object] {
	pods, template := kube.For[kube.Object](c, kube.Pods), readObject("../testdata/pod.json")
	status := kube.Object{"status": template["status"]}
	template.Delete("metadata", "name")
	template.Delete("status")
	must(pods.WithName("web").Create(t.Context(), template))(t)
	must(pods.Subresource("status").Patch(t.Context(), "web", kube.MergePatch(status)))(t)
	return pods
}

func TestProtobufAndJSONInTurnCauseNoEvent(t *testing.T) {
	t.Parallel()
	config, ctx := kubetest.Config(t), t.Context()
	pods := createWebPod(t, kubetest.Connect(t, config))

	var lists, streams, inProtobuf, checks atomic.Int32
	config.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
			turn := &lists
			if testkit.IsWatch(req) {
				turn = &streams
			}
			if req.URL.Query().Get("limit") != "1" && turn.Add(1)%2 == 0 {
				req = req.Clone(req.Context())
				req.Header.Set("Accept", "application/json")
			}
			resp, err := next.RoundTrip(req)
			if err == nil && strings.HasPrefix(resp.Header.Get("Content-Type"), runtime.ContentTypeProtobuf) {
				inProtobuf.Add(1)
			}
			return resp, err
		})
	}
	events := make(chan string, 100)
	opts := &kube.WatchOptions{Relist: 50 * time.Millisecond, ServerTimeout: time.Second, OnReport: func(r kube.WatchReport) {
		if r.Type == kube.WatchRelisted {
			checks.Add(1)
		}
	}}
	testkit.Go(t, func(ctx context.Context) error {
		for event, err := range kube.For[corev1.Pod](kubetest.Connect(t, config), kube.Pods).Watch(ctx, opts) {
			if err == nil {
				events <- string(event.Type) + " " + event.Object.Labels["step"]
			}
		}
		return nil
	})
	equal(t, testkit.Receive(t, events), "ADDED ")
	for _, step := range []string{"1", "2", "3"} {
		checksBefore, streamsBefore := checks.Load(), streams.Load()
		testkit.Eventually(t, "checks and a new stream", func() bool { return checks.Load() > checksBefore+2 && streams.Load() > streamsBefore })
		must(pods.Patch(ctx, "web", testkit.Merge(`{"metadata":{"labels":{"step":"`+step+`"}}}`)))(t)
		equal(t, testkit.Receive(t, events), "MODIFIED "+step)
	}
	equal(t, inProtobuf.Load() > 3, true)
}
