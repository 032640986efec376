// Package cli declares the commands and their flags.
//
// [Main] builds the tree of commands and runs one. Each command is a method of app, named after it: begin
// with runCommand in run.go. A command that calls a cluster gets its client from withClient. The packages
// beside this one do the rest: query reads from the API, follow waits for services and reports their
// progress, view shapes what is shown, and console writes it.
//
// An error decides the exit status, as package exit describes. One that cobra returns before a command's
// body has begun is bad usage.
package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/jobfile"
)

// app is what every command has: its streams, and the flags that many share.
type app struct {
	*console.Console
	stdin io.Reader
	// accepted is set once cobra has accepted the command line.
	accepted bool
	// dialledDev is set once a client has been made for the cluster of `troupe dev`.
	dialledDev bool

	configFile    string
	dataDir       string
	namespace     string
	allNamespaces bool
	json          bool
	timeout       time.Duration
	// fileOptions holds the flags that say how job files are read.
	fileOptions jobfile.Options
}

// Main runs a command line, and returns its exit status.
func Main(version string, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{Console: console.New(stdout, stderr), stdin: stdin}
	status, message := exit.Explain(a.execute(version, args))
	for line := range strings.Lines(message) {
		a.Err.Line(console.Red.Text("troupe: "), console.Plain.Text(strings.TrimSuffix(line, "\n")))
	}
	return int(status)
}

func (a *app) execute(version string, args []string) error {
	// An agent runs this program again for the processes that must outlive it.
	if handled, err := daemon.RunSubprocess(args); handled {
		return err
	}
	root := a.rootCommand(version)
	root.SetArgs(args)
	if strings.HasPrefix(first(args), cobra.ShellCompRequestCmd) {
		a.registerCompletions(root)
	}
	command, err := root.ExecuteC()
	if err != nil && !a.accepted {
		return exit.Usage.Errorf("%w (see `%s --help`)", err, command.CommandPath())
	}
	return cmp.Or(err, a.Out.Failure())
}

func (a *app) rootCommand(version string) *cobra.Command {
	root := withSubcommands(&cobra.Command{
		Use:   "troupe",
		Short: "Troupe runs services and batch jobs.",
		Example: `  troupe run --local --each files.txt -- gzip -k '${TROUPE_ITEM}'
  troupe dev shop.yaml`,
		Version:          describeBuild(version).Version,
		PersistentPreRun: func(*cobra.Command, []string) { a.accepted = true },
		SilenceErrors:    true,
		SilenceUsage:     true,
	}, a.versionCommand(version), a.schemaCommand())
	root.SetOut(a.Out)
	root.SetErr(a.Err)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run:", a.runCommand(), a.devCommand(), a.applyCommand(), a.planCommand(), a.validateCommand(),
		a.convertCommand(), a.simulateCommand(), a.waitCommand())
	group("Look:", a.uiCommand(), a.statusCommand(), a.tasksCommand(), a.whyCommand(), a.logsCommand(),
		a.resultsCommand(), a.eventsCommand(), a.revisionsCommand(), a.nodesCommand(), a.serversCommand(),
		a.poolsCommand(), a.endpointsCommand(), a.queuesCommand(), a.treeCommand())
	group("Act:", a.scaleCommand(), a.startCommand(), a.loadCommand(), a.stopCommand(), a.restartCommand(),
		a.rerunCommand(), a.rollbackCommand(), a.rebalanceCommand(), a.removeCommand(), a.execCommand(),
		a.actorCommand())
	group("Operate:", a.serverCommand(), a.agentCommand(), a.nodeCommand(), a.tokenCommand(), a.secretCommand(),
		a.volumeCommand(), a.backupCommand(), a.restoreCommand())
	configureBuiltins(root)
	return root
}

// withSubcommands completes a command that only holds others.
func withSubcommands(command *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	command.Args = refuseUnknownCommand
	command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	command.SuggestionsMinimumDistance = 2
	// The flags that follow a misspelt command are not the mistake to report.
	command.Flags().SetInterspersed(false)
	command.AddCommand(subcommands...)
	return command
}

// configureBuiltins gives cobra's own commands examples, and has them refuse bad arguments as the others do.
func configureBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Example = "  troupe help run"
			command.Args = func(_ *cobra.Command, args []string) error {
				if found, _, _ := root.Find(args); found == root {
					return refuseUnknownCommand(root, args)
				}
				return nil
			}
		case "completion":
			command.Example = "  source <(troupe completion bash)"
			command.Args = refuseUnknownCommand
			command.RunE = root.RunE
			for _, shell := range command.Commands() {
				shell.Example = "  troupe completion " + shell.Name() + " >troupe." + shell.Name()
			}
		}
	}
}

func refuseUnknownCommand(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := parent.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("there is no command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("there is no command %q", args[0])
}
