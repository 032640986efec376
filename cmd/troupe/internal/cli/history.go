package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/tasklog"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

type logsFlags struct {
	follow, bare bool
	slot, tail   *uint32
}

func (a *app) logs() *cobra.Command {
	command := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print the output of a service's or job's tasks.",
		Long: `Print the output of a service's or job's tasks, merged over the tasks and both of their streams.
Lines begin with their slot, unless there is only one.`,
		Example: "  troupe logs web -f\n  troupe logs render --slot 17 --tail 50",
		Args:    names(1, 1),
	}
	var flags logsFlags
	command.Flags().BoolVarP(&flags.follow, "follow", "f", false, "keep printing; for a job, until it ends")
	command.Flags().Var(flagOf(&flags.slot, "N", parseOptionalCount), "slot", "print only this slot")
	command.Flags().Var(flagOf(&flags.tail, "N", parseOptionalCount), "tail", "begin with the last N lines of each task")
	command.Flags().BoolVar(&flags.bare, "no-prefix", false, "leave out the slot before each line")
	a.namespaceFlag(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		status, err := a.service(ctx, client, args[0])
		if err != nil {
			return err
		}
		return a.printLogs(ctx, client, status, flags)
	})
}

func (a *app) printLogs(ctx context.Context, client query.Client, status *messages.ServiceStatus, flags logsFlags) error {
	request := &messages.LogsRequest{Namespace: status.Namespace, Name: status.Name, Tail: flags.tail, UntilEnded: view.IsJob(status)}
	if flags.slot != nil {
		request.Slots = []uint64{uint64(*flags.slot)}
	}
	reader := query.NewLogReader(client, request)
	read := reader.Read
	if flags.follow {
		read = reader.Follow
	}

	if a.json {
		lines := console.NewJSONList[view.Line](a.Out, flags.follow)
		if err := read(ctx, func(batch []*messages.LogLine) error { return lines.Add(view.Map(batch, view.NewLine)) }); err != nil {
			return err
		}
		return lines.Close()
	}
	printer := &tasklog.Printer{Stdout: a.Out, Stderr: a.Out, Notices: a.Err}
	if !flags.bare && flags.slot == nil && !view.OneSlot(status) {
		printer.Service = status.Name
	}
	err := read(ctx, printer.Print)
	return cmp.Or(err, printer.Flush())
}

func (a *app) events() *cobra.Command {
	command := &cobra.Command{
		Use:     "events [NAME]",
		Short:   "Print what has happened in the cluster, oldest first.",
		Example: "  troupe events\n  troupe events web -f",
	}
	follow := command.Flags().BoolP("follow", "f", false, "keep printing events as they happen")
	a.scopeFlags(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		var all []*messages.Event
		visit := func(batch []*messages.Event) error {
			all = append(all, batch...)
			return nil
		}
		if *follow {
			visit = a.printEvents
		}
		request := &messages.ListEventsRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces, Name: first(args)}
		if err := query.Events(ctx, client, request, *follow, visit); err != nil {
			return err
		}
		return list(a, view.EventColumns, view.Map(all, view.NewEvent))
	})
}

func (a *app) printEvents(batch []*messages.Event) error {
	events := view.Map(batch, view.NewEvent)
	if a.json {
		return console.NewJSONList[view.Event](a.Out, true).Add(events)
	}
	for _, event := range events {
		a.Out.Line(event.Line()...)
	}
	return a.Out.Failure()
}
