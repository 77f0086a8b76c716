package kube

import (
	"strconv"
	"strings"
)

const (
	digits       = "0123456789"
	lowercase    = "abcdefghijklmnopqrstuvwxyz"
	alphanumeric = digits + lowercase + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// consistsOf reports whether every character of s is in set.
func consistsOf(s, set string) bool { return strings.Trim(s, set) == "" }

// printable removes control characters, with which foreign text could control a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) || r == '\n' || r == '\t' {
			return r
		}
		return -1
	}, text)
}

// isYAMLSafe reports whether r may stand in YAML unescaped and mean itself.
// U+0085, U+2028 and U+2029 are line breaks to YAML 1.1 but not to editors.
func isYAMLSafe(r rune) bool {
	switch r {
	case '\t', '\n':
		return true
	case 0x2028, 0x2029, 0xfeff, 0xfffe, 0xffff:
		return false
	}
	return r >= ' ' && (r < 0x7f || r > 0x9f)
}
