package recipes

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/kubetest"
)

func TestStoreWithStub(t *testing.T) {
	patches := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path != "/api/v1/namespaces/shop/secrets/state" {
			http.Error(w, `{"kind":"Status","reason":"NotFound","details":{"name":"state"}}`, http.StatusNotFound)
			return
		}
		secret := `{"metadata":{"name":"state","resourceVersion":"1"}}`
		if req.Method == http.MethodPatch {
			body, _ := io.ReadAll(req.Body)
			patches <- string(body)
			secret = `{"metadata":{"name":"state","resourceVersion":"2"},"data":{"cursor":"NDI="}}`
		}
		_, _ = io.WriteString(w, secret)
	}))
	defer server.Close()

	c := kubetest.Connect(t, &kube.Config{Server: server.URL, Namespace: "shop"})
	if err := Store(t.Context(), c, "cursor", []byte("42")); err != nil || len(patches) != 1 {
		t.Fatalf("got %d patches and error %v, want one patch", len(patches), err)
	}
	if patch := <-patches; !strings.Contains(patch, `"cursor":"NDI="`) {
		t.Errorf("got %s, want the cursor in base64", patch)
	}
	c = kubetest.Connect(t, &kube.Config{Server: server.URL, Namespace: "empty"})
	if value, err := Load(t.Context(), c, "cursor"); value != nil || err != nil {
		t.Errorf("got %q and error %v, want neither", value, err)
	}
}
