package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func (s *sidecar) waitFor(t *testing.T, health int, files string) {
	t.Helper()
	testkit.Eventually(t, fmt.Sprintf("status %d and the files %q", health, files), func() bool {
		resp := httptest.NewRecorder()
		s.ServeHTTP(resp, nil)
		var found []string
		entries, _ := os.ReadDir(s.dir)
		for _, entry := range entries {
			if data, err := os.ReadFile(filepath.Join(s.dir, entry.Name())); err == nil {
				found = append(found, entry.Name()+"="+string(data))
			}
		}
		return resp.Code == health && strings.Join(found, " ") == files
	})
}

func TestTypes(t *testing.T) {
	kubetest.CheckType[configMap](t, kubetest.Client(t), kube.ConfigMaps)
}

func TestSidecar(t *testing.T) {
	t.Parallel()
	config, dir := kubetest.Config(t), t.TempDir()
	maps := kube.For[kube.Object](kubetest.Connect(t, config), kube.ConfigMaps)
	set := func(name, picked string, content kube.Object) {
		content["metadata"] = kube.ObjectMeta{Name: name, Labels: map[string]string{"picked": picked}}
		_, err := maps.Apply(t.Context(), "test", content)
		testkit.Check(t, err)
	}
	set("a", "yes", kube.Object{"data": kube.Object{"x": "1", "y": "2"}})
	set("b", "yes", kube.Object{"binaryData": kube.Object{"z": []byte{0xff}}})
	set("c", "no", kube.Object{"data": kube.Object{"x": "1"}})
	relay, relayed := testkit.Relay(t, testkit.Plane(t), config, true)
	s := newSidecar(kubetest.Connect(t, relayed), "picked=yes", dir)
	s.waitFor(t, 503, "")
	stop := testkit.Go(t, s.run)
	s.waitFor(t, 200, "a_x=1 a_y=2 b_z=\xff")

	reader, err := os.Open(filepath.Join(dir, "a_x"))
	testkit.Check(t, err)
	set("a", "yes", kube.Object{"data": kube.Object{"x": "3"}})
	s.waitFor(t, 200, "a_x=3 b_z=\xff")
	old := make([]byte, 1)
	if _, err := reader.Read(old); err != nil || reader.Close() != nil || string(old) != "1" {
		t.Errorf("the file was changed under its reader: %q, %v", old, err)
	}

	relay.Intercept(func(w http.ResponseWriter, _ *http.Request) bool { w.WriteHeader(503); return true })
	relay.Cut()
	s.waitFor(t, 503, "a_x=3 b_z=\xff")
	_ = stop()
	testkit.Check(t, maps.Delete(t.Context(), "b"))
	s = newSidecar(kubetest.Connect(t, config), "picked=yes", dir)
	testkit.Go(t, s.run)
	s.waitFor(t, 200, "a_x=3")
}

func TestSidecarLeavesOtherFilesAlone(t *testing.T) {
	dir := t.TempDir()
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "mine"), nil, 0o600))
	if err := newSidecar(kubetest.Client(t), "", dir).run(t.Context()); err == nil || !strings.Contains(err.Error(), "empty folder") {
		t.Errorf("got error %v, want one that asks for an empty folder", err)
	}
}
