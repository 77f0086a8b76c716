package kube_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/kube/kube"
)

// In these tables, YA and YB stand for the first lines of a YAML object of kind A or B,
// and JA and JB for the first members of the same objects in JSON.
var expandManifest = strings.NewReplacer(
	"YA", "apiVersion: v1\nkind: A\n", "YB", "apiVersion: v1\nkind: B\n",
	"JA", `"apiVersion":"v1","kind":"A"`, "JB", `"apiVersion":"v1","kind":"B"`,
).Replace

var manifestCases = []struct{ name, text, want string }{
	{"nothing", "", `null`},
	{"only comments", "# a\n---\n# b", `null`},
	{"documents", "YA---\nYB", `[{JA},{JB}]`},
	{"empty documents", "---\n# a\n---\nYA---\n\n---\nnull\n--- # b\nYB---", `[{JA},{JB}]`},
	{"comment on a marker", "YA---#b\nYB", `[{JA},{JB}]`},
	{"end markers and directives", "YA...\n%TAG !e! tag:example.com:\n---\nYB...\n# end", `[{JA},{JB}]`},
	{"joined files with byte order marks", "\ufeffYA---\n\ufeffYB\ufeff---\nYA", `[{JA},{JB},{JA}]`},
	{"marker in a block scalar", "YAv: |\n  ---\n  a\n", `[{JA,"v":"---\na\n"}]`},
	{"last line without a newline", "YAv: |\n  a", `[{JA,"v":"a\n"}]`},
	{"JSON stream", "{JA}{JB}\n\t{JA}", `[{JA},{JB},{JA}]`},
	{"JSON and then YAML", "{JA}\n---\nYB", `[{JA},{JB}]`},
	{"characters that only JSON allows", "{JA,\"v\":\"\x7f\u0085\u2028\"}", "[{JA,\"v\":\"\x7f\u0085\\u2028\"}]"},
	{"List", "apiVersion: v1\nkind: List\nitems: [{JA}, {apiVersion: v1, kind: List, items: [{JB}]}]", `[{JA},{JB}]`},
	{"empty List", "apiVersion: v1\nkind: List\nitems:\n---\napiVersion: v1\nkind: AList\nitems: []", `null`},
	{"typed list", "apiVersion: v1\nkind: AList\nitems: [{v: 1}, {JB}]", `[{JA,"v":1},{JB}]`},
	{"kind that ends in List", "apiVersion: v1\nkind: AllowList", `[{"apiVersion":"v1","kind":"AllowList"}]`},
	{"list of another kind", "apiVersion: v1\nkind: list\nitems: [{JA}]", `[{JA}]`},
	{"named object with items", "YAmetadata: {name: a}\nitems: []", `[{"apiVersion":"v1","items":[],"kind":"A","metadata":{"name":"a"}}]`},
	{"YAML 1.1", "YAv: [on, no, 0644, '0644', 1.10, 12:30, 2026-01-02]", `[{JA,"v":[true,false,420,"0644",1.1,"12:30","2026-01-02"]}]`},
	{"exact integers", "YAv: [9007199254740993, 18446744073709551615, 2500000.0, 1e6]", `[{JA,"v":[9007199254740993,18446744073709551615,2500000,1000000]}]`},
	{"keys that are no strings", "YAv: {0x10: a, yes: b, 1.50: c, 1e6: d, .Inf: e}", `[{JA,"v":{".inf":"e","1.5":"c","16":"a","1e+06":"d","true":"b"}}]`},
	{"repeated key", "YAv: 1\nv: 2", `[{JA,"v":2}]`},
}

var manifestErrors = []struct{ text, want string }{
	{"YA---\napiVersion: v1\nv: hunter2", "document 2, line 4: the object has no kind"},
	{"# a\n---\nkind: hunter2", "document 1, line 3: the object has no apiVersion"},
	{"YA---\n---\nhunter2", "document 3, line 5: expected an object with an apiVersion and a kind, not a string"},
	{"- hunter2", "document 1, line 1: expected an object with an apiVersion and a kind, not a list"},
	{"apiVersion: 1\nkind: A", "document 1, line 1: apiVersion must be a string"},
	{"apiVersion: v1\nkind: List\nitems:\n- {JA}\n- v: hunter2", "document 1, line 5: the object has no kind"},
	{"apiVersion: v1\nkind: List\nitems: hunter2", "document 1, line 3: items must be a list, not a string"},
	{"YA---\nYBv: \"hunter2\n---\nYA", "document 2, line 6: no closing quote"},
	{"YAv: &hunter2 1\n---\nYBv: *hunter2", "document 2, line 7: an alias names no earlier anchor"},
	{"YA---\nYBv: hunter2\xe9", "document 2, line 6: the text is not valid UTF-8"},
	{"YA---\nYB# \x00", "document 2, line 6: character U+0000"},
	{"YAv: [.inf]", "document 1, line 3: JSON has no infinity"},
	{"YA...\nYB", "document 1, line 4: expected --- before the next document"},
	{"{JA}\n{JB,\n\"v\":\"hunter2\"", "document 2, line 2: no closing }"},
	{"{JA}\nhunter2", "document 1, line 2: unexpected text"},
}

func TestParseManifest(t *testing.T) {
	for _, c := range manifestCases {
		t.Run(c.name, func(t *testing.T) {
			text := expandManifest(c.text)
			for _, data := range [][]byte{[]byte(text), []byte(strings.ReplaceAll(text, "\n", "\r\n")), inUTF16(text, binary.LittleEndian)} {
				equal(t, string(must(json.Marshal(must(kube.ParseManifest(data))(t)))(t)), expandManifest(c.want))
			}
		})
	}
}

func TestParseManifestErrors(t *testing.T) {
	for _, c := range manifestErrors {
		err := errOf(kube.ParseManifest([]byte(expandManifest(c.text))))
		fails(t, err, nil, c.want)
		lacks(t, fmt.Sprint(err), "hunter2")
	}
}

func TestParseManifestSharesNothingBetweenAliases(t *testing.T) {
	obj := must(kube.ParseManifest([]byte(expandManifest("YAa: &x {k: old}\nb: *x"))))(t)[0]
	check(t, obj.Set("new", "a", "k"))
	equal(t, obj.GetString("b", "k"), "old")
}

func TestParseManifestLimits(t *testing.T) {
	nested := func(depth int) string { return "YAv: " + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) }
	check(t, errOf(kube.ParseManifest([]byte(expandManifest(nested(200))))))
	for text, want := range map[string]string{
		nested(201): "nested more than 200 deep",
		"YAv: [" + strings.Repeat("0,", 3_000_000) + "]": "more than 3000000 values",
		"YA" + aliasBomb("x"):                            "aliases add more than 1000000 values",
		// Each document stays under the limit, but together they pass it.
		strings.Repeat("---\nYAa: &a "+strings.Repeat("x", 1<<16)+"\nb: ["+strings.Repeat("*a,", 600)+"]\n", 2): "document 2, line 10: aliases add more than",
	} {
		fails(t, errOf(kube.ParseManifest([]byte(expandManifest(text)))), nil, want)
	}
	fails(t, errOf(kube.ParseManifest(make([]byte, 128<<20+1))), nil, "larger than 128 MiB")
}

func TestParseManifestIsNotHeldToTheSizeOfAKubeconfig(t *testing.T) {
	data := expandManifest("YA") + "#" + strings.Repeat(" ", 16<<20)
	equal(t, len(must(kube.ParseManifest([]byte(data)))(t)), 1)
}

func TestManifestCorpus(t *testing.T) {
	total := 0
	for line := range publicCorpus(t, "manifests.jsonl") {
		var c struct {
			ID, YAML string
			Objects  []kube.Object
		}
		check(t, json.Unmarshal(line, &c))
		total++
		t.Run(c.ID, func(t *testing.T) {
			got := must(kube.ParseManifest([]byte(c.YAML)))(t)
			equal(t, len(got), len(c.Objects))
			for i := range min(len(got), len(c.Objects)) {
				equal(t, withPlainFloats(map[string]any(got[i])), withPlainFloats(map[string]any(c.Objects[i])))
			}
		})
	}
	if t.Logf("%d manifests", total); total == 0 {
		t.Error("the file holds no manifest")
	}
}

// withPlainFloats makes 1e-06 and 0.000001 equal, and keeps integers exact.
func withPlainFloats(tree any) any {
	switch v := tree.(type) {
	case json.Number:
		if f, err := v.Float64(); err == nil && strings.ContainsAny(string(v), ".eE") {
			return f
		}
	case []any:
		for i := range v {
			v[i] = withPlainFloats(v[i])
		}
	case map[string]any:
		for key := range v {
			v[key] = withPlainFloats(v[key])
		}
	}
	return tree
}

// Every object has an apiVersion and a kind, and is read the same way again from JSON.
func FuzzParseManifest(f *testing.F) {
	for _, c := range manifestCases {
		f.Add([]byte(expandManifest(c.text)))
	}
	for _, c := range manifestErrors {
		f.Add([]byte(expandManifest(c.text)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		objects, _ := kube.ParseManifest(data)
		for _, obj := range objects {
			if obj.GetString("apiVersion") == "" || obj.GetString("kind") == "" {
				t.Errorf("%v lacks an apiVersion or a kind", obj)
			}
			first := must(json.Marshal(obj))(t)
			again := must(kube.ParseManifest(first))(t)
			if second := must(json.Marshal(again))(t); !sameJSON("["+string(first)+"]", string(second)) {
				t.Errorf("%s is read as %s", first, second)
			}
		}
	})
}

// crdBundle returns at least size bytes of CRDs with long schemas, as generators write them.
func crdBundle(size int) []byte {
	var text bytes.Buffer
	for i := 0; text.Len() < size; i++ {
		fmt.Fprintf(&text, "---\napiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: k%d.example.com\n", i)
		text.WriteString("spec:\n  versions:\n  - name: v1\n    schema:\n      openAPIV3Schema:\n        properties:\n")
		for field := range 500 {
			fmt.Fprintf(&text, `          field%d:
            description: |-
              The number of seconds after which the check times out.
              The default is one second, which is also the minimum.
            format: int32
            minimum: 1
            type: integer
`, field)
		}
	}
	return text.Bytes()
}

func BenchmarkParseManifest(b *testing.B) {
	for _, megabytes := range []int{5, 50} {
		yaml := crdBundle(megabytes * 1e6)
		item := `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"settings"},"data":{"mode":"fast"}}`
		for _, form := range []struct {
			name string
			data []byte
		}{{"CRDs", yaml}, {"JSONOnOneLine", bytes.Repeat([]byte(item), len(yaml)/len(item))}} {
			b.Run(fmt.Sprintf("%s/%dMB", form.name, megabytes), func(b *testing.B) {
				b.SetBytes(int64(len(form.data)))
				b.ReportAllocs()
				for b.Loop() {
					must(kube.ParseManifest(form.data))(b)
				}
			})
		}
	}
}
