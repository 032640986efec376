package syntax

import (
	"path"
	"slices"
	"strings"
)

var shells = []string{"sh", "bash", "dash", "ash", "ksh", "mksh", "zsh"}

// ScriptIndex returns the index of the script in a command such as sh -c SCRIPT, or -1.
func ScriptIndex(argv []string) int {
	// The shell may come after a wrapper, such as env or nice.
	shell := slices.IndexFunc(argv, func(word string) bool { return slices.Contains(shells, path.Base(word)) })
	hasC := false
	for i := shell + 1; shell >= 0 && i < len(argv); i++ {
		switch option := argv[i]; {
		case !strings.HasPrefix(option, "-") && !strings.HasPrefix(option, "+"):
			if hasC {
				return i
			}
			return -1
		case !strings.HasPrefix(option, "--"):
			hasC = hasC || strings.Contains(option, "c")
			if strings.ContainsAny(option, "oO") {
				// The next word is this option's value.
				i++
			}
		}
	}
	return -1
}
