//go:build unix

package controlplane

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// This test runs the real setup-envtest, on a machine with nothing but go. Nothing is
// downloaded: the module cache serves as the proxy, and the tool's store is filled
// beforehand.
func TestSetupEnvtest(t *testing.T) {
	skipIfShort(t)
	if os.Getenv("CONTROLPLANE_TEST_ENVTEST") == "" {
		t.Skipf("needs setup-envtest in the module cache; run \"go run %s version\", and set CONTROLPLANE_TEST_ENVTEST=1", setupEnvtest)
	}
	servers := orFail(findPrograms(t.Context(), os.Stderr, false))(t)
	goEnv := func(name string) string { return orFail(output(exec.Command("go", "env", name)))(t) }
	goRoot, modules, builds := goEnv("GOROOT"), goEnv("GOMODCACHE"), goEnv("GOCACHE")
	telemetry := orFail(os.UserConfigDir())(t) // go writes there after it has exited, so it must not be a temporary folder
	bin := bareMachine(t)
	check(t, os.Symlink(filepath.Join(goRoot, "bin", "go"), filepath.Join(bin, "go")))
	for name, value := range map[string]string{
		"GOMODCACHE": modules, "GOCACHE": builds, "GOPROXY": "file://" + modules + "/cache/download", "GOSUMDB": "off",
		"GOENV": "off", "GOPRIVATE": "", "GONOPROXY": "", "XDG_CONFIG_HOME": telemetry,
		"GOTOOLCHAIN": "local", "GOFLAGS": "-mod=vendor", "ENVTEST_INSTALLED_ONLY": "1",
	} {
		t.Setenv(name, value)
	}
	release := filepath.Join(orFail(os.UserCacheDir())(t), "kube-controlplane", "envtest", "k8s", "1.34.1-"+runtime.GOOS+"-"+runtime.GOARCH)
	etcd, apiserver := filepath.Join(release, "etcd"), filepath.Join(release, "kube-apiserver")

	// An interrupted fetch has left half of a program.
	whole := orFail(os.ReadFile(servers["kube-apiserver"]))(t)
	check(t, os.MkdirAll(release, 0o755))
	check(t, os.Symlink(servers["etcd"], etcd))
	check(t, os.WriteFile(apiserver, whole[:len(whole)/2], 0o555))
	if _, err := findPrograms(t.Context(), io.Discard, false); err == nil || !strings.Contains(err.Error(), "no applicable on-disk versions") {
		t.Fatalf("got error %v, want setup-envtest to find that the broken release is no longer on disk", err)
	}

	check(t, os.MkdirAll(release, 0o755))
	check(t, os.Symlink(servers["etcd"], etcd))
	check(t, os.Symlink(servers["kube-apiserver"], apiserver))
	var said strings.Builder
	found := orFail(findPrograms(t.Context(), &said, false))(t)
	if found["kube-apiserver"] != apiserver || !strings.Contains(said.String(), "setup-envtest") {
		t.Errorf("got %v and the output %q, want %s and a line about setup-envtest", found, &said, apiserver)
	}

	t.Setenv("GOPROXY", "off")
	said.Reset()
	orFail(Start(t.Context(), &said, Options{}))(t).Stop()
	if said.Len() > 0 {
		t.Errorf("the second run printed %q, want nothing", &said)
	}
}
