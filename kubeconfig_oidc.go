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
	"io/fs"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"
)

// This file is the oidc auth-provider. It refreshes a user's token, and writes the new tokens
// back into the kubeconfig without changing anything else in that file.

const oidcTimeout = 20 * time.Second

// An oidcUser is a kubeconfig user with the oidc auth-provider.
type oidcUser struct {
	file, user string // no file if the kubeconfig was parsed from memory
	settings   map[string]string
}

// An oidcSession keeps one user's tokens fresh. The authenticator makes one fetch at a time.
type oidcSession struct {
	oidcUser
	unsaved           bool   // the settings have tokens that the file lacks
	savedRefreshToken string // the refresh token that was last seen in the file
}

func (u *oidcUser) name() string { return "oidc" }

func (u *oidcUser) fetcher() fetchFunc {
	s := &oidcSession{oidcUser: *u}
	s.settings = maps.Clone(u.settings)
	return s.fetch
}

func (s *oidcSession) fetch(ctx context.Context, rejected *credential) (*credential, error) {
	cred, err := s.token(ctx, rejected)
	if err != nil {
		return nil, fmt.Errorf("user %q: %w", s.user, err)
	}
	return cred, cred.check()
}

// token returns a usable ID token, and refreshes the token if need be.
func (s *oidcSession) token(ctx context.Context, rejected *credential) (*credential, error) {
	if cred := s.usableToken(rejected); cred != nil && !s.unsaved {
		return cred, nil
	}
	if s.file == "" {
		err := s.refresh(ctx)
		return idToken(s.settings["id-token"]), err
	}
	unlock, err := lockKubeconfig(ctx, s.file)
	if err != nil {
		return nil, err
	}
	defer unlock()
	// kubectl or another client may have refreshed the tokens since the file was read.
	edit, err := s.syncFile()
	if cred := s.usableToken(rejected); err != nil || cred != nil {
		return cred, err
	}
	if err := edit.dryRun(); err != nil {
		return nil, fmt.Errorf("%s: %w", notRefreshing, err)
	}
	err = s.refresh(ctx)
	if s.unsaved {
		_, saveErr := s.syncFile()
		err = errors.Join(err, saveErr)
	}
	return idToken(s.settings["id-token"]), err
}

// syncFile saves the session's tokens if they are newer than those in the file.
// Otherwise it takes the tokens from the file.
func (s *oidcSession) syncFile() (*tokenEdit, error) {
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

// usableToken returns the ID token. It returns nil if the token has expired, or
// if the server rejected the token and a refresh is possible.
func (s *oidcSession) usableToken(rejected *credential) *credential {
	cred := idToken(s.settings["id-token"])
	wasRejected := rejected != nil && rejected.authorization == cred.authorization
	if !cred.fresh() || wasRejected && s.settings["refresh-token"] != "" {
		return nil
	}
	return cred
}

// idToken returns the credential for an ID token. A token without an expiry counts as expired.
func idToken(token string) *credential {
	cred := bearer(token)
	cred.expiry = tokenExpiry(token).Add(-10 * time.Second)
	return cred
}

func (s *oidcSession) refresh(ctx context.Context) error {
	if s.settings["refresh-token"] == "" {
		return errors.New("the id-token is missing or has expired, and there is no refresh-token; log in again")
	}
	transport, err := s.issuerTransport()
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	discovery := strings.TrimSuffix(s.settings["idp-issuer-url"], "/") + "/.well-known/openid-configuration"
	issuer, err := callIssuer(ctx, transport, discovery, nil, nil)
	if err != nil {
		return fmt.Errorf("discovering the issuer: %w", err)
	}
	ctx = context.WithoutCancel(ctx) // the issuer may replace the refresh token, and the new one must be saved
	form := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {s.settings["refresh-token"]}}
	id, secret := s.settings["client-id"], s.settings["client-secret"]
	response, err := callIssuer(ctx, transport, issuer.TokenEndpoint, form, url.UserPassword(url.QueryEscape(id), url.QueryEscape(secret)))
	if response.status/100 == 4 { // some issuers want the client named in the form
		form.Set("client_id", id)
		if secret != "" {
			form.Set("client_secret", secret)
		}
		response, err = callIssuer(ctx, transport, issuer.TokenEndpoint, form, nil)
	}
	if err != nil {
		return fmt.Errorf("refreshing the id-token: %w", err)
	}
	s.settings["refresh-token"] = cmp.Or(response.RefreshToken, s.settings["refresh-token"])
	s.settings["id-token"] = cmp.Or(response.IDToken, s.settings["id-token"])
	s.unsaved = s.file != ""
	if response.IDToken == "" {
		return errors.New("the issuer's response has no id_token; log in with the openid scope")
	}
	return nil
}

func (s *oidcSession) issuerTransport() (*http.Transport, error) {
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

type issuerResponse struct {
	status        int
	TokenEndpoint string `json:"token_endpoint"`
	IDToken       string `json:"id_token"`
	RefreshToken  string `json:"refresh_token"`
	Error         string `json:"error"`
}

// callIssuer gets address, or posts a form to address. A post follows no redirect.
func callIssuer(ctx context.Context, transport http.RoundTripper, address string, form url.Values, user *url.Userinfo) (response issuerResponse, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, strings.NewReader(form.Encode()))
	if err != nil {
		return response, err
	}
	if host := req.URL.Hostname(); req.URL.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return response, fmt.Errorf("%q is not an https URL", req.URL.Redacted())
	}
	client := &http.Client{Transport: transport, Timeout: oidcTimeout}
	if form != nil {
		req.Method, req.URL.User = http.MethodPost, user
		req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	}
	resp, err := client.Do(req)
	if err != nil {
		return response, err
	}
	defer drain(resp.Body)
	err = json.NewDecoder(io.LimitReader(resp.Body, 1<<20)).Decode(&response)
	response.status = resp.StatusCode
	if response.status == http.StatusOK {
		return response, err
	}
	// Only a standard error code is safe to show. The rest of the response may quote a token.
	if !strings.HasPrefix(response.Error, "invalid_") || !consistsOf(response.Error, lowercase+"_") {
		response.Error = http.StatusText(response.status)
	}
	return response, fmt.Errorf("the issuer responded %d %s; you may need to log in again", response.status, response.Error)
}

const notRefreshing = "not refreshing the id-token, since the new tokens could not be saved"

// lockKubeconfig takes the lock that kubectl takes to change a file; see lockName in
// client-go's tools/clientcmd/loader.go.
func lockKubeconfig(ctx context.Context, path string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, oidcTimeout)
	defer cancel()
	for name := path + ".lock"; ; {
		f, err := os.OpenFile(name, os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			_ = f.Close()
			return func() { _ = os.Remove(name) }, nil
		}
		if !errors.Is(err, fs.ErrExist) {
			return nil, fmt.Errorf("%s: %w", notRefreshing, err)
		}
		if err := sleep(ctx, 20*time.Millisecond); err != nil {
			return nil, fmt.Errorf("waiting for %s, which you may remove if no kubectl is running: %w", name, err)
		}
	}
}

// A tokenEdit changes an OIDC user's tokens in the text of a kubeconfig, and
// leaves every other byte as it is.
type tokenEdit struct {
	path, user string // symbolic links in the path are resolved
	text       string
	encoding   textEncoding
	settings   map[string]string
	source     *yamlValue // the YAML mapping that holds the settings
}

func openTokenEdit(path, user string) (e *tokenEdit, err error) {
	e = &tokenEdit{user: user}
	if e.path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	data, err := readFile(e.path)
	if err != nil {
		return nil, err
	}
	if err := e.parse(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return e, nil
}

func (e *tokenEdit) parse(data []byte) (err error) {
	parsed := newKubeconfig()
	if err := parsed.add("", data); err != nil {
		return err
	}
	d := parsed.users[e.user]
	if d == nil || d.user.AuthProvider == nil || d.user.AuthProvider.Source == nil {
		return errors.New("the user is no longer there, or has no auth-provider")
	}
	e.settings, e.source = d.user.AuthProvider.Config, d.user.AuthProvider.Source
	e.text, e.encoding, err = decodeText(data)
	return err
}

// dryRun returns an error if new tokens could not be put into the text, or if the file
// could not be replaced.
func (e tokenEdit) dryRun() error {
	if e.settings["refresh-token"] == "" {
		return nil // nothing will be refreshed
	}
	unchanged := e.encoding.encode(e.text)
	if err := cmp.Or(e.set("refresh-token", "rehearsal-1"), e.set("id-token", "rehearsal-2")); err != nil {
		return err
	}
	return replaceFile(e.path, unchanged)
}

func (e *tokenEdit) save(idToken, refreshToken string) error {
	if err := cmp.Or(e.set("refresh-token", refreshToken), e.set("id-token", idToken)); err != nil {
		return err
	}
	return replaceFile(e.path, e.encoding.encode(e.text))
}

// set changes one setting, and parses the result to check that no other setting changed.
func (e *tokenEdit) set(name, value string) error {
	if e.settings[name] == value {
		return nil
	}
	want := maps.Clone(e.settings)
	want[name] = value
	for _, text := range e.editedTexts(name, value) {
		edited := *e
		if edited.parse(e.encoding.encode(text)) == nil && maps.Equal(edited.settings, want) {
			*e = edited
			return nil
		}
	}
	return fmt.Errorf("cannot write %s into %s without changing something else; write it as a plain key and value", name, e.path)
}

// editedTexts returns the text with the setting written in several ways. The way
// closest to the file's style comes first.
func (e *tokenEdit) editedTexts(name, value string) (texts []string) {
	quoted, _ := json.Marshal(value) // a string always encodes
	_, old := e.source.member(name)
	if old != nil {
		start, end := e.offset(old.start), e.offset(old.end)
		before, was, after := e.text[:start], e.text[start:end], e.text[end:]
		if old.text != "" && strings.Count(was, old.text) == 1 {
			texts = append(texts, before+strings.Replace(was, old.text, value, 1)+after)
		}
		if was == "" {
			before += " "
		}
		return append(texts, before+string(quoted)+after)
	}
	neighbour, _ := e.source.member("client-id")
	if neighbour == nil {
		return nil
	}
	at := e.offset(neighbour.start)
	lineBreak := strings.LastIndexAny(e.text[:at], "\r\n")
	if lineBreak > 0 && e.text[lineBreak-1:lineBreak+1] == "\r\n" {
		lineBreak--
	}
	inBlock := name + ": " + string(quoted) + e.text[max(lineBreak, 0):at]
	inFlow := `"` + name + `": ` + string(quoted) + ", "
	return []string{e.text[:at] + inBlock + e.text[at:], e.text[:at] + inFlow + e.text[at:]}
}

// offset turns a position in the parser's text, where CRLF is LF, into one in e.text.
func (e *tokenEdit) offset(pos int) (offset int) {
	for range pos {
		if strings.HasPrefix(e.text[offset:], "\r\n") {
			offset++
		}
		offset++
	}
	return offset
}

// replaceFile replaces a file's content atomically, and keeps its mode and owner.
func replaceFile(path string, data []byte) error {
	old, err := os.Stat(path)
	if err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	// Under sudo the file must stay the user's. Only reflection reads the owner portably.
	if stat := reflect.Indirect(reflect.ValueOf(old.Sys())); stat.Kind() == reflect.Struct {
		if uid, gid := stat.FieldByName("Uid"), stat.FieldByName("Gid"); uid.CanUint() && gid.CanUint() {
			_ = f.Chown(int(uid.Uint()), int(gid.Uint())) // saving the token matters more than the owner
		}
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Chmod(old.Mode().Perm()), f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
