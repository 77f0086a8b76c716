package kube_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kube/kube"
)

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
