package foreign

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Pattern returns an expression that is compiled when it is first used, so that daemons never pay for it.
func Pattern(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

var (
	plainWord = Pattern(`^[\w@%+=:,./-]+$`)
	// Reference matches ${NAME}.
	Reference = Pattern(`\$\{[A-Za-z_]\w*\}`)
)

// Quote returns text as one word of a shell, in which nothing is expanded.
func Quote(text string) string {
	if plainWord().MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// QuoteAround is Quote, except that the shell fills in each ${NAME} whose name has one of the prefixes.
func QuoteAround(text string, prefixes ...string) string {
	word, from := "", 0
	for _, span := range Reference().FindAllStringIndex(text, -1) {
		if !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text[span[0]:], "${"+prefix) }) {
			continue
		}
		if span[0] > from {
			word += Quote(text[from:span[0]])
		}
		word, from = word+`"`+text[span[0]:span[1]]+`"`, span[1]
	}
	if from < len(text) || word == "" {
		word += Quote(text[from:])
	}
	return word
}

// Constraint spells a test of a node against one value, or any of several.
func Constraint(key string, equal bool, values ...string) string {
	spelled := make([]string, len(values))
	for i, value := range values {
		switch {
		case strings.Contains(value, `"`):
			value = "'" + value + "'"
		case value == "" || strings.ContainsAny(value, " \t=!,()'"):
			value = `"` + value + `"`
		}
		spelled[i] = value
	}
	one, several := " == ", " in ("
	if !equal {
		one, several = " != ", " not in ("
	}
	if len(values) == 1 {
		return key + one + spelled[0]
	}
	return key + several + strings.Join(spelled, ", ") + ")"
}

// EverySeconds returns the schedule for a field of seconds, such as */5, that ticks evenly through every minute.
func EverySeconds(field string) (schedule string, ok bool) {
	start, step, stepped := strings.Cut(field, "/")
	if !stepped && start == "*" {
		step = "1"
	}
	n, _ := strconv.Atoi(step)
	return fmt.Sprintf("@every %ds", n), n > 0 && 60%n == 0 && (start == "*" || start == "0" || start == "00")
}

// Bytes is a size.
type Bytes int64

// MarshalYAML writes it in the largest unit that leaves nothing over.
func (b Bytes) MarshalYAML() (any, error) {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for len(units) > 1 && b%1024 == 0 {
		b, units = b/1024, units[1:]
	}
	return fmt.Sprint(int64(b), units[0]), nil
}
