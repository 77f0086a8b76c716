package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Config says how to reach a cluster and whom to act as. Load one with
// [LoadConfig], or write one; only Server is required.
//
// The files that it names are read before each request, so they may be replaced
// while the program runs. Credentials are never sent over plain HTTP. Printing
// or logging a Config shows no secret, unless the Config is in an unexported field of
// a struct, since fmt does not call the methods of such a field.
type Config struct {
	Server    string // a URL, which may have a path prefix
	Namespace string // "default" if empty

	Token              string // a bearer token
	TokenFile          string // used instead of Token, as long as it can be read
	Username, Password string // basic authentication

	CAFile, CertFile, KeyFile string // PEM files; without a CA the system's are trusted
	CAData, CertData, KeyData []byte // PEM, in place of the files

	// Exec is a program that gives credentials. It runs only if there is no
	// token, password or client certificate.
	Exec *ExecPlugin
	// ForbidExec makes NewClient refuse a Config that would run a program.
	ForbidExec bool

	Impersonate Impersonation

	// TLS is the base of the TLS settings, to which the CA and the certificate
	// above are added. NextProtos without "h2" turns HTTP/2 off.
	TLS *tls.Config
	// ProxyURL is an http, https or socks5 proxy. If it is empty, $HTTPS_PROXY,
	// $HTTP_PROXY and $NO_PROXY apply.
	ProxyURL string
	// Dial opens connections to the server or the proxy.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// WrapTransport is called once. Its result sees every attempt of every
	// request, with the credentials already added.
	WrapTransport func(http.RoundTripper) http.RoundTripper

	DisableCompression bool   // do not ask for gzip
	UserAgent          string // "kube-go" if empty; up to a slash, it is the field manager of writes other than Apply
	Timeouts           Timeouts
	// Logger gets warnings, such as the server's own or that a watch keeps failing, and each
	// request at debug level. If it is nil, the warnings go to [slog.Default].
	Logger *slog.Logger

	provider authProvider // from a kubeconfig; nil for none
}

// Impersonation is the user to act as, in place of the authenticated one.
type Impersonation struct {
	User, UID string
	Groups    []string
	Extra     map[string][]string
}

// LogValue describes the Config without its secrets.
func (c Config) LogValue() slog.Value {
	server := "(invalid)"
	if u, err := parseServer(c.Server); err == nil {
		u.User = nil
		server = u.String()
	}
	return slog.GroupValue(
		slog.String("server", server),
		slog.String("namespace", c.Namespace),
		slog.String("credentials", cmp.Or(strings.Join(c.credentialKinds(), ","), "none")))
}

// Format prints what LogValue gives, in place of the fields.
func (c Config) Format(f fmt.State, _ rune) { _, _ = fmt.Fprint(f, "kube.Config", c.LogValue()) }

// ExecPlugin is a program that prints a token or a client certificate, as in the
// exec field of a kubeconfig. It runs without a shell, when a request first needs
// it, and again when its credential has expired or was rejected. It runs on if that request
// times out, and a later request uses its credential. It is killed after five minutes, or by
// [Client.Close], so close the client before you exit. What the plugin prints to standard error
// goes to this program's standard error.
type ExecPlugin struct {
	APIVersion         string // "client.authentication.k8s.io/v1", or v1beta1
	Command            string
	Args               []string
	Env                []string // NAME=value, added to this program's environment
	InstallHint        string   // shown if Command is not found
	ProvideClusterInfo bool     // describe the cluster in $KUBERNETES_EXEC_INFO
	InteractiveMode    string   // whether it gets our terminal: "Never", "IfAvailable" or "Always"; empty means never

	clusterConfig json.RawMessage // the cluster's extension for plugins
}

// LogValue leaves out the arguments and the environment, which may hold secrets.
func (p ExecPlugin) LogValue() slog.Value { return slog.GroupValue(slog.String("command", p.Command)) }

// Format prints what LogValue gives, in place of the fields.
func (p ExecPlugin) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprint(f, "kube.ExecPlugin", p.LogValue())
}

// InClusterConfig returns the service account of the pod that the program runs in.
// The namespace is $POD_NAMESPACE, or else the pod's.
func InClusterConfig() (*Config, error) {
	config, err := podConfig(serviceAccountDir)
	if err != nil {
		return nil, fmt.Errorf("kube: %w", err)
	}
	return config, nil
}

func (c Config) hasToken() bool    { return c.Token != "" || c.TokenFile != "" }
func (c Config) hasPassword() bool { return c.Username != "" || c.Password != "" }
func (c Config) hasCert() bool     { return c.CertFile != "" || len(c.CertData) > 0 }
func (c Config) hasCA() bool       { return c.CAFile != "" || len(c.CAData) > 0 }

func (c Config) credentialKinds() (kinds []string) {
	for kind, has := range map[string]bool{
		"token": c.hasToken(), "password": c.hasPassword(), "certificate": c.hasCert(), "exec": c.Exec != nil,
	} {
		if has {
			kinds = append(kinds, kind)
		}
	}
	if c.provider != nil {
		kinds = append(kinds, c.provider.name())
	}
	slices.Sort(kinds)
	return kinds
}

// check refuses settings that contradict each other.
func (c Config) check() error {
	switch as := c.Impersonate; {
	case c.CAFile != "" && len(c.CAData) > 0:
		return errors.New("the certificate authority is given both as a file and as data")
	case c.hasCA() && c.TLS != nil && c.TLS.InsecureSkipVerify:
		return errors.New("a certificate authority and insecure-skip-tls-verify exclude each other")
	case c.CertFile != "" && len(c.CertData) > 0:
		return errors.New("the client certificate is given both as a file and as data")
	case c.hasCert() && c.KeyFile != "" && len(c.KeyData) > 0:
		return errors.New("the client key is given both as a file and as data")
	case c.hasCert() && c.KeyFile == "" && len(c.KeyData) == 0:
		return errors.New("the client certificate has no key")
	case c.hasToken() && c.hasPassword():
		return errors.New("a token and a username or password exclude each other")
	case c.Exec != nil && c.provider != nil:
		return errors.New("exec and auth-provider exclude each other")
	case as.User == "" && (as.UID != "" || len(as.Groups) > 0 || len(as.Extra) > 0):
		return errors.New("impersonating a UID, groups or extra fields needs a user as well")
	}
	if _, err := parseProxy(c.ProxyURL); err != nil {
		return err
	}
	return errors.Join(checkSegment("namespace", cmp.Or(c.Namespace, "default")), checkHeader(c.header()), c.Exec.check())
}

// header returns the headers that every request has.
func (c Config) header() http.Header {
	h := http.Header{"User-Agent": {cmp.Or(c.UserAgent, "kube-go")}}
	as := c.Impersonate
	if as.User != "" {
		h.Set("Impersonate-User", as.User)
	}
	if as.UID != "" {
		h.Set("Impersonate-Uid", as.UID)
	}
	for _, group := range as.Groups {
		h.Add("Impersonate-Group", group)
	}
	for key, values := range as.Extra {
		for _, value := range values {
			h.Add("Impersonate-Extra-"+strings.ReplaceAll(url.QueryEscape(key), "+", "%20"), value)
		}
	}
	return h
}

func checkHeader(h http.Header) error {
	for name, values := range h {
		if strings.ContainsFunc(strings.Join(values, ""), func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }) {
			return fmt.Errorf("the value for the %s header holds a line break or another control character", name)
		}
	}
	return nil
}

// parseServer and parseProxy never quote the URL, which may hold a password.
func parseServer(server string) (*url.URL, error) {
	u, err := url.Parse(server)
	switch {
	case server == "":
		return nil, errors.New("no server is set")
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New("the server is not a URL of the form https://host:port")
	}
	return &url.URL{
		Scheme: u.Scheme, User: u.User, Host: u.Host,
		Path: strings.TrimRight(u.Path, "/"), RawPath: strings.TrimRight(u.RawPath, "/"),
	}, nil
}

func parseProxy(proxy string) (func(*http.Request) (*url.URL, error), error) {
	if proxy == "" {
		return http.ProxyFromEnvironment, nil
	}
	u, err := url.Parse(proxy)
	if err != nil || u.Host == "" || !slices.Contains([]string{"http", "https", "socks5"}, u.Scheme) {
		return nil, errors.New("the proxy is not an http, https or socks5 URL")
	}
	return http.ProxyURL(u), nil
}

const (
	execV1      = "client.authentication.k8s.io/v1"
	execV1beta1 = "client.authentication.k8s.io/v1beta1"
)

func (p *ExecPlugin) check() error {
	switch {
	case p == nil:
	case p.Command == "":
		return errors.New("exec has no command")
	case p.APIVersion != execV1 && p.APIVersion != execV1beta1:
		return fmt.Errorf("exec has apiVersion %q, not %s or %s", p.APIVersion, execV1, execV1beta1)
	case !slices.Contains([]string{"", "Never", "IfAvailable", "Always"}, p.InteractiveMode):
		return fmt.Errorf("exec has interactiveMode %q, not Never, IfAvailable or Always", p.InteractiveMode)
	case slices.ContainsFunc(p.Env, func(v string) bool { return strings.Index(v, "=") < 1 }):
		return errors.New("exec has an environment variable without a name")
	}
	return nil
}

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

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
