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
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/signals"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/daemon"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/messages"
)

type runFlags struct {
	nodeFlags
	job                             oneOff
	local, quiet, bare, rerunFailed bool
}

func (a *app) run() *cobra.Command {
	var run runFlags
	command := &cobra.Command{
		Use:   "run [flags] {FILE... | -- CMD...}",
		Short: "Run job files or a command, showing progress and output until the jobs end.",
		Long: `Run job files or a command, showing progress and output until the jobs end. The exit status is 0 if
all of them succeed. CMD runs without a shell; ${TROUPE_ITEM} and ${TROUPE_SLOT} in it are replaced.

With --local the run brings its own cluster of one machine, and Ctrl-C stops the tasks. Without it,
Ctrl-C detaches and they carry on.`,
		Example: `  troupe run --local examples/pipeline.yaml
  troupe run --local --each files.txt --concurrency 8 -- gzip -k '${TROUPE_ITEM}'
  troupe run --local --data-dir state --rerun-failed render.yaml`,
		Args: run.check,
		RunE: func(command *cobra.Command, args []string) error {
			files, err := a.runRequest(command, run, args)
			if err != nil {
				return err
			}
			return a.runToEnd(command.Context(), run, files)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&run.local, "local", false, "run on a cluster of this machine that ends with the run")
	flags.Var(flagOf(&run.job.each, "FILE", parseText), "each", "run CMD once for each line of this file; - is standard input")
	flags.Var(flagOf(&run.job.completions, "N", parseOptionalCount), "completions", "run CMD this many times (default: 1)")
	flags.Var(flagOf(&run.job.concurrency, "N", parseCount), "concurrency", "run at most this many of CMD at once (default: one for each CPU)")
	flags.Var(flagOf(&run.job.name, "NAME", parseName), "name", "name of CMD's job (default: a made-up one)")
	flags.BoolVarP(&run.quiet, "quiet", "q", false, "show neither progress nor output, only what failed")
	flags.BoolVar(&run.bare, "no-prefix", false, "leave out the job and slot before each line of output")
	flags.BoolVar(&run.rerunFailed, "rerun-failed", false, "give slots that failed in an earlier run their attempts again")
	run.add(command, "keep the state of a local run here, so that running it again resumes", hclog.Error)
	a.timeoutFlag(command)
	a.fileFlags(command)
	a.configFlag(command)
	return command
}

// check refuses flags that would have no effect.
func (r *runFlags) check(command *cobra.Command, args []string) error {
	dash := command.ArgsLenAtDash()
	switch {
	case len(args) == 0:
		return errors.New("run needs a job file, or a command after --")
	case dash > 0:
		return errors.New("run takes either job files or a command after --, not both")
	}
	for _, rule := range []struct {
		applies bool
		flags   []string
		problem string
	}{
		{dash < 0, []string{"each", "completions", "concurrency", "name"}, "is for a command, which goes after --"},
		{dash == 0, []string{"var", "format", "strict"}, "is for job files, and a command runs as it is"},
		{!r.local, []string{"data-dir", "cpu", "memory", "device", "label", "docker-host", "task-user", "log-level"}, "needs --local"},
		{r.local, []string{"config"}, "names a cluster, and --local brings its own"},
		{r.local && r.dataDir == "", []string{"rerun-failed"}, "needs the --data-dir of the earlier run"},
		{r.job.each != "", []string{"completions"}, "cannot go with --each, which runs once for each item"},
	} {
		if at := slices.IndexFunc(rule.flags, command.Flags().Changed); rule.applies && at >= 0 {
			return fmt.Errorf("--%s %s", rule.flags[at], rule.problem)
		}
	}
	return nil
}

func (a *app) runRequest(command *cobra.Command, run runFlags, args []string) (declared, error) {
	if command.ArgsLenAtDash() == 0 {
		request, err := a.commandRequest(run.job, args, run.dataDir != "")
		return declared{request: request}, err
	}
	if _, missing := os.Stat(args[0]); missing != nil {
		if _, err := exec.LookPath(args[0]); err == nil {
			return declared{}, exit.Usage.Errorf("there is no job file %s: to run it as a command, put -- before it", args[0])
		}
	}
	return a.readFiles(args)
}

func (a *app) runToEnd(ctx context.Context, flags runFlags, files declared) error {
	finish, hurry, release := signals.Catch(ctx)
	defer release()
	ctx, cancel := a.limit(finish)
	defer cancel()
	go func() {
		select {
		case <-a.Out.Broken():
		case <-a.Err.Broken():
		case <-ctx.Done():
		}
		cancel()
	}()

	run := &follow.Run{Screen: a.Console, Quiet: flags.quiet, Bare: flags.bare, Began: time.Now()}
	if flags.local {
		return a.runLocally(ctx, hurry, run, flags, files)
	}
	client, err := a.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	a.warnOfPaths(files.request)
	return a.applyAndFollow(ctx, client, run, flags, files)
}

func (a *app) runLocally(ctx, hurry context.Context, run *follow.Run, flags runFlags, files declared) error {
	config, err := a.clusterConfig(flags.nodeFlags, files.request)
	if err != nil {
		return err
	}
	config.Listen, config.Node.Env = "127.0.0.1:0", os.Environ()
	config.Node.Lossless = !flags.quiet
	config.Notify = func(notice string) { a.Err.Linef("%s", notice) }
	cluster, err := daemon.Start(hurry, config)
	if err != nil {
		return err
	}
	run.Local = &follow.Local{
		DataDir: flags.dataDir,
		Halt:    sync.OnceFunc(func() { a.interrupt(hurry, cluster, "the local run ended") }),
	}
	// Not left to the run, which may be stuck writing to a full pipe.
	defer context.AfterFunc(ctx, run.Local.Halt)()
	client, err := newClient(cluster.Admin)
	if err == nil {
		defer client.Close()
		err = a.applyAndFollow(ctx, client, run, flags, files)
	}
	run.Local.Halt()
	if failure := cluster.Shutdown(); failure != nil {
		a.warn("the cluster did not shut down cleanly: " + failure.Error())
	}
	return err
}

func (a *app) applyAndFollow(ctx context.Context, client *api.Client, run *follow.Run, flags runFlags, files declared) error {
	run.Client = client
	// A local run has its data directory to itself, so what it finds there is no other run's.
	files.request.KeepLiveJobs = !flags.local
	for _, service := range files.request.Services {
		service.DirectoryMatters = service.Source == commandLine && (flags.local || a.dialledDev)
	}
	applying := ctx
	if flags.local {
		// Tasks can start before the reply arrives, and their output should not be lost with it.
		var cancel context.CancelFunc
		applying, cancel = follow.Linger(ctx)
		defer cancel()
	}
	reply, err := files.apply(applying, client)
	if err == nil && flags.rerunFailed {
		err = rerunFailed(applying, run.Client, reply.Changes)
	}
	if errors.Is(ctx.Err(), context.Canceled) && err != nil {
		return exit.Interrupted
	} else if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if !flags.local && !flags.quiet {
		view.Changes(a.Err, reply.Changes)
	}
	err = run.Follow(ctx, reply.Changes)
	// Whoever closes a pipe has seen enough, but a full disk is news.
	if failure := a.Out.Failure(); failure != nil && !errors.Is(failure, syscall.EPIPE) && !a.Out.Terminal() {
		return failure
	} else if failure != nil {
		return exit.Interrupted
	}
	return err
}

// rerunFailed retries the failed slots of the jobs that have any.
func rerunFailed(ctx context.Context, client query.Client, changes []*messages.Change) error {
	statuses, err := follow.Statuses(ctx, client, changes)
	request := messages.ActRequest{AppliedBy: applier()}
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
