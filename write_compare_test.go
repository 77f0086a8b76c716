package kube_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kube/kube"
)

// Through the status, the spec must come back as it was sent.
func TestAValueMayComeBackRespelt(t *testing.T) {
	for _, tc := range []struct {
		sent, got string
		same      bool
	}{
		{`"1024Mi"`, `"1Gi"`, true}, {`"0.1"`, `"100m"`, true}, {`110`, `"110"`, true}, {`"1500"`, `"1.5k"`, true}, {`"1e3"`, `"1k"`, true},
		{`"5m"`, `"5m0s"`, true}, {`1.0`, `1`, true}, {`"2026-01-02T04:04:05.6+01:00"`, `"2026-01-02T03:04:05Z"`, true},
		{`false`, `null`, true}, {`"0s"`, `null`, true}, {`[]`, `null`, true}, {`{"a":0}`, `{"b":1}`, true},
		{`["1000m"]`, `["1"]`, true}, {`["a","b","b"]`, `["b","a"]`, true},
		{`[{"name":"a","n":1},{"name":"b"}]`, `[{"name":"b"},{"name":"a","n":1,"default":1}]`, true},
		{`[{"port":53,"protocol":"TCP"},{"port":53,"protocol":"UDP"}]`, `[{"port":53,"protocol":"TCP"},{"port":53,"protocol":"UDP"}]`, true},
		{`"1G"`, `"1Gi"`, false}, {`"1m"`, `"1M"`, false}, {`"a"`, `"b"`, false}, {`"Mi"`, `"Gi"`, false}, {`"1kk"`, `"1MM"`, false},
		{`0`, `1`, false}, {`null`, `{"a":1}`, false}, {`true`, `null`, false},
		{`["a"]`, `["b"]`, false}, {`["a"]`, `["a","b"]`, false}, {`["a","b"]`, `["a"]`, false}, {`[{"name":"a","n":1}]`, `[{"name":"a","n":2}]`, false},
	} {
		path := kube.Dropped("status", nil, object(t, `{"spec":`+tc.sent+`}`), object(t, `{"spec":`+tc.got+`}`))
		if (path == "") != tc.same {
			t.Errorf("sent %s and got %s: the dropped path is %q, but want them to be the same: %v", tc.sent, tc.got, path, tc.same)
		}
	}
}

func TestAValueThatTheEndpointTakesNeedOnlyBePresent(t *testing.T) {
	for _, tc := range []struct{ old, sent, got, want string }{
		{`{"a":1}`, `{"a":2}`, `{"a":3}`, ""},
		{`{"a":1}`, `{}`, `{"a":1}`, ""},
		{`{"a":1}`, `{"a":1,"b":0}`, `{}`, ""},
		{`{}`, `{"a":{"b":1}}`, `{"a":{}}`, "/spec/a/b"},
		{`[]`, `[{"name":"a"}]`, `[{"name":"rewritten"}]`, ""},
		{`[]`, `[{"name":"a"},{"name":"b"}]`, `[{"name":"a"}]`, "/spec/1"},
		{`[{"name":"a"}]`, `[{"name":"a","n":1}]`, `[{"name":"injected"},{"name":"a"}]`, "/spec/0/n"},
	} {
		spec := func(text string) kube.Object { return object(t, `{"spec":`+text+`}`) }
		if got := kube.Dropped("", spec(tc.old), spec(tc.sent), spec(tc.got)); got != tc.want {
			t.Errorf("%s became %s and came back as %s: got the dropped path %q, want %q", tc.old, tc.sent, tc.got, got, tc.want)
		}
	}
}

// BenchmarkCompareList has a list come back in the reverse order.
func BenchmarkCompareList(b *testing.B) {
	for _, length := range []int{500, 5000} {
		b.Run(fmt.Sprint(length), func(b *testing.B) {
			elements := make([]string, length)
			for i := range elements {
				elements[i] = fmt.Sprintf(`{"name":"n%d","value":%[1]d}`, i)
			}
			sent := object(b, `{"spec":[`+strings.Join(elements, ",")+`]}`)
			slices.Reverse(elements)
			got := object(b, `{"spec":[`+strings.Join(elements, ",")+`]}`)
			for b.Loop() {
				if path := kube.Dropped("status", nil, sent, got); path != "" {
					b.Fatalf("got the dropped path %q, want none", path)
				}
			}
		})
	}
}
