package cli

import (
	"fmt"
	"net"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
)

func (a *app) agent() *cobra.Command {
	var (
		options daemonFlags
		servers []string
	)
	command := &cobra.Command{
		Use:   "agent",
		Short: "Run a cluster's tasks on this machine.",
		Long: `Run a cluster's tasks on this machine. The first start needs --join. Ctrl-C and SIGTERM stop the
agent and leave its tasks running, and the next start adopts them.

` + settingsHelp,
		Example: `  troupe agent --data-dir /var/lib/troupe --join "$TOKEN" --label zone=a`,
		Args:    noArguments,
		RunE: func(command *cobra.Command, _ []string) error {
			if err := options.fill(command, daemon.Agent); err != nil {
				return err
			}
			if err := checkServers(servers); err != nil {
				return exit.Usage.Wrap(err)
			}
			config, err := a.daemonConfig(options)
			if err != nil {
				return err
			}
			config.Node.Servers = servers
			return a.runDaemon(command.Context(), config, func(running *daemon.Daemon) {
				a.Err.Linef("ready as %s", describeNode(running.Name, config.Node))
			})
		},
	}
	options.add(command, "where the state is kept (default: ~/.local/state/troupe/agent)", hclog.Info)
	options.addCommon(command, "node")
	options.addJoining(command, daemon.Agent)
	command.Flags().StringSliceVar(&servers, "server", nil, "`HOST:PORT` of a server to try besides the known ones; can be repeated")
	return command
}

func checkServers(addresses []string) error {
	for _, address := range addresses {
		if host, port, _ := net.SplitHostPort(address); host == "" || port == "" {
			return fmt.Errorf("--server takes HOST:PORT, such as %s, not %.48q", daemon.DefaultListen, address)
		}
	}
	return nil
}
