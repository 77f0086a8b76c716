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
	"strings"
)

const (
	kubernetesVersion = "1.34.3"
	setupEnvtest      = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"
)

// programs holds absolute paths.
type programs struct{ etcd, apiserver string }

// findPrograms tries $KUBEBUILDER_ASSETS, PATH, conda-forge and setup-envtest.
// $CONTROLPLANE_ETCD overrides the etcd that they give.
func findPrograms(ctx context.Context, progress io.Writer) (programs, error) {
	found, err := locate(ctx, progress)
	if name := os.Getenv("CONTROLPLANE_ETCD"); name != "" && err == nil {
		found.etcd, err = lookPath(name)
	}
	if err != nil {
		return programs{}, fmt.Errorf("controlplane: %w", err)
	}
	return found, nil
}

func locate(ctx context.Context, progress io.Writer) (programs, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		found, err := programsIn(dir)
		if err != nil {
			err = fmt.Errorf("$KUBEBUILDER_ASSETS: %w", err)
		}
		return found, err
	}
	if found, err := programsIn(""); err == nil {
		return found, nil
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return programs{}, err
	}
	return fetch(ctx, progress, filepath.Join(cache, "kube-controlplane"))
}

func fetch(ctx context.Context, progress io.Writer, cache string) (programs, error) {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return programs{}, err
	}
	// go test starts several packages at once; one of them fetches.
	unlock, err := lock(filepath.Join(cache, "lock"))
	if err != nil {
		return programs{}, err
	}
	defer unlock()
	found, condaErr := fromConda(ctx, progress, filepath.Join(cache, "conda-"+kubernetesVersion))
	if condaErr == nil {
		return found, nil
	}
	found, envtestErr := fromEnvtest(ctx, progress, filepath.Join(cache, "envtest"))
	if envtestErr == nil {
		return found, nil
	}
	return programs{}, fmt.Errorf("etcd and kube-apiserver are not on PATH and could not be fetched; "+
		"set KUBEBUILDER_ASSETS to a folder that holds both, or install micromamba\nconda-forge: %w\nsetup-envtest: %w",
		condaErr, envtestErr)
}

func fromConda(ctx context.Context, progress io.Writer, prefix string) (programs, error) {
	bin, complete := filepath.Join(prefix, "bin"), filepath.Join(prefix, "complete")
	if _, err := os.Stat(complete); err == nil {
		return programsIn(bin)
	}
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		_, _ = fmt.Fprintf(progress, "fetching kubernetes-server %s and etcd from conda-forge with %s into %s (once)\n",
			kubernetesVersion, tool, prefix)
		if err := os.RemoveAll(prefix); err != nil { // what an interrupted install left
			return programs{}, err
		}
		if _, err := output(ctx, tool, "create", "--quiet", "--yes", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "kubernetes-server="+kubernetesVersion, "etcd"); err != nil {
			return programs{}, err
		}
		if err := os.WriteFile(complete, nil, 0o644); err != nil {
			return programs{}, err
		}
		return programsIn(bin)
	}
	return programs{}, errors.New("none of micromamba, mamba and conda is on PATH")
}

func fromEnvtest(ctx context.Context, progress io.Writer, dir string) (programs, error) {
	minor := kubernetesVersion[:strings.LastIndex(kubernetesVersion, ".")] + ".x"
	_, _ = fmt.Fprintf(progress, "fetching Kubernetes %s with %s into %s (once)\n", minor, setupEnvtest, dir)
	bin, err := output(ctx, "go", "run", setupEnvtest, "use", minor, "--bin-dir", dir, "--print", "path")
	if err != nil {
		return programs{}, err
	}
	return programsIn(bin)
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

// programsIn looks in dir, or on PATH if dir is empty.
func programsIn(dir string) (found programs, err error) {
	if dir != "" {
		dir += string(filepath.Separator)
	}
	if found.etcd, err = lookPath(dir + "etcd"); err == nil {
		found.apiserver, err = lookPath(dir + "kube-apiserver")
	}
	return found, err
}

func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
