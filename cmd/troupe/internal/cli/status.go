package cli

import (
	"context"
	"reflect"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show how services and jobs stand.",
		Long: `Show how services and jobs stand. With --watch, a terminal is kept up to date, and a pipe gets a line
for each change. It goes on until Ctrl-C, or until NAME is removed.`,
		Example:    "  troupe status\n  troupe status web -o json\n  troupe status -A --watch",
		SuggestFor: []string{"ps", "ls", "list", "get", "watch"},
	}
	watch := command.Flags().BoolP("watch", "w", false, "keep showing them as they change")
	a.listingFlags(command)
	a.dataDirFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		if len(args) == 0 {
			return a.listServices(ctx, client, *watch)
		}
		status, err := a.findService(ctx, client, args[0])
		if err != nil {
			return err
		}
		if *watch {
			return a.watchService(ctx, client, status)
		}
		return a.printResult(view.NewService(status))
	})
}

func (a *app) listServices(ctx context.Context, client *api.Client, watch bool) error {
	request := &messages.ListServicesRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces}
	statuses, _, err := query.Services(ctx, client, request)
	if err != nil {
		return err
	}
	if !watch {
		rows := view.Map(statuses, view.NewService)
		return printList(a, view.ServiceColumns(rows), rows)
	}
	show := a.newWatchPrinter(func(out *console.Stream, rows []view.Service) {
		view.Table(out, view.Scoped(view.ServiceColumns(rows), a.allNamespaces), rows)
	})
	if broken := show(statuses); broken {
		return nil
	}
	return query.WatchListing(ctx, client, request, show)
}

func (a *app) watchService(ctx context.Context, client *api.Client, status *messages.ServiceStatus) error {
	show := a.newWatchPrinter(func(out *console.Stream, rows []view.Service) {
		if len(rows) == 0 {
			out.Linef("%s removed", view.Name(status.Namespace, status.Name))
		} else {
			rows[0].Describe(out)
		}
	})
	if broken := show([]*messages.ServiceStatus{status}); broken {
		return nil
	}
	request := &messages.ListServicesRequest{Ids: []uint64{status.Id}}
	return query.WatchListing(ctx, client, request, func(statuses []*messages.ServiceStatus) bool {
		broken := show(statuses)
		return broken || len(statuses) == 0
	})
}

// newWatchPrinter returns a function that prints the result of each poll, and reports whether standard output
// is broken. A terminal gets what draw prints, and anything else gets the changes.
func (a *app) newWatchPrinter(draw func(*console.Stream, []view.Service)) query.Until {
	screen := console.NewScreen(a.Out)
	same := view.Service.SameSummary
	if a.json {
		same = func(was, now view.Service) bool { return reflect.DeepEqual(was, now) }
	}
	var before []view.Service
	return func(statuses []*messages.ServiceStatus) bool {
		now := view.Map(statuses, view.NewService)
		if screen != nil && !a.json {
			screen.Show(func(out *console.Stream) { draw(out, now) })
		} else {
			_ = printLines(a, view.ServiceChanges(before, now, same)) // The stream keeps the error.
		}
		before = now
		return a.Out.Failure() != nil
	}
}

func (a *app) tasksCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "tasks [NAME]",
		Short:   "List tasks, both live ones and those in the history.",
		Example: "  troupe tasks web\n  troupe tasks render --failed -o json",
	}
	failed := command.Flags().Bool("failed", false, "list only the last task of each slot that has failed for good")
	a.listingFlags(command)
	a.dataDirFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		tasks, err := query.Tasks(ctx, client, &messages.ListTasksRequest{
			Namespace: a.namespace, AllNamespaces: a.allNamespaces, Name: first(args), FailedSlots: *failed,
		})
		if err != nil {
			return err
		}
		rows := view.Map(tasks, view.NewTask)
		return printList(a, view.TaskColumns(rows, a.Out.Terminal()), rows)
	})
}

func (a *app) whyCommand() *cobra.Command {
	const maxFailedSlots = 20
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
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		reply, err := client.Why(ctx, &messages.WhyRequest{Namespace: a.namespace, Name: args[0]})
		if err != nil {
			return err
		}
		failed, err := query.FailedSlots(ctx, client, reply.Status, maxFailedSlots)
		if err != nil {
			return err
		}
		return a.printResult(view.NewWhy(reply, failed))
	})
}

func (a *app) revisionsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "revisions NAME",
		Short:      "List the revisions that a service or a job has kept, and what each changed.",
		Example:    "  troupe revisions web",
		Args:       names(1, 1),
		SuggestFor: []string{"history"},
	}
	a.namespaceFlag(command)
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request := &messages.ListServicesRequest{Namespace: a.namespace, Names: args, WithRevisions: true}
		reply, err := client.ListServices(ctx, request)
		if err != nil {
			return err
		}
		return printList(a, view.RevisionColumns, view.NewRevisions(reply.Services[0]))
	})
}

func (a *app) endpointsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "endpoints [NAME]",
		Short:      "List the ports of healthy tasks, and the published ports that lead to them.",
		Example:    "  troupe endpoints\n  troupe endpoints web -f -o json",
		SuggestFor: []string{"ports"},
	}
	follow := command.Flags().BoolP("follow", "f", false, "print each endpoint as it is added or removed")
	a.listingFlags(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		var known []view.Endpoint
		var warned []string
		request := &messages.ListEndpointsRequest{
			Namespace: a.namespace, AllNamespaces: a.allNamespaces, Name: first(args),
		}
		return query.Endpoints(ctx, client, request, *follow, func(listing *messages.ListEndpointsResponse) error {
			problems := view.EndpointProblems(listing)
			for _, problem := range problems {
				if !slices.Contains(warned, problem) {
					a.Err.Warn(problem)
				}
			}
			warned = problems
			before := known
			known = view.NewEndpoints(listing)
			if *follow {
				return printLines(a, view.EndpointChanges(before, known))
			}
			return printList(a, view.EndpointColumns, known)
		})
	})
}
