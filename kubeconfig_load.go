package kube

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var errNoKubeconfig = errors.New("no kubeconfig")

// LoadConfig returns the current context of the files that $KUBECONFIG lists or,
// if that is not set, of ~/.kube/config. If those are missing or empty it returns
// [InClusterConfig]. There is no default address.
//
// A kubeconfig can name programs to run and files to send to a server. Treat one
// from elsewhere as you would a script; see [Config.ForbidExec].
func LoadConfig() (*Config, error) {
	config, err := LoadKubeconfig("")
	if !errors.Is(err, errNoKubeconfig) {
		return config, err
	}
	config, podErr := podConfig(serviceAccountDir)
	if podErr != nil {
		return nil, fmt.Errorf("%w, and %w", err, podErr)
	}
	return config, nil
}

// LoadKubeconfig returns a context from kubeconfig files, or the current context
// if contextName is empty. The files merge as for kubectl: missing ones are
// skipped, and the first to define a name or the current context wins. Without
// paths it reads the same files as [LoadConfig].
func LoadKubeconfig(contextName string, paths ...string) (*Config, error) {
	merged, where, err := readKubeconfigs(paths)
	if err != nil {
		return nil, err
	}
	config, err := merged.config(contextName)
	if err != nil {
		return nil, fmt.Errorf("kube: kubeconfig %s: %w", where, err)
	}
	return config, nil
}

// Contexts returns the sorted names of the contexts in kubeconfig files, and the
// current context, which is empty if none is set. It reads and merges the same
// files as [LoadKubeconfig], and it is an error if all are missing or empty.
func Contexts(paths ...string) (names []string, current string, err error) {
	merged, _, err := readKubeconfigs(paths)
	if err != nil {
		return nil, "", err
	}
	return slices.Sorted(maps.Keys(merged.contexts)), merged.current, nil
}

// readKubeconfigs merges the files, or else the default ones. It also describes them for errors.
func readKubeconfigs(paths []string) (merged *kubeconfig, where string, err error) {
	where = strings.Join(paths, ", ")
	if len(paths) == 0 {
		paths, where = defaultKubeconfigs()
	}
	merged = newKubeconfig()
	for _, path := range paths {
		if err := merged.addFile(path); err != nil {
			return nil, "", fmt.Errorf("kube: kubeconfig %s: %w", path, err)
		}
	}
	if merged.isEmpty() {
		return nil, "", fmt.Errorf("kube: %w in %s", errNoKubeconfig, where)
	}
	return merged, where, nil
}

// ParseKubeconfig is [LoadKubeconfig] for the content of one file. Relative paths
// in it start from the working directory, and a refreshed OIDC token is kept in
// memory only.
func ParseKubeconfig(contextName string, data []byte) (config *Config, err error) {
	parsed := newKubeconfig()
	if err = parsed.add("", data); err == nil {
		config, err = parsed.config(contextName)
	}
	if err != nil {
		return nil, fmt.Errorf("kube: kubeconfig: %w", err)
	}
	return config, nil
}

// defaultKubeconfigs returns the files to read, and a description of them for errors.
func defaultKubeconfigs() (paths []string, where string) {
	if list := os.Getenv("KUBECONFIG"); list != "" {
		return filepath.SplitList(list), "$KUBECONFIG (" + list + ")"
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, "$KUBECONFIG (not set) or ~/.kube/config (" + err.Error() + ")"
	}
	path := filepath.Join(home, ".kube", "config")
	return []string{path}, path + " ($KUBECONFIG is not set)"
}

func (k *kubeconfig) addFile(path string) error {
	data, err := readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if path, err = filepath.Abs(path); err != nil {
		return err
	}
	return k.add(path, data)
}

// Connect returns a client for the cluster that [LoadConfig] finds.
func Connect() (*Client, error) {
	config, err := LoadConfig()
	if err != nil {
		return nil, err
	}
	return NewClient(config)
}
