package kube_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/kube/kube"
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
