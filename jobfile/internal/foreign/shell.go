package foreign

import (
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile/internal/source"
)

// reference matches ${NAME}.
var reference = source.Pattern(`\$\{[A-Za-z_]\w*\}`)

// QuoteAround is [units.ShellWord], except that the shell fills in each ${NAME} whose name has one of the prefixes.
func QuoteAround(text string, prefixes ...string) string {
	word, from := "", 0
	for _, span := range reference().FindAllStringIndex(text, -1) {
		variable := text[span[0]:span[1]]
		begins := func(prefix string) bool { return strings.HasPrefix(variable, "${"+prefix) }
		if !slices.ContainsFunc(prefixes, begins) {
			continue
		}
		if span[0] > from {
			word += units.ShellWord(text[from:span[0]])
		}
		word += `"` + variable + `"`
		from = span[1]
	}
	if from < len(text) || word == "" {
		word += units.ShellWord(text[from:])
	}
	return word
}
