package cli

import (
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/signals"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
)

func (a *app) restore() *cobra.Command {
	var (
		dataDir string
		etcd    daemon.Etcd
		secrets daemon.SecretsKey
	)
	command := &cobra.Command{
		Use:   "restore FILE --data-dir DIR",
		Short: "Rebuild a cluster from a backup.",
		Long: `Make a new server's data directory from a backup, for a cluster that has lost its quorum for good.
Stop the old servers first. What happened after the backup is forgotten. The agents and the tokens
that it knows keep working. If it has secrets, their key is needed as well.`,
		Example: "  troupe restore cluster.backup --data-dir /var/lib/troupe",
		Args:    arguments("a backup file", 1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			if dataDir == "" {
				return exit.Usage.Errorf("restore needs --data-dir, with a new or empty directory")
			}
			finish, _, release := signals.Catch(command.Context())
			defer release()
			logger := hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: a.Err.Escaping()})
			backup, err := daemon.Restore(finish, args[0], dataDir, secrets, etcd, logger)
			if err != nil {
				return err
			}
			a.Out.Linef("restored the backup of %s", backup.Taken.Local().Format(time.DateTime))
			a.Err.Linef("now run: troupe server --data-dir %s --listen HOST:PORT", view.ShellWord(dataDir))
			a.Err.Linef("at the address of one of the old servers, where running agents will find it; then join new servers to it")
			return nil
		},
	}
	command.Flags().Var(flagOf(&dataDir, "DIR", parseText), "data-dir", "new or empty directory for the server")
	command.Flags().Var(flagOf(&secrets.File, "FILE", parseText), "secrets-key", "copy of pki/secrets.key from a server's data directory")
	command.Flags().BoolVar(&secrets.Lost, "without-secrets", false, "go on without that key; tasks wait until their secrets are set again")
	etcdFlags(command, &etcd)
	return command
}
