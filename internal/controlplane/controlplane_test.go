//go:build unix

package controlplane

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func script(t *testing.T, dir, name, body string) {
	if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+body), 0o700); err != nil {
		t.Fatal(err)
	}
}

// bareMachine leaves nothing on PATH but what the test puts into the result.
func bareMachine(t *testing.T) (bin string) {
	bin = t.TempDir()
	for name, value := range map[string]string{"PATH": bin, "HOME": t.TempDir(), "XDG_CACHE_HOME": "", "KUBEBUILDER_ASSETS": "", "CONTROLPLANE_ETCD": ""} {
		t.Setenv(name, value)
	}
	return bin
}

func TestRoutesInOrder(t *testing.T) {
	bin, assets := bareMachine(t), t.TempDir()
	expect := func(parts ...string) {
		t.Helper()
		var said strings.Builder
		found, err := findPrograms(t.Context(), &said, false)
		for _, part := range parts {
			if got := fmt.Sprint(said.String(), found, err); !strings.Contains(got, part) {
				t.Errorf("%q is missing from: %s", part, got)
			}
		}
	}
	install := func(dir string) {
		script(t, dir, "etcd", "")
		script(t, dir, "kube-apiserver", "")
	}
	install(assets)
	expect("set KUBEBUILDER_ASSETS", "none of micromamba", "setup-envtest: ")
	script(t, bin, "go", "echo '"+assets+"'")
	expect("with sigs.k8s.io/controller-runtime/tools/setup-envtest", assets+"/etcd")
	script(t, bin, "conda", `mkdir -p "$5" && cp -R '`+assets+`' "$5/bin"`)
	expect("from conda-forge with conda", "conda-"+kubernetesVersion+"/bin/etcd")
	install(bin)
	expect(bin + "/etcd")
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	expect(assets + "/etcd")
	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	expect("$KUBEBUILDER_ASSETS: ")
}

func TestKubectlRoutesInOrder(t *testing.T) {
	bin, assets := bareMachine(t), t.TempDir()
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	expect := func(part string) {
		t.Helper()
		if got := fmt.Sprint(Kubectl(t.Context(), io.Discard)); !strings.Contains(got, part) {
			t.Errorf("%q is missing from: %s", part, got)
		}
	}
	expect("could not find kubectl")
	script(t, bin, "conda", `[ "$9" = kubernetes-client=`+kubernetesVersion+` ] && mkdir -p "$5/bin" && cp "$0" "$5/bin/kubectl"`)
	expect("kubectl-" + kubernetesVersion + "/bin/kubectl")
	script(t, bin, "kubectl", "")
	expect(bin + "/kubectl")
	script(t, assets, "kubectl", "")
	expect(assets + "/kubectl")
}

func TestStartShowsWhyAProgramFailed(t *testing.T) {
	bin := bareMachine(t)
	script(t, bin, "etcd", "exec sleep 600")
	script(t, bin, "kube-apiserver", "echo unknown flag >&2")
	if _, err := Start(t.Context(), io.Discard, Options{}); err == nil || !strings.Contains(err.Error(), "unknown flag") {
		t.Errorf("got error %v, want one that quotes the log", err)
	}
}

func TestControllersNeedTheirProgram(t *testing.T) {
	bin := bareMachine(t)
	script(t, bin, "etcd", "")
	script(t, bin, "kube-apiserver", "")
	for _, assets := range []string{"", bin} {
		t.Setenv("KUBEBUILDER_ASSETS", assets)
		if _, err := Start(t.Context(), io.Discard, Options{Controllers: true}); err == nil || !strings.Contains(err.Error(), controllerManager) {
			t.Errorf("with assets %q: got error %v, want one that names %s", assets, err, controllerManager)
		}
	}
}
