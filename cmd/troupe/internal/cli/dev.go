package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/access"
	"github.com/troupe/troupe/cmd/troupe/internal/datadir"
	"github.com/troupe/troupe/cmd/troupe/internal/exit"
	"github.com/troupe/troupe/cmd/troupe/internal/settings"
	"github.com/troupe/troupe/cmd/troupe/internal/signals"
	"github.com/troupe/troupe/cmd/troupe/internal/solo"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

type devFlags struct {
	nodeFlags
	name, listen string
	nodeTimeout  time.Duration
}

func (a *app) dev() *cobra.Command {
	dev := devFlags{listen: "127.0.0.1:4848", nodeTimeout: 15 * time.Second}
	command := &cobra.Command{
		Use:   "dev [FILE...]",
		Short: "Run a durable cluster of one machine.",
		Long: `Run a durable cluster of one machine, with the server and the agent in this process, and apply any
job files. Ctrl-C stops the tasks. SIGTERM leaves them running, and the next start adopts them.

A flag that is not given is read from its variable, such as TROUPE_DATA_DIR, and then from the
config file.`,
		Example: "  troupe dev\n  troupe dev shop.yaml --data-dir /srv/troupe --label zone=a",
		RunE: func(command *cobra.Command, args []string) (err error) {
			if err := settings.Fill(command.Flags(), os.Getenv); err != nil {
				return exit.Usage.Wrap(err)
			}
			var request *messages.ApplyRequest
			if len(args) > 0 {
				if request, err = a.readFiles(args); err != nil {
					return err
				}
			}
			return a.serve(command.Context(), dev, request)
		},
	}
	dev.add(command, "where the state is kept (default: ~/.local/state/troupe/dev)", hclog.Info)
	flags := command.Flags()
	flags.Var(flagOf(&dev.name, "NAME", parseName), "name", "name of the node (default: the one it had, or the host's)")
	flags.Var(flagOf(&dev.listen, "HOST:PORT", parseText), "listen", "address of the API (default: "+dev.listen+")")
	flags.Var(flagOf(&dev.nodeTimeout, "TIME", parseNodeTimeout), "node-timeout",
		"silence after which a node is unreachable (default: "+dev.nodeTimeout.String()+")")
	flags.String(settings.FileFlag, "", "YAML `FILE` with values for these flags")
	a.fileFlags(command)
	return command
}

func (a *app) serve(ctx context.Context, dev devFlags, request *messages.ApplyRequest) error {
	usual, err := datadir.Default()
	if dev.dataDir == "" {
		if dev.dataDir = usual; err != nil {
			return exit.Usage.Errorf("%w: give --data-dir", err)
		}
	}
	config, err := a.clusterConfig(dev.nodeFlags, request)
	if err != nil {
		return err
	}
	config.Name, config.Listen, config.NodeTimeout = dev.name, dev.listen, dev.nodeTimeout

	finish, hurry, release := signals.Catch(ctx)
	defer release()
	cluster, err := solo.Start(hurry, config)
	if err != nil {
		return err
	}
	if err := a.applyTo(hurry, cluster, request); err != nil {
		return errors.Join(err, cluster.Close())
	}
	a.Err.Linef("ready at https://%s, as node %s with %s CPU and %s", cluster.Admin.Servers[0], cluster.Name,
		units.CPU(config.Resources.CpuMillis), units.Bytes(config.Resources.MemoryBytes))
	if dir, _ := filepath.Abs(dev.dataDir); dir != usual {
		a.Err.Linef("for other commands: export TROUPE_CONFIG=%s", view.ShellWord(filepath.Join(dir, access.AdminFile)))
	}

	<-finish.Done()
	if !errors.Is(context.Cause(finish), signals.ErrInterrupt) {
		err := cluster.Close()
		a.Err.Linef("exiting; any tasks keep running, and the next start adopts them")
		return err
	}
	a.interrupt(hurry, cluster, "troupe dev was interrupted")
	if err := cluster.Shutdown(); err != nil {
		return fmt.Errorf("shut down: %w", err)
	}
	a.Err.Linef("stopped the tasks; the next start runs what is unfinished")
	return nil
}

func (a *app) applyTo(ctx context.Context, cluster *solo.Cluster, request *messages.ApplyRequest) error {
	if request == nil {
		return nil
	}
	client, err := newClient(cluster.Admin)
	if err != nil {
		return err
	}
	defer client.Close()
	reply, err := client.Apply(ctx, request)
	view.Changes(a.Out, reply.GetChanges())
	return err
}
