package kube

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// InClusterConfig returns the service account of the pod that the program runs in.
// The namespace is $POD_NAMESPACE, or else the pod's.
func InClusterConfig() (*Config, error) {
	config, err := podConfig(serviceAccountDir)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	return config, nil
}

func podConfig(dir string) (*Config, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return nil, errors.New("no service account: $KUBERNETES_SERVICE_HOST and $KUBERNETES_SERVICE_PORT are not both set")
	}
	config := &Config{
		Server:    "https://" + net.JoinHostPort(strings.Trim(host, "[]"), port),
		TokenFile: filepath.Join(dir, "token"),
		CAFile:    filepath.Join(dir, "ca.crt"),
	}
	if _, err := os.Stat(config.TokenFile); err != nil {
		return nil, fmt.Errorf("no service account: %w", err)
	}
	namespace, err := readFile(filepath.Join(dir, "namespace"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	config.Namespace = cmp.Or(os.Getenv("POD_NAMESPACE"), strings.TrimSpace(string(namespace)), "default")
	return config, nil
}
