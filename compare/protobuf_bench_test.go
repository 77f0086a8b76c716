package main

import (
	"net/http"
	"slices"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/compare/internal/apitypes"
	"github.com/kube/kube/compare/internal/small"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// BenchmarkProtobufPage decodes 500 copies of a stored pod from memory, which suits a profile.
func BenchmarkProtobufPage(b *testing.B) {
	pod := must(kube.As[corev1.Pod](createWebPod(b, kubetest.Client(b))).Get(b.Context(), "web"))(b)
	list, scheme := &corev1.PodList{Items: slices.Repeat([]corev1.Pod{pod}, 500)}, apitypes.Scheme()
	list.APIVersion, list.Kind = "v1", "PodList"
	serializer := protobuf.NewSerializer(scheme, scheme)
	body := must(runtime.Encode(serializer, list))(b)
	text := string(body)
	c := testkit.Faulty(b, func(*http.Request) (*http.Response, error) {
		return testkit.Respond(200, text, "Content-Type", runtime.ContentTypeProtobuf)
	})
	b.Run("small", func(b *testing.B) {
		for b.Loop() {
			must(kube.For[small.Pod](c, kube.Pods).List(b.Context()))(b)
		}
	})
	b.Run("full", func(b *testing.B) {
		for b.Loop() {
			must(kube.For[corev1.Pod](c, kube.Pods).List(b.Context()))(b)
		}
	})
	b.Run("client-go", func(b *testing.B) {
		for b.Loop() {
			must(runtime.Decode(serializer, body))(b)
		}
	})
}
