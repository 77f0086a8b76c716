package kubetest_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

func TestServiceAccountHasOnlyItsRules(t *testing.T) {
	t.Parallel()
	config, other := kubetest.Config(t), kubetest.Config(t).Namespace
	admin, own := kubetest.Connect(t, config), config.Namespace
	c := kubetest.Connect(t, kubetest.ServiceAccount(t, config, "app", kubetest.Allow(kube.ConfigMaps, "get", "list"),
		kubetest.Rule{APIGroups: []string{""}, Resources: []string{"pods/status"}, ResourceNames: []string{"web"}, Verbs: []string{"patch"}}))
	expect := func(want bool, verb string, ref kube.Ref) {
		t.Helper()
		if got := testkit.Must(c.Can(t.Context(), verb, ref))(t); got != want {
			t.Errorf("%s %+v: got allowed=%v, want %v", verb, ref, got, want)
		}
	}
	expect(true, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: own})
	expect(false, "create", kube.Ref{Kind: kube.ConfigMaps, Namespace: own})
	expect(false, "list", kube.Ref{Kind: kube.Secrets, Namespace: own})
	expect(true, "patch", kube.Ref{Kind: kube.Pods, Namespace: own, Name: "web", Subresource: "status"})
	expect(false, "patch", kube.Ref{Kind: kube.Pods, Namespace: own, Name: "db", Subresource: "status"})
	expect(false, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: other})

	kubetest.Grant(t, admin, "app", other, kubetest.Allow(kube.ConfigMaps, "list"))
	expect(true, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: other})
	expect(false, "list", kube.Ref{Kind: kube.ConfigMaps})
	kubetest.Grant(t, admin, "app", "", kubetest.Allow(kube.ConfigMaps, "list"), kubetest.Allow(kube.Nodes, "*"))
	expect(true, "list", kube.Ref{Kind: kube.ConfigMaps})
	expect(true, "delete", kube.Ref{Kind: kube.Nodes})

	c = kubetest.Connect(t, kubetest.ServiceAccount(t, config, "no-rules"))
	expect(false, "list", kube.Ref{Kind: kube.ConfigMaps, Namespace: own})
	wantFatal(t, "verbs", func(t testing.TB) { kubetest.ServiceAccount(t, config, "bad", kubetest.Allow(kube.Pods)) })
}

func TestServiceAccountKeepsAnAccountThatExists(t *testing.T) {
	t.Parallel()
	config := kubetest.Config(t)
	admin := kubetest.Connect(t, config)
	kubetest.Apply(t, admin, folder(t, map[string]string{"account.yaml": "{apiVersion: v1, kind: ServiceAccount, metadata: {name: app, labels: {team: shop}}}"}))
	kubetest.ServiceAccount(t, config, "app")
	if got := testkit.Must(objects(admin, kube.ServiceAccounts).Get(t.Context(), "app"))(t).Meta().Labels; got["team"] != "shop" {
		t.Errorf("got the labels %v, want team=shop", got)
	}
}

// withToken is a WrapTransport that sends a token of its own.
func withToken(token string) func(http.RoundTripper) http.RoundTripper {
	return func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Authorization", "Bearer "+token)
			return next.RoundTrip(req)
		})
	}
}

func TestServiceAccountKeepsNoOtherCredential(t *testing.T) {
	t.Parallel()
	plane := testkit.Plane(t)
	cert, key := plane.CA.Issue("root", "system:masters")
	pair := testkit.Must(tls.X509KeyPair(cert, key))(t)
	dir := folder(t, map[string]string{"token": plane.AdminToken, "cert": string(cert), "key": string(key)})
	for name, authenticate := range map[string]func(*kube.Config){
		"token file":       func(c *kube.Config) { c.TokenFile = filepath.Join(dir, "token") },
		"certificate":      func(c *kube.Config) { c.CertData, c.KeyData = cert, key },
		"certificate file": func(c *kube.Config) { c.CertFile, c.KeyFile = filepath.Join(dir, "cert"), filepath.Join(dir, "key") },
		"TLS settings": func(c *kube.Config) {
			c.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientSessionCache: tls.NewLRUClientSessionCache(1)}
		},
		"TLS callback": func(c *kube.Config) {
			c.TLS = &tls.Config{GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}
		},
		"password": func(c *kube.Config) { c.CertData, c.KeyData, c.Username, c.Password = cert, key, "root", "secret" },
		"password in the URL": func(c *kube.Config) {
			c.CertData, c.KeyData, c.Server = cert, key, strings.Replace(c.Server, "//", "//root:secret@", 1)
		},
		"plugin": func(c *kube.Config) {
			c.Token, c.Exec = plane.AdminToken, &kube.ExecPlugin{APIVersion: "client.authentication.k8s.io/v1", Command: "never-run"}
		},
		"impersonation": func(c *kube.Config) {
			c.Token, c.Impersonate = plane.AdminToken, kube.Impersonation{User: "root", Groups: []string{"system:masters"}}
		},
		"WrapTransport": func(c *kube.Config) { c.WrapTransport = withToken(plane.AdminToken) },
	} {
		t.Run(name, func(t *testing.T) {
			admin := kubetest.Config(t)
			admin.Token = ""
			authenticate(admin)
			account := kubetest.ServiceAccount(t, admin, "app")
			mayDelete := func(config *kube.Config) bool {
				return testkit.Must(kubetest.Connect(t, config).Can(t.Context(), "delete", kube.Ref{Kind: kube.Namespaces}))(t)
			}
			if got, gotAdmin := mayDelete(account), mayDelete(admin); got || !gotAdmin {
				t.Errorf("may delete namespaces: got %v for the account and %v for the administrator, want false and true", got, gotAdmin)
			}
			if got := fmt.Sprint(account); !strings.Contains(got, "credentials=token]") || account.Server != plane.URL {
				t.Errorf("got %s, want only a token, and no user in the server's URL", got)
			}
		})
	}
}

func TestServiceAccountKeepsAHarmlessWrapTransport(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	admin := kubetest.Config(t)
	admin.WrapTransport = func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			requests.Add(1)
			return next.RoundTrip(req)
		})
	}
	c := kubetest.Connect(t, kubetest.ServiceAccount(t, admin, "app"))
	requests.Store(0)
	testkit.Must(c.ServerVersion(t.Context()))(t)
	if got := requests.Load(); got != 1 {
		t.Errorf("WrapTransport saw %d requests of the account, want 1", got)
	}
}

func TestServiceAccountFailsBehindAProxyThatAddsCredentials(t *testing.T) {
	t.Parallel()
	plane := testkit.Plane(t)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: plane.CA.Pool()}}
	defer transport.CloseIdleConnections()
	proxy := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(plane.URL))(t))
	proxy.Transport = withToken(plane.AdminToken)(transport)
	server := httptest.NewServer(proxy)
	defer server.Close()
	admin := &kube.Config{Server: server.URL, Namespace: kubetest.Config(t).Namespace}
	wantFatal(t, `for the user "admin"`, func(t testing.TB) { kubetest.ServiceAccount(t, admin, "app") })
}
