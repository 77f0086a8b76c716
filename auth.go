package kube

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file finds the credential for each request: in the Config, in files that rotate, or
// from a plugin or an auth-provider, which runs once for all the requests that wait for it.

// A credential is the token or the certificate that a request is sent with. It is never changed.
type credential struct {
	authorization string    // the header's value
	secrets       []string  // the parts of it that no message may show
	cert, key     string    // PEM
	expiry        time.Time // zero for never
}

func bearer(token string) *credential {
	token = strings.TrimSpace(token)
	if token == "" {
		return &credential{}
	}
	return &credential{authorization: "Bearer " + token, secrets: []string{token}}
}

func (c *credential) check() error {
	return checkHeader(http.Header{"Authorization": {c.authorization}})
}

func (c *credential) fresh() bool {
	return c != nil && (c.expiry.IsZero() || time.Now().Before(c.expiry))
}

// A credentialError is a failure to get a credential, before anything was sent.
type credentialError struct{ error }

func (e credentialError) Unwrap() error { return e.error }

// errNoCredentialYet is the error of a request that stopped waiting for a fetch. The fetch goes
// on, so unlike a credentialError this one is not permanent.
var errNoCredentialYet = errors.New("no credential yet")

// maxFetchTime is how long a plugin may run. It leaves a user the time to log in.
const maxFetchTime = 5 * time.Minute

// A fetchFunc gets a new credential from a plugin or an auth-provider. It is given
// the credential that the server last rejected, if any.
type fetchFunc func(ctx context.Context, rejected *credential) (*credential, error)

// An authProvider is the auth-provider of a kubeconfig's user.
type authProvider interface {
	name() string
	fetcher() fetchFunc // for one Client
}

// A runnablePlugin is an *ExecPlugin in a package that has plugin.go. Going through
// this interface lets users delete that file, and with it os/exec.
type runnablePlugin interface {
	fetcher(Config) fetchFunc
}

// An authenticator gives the credential for each request.
type authenticator struct {
	token, cert, key *liveFile
	basic            *credential
	plainHTTP        bool // there are credentials, but the server is plain HTTP

	fetch  fetchFunc // nil unless there is a plugin or an auth-provider
	source string    // names that plugin or auth-provider, for errors

	mu               sync.Mutex
	cached, rejected *credential
	running          *fetchCall
}

// A fetchCall is one call of fetch. All requests that wait for it share its result.
type fetchCall struct {
	done chan struct{}
	cred *credential
	err  error
}

func newAuthenticator(config Config, server *url.URL) (*authenticator, error) {
	a := &authenticator{}
	if server.User != nil && !config.hasToken() && !config.hasPassword() {
		config.Username = server.User.Username()
		config.Password, _ = server.User.Password()
	}
	if server.Scheme != "https" {
		a.plainHTTP, config = len(config.credentialKinds()) > 0, Config{}
	}
	if !config.hasCert() {
		config.KeyFile, config.KeyData = "", nil
	}
	var errs [3]error
	a.token, errs[0] = openLiveFile("token", config.TokenFile, config.Token)
	a.cert, errs[1] = openLiveFile("client certificate", config.CertFile, string(config.CertData))
	a.key, errs[2] = openLiveFile("client key", config.KeyFile, string(config.KeyData))
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	switch {
	case config.hasToken():
	case config.hasPassword():
		encoded := base64.StdEncoding.EncodeToString([]byte(config.Username + ":" + config.Password))
		a.basic = &credential{authorization: "Basic " + encoded, secrets: []string{encoded, config.Password}}
	case config.provider != nil:
		a.fetch, a.source = config.provider.fetcher(), config.provider.name()
	case config.Exec != nil && !config.hasCert():
		if config.ForbidExec {
			return nil, fmt.Errorf("it would run the credential plugin %q, and ForbidExec is set", config.Exec.Command)
		}
		plugin, ok := any(config.Exec).(runnablePlugin)
		if !ok {
			return nil, fmt.Errorf("it names the credential plugin %q, but plugin.go was deleted from this copy of the package", config.Exec.Command)
		}
		a.fetch, a.source = plugin.fetcher(config), fmt.Sprintf("credential plugin %q", config.Exec.Command)
	}
	return a, a.fromFiles().check()
}

// fromFiles returns the credential that the Config and its files give now.
func (a *authenticator) fromFiles() *credential {
	cred := bearer(a.token.read())
	if a.basic != nil {
		*cred = *a.basic
	}
	cred.cert, cred.key = a.cert.read(), a.key.read()
	return cred
}

// credential returns the credential for a request with the context ctx. The context client
// ends when the Client is closed.
func (a *authenticator) credential(ctx, client context.Context) (*credential, error) {
	if err := context.Cause(client); err != nil {
		return nil, err
	}
	cred := a.fromFiles()
	if a.fetch != nil {
		fetched, err := a.fetched(ctx, client)
		if err != nil {
			return nil, err
		}
		if cred.cert == "" {
			return fetched, nil
		}
		cred.authorization, cred.secrets = fetched.authorization, fetched.secrets
	}
	if err := cred.check(); err != nil {
		return nil, credentialError{err}
	}
	return cred, nil
}

// fetched returns the cached credential, or else waits for a fetch, which all requests share.
// The fetch outlives a request that stops waiting, so that a later request can use its result.
func (a *authenticator) fetched(ctx, client context.Context) (*credential, error) {
	a.mu.Lock()
	if a.cached.fresh() {
		defer a.mu.Unlock()
		return a.cached, nil
	}
	if a.running == nil {
		a.running = &fetchCall{done: make(chan struct{})}
		go a.runFetch(client, a.running, a.rejected)
	}
	call := a.running
	a.mu.Unlock()
	select {
	case <-call.done:
		return call.cred, call.err
	case <-ctx.Done():
	}
	cause := causeOf(ctx)
	if t, ok := cause.(timeout); ok {
		t.likely = "nothing was sent"
		cause = t
	}
	return nil, fmt.Errorf("%s has given %w: %w", a.source, errNoCredentialYet, cause)
}

func (a *authenticator) runFetch(client context.Context, call *fetchCall, rejected *credential) {
	ctx, cancel := context.WithTimeoutCause(client, maxFetchTime, fmt.Errorf("it has not finished in %s", maxFetchTime))
	defer cancel()
	cred, err := a.fetch(ctx, rejected)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil {
		call.err = credentialError{shortened(fmt.Errorf("%s: %w", a.source, err))}
	} else {
		call.cred = cred
	}
	a.cached, a.running = call.cred, nil
	close(call.done)
}

// wait returns when the fetch that is under way, if any, has ended.
func (a *authenticator) wait() {
	a.mu.Lock()
	call := a.running
	a.mu.Unlock()
	if call != nil {
		<-call.done
	}
}

// reject records a 401, and reports whether a retry could get another credential.
func (a *authenticator) reject(cred *credential) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The certificate of an OIDC user comes from files, so compare only what was fetched.
	sameToken := a.cached != nil && a.cached.cert == "" && a.cached.authorization == cred.authorization
	if a.cached == cred || sameToken {
		a.cached, a.rejected = nil, cred
	}
	return a.fetch != nil || a.token.path != "" || a.cert.path != ""
}

// explain adds to a 401 or 403 what the server does not say: that the credentials were not
// sent, or that they have expired.
func (a *authenticator) explain(e *StatusError) *StatusError {
	if a.plainHTTP && (e.Code == http.StatusUnauthorized || e.Code == http.StatusForbidden) {
		e.Message += " (the credentials were not sent, because the server's URL is not https)"
	}
	if e.Code == http.StatusUnauthorized {
		files := a.fromFiles()
		a.mu.Lock()
		defer a.mu.Unlock()
		cred := cmp.Or(a.cached, a.rejected, files)
		e.Message += expiryNote("client certificate", certificateExpiry(cmp.Or(files.cert, cred.cert)))
		e.Message += expiryNote("token", tokenExpiry(cred.authorization))
	}
	return e
}

func expiryNote(what string, expiry time.Time) string {
	if expiry.IsZero() || time.Now().Before(expiry) {
		return ""
	}
	return fmt.Sprintf(" (the %s expired at %s)", what, expiry.UTC().Format(time.RFC3339))
}

// certificateExpiry returns when the first certificate in a PEM text expires, or zero if there is none.
func certificateExpiry(text string) time.Time {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert.NotAfter
		}
	}
	return time.Time{}
}

// tokenExpiry returns when a JWT expires, or zero for any other token. It verifies nothing.
func tokenExpiry(token string) time.Time {
	var claims struct{ Exp float64 }
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims)
	}
	if claims.Exp == 0 {
		return time.Time{}
	}
	return time.Unix(int64(claims.Exp), 0)
}

// A liveFile is a small file that may be replaced at any time. Without a path it is
// fixed text. The file is read for each request, which costs little, and cannot miss
// a change as its timestamp could.
type liveFile struct {
	path string
	mu   sync.Mutex
	last string
}

func openLiveFile(what, path, fallback string) (*liveFile, error) {
	f := &liveFile{path: path, last: fallback}
	if err := f.refresh(); err != nil && fallback == "" {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return f, nil
}

// read returns the last content while the file is missing or empty, as it may be
// in the middle of a rotation.
func (f *liveFile) read() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = f.refresh()
	return f.last
}

func (f *liveFile) refresh() error {
	if f.path == "" {
		return nil
	}
	data, err := readFile(f.path)
	if err != nil {
		return err
	}
	text := strings.TrimSpace(string(data))
	if text == "" {
		return fmt.Errorf("%s is empty", f.path)
	}
	f.last = text
	return nil
}

const maxFileSize = 16 << 20

var (
	errFileTooLarge  = errors.New("it is larger than 16 MiB")
	errContentAsPath = errors.New("the path looks like a file's content, and is withheld since it may hold a secret")
)

// looksLikeContent reports whether text looks like YAML, JSON, PEM, PEM in base64 or a JWT.
func looksLikeContent(text string) bool {
	signs := []string{"\n", ": ", `":`, "-----BEGIN", "LS0tLS1CRUdJTi", ".eyJ"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(text, sign) })
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil && (looksLikeContent(path) || len(path) > 255) {
		return nil, errContentAsPath
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s: %w", path, errFileTooLarge)
	}
	return data, err
}
