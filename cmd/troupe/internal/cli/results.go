package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/results"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/item"
	"github.com/troupe/troupe/messages"
)

func (a *app) resultsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "results JOB DIR",
		Short: "Fetch the output and files of a job's slots into a directory.",
		Long: `Fetch each finished slot of a job into DIR/JOB/SLOT: its stdout, stderr and task.json, and its
collected files under files/. What is there already is not fetched again.

The exit status is 0 only if every slot has succeeded, and all its results are there.`,
		Example:    "  troupe results render out\n  troupe results render out --item scene-7.blend",
		SuggestFor: []string{"fetch", "download", "cp"},
	}
	var only results.Selection
	flags := command.Flags()
	flags.Var(flagOf(&only.Slot, "N", optional(parseCount)), "slot", "fetch only this slot")
	flags.Var(textFlag(&only.Item, "ITEM"), "item", "fetch only the slot that has this item")
	command.Args = func(command *cobra.Command, args []string) error {
		if only.Slot != nil && only.Item != "" {
			return errors.New("--slot cannot go with --item")
		}
		if len(args) != 2 || args[1] == "" {
			return errors.New("results needs a job and a directory")
		}
		return names(1, 1)(command, args[:1])
	}
	a.namespaceFlag(command)
	a.timeoutFlag(command)
	a.dataDirFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		status, err := a.findService(ctx, client, args[0])
		if err != nil {
			return err
		}
		if !view.IsJob(status) {
			return exit.Usage.Errorf("%s is a service, and only jobs have results: see `troupe logs`", args[0])
		}
		only.Item = item.Escape(only.Item)
		return results.NewFetcher(client, a.Console, args[1], false).Fetch(ctx, status, only)
	})
}

// prepareFiles finds what a run sends, and sees that it could write its results. A directory that is sent does not
// bring the run's own results or state along.
func (a *app) prepareFiles(work *submission, resultsDir string, local bool, dataDir string) error {
	if resultsDir == "" {
		return work.listFiles(dataDir)
	}
	// The cluster of such a run ends with it, so what it does not fetch is lost.
	lastChance := local && dataDir == ""
	jobDirs, err := results.Prepare(resultsDir, work.request, lastChance)
	if err != nil {
		return exit.Usage.Errorf("--results: %w", err)
	}
	return work.listFiles(append(jobDirs, dataDir)...)
}

// followAndFetch follows a run, and meanwhile fetches its results if there is a directory for them.
func followAndFetch(
	ctx, forced context.Context, client *api.Client, run *follow.Run, changes []*messages.Change, resultsDir string,
) error {
	if resultsDir == "" {
		return run.Follow(ctx, changes)
	}
	fetcher := results.NewFetcher(client, run.Console, resultsDir, run.Quiet)
	fetcher.LastChance = run.Local != nil && run.Local.DataDir == ""
	fetch := func(ctx context.Context, jobs []*messages.ServiceStatus, ended <-chan struct{}) error {
		if fetcher.LastChance {
			// Only a second Ctrl-C gives up the results of the slots that have finished.
			ctx = forced
		}
		return fetcher.Follow(ctx, jobs, ended)
	}
	run.Beside = append(run.Beside, fetch)
	if err := run.Follow(ctx, changes); err != nil {
		return err
	}
	return fetcher.Unfinished()
}
