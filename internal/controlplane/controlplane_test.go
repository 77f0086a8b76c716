//go:build unix

package controlplane

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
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
		found, err := findPrograms(t.Context(), &said)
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
	if _, err := Start(t.Context(), io.Discard); err == nil || !strings.Contains(err.Error(), "unknown flag") {
		t.Errorf("got %v", err)
	}
}

func TestKilledParentLeavesNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("needs a real server, which -short leaves out")
	}
	if os.Getenv("BE_THE_PARENT") != "" {
		p := must(Start(t.Context(), os.Stderr))
		defer p.Stop()
		fmt.Println(p.dir, "127.0.0.1:"+p.port, strings.TrimPrefix(p.etcdURL, "http://"), "")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	parent := exec.Command(os.Args[0], "-test.run="+t.Name())
	parent.Env, parent.Stderr = append(os.Environ(), "BE_THE_PARENT=1"), os.Stderr
	must(parent.StdinPipe())
	out := bufio.NewReader(must(parent.StdoutPipe()))
	var dir, server, etcd string
	if err := parent.Start(); err != nil {
		t.Fatal(err)
	}
	must(fmt.Fscan(out, &dir, &server, &etcd))
	_, _ = parent.Process.Kill(), parent.Wait()
	listens := func(address string) bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}
	for ticks, end := time.Tick(20*time.Millisecond), time.Now().Add(time.Minute); ; {
		if _, err := os.Stat(dir); err != nil && !listens(server) && !listens(etcd) {
			return
		}
		if (<-ticks).After(end) {
			t.Fatal("a process or the folder is left")
		}
	}
}
