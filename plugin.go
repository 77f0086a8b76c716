package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	maxPluginOutput = 1 << 20
	maxPluginStderr = 8 << 10
)

// A pluginRunner runs the credential plugin of one Client.
type pluginRunner struct {
	ExecPlugin
	cluster pluginCluster
	caFile  string
}

type pluginCluster struct {
	Server             string          `json:"server"`
	TLSServerName      string          `json:"tls-server-name,omitempty"`
	Insecure           bool            `json:"insecure-skip-tls-verify,omitempty"`
	CAData             []byte          `json:"certificate-authority-data,omitempty"`
	ProxyURL           string          `json:"proxy-url,omitempty"`
	DisableCompression bool            `json:"disable-compression,omitempty"`
	Config             json.RawMessage `json:"config"`
}

// fetcher makes an *ExecPlugin a runnablePlugin.
func (plugin *ExecPlugin) fetcher(c Config) fetchFunc {
	p := &pluginRunner{ExecPlugin: *plugin, caFile: c.CAFile, cluster: pluginCluster{
		Server: c.Server, CAData: bytes.Clone(c.CAData), ProxyURL: c.ProxyURL,
		DisableCompression: c.DisableCompression, Config: plugin.clusterConfig,
	}}
	p.Args, p.Env = slices.Clone(p.Args), slices.Clone(p.Env)
	if c.TLS != nil {
		p.cluster.TLSServerName, p.cluster.Insecure = c.TLS.ServerName, c.TLS.InsecureSkipVerify
	}
	return p.fetch
}

func (p *pluginRunner) fetch(ctx context.Context, _ *credential) (*credential, error) {
	output, err := p.run(ctx)
	if err != nil {
		return nil, err
	}
	return p.parse(output)
}

func (p *pluginRunner) run(ctx context.Context) ([]byte, error) {
	interactive := p.InteractiveMode != "" && p.InteractiveMode != "Never" && isTerminal(os.Stdin)
	if p.InteractiveMode == "Always" && !interactive {
		return nil, errors.New("its interactiveMode is Always, but standard input is no terminal")
	}
	info, err := p.info(interactive)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stdout := &cappedBuffer{room: maxPluginOutput, overflow: func() { cancel(errors.New("it printed more than 1 MiB")) }}
	stderr := &cappedBuffer{room: maxPluginStderr, overflow: func() {}}
	cmd := exec.CommandContext(ctx, p.Command, p.Args...)
	cmd.Env = slices.Concat(os.Environ(), p.Env, []string{"KUBERNETES_EXEC_INFO=" + string(info)})
	cmd.Stdout, cmd.Stderr = stdout, io.MultiWriter(stderr, ignoreErrors{os.Stderr}) // it may ask the user to log in
	cmd.WaitDelay = 500 * time.Millisecond                                           // for a child of the plugin that keeps the pipes open
	if interactive {
		cmd.Stdin = os.Stdin
	}
	err = cmd.Run()
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return stdout.data, nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		stderr.data = []byte(p.InstallHint)
	}
	if said := strings.TrimSpace(printable(string(stderr.data))); said != "" {
		err = fmt.Errorf("%w: %s", err, said)
	}
	return nil, err
}

// info returns the value of $KUBERNETES_EXEC_INFO.
func (p *pluginRunner) info(interactive bool) (_ []byte, err error) {
	spec := map[string]any{"interactive": interactive}
	if p.ProvideClusterInfo {
		cluster := p.cluster
		if p.caFile != "" {
			if cluster.CAData, err = readFile(p.caFile); err != nil {
				return nil, err
			}
		}
		spec["cluster"] = cluster
	}
	return json.Marshal(map[string]any{"kind": "ExecCredential", "apiVersion": p.APIVersion, "spec": spec})
}

// A yamlConverter reads YAML. An *ExecPlugin is one if the yaml files are in the package.
type yamlConverter interface {
	yamlToJSON([]byte) ([]byte, error)
}

// asJSON lets a plugin print YAML, as it may under kubectl.
func (p *pluginRunner) asJSON(output []byte) ([]byte, error) {
	if converter, ok := any(&p.ExecPlugin).(yamlConverter); ok {
		return converter.yamlToJSON(output)
	}
	return output, nil
}

// parse never quotes the output, which holds the secret.
func (p *pluginRunner) parse(output []byte) (*credential, error) {
	var printed struct {
		Kind, APIVersion string
		Status           struct {
			Token, ClientCertificateData, ClientKeyData string
			ExpirationTimestamp                         time.Time
		}
	}
	if output, err := p.asJSON(output); err != nil || json.Unmarshal(output, &printed) != nil {
		return nil, errors.New("its output is not an ExecCredential")
	}
	status := printed.Status
	cred := bearer(status.Token)
	cred.cert, cred.key, cred.expiry = status.ClientCertificateData, status.ClientKeyData, status.ExpirationTimestamp
	switch {
	case cmp.Or(printed.Kind, "ExecCredential") != "ExecCredential":
		return nil, errors.New("its output is not of kind ExecCredential")
	case printed.APIVersion != p.APIVersion:
		return nil, fmt.Errorf("it printed apiVersion %q, not %q", printed.APIVersion, p.APIVersion)
	case cred.cert != "" || cred.key != "":
		if _, err := tls.X509KeyPair([]byte(cred.cert), []byte(cred.key)); err != nil {
			return nil, fmt.Errorf("its client certificate: %w", err)
		}
	case cred.authorization == "":
		return nil, errors.New("it gave neither a token nor a client certificate")
	}
	return cred, cred.check()
}

// cappedBuffer keeps as much as it has room for.
type cappedBuffer struct {
	data     []byte
	room     int
	overflow func()
}

func (b *cappedBuffer) Write(p []byte) (int, error) {
	n := min(len(p), b.room)
	b.data, b.room = append(b.data, p[:n]...), b.room-n
	if n < len(p) {
		b.overflow()
	}
	return len(p), nil
}

// ignoreErrors keeps a closed standard error from failing the plugin.
type ignoreErrors struct{ io.Writer }

func (w ignoreErrors) Write(p []byte) (int, error) {
	_, _ = w.Writer.Write(p)
	return len(p), nil
}

// isTerminal reports whether f is a character device other than the null device.
func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}
