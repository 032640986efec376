package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/jobfile"
)

// formatFlags say how files of other formats are read.
func (a *app) formatFlags(command *cobra.Command) {
	command.Flags().Var(flagOf(&a.format, "FORMAT", jobfile.ParseFormat), "format", "troupe, compose, fleet or nomad (default: by name and content)")
	command.Flags().BoolVar(&a.strict, "strict", false, "make every warning about the files an error")
}

func (a *app) stateFlag(command *cobra.Command) {
	command.Flags().Var(flagOf(&a.state, "STATE", jobfile.ParseState), "state", "running, loaded or stopped, whatever the files say")
}

func (a *app) fileOptions() jobfile.Options {
	return jobfile.Options{Namespace: a.namespace, Vars: a.vars, Stdin: a.stdin, Format: a.format, Strict: a.strict, State: a.state}
}

func (a *app) convert() *cobra.Command {
	command := &cobra.Command{
		Use:   "convert FILE...",
		Short: "Print Compose, fleet or Nomad files as a job file.",
		Long: `Print Compose, fleet or Nomad files as a job file, which applies to the same spec from the same
directory. What does not carry over is a warning on standard error, or an error if the work would not
run as meant. apply, run, dev, plan and validate read these files as they are.`,
		Example: `  troupe convert compose.yaml compose.prod.yaml --var TAG=1.4 > shop.yaml
  troupe convert web@{1..3}.service announce@{1..3}.service > web.yaml
  troupe convert --strict --format nomad - < report.job`,
		Args: arguments("a Compose, fleet or Nomad file", 1, many),
		RunE: func(_ *cobra.Command, args []string) error {
			text, warnings, err := jobfile.Convert(args, a.fileOptions())
			if err != nil {
				return exit.Usage.Wrap(err)
			}
			a.warn(view.Map(warnings, jobfile.Warning.String)...)
			_, err = strings.NewReader(text).WriteTo(a.Out)
			return err
		},
	}
	a.fileFlags(command)
	a.stateFlag(command)
	return command
}
