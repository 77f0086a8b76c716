//go:build unix

package controlplane

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// check and orFail stand in for testkit, which imports this package.
func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func orFail[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func script(t *testing.T, dir, name, body string) {
	check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+body), 0o700))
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
	bin = bareMachine(t) // with nothing fetched yet
	script(t, bin, "go", "echo '"+assets+"'")
	script(t, bin, "conda", `mkdir -p "$5" && cp -R '`+assets+`' "$5/bin"`)
	expect("from conda-forge with conda", "conda-"+kubernetesVersion+"/bin/etcd")
	install(bin)
	expect(bin + "/etcd")
	t.Setenv("KUBEBUILDER_ASSETS", assets)
	expect(assets + "/etcd")
	t.Setenv("KUBEBUILDER_ASSETS", t.TempDir())
	expect("$KUBEBUILDER_ASSETS: ")
}

func TestFailedCondaIsNotAskedAgain(t *testing.T) {
	bin, assets := bareMachine(t), t.TempDir()
	script(t, assets, "etcd", "")
	script(t, assets, "kube-apiserver", "")
	calls := filepath.Join(t.TempDir(), "calls")
	script(t, bin, "conda", "printf c >>'"+calls+"'; echo no such package >&2; exit 1")
	expect := func(controllers bool, part, wantCalls string) {
		t.Helper()
		if got := fmt.Sprint(findPrograms(t.Context(), io.Discard, controllers)); !strings.Contains(got, part) {
			t.Errorf("%q is missing from: %s", part, got)
		}
		if got := string(orFail(os.ReadFile(calls))(t)); got != wantCalls {
			t.Errorf("got the calls %q, want %q, where c is conda and g is go", got, wantCalls)
		}
	}
	expect(false, "no such package", "c")
	expect(false, "no such package", "c")
	script(t, bin, "go", "printf g >>'"+calls+"'; echo '"+assets+"'")
	expect(false, assets, "cg")
	expect(true, "to try again now", "cg")

	// Later only a test that needs more than setup-envtest gave asks conda again.
	failure := filepath.Join(orFail(os.UserCacheDir())(t), "kube-controlplane", "conda-"+kubernetesVersion+".conda-failed")
	check(t, os.Chtimes(failure, time.Time{}, time.Now().Add(-condaPause)))
	expect(false, assets, "cg")
	expect(true, "no such package", "cgc")
}

// The stub unpacks a release unless its store has one, as setup-envtest does. The
// real tool would have to download for this.
func TestInterruptedFetchIsDoneAgain(t *testing.T) {
	bin, assets := bareMachine(t), t.TempDir()
	script(t, assets, "etcd", "")
	script(t, assets, "kube-apiserver", "")
	script(t, bin, "go", `mkdir -p "$6/release" && cp '`+assets+`/etcd' "$6/release"; kill -9 $$`)
	if _, err := findPrograms(t.Context(), io.Discard, false); err == nil {
		t.Fatal("got no error from a fetch that was killed")
	}
	script(t, bin, "go", `[ -d "$6/release" ] || cp -R '`+assets+`' "$6/release"; echo "$6/release"`)
	orFail(findPrograms(t.Context(), io.Discard, false))(t)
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
