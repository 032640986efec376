package cli

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/messages"
)

type logsFlags struct {
	follow, noPrefix bool
	slot, tail       *uint32
}

func (a *app) logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print the output of a service's or job's tasks.",
		Long: `Print the output of a service's or job's tasks, merged over the tasks and both of their streams.
Lines begin with their slot, unless there is only one.`,
		Example: "  troupe logs web -f\n  troupe logs render --slot 17 --tail 50",
		Args:    names(1, 1),
	}
	var options logsFlags
	flags := command.Flags()
	flags.BoolVarP(&options.follow, "follow", "f", false, "keep printing; for a job, until it ends")
	flags.Var(flagOf(&options.slot, "N", optional(parseCount)), "slot", "print only this slot")
	flags.Var(flagOf(&options.tail, "N", optional(parseCount)), "tail", "begin with the last N lines of each task")
	flags.BoolVar(&options.noPrefix, "no-prefix", false, "leave out the slot before each line")
	a.namespaceFlag(command)
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		status, err := a.findService(ctx, client, args[0])
		if err != nil {
			return err
		}
		return a.printLogs(ctx, client, status, options)
	})
}

func (a *app) printLogs(ctx context.Context, client *api.Client, s *messages.ServiceStatus, flags logsFlags) error {
	request := &messages.LogsRequest{Namespace: s.Namespace, Name: s.Name, Tail: flags.tail, UntilEnded: view.IsJob(s)}
	if flags.slot != nil {
		request.Slots = []uint64{uint64(*flags.slot)}
	}
	reader := query.NewLogReader(client, request)
	if a.json {
		list := console.NewJSONList[view.LogLine](a.Out, flags.follow)
		add := func(lines []*messages.LogLine) error { return list.Add(view.Map(lines, view.NewLogLine)) }
		if err := reader.Read(ctx, flags.follow, add); err != nil {
			return err
		}
		return list.Close()
	}
	printer := &view.LogPrinter{Stdout: a.Out, Stderr: a.Out, Notices: a.Err}
	if !flags.noPrefix && flags.slot == nil && !view.OneSlot(s) {
		printer.Service = s.Name
	}
	err := reader.Read(ctx, flags.follow, printer.Print)
	return cmp.Or(err, printer.Flush())
}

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
