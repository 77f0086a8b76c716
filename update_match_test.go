package kube_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kube/kube"
)

func TestMatchingByEachKey(t *testing.T) {
	type element struct {
		UID   string `json:"uid,omitempty"`
		Name  string `json:"name,omitempty"`
		Type  string `json:"type,omitempty"`
		Port  int    `json:"port,omitempty"`
		Value int    `json:"value,omitempty"`
	}
	// The first element is never edited, so that a new one ahead of it is in another gap.
	const first = `{"uid":"0","name":"0","type":"0"}`
	for _, tc := range []struct {
		name, stored string
		becomes      element
		want         string
	}{
		{"the same uid wins over the name", `{"uid":"1","name":"a","x":1}`, element{UID: "1", Name: "b"}, `{"name":"b","uid":"1","x":1}`},
		{"another uid wins over the name", `{"uid":"1","name":"a","x":1}`, element{UID: "2", Name: "a"}, `{"name":"a","uid":"2"}`},
		{"the first shared identity counts", `{"uid":"1","type":"t","x":1}`, element{Name: "a", Type: "t"}, `{"name":"a","type":"t","x":1}`},
		{"another type", `{"uid":"1","type":"t","x":1}`, element{Name: "a", Type: "u"}, `{"name":"a","type":"u"}`},
		{"no shared identity", `{"uid":"1","x":1}`, element{Name: "a"}, wantLossy},
		{"a hint", `{"port":80,"value":1,"x":1}`, element{Port: 80, Value: 2}, `{"port":80,"value":2,"x":1}`},
		{"another hint", `{"port":80,"x":1}`, element{Port: 81}, wantLossy},
		{"another name with the same content", `{"name":"a","value":1,"x":1}`, element{Name: "b", Value: 1}, wantLossy},
		{"another name with other content", `{"name":"a","value":1,"x":1}`, element{Name: "b", Value: 2}, `{"name":"b","value":2}`},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, err := kube.Merged(object(t, `{"spec":[`+first+`,`+tc.stored+`]}`), false, func(s *specOf[[]element]) {
				s.Spec = []element{tc.becomes, s.Spec[0]}
			})
			if tc.want == wantLossy {
				fails(t, err, kube.ErrLossy, "/spec")
				return
			}
			check(t, err)
			equal(t, got, object(t, `{"spec":[`+tc.want+`,`+first+`]}`))
		})
	}
}

// BenchmarkUpdateList measures Update's own work on a long list: decoding, merging and diffing.
func BenchmarkUpdateList(b *testing.B) {
	renamed := func(parts []part) {
		for i := range parts {
			parts[i] = part{Name: fmt.Sprint("new", i), Value: -1 - i}
		}
	}
	edited := func(parts []part) []part {
		for i := range parts {
			parts[i].Value = -1 - i
		}
		return parts
	}
	const named, nameless, equalViews = `{"name":"n%d","value":%[1]d,"x":0}`, `{"value":%d}`, `{"value":1,"x":%d}`
	for _, bc := range []struct {
		name, element string
		edit          func([]part) []part
		want          error
	}{
		{"append", named, func(p []part) []part { return append(p, part{Name: "new"}) }, nil},
		{"edit-all", named, edited, nil},
		{"reverse", named, func(p []part) []part { slices.Reverse(p); return p }, nil},
		{"remove-half", named, func(p []part) []part { return p[len(p)/2:] }, nil},
		{"replace-half", named, func(p []part) []part { renamed(p[:len(p)/2]); slices.Reverse(p); return p }, nil},
		{"rename-half", named, func(p []part) []part { renamed(p[:len(p)/2]); return p }, kube.ErrLossy},
		{"edit-all-nameless", nameless, edited, nil},
		{"append-to-equal", equalViews, func(p []part) []part { return append(p, p[0]) }, nil},
	} {
		for _, length := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", bc.name, length), func(b *testing.B) {
				elements := make([]string, length)
				for i := range elements {
					elements[i] = fmt.Sprintf(bc.element, i)
				}
				stored := object(b, `{"spec":[`+strings.Join(elements, ",")+`]}`)
				b.ReportAllocs()
				for b.Loop() {
					merged, err := kube.Merged(stored, false, func(s *specOf[[]part]) { s.Spec = bc.edit(s.Spec) })
					if !errors.Is(err, bc.want) {
						b.Fatalf("got error %v, want %v", err, bc.want)
					}
					kube.DiffOps("", map[string]any(stored), map[string]any(merged))
				}
			})
		}
	}
}
