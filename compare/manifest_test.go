package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/kube/kube"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
)

var manifests = flag.Int("manifests", 3000, "how many random manifests to compare")

var errUntyped = errors.New("kubectl's validation refuses an object without an apiVersion or a kind")

// peerObjects reads a manifest with the decoders that kubectl uses.
func peerObjects(data []byte) (objects []any, err error) {
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096); ; {
		var document runtime.RawExtension
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if raw := bytes.TrimSpace(document.Raw); len(raw) == 0 || string(raw) == "null" {
			continue
		}
		decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(document.Raw, nil, nil)
		if err != nil {
			return nil, err
		}
		var items []unstructured.Unstructured
		if list, ok := decoded.(*unstructured.UnstructuredList); ok {
			items = list.Items
		} else {
			items = append(items, *decoded.(*unstructured.Unstructured))
		}
		if decoded.GetObjectKind().GroupVersionKind().Version == "" {
			return nil, errUntyped
		}
		for _, item := range items {
			if item.GetAPIVersion() == "" || item.GetKind() == "" {
				return nil, errUntyped
			}
			objects = append(objects, item.Object)
		}
	}
}

// asSent returns objects as the server would read them: whole numbers are int64, and others float64.
func asSent[T any](t *testing.T, objects []T) (trees []any) {
	if err := utiljson.Unmarshal(must(json.Marshal(objects))(t), &trees); err != nil {
		t.Fatal(err)
	}
	return trees
}

func randomScalar(r *rand.Rand) any {
	switch r.IntN(8) {
	case 0:
		return pick[any](r, true, false, nil)
	case 1:
		return pick(r, "0644", "-0x1F", "9007199254740993", "9223372036854775807", "1e6", "2500000.0", "1.10", "1e-7", "1e21", "3.", "1_000", "08", "500m")
	case 2:
		return pick(r, "one\ntwo\n", "#!/bin/sh\n  echo\n\n", "a\n---\nb", "---", "...")
	}
	return randomText(r)
}

func randomTree(r *rand.Rand, depth int) any {
	if depth == 0 || r.IntN(3) == 0 {
		return randomScalar(r)
	}
	list, members := []any{}, mapping{}
	for range r.IntN(4) {
		list = append(list, randomTree(r, depth-1))
		// No two of these keys are the same in JSON, where kubectl would keep either value.
		members[pick(r, "a", "b.example.com/c", "items", "kind", "80", "0x10", "1.50", "1e6", "3.14159265358979", "on", "no", "2001-01-01")] = list[len(list)-1]
	}
	return pick[any](r, list, members)
}

func randomObject(r *rand.Rand) mapping {
	return mapping{"apiVersion": pick(r, "v1", "example.com/v1"), "kind": pick(r, "Widget", "AllowList"), "metadata": mapping{"name": "a"}, "spec": randomTree(r, 3)}
}

func randomDocument(r *rand.Rand) mapping {
	switch r.IntN(8) {
	case 0:
		return mapping{"apiVersion": "v1", "kind": "List", "items": pick[any](r, nil, []any{}, []any{randomObject(r), randomObject(r)})}
	case 1:
		return mapping{"apiVersion": "v1", "kind": "PodList", "items": []any{mapping{"spec": randomTree(r, 2)}, randomObject(r)}}
	}
	return randomObject(r)
}

func randomManifest(t *testing.T, r *rand.Rand) []byte {
	var documents []string
	isStream := r.IntN(10) == 0
	for range 1 + r.IntN(3) {
		if tree := randomDocument(r); isStream || r.IntN(10) == 0 {
			documents = append(documents, string(must(json.MarshalIndent(tree, "", pick(r, "", "  ")))(t)))
		} else {
			documents = append(documents, yamlWriter{r, map[string]string{}}.block(tree, ""))
		}
	}
	if isStream {
		return []byte(strings.Join(documents, pick(r, "", " ", "\n")))
	}
	between := pick(r, "\n---\n", "\n--- # note\n", "\n...\n---\n", "\n---\n# empty\n---\n", "\n---\nnull\n---\n")
	text := pick(r, "", "---\n", "# note\n") + strings.Join(documents, between) + pick(r, "", "\n", "\n---", "\n...\n")
	return []byte(strings.ReplaceAll(text, "\n", pick(r, "\n", "\n", "\r\n")))
}

// Whatever apimachinery accepts must give the same objects. We may accept more.
func TestManifestsAgreeWithApimachinery(t *testing.T) {
	outcomes := map[string]int{}
	for i := 0; i < *manifests && outcomes["different"] < 5; i++ {
		data := randomManifest(t, rand.New(rand.NewPCG(*seed, uint64(i))))
		want, peerErr := peerObjects(data)
		got, err := kube.ParseManifest(data)
		switch diff := gocmp.Diff(asSent(t, want), asSent(t, got)); {
		case peerErr != nil && err != nil:
			outcomes["refused by both"]++
		case peerErr != nil:
			outcomes["refused by apimachinery alone"]++
			t.Logf("case %d: %v", i, peerErr)
		case err == nil && diff == "":
			outcomes["same"]++
		default:
			outcomes["different"]++
			t.Errorf("case %d: error %v; -apimachinery +ours:\n%s\n%s", i, err, diff, data)
		}
	}
	if t.Log(outcomes); outcomes["same"] < *manifests*4/5 {
		t.Errorf("only %d of %d manifests are valid, too few to prove much", outcomes["same"], *manifests)
	}
}
