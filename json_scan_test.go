package kube_test

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/kubetest"
)

func TestListsMayArriveInAnyPieces(t *testing.T) {
	random := seeded(0)
	for range 200 {
		body := "[" + randomJSON(random, 0) + " ," + randomJSON(random, 0) + "] "
		var want []map[string]any
		check(t, json.Unmarshal([]byte(body), &want))
		cut := len(body) - random.IntN(2)*(2+random.IntN(len(body)-2))
		got, err := kube.For[map[string]any](faulty(t, func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, Body: io.NopCloser(iotest.OneByteReader(strings.NewReader(body[:cut])))}, nil
		}), kube.Kind{Version: "v1", Plural: "things"}).List(t.Context())
		if cut < len(body) {
			fails(t, err, io.ErrUnexpectedEOF)
			want = nil
		}
		equal(t, got, want)
	}
}

func TestSizeLimitHoldsAfterGunzip(t *testing.T) {
	ca := controlplane.NewAuthority()
	bomb := serveTLS(t, ca, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		z := must(gzip.NewWriterLevel(w, gzip.BestSpeed))(t)
		_, err := io.WriteString(z, `{"items":[{"x":"`)
		for chunk := []byte(strings.Repeat("x", 1<<20)); err == nil; {
			_, err = z.Write(chunk)
			err = errors.Join(err, z.Flush())
		}
	})
	maps := configMaps(kubetest.Connect(t, &kube.Config{Server: bomb.URL, CAData: ca.PEM, Timeouts: kube.Timeouts{Read: -1}}))
	fails(t, errOf(maps.List(t.Context())), nil, "64 MiB")
	fails(t, errOf(maps.Get(t.Context(), "a")), nil, "64 MiB")
}
