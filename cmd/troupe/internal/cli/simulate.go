package cli

import (
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/simulate"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/jobfile"
)

func (a *app) simulate() *cobra.Command {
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
			result, err := a.simulateFiles(nodes, tasks)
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
	command.Flags().Var(flagOf(&nodes, "FILE", parseText), "nodes", `JSON Lines of {"name", "resources", "labels"}`)
	command.Flags().Var(flagOf(&tasks, "FILE", parseText), "tasks", `JSON Lines of {"name", "resources", "placement"}, in order of arrival`)
	a.outputFlag(command)
	return command
}

func (a *app) simulateFiles(nodesPath, tasksPath string) (*simulate.Result, error) {
	// Nearly all that a simulation allocates is garbage at once, and it is over in seconds.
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
