package cli

import (
	"context"
	"time"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

// quorumTime is how long `servers` waits for a leader. It outlasts an election.
const quorumTime = 4 * time.Second

func (a *app) servers() *cobra.Command {
	command := &cobra.Command{
		Use:   "servers",
		Short: "List the servers, and which of them leads.",
		Long: `List the servers, and which of them leads. Without a quorum it warns, and lists them as the server
that answers last knew them.`,
		Example: "  troupe servers -o json",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.operating(command, func(ctx context.Context, client *api.Client, _ []string) error {
		// The stale read comes first, so that finding a live server takes none of the quorum's time.
		known, err := client.ListServers(ctx, &messages.ListServersRequest{Stale: true})
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, quorumTime)
		defer cancel()
		confirmed, err := client.ListServers(ctx, &messages.ListServersRequest{})
		switch code := connect.CodeOf(err); {
		case err == nil:
			known = confirmed
		case code == connect.CodeUnavailable || code == connect.CodeDeadlineExceeded:
			a.warn("no quorum of servers answers, so this is what one of them last knew, and may be out of date")
			for _, server := range known.Servers {
				server.Leader = false
			}
		default:
			return err
		}
		return list(a, view.ServerColumns, view.Map(known.Servers, view.NewServer))
	})
}

func (a *app) removeServer() *cobra.Command {
	return a.operating(&cobra.Command{
		Use:   "rm NAME",
		Short: "Take a server out of the cluster for good.",
		Long: `Take a server out of the cluster for good, whether it is alive or not. This needs a quorum. Remove
a dead server before its replacement joins.`,
		Example:    "  troupe server rm s3",
		Args:       names(1, 1),
		SuggestFor: []string{"remove", "delete"},
	}, func(ctx context.Context, client *api.Client, args []string) error {
		if _, err := client.RemoveServer(ctx, &messages.RemoveServerRequest{Name: args[0]}); err != nil {
			return err
		}
		a.Out.Linef("server %s removed", args[0])
		return nil
	})
}
