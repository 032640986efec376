package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) eventsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "events [NAME]",
		Short:   "Print what has happened in the cluster, oldest first.",
		Example: "  troupe events\n  troupe events web -f",
	}
	follow := command.Flags().BoolP("follow", "f", false, "keep printing events as they happen")
	a.listingFlags(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		var all []*messages.Event
		request := &messages.ListEventsRequest{
			Namespace: a.namespace, AllNamespaces: a.allNamespaces, Name: first(args),
		}
		err := query.Events(ctx, client, request, *follow, func(events []*messages.Event) error {
			if *follow {
				return printLines(a, view.Map(events, view.NewEvent))
			}
			all = append(all, events...)
			return nil
		})
		if err != nil {
			return err
		}
		return printList(a, view.EventColumns, view.Map(all, view.NewEvent))
	})
}
