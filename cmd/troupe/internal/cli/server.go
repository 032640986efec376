package cli

import (
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/jobfile"
)

func (a *app) server() *cobra.Command {
	options, withAgent := daemonFlags{}, false
	command := &cobra.Command{
		Use:   "server",
		Short: "Run a server, which founds a cluster or joins one.",
		Long: `Run a server. Without --join, its first start founds a cluster. Run one, three or five. Ctrl-C and
SIGTERM stop the server, and leave all tasks running.

The name, the addresses and the settings of etcd are remembered from one start to the next.

` + settingsHelp,
		Example: `  troupe server --data-dir /var/lib/troupe --listen 10.0.0.1:4848
  troupe server --data-dir /var/lib/troupe --listen 10.0.0.2:4848 --join "$TOKEN"`,
		Args:                       knownCommand,
		SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, _ []string) error {
			// Variables and config files may be shared with an agent, so only the command line is held to this.
			typed := slices.ContainsFunc([]string{"cpu", "memory", "device", "label", "docker-host", "task-user"}, command.Flags().Changed)
			if err := options.fill(command, daemon.Server); err != nil {
				return err
			}
			if typed && !withAgent {
				return exit.Usage.Errorf("--cpu, --memory, --device, --label, --docker-host and --task-user describe a node, so they need --agent")
			}
			config, err := a.daemonConfig(options)
			if err != nil {
				return err
			}
			if !withAgent {
				config.Node = nil
			}
			return a.runDaemon(command.Context(), config, func(running *daemon.Daemon) {
				a.Err.Linef("ready at https://%s, as server %s", running.Admin.Servers[0], running.Name)
				a.adviseConfig(config.DataDir)
			})
		},
	}
	options.add(command, "where the state is kept (default: ~/.local/state/troupe/server)", hclog.Info)
	options.addCommon(command, "server")
	options.addServing(command)
	options.addJoining(command, daemon.Server)
	etcdFlags(command, &options.etcd)
	flags := command.Flags()
	flags.Var(flagOf(&options.PeerListen, "HOST:PORT", parseText), "peer-listen", "address for the other servers' etcd (default: the port after --listen)")
	flags.Var(flagOf(&options.etcd.ElectionTimeout, "TIME", parseElectionTimeout), "election-timeout",
		"silence of the leader after which the servers elect another; at least ten round trips (default: 500ms)")
	flags.Var(flagOf(&options.etcd.Quota, "SIZE", parseQuota), "etcd-quota",
		"size at which the built-in etcd is full (default: 8GiB)")
	flags.BoolVar(&withAgent, "agent", false, "run tasks as well")
	command.AddCommand(a.removeServer())
	return command
}

func etcdFlags(command *cobra.Command, etcd *daemon.Etcd) {
	flags := command.Flags()
	flags.StringSliceVar(&etcd.Endpoints, "etcd", nil, "client `URLS` of an outside etcd, to use in place of the built-in one")
	flags.Var(flagOf(&etcd.Prefix, "PREFIX", parseText), "etcd-prefix", "what the keys in that etcd begin with (default: /troupe/)")
	flags.Var(flagOf(&etcd.CAFile, "FILE", parseText), "etcd-ca", "certificate authority of that etcd (default: the system's)")
	flags.Var(flagOf(&etcd.CertFile, "FILE", parseText), "etcd-cert", "certificate to show to that etcd")
	flags.Var(flagOf(&etcd.KeyFile, "FILE", parseText), "etcd-key", "key of that certificate")
	flags.Var(flagOf(&etcd.User, "NAME", parseText), "etcd-user", "user to be in that etcd")
	flags.Var(flagOf(&etcd.PasswordFile, "FILE", parseText), "etcd-password-file", "file that holds that user's password")
}

func parseElectionTimeout(text string) (time.Duration, error) {
	timeout, err := jobfile.ParseDuration(text)
	// An election can take two timeouts, and clients wait ten seconds for a leader.
	if err == nil && (timeout < 500*time.Millisecond || timeout > 5*time.Second) {
		err = errors.New("it must be from 500ms to 5s")
	}
	return timeout, err
}

func parseQuota(text string) (int64, error) {
	quota, err := jobfile.ParseBytes(text)
	// The log alone grows to 4 MiB between checkpoints.
	if err == nil && quota < 16<<20 {
		err = errors.New("it must be at least 16MiB")
	}
	return quota, err
}
