package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"
)

const notRefreshing = "not refreshing the id-token, since the new tokens could not be saved"

// lockKubeconfig takes the lock that kubectl takes to change a file.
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
	quoted, _ := encode(value) // a string always encodes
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
