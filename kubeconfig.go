package kube

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// This file finds kubeconfig files, merges them as kubectl does, and turns one context into
// a Config.

// Connect returns a client for the cluster that [LoadConfig] finds.
func Connect() (*Client, error) {
	config, err := LoadConfig()
	if err != nil {
		return nil, err
	}
	return NewClient(config)
}

// LoadConfig returns the Config for the current context of your kubeconfig. It reads
// the files that $KUBECONFIG lists, or ~/.kube/config if that variable is not set. If the
// files are missing or empty, it returns [InClusterConfig]. It never guesses an address.
//
// A home folder that cannot be entered, as is common in a pod, counts as having no
// kubeconfig. On Windows, the home folder is the first of %HOME%, %HOMEDRIVE%%HOMEPATH%
// and %USERPROFILE% that has a kubeconfig.
//
// A kubeconfig can name programs to run and files to send to a server. Treat someone
// else's kubeconfig as you would their script; see [Config.ForbidExec].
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

// LoadKubeconfig returns the Config for a context in kubeconfig files, or for the current
// context if contextName is empty. It merges the files as kubectl does: missing files are
// skipped, and the first file to define a name or the current context wins.
//
// It ignores empty paths, so you can pass the value of a flag that may not be set.
// Without any other path, it reads the same files as [LoadConfig].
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
// files as [LoadKubeconfig], and fails if all of them are missing or empty.
func Contexts(paths ...string) (names []string, current string, err error) {
	merged, _, err := readKubeconfigs(paths)
	if err != nil {
		return nil, "", err
	}
	return slices.Sorted(maps.Keys(merged.contexts)), merged.current, nil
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

var errNoKubeconfig = errors.New("no kubeconfig")

// readKubeconfigs merges the given files, or else the default files. The result where names them for errors.
func readKubeconfigs(paths []string) (merged *kubeconfig, where string, err error) {
	paths = slices.DeleteFunc(slices.Clone(paths), func(path string) bool { return path == "" })
	where = strings.Join(paths, ", ")
	if len(paths) == 0 {
		paths, where = defaultKubeconfigs()
	}
	merged = newKubeconfig()
	for _, path := range paths {
		switch err := merged.addFile(path); {
		case errors.Is(err, errContentAsPath):
			return nil, "", fmt.Errorf("kube: kubeconfig: %w; $KUBECONFIG and LoadKubeconfig take paths, and ParseKubeconfig takes text", err)
		case err != nil:
			return nil, "", fmt.Errorf("kube: kubeconfig %s: %w", path, err)
		}
	}
	if merged.isEmpty() {
		return nil, "", fmt.Errorf("kube: %w in %s", errNoKubeconfig, where)
	}
	return merged, where, nil
}

// defaultKubeconfigs returns the files to read, and a description of them for errors.
func defaultKubeconfigs() (paths []string, where string) {
	switch list := os.Getenv("KUBECONFIG"); {
	case looksLikeContent(list):
		return []string{list}, "$KUBECONFIG" // not split, or an error might quote a piece of a secret
	case list != "":
		return filepath.SplitList(list), "$KUBECONFIG (" + list + ")"
	}
	dir, err := kubeFolder(runtime.GOOS)
	if err != nil {
		return nil, "$KUBECONFIG (not set) or ~/.kube/config (" + err.Error() + ")"
	}
	path := filepath.Join(dir, "config")
	return []string{path}, path + " ($KUBECONFIG is not set)"
}

// kubeFolder returns the path of ~/.kube, which need not exist. It fails if there is no home
// folder, or if that cannot be entered. For Windows, see util/homedir in k8s.io/client-go v0.37.
func kubeFolder(goos string) (string, error) {
	if goos == "windows" {
		onDrive := ""
		if drive, path := os.Getenv("HOMEDRIVE"), os.Getenv("HOMEPATH"); drive != "" && path != "" {
			onDrive = drive + path
		}
		for _, home := range []string{os.Getenv("HOME"), onDrive, os.Getenv("USERPROFILE")} {
			if _, err := os.Stat(filepath.Join(home, ".kube", "config")); home != "" && err == nil {
				return filepath.Join(home, ".kube"), nil
			}
		}
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(home, ".kube")
	if _, err := os.Lstat(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return dir, nil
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

// A kubeconfig is one or more files, merged.
type kubeconfig struct {
	current                   string
	clusters, contexts, users map[string]*definition
}

// A definition is a named cluster, context or user, and where it is defined.
type definition struct {
	file    string // an absolute path, or empty for ParseKubeconfig
	line    int
	cluster clusterFields
	context contextFields
	user    userFields
}

type clusterFields struct {
	Server             string `yaml:"server"`
	ServerName         string `yaml:"tls-server-name"`
	Insecure           bool   `yaml:"insecure-skip-tls-verify"`
	CAFile             string `yaml:"certificate-authority"`
	CAData             []byte `yaml:"certificate-authority-data"`
	ProxyURL           string `yaml:"proxy-url"`
	DisableCompression bool   `yaml:"disable-compression"`
	Extensions         []struct {
		Name      string     `yaml:"name"`
		Extension *yamlValue `yaml:"extension"`
	} `yaml:"extensions"`
}

type contextFields struct {
	Cluster   string `yaml:"cluster"`
	User      string `yaml:"user"`
	Namespace string `yaml:"namespace"`
}

type userFields struct {
	CertFile     string              `yaml:"client-certificate"`
	CertData     []byte              `yaml:"client-certificate-data"`
	KeyFile      string              `yaml:"client-key"`
	KeyData      []byte              `yaml:"client-key-data"`
	Token        string              `yaml:"token"`
	TokenFile    string              `yaml:"tokenFile"`
	Username     string              `yaml:"username"`
	Password     string              `yaml:"password"`
	As           string              `yaml:"as"`
	AsUID        string              `yaml:"as-uid"`
	AsGroups     []string            `yaml:"as-groups"`
	AsExtra      map[string][]string `yaml:"as-user-extra"`
	Exec         *execFields         `yaml:"exec"`
	AuthProvider *struct {
		Name   string            `yaml:"name"`
		Config map[string]string `yaml:"config"`
		Source *yamlValue        `yaml:"config"` // where to write refreshed tokens
	} `yaml:"auth-provider"`
}

type execFields struct {
	APIVersion         string   `yaml:"apiVersion"`
	Command            string   `yaml:"command"`
	Args               []string `yaml:"args"`
	InstallHint        string   `yaml:"installHint"`
	ProvideClusterInfo bool     `yaml:"provideClusterInfo"`
	InteractiveMode    string   `yaml:"interactiveMode"`
	Env                []struct {
		Name  string `yaml:"name"`
		Value string `yaml:"value"`
	} `yaml:"env"`
}

func newKubeconfig() *kubeconfig {
	return &kubeconfig{clusters: map[string]*definition{}, contexts: map[string]*definition{}, users: map[string]*definition{}}
}

func (k *kubeconfig) isEmpty() bool {
	return k.current == "" && len(k.clusters)+len(k.contexts)+len(k.users) == 0
}

// add merges a file into k. If k already has an entry of the same name, that entry wins.
func (k *kubeconfig) add(file string, data []byte) error {
	root, err := parseYAML(data)
	if err != nil {
		return err
	}
	var top struct {
		Kind       string       `yaml:"kind"`
		APIVersion string       `yaml:"apiVersion"`
		Current    string       `yaml:"current-context"`
		Clusters   []*yamlValue `yaml:"clusters"`
		Contexts   []*yamlValue `yaml:"contexts"`
		Users      []*yamlValue `yaml:"users"`
	}
	if err := root.decode("the file", valueOf(&top)); err != nil {
		return err
	}
	if cmp.Or(top.Kind, "Config") != "Config" || cmp.Or(top.APIVersion, "v1") != "v1" {
		return fmt.Errorf("line %d: this is kind %q of apiVersion %q, not a v1 Config", root.line, top.Kind, top.APIVersion)
	}
	k.current = cmp.Or(k.current, top.Current)
	return cmp.Or(
		define(k.clusters, file, "cluster", top.Clusters, func(d *definition) *clusterFields { return &d.cluster }),
		define(k.contexts, file, "context", top.Contexts, func(d *definition) *contextFields { return &d.context }),
		define(k.users, file, "user", top.Users, func(d *definition) *userFields { return &d.user }))
}

// define adds the entries of a list to all. Each entry has a name, and its settings
// under field, which is "cluster", "context" or "user".
func define[F any](all map[string]*definition, file, field string, entries []*yamlValue, fields func(*definition) *F) error {
	lines := map[string]int{}
	for _, entry := range entries {
		if entry == nil {
			continue
		}
		var named struct {
			Name string `yaml:"name"`
		}
		if err := entry.decode("a "+field, valueOf(&named)); err != nil {
			return err
		}
		d := &definition{file: file, line: entry.line}
		if _, value := entry.member(field); value != nil {
			if err := value.decode(field, valueOf(fields(d))); err != nil {
				return err
			}
		}
		if first, taken := lines[named.Name]; taken {
			return fmt.Errorf("line %d: %s %q is already defined on line %d", entry.line, field, named.Name, first)
		}
		lines[named.Name] = entry.line
		all[named.Name] = cmp.Or(all[named.Name], d)
	}
	return nil
}

// path resolves a relative path from the folder of the definition's file.
func (d *definition) path(path string) string {
	if path == "" || d.file == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(d.file), path)
}

func (d *definition) location() string {
	return strings.TrimSpace(fmt.Sprint(d.file, " line ", d.line))
}

func quotedNames(definitions map[string]*definition) string {
	all := slices.Sorted(maps.Keys(definitions))
	if len(all) > 50 {
		return fmt.Sprintf("%q and %d more", all[:50], len(all)-50)
	}
	return fmt.Sprintf("%q", all)
}

func (k *kubeconfig) config(contextName string) (*Config, error) {
	contextName = cmp.Or(contextName, k.current)
	chosen := k.contexts[contextName]
	switch {
	case chosen == nil && contextName == "":
		return nil, fmt.Errorf("no current-context is set; the contexts are %s", quotedNames(k.contexts))
	case chosen == nil && looksLikeContent(contextName):
		return nil, errors.New("no context of that name, which looks like a file's content")
	case chosen == nil:
		return nil, fmt.Errorf("no context %q; the contexts are %s", contextName, quotedNames(k.contexts))
	}
	uses := chosen.context
	cluster := k.clusters[uses.Cluster]
	if cluster == nil {
		return nil, fmt.Errorf("context %q (%s): no cluster %q; the clusters are %s", contextName, chosen.location(), uses.Cluster, quotedNames(k.clusters))
	}
	config := &Config{Namespace: cmp.Or(uses.Namespace, "default")}
	if err := cluster.applyCluster(config); err != nil {
		return nil, fmt.Errorf("cluster %q (%s): %w", uses.Cluster, cluster.location(), err)
	}
	// A user that is not defined is anonymous, as in kubectl.
	if user := k.users[uses.User]; user != nil {
		if err := user.applyUser(config, uses.User, cluster.cluster); err != nil {
			return nil, fmt.Errorf("user %q (%s): %w", uses.User, user.location(), err)
		}
	}
	if err := config.check(); err != nil {
		return nil, fmt.Errorf("context %q (%s): %w", contextName, chosen.location(), err)
	}
	return config, nil
}

func (d *definition) applyCluster(c *Config) error {
	f := d.cluster
	c.Server, c.ProxyURL, c.DisableCompression = f.Server, f.ProxyURL, f.DisableCompression
	c.CAFile, c.CAData = d.path(f.CAFile), f.CAData
	if f.ServerName != "" || f.Insecure {
		c.TLS = &tls.Config{ServerName: f.ServerName, InsecureSkipVerify: f.Insecure}
	}
	// Without a scheme kubectl speaks plain HTTP, even if there is a CA.
	if c.Server != "" && !strings.Contains(c.Server, "://") {
		c.Server = "http://" + c.Server
	}
	if _, err := parseServer(c.Server); err != nil {
		return err
	}
	return c.check()
}

func (d *definition) applyUser(c *Config, name string, cluster clusterFields) (err error) {
	f := d.user
	c.Token, c.TokenFile, c.Username, c.Password = f.Token, d.path(f.TokenFile), f.Username, f.Password
	c.CertFile, c.CertData, c.KeyFile, c.KeyData = d.path(f.CertFile), f.CertData, d.path(f.KeyFile), f.KeyData
	c.Impersonate = Impersonation{User: f.As, UID: f.AsUID, Groups: f.AsGroups, Extra: f.AsExtra}
	if f.Exec != nil {
		if c.Exec, err = d.plugin(cluster); err != nil {
			return err
		}
	}
	if f.AuthProvider != nil {
		if c.provider, err = d.authProvider(name); err != nil {
			return err
		}
	}
	return c.check()
}

func (d *definition) plugin(cluster clusterFields) (_ *ExecPlugin, err error) {
	f := d.user.Exec
	p := &ExecPlugin{
		APIVersion: f.APIVersion, Command: f.Command, Args: f.Args, InstallHint: f.InstallHint,
		ProvideClusterInfo: f.ProvideClusterInfo, InteractiveMode: cmp.Or(f.InteractiveMode, "IfAvailable"),
	}
	if f.InteractiveMode == "" && f.APIVersion == execV1 {
		return nil, errors.New("exec needs an interactiveMode with apiVersion " + execV1)
	}
	if strings.ContainsRune(p.Command, filepath.Separator) { // a bare name is looked up in $PATH
		p.Command = d.path(p.Command)
	}
	for _, v := range f.Env {
		p.Env = append(p.Env, v.Name+"="+v.Value)
	}
	for _, e := range cluster.Extensions {
		if e.Name == "client.authentication.k8s.io/exec" && e.Extension != nil {
			p.clusterConfig, err = e.Extension.toJSON()
		}
	}
	return p, err
}

func (d *definition) authProvider(user string) (authProvider, error) {
	switch provider := d.user.AuthProvider; provider.Name {
	case "oidc":
		if provider.Config["idp-issuer-url"] == "" || provider.Config["client-id"] == "" {
			return nil, errors.New("the oidc auth-provider needs idp-issuer-url and client-id")
		}
		return &oidcUser{file: d.file, user: user, settings: provider.Config}, nil
	case "gcp":
		return nil, errors.New("the gcp auth-provider was removed from Kubernetes; use the exec plugin gke-gcloud-auth-plugin")
	case "azure":
		return nil, errors.New("the azure auth-provider was removed from Kubernetes; use the exec plugin kubelogin")
	default:
		return nil, fmt.Errorf("unknown auth-provider %q; only oidc is left, and all others are exec plugins now", provider.Name)
	}
}
