package main

import (
	"errors"
	"io"
	"os"

	"github.com/kube/kube/compare/internal/work"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// parseBundle reads the bundle with the decoders that kubectl uses.
func parseBundle() (objects []runtime.Object) {
	for decoder := yaml.NewYAMLOrJSONDecoder(work.Must(os.Open(os.Getenv("BUNDLE"))), 4096); ; {
		var document runtime.RawExtension
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return objects
		}
		work.Check(err)
		objects = append(objects, work.Must(runtime.Decode(unstructured.UnstructuredJSONScheme, document.Raw)))
	}
}
