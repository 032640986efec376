package cli

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
)

func TestEveryCommandAndFlagIsExplained(t *testing.T) {
	reference, err := os.ReadFile("../../../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	var check func(*cobra.Command)
	check = func(command *cobra.Command) {
		if command.Short == "" || !strings.Contains(command.Example, command.CommandPath()) {
			t.Errorf("%s needs a sentence and an example", command.CommandPath())
		}
		if command.Name() == "completion" {
			return
		}
		if !strings.Contains(string(reference), "`"+strings.TrimPrefix(command.CommandPath(), "troupe ")) {
			t.Errorf("docs/commands.md does not have %s", command.CommandPath())
		}
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			if !strings.Contains(string(reference), "--"+flag.Name) {
				t.Errorf("docs/commands.md does not have --%s", flag.Name)
			}
		})
		for _, child := range command.Commands() {
			check(child)
		}
	}
	check((&app{Console: console.New(io.Discard, io.Discard)}).rootCommand(""))
}

func TestSecretLsRefusesANameThatItWouldIgnore(t *testing.T) {
	var complaint strings.Builder
	status := Main("", []string{"secret", "ls", "db", "--config", os.DevNull}, nil, io.Discard, &complaint)
	if status != 2 || !strings.Contains(complaint.String(), "one argument too many") {
		t.Errorf("status %d: %s", status, complaint.String())
	}
}
