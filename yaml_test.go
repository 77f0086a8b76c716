package kube_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/kube/kube"
)

var yamlValues = map[string]string{
	"":                                                          `null`,
	"# only\n\n":                                                `null`,
	"a: b # c\nd: e#f":                                          `{"a":"b","d":"e#f"}`,
	"a:\n- b\n-\n- - c\n  - d: e\n    f: g":                     `{"a":["b",null,["c",{"d":"e","f":"g"}]]}`,
	"{a: [b, {c: d}, e: f,], \"g\":1, h}":                       `{"a":["b",{"c":"d"},{"e":"f"}],"g":1,"h":null}`,
	"a: {u: https://h:1/p?q=1}":                                 `{"a":{"u":"https://h:1/p?q=1"}}`,
	"a: one\n  two\n\n  three":                                  `{"a":"one two\nthree"}`,
	"- 'it''s \\n\n  so'":                                       `["it's \\n so"]`,
	`"\t\x41\u00e9\U0001F600\ud83d\ude00"`:                      `"\tAé😀😀"`,
	"\"a\\\n  b\"":                                              `"ab"`,
	"- |\n a\n  b\n\n- |-\n a\n- |+\n a\n\n":                    `["a\n b\n","a","a\n\n"]`,
	"- >\n a\n b\n\n c\n  d\n- |2\n    a":                       `["a b\nc\n d\n","  a"]`,
	"[yes, Off, n, ~, null, 0x1f, 010, 1_000, 1e3, .5]":         `[true,false,false,null,null,31,8,1000,1000,0.5]`,
	"[12:30, 2001-01-01, 1.2.3, 'yes', 0xg, nul, tRue]":         `["12:30","2001-01-01","1.2.3","yes","0xg","nul","tRue"]`,
	"[!!str 1, !!int '2', !!binary aGk=, !!null '', !mine 3]":   `["1",2,"hi",null,"3"]`,
	"a: &x {k: 1}\nb: *x\nc:\n  <<: [*x, {k: 2, l: 2}]\n  m: 3": `{"a":{"k":1},"b":{"k":1},"c":{"k":1,"l":2,"m":3}}`,
	"%YAML 1.1\n---\na: 1\n...\n---\nb: 2":                      `{"a":1}`,
	"[!a%21 1, !!%69nt '2']":                                    `["1",2]`,
	"? a\n: b\nA: c":                                            `{"A":"c","a":"b"}`,
	"\ufeffa: |\r\n  b\r\n  c\r\nd: e\r\n":                      `{"a":"b\nc\n","d":"e"}`,
	"{\n\t\"a\": [\n\t\t1\n\t],\n\t\"b\":\"\\/\"\n}":            `{"a":[1],"b":"/"}`,
}

var yamlRefusals = map[string]string{
	"a: 1\n\tb: 2":          "line 2: ",
	"a:\n\t- b":             "line 2: a tab cannot indent",
	"a:\n    b: 1\n  c: 2":  "line 3: the indentation",
	"a: b: c":               `line 1: unexpected ":"`,
	"a: 1\nb: \"c\n":        "line 2: no closing quote",
	"a: 1\nb: [c,\n":        "line 2: no closing ]",
	"a: \"C:\\Users\"":      "line 1: invalid escape",
	"a:\u00a0b\nc: d":       "no-break space",
	"// note\n{\n\"a\": 1}": "a comment starts with #",
	"a: *b":                 "line 1: an alias names no earlier anchor",
	"a: &b [*b]":            "line 1: an alias names no earlier anchor",
	"a: !!int b":            "line 1: the value does not fit its tag",
	"<<: a":                 "line 1: << takes a mapping",
	"a: 1\nb: \x00":         "line 2: character U+0000",
	"a: 1\nb: caf\xe9":      "line 2: the text is not valid UTF-8",
	"\xff\xfea":             "not valid UTF-16",
}

func TestYAML(t *testing.T) {
	for text, want := range yamlValues {
		for _, data := range [][]byte{[]byte(text), inUTF16(text, binary.LittleEndian), inUTF16(text, binary.BigEndian)} {
			if got, err := kube.YAMLToJSON(data); got != want {
				t.Errorf("%q is %s (%v), want %s", data, got, err, want)
			}
		}
	}
	for text, want := range yamlRefusals {
		fails(t, errOf(kube.YAMLToJSON([]byte(text))), nil, want)
	}
}

// aliasBomb returns a short mapping that holds leaf a billion times.
func aliasBomb(leaf string) string {
	text := "a0: &a0 " + leaf + "\n"
	for i := range 30 {
		text += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	return text
}

func sameJSON(a, b string) bool {
	var x, y any
	return json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

// publicCorpus returns the lines of a file of public test cases, which this repository does not hold.
func publicCorpus(t *testing.T, name string) iter.Seq[[]byte] {
	const dir = "../shared"
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		t.Skipf("needs the public cases in %s/%s, and there is no such folder; see docs/testing.md", dir, name)
	}
	return bytes.Lines(must(os.ReadFile(filepath.Join(dir, name)))(t))
}

func TestYAMLSuite(t *testing.T) {
	read, total := 0, 0
	for line := range publicCorpus(t, "yaml-suite.jsonl") {
		var doc struct {
			ID, YAML string
			JSON     json.RawMessage
		}
		check(t, json.Unmarshal(line, &doc))
		total++
		switch got, err := kube.YAMLToJSON([]byte(doc.YAML)); {
		case err != nil:
			t.Errorf("%s is refused: %v", doc.ID, err)
		case sameJSON(got, string(doc.JSON)):
			read++
		default:
			t.Errorf("%s is misread as %s, want %s", doc.ID, got, doc.JSON)
		}
	}
	if t.Logf("%d of %d documents give the expected value", read, total); total == 0 {
		t.Error("the file holds no document")
	}
}

// Whatever the parser accepts it reads the same way again when that is written as JSON.
func FuzzYAML(f *testing.F) {
	for _, cases := range []map[string]string{yamlValues, yamlRefusals, {manyContexts(2): ""}} {
		for text := range cases {
			f.Add([]byte(text))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if config, err := kube.ParseKubeconfig("", data); err == nil && config.Server == "" {
			t.Error("a Config has no server")
		}
		first, err := kube.YAMLToJSON(data)
		if err != nil || strings.ContainsFunc(first, func(r rune) bool { return r >= 0x7f }) {
			return // JSON leaves characters raw that YAML refuses
		}
		if second, err := kube.YAMLToJSON([]byte(first)); !sameJSON(first, second) {
			t.Errorf("%s is read as %s (%v)", first, second, err)
		}
	})
}

func TestYAMLLimits(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("[", 1<<20):                       "nested more than 100 deep",
		strings.Repeat("- ", 1<<20):                      "nested more than 100 deep",
		"%TAG !e! " + strings.Repeat("x", 257) + "\n---": "longer than 256 bytes",
		aliasBomb("x"):                                   "with aliases expanded",
		aliasBomb(strings.Repeat("x", 1<<20)):            "with aliases expanded",
		strings.Repeat("#", 16<<20) + "x":                "larger than 16 MiB",
	} {
		fails(t, errOf(kube.ParseKubeconfig("", []byte(text))), nil, want)
	}
	check(t, errOf(kube.YAMLToJSON([]byte(strings.Repeat("[", 100)+strings.Repeat("]", 100)))))
}
