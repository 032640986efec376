package cli

import (
	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
)

// dataDirFlag lets a command that only reads look at a local run that is over, in place of a cluster.
func (a *app) dataDirFlag(command *cobra.Command) {
	command.Flags().Var(textFlag(&a.dataDir, "DIR"), "data-dir", "read a local run that is over, in place of a cluster")
}

// openDataDir returns a client of what --data-dir holds, and a function that frees both.
func (a *app) openDataDir(command *cobra.Command) (*api.Client, func(), error) {
	for _, flag := range []string{"config", "follow", "watch"} {
		if command.Flags().Changed(flag) {
			return nil, nil, exit.Usage.Errorf("--%s cannot go with --data-dir, which reads a run that is over", flag)
		}
	}
	archive, err := daemon.OpenArchive(command.Context(), a.dataDir, a.newLogger(hclog.Error))
	if err != nil {
		return nil, nil, err
	}
	client, err := newClient(archive.Admin, retryTime)
	if err != nil {
		_ = archive.Close() // Nothing was written.
		return nil, nil, err
	}
	return client, func() {
		client.Close()
		_ = archive.Close() // Nothing was written.
	}, nil
}
