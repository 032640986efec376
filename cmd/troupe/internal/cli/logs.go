package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

type logsFlags struct {
	follow bool
	format formatFlags
	// At most one of these three is set.
	slot, task *uint64
	item       string
	tail       *uint32
	since      *timestamppb.Timestamp
}

func (a *app) logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print the output of a service's or job's tasks.",
		Long: `Print the output of a service's or job's tasks, merged over the tasks and both of their streams.
Lines begin with their slot, unless there is only one.

With --no-prefix, a job's output is exact: the last attempt of each slot in turn, with each stream on
the same stream of this command. With -f, --tail, --since or --task, it is still merged lines.

That order, and the order of -k, is by slot: the order in which items were first listed. It does not
follow later edits of the list, as that of run -k does.

The exit status is 1 if any of a job's output is gone.`,
		Example: `  troupe logs web -f --since 10m
  troupe logs render --item scene-7.blend --tail 50
  troupe logs compress --no-prefix --data-dir state >all.gz`,
	}
	var options logsFlags
	flags := command.Flags()
	flags.BoolVarP(&options.follow, "follow", "f", false, "keep printing; for a job, until it ends")
	flags.Var(flagOf(&options.slot, "N", optional(parseID)), "slot", "print only this slot")
	flags.Var(textFlag(&options.item, "ITEM"), "item", "print only the slot that has this item")
	flags.Var(flagOf(&options.task, "ID", optional(parseID)), "task", "print only this task")
	flags.Var(flagOf(&options.tail, "N", optional(parseCount)), "tail", "begin with the last N lines of each task")
	flags.Var(flagOf(&options.since, "TIME", parseSince), "since",
		"begin so long ago, as 10m, or at a time, as 2006-01-02T15:04")
	options.format.addFlags(flags)
	flags.Lookup("keep-order").Usage = "as --no-prefix, in the order in which items were first listed"
	a.namespaceFlag(command)
	a.outputFlag(command)
	a.dataDirFlag(command)
	command.Args = cobra.MatchAll(names(1, 1), options.check)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		status, err := a.findService(ctx, client, args[0])
		if err != nil {
			return err
		}
		return a.printLogs(ctx, client, status, options)
	})
}

func (l *logsFlags) check(command *cobra.Command, _ []string) error {
	given := func(names ...string) []string {
		return slices.DeleteFunc(names, func(name string) bool { return !command.Flags().Changed(name) })
	}
	if chosen := given("slot", "item", "task"); len(chosen) > 1 {
		return fmt.Errorf("--%s cannot go with --%s", chosen[0], chosen[1])
	}
	whole, lines := given("keep-order", "tag"), given("task", "tail", "since", "output")
	if len(whole) > 0 && len(lines) > 0 {
		return fmt.Errorf("--%s cannot go with --%s, since it prints the whole output of slots", whole[0], lines[0])
	}
	return l.format.check()
}

// parseSince reads how long ago, or a time. One that names no zone is local.
func parseSince(text string) (*timestamppb.Timestamp, error) {
	layouts := []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateTime, time.DateOnly}
	for _, layout := range layouts {
		if at, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return timestamppb.New(at), nil
		}
	}
	ago, err := units.ParseDuration(text)
	if err != nil {
		return nil, errors.New("it is a duration such as 10m, or a time such as 2006-01-02T15:04")
	}
	return timestamppb.New(time.Now().Add(-ago)), nil
}

func (a *app) printLogs(ctx context.Context, client *api.Client, s *messages.ServiceStatus, flags logsFlags) error {
	request := &messages.LogsRequest{
		Namespace: s.Namespace, Name: s.Name, Tail: flags.tail, Since: flags.since, UntilEnded: view.IsJob(s),
	}
	switch {
	case flags.slot != nil:
		request.Slots = []uint64{*flags.slot}
	case flags.task != nil:
		request.Tasks = []uint64{*flags.task}
	case flags.item != "":
		slot, err := query.SlotOfItem(ctx, client, s, item.Escape(flags.item))
		if err != nil {
			return err
		}
		request.Slots = []uint64{slot}
	}

	format := flags.format.Format
	mustBeExact := format.KeepOrder || format.Tag
	selectsLines := flags.follow || flags.task != nil || flags.tail != nil || flags.since != nil
	mayBeExact := format.NoPrefix && !format.LineBuffer && !selectsLines && !a.json
	exact := follow.RunsOnce(s) && (mustBeExact || mayBeExact)
	var actors map[uint64]bool
	if exact {
		var err error
		actors, err = query.ActorJobs(ctx, client, s.Id)
		if err != nil {
			return err
		}
	}
	switch {
	case actors[s.Id] && mustBeExact:
		return exit.Usage.Errorf("--keep-order and --tag need exact output, which the actors of %s do not have", s.Name)
	case exact && !actors[s.Id]:
		err := a.printExactly(ctx, client, s, request.Slots, flags)
		if !errors.Is(err, follow.ErrTooOld) || mustBeExact {
			return err
		}
		a.Err.Warn(err.Error() + ", so these are merged lines")
	case mustBeExact:
		return exit.Usage.Errorf("--keep-order and --tag are for a job without a schedule, which %s is not", s.Name)
	}
	return a.printMerged(ctx, client, s, request, flags)
}

// printExactly prints the bytes of a job's slots, one slot at a time.
func (a *app) printExactly(
	ctx context.Context, client *api.Client, job *messages.ServiceStatus, slots []uint64, flags logsFlags,
) error {
	if len(slots) > 0 {
		if err := query.CheckSlots(ctx, client, job, slots); err != nil {
			return err
		}
	}
	logs := a.jobLogs(client, flags)
	logs.Slots = slots
	return logs.Print(ctx, job)
}

func (a *app) jobLogs(client *api.Client, flags logsFlags) follow.JobLogs {
	logs := follow.JobLogs{Client: client, Console: a.Console, Format: flags.format.Format, Follow: flags.follow}
	if a.dataDir != "" {
		logs.Local = &follow.Local{DataDir: a.dataDir}
	}
	return logs
}

// printMerged prints lines in the order of their times.
func (a *app) printMerged(
	ctx context.Context, client *api.Client, s *messages.ServiceStatus, request *messages.LogsRequest, flags logsFlags,
) error {
	printer := &view.LogPrinter{Stdout: a.Out, Stderr: a.Out, Notices: a.Err}
	oneSlot := len(request.Slots)+len(request.Tasks) > 0 || view.OneSlot(s)
	if !oneSlot && !flags.format.NoPrefix && !flags.format.LineBuffer {
		printer.Service = s.Name
	}
	show := printer.Print
	var list *console.JSONList[view.LogLine]
	if a.json {
		list = console.NewJSONList[view.LogLine](a.Out, flags.follow)
		show = func(lines []*messages.LogLine) error { return list.Add(view.Map(lines, view.NewLogLine)) }
	}

	var unread query.Unread
	var err error
	if follow.RunsOnce(s) {
		if unread, err = query.ListUnread(ctx, client, s.Id, request); err != nil {
			return err
		}
	}
	var found, lost bool
	err = query.NewLogReader(client, request).Read(ctx, flags.follow, func(lines []*messages.LogLine) error {
		found = found || len(lines) > 0
		lost = lost || slices.ContainsFunc(lines, (*messages.LogLine).GetLost)
		unread.Count(lines)
		return show(lines)
	})
	if list != nil && err == nil {
		err = list.Close()
	}
	switch err = cmp.Or(err, printer.Flush()); {
	case err != nil:
		return err
	case lost:
		return exit.Failed.Errorf("some of the output of %s is missing, as the notices among its lines say", s.Name)
	case len(unread) > 0:
		return a.jobLogs(client, flags).Missing(s, unread.Slots())
	case !found && flags.task != nil && flags.tail == nil && flags.since == nil:
		return checkTask(ctx, client, s, *flags.task)
	}
	return nil
}

// checkTask tells a task that has written nothing from one that the service is not known to have had.
func checkTask(ctx context.Context, client *api.Client, s *messages.ServiceStatus, id uint64) error {
	tasks, err := query.Tasks(ctx, client, &messages.ListTasksRequest{Namespace: s.Namespace, Name: s.Name})
	if err != nil || slices.ContainsFunc(tasks, func(task *messages.TaskInfo) bool { return task.Id == id }) {
		return err
	}
	return exit.Failed.Errorf("%s has neither output nor a record of task %d: `troupe tasks %s` lists its tasks",
		s.Name, id, view.NameArgs(s.Namespace, s.Name))
}
