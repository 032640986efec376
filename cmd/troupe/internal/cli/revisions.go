package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

func (a *app) rollback() *cobra.Command {
	command := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Take a service or a job back to an earlier revision.",
		Long: `Take a service or a job back to an earlier revision, and wait for a service to be healthy again. It keeps
its count, its items and its state. Without --to, that is the last revision that differs and did not fail as an update.`,
		Example:    "  troupe rollback web\n  troupe revisions web && troupe rollback web --to 3",
		Args:       names(1, 1),
		SuggestFor: []string{"undo", "revert"},
	}
	var to uint32
	command.Flags().Var(flagOf(&to, "N", parseRevision), "to", "the revision to go back to")
	noWait := command.Flags().Bool("no-wait", false, "return without waiting for the tasks to be replaced")
	a.timeoutFlag(command)
	a.namespaceFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		action := &messages.Action{Namespace: a.namespace, Name: args[0], Verb: messages.Verb_VERB_ROLLBACK, Revision: to}
		changes, err := a.send(ctx, client, []*messages.Action{action})
		if err != nil || *noWait || changes[0].Kind == "job" {
			return err
		}
		return follow.Applied(ctx, client, a.Console, changes)
	})
}

func parseRevision(text string) (uint32, error) {
	number, err := parseCount(text)
	if err == nil && number == 0 {
		err = errors.New("revisions begin at 1, and troupe revisions lists them")
	}
	return number, err
}

func (a *app) revisions() *cobra.Command {
	command := &cobra.Command{
		Use:        "revisions NAME",
		Short:      "List the revisions that a service or a job has kept, and what each changed.",
		Example:    "  troupe revisions web",
		Args:       names(1, 1),
		SuggestFor: []string{"history"},
	}
	a.namespaceFlag(command)
	a.outputFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		services, _, err := query.Services(ctx, client, &messages.ListServicesRequest{Namespace: a.namespace, Names: args, WithRevisions: true})
		if err != nil {
			return err
		}
		var before *messages.ServiceSpec
		rows := view.Map(services[0].Revisions, func(revision *messages.Revision) view.Revision {
			var changed []jobfile.Difference
			if before != nil {
				changed = jobfile.DiffSpecs(before, revision.Spec)
			}
			before = revision.Spec
			return view.NewRevision(revision, services[0].Revision, view.Map(changed, func(d jobfile.Difference) string { return d.Key }))
		})
		return list(a, view.RevisionColumns(), rows)
	})
}
