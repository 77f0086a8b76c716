package kube

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const oidcTimeout = 20 * time.Second

// An oidcUser is a kubeconfig user with the oidc auth-provider.
type oidcUser struct {
	file, user string // no file if the kubeconfig was parsed from memory
	settings   map[string]string
}

// An oidcSession keeps one user's tokens fresh.
type oidcSession struct {
	oidcUser
	lock              chan struct{} // holds a value while locked; guards the settings and the fields below
	unsaved           bool          // the settings have tokens that the file lacks
	savedRefreshToken string        // the refresh token that was last seen in the file
}

func (u *oidcUser) name() string { return "oidc" }

func (u *oidcUser) open() (fetchFunc, func()) {
	s := &oidcSession{oidcUser: *u, lock: make(chan struct{}, 1)}
	s.settings = maps.Clone(u.settings)
	return s.fetch, s.wait
}

// fetch returns when ctx ends, but lets a refresh that has begun finish. The
// issuer may have replaced the refresh token, and the new token must be saved.
func (s *oidcSession) fetch(ctx context.Context, rejected *credential) (*credential, error) {
	done := make(chan fetchCall, 1)
	select {
	case s.lock <- struct{}{}:
		go func() {
			cred, err := s.tokenLocked(ctx, rejected)
			<-s.lock
			done <- fetchCall{cred: cred, err: err}
		}()
	case <-ctx.Done():
	}
	var result fetchCall
	select {
	case result = <-done:
	case <-ctx.Done():
		result.err = credentialCause(ctx)
	}
	if result.err != nil {
		return nil, fmt.Errorf("oidc user %q: %w", s.user, result.err)
	}
	return result.cred, result.cred.check()
}

// wait returns when no refresh is under way.
func (s *oidcSession) wait() {
	s.lock <- struct{}{}
	<-s.lock
}

// tokenLocked returns a usable ID token, and refreshes the token if need be.
func (s *oidcSession) tokenLocked(ctx context.Context, rejected *credential) (*credential, error) {
	if cred := s.usableTokenLocked(rejected); cred != nil && !s.unsaved {
		return cred, nil
	}
	if s.file == "" {
		err := s.refreshLocked(ctx)
		return idToken(s.settings["id-token"]), err
	}
	unlock, err := lockKubeconfig(ctx, s.file)
	if err != nil {
		return nil, err
	}
	defer unlock()
	// kubectl or another client may have refreshed the tokens since the file was read.
	edit, err := s.syncFileLocked()
	if cred := s.usableTokenLocked(rejected); err != nil || cred != nil {
		return cred, err
	}
	if err := edit.dryRun(); err != nil {
		return nil, fmt.Errorf("%s: %w", notRefreshing, err)
	}
	if err = s.refreshLocked(ctx); s.unsaved {
		_, saveErr := s.syncFileLocked()
		err = errors.Join(err, saveErr)
	}
	return idToken(s.settings["id-token"]), err
}

// syncFileLocked saves the session's tokens if they are newer than those in the file.
// Otherwise it takes the tokens from the file.
func (s *oidcSession) syncFileLocked() (*tokenEdit, error) {
	edit, err := openTokenEdit(s.file, s.user)
	if err != nil {
		return nil, err
	}
	if s.unsaved && edit.settings["refresh-token"] == s.savedRefreshToken { // a different token means a new login
		if err := edit.save(s.settings["id-token"], s.settings["refresh-token"]); err != nil {
			return nil, fmt.Errorf("saving the refreshed tokens in %s: %w", s.file, err)
		}
	}
	s.settings, s.savedRefreshToken, s.unsaved = maps.Clone(edit.settings), edit.settings["refresh-token"], false
	return edit, nil
}

// usableTokenLocked returns the ID token. It returns nil if the token has expired, or
// if the server rejected the token and a refresh is possible.
func (s *oidcSession) usableTokenLocked(rejected *credential) *credential {
	cred := idToken(s.settings["id-token"])
	if !cred.fresh() || rejected != nil && rejected.authorization == cred.authorization && s.settings["refresh-token"] != "" {
		return nil
	}
	return cred
}

// idToken reads a token's expiry; only the server verifies the token. A token that
// cannot be read counts as expired.
func idToken(token string) *credential {
	var claims struct{ Exp float64 }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	cred := bearer(token)
	cred.expiry = time.Unix(int64(claims.Exp), 0).Add(-10 * time.Second)
	return cred
}

func (s *oidcSession) refreshLocked(ctx context.Context) error {
	if s.settings["refresh-token"] == "" {
		return errors.New("the id-token is missing or has expired, and there is no refresh-token; log in again")
	}
	transport, err := s.issuerTransportLocked()
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	discovery := strings.TrimSuffix(s.settings["idp-issuer-url"], "/") + "/.well-known/openid-configuration"
	issuer, err := callIssuer(ctx, transport, discovery, nil, nil)
	if err != nil {
		return fmt.Errorf("discovering the issuer: %w", err)
	}
	ctx = context.WithoutCancel(ctx)
	form := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {s.settings["refresh-token"]}}
	id, secret := s.settings["client-id"], s.settings["client-secret"]
	answer, err := callIssuer(ctx, transport, issuer.TokenEndpoint, form, url.UserPassword(url.QueryEscape(id), url.QueryEscape(secret)))
	if answer.status/100 == 4 { // some issuers want the client named in the form
		form.Set("client_id", id)
		if secret != "" {
			form.Set("client_secret", secret)
		}
		answer, err = callIssuer(ctx, transport, issuer.TokenEndpoint, form, nil)
	}
	if err != nil {
		return fmt.Errorf("refreshing the id-token: %w", err)
	}
	s.settings["refresh-token"] = cmp.Or(answer.RefreshToken, s.settings["refresh-token"])
	s.settings["id-token"] = cmp.Or(answer.IDToken, s.settings["id-token"])
	s.unsaved = s.file != ""
	if answer.IDToken == "" {
		return errors.New("the issuer's answer has no id_token; log in with the openid scope")
	}
	return nil
}

func (s *oidcSession) issuerTransportLocked() (*http.Transport, error) {
	data, err := base64.StdEncoding.DecodeString(s.settings["idp-certificate-authority-data"])
	if file := s.settings["idp-certificate-authority"]; file != "" && len(data) == 0 {
		data, err = readFile(file)
	}
	if err != nil {
		return nil, fmt.Errorf("the issuer's certificate authority: %w", err)
	}
	config, err := pemSet{ca: string(data)}.addTo(&tls.Config{})
	return &http.Transport{TLSClientConfig: config, Proxy: http.ProxyFromEnvironment}, err
}

type issuerAnswer struct {
	status        int
	TokenEndpoint string `json:"token_endpoint"`
	IDToken       string `json:"id_token"`
	RefreshToken  string `json:"refresh_token"`
	Error         string `json:"error"`
}

// callIssuer gets address, or posts a form to address. A post follows no redirect.
func callIssuer(ctx context.Context, transport http.RoundTripper, address string, form url.Values, user *url.Userinfo) (answer issuerAnswer, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, strings.NewReader(form.Encode()))
	if err != nil {
		return answer, err
	}
	if host := req.URL.Hostname(); req.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return answer, fmt.Errorf("%q is not an https URL", req.URL.Redacted())
	}
	client := &http.Client{Transport: transport, Timeout: oidcTimeout}
	if form != nil {
		req.Method, req.URL.User = http.MethodPost, user
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return answer, err
	}
	defer drain(resp.Body)
	err = json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&answer)
	if answer.status = resp.StatusCode; answer.status == http.StatusOK {
		return answer, err
	}
	// Only a standard error code is safe to show. The rest of the answer may quote a token.
	if !strings.HasPrefix(answer.Error, "invalid_") || !consistsOf(answer.Error, lowercase+"_") {
		answer.Error = http.StatusText(answer.status)
	}
	return answer, fmt.Errorf("the issuer answered %d %s; you may need to log in again", answer.status, answer.Error)
}
