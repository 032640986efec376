package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) endpoints() *cobra.Command {
	command := &cobra.Command{
		Use:        "endpoints [NAME]",
		Short:      "List the ports of healthy tasks, and the published ports that lead to them.",
		Example:    "  troupe endpoints\n  troupe endpoints web -f -o json",
		SuggestFor: []string{"ports"},
	}
	follow := command.Flags().BoolP("follow", "f", false, "print each endpoint as it is added or removed")
	a.scopeFlags(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		var (
			known  []view.Endpoint
			warned []string
		)
		request := &messages.ListEndpointsRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces, Name: first(args)}
		return query.Endpoints(ctx, client, request, *follow, func(listing *messages.ListEndpointsResponse) error {
			problems, before := view.EndpointProblems(listing), known
			for _, problem := range problems {
				if !slices.Contains(warned, problem) {
					a.warn(problem)
				}
			}
			known, warned = view.NewEndpoints(listing), problems
			if !*follow {
				return list(a, view.EndpointColumns(a.allNamespaces), known)
			}
			changes := view.EndpointChanges(before, known)
			if a.json {
				return console.NewJSONList[view.Endpoint](a.Out, true).Add(changes)
			}
			for _, change := range changes {
				a.Out.Line(change.Line()...)
			}
			return a.Out.Failure()
		})
	})
}
