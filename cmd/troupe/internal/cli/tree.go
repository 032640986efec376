package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

func (a *app) tree() *cobra.Command {
	var node, server string
	command := &cobra.Command{
		Use:   "tree",
		Short: "Show the live supervision tree, with each actor's mailbox and restarts.",
		Long: `Show the live supervision tree of the leader, another server or a node's agent: how many messages wait
for each actor, how many it has handled, and how often it was restarted.

Of more than 16 siblings of one kind, the 8 most restarted or busiest are listed, and the rest share a row.`,
		Example:    "  troupe tree\n  troupe tree --node n1 -o json",
		SuggestFor: []string{"actors"},
		Args: cobra.MatchAll(noArguments, func(*cobra.Command, []string) error {
			if node != "" && server != "" {
				return errors.New("give --node or --server, not both")
			}
			return nil
		}),
	}
	command.Flags().Var(flagOf(&node, "NAME", parseName), "node", "show the tree of this node's agent")
	command.Flags().Var(flagOf(&server, "NAME", parseName), "server", "show the tree of this server (default: the leader)")
	// These fail only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("node", a.offer(nodeNames))
	_ = command.RegisterFlagCompletionFunc("server", a.offer(serverNames))
	a.outputFlag(command)
	return a.operating(command, func(ctx context.Context, client *api.Client, _ []string) (err error) {
		if server != "" {
			if client, err = a.dialServer(ctx, client, server); err != nil {
				return err
			}
			defer client.Close()
		}
		reply, err := client.GetTree(ctx, &messages.GetTreeRequest{Node: node, Local: server != ""})
		if err != nil {
			return err
		}
		if a.json {
			return console.JSON(a.Out, view.NewTree(reply))
		}
		view.NewTree(reply).Describe(a.Out)
		return nil
	})
}

// dialServer returns a client that calls only the server of this name.
func (a *app) dialServer(ctx context.Context, cluster *api.Client, name string) (*api.Client, error) {
	list, err := cluster.ListServers(ctx, &messages.ListServersRequest{Stale: true, SkipLiveness: true})
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(list.Servers, func(server *messages.ServerInfo) bool { return server.Name == name })
	if at < 0 {
		return nil, exit.Failed.Errorf("there is no server %q: troupe servers lists them", name)
	}
	config, _, err := clientconfig.Find(a.config)
	if err != nil {
		return nil, err
	}
	config.Servers = []string{list.Servers[at].Address}
	return newClient(config)
}
