package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply FILE...",
		Short: "Store the services, jobs and pools of job files.",
		Long: `Store the services, jobs and pools of job files, all or none. What is unchanged is left alone.
A FILE of - is standard input.`,
		Example:    "  troupe apply shop.yaml --var tag=1.4 --wait --timeout 5m",
		SuggestFor: []string{"deploy", "submit", "up"},
	}
	wait := command.Flags().Bool("wait", false, "wait until the jobs have ended and the services are healthy")
	return a.withJobFiles(command, func(ctx context.Context, client *api.Client, work submission) error {
		reply, err := work.apply(ctx, client)
		view.Changes(a.Out, reply.GetChanges())
		if err != nil || !*wait {
			return err
		}
		return follow.Applied(ctx, client, a.Console, withoutStopped(work.request, reply.Changes))
	})
}

// withoutStopped leaves out what the files declare to be stopped, since there is nothing to wait for.
func withoutStopped(request *messages.ApplyRequest, changes []*messages.Change) []*messages.Change {
	stopped := map[string]bool{}
	for _, service := range request.Services {
		stopped[view.Name(service.Spec.Namespace, service.Spec.Name)] = service.Spec.Stopped
	}
	return slices.DeleteFunc(changes, func(change *messages.Change) bool {
		return stopped[view.Name(change.Namespace, change.Name)]
	})
}

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "plan FILE...",
		Short: "Show what applying job files would change, and where their tasks would go.",
		Long: `Show what applying job files would do, and store nothing: each key that would change, the tasks that
would be stopped, where new ones would go, what would wait, and what would move or be preempted.

The exit status is 0 if the files could be applied, even if tasks would wait. Otherwise it is
what apply's would be.`,
		Example:    "  troupe plan shop.yaml --var tag=1.4\n  troupe plan shop.yaml -o json",
		SuggestFor: []string{"diff", "preview", "dry-run"},
	}
	a.outputFlag(command)
	return a.withJobFiles(command, func(ctx context.Context, client *api.Client, work submission) error {
		reply, err := client.Preview(ctx, &messages.PreviewRequest{Apply: work.request})
		if err != nil {
			return err
		}
		return a.printResult(view.NewPlan(reply))
	})
}

func (a *app) waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait NAME...",
		Short: "Wait until jobs have ended and services are healthy.",
		Long: `Wait until jobs have ended and services are healthy, or until what is loaded has been placed. The
exit status is 1 if any has failed, is stopped, or comes after one that has or is.`,
		Example: "  troupe wait migrate web --timeout 5m",
		Args:    names(1, many),
	}
	a.timeoutFlag(command)
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request := &messages.ListServicesRequest{Namespace: a.namespace, Names: distinct(args)}
		services, _, err := query.Services(ctx, client, request)
		if err != nil {
			return err
		}
		return follow.Ready(ctx, client, a.Console, services)
	})
}
