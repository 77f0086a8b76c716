package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	kubernetesVersion = "1.34.3"
	setupEnvtest      = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
	controllerManager = "kube-controller-manager" // which setup-envtest does not have
)

// A bundle is a set of programs that are installed together, in one folder.
type bundle struct {
	programs []string
	prefix   string   // the name of its conda environment in the cache
	packages []string // of conda-forge
}

var (
	serverBundle  = bundle{[]string{"etcd", "kube-apiserver"}, "conda", []string{"kubernetes-server=" + kubernetesVersion, "etcd"}}
	kubectlBundle = bundle{[]string{"kubectl"}, "kubectl", []string{"kubernetes-client=" + kubernetesVersion}}
)

// programs maps the name of a program to its absolute path.
type programs map[string]string

// findPrograms tries $KUBEBUILDER_ASSETS, PATH, conda-forge and setup-envtest.
// $CONTROLPLANE_ETCD overrides the etcd that they give.
func findPrograms(ctx context.Context, progress io.Writer, controllers bool) (found programs, err error) {
	needed := serverBundle
	if controllers {
		needed.programs = slices.Concat(needed.programs, []string{controllerManager})
	}
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir == "" {
		found, err = needed.findOrFetch(ctx, progress)
	} else if found, err = needed.in(dir); err != nil {
		err = fmt.Errorf("$KUBEBUILDER_ASSETS: %w; add the program there, or unset the variable to have it fetched", err)
	}
	if name := os.Getenv("CONTROLPLANE_ETCD"); name != "" && err == nil {
		found["etcd"], err = lookPath(name)
	}
	if err != nil {
		return nil, fmt.Errorf("controlplane: %w", err)
	}
	return found, nil
}

// Kubectl returns the path of kubectl in $KUBEBUILDER_ASSETS or on PATH. If it
// is in neither, Kubectl fetches it, and writes a line about that to progress.
func Kubectl(ctx context.Context, progress io.Writer) (string, error) {
	found, err := kubectlBundle.in(os.Getenv("KUBEBUILDER_ASSETS"))
	if err != nil {
		found, err = kubectlBundle.findOrFetch(ctx, progress)
	}
	if err != nil {
		return "", fmt.Errorf("controlplane: %w", err)
	}
	return found["kubectl"], nil
}

func (b bundle) findOrFetch(ctx context.Context, progress io.Writer) (programs, error) {
	if found, err := b.in(""); err == nil {
		return found, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	return b.fetch(ctx, progress, filepath.Join(cache, "kube-controlplane"))
}

func (b bundle) fetch(ctx context.Context, progress io.Writer, cache string) (programs, error) {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, err
	}
	// go test starts several packages at once, and only one of them may fetch.
	unlock, err := lock(filepath.Join(cache, "lock"))
	if err != nil {
		return nil, err
	}
	defer unlock()
	found, condaErr := b.fromConda(ctx, progress, filepath.Join(cache, b.prefix+"-"+kubernetesVersion))
	if condaErr == nil {
		return found, nil
	}
	found, envtestErr := b.fromEnvtest(ctx, progress, filepath.Join(cache, "envtest"))
	if envtestErr == nil {
		return found, nil
	}
	return nil, fmt.Errorf("could not find %s on PATH, and fetching failed; "+
		"set KUBEBUILDER_ASSETS to a folder with these programs, or install micromamba\nconda-forge: %w\nsetup-envtest: %w",
		strings.Join(b.programs, " and "), condaErr, envtestErr)
}

func (b bundle) fromConda(ctx context.Context, progress io.Writer, prefix string) (programs, error) {
	bin, complete := filepath.Join(prefix, "bin"), filepath.Join(prefix, "complete")
	if _, err := os.Stat(complete); err == nil {
		return b.in(bin)
	}
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		_, _ = fmt.Fprintf(progress, "fetching %s from conda-forge with %s into %s (once)\n",
			strings.Join(b.packages, " and "), tool, prefix)
		if err := os.RemoveAll(prefix); err != nil { // what an interrupted install left
			return nil, err
		}
		create := []string{"create", "--quiet", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
		if _, err := output(ctx, tool, append(create, b.packages...)...); err != nil {
			return nil, err
		}
		if err := os.WriteFile(complete, nil, 0o644); err != nil {
			return nil, err
		}
		return b.in(bin)
	}
	return nil, errors.New("none of micromamba, mamba and conda is on PATH")
}

func (b bundle) fromEnvtest(ctx context.Context, progress io.Writer, dir string) (programs, error) {
	if slices.Contains(b.programs, controllerManager) {
		return nil, errors.New("it has no " + controllerManager)
	}
	minor := kubernetesVersion[:strings.LastIndex(kubernetesVersion, ".")] + ".x"
	_, _ = fmt.Fprintf(progress, "fetching Kubernetes %s with %s into %s (once)\n", minor, setupEnvtest, dir)
	bin, err := output(ctx, "go", "run", setupEnvtest, "use", minor, "--bin-dir", dir, "--print", "path")
	if err != nil {
		return nil, err
	}
	return b.in(bin)
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(stderr.Bytes()[max(0, stderr.Len()-1000):]))
	}
	return strings.TrimSpace(string(out)), nil
}

// in looks for the bundle's programs in dir, or on PATH if dir is empty.
func (b bundle) in(dir string) (found programs, err error) {
	if dir != "" {
		dir += string(filepath.Separator)
	}
	found = programs{}
	for _, name := range b.programs {
		if found[name], err = lookPath(dir + name); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
