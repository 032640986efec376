// Package cli declares the commands and their flags, and hands the work to the packages beside it.
package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/actors/agent/docker"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/settings"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/jobfile"
)

// patience is how long a call looks for a server that will answer it.
const patience = 5 * time.Second

// app is what every command has: its streams, and the flags that many share.
type app struct {
	*console.Console
	stdin io.Reader
	// accepted is set once cobra has accepted the command line. An error before that is bad usage.
	accepted bool
	// dialledDev is set once a client has been made for the cluster of `troupe dev`.
	dialledDev bool

	config        string
	namespace     string
	allNamespaces bool
	json          bool
	vars          settings.Pairs
	format        jobfile.Format
	strict        bool
	state         jobfile.State
	timeout       time.Duration
}

// Main runs a command line, and returns its exit status.
func Main(version string, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := &app{Console: console.New(stdout, stderr), stdin: stdin}
	if len(args) > 0 && args[0] == daemon.KeeperCommand {
		return a.report(process.Keep(args[1:]))
	}
	if len(args) > 0 && args[0] == daemon.MonitorCommand {
		return a.report(docker.RunMonitor(args[1:]))
	}
	root := a.root(version)
	root.SetArgs(args)
	if strings.HasPrefix(first(args), cobra.ShellCompRequestCmd) {
		a.offerCompletions(root)
	}
	command, err := root.ExecuteC()
	if err != nil && !a.accepted {
		err = exit.Usage.Errorf("%w (see `%s --help`)", err, command.CommandPath())
	}
	if failure := a.Out.Failure(); err == nil && failure != nil {
		err = failure
	}
	return a.report(err)
}

func (a *app) report(err error) int {
	status, message := exit.Explain(err)
	for line := range strings.Lines(message) {
		a.Err.Line(console.Red.Text("troupe: "), console.Plain.Text(strings.TrimSuffix(line, "\n")))
	}
	return int(status)
}

func (a *app) root(version string) *cobra.Command {
	root := &cobra.Command{
		Use:   "troupe",
		Short: "Troupe runs services and batch jobs.",
		Example: `  troupe run --local --each files.txt -- gzip -k '${TROUPE_ITEM}'
  troupe dev shop.yaml`,
		Args:             knownCommand,
		RunE:             func(command *cobra.Command, _ []string) error { return command.Help() },
		PersistentPreRun: func(*cobra.Command, []string) { a.accepted = true },
		SilenceErrors:    true,
		SilenceUsage:     true,

		SuggestionsMinimumDistance: 2,
	}
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	// The flags that follow a misspelt command are not the mistake to report.
	root.Flags().SetInterspersed(false)
	root.Version = describeBuild(version).Version

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Run:", a.run(), a.dev(), a.apply(), a.plan(), a.validate(), a.convert(), a.simulate(), a.wait())
	group("Look:", a.ui(), a.status(), a.tasks(), a.why(), a.logs(), a.events(), a.revisions(), a.nodes(), a.servers(), a.pools(), a.endpoints(), a.queues(), a.tree())
	group("Act:", a.scale(), a.start(), a.load(), a.stop(), a.restart(), a.rerun(), a.rollback(), a.rebalance(), a.remove(), a.exec())
	group("Operate:", a.server(), a.agent(), a.node(), a.token(), a.secret(), a.volume(), a.backup(), a.restore())
	root.AddCommand(a.version(version), a.schema())
	adoptBuiltins(root)
	return root
}

// adoptBuiltins makes cobra's own commands refuse bad arguments as the others do.
func adoptBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		switch command.Name() {
		case "help":
			command.Example = "  troupe help run"
			command.Args = func(_ *cobra.Command, args []string) error {
				if found, _, _ := root.Find(args); found == root {
					return knownCommand(root, args)
				}
				return nil
			}
		case "completion":
			command.Example = "  source <(troupe completion bash)"
			command.Args, command.RunE = knownCommand, root.RunE
			for _, shell := range command.Commands() {
				shell.Example = "  troupe completion " + shell.Name() + " >troupe." + shell.Name()
			}
		}
	}
}

func knownCommand(parent *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := parent.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("there is no command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return fmt.Errorf("there is no command %q", args[0])
}

// calling makes a command one that calls a cluster.
func (a *app) calling(command *cobra.Command, work func(ctx context.Context, client query.Client, args []string) error) *cobra.Command {
	return a.operating(command, func(ctx context.Context, client *api.Client, args []string) error { return work(ctx, client, args) })
}

// operating is calling, for a command that needs the calls which operate the cluster itself.
func (a *app) operating(command *cobra.Command, work func(ctx context.Context, client *api.Client, args []string) error) *cobra.Command {
	a.configFlag(command)
	command.RunE = func(command *cobra.Command, args []string) error {
		client, err := a.dial()
		if err != nil {
			return err
		}
		defer client.Close()
		ctx, cancel := a.limit(command.Context())
		defer cancel()
		if args, err = a.withoutUnitSuffixes(ctx, client, command, args); err != nil {
			return err
		}
		return work(ctx, client, args)
	}
	return command
}

func (a *app) dial() (*api.Client, error) {
	config, source, err := clientconfig.Find(a.config)
	if err != nil {
		return nil, err
	}
	client, err := newClient(config)
	if err != nil {
		return nil, exit.Usage.Errorf("%s: %w", source, err)
	}
	a.dialledDev = config.Dev
	return client, nil
}

func newClient(config clientconfig.Config) (*api.Client, error) {
	return api.NewClient(api.ClientConfig{Servers: config.Servers, Token: config.Token, Patience: patience})
}

// limit applies --timeout.
func (a *app) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	if a.timeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, a.timeout)
}
