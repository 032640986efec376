package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/signals"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/machine"
)

func (a *app) dev() *cobra.Command {
	var dev daemonFlags
	command := &cobra.Command{
		Use:   "dev [FILE...]",
		Short: "Run a durable cluster of one machine.",
		Long: `Run a durable cluster of one machine, with the server and the agent in this process, and apply any
job files. Ctrl-C stops the tasks. SIGTERM leaves them running, and the next start adopts them.

` + settingsHelp,
		Example: "  troupe dev\n  troupe dev shop.yaml --data-dir /srv/troupe --label zone=a",
		RunE: func(command *cobra.Command, args []string) (err error) {
			if err := dev.fill(command, daemon.Dev); err != nil {
				return err
			}
			var files declared
			if len(args) > 0 {
				if files, err = a.readFiles(args); err != nil {
					return err
				}
			}
			return a.serve(command.Context(), dev, files)
		},
	}
	dev.add(command, "where the state is kept (default: ~/.local/state/troupe/dev)", hclog.Info)
	dev.addCommon(command, "node")
	dev.addServing(command)
	a.fileFlags(command)
	return command
}

func (a *app) serve(ctx context.Context, dev daemonFlags, files declared) error {
	config, err := a.daemonConfig(dev)
	if err != nil {
		return err
	}
	config.BeforeCreate = knowsPools(files.request)

	finish, hurry, release := signals.Catch(ctx)
	defer release()
	cluster, err := daemon.Start(hurry, config)
	if err != nil {
		return err
	}
	if err := a.applyTo(hurry, cluster, files); err != nil {
		return errors.Join(err, cluster.Close())
	}
	a.Err.Linef("ready at https://%s, as %s", cluster.Admin.Servers[0], describeNode(cluster.Name, config.Node))
	a.adviseConfig(dev.dataDir)

	if err := cluster.Wait(finish); err != nil {
		return errors.Join(err, cluster.Close())
	}
	if !errors.Is(context.Cause(finish), signals.ErrInterrupt) {
		err := cluster.Close()
		if !machine.ShuttingDown(ctx) {
			a.Err.Linef("exiting; any tasks keep running, and the next start adopts them")
		}
		return err
	}
	a.interrupt(hurry, cluster, "troupe dev was interrupted")
	if err := cluster.Shutdown(); err != nil {
		return fmt.Errorf("shut down: %w", err)
	}
	a.Err.Linef("stopped the tasks; the next start runs what is unfinished")
	return nil
}

func (a *app) applyTo(ctx context.Context, cluster *daemon.Daemon, files declared) error {
	if files.request == nil {
		return nil
	}
	client, err := newClient(cluster.Admin)
	if err != nil {
		return err
	}
	defer client.Close()
	reply, err := files.apply(ctx, client)
	view.Changes(a.Out, reply.GetChanges())
	return err
}
