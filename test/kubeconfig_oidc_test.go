package kube_test

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kube/kube"
	"github.com/kube/kube/internal/controlplane"
	"github.com/kube/kube/internal/testkit"
	"github.com/kube/kube/kubetest"
)

// An issuer accepts each refresh token once: "refresh-0", then "refresh-1", and so on.
type issuer struct {
	url, caFile string
	key         *rsa.PrivateKey
	issued      journal[string]
	onRefresh   func()
}

var base64URL = base64.RawURLEncoding.EncodeToString

func newIssuer(t *testing.T) *issuer {
	ca := controlplane.NewAuthority()
	is := &issuer{key: must(rsa.GenerateKey(rand.Reader, 2048))(t), caFile: writeFile(t, filepath.Join(t.TempDir(), "ca"), ca.PEM), onRefresh: func() {}}
	is.url = serveTLS(t, ca, func(w http.ResponseWriter, req *http.Request) {
		base := "https://" + req.Host
		response := kube.Object{"issuer": base, "token_endpoint": base + "/token", "jwks_uri": base + "/keys"}
		switch n := len(is.issued.all()); {
		case req.URL.Path == "/keys":
			response = kube.Object{"keys": []kube.Object{{"kty": "RSA", "n": base64URL(is.key.N.Bytes()), "e": "AQAB"}}}
		case req.URL.Path != "/token":
		case req.FormValue("refresh_token") != "refresh-"+strconv.Itoa(n):
			w.WriteHeader(http.StatusBadRequest)
			response = kube.Object{"error": "invalid_grant", "error_description": req.FormValue("refresh_token")}
		default:
			is.issued.add(is.token(t, base, time.Hour))
			is.onRefresh()
			response = kube.Object{"id_token": is.issued.all()[n], "refresh_token": "refresh-" + strconv.Itoa(n+1)}
		}
		_ = json.NewEncoder(w).Encode(response)
	}).URL
	return is
}

func (is *issuer) token(t *testing.T, issuer string, lasts time.Duration) string {
	claims := must(json.Marshal(kube.Object{"iss": issuer, "aud": "kube", "sub": "user", "exp": time.Now().Add(lasts).Unix(), "jti": rand.Text()}))(t)
	signed := base64URL([]byte(`{"alg":"RS256"}`)) + "." + base64URL(claims)
	sum := sha256.Sum256([]byte(signed))
	return signed + "." + base64URL(must(rsa.SignPKCS1v15(nil, is.key, crypto.SHA256, sum[:]))(t))
}

// kubeconfig leaves ID and REFRESH to be replaced.
func (is *issuer) kubeconfig(cluster string) string {
	return strings.Replace(kubeconfigWith(cluster, ""), "users: [{name: u, user: {}}]\n", `users:
- name: other # stays as it is
  user: {token: refresh-0}
- name: u
  user:
    auth-provider:
      name: oidc
      config:
        idp-issuer-url:   `+is.url+`
        idp-certificate-authority: `+strconv.Quote(is.caFile)+`
        client-id: kube
        id-token: ID # expires
        refresh-token: 'REFRESH'
`, 1)
}

func withTokens(text, id, refresh string) string {
	return strings.NewReplacer(": ID ", ": "+id+" ", "'REFRESH'", "'"+refresh+"'").Replace(text)
}

func TestOIDCOnARealServer(t *testing.T) {
	t.Parallel()
	is := newIssuer(t)
	p := testkit.OwnPlane(t, "--oidc-issuer-url="+is.url, "--oidc-client-id=kube", "--oidc-ca-file="+is.caFile, "--oidc-username-prefix=oidc:")
	text := is.kubeconfig("server: '" + p.URL + "', certificate-authority: " + strconv.Quote(p.Path("ca.crt")))
	loggedIn := kubetest.Connect(t, must(kube.ParseKubeconfig("", []byte(withTokens(text, is.token(t, is.url, time.Hour), ""))))(t))
	eventually(t, "the server to know the issuer", func() bool { return errOf(review(t.Context(), loggedIn)) == nil })

	for n, staleToken := range []string{is.token(t, is.url, -time.Minute), is.token(t, "https://rejected.example.com", time.Hour)} {
		path := writeFile(t, filepath.Join(t.TempDir(), "config"), withTokens(text, staleToken, "refresh-"+strconv.Itoa(n)))
		var programs sync.WaitGroup
		for _, c := range []*kube.Client{kubetest.Connect(t, must(kube.LoadKubeconfig("", path))(t)), kubetest.Connect(t, must(kube.LoadKubeconfig("", path))(t))} {
			for range 5 {
				programs.Go(func() {
					equal(t, must(review(t.Context(), c))(t).GetString("status", "userInfo", "username"), "oidc:user")
				})
			}
		}
		programs.Wait()
		equal(t, len(is.issued.all()), n+1)
		equal(t, string(must(os.ReadFile(path))(t)), withTokens(text, is.issued.all()[n], "refresh-"+strconv.Itoa(n+1)))
	}
}

// offline loads a kubeconfig, and returns a call that needs its credential and no server.
func offline(t *testing.T, path string) func(context.Context) error {
	config := must(kube.LoadKubeconfig("", path))(t)
	config.WrapTransport = func(http.RoundTripper) http.RoundTripper {
		return roundTripper(func(*http.Request) (*http.Response, error) { return respond(200, "{}") })
	}
	return func(ctx context.Context) error {
		c := must(kube.NewClient(config))(t)
		defer c.Close()
		return errOf(c.ServerVersion(ctx))
	}
}

func TestRefreshChangesOnlyTheTokens(t *testing.T) {
	is := newIssuer(t)
	text := is.kubeconfig("server: 'https://127.0.0.1:1'")
	for _, save := range []func(string) []byte{
		func(s string) []byte { return []byte("\ufeff" + strings.ReplaceAll(s, "\n", "\r\n")) },
		func(s string) []byte { return inUTF16(s, binary.LittleEndian) },
		func(s string) []byte {
			return must(json.Marshal(must(kube.ParseManifest([]byte("apiVersion: v1\nkind: Config\n" + s)))(t)[0]))(t)
		},
	} {
		n, dir := len(is.issued.all()), t.TempDir()
		target, link := writeFile(t, filepath.Join(dir, "target"), save(withTokens(text, "expired", "refresh-"+strconv.Itoa(n)))), filepath.Join(dir, "link")
		check(t, os.Chmod(target, 0o640))
		check(t, os.Symlink(target, link))
		mode := must(os.Stat(target))(t).Mode()
		check(t, offline(t, link)(t.Context()))
		equal(t, string(must(os.ReadFile(target))(t)), string(save(withTokens(text, is.issued.all()[n], "refresh-"+strconv.Itoa(n+1)))))
		equal(t, must(os.Stat(target))(t).Mode(), mode)
		equal(t, len(must(os.ReadDir(dir))(t)), 2)
	}
	path := writeFile(t, filepath.Join(t.TempDir(), "config"), withTokens(strings.Replace(text, "id-token: ID ", "", 1), "", "refresh-3"))
	check(t, offline(t, path)(t.Context()))
	contains(t, string(must(os.ReadFile(path))(t)), "\n        id-token: \""+is.issued.all()[3]+"\"\n", "'refresh-4'")
}

func TestRefreshTokenIsNeverLost(t *testing.T) {
	is := newIssuer(t)
	text := withTokens(is.kubeconfig("server: 'https://127.0.0.1:1'"), "expired", "refresh-0")
	path := writeFile(t, filepath.Join(t.TempDir(), "config"), text)
	ctx, cancel := context.WithCancel(t.Context())
	is.onRefresh = cancel

	lock := writeFile(t, path+".lock", "") // kubectl's
	soon, stop := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer stop()
	fails(t, offline(t, path)(soon), context.DeadlineExceeded)
	equal(t, len(is.issued.all()), 0)
	check(t, os.Remove(lock))

	fails(t, offline(t, path)(ctx), context.Canceled) // the program gives up while the issuer answers
	contains(t, string(must(os.ReadFile(path))(t)), "'refresh-1'")

	err := offline(t, writeFile(t, path, text))(t.Context())
	fails(t, err, nil, "invalid_grant", "log in again")
	lacks(t, fmt.Sprint(err), "refresh-0")
	equal(t, string(must(os.ReadFile(path))(t)), text)
}

func TestRefreshNeedsAFileThatCanBeReplaced(t *testing.T) {
	is, dir := newIssuer(t), t.TempDir()
	// There is no longer name for a temporary file, and this stops root as well.
	target, link := filepath.Join(dir, strings.Repeat("x", 250)), filepath.Join(dir, "link")
	writeFile(t, target, withTokens(is.kubeconfig("server: 'https://127.0.0.1:1'"), "expired", "refresh-0"))
	check(t, os.Symlink(target, link))
	fails(t, offline(t, link)(t.Context()), nil, "not refreshing")
	equal(t, len(is.issued.all()), 0)
}

func TestRefreshKeepsANewerLogin(t *testing.T) {
	is := newIssuer(t)
	text := is.kubeconfig("server: 'https://127.0.0.1:1'")
	path, login := filepath.Join(t.TempDir(), "config"), withTokens(text, is.token(t, is.url, time.Hour), "newer")
	is.onRefresh = func() { writeFile(t, path, login) }
	check(t, offline(t, writeFile(t, path, withTokens(text, "expired", "refresh-0")))(t.Context()))
	equal(t, string(must(os.ReadFile(path))(t)), login)
}
