package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

// whySlots bounds the failed slots that `why` lists.
const whySlots = 20

// list prints a listing in the format that was asked for.
func list[T any](a *app, columns []view.Column[T], elements []T) error {
	if a.json {
		return console.JSON(a.Out, elements)
	}
	view.Table(a.Out, columns, elements)
	return nil
}

func (a *app) service(ctx context.Context, client query.Client, name string) (*messages.ServiceStatus, error) {
	services, _, err := query.Services(ctx, client, &messages.ListServicesRequest{Namespace: a.namespace, Names: []string{name}})
	if err != nil {
		return nil, err
	}
	if len(services) == 0 {
		return nil, exit.Failed.Errorf("there is no service or job %s", view.Name(a.namespace, name))
	}
	return services[0], nil
}

func (a *app) tasks() *cobra.Command {
	command := &cobra.Command{
		Use:     "tasks [NAME]",
		Short:   "List tasks, both live ones and those in the history.",
		Example: "  troupe tasks web\n  troupe tasks render --failed -o json",
	}
	failed := command.Flags().Bool("failed", false, "list only the last task of each slot that has failed for good")
	a.scopeFlags(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		tasks, err := query.Tasks(ctx, client, &messages.ListTasksRequest{
			Namespace: a.namespace, AllNamespaces: a.allNamespaces, Name: first(args), FailedSlots: *failed,
		})
		if err != nil {
			return err
		}
		rows := view.Map(tasks, view.NewTask)
		return list(a, view.TaskColumns(rows, a.allNamespaces, a.Out.Terminal()), rows)
	})
}

func (a *app) why() *cobra.Command {
	command := &cobra.Command{
		Use:   "why NAME",
		Short: "Explain why a service or job is waiting, or has failed.",
		Long: `Explain why a service or job is waiting, or has failed: each reason to wait, the first failed slots,
the answer of each voter, whether each node would take its next task, and what would help.

Beyond 20 nodes, those with the same verdict share a row. -o json has every node.`,
		Example:    "  troupe why render\n  troupe why render -o json",
		SuggestFor: []string{"explain"},
		Args:       names(1, 1),
	}
	a.namespaceFlag(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		reply, err := client.Why(ctx, &messages.WhyRequest{Namespace: a.namespace, Name: args[0]})
		if err != nil {
			return err
		}
		failed, err := query.FailedSlots(ctx, client, reply.Status, whySlots)
		if err != nil {
			return err
		}
		why := view.NewWhy(reply, failed)
		if a.json {
			return console.JSON(a.Out, why)
		}
		why.Describe(a.Out)
		return nil
	})
}

func (a *app) nodes() *cobra.Command {
	command := &cobra.Command{
		Use:     "nodes",
		Short:   "List the nodes, with what is in use on each.",
		Example: "  troupe nodes -o json",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, _ []string) error {
		nodes, err := query.Nodes(ctx, client, &messages.ListNodesRequest{})
		if err != nil {
			return err
		}
		rows := view.Map(nodes, view.NewNode)
		return list(a, view.NodeColumns(rows), rows)
	})
}

func (a *app) pools() *cobra.Command {
	command := &cobra.Command{
		Use:     "pools",
		Short:   "List the pools, with how much of each is held.",
		Example: "  troupe pools\n  troupe pools rm licences",
		Args:    knownCommand,
	}
	command.AddCommand(a.removePool())
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, _ []string) error {
		reply, err := client.ListPools(ctx, &messages.ListPoolsRequest{})
		if err != nil {
			return err
		}
		return list(a, view.PoolColumns, view.Map(reply.Pools, view.NewPool))
	})
}

func (a *app) queues() *cobra.Command {
	command := &cobra.Command{
		Use:     "queues",
		Short:   "Show the work that waits in the scheduler, and what it has done.",
		Example: "  troupe queues",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, _ []string) error {
		reply, err := client.GetQueues(ctx, &messages.GetQueuesRequest{})
		if err != nil {
			return err
		}
		if a.json {
			return console.JSON(a.Out, view.NewQueues(reply.Queues))
		}
		view.NewQueues(reply.Queues).Describe(a.Out)
		return nil
	})
}
