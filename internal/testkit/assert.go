package testkit

import (
	"errors"
	"strings"
	"testing"
)

// ErrOf returns the error of a call with two results.
func ErrOf[T any](_ T, err error) error { return err }

// NoDiff reports a difference that cmp.Diff(want, got) found. The caller runs
// cmp.Diff, because only test files may import go-cmp.
func NoDiff(t testing.TB, diff string) {
	t.Helper()
	if diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// Fails checks that there is an error, that it is target unless that is nil, and
// that its text has all the parts.
func Fails(t testing.TB, err, target error, parts ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Errorf("got error %v, want %v %q", err, target, parts)
		return
	}
	Contains(t, err.Error(), parts...)
}

// IsNot checks that err is not target.
func IsNot(t testing.TB, err, target error) {
	t.Helper()
	if errors.Is(err, target) {
		t.Errorf("got error %v, which should not be %v", err, target)
	}
}

// Contains checks that text has all the parts.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

// Lacks checks that text has none of the parts.
func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q shows in: %s", part, text)
		}
	}
}
