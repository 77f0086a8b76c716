package kube_test

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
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
		answer := kube.Object{"issuer": base, "token_endpoint": base + "/token", "jwks_uri": base + "/keys"}
		switch n := len(is.issued.all()); {
		case req.URL.Path == "/keys":
			answer = kube.Object{"keys": []kube.Object{{"kty": "RSA", "n": base64URL(is.key.N.Bytes()), "e": "AQAB"}}}
		case req.URL.Path != "/token":
		case req.FormValue("refresh_token") != "refresh-"+strconv.Itoa(n):
			w.WriteHeader(http.StatusBadRequest)
			answer = kube.Object{"error": "invalid_grant", "error_description": req.FormValue("refresh_token")}
		default:
			is.issued.add(is.token(t, base, time.Hour))
			is.onRefresh()
			answer = kube.Object{"id_token": is.issued.all()[n], "refresh_token": "refresh-" + strconv.Itoa(n+1)}
		}
		_ = json.NewEncoder(w).Encode(answer)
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
