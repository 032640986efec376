package cli

import (
	"context"
	"slices"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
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
	a.noteUnfinished(command.Context(), client)
	return client, func() {
		client.Close()
		_ = archive.Close() // Nothing was written.
	}, nil
}

// noteUnfinished warns of a run that was cut short, whose jobs would otherwise seem to be under way.
func (a *app) noteUnfinished(ctx context.Context, client *api.Client) {
	// If this fails, so does the command's own call.
	statuses, _, _ := query.Services(ctx, client, &messages.ListServicesRequest{AllNamespaces: true})
	unfinished := func(s *messages.ServiceStatus) bool { return follow.RunsOnce(s) && s.EndedAt == nil }
	if slices.ContainsFunc(statuses, unfinished) {
		a.Err.Warn("the run in " + a.dataDir + " did not finish, and is shown as it was last recorded: " +
			"repeat its command to resume it")
	}
}
