package jobfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// reference matches ${NAME}, also with a shell's modifier such as :-default, and $NAME.
var reference = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\$(?:\{([A-Za-z_]\w*)(?::?[-+=?][^}]*)?\}|([A-Za-z_]\w*))`)
})

// wellKnown are the variables that a $NAME without braces surely means. Other such text is common in passwords.
var wellKnown = []string{"HOME", "PATH", "PWD", "USER"}

// warnOfReferences tells the writer of a service whose env refers to other variables that nothing expands them.
func (r *reader) warnOfReferences(service field) {
	owners := []field{service}
	if sidecars, ok := service.get("sidecars"); ok {
		for _, e := range sidecars.node.entries {
			owners = append(owners, sidecars.child(e))
		}
	}
	for _, owner := range owners {
		env, ok := owner.get("env")
		if !ok {
			continue
		}
		for _, e := range env.node.entries {
			if advice := r.adviseOn(env, e.value.text); advice != "" {
				variable := env.child(e)
				r.warnings = append(r.warnings, Warning{variable.at, variable.describe(advice)})
			}
		}
	}
}

// adviseOn describes the first reference in a value that stays as text, or returns nothing. It
// repeats only the variable's name, since the rest of the value may be private.
func (r *reader) adviseOn(env field, value string) string {
	for _, match := range reference().FindAllStringSubmatch(value, -1) {
		name, braced := match[1]+match[2], match[1] != ""
		own := strings.HasPrefix(name, "TROUPE_")
		_, declared := env.get(name)
		switch {
		case own && match[0] == "${"+name+"}" || r.variables.supplied(match[0]):
		case own:
			return fmt.Sprintf("$%s stays as text: write exactly ${%[1]s}", name)
		case braced || declared || slices.Contains(wellKnown, name):
			return fmt.Sprintf("$%s stays as text, since env expands only ${TROUPE_…} and ${var.…}: "+
				"write the value out, pass it with --var, or set it in a string command", name)
		}
	}
	return ""
}

// supplied reports whether text is part of the value of a --var, which is only ever text.
func (v *variables) supplied(text string) bool {
	for _, value := range v.values {
		if strings.Contains(value, text) {
			return true
		}
	}
	return false
}
