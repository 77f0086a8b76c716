package kube_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kube/kube"
)

// offline loads a kubeconfig, and returns a call that needs its credential and no server.
func offline(t *testing.T, path string) func(context.Context) error {
	config := must(kube.LoadKubeconfig("", path))(t)
	config.WrapTransport = func(http.RoundTripper) http.RoundTripper {
		return roundTripper(func(*http.Request) (*http.Response, error) { return answer(200, "{}") })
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
