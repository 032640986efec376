package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

func (a *app) status() *cobra.Command {
	command := &cobra.Command{
		Use:   "status [NAME]",
		Short: "Show how services and jobs stand.",
		Long: `Show how services and jobs stand. With --watch, a terminal is kept up to date, and a pipe gets a line
for each change. It goes on until Ctrl-C, or until NAME is removed.`,
		Example:    "  troupe status\n  troupe status web -o json\n  troupe status -A --watch",
		SuggestFor: []string{"ps", "ls", "list", "get", "watch"},
	}
	watch := command.Flags().BoolP("watch", "w", false, "keep showing them as they change")
	a.scopeFlags(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		if len(args) == 0 {
			return a.listServices(ctx, client, *watch)
		}
		status, err := a.service(ctx, client, args[0])
		switch {
		case err != nil:
			return err
		case *watch:
			return a.watchService(ctx, client, status)
		case a.json:
			return console.JSON(a.Out, view.NewService(status))
		}
		view.NewService(status).Describe(a.Out)
		return nil
	})
}

func (a *app) listServices(ctx context.Context, client query.Client, watch bool) error {
	request := &messages.ListServicesRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces}
	statuses, _, err := query.Services(ctx, client, request)
	if err != nil {
		return err
	}
	if rows := view.Map(statuses, view.NewService); !watch {
		return list(a, view.ServiceColumns(rows, a.allNamespaces), rows)
	}
	show := a.watcher(func(out *console.Stream, rows []view.Service) {
		view.Table(out, view.ServiceColumns(rows, a.allNamespaces), rows)
	})
	if !show(statuses) {
		return nil
	}
	return query.WatchListing(ctx, client, request, func(statuses []*messages.ServiceStatus) bool { return !show(statuses) })
}

func (a *app) watchService(ctx context.Context, client query.Client, status *messages.ServiceStatus) error {
	show := a.watcher(func(out *console.Stream, rows []view.Service) {
		if len(rows) == 0 {
			out.Linef("%s removed", view.Name(status.Namespace, status.Name))
		} else {
			rows[0].Describe(out)
		}
	})
	if !show([]*messages.ServiceStatus{status}) {
		return nil
	}
	return query.WatchListing(ctx, client, &messages.ListServicesRequest{Ids: []uint64{status.Id}}, func(statuses []*messages.ServiceStatus) bool {
		return !show(statuses) || len(statuses) == 0
	})
}

// watcher returns what shows each look at services, and reports whether the output still works. A
// terminal gets what draw prints, and anything else gets the changes.
func (a *app) watcher(draw func(*console.Stream, []view.Service)) func([]*messages.ServiceStatus) bool {
	screen := console.NewScreen(a.Out)
	var before []view.Service
	return func(statuses []*messages.ServiceStatus) bool {
		now := view.Map(statuses, view.NewService)
		switch {
		case a.json:
			// A failure to write is the stream's too.
			_ = console.NewJSONList[view.ServiceChange](a.Out, true).Add(view.ServiceChanges(before, now, view.Service.Equal))
		case screen != nil:
			screen.Show(func(out *console.Stream) { draw(out, now) })
		default:
			for _, change := range view.ServiceChanges(before, now, view.Service.ReadsLike) {
				a.Out.Line(change.Line()...)
			}
		}
		before = now
		return a.Out.Failure() == nil
	}
}
