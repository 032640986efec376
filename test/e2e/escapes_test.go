package e2e

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
)

func TestUsersTextCannotDriveTheTerminal(t *testing.T) {
	// It would clear the screen in two ways, set the window's title, overwrite the line and reverse the text.
	const hostile = "a\x1b[2J\u009b2J\x1b]0;title\a\r\u202ez"
	w := newWorld(t)
	w.dev("--label", "rack="+hostile)
	file := "jobs" + hostile + ".yaml"
	w.write(file, fmt.Sprintf(`troupe: 1
pools:
  seats: {values: [%+q]}
jobs:
  broken: {command: [%+[1]q], each: [%+[1]q], claims: [seats]}
`, hostile))
	w.run(0, "apply", file)
	for _, command := range []struct {
		status int
		args   []string
	}{
		{1, []string{"wait", "broken"}}, {0, []string{"status"}}, {0, []string{"status", "broken"}},
		{0, []string{"tasks"}},
		{0, []string{"why", "broken"}}, {0, []string{"events"}}, {0, []string{"nodes"}}, {0, []string{"pools"}},
		{0, []string{"tasks", "-o", "json"}}, {2, []string{"status", hostile}},
	} {
		p := w.run(command.status, command.args...)
		output := p.stdout.String() + p.Stderr.String()
		if !strings.Contains(output, "[2J") || strings.ContainsFunc(output, func(r rune) bool {
			return r != '\n' && !unicode.IsPrint(r)
		}) {
			t.Errorf("%q should spell the text out, and printed %q", command.args, output)
		}
	}
}
