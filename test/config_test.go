package kube_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestImpersonation(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	config.Impersonate = kube.Impersonation{User: "other", UID: "7", Groups: []string{"g"}, Extra: map[string][]string{"a.io/b c": {"d"}}}
	equal(t, field(t, whoAmI(t, kubetest.Connect(t, config))), `{"extra":{"a.io/b c":["d"]},"groups":["g","system:authenticated"],"uid":"7","username":"other"}`)
	config.Impersonate.User = "a\r\nImpersonate-Group: system:masters"
	fails(t, errOf(kube.NewClient(config)), nil, "line break")
}

func TestConfigShowsNoSecret(t *testing.T) {
	const secret = "hunter22"
	oidc := must(kube.ParseKubeconfig("", []byte(kubeconfigWith("server: 'https://h'",
		"auth-provider: {name: oidc, config: {idp-issuer-url: a, client-id: b, refresh-token: "+secret+"}}"))))(t)
	for _, config := range []*kube.Config{oidc, {
		Server: "https://u:" + secret + "@h", ProxyURL: "http://u:" + secret + "@p", Token: secret, Password: secret,
		KeyData: []byte(secret), Exec: &kube.ExecPlugin{Args: []string{secret}, Env: []string{"A=" + secret}},
	}} {
		logs := &logbook{}
		slog.New(slog.NewJSONHandler(logs, nil)).Info("", "config", config, "exec", config.Exec)
		logs.logger().Info("", "config", *config)
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q"} {
			logs.add(fmt.Sprintf(strings.Repeat(verb, 4), config, *config, config.Exec, struct{ C kube.Config }{*config}))
		}
		contains(t, logs.String(), "https://h")
		lacks(t, logs.String(), secret, "104 117 110", "0x68, 0x75", "aHVudGVyMjI")
	}
}

func TestClientAndItsHoldersShowNoCredential(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	plane := testkit.Plane(t)
	config.Token = plane.AdminToken
	config.CertData, config.KeyData = plane.CA.Issue("admin", "system:masters")
	c := kubetest.Connect(t, config)
	// fmt takes no locks, so the cache is stopped before it is printed.
	cache, stopped := kube.NewCache(configMaps(c), nil), make(chan error)
	ctx, stop := context.WithCancel(t.Context())
	go func() { stopped <- cache.Run(ctx) }()
	check(t, cache.WaitSynced(ctx))
	stop()
	<-stopped
	resp := must(c.Do(must(http.NewRequestWithContext(t.Context(), "GET", "/version", nil))(t)))(t)
	check(t, resp.Body.Close())
	hidden := struct {
		client   *kube.Client
		resource kube.Resource[configMap]
	}{c, configMaps(c)}
	for _, holder := range []any{c, reflect.ValueOf(c).Elem(), configMaps(c), cache, resp, resp.Request, hidden, &hidden} {
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%x", "%d", "%t", "%p", "%w"} {
			lacks(t, fmt.Sprintf(verb, holder), config.Token, "PRIVATE KEY", fmt.Sprintf("%x", "PRIVATE KEY"))
		}
	}
	contains(t, fmt.Sprint(c), config.Server, config.Namespace)
}

func TestContentInPlaceOfAPathIsNotQuoted(t *testing.T) {
	const secret = "hunter22"
	key := "-----BEGIN PRIVATE KEY-----\n" + secret + "\n-----END PRIVATE KEY-----\n"
	yaml := kubeconfigWith("server: 'https://127.0.0.1:1'", "token: "+secret)
	for _, content := range []string{
		yaml, strings.ReplaceAll(yaml, "\n", " "), `{"users":[{"user":{"token":"` + secret + `"}}]}`, key,
		base64.StdEncoding.EncodeToString([]byte(key)) + secret, "eyJhbGciOiJSUzI1NiJ9.eyJzdWIiOiJhIn0." + secret, strings.Repeat(secret+"/", 50),
	} {
		t.Setenv("KUBECONFIG", content)
		for _, err := range []error{
			errOf(kube.LoadConfig()),
			errOf(kube.LoadKubeconfig("", content)),
			errOf(kube.NewClient(&kube.Config{Server: "https://127.0.0.1:1", TokenFile: content})),
			errOf(kube.NewClient(&kube.Config{Server: "https://127.0.0.1:1", CertData: []byte("c"), KeyFile: content})),
		} {
			fails(t, err, nil, "looks like a file's content")
			lacks(t, fmt.Sprint(err), secret)
		}
	}
	lacks(t, errOf(kube.ParseKubeconfig(yaml, []byte(yaml))).Error(), secret)
}

func TestProxyThatRefusesATunnelIsNamed(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer proxy.Close()
	host := proxy.Listener.Addr().String()
	config := kubetest.Config(t)
	config.ProxyURL = "http://user:hunter22@" + host
	_, err := configMaps(kubetest.Connect(t, config)).Get(t.Context(), "a")
	fails(t, err, nil, "the proxy "+host+" refused", "403")
	lacks(t, fmt.Sprint(err), "hunter22")
}
