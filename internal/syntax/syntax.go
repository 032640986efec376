// Package syntax says how names, patterns and environment variables are spelled.
package syntax

import (
	"path"
	"strings"
	"unicode/utf8"
)

// MaxNameLength bounds the name of a service, namespace, pool, node or volume.
const MaxNameLength = 128

// The key of a constraint is NodeNameKey, or LabelPrefix and the name of a label.
const (
	NodeNameKey = "node.name"
	LabelPrefix = "labels."
)

// IsName reports whether text has only letters, digits and -_.@, and begins with a letter, a digit or _.
func IsName(text string) bool {
	for i, r := range text {
		switch {
		case IsAlphanumeric(r), r == '_':
		case i > 0 && strings.ContainsRune(".@-", r):
		default:
			return false
		}
	}
	return text != ""
}

// IsAlphanumeric reports whether r is an ASCII letter or digit.
func IsAlphanumeric(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
}

// NotText reports whether a string cannot be passed to a process, or cannot be encoded.
func NotText(text string) bool { return strings.ContainsRune(text, 0) || !utf8.ValidString(text) }

// MatchGlob is [path.Match], but takes the shell's [!a] as well as Go's [^a].
func MatchGlob(pattern, name string) (bool, error) {
	return path.Match(strings.ReplaceAll(pattern, "[!", "[^"), name)
}

// Variable returns the name of the environment variable for a pool, a port or a kind of device.
func Variable(prefix, name string) string {
	return prefix + strings.Map(func(r rune) rune {
		if strings.ContainsRune("-.@", r) {
			return '_'
		}
		return r
	}, strings.ToUpper(name))
}
