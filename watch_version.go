package kube

import (
	"cmp"
	"errors"
)

// compareVersions orders two resourceVersions if both are decimal numbers, as those
// of kube-apiserver are. Other servers' versions may be opaque, and then ok is false.
func compareVersions(a, b string) (order int, ok bool) {
	if !isDecimal(a) || !isDecimal(b) {
		return 0, false
	}
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)), true
}

func isDecimal(s string) bool { return s != "" && s[0] != '0' && consistsOf(s, digits) }

// isOlder reports whether version a is known to come before b.
func isOlder(a, b string) bool {
	order, ok := compareVersions(a, b)
	return ok && order < 0
}

// isVersionUnavailable reports whether the server no longer has a version, or has
// not reached it.
func isVersionUnavailable(err error) bool {
	return errors.Is(err, ErrExpired) || hasCause(err, "ResourceVersionTooLarge")
}

// checkVersion makes sure that the server has reached a version. After its storage
// was restored it may not have, and a watch from that version would be silent.
// It reads the current version and, if that looks older, confirms with a second list.
// Neither list asks for an exact version, for which the server would use no index.
func (f *feed) checkVersion(version string) error {
	current, err := f.listVersion(pageQuery{limit: 1})
	if order, ok := compareVersions(current, version); err != nil || ok && order >= 0 {
		return err
	}
	// This list comes second because it waits for the server's cache, which on an
	// old etcd never catches up with a kind that has no writes.
	_, err = f.listVersion(pageQuery{limit: 1, version: version, match: "NotOlderThan"})
	if errors.Is(err, ErrExpired) { // etcd has compacted the version, but the server's cache may still have it
		return nil
	}
	return err
}

func (f *feed) listVersion(query pageQuery) (string, error) {
	pages := f.pager(query)
	err := pages.read(f.ctx, func(*item) error { return nil }, func() bool { return false })
	return pages.version, err
}
