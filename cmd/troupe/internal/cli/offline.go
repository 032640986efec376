package cli

import (
	"cmp"
	"errors"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/simulate"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/release"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/jobfile"
)

// The commands in this file need no cluster.

func (a *app) validateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "validate FILE...",
		Short:   "Check job files, without a cluster.",
		Example: "  troupe validate shop.yaml --var tag=1.4",
		Args:    arguments("a job file", 1, many),
		RunE: func(_ *cobra.Command, args []string) error {
			work, err := a.readJobFiles(args)
			if err != nil {
				return err
			}
			request := work.request
			for _, pool := range jobfile.UnknownPools(request) {
				a.Err.Warn("the pool " + pool + " is claimed but not declared here, " +
					"so the cluster must have it already")
			}
			jobs := 0
			for _, service := range request.Services {
				if service.Spec.IsJob() {
					jobs++
				}
			}
			a.Out.Linef("valid: %s, %s and %s", units.Count(len(request.Services)-jobs, "service"),
				units.Count(jobs, "job"), units.Count(len(request.Pools), "pool"))
			return nil
		},
	}
	a.jobFileFlags(command)
	return command
}

func (a *app) convertCommand() *cobra.Command {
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
			text, warnings, err := jobfile.Convert(args, a.jobFileOptions())
			if err != nil {
				return exit.Usage.Wrap(err)
			}
			a.Err.Warn(view.Map(warnings, error.Error)...)
			_, err = io.WriteString(a.Out, text)
			return err
		},
	}
	a.jobFileFlags(command)
	a.stateFlag(command)
	return command
}

func (a *app) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of job files, for editors.",
		Long: `Print the JSON Schema of job files. Editors with the YAML language server then complete, explain and
check the keys of a file that begins with:

  # yaml-language-server: $schema=troupe.schema.json`,
		Example: "  troupe schema >troupe.schema.json",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			text, err := jobfile.Schema()
			if err == nil {
				_, err = a.Out.Write(text)
			}
			return err
		},
	}
}

func (a *app) simulateCommand() *cobra.Command {
	var nodes, tasks string
	command := &cobra.Command{
		Use:     "simulate --nodes FILE --tasks FILE",
		Short:   "Place tasks on imagined nodes, without a cluster.",
		Example: "  troupe simulate --nodes nodes.jsonl --tasks tasks.jsonl",
		Args: cobra.MatchAll(noArguments, func(*cobra.Command, []string) error {
			switch {
			case nodes == "" || tasks == "":
				return errors.New("simulate needs both --nodes FILE and --tasks FILE")
			case nodes == "-" && tasks == "-":
				return errors.New("only one of --nodes and --tasks can be standard input")
			}
			return nil
		}),
		RunE: func(*cobra.Command, []string) error {
			result, err := a.simulate(nodes, tasks)
			if err != nil {
				return exit.Usage.Wrap(err)
			}
			if !a.json {
				result.Print(a.Out)
				return nil
			}
			list := console.NewJSONList[simulate.Placement](a.Out, false)
			if err := list.Add(result.Placements); err != nil {
				return err
			}
			return list.Close()
		},
	}
	flags := command.Flags()
	flags.Var(textFlag(&nodes, "FILE"), "nodes", `JSON Lines of {"name", "resources", "labels"}`)
	flags.Var(textFlag(&tasks, "FILE"), "tasks",
		`JSON Lines of {"name", "resources", "placement"}, in order of arrival`)
	a.outputFlag(command)
	return command
}

func (a *app) simulate(nodesPath, tasksPath string) (*simulate.Result, error) {
	// Nearly all that a simulation allocates is garbage at once. Collecting less often saves about a sixth of its time.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	nodes, err := jobfile.ReadNodes(nodesPath, a.stdin)
	if err != nil {
		return nil, err
	}
	tasks, err := jobfile.ReadTasks(tasksPath, a.stdin)
	if err != nil {
		return nil, err
	}
	return simulate.Run(nodes, tasks)
}

func (a *app) versionCommand(version string) *cobra.Command {
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this program.",
		Example: "  troupe version -o json",
		Args:    noArguments,
		RunE:    func(*cobra.Command, []string) error { return a.printResult(describeBuild(version)) },
	}
	a.outputFlag(command)
	return command
}

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func describeBuild(version string) build {
	source := release.Running()
	return build{cmp.Or(version, source.Version), source.Commit, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
}

func (b build) Describe(out *console.Stream) {
	out.Linef("troupe %s (%s, %s)", b.Version, b.Go, b.Platform)
}
