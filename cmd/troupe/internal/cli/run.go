package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/gcpacing"
	"github.com/troupe/troupe/messages"
)

type runFlags struct {
	// daemon describes the cluster of a local run.
	daemon daemonFlags
	// job describes the job that runs a command.
	job                       commandJob
	format                    formatFlags
	input                     runInput
	local, quiet, rerunFailed bool
}

func (a *app) runCommand() *cobra.Command {
	run := &runFlags{}
	command := &cobra.Command{
		Use:   "run [flags] {FILE... | -- CMD...}",
		Short: "Run job files or a command, showing progress and output until the jobs end.",
		Long: `Run job files or a command, showing progress and output until the jobs end. The exit status is 0 if
all of them succeed. CMD runs without a shell; {} or ${TROUPE_ITEM} in it is the item.
A command that runs once gets this one's standard input if that is a pipe or a file, or with -t its terminal.

With --local the run brings its own cluster of one machine, and Ctrl-C stops the tasks. Without it,
Ctrl-C detaches and they carry on.`,
		Example: `  troupe run --local examples/pipeline.yaml
  troupe run --local --each files.txt --concurrency 8 -- gzip -k {}
  troupe run -t --gpus 1 -- bash
  troupe run --local --data-dir state --rerun-failed render.yaml`,
		Args: run.check,
		RunE: func(command *cobra.Command, args []string) error {
			work, err := a.readRunArguments(command, run, args)
			if err != nil {
				return err
			}
			if err := a.planInput(command, run, args, work); err != nil {
				return err
			}
			if err := a.prepareFiles(&work, run.job.files.results, run.local, run.daemon.DataDir); err != nil {
				return err
			}
			return a.run(command.Context(), run, work)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&run.local, "local", false, "run on a cluster of this machine that ends with the run")
	run.job.addFlags(flags)
	flags.BoolVarP(&run.quiet, "quiet", "q", false, "show neither progress nor output, only what failed")
	run.format.addFlags(flags)
	run.input.addFlags(flags)
	flags.BoolVar(&run.rerunFailed, "rerun-failed", false,
		"give slots that failed in an earlier run their attempts again")
	run.daemon.addNodeFlags(flags, "keep the state of a local run here, so that running it again resumes", hclog.Error)
	a.timeoutFlag(command)
	a.jobFileFlags(command)
	a.configFlag(command)
	return command
}

// check refuses flags that would have no effect.
func (r *runFlags) check(command *cobra.Command, args []string) error {
	dash := command.ArgsLenAtDash()
	switch {
	case len(args) == 0:
		return errors.New("run needs a job file, or a command after --")
	case dash > 0 && r.job.each != "":
		return errors.New("--each takes one file, which lists the items: for a pattern, pipe ls into --each -")
	case dash > 0:
		return errors.New("run takes either job files or a command after --, not both")
	}
	for _, rule := range []struct {
		applies bool
		flags   []string
		problem string
	}{
		{dash < 0, commandOnlyFlags, "is for a command, which goes after --"},
		{r.job.each == "", []string{"header", "delimiter", "null", "send-item"}, "describes the list of --each"},
		{!r.job.list.Header, []string{"delimiter"}, "needs --header"},
		{r.job.list.Zero, []string{"header"}, "cannot go with -0, since a table is made of lines"},
		{!r.local, []string{"cpu", "memory"}, "needs --local, and sizes its machine: each task's are --cpus and --mem"},
		{dash == 0, []string{"var", "format", "strict"}, "is for job files, and a command runs as it is"},
		{!r.local, slices.Concat([]string{"data-dir"}, nodeOnlyFlags, []string{"log-level"}), "needs --local"},
		{r.local, []string{"config"}, "names a cluster, and --local brings its own"},
		{r.local && r.daemon.DataDir == "", []string{"rerun-failed"}, "needs the --data-dir of the earlier run"},
		{r.job.each != "", []string{"completions"}, "cannot go with --each, which runs once for each item"},
	} {
		at := slices.IndexFunc(rule.flags, command.Flags().Changed)
		if rule.applies && at >= 0 {
			return fmt.Errorf("--%s %s", rule.flags[at], rule.problem)
		}
	}
	return r.format.check()
}

// readRunArguments returns the work that the arguments describe: a command after --, or job files.
func (a *app) readRunArguments(command *cobra.Command, flags *runFlags, args []string) (submission, error) {
	if command.ArgsLenAtDash() == 0 {
		request, err := a.commandJobRequest(flags.job, args, flags.daemon.DataDir != "")
		return submission{request: request}, err
	}
	if _, err := os.Stat(args[0]); err != nil {
		if _, err := exec.LookPath(args[0]); err == nil {
			const format = "there is no job file %s: to run it as a command, put -- before it"
			return submission{}, exit.Usage.Errorf(format, args[0])
		}
	}
	return a.readJobFiles(args)
}

// run applies the work and follows it, until it ends or a signal, the timeout or a closed pipe cuts it short.
func (a *app) run(ctx context.Context, flags *runFlags, work submission) error {
	graceful, forced, release := catchSignals(ctx)
	defer release()
	ctx, cancel := a.withTimeout(graceful)
	defer cancel()
	go func() {
		select {
		case <-a.Out.Broken():
		case <-a.Err.Broken():
		case <-ctx.Done():
		}
		cancel()
	}()

	run := &follow.Run{
		Console: a.Console, Output: follow.NewDestination(a.Console), Format: flags.format.Format,
		Positions: a.positionsOf(flags, work), Quiet: flags.quiet, Began: time.Now(),
	}
	if flags.local {
		return a.runLocally(ctx, forced, run, flags, work)
	}
	client, err := a.dial(retryTime)
	if err != nil {
		return err
	}
	defer client.Close()
	a.warnOfRelativePaths(work.request)
	return a.applyAndFollow(ctx, forced, client, run, flags, work)
}

// runLocally starts a cluster in this process, runs the work on it, and shuts it down.
func (a *app) runLocally(ctx, forced context.Context, run *follow.Run, flags *runFlags, work submission) error {
	config, err := a.daemonConfig(&flags.daemon, daemon.Dev)
	if err != nil {
		return err
	}
	config.Listen = "127.0.0.1:0"
	a.Err.Warn(relativePathWarnings(work.request, true)...)
	config.BeforeCreate = work.checkPoolsDeclared
	config.Notify = func(notice string) { a.Err.Linef("%s", notice) }
	config.Node.Env = os.Environ()
	config.Node.ReleaseOutput = config.DataDir == ""
	config.Node.DropOutputs = flags.job.files.results != ""
	gcpacing.Start()
	cluster, err := daemon.Start(forced, config)
	if err != nil {
		return err
	}
	stopTasks := sync.OnceFunc(func() { a.stopTasks(forced, cluster, "the local run ended") })
	run.Local = &follow.Local{DataDir: config.DataDir, StopTasks: stopTasks, ReadOutput: cluster.ReadOutput}
	// The run may be stuck writing to a full pipe, so it cannot be relied on to stop the tasks.
	defer context.AfterFunc(ctx, stopTasks)()
	client, err := newClient(cluster.Admin, retryTime)
	if err == nil {
		defer client.Close()
		err = a.applyAndFollow(ctx, forced, client, run, flags, work)
	}
	stopTasks()
	if err := cluster.Shutdown(); err != nil {
		a.Err.Warn("the cluster did not shut down cleanly: " + err.Error())
	}
	return err
}

func (a *app) applyAndFollow(
	ctx, forced context.Context, client *api.Client, run *follow.Run, flags *runFlags, work submission,
) error {
	// A local run has its data directory to itself, so a live job there belongs to no other run.
	work.request.KeepLiveJobs = !flags.local
	work.request.RerunStale = true
	for _, service := range work.request.Services {
		service.DirectoryMatters = service.Source == commandJobSource && (flags.local || a.dialledDev)
	}
	applying := ctx
	if flags.local {
		// Tasks can start before the reply arrives. Giving up on the reply would lose their output.
		var cancel context.CancelFunc
		applying, cancel = follow.WithGrace(ctx)
		defer cancel()
	}
	var reply *messages.ApplyResponse
	err := a.sendFiles(ctx, client, work, !flags.quiet)
	if err == nil {
		err = a.settleInput(ctx, client, flags)
	}
	if err == nil {
		reply, err = work.apply(applying, client)
	}
	if err == nil && flags.rerunFailed {
		err = rerunFailed(applying, client, reply.Changes)
	}
	if err != nil && errors.Is(ctx.Err(), context.Canceled) {
		return exit.Interrupted
	} else if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if !flags.local && !flags.quiet {
		view.Changes(a.Err, reply.Changes)
	}

	run.Client, run.Declared = client, work.request.Services
	err = a.withInput(ctx, client, &flags.input, run, reply.Changes, func() error {
		return followAndFetch(ctx, forced, client, run, reply.Changes, flags.job.files.results)
	})
	writeErr := a.Out.Failure()
	switch {
	case writeErr == nil:
		return err
	case errors.Is(writeErr, syscall.EPIPE) || a.Out.Terminal():
		// The reader has left, which needs no message. Any other failure, such as a full disk, does.
		return exit.Interrupted
	}
	return writeErr
}

// rerunFailed retries the failed slots of the jobs that have any.
func rerunFailed(ctx context.Context, client *api.Client, changes []*messages.Change) error {
	statuses, err := follow.Statuses(ctx, client, changes)
	request := messages.ActRequest{AppliedBy: userAtHost()}
	for _, status := range statuses {
		if view.IsJob(status) && status.Failed > 0 {
			request.Actions = append(request.Actions, &messages.Action{
				Namespace: status.Namespace, Name: status.Name, Verb: messages.Verb_VERB_RERUN_FAILED,
			})
		}
	}
	if len(request.Actions) > 0 {
		_, err = client.Act(ctx, &request)
	}
	return err
}
