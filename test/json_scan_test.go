package kube_test

import (
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/kubetest"
)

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
