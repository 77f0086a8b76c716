package kube_test

import (
	"strings"
	"testing"

	"github.com/kube/kube"
)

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
