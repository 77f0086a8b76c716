package main

import (
	"cmp"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

var (
	seed  = flag.Uint64("seed", 1, "the seed of the random kubeconfigs and objects")
	cases = flag.Int("kubeconfigs", 3000, "how many random kubeconfigs to compare")
)

func randomText(r *rand.Rand) string {
	if r.IntN(4) > 0 {
		return pick(r, "abc", "two words", "a.b-c_d/e=", "arn:aws:eks:1:cluster/x", "é😀", "user@example.com")
	}
	return pick(r, "yes", "No", "null", "~", "012", "0x1F", "0o7", "0b1", "1_0", "1e3", ".5", "+1", "1.2.3", "12:30", "2001-01-01", ".inf", "=", "<<",
		"a: b", "a #b", "a#b", "it's", `"q"`, `C:\dir`, "[a]", "{a}", "a,b", "-a", "- a", "?a", "a?b", ":a", "a:", "*a", "&a b", "!a b", "%a", "@a", "|", "a\tb", " a ", "")
}

// some adds a random choice of the groups of fields to always.
func some(r *rand.Rand, always mapping, fields ...mapping) mapping {
	for _, group := range fields {
		if r.IntN(4) == 0 {
			maps.Copy(always, group)
		}
	}
	return always
}

func randomCluster(r *rand.Rand) mapping {
	data := base64.StdEncoding.EncodeToString([]byte(randomText(r)))
	server := pick(r, "https://a.example.com", "https://[::1]:6443", "https://b.example.com/k8s/c-1/")
	return some(r, mapping{"server": server},
		pick(r, mapping{"certificate-authority": pick(r, "pem", "./sub/../pem")}, mapping{"certificate-authority-data": data}, mapping{"insecure-skip-tls-verify": true}),
		mapping{"tls-server-name": randomText(r)}, mapping{"disable-compression": r.IntN(2) == 0}, mapping{"Server": "https://wrong"},
		mapping{"proxy-url": pick(r, "http://p:1", "https://p", "socks5://p:1080")})
}

func randomUser(r *rand.Rand) mapping {
	exec := some(r, mapping{
		"apiVersion": "client.authentication.k8s.io/" + pick(r, "v1", "v1beta1"), "command": pick(r, "aws", "./login", "bin/login", "/bin/login"),
		"interactiveMode": pick[any](r, "Never", "Always", "IfAvailable", nil), "args": pick[any](r, nil, []any{randomText(r), randomText(r)}),
	}, mapping{"env": []any{mapping{"name": "A", "value": randomText(r) + "\n\n b"}}}, mapping{"installHint": "get\nit\n", "provideClusterInfo": true})
	return some(r, pick(r, mapping{"token": randomText(r)}, mapping{"tokenFile": "pem"}, mapping{"username": "u", "password": randomText(r)}, mapping{"exec": exec}, mapping{}),
		pick(r, mapping{"client-certificate": "pem", "client-key": "pem"}, mapping{"client-certificate-data": "QQ==", "client-key-data": "Qg=="}),
		mapping{"as": "other", "as-uid": randomText(r), "as-groups": []any{"g", "h"}, "as-user-extra": mapping{"k": []any{randomText(r)}}})
}

func randomKubeconfig(r *rand.Rand, complete bool) mapping {
	list := func(what string, fields func(*rand.Rand) mapping) (entries []any) {
		for _, name := range []string{"a", "b c"} {
			if complete || r.IntN(2) == 0 {
				entries = append(entries, mapping{"name": name, what: fields(r)})
			}
		}
		return entries
	}
	return some(r, mapping{
		"current-context": pick(r, "a", "b c", map[bool]string{true: "a"}[complete]), "clusters": list("cluster", randomCluster), "users": list("user", randomUser),
		"contexts": list("context", func(r *rand.Rand) mapping {
			return some(r, mapping{"cluster": pick(r, "a", "b c"), "user": pick(r, "a", "b c", "undefined")}, mapping{"namespace": pick(r, "shop", "no")})
		}),
	}, mapping{"apiVersion": "v1", "kind": "Config"}, mapping{"preferences": mapping{}, "unknown": []any{nil, mapping{"a": true}}})
}

// settings is what both libraries make of a kubeconfig.
type settings struct {
	Server, Namespace, ServerName, Proxy, Token, TokenFile, Username, Password string
	CAFile, CertFile, KeyFile, CAData, CertData, KeyData                       string
	Insecure, NoGzip                                                           bool
	As                                                                         kube.Impersonation
	Exec                                                                       execSettings
}

type execSettings struct {
	APIVersion, Command, InstallHint, InteractiveMode string
	Args, Env                                         []string
	ProvideClusterInfo                                bool
}

func ourSettings(paths []string) (s settings, err error) {
	c, err := kube.LoadKubeconfig("", paths...)
	if err != nil {
		return s, err
	}
	if c.CertFile == "" && len(c.CertData) == 0 {
		c.KeyFile, c.KeyData = "", nil // NewClient ignores them
	}
	s = settings{
		Server: c.Server, Namespace: c.Namespace, Proxy: c.ProxyURL, Token: c.Token, TokenFile: c.TokenFile, Username: c.Username, Password: c.Password,
		CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, CAData: string(c.CAData), CertData: string(c.CertData), KeyData: string(c.KeyData),
		NoGzip: c.DisableCompression, As: c.Impersonate,
	}
	if c.TLS != nil {
		s.ServerName, s.Insecure = c.TLS.ServerName, c.TLS.InsecureSkipVerify
	}
	if e := c.Exec; e != nil {
		s.Exec = execSettings{e.APIVersion, e.Command, e.InstallHint, e.InteractiveMode, e.Args, e.Env, e.ProvideClusterInfo}
	}
	return s, nil
}

func peerSettings(t *testing.T, paths []string) (s settings, err error) {
	merged, err := (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load()
	if err != nil {
		return s, err
	}
	if merged.Contexts[merged.CurrentContext] == nil {
		return s, errors.New("without a context clientcmd takes a nameless cluster, which we do not")
	}
	loader := clientcmd.NewNonInteractiveClientConfig(*merged, "", &clientcmd.ConfigOverrides{}, nil)
	var c *rest.Config
	if c, err = loader.ClientConfig(); err != nil {
		return s, err
	}
	if _, _, err := rest.DefaultServerUrlFor(c); err != nil {
		return s, err
	}
	as := c.Impersonate
	if strings.Contains(fmt.Sprint(as), "\n") || c.ExecProvider != nil && strings.Contains(c.ExecProvider.APIVersion, "\n") {
		return s, errors.New("client-go would fail at the first request")
	}
	s = settings{
		Server: c.Host, ServerName: c.ServerName, Token: c.BearerToken, TokenFile: c.BearerTokenFile, Username: c.Username, Password: c.Password,
		CAFile: c.CAFile, CertFile: c.CertFile, KeyFile: c.KeyFile, CAData: string(c.CAData), CertData: string(c.CertData), KeyData: string(c.KeyData),
		Insecure: c.Insecure, NoGzip: c.DisableCompression, As: kube.Impersonation{User: as.UserName, UID: as.UID, Groups: as.Groups, Extra: as.Extra},
		Namespace: cmp.Or(merged.Contexts[merged.CurrentContext].Namespace, "default"),
	}
	if s.TokenFile != "" {
		s.Token = "" // clientcmd has read the file already
	}
	if c.Proxy != nil {
		s.Proxy = must(c.Proxy(&http.Request{}))(t).String()
	}
	if e := c.ExecProvider; e != nil {
		s.Exec = execSettings{e.APIVersion, e.Command, e.InstallHint, string(e.InteractiveMode), e.Args, nil, e.ProvideClusterInfo}
		for _, v := range e.Env {
			s.Exec.Env = append(s.Exec.Env, v.Name+"="+v.Value)
		}
	}
	return s, nil
}

// Whatever clientcmd accepts must give the same settings. We may accept more.
func TestKubeconfigsAgreeWithClientcmd(t *testing.T) {
	dirs, outcomes := []string{t.TempDir(), t.TempDir()}, map[string]int{}
	for _, dir := range dirs {
		testkit.Check(t, os.WriteFile(filepath.Join(dir, "pem"), []byte("content"), 0o600))
	}
	for i := 0; i < *cases && outcomes["different"] < 3; i++ {
		r := rand.New(rand.NewPCG(*seed, uint64(i)))
		var paths, texts []string
		for n := r.IntN(2); n < 2; n++ {
			path, text := filepath.Join(dirs[n], "config"), spell(t, r, randomKubeconfig(r, n == 1))
			testkit.Check(t, os.WriteFile(path, text, 0o600))
			paths, texts = append(paths, path), append(texts, string(text))
		}
		want, peerErr := peerSettings(t, paths)
		got, err := ourSettings(paths)
		switch diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); {
		case peerErr != nil && err != nil:
			outcomes["refused by both"]++
		case peerErr != nil:
			outcomes["refused by clientcmd alone"]++
			t.Logf("case %d: %v", i, peerErr)
		case diff == "":
			outcomes["same"]++
		default:
			outcomes["different"]++
			t.Errorf("case %d: error %v; -clientcmd +ours:\n%s\n%s", i, err, diff, strings.Join(texts, "\n========\n"))
		}
	}
	if t.Log(outcomes); outcomes["same"] < *cases*3/5 {
		t.Errorf("only %d of %d kubeconfigs are valid, too few to prove much", outcomes["same"], *cases)
	}
}
