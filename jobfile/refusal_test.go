package jobfile

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/troupe/troupe/jobfile/internal/source"
)

const refusalsFile = "testdata/refusals.txt"

var update = flag.Bool("update", false, "rewrite the messages in "+refusalsFile)

// refusal is a job file and then, after "=> ", its message. A blank line comes before the next.
type refusal struct{ text, message string }

func refusals(t testing.TB) []refusal {
	var all []refusal
	for block := range strings.SplitSeq(strings.TrimSpace(load(t, refusalsFile)), "\n\n") {
		text, message, _ := strings.Cut(block, "\n=> ")
		all = append(all, refusal{text, message})
	}
	return all
}

func messageFor(text string) string {
	_, _, err := Read([]string{"-"}, Options{Stdin: strings.NewReader(text)})
	return strings.Replace(fmt.Sprint(err), "standard input", "FILE", 1)
}

func TestRefusals(t *testing.T) {
	var blocks []string
	for _, r := range refusals(t) {
		got := messageFor(r.text)
		blocks = append(blocks, r.text+"\n=> "+got+"\n")
		if got != r.message && !*update {
			t.Errorf("%s\n got: %s\nwant: %s", r.text, got, r.message)
		}
	}
	if *update {
		save(t, refusalsFile, strings.Join(blocks, "\n"))
	}
}

func TestAKeyLikeNoOtherGetsTheListOfKeys(t *testing.T) {
	got := messageFor("troupe: 1\njobs:\n  a:\n    command: x\n    banana: 2")
	want := regexp.MustCompile(`^FILE:5: job "a": unknown key "banana": the nearest is "\w+", ` +
		`and the keys here are .*\bcommand, .*\bcompletions, `)
	if !want.MatchString(got) || strings.Contains(got, "replicas") {
		t.Errorf("got %s", got)
	}
}

func TestRefusalsThatCannotBeSeen(t *testing.T) {
	bomb := "troupe: 1\nx-0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for _, c := range []refusal{
		{"", "FILE: is empty"},
		{"troupe: 1\n# caf\xe9\n", "FILE:2: this line is not valid UTF-8"},
		{"troupe: 1\nx-a: \x1b[0m", `FILE:2: has the control character "\x1b"`},
		{"troupe: 1\njobs:\n\ta: {}", "FILE:3: is indented with a tab"},
		{"troupe: 1\njobs:\n\u00a0\u00a0a: {}", "FILE:3: has a no-break space"},
		{"troupe:\u00a01\njobs: {}", "FILE:1: has a no-break space"},
		{"```yaml\ntroupe: 1\n```", "FILE:1: begins with a Markdown fence"},
		{"// jobs\n{\"troupe\": 1}", "FILE:1: has a comment"},
		{"\xff\xfe\x00\x00t\x00\x00\x00", "FILE: is UTF-32"},
		{strings.Repeat("#", source.MaxFileBytes+1), "FILE: is too large (the limit is 16 MiB)"},
		{strings.Repeat(",", maxSeparators+1), "FILE: has more than 2000000 values"},
		{strings.Repeat("- - [[a: b]]\n", maxSeparators/5+1), "FILE: has more than 2000000 values"},
		{strings.Repeat("[", 100_000), "FILE:1: lists and maps are nested more than 32 deep"},
		{strings.Repeat("- ", 100_000), "FILE:1: lists and maps are nested more than 32 deep"},
		{strings.Repeat("[", 100) + strings.Repeat("]", 100), "FILE:1: lists and maps are nested more than 32 deep"},
		{bomb, "FILE:21: aliases and variables expand the file to more than 64 MiB"},
	} {
		if got := messageFor(c.text); !strings.HasPrefix(got, c.message) {
			t.Errorf("%.40q\n got: %s\nwant: %s", c.text, got, c.message)
		}
	}
}
