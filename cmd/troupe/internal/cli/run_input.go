package cli

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/attach"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/shellinput"
	"github.com/troupe/troupe/messages"
)

// waitNoticeDelay is how long a task with a terminal may wait before the run says why.
const waitNoticeDelay = time.Second

// runInput is what the one task of a run gets of this process's standard input.
type runInput struct {
	terminal, none bool
	// spec is set if the task gets anything, and piped if that is not a terminal.
	spec  *messages.ServiceSpec
	piped *attach.Input
	// unused is an input that no task gets, until the run has said so.
	unused    *attach.Input
	whyUnused string
}

func (r *runInput) addFlags(flags *pflag.FlagSet) {
	flags.BoolVarP(&r.terminal, "tty", "t", false, "run one task with this terminal, and end with its exit status")
	flags.BoolVar(&r.none, "no-stdin", false,
		"give a single task no input, or with --no-stdin=false even a script's own text")
}

// planInput gives the work's template an attachment, if its task is to have this terminal or a piped input.
func (a *app) planInput(command *cobra.Command, flags *runFlags, args []string, work submission) error {
	r := &flags.input
	changed := command.Flags().Changed
	isCommand := command.ArgsLenAtDash() == 0
	if r.terminal {
		others := []string{
			"each", "completions", "concurrency", "retries", "no-stdin", "keep-order", "tag", "line-buffer",
		}
		if at := slices.IndexFunc(others, changed); at >= 0 {
			return exit.Usage.Errorf("--%s cannot go with -t, which runs one task once, on this terminal", others[at])
		}
		if !isCommand {
			return exit.Usage.Errorf("-t is for a command, which goes after --")
		}
		r.spec = work.request.Services[0].Spec
		r.spec.Template.Attachment = &messages.Attachment{Terminal: terminalRequest(a.stdin), Nonce: rand.Uint64()}
		return nil
	}
	file, isFile := a.stdin.(*os.File)
	if _, typed := terminalOf(a.stdin); !isFile || typed || r.none || readsStdin(flags, args, isCommand) {
		return nil
	}
	input := attach.NewInput(file)
	switch {
	case input == nil || !changed("no-stdin") && shellinput.IsScript(file):
	case !isCommand || flags.job.each != "" || flags.job.completions != nil && *flags.job.completions != 1:
		r.unused = input
		r.whyUnused = "only a command that runs once does: --each - makes items of its lines"
		a.hintOfUnusedInput(r)
	default:
		r.spec, r.piped = work.request.Services[0].Spec, input
		r.spec.Template.Attachment = &messages.Attachment{}
	}
	return nil
}

// readsStdin reports whether standard input is the run's list of items, or one of its job files.
func readsStdin(flags *runFlags, args []string, isCommand bool) bool {
	isStdin := func(path string) bool { return slices.Contains([]string{"-", "/dev/stdin", "/dev/fd/0"}, path) }
	return isStdin(flags.job.each) || !isCommand && slices.ContainsFunc(args, isStdin)
}

// hintOfUnusedInput says nothing of a pipe that is only open, as that of a CI job is.
func (a *app) hintOfUnusedInput(r *runInput) {
	if r.unused != nil && r.unused.HasData() {
		r.unused = nil
		a.Err.Warn("no task gets this run's standard input, since " + r.whyUnused +
			" (--no-stdin says that it is not for them)")
	}
}

// settleInput is the last step before the apply. An input that has data makes the job other work than an earlier one
// of its name. A cluster that cannot give tasks input, such as one of an earlier release, runs the job without.
func (a *app) settleInput(ctx context.Context, client *api.Client, flags *runFlags) error {
	r := &flags.input
	if r.piped == nil {
		return nil
	}
	template := r.spec.Template
	if r.piped.HasData() {
		template.Attachment.Nonce = rand.Uint64()
	}
	if flags.local {
		return nil
	}
	lacking, err := query.LacksAttachments(ctx, client, template.Driver())
	if lacking {
		template.Attachment = nil
		*r = runInput{unused: r.piped, whyUnused: "no node of this cluster can give a task input: upgrade the agents"}
		a.hintOfUnusedInput(r)
	}
	return err
}

// withInput calls rest, which follows the run to its end. It gives the task its input meanwhile, or its terminal first.
func (a *app) withInput(
	ctx context.Context, client *api.Client, r *runInput, run *follow.Run, changes []*messages.Change,
	rest func() error,
) error {
	defer a.hintOfUnusedInput(r)
	if r.spec == nil {
		return rest()
	}
	change := changes[0]
	job := attach.Job{Client: client, ID: change.Id, Namespace: r.spec.Namespace, Name: r.spec.Name, User: userAtHost()}
	if r.terminal {
		if err := a.interact(ctx, job, r.spec.Template.Attachment.Terminal, run); err != nil {
			return err
		}
		run.Quiet = true
		return rest()
	}
	feeding, stopFeeding := context.WithCancel(ctx)
	fed := make(chan error)
	go func() { fed <- job.Feed(feeding, r.piped) }()
	err := rest()
	stopFeeding()
	if feedErr := <-fed; feedErr != nil && ctx.Err() == nil {
		return exit.Failed.Wrap(feedErr)
	}
	return err
}

// interact returns nil if the task has succeeded, and otherwise an error with its exit status.
func (a *app) interact(ctx context.Context, job attach.Job, request *messages.TerminalRequest, run *follow.Run) error {
	open := func(ctx context.Context) (api.ExecStreams, func(), error) {
		streams := api.ExecStreams{Stdin: a.stdin, Stdout: a.Out, Stderr: io.Discard}
		if file, isFile := a.stdin.(*os.File); isFile && shellinput.IsScript(file) {
			streams.Stdin = nil
		}
		restore, err := takeTerminal(ctx, &streams)
		return streams, restore, err
	}
	result, err := job.Interact(ctx, attach.Terminal{Request: request, Open: open, Waiting: a.explainWait(run)})
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return exit.Interrupted
	case ctx.Err() != nil:
		return exit.NoAnswer.Errorf("timed out, and stopped %s", job.Name)
	case err != nil:
		return exit.Failed.Wrap(err)
	case result.State == messages.TaskState_TASK_STATE_SUCCEEDED:
		return nil
	case result.GetExitCode() == 0:
		return exit.Failed.Errorf("%s: %s", job.Name, result.Reason)
	case strings.HasPrefix(result.Reason, "exit code"), strings.HasPrefix(result.Reason, "killed by signal INT"):
		return exit.Status(result.GetExitCode())
	}
	return exit.Status(result.GetExitCode()).Errorf("%s: %s", job.Name, result.Reason)
}

// explainWait returns a function that says once each reason for which a task does not start. A local run gives up
// on a task that can never fit.
func (a *app) explainWait(run *follow.Run) func(*messages.ServiceStatus) error {
	began := time.Now()
	said := map[string]bool{}
	return func(status *messages.ServiceStatus) error {
		for _, wait := range status.Waits {
			switch {
			case time.Since(began) < waitNoticeDelay:
			case wait.NeverFits && run.Local != nil:
				return errors.New(status.Name + " cannot run on this machine: " + wait.Reason)
			case !said[wait.Reason] && !run.Quiet:
				said[wait.Reason] = true
				a.Err.Linef("%s waits: %s", status.Name, wait.Reason)
			}
		}
		return nil
	}
}
