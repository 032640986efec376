package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/gcpacing"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

func (a *app) serverCommand() *cobra.Command {
	var options daemonFlags
	command := &cobra.Command{
		Use:   "server",
		Short: "Run a server, which founds a cluster or joins one.",
		Long: `Run a server. Without --join, its first start founds a cluster. Run one, three or five. Ctrl-C and
SIGTERM stop the server, and leave all tasks running.

The name, the addresses, the bucket and the settings of etcd are remembered from one start to the next.

` + settingsHelp,
		Example: `  troupe server --data-dir /var/lib/troupe --listen 10.0.0.1:4848
  troupe server --data-dir /var/lib/troupe --listen 10.0.0.2:4848 --join "$TOKEN"`,
		Args:                       refuseUnknownCommand,
		SuggestionsMinimumDistance: 2,
	}
	command.AddCommand(a.removeServerCommand())
	flags := command.Flags()
	options.addCommonFlags(flags, daemon.Server, "server")
	options.addServerFlags(flags)
	options.addJoinFlags(flags, daemon.Server)
	options.addEmbeddedEtcdFlags(flags)
	addOutsideEtcdFlags(flags, &options.Etcd)
	withAgent := flags.Bool("agent", false, "run tasks as well")
	command.RunE = func(command *cobra.Command, _ []string) error {
		// Variables and config files may be shared with an agent, so only the command line is checked for these.
		describesNode := slices.ContainsFunc(nodeOnlyFlags, flags.Changed)
		if err := options.fillDefaults(flags, daemon.Server); err != nil {
			return err
		}
		if describesNode && !*withAgent {
			return exit.Usage.Errorf("--cpu, --memory, --device, --label, --docker-host, --task-user " +
				"and --cache-size describe a node, so they need --agent")
		}
		config, err := a.daemonConfig(&options, daemon.Server)
		if err != nil {
			return err
		}
		if !*withAgent {
			config.Node = nil
		}
		return a.runDaemon(command.Context(), config, func(running *daemon.Daemon) {
			a.Err.Linef("ready at https://%s, as server %s", running.Admin.Servers[0], running.Name)
			a.printConfigHint(config.DataDir)
		})
	}
	return command
}

func (a *app) agentCommand() *cobra.Command {
	var options daemonFlags
	command := &cobra.Command{
		Use:   "agent",
		Short: "Run a cluster's tasks on this machine.",
		Long: `Run a cluster's tasks on this machine. The first start needs --join. Ctrl-C and SIGTERM stop the
agent and leave its tasks running, and the next start adopts them.

` + settingsHelp,
		Example: `  troupe agent --data-dir /var/lib/troupe --join "$TOKEN" --label zone=a`,
		Args:    noArguments,
	}
	flags := command.Flags()
	options.addCommonFlags(flags, daemon.Agent, "node")
	options.addJoinFlags(flags, daemon.Agent)
	flags.StringSliceVar(&options.node.Servers, "server", nil,
		"`HOST:PORT` of a server to try besides the known ones; can be repeated")
	command.RunE = func(command *cobra.Command, _ []string) error {
		if err := options.fillDefaults(flags, daemon.Agent); err != nil {
			return err
		}
		for _, address := range options.node.Servers {
			if host, port, _ := net.SplitHostPort(address); host == "" || port == "" {
				return exit.Usage.Errorf("--server takes HOST:PORT, such as %s, not %.48q",
					daemon.DefaultListen, address)
			}
		}
		config, err := a.daemonConfig(&options, daemon.Agent)
		if err != nil {
			return err
		}
		return a.runDaemon(command.Context(), config, func(running *daemon.Daemon) {
			a.Err.Linef("ready as %s", describeNode(running.Name, config.Node))
		})
	}
	return command
}

// runDaemon runs a server or an agent until it is told to end, which may be while it waits to start.
func (a *app) runDaemon(ctx context.Context, config daemon.Config, ready func(*daemon.Daemon)) error {
	if daemon.StartedForShutdown(config.Role) {
		return daemon.StopTasks(config)
	}
	gcpacing.Start()
	graceful, _, release := catchSignals(ctx)
	defer release()
	running, err := daemon.Start(graceful, config)
	switch {
	case err == nil:
		ready(running)
		if err := errors.Join(running.Wait(graceful), running.Close()); err != nil {
			return err
		}
	case graceful.Err() == nil:
		return err
	}
	if !machine.ShuttingDown(ctx) {
		a.Err.Linef("exiting; any tasks keep running")
	}
	return nil
}

func (a *app) devCommand() *cobra.Command {
	var options daemonFlags
	command := &cobra.Command{
		Use:   "dev [FILE...]",
		Short: "Run a durable cluster of one machine.",
		Long: `Run a durable cluster of one machine, with the server and the agent in this process, and apply any
job files. Ctrl-C stops the tasks. SIGTERM leaves them running, and the next start adopts them.

` + settingsHelp,
		Example: "  troupe dev\n  troupe dev shop.yaml --data-dir /srv/troupe --label zone=a",
		RunE: func(command *cobra.Command, args []string) error {
			err := options.fillDefaults(command.Flags(), daemon.Dev)
			var work submission
			if err == nil && len(args) > 0 {
				work, err = a.readJobFiles(args)
			}
			if err == nil {
				err = work.listFiles(options.DataDir)
			}
			if err != nil {
				return err
			}
			return a.runDev(command.Context(), &options, work)
		},
	}
	options.addCommonFlags(command.Flags(), daemon.Dev, "node")
	options.addServerFlags(command.Flags())
	a.jobFileFlags(command)
	return command
}

func (a *app) runDev(ctx context.Context, options *daemonFlags, work submission) error {
	config, err := a.daemonConfig(options, daemon.Dev)
	if err != nil {
		return err
	}
	config.BeforeCreate = work.checkPoolsDeclared

	graceful, forced, release := catchSignals(ctx)
	defer release()
	cluster, err := daemon.Start(forced, config)
	if err != nil {
		return err
	}
	if err := a.applyTo(forced, cluster, work); err != nil {
		return errors.Join(err, cluster.Close())
	}
	a.Err.Linef("ready at https://%s, as %s", cluster.Admin.Servers[0], describeNode(cluster.Name, config.Node))
	a.printConfigHint(config.DataDir)

	if err := cluster.Wait(graceful); err != nil {
		return errors.Join(err, cluster.Close())
	}
	if !errors.Is(context.Cause(graceful), errInterrupt) {
		err := cluster.Close()
		if !machine.ShuttingDown(ctx) {
			a.Err.Linef("exiting; any tasks keep running, and the next start adopts them")
		}
		return err
	}
	a.stopTasks(forced, cluster, "troupe dev was interrupted")
	if err := cluster.Shutdown(); err != nil {
		return fmt.Errorf("shut down: %w", err)
	}
	a.Err.Linef("stopped the tasks; the next start runs what is unfinished")
	return nil
}

func (a *app) applyTo(ctx context.Context, cluster *daemon.Daemon, work submission) error {
	if work.request == nil {
		return nil
	}
	client, err := newClient(cluster.Admin, retryTime)
	if err != nil {
		return err
	}
	defer client.Close()
	a.Err.Warn(relativePathWarnings(work.request, true)...)
	if err := a.sendFiles(ctx, client, work, true); err != nil {
		return err
	}
	reply, err := work.apply(ctx, client)
	view.Changes(a.Out, reply.GetChanges())
	return err
}

// stopTasks stops the tasks of a cluster that is about to be shut down, gracefully until forced ends.
func (a *app) stopTasks(forced context.Context, cluster *daemon.Daemon, reason string) {
	hint := time.AfterFunc(time.Second, func() {
		a.Err.Linef("waiting for the tasks to stop; Ctrl-C again kills them")
	})
	defer hint.Stop()
	if err := cluster.Interrupt(forced, reason); err != nil && forced.Err() == nil {
		a.Err.Warn("the tasks could not be stopped gracefully: " + err.Error())
	}
}

func describeNode(name string, node *daemon.Node) string {
	offer := node.Resources
	amounts := []string{units.CPU(offer.CpuMillis) + " CPU", units.Bytes(offer.MemoryBytes)}
	for _, kind := range slices.Sorted(maps.Keys(offer.DeviceMillis)) {
		amounts = append(amounts, fmt.Sprintf("%d %s", offer.DeviceMillis[kind]/messages.WholeDevice, kind))
	}
	return fmt.Sprintf("node %s with %s", name, view.JoinWords(amounts))
}

// printConfigHint says how clients find a server, unless its data directory is where they look by default.
func (a *app) printConfigHint(dataDir string) {
	usual, _ := clientconfig.DefaultDataDir("dev")
	dir, _ := filepath.Abs(dataDir)
	if dir != usual {
		file := filepath.Join(dir, clientconfig.AdminFile)
		a.Err.Linef("for other commands: export TROUPE_CONFIG=%s", units.ShellWord(file))
	}
}
