package jobfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/troupe/troupe/jobfile/internal/source"
	"github.com/troupe/troupe/jobfile/internal/tree"
)

func (r *reader) warnOfUnusedVariables() {
	for _, name := range slices.Sorted(maps.Keys(r.Vars)) {
		use := "${var." + name + "}"
		if r.native == "" {
			use = "such a variable"
		}
		if !r.variables.Used[name] {
			r.warnings = append(r.warnings, fmt.Errorf("--var %s is not used: no file has %s", name, use))
		}
	}
}

// reference matches ${NAME}, also with a shell's modifier such as :-default, and $NAME.
var reference = source.Pattern(`\$(?:\{([A-Za-z_]\w*)(?::?[-+=?][^}]*)?\}|([A-Za-z_]\w*))`)

// wellKnown are the variables that a $NAME without braces surely means. Other such text is common in passwords.
var wellKnown = []string{"HOME", "PATH", "PWD", "USER"}

// warnOfReferences warns where the env of a service or sidecar refers to a variable that nothing will expand.
func (r *reader) warnOfReferences(owner tree.Field) {
	for _, env := range owner.Select("env") {
		for _, variable := range env.Children() {
			if advice := r.adviseOn(env, variable.Text); advice != "" {
				r.warnings = append(r.warnings, variable.Errorf("%s", advice))
			}
		}
	}
	for _, sidecars := range owner.Select("sidecars") {
		for _, sidecar := range sidecars.Children() {
			r.warnOfReferences(sidecar)
		}
	}
}

// adviseOn describes the first reference in a value that stays as text, or returns nothing. It
// repeats only the variable's name, since the rest of the value may be private.
func (r *reader) adviseOn(env tree.Field, value string) string {
	for _, match := range reference().FindAllStringSubmatch(value, -1) {
		name := match[1] + match[2]
		own := strings.HasPrefix(name, "TROUPE_")
		switch {
		case own && match[0] == "${"+name+"}" || r.cameFromVar(match[0]):
		case own:
			return fmt.Sprintf("$%s stays as text: write exactly ${%[1]s}", name)
		case match[1] != "" || len(env.Select(name)) > 0 || slices.Contains(wellKnown, name):
			return fmt.Sprintf("$%s stays as text, since env expands only ${TROUPE_…} and ${var.…}: "+
				"write the value out, pass it with --var, or set it in a string command", name)
		}
	}
	return ""
}

// cameFromVar reports whether text is part of the value of a --var, which is only ever text.
func (r *reader) cameFromVar(text string) bool {
	hasText := func(value string) bool { return strings.Contains(value, text) }
	return slices.ContainsFunc(slices.Collect(maps.Values(r.Vars)), hasText)
}
