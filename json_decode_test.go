package kube_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
)

type (
	leaf struct{ A, B int }
	Left struct {
		A    string
		Both leaf
	}
	Right struct {
		B    []leaf
		Both struct{ K int }
		Left `json:"k"`
	}
	embedding struct {
		Left
		*Right
		leaf
		S *embedding
	}
	shadowing struct {
		Left
		Both struct{ S int } `json:"both"`
		BOTH struct{ K int }
	}
	tagged struct {
		Skipped int             `json:"-"`
		Dash    leaf            `json:"-,"` //nolint:staticcheck // the odd tag is the point
		Quoted  int             `json:"a,string"`
		Kelvin  leaf            `json:"k,omitempty"`
		LongS   []*leaf         `json:"s"`
		Raw     json.RawMessage `json:"b"`
		Meta    kube.ObjectMeta `json:"metadata"`
	}
	containers struct {
		A    map[string]leaf
		B    [2]**leaf
		K    map[int][]leaf
		S    any
		Both tree
	}
	direct struct {
		leaf
		K        map[string]string
		S        []direct
		Both     *direct
		Name     string
		X        int8
		Kind     *verbatim
		Metadata struct {
			A    []byte
			B    []*struct{ verbatim }
			K    []string
			S    *time.Time
			Name *bool
			Kind *json.Number
			Both *any
		}
	}
	tree     map[string][]tree
	verbatim struct{ A, Text string }
	custom   struct {
		A    verbatim
		B    map[string]*verbatim
		K    netip.Addr
		S    time.Time
		Both struct{ verbatim }
	}
)

func (v *verbatim) UnmarshalJSON(data []byte) error {
	v.Text = string(data)
	return nil
}

func agrees[T any](t *testing.T, c *kube.Client, data []byte) {
	var want T
	wantErr := json.Unmarshal(data, &want)
	got, err := kube.Decode[T](c, data)
	if (err == nil) != (wantErr == nil) || err == nil && !reflect.DeepEqual(got, want) {
		t.Errorf("%T from %s:\n got %+v, %v\nwant %+v, %v", want, data, got, err, want, wantErr)
	}
	if err := kube.CheckDecodes[T](c, data); (err == nil) != (wantErr == nil) {
		t.Errorf("%T from %s: checking without decoding gives %v, want %v", want, data, err, wantErr)
	}
}

func agreesForEveryType(t *testing.T, c *kube.Client, data []byte) {
	if !bytes.HasPrefix(bytes.TrimLeft(data, " \t\r\n"), []byte("{")) {
		fails(t, errOf(kube.Decode[leaf](c, data)), nil)
		return
	}
	for _, agree := range []func(*testing.T, *kube.Client, []byte){
		agrees[struct{}], agrees[leaf], agrees[containers], agrees[custom], agrees[verbatim], agrees[tree],
		agrees[map[string]leaf], agrees[any], agrees[direct], agrees[*direct],
	} {
		agree(t, c, data)
	}
	// Unlike json.Unmarshal, we do not match a tag in another case, so these get each key in one case.
	lower := bytes.ReplaceAll(bytes.ToLower(bytes.ToUpper(data)), []byte(`\u`), []byte("u"))
	for _, agree := range []func(*testing.T, *kube.Client, []byte){agrees[*embedding], agrees[shadowing], agrees[tagged], agrees[unusual]} {
		agree(t, c, lower)
	}
	var want map[string]any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if got, err := kube.Decode[kube.Object](c, data); err == nil && (decoder.Decode(&want) != nil || !reflect.DeepEqual(map[string]any(got), want)) {
		t.Errorf("Object from %s is %v, want %v", data, got, want)
	}
}

type unusual struct {
	Ä leaf
	B struct {
		Odd   leaf `json:"a b"`
		Other leaf `json:"ä"`
	}
}

// randomJSON favours the keys that the types above declare, spelt in many ways.
func randomJSON(random *rand.Rand, depth int) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	kind := random.IntN(10)
	if depth > 3 || depth > 0 && kind < 3 {
		return pick("1", "1", "-0", "null", "null", "2.5e+3", "true", `"7"`, `"::1"`, `"\"}\\\u00e9\ud800"`, "\"\xff and more than eight bytes\"")
	}
	parts, isList := make([]string, random.IntN(4)), depth > 0 && kind < 5
	for i := range parts {
		parts[i] = randomJSON(random, depth+1)
		if !isList {
			key := pick("a", "A", `\u0041`, "b", "B", "k", "\u212a", "s", "\u017f", "both", "Both", "BOTH", "-", "1", "ä", "a b", "x", "metadata", "name", "kind")
			parts[i] = `"` + key + pick(`":`, `" : `) + parts[i]
		}
	}
	if isList {
		return "[" + strings.Join(parts, ",") + "]"
	}
	return pick("{", "{\n") + strings.Join(parts, pick(",", "\t, ")) + "}"
}

func TestDecodingEqualsUnmarshal(t *testing.T) {
	c, random := faulty(t, nil), seeded(0)
	for range 5000 {
		data := []byte(randomJSON(random, 0))
		agreesForEveryType(t, c, data)
		data[random.IntN(len(data))] = `{}[]",:\0-e. x`[random.IntN(14)]
		agreesForEveryType(t, c, data)
	}
}

func TestDecodingALongObjectEqualsUnmarshal(t *testing.T) {
	c, random := faulty(t, nil), seeded(0)
	for i := range 1000 {
		start := fmt.Sprintf(`{%q:%q,`, []string{"name", "s"}[i%2], strings.Repeat("long", 1000))
		agreesForEveryType(t, c, []byte(start+randomJSON(random, 0)[1:]))
	}
}

// A keeper breaks the rule that UnmarshalJSON copies its argument, which json.Unmarshal forgives.
type keeper struct{ Text []byte }

func (k *keeper) UnmarshalJSON(data []byte) error {
	k.Text = data
	return nil
}

func TestListedObjectsShareNoMemory(t *testing.T) {
	type object struct {
		Text   string
		Labels map[string]string
		Kept   keeper
	}
	var items []string
	for i := range 200 {
		items = append(items, fmt.Sprintf(`{"text":%q,"labels":{"%d":"é%[2]d"},"kept":[%[2]d]}`, strings.Repeat(fmt.Sprint(i), i*20), i))
	}
	body := `{"items":[` + strings.Join(items, ",") + "]}"
	var want struct{ Items []object }
	check(t, json.Unmarshal([]byte(body), &want))
	c := faulty(t, func(*http.Request) (*http.Response, error) { return respond(200, body) })
	equal(t, must(kube.For[object](c, kube.Kind{Group: "example.com", Version: "v1", Plural: "objects"}).List(t.Context()))(t), want.Items)
}

func FuzzDecode(f *testing.F) {
	c, random := faulty(f, nil), seeded(0)
	for range 100 {
		f.Add([]byte(randomJSON(random, 0)))
	}
	long := regexp.MustCompile(`\d{16,}`) // json.Unmarshal rounds these in an interface
	f.Fuzz(func(t *testing.T, data []byte) { agreesForEveryType(t, c, long.ReplaceAll(data, []byte("1"))) })
}

func TestATagMatchesExactlyItsKey(t *testing.T) {
	type env struct {
		Lower string `json:"no_proxy"`
		Plain string
	}
	type base struct {
		Env struct{ Other int } `json:"env"`
	}
	type direct struct {
		Env env `json:"env"`
	}
	type viaEncodingJSON struct {
		base
		Count int `json:"count,string"`
		Env   env `json:"env"`
	}
	c, want := faulty(t, nil), env{Lower: "lower", Plain: "any case"}
	data := []byte(`{"env":{"no_proxy":"lower","NO_PROXY":"upper","pLAIN":"any case"},"ENV":{"no_proxy":"wrong"}}`)
	equal(t, must(kube.Decode[direct](c, data))(t).Env, want)
	equal(t, must(kube.Decode[viaEncodingJSON](c, data))(t).Env, want)
	equal(t, must(kube.Decode[map[string]*env](c, data))(t)["env"], &want)

	type both struct {
		Lower string `json:"no_proxy"`
		Upper string `json:"NO_PROXY"`
	}
	equal(t, must(kube.Decode[both](c, []byte(`{"NO_PROXY":"upper","no_proxy":"lower","No_Proxy":"neither"}`)))(t), both{"lower", "upper"})
}

func TestALargeIntegerInAnInterfaceKeepsItsDigits(t *testing.T) {
	type inner struct{ Value any }
	type values struct {
		inner
		Count  int `json:"count,string"` // this leaves the whole struct to encoding/json
		Map    map[int]inner
		Array  [1]*any
		Number json.Number
		Object kube.Object
	}
	const numbers = `[9007199254740993,-1152921504606846976,9007199254740992,1,0.12345678901234567,{"a":2}]`
	var want any = []any{json.Number("9007199254740993"), json.Number("-1152921504606846976"), float64(1 << 53), 1.0, 0.12345678901234567, map[string]any{"a": 2.0}}
	c, data := faulty(t, nil), fmt.Appendf(nil, `{"value":%s,"map":{"1":{"value":%[1]s}},"array":[%[1]s],"number":1,"object":{"a":1}}`, numbers)
	equal(t, must(kube.Decode[inner](c, data))(t).Value, want)
	equal(t, must(kube.Decode[map[string]any](c, data))(t)["value"], want)
	got := must(kube.Decode[values](c, data))(t)
	equal(t, []any{got.Value, got.Map[1].Value, *got.Array[0], got.Number, got.Object["a"]}, []any{want, want, want, json.Number("1"), json.Number("1")})
}

type smallPod struct {
	Metadata kube.ObjectMeta
	Spec     struct{ NodeName string }
	Status   struct{ Phase, PodIP string }
}

func podClient(b *testing.B, body func(pod string) string) kube.Resource[smallPod] {
	var pod bytes.Buffer
	check(b, json.Compact(&pod, must(os.ReadFile("testdata/pod.json"))(b)))
	text := body(pod.String())
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	return kube.For[smallPod](faulty(b, func(req *http.Request) (*http.Response, error) {
		if isWatch(req) {
			return hanging(req.Context(), "")
		}
		return respond(200, text)
	}), kube.Pods)
}

func BenchmarkList(b *testing.B) {
	pods := podClient(b, func(pod string) string { return `{"items":[` + strings.Repeat(pod+",", 499) + pod + "]}" })
	for b.Loop() {
		must(pods.List(b.Context()))(b)
	}
}

func BenchmarkGet(b *testing.B) {
	pods := podClient(b, func(pod string) string { return pod })
	for b.Loop() {
		if _, err := pods.Get(b.Context(), "web"); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	pods := podClient(b, func(pod string) string { return `{"metadata":{"resourceVersion":"1"},"items":[` + pod + "]}" })
	cache := kube.NewCache(pods, nil)
	testkit.Go(b, cache.Run)
	check(b, cache.WaitSynced(b.Context()))
	all, _ := cache.Snapshot()
	key := kube.Key{Namespace: all[0].Metadata.Namespace, Name: all[0].Metadata.Name}
	b.SetBytes(0)
	for b.Loop() {
		cache.Get(key)
	}
}

func TestEveryByteInAString(t *testing.T) {
	c := faulty(t, nil)
	for b := range 256 {
		for at := range 18 {
			text := []byte(strings.Repeat("x", 18))
			text[at] = byte(b)
			agrees[struct{}](t, c, fmt.Appendf(nil, `{"a":"%s"}`, text))
		}
	}
}

func TestNestingLimit(t *testing.T) {
	nested := func(depth int) []byte {
		return []byte(`{"x":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}")
	}
	check(t, errOf(kube.Decode[leaf](faulty(t, nil), nested(10_000))))
	fails(t, errOf(kube.Decode[leaf](faulty(t, nil), nested(10_001))), nil, "10,000 deep")
}

func TestErrorOfAnUnmarshalerNamesTheField(t *testing.T) {
	type object struct {
		Status struct{ Conditions []kube.Condition }
	}
	text := `{"status":{"conditions":[{"type":"Ready"},{"lastTransitionTime":"tomorrow"}]}}`
	fails(t, errOf(kube.Decode[object](faulty(t, nil), []byte(text))), nil, "field status.conditions.lastTransitionTime: parsing time")
}

func TestListBodies(t *testing.T) {
	const a, b = `{"metadata":{"name":"a"}}`, `{"metadata":{"name":"b"}}`
	list := func(body string) ([]configMap, error) {
		return configMaps(faulty(t, func(*http.Request) (*http.Response, error) { return respond(200, body) })).List(t.Context())
	}
	for body, want := range map[string][]string{
		" [" + a + ",\n" + b + "]\n":                                  {"a", "b"},
		`{"items":[` + a + `],"kind":"X","metadata":{"continue":""}}`: {"a"},
		`{"items":null}`:           nil,
		`{"kind":"ConfigMapList"}`: nil,
		`[]`:                       nil,
	} {
		equal(t, names(must(list(body))(t)), want)
	}
	for body, want := range map[string]string{
		`{}`: "not a list", `{"kind":"Status"}`: "not a list", `<html>`: "malformed", `null`: "malformed", `[null]`: "malformed",
		`{"items":{}}`: "malformed", `[` + a + `,]`: "malformed", `[] []`: "malformed", `[{"skipped":[1,}]}]`: "malformed",
		`[{"skipped":"\x"}]`: "malformed", `{"items":[],"metadata":{"continue":1}}`: "malformed",
		`{"items":[],"metadata":{"continue":"loop"}}`: "again and again",
		`[{"metadata":{"name":"a"},"data":7}]`:        "ConfigMap a does not fit",
		`[{"x":` + strings.Repeat("[", 20_000):        "nested",
	} {
		got, err := list(body)
		fails(t, err, nil, want)
		equal(t, got, nil)
	}
	whole := `{"kind":"List","items":[` + a + `,{"x":[1.5e3,true,null,"\u00e9"]}],"metadata":{}}`
	for n := range len(whole) {
		fails(t, errOf(list(whole[:n])), io.ErrUnexpectedEOF)
	}
}

func TestListsMayArriveInAnyPieces(t *testing.T) {
	random := seeded(0)
	for range 200 {
		body := "[" + randomJSON(random, 0) + " ," + randomJSON(random, 0) + "] "
		var want []map[string]any
		check(t, json.Unmarshal([]byte(body), &want))
		cut := len(body) - random.IntN(2)*(2+random.IntN(len(body)-2))
		got, err := kube.For[map[string]any](faulty(t, func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(body[:cut])))}, nil
		}), kube.Kind{Version: "v1", Plural: "things"}).List(t.Context())
		if cut < len(body) {
			fails(t, err, io.ErrUnexpectedEOF)
			want = nil
		}
		equal(t, got, want)
	}
}
