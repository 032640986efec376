package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/ui"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

// The commands in this file are about what the cluster shares, and about the cluster as a whole.

func (a *app) poolsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "pools",
		Short:   "List the pools, with how much of each is held.",
		Example: "  troupe pools\n  troupe pools rm licences",
		Args:    refuseUnknownCommand,
	}
	command.AddCommand(a.removePoolCommand())
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		reply, err := client.ListPools(ctx, &messages.ListPoolsRequest{})
		if err != nil {
			return err
		}
		return printList(a, view.PoolColumns, view.Map(reply.Pools, view.NewPool))
	})
}

func (a *app) removePoolCommand() *cobra.Command {
	return a.withClient(&cobra.Command{
		Use:     "rm NAME",
		Short:   "Remove a pool that nothing claims.",
		Example: "  troupe pools rm licences",
		Args:    names(1, 1),
	}, func(ctx context.Context, client *api.Client, args []string) error {
		_, err := client.RemovePool(ctx, &messages.RemovePoolRequest{Name: args[0]})
		return a.confirm(err, "pool %s removed", args[0])
	})
}

func (a *app) volumeCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "volume",
		Short:   "List the volumes, and give up those that are lost.",
		Example: "  troupe volume ls\n  troupe volume forget data",
	}, a.listVolumesCommand(), a.forgetVolumeCommand())
}

func (a *app) listVolumesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "ls [NAME]",
		Short:      "List the volumes, with the node that has the data of each.",
		Example:    "  troupe volume ls -A",
		SuggestFor: []string{"list"},
	}
	a.listingFlags(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request := &messages.ListVolumesRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces}
		reply, err := client.ListVolumes(ctx, request)
		if err != nil {
			return err
		}
		volumes := slices.DeleteFunc(reply.Volumes, func(info *messages.VolumeInfo) bool {
			return len(args) > 0 && info.Volume.GetName() != args[0]
		})
		return printList(a, view.VolumeColumns, view.Map(volumes, view.NewVolume))
	})
}

func (a *app) forgetVolumeCommand() *cobra.Command {
	var request messages.ForgetVolumeRequest
	command := &cobra.Command{
		Use:   "forget NAME",
		Short: "Let a slot start on any node, with an empty volume.",
		Long: `Let a slot start on any node, with an empty volume. This is for when the node that has its data
will not be back. No data is deleted: it stays on that node, under the name that is printed.`,
		Example:    "  troupe volume forget data --slot 1",
		SuggestFor: []string{"rm", "delete"},
		Args: cobra.MatchAll(arguments("the name of a volume", 1, 1), names(1, 1),
			func(*cobra.Command, []string) error {
				if request.All && request.Owner != "" {
					return errors.New("give either --slot or --all")
				}
				return nil
			}),
	}
	a.namespaceFlag(command)
	command.Flags().Var(textFlag(&request.Owner, "SLOT"), "slot",
		"whose volume, as volume ls shows it; needed if several slots have one")
	command.Flags().BoolVar(&request.All, "all", false, "forget that of every slot")
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request.Namespace, request.Name = a.namespace, args[0]
		reply, err := client.ForgetVolume(ctx, &request)
		for _, change := range reply.GetChanges() {
			a.Out.Linef("volume %s forgotten; its data stays on its node as %s",
				view.Name(a.namespace, request.Name), change.Name)
		}
		return err
	})
}

func (a *app) queuesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "queues",
		Short:   "Show the work that waits in the scheduler, and what it has done.",
		Example: "  troupe queues",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		reply, err := client.GetQueues(ctx, &messages.GetQueuesRequest{})
		if err != nil {
			return err
		}
		return a.printResult(view.NewQueues(reply.Queues))
	})
}

func (a *app) treeCommand() *cobra.Command {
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
	command.Flags().Var(nameFlag(&node), "node", "show the tree of this node's agent")
	command.Flags().Var(nameFlag(&server), "server", "show the tree of this server (default: the leader)")
	// These fail only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("node", a.completeFrom(nodeNames))
	_ = command.RegisterFlagCompletionFunc("server", a.completeFrom(serverNames))
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) (err error) {
		if server != "" {
			client, err = a.dialServer(ctx, client, server)
			if err != nil {
				return err
			}
			defer client.Close()
		}
		reply, err := client.GetTree(ctx, &messages.GetTreeRequest{Node: node, Local: server != ""})
		if err != nil {
			return err
		}
		return a.printResult(view.NewTree(reply))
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
	config, _, err := clientconfig.Find(a.configFile)
	if err != nil {
		return nil, err
	}
	config.Servers = []string{list.Servers[at].Address}
	return newClient(config, retryTime)
}

func (a *app) uiCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "ui",
		Short: "Open the dashboard in a browser.",
		Long: `Open the dashboard in a browser. It is served on a port of 127.0.0.1 until Ctrl-C, and can do what your
token can. It also prints a link, which signs one browser in. BROWSER names the program to open it with.`,
		Example: `  troupe ui
  troupe ui --config prod.yaml
  ssh -t -L 8484:127.0.0.1:8484 server troupe ui --port 8484 --no-open`,
		Args:       noArguments,
		SuggestFor: []string{"dashboard", "web", "gui"},
	}
	var port uint16
	command.Flags().Var(flagOf(&port, "PORT", parsePort), "port", "the port to serve on (default: any that is free)")
	noOpen := command.Flags().Bool("no-open", false, "only print the link")
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		ctx, _, release := catchSignals(ctx)
		defer release()
		return ui.Serve(ctx, client, a.Console, port, !*noOpen)
	})
}
