package cli

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
)

func newRoot() *cobra.Command {
	return (&app{Console: console.New(io.Discard, io.Discard)}).rootCommand("")
}

func everyCommand(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, child := range command.Commands() {
		all = append(all, everyCommand(child)...)
	}
	return all
}

var (
	shellToken = regexp.MustCompile(`#.*|[|&;()]+|[0-9]?[<>]+ *[^\s(]+|(?:'[^']*'|"[^"]*"|[^\s'"|&;()<>])+`)
	variable   = regexp.MustCompile(`"\$\w+"`)
	unquote    = strings.NewReplacer(`'`, "", `"`, "")
)

// invocations returns the arguments of each run of troupe in a line of shell.
func invocations(line string) (all [][]string) {
	var words []string
	for _, token := range append(shellToken.FindAllString(variable.ReplaceAllString(line, "value"), -1), ";") {
		switch {
		case strings.ContainsAny(token[:1], "|&;()"):
			if at := slices.Index(words, "troupe"); at >= 0 {
				all = append(all, words[at+1:])
			}
			words = nil
		case token[0] != '#' && !strings.ContainsAny(token[:min(2, len(token))], "<>"):
			words = append(words, unquote.Replace(token))
		}
	}
	return all
}

// accept does with a command line all that comes before its work.
func accept(args []string) (*cobra.Command, error) {
	command, rest, err := newRoot().Find(args)
	if err == nil {
		err = command.ParseFlags(rest)
	}
	if err == nil {
		err = command.ValidateArgs(command.Flags().Args())
	}
	return command, err
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	for _, command := range everyCommand(newRoot()) {
		shown := false
		for line := range strings.Lines(command.Example) {
			for _, args := range invocations(line) {
				found, err := accept(args)
				if err != nil {
					t.Errorf("%s: %s: %v", command.CommandPath(), strings.TrimSpace(line), err)
				}
				shown = shown || strings.HasPrefix(found.CommandPath()+" ", command.CommandPath()+" ")
			}
		}
		if !shown {
			t.Errorf("%s has no example of itself", command.CommandPath())
		}
	}
}

func TestFaultyExamplesWouldBeFound(t *testing.T) {
	for _, line := range []string{
		"troupe stats", "troupe status --wach", "cat a | troupe why >b",
		"troupe wait a && troupe scale web", "troupe nodes -o xml",
	} {
		refused := func(args []string) bool {
			_, err := accept(args)
			return err != nil
		}
		if !slices.ContainsFunc(invocations(line), refused) {
			t.Errorf("%s was accepted", line)
		}
	}
}

func TestFlagsAcceptTheValuesThatCompletionOffers(t *testing.T) {
	unused := map[string]bool{}
	for name := range flagWords {
		unused[name] = true
	}
	for _, command := range everyCommand(newRoot()) {
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			delete(unused, flag.Name)
			for _, word := range flagWords[flag.Name] {
				if err := flag.Value.Set(word); err != nil {
					t.Errorf("%s --%s %s: %v", command.CommandPath(), flag.Name, word, err)
				}
			}
		})
	}
	if len(unused) > 0 {
		t.Errorf("no command has %v", unused)
	}
}
