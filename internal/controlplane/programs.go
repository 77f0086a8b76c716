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
	"time"
)

const (
	kubernetesVersion = "1.34.3"
	// setupEnvtest must build with the oldest Go that we support. Its tagged releases need Go 1.26.
	setupEnvtest      = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.0.0-20251126220622-4b46eb04d57f"
	controllerManager = "kube-controller-manager" // which setup-envtest does not have

	// condaPause is how long a conda that failed is left alone, so that the other
	// test binaries of the same run do not each wait for the same failure.
	condaPause = 10 * time.Minute
)

// A bundle is a set of programs that are installed together, in one folder.
type bundle struct {
	programs []string
	prefix   string   // starts the names of its files in the cache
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
	prefix := filepath.Join(cache, b.prefix+"-"+kubernetesVersion)
	if found, err := b.fetched(prefix); err == nil {
		return found, nil
	}
	found, condaErr := b.fromConda(ctx, progress, prefix)
	if condaErr == nil {
		return found, nil
	}
	found, envtestErr := b.fromEnvtest(ctx, progress, prefix, filepath.Join(cache, "envtest"))
	if envtestErr == nil {
		return found, nil
	}
	return nil, fmt.Errorf("could not find %s on PATH, and fetching failed; "+
		"set KUBEBUILDER_ASSETS to a folder with these programs, or install micromamba\nconda-forge: %w\nsetup-envtest: %w",
		strings.Join(b.programs, " and "), condaErr, envtestErr)
}

// Each route writes its mark last, so an interrupted fetch does not count. A mark's
// path is the bundle's prefix with one of these added.
const (
	condaMark   = "/complete" // an empty file in the conda environment
	envtestMark = ".envtest"  // holds the path of the programs' folder
)

// fetched returns the programs of an earlier fetch, without running any tool.
func (b bundle) fetched(prefix string) (programs, error) {
	if _, err := os.Stat(prefix + condaMark); err == nil {
		return b.in(filepath.Join(prefix, "bin"))
	}
	bin, err := os.ReadFile(prefix + envtestMark)
	if err != nil {
		return nil, err
	}
	return b.in(filepath.Clean(string(bin))) // an empty mark must not stand for PATH
}

func (b bundle) fromConda(ctx context.Context, progress io.Writer, prefix string) (programs, error) {
	tools := []string{"micromamba", "mamba", "conda"}
	i := slices.IndexFunc(tools, func(tool string) bool { _, err := exec.LookPath(tool); return err == nil })
	if i < 0 {
		return nil, errors.New("none of micromamba, mamba and conda is on PATH")
	}
	tool, failure := tools[i], prefix+"."+tools[i]+"-failed"
	if info, err := os.Stat(failure); err == nil && time.Since(info.ModTime()) < condaPause {
		message, _ := os.ReadFile(failure) // only for the error
		return nil, fmt.Errorf("%s\n(that was less than %v ago; delete %s to try again now)", message, condaPause, failure)
	}
	_, _ = fmt.Fprintf(progress, "fetching %s from conda-forge with %s into %s (once)\n", strings.Join(b.packages, " and "), tool, prefix)
	if err := os.RemoveAll(prefix); err != nil { // what an interrupted install left
		return nil, err
	}
	create := []string{"create", "--quiet", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	_, err := output(exec.CommandContext(ctx, tool, append(create, b.packages...)...))
	if err != nil {
		if ctx.Err() == nil {
			err = errors.Join(err, os.WriteFile(failure, []byte(err.Error()), 0o644))
		}
		return nil, err
	}
	if err := os.WriteFile(prefix+condaMark, nil, 0o644); err != nil {
		return nil, err
	}
	return b.fetched(prefix)
}

func (b bundle) fromEnvtest(ctx context.Context, progress io.Writer, prefix, store string) (programs, error) {
	if slices.Contains(b.programs, controllerManager) {
		return nil, errors.New("it has no " + controllerManager)
	}
	minor := kubernetesVersion[:strings.LastIndex(kubernetesVersion, ".")] + ".x"
	_, _ = fmt.Fprintf(progress, "fetching Kubernetes %s with %s into %s (once)\n", minor, setupEnvtest, store)
	// setup-envtest unpacks in place, and takes any folder in its store for a whole one.
	// So a folder whose programs do not run is deleted, and fetched once more.
	for attempt := 1; ; attempt++ {
		use := exec.CommandContext(ctx, "go", "run", setupEnvtest, "use", minor, "--bin-dir", store, "--print", "path")
		// The user's flags are for the user's module. An empty value would not override "go env -w".
		use.Env = append(os.Environ(), "GOFLAGS=-mod=mod")
		bin, err := output(use)
		if err != nil {
			return nil, err
		}
		_ = os.Chmod(bin, 0o755) // setup-envtest makes it read-only, so that nobody could delete it
		found, err := b.runnableIn(ctx, bin)
		if err == nil {
			return found, os.WriteFile(prefix+envtestMark, []byte(bin), 0o644)
		}
		if attempt == 2 || ctx.Err() != nil || !strings.HasPrefix(bin, store+string(filepath.Separator)) {
			return nil, err
		}
		if err := os.RemoveAll(bin); err != nil {
			return nil, err
		}
	}
}

// runnableIn is like in, and also runs each program, which fails for a file that was cut short.
func (b bundle) runnableIn(ctx context.Context, dir string) (programs, error) {
	found, err := b.in(filepath.Clean(dir))
	for _, path := range found {
		if _, err := output(exec.CommandContext(ctx, path, "--help")); err != nil {
			return nil, err
		}
	}
	return found, err
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd.Args[0], err, bytes.TrimSpace(stderr.Bytes()[max(0, stderr.Len()-1000):]))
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
