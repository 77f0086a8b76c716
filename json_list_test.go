package kube_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

func TestListBodies(t *testing.T) {
	const a, b = `{"metadata":{"name":"a"}}`, `{"metadata":{"name":"b"}}`
	list := func(body string) ([]configMap, error) {
		return configMaps(faulty(t, func(*http.Request) (*http.Response, error) { return answer(200, body) })).List(t.Context())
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
