package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/shellinput"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func (a *app) execCommand() *cobra.Command {
	var (
		request      messages.StartExecRequest
		tty, noStdin bool
	)
	command := &cobra.Command{
		Use:   "exec NAME [-- CMD...]",
		Short: "Run a command, or a shell, inside a running task.",
		Long: `Run a command inside a running task, as its user and with its environment, directory and limits. The
default is /bin/sh, in the lowest slot that runs. It has a terminal if standard input and output are one.

The command gets this one's standard input, unless that is the text of the shell script that runs it.

The exit status is the command's. Only admins may do this, and each time is recorded as an event.`,
		Example: "  troupe exec web\n  troupe exec db --slot 1 -- psql shop <fix.sql",
		Args: func(command *cobra.Command, args []string) error {
			if dash := command.ArgsLenAtDash(); len(args) == 0 || dash == 0 || dash > 1 {
				return errors.New("exec takes the name of a service or job, and then -- and a command")
			}
			return validate.Name(args[0])
		},
	}
	flags := command.Flags()
	flags.Var(flagOf(&request.Slot, "N", optional(parseID)), "slot", "slot of the task (default: the lowest that runs)")
	flags.Var(flagOf(&request.Task, "ID", parseID), "task", "ID of the task")
	flags.BoolVarP(&tty, "tty", "t", false, "give the command a terminal in any case, or with --tty=false in none")
	flags.BoolVar(&noStdin, "no-stdin", false,
		"give the command no input, or with --no-stdin=false even a script's own text")
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request.Namespace, request.Name = a.namespace, args[0]
		request.User = userAtHost()
		request.Argv = args[1:]
		if len(request.Argv) == 0 {
			request.Argv = []string{"/bin/sh"}
		}
		input := a.stdin
		if file, isFile := input.(*os.File); isFile && !flags.Changed("no-stdin") {
			noStdin = shellinput.IsScript(file)
		}
		if noStdin {
			input = nil
		}
		if !flags.Changed("tty") {
			_, typed := terminalOf(input)
			tty = typed && a.Out.Terminal()
		}
		return a.execInTask(ctx, client, &request, input, tty)
	})
}

func parseID(text string) (uint64, error) {
	id, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, errors.New("it is a whole number")
	}
	return id, nil
}

func (a *app) execInTask(
	ctx context.Context, client *api.Client, request *messages.StartExecRequest, input io.Reader, tty bool,
) error {
	ctx, _, release := catchSignals(ctx)
	defer release()
	streams := api.ExecStreams{Stdin: input, Stdout: a.Out, Stderr: a.Err}
	if tty {
		request.Terminal = terminalRequest(input)
		restore, err := takeTerminal(ctx, &streams)
		if err != nil {
			return err
		}
		defer restore()
	}
	code, err := client.Exec(ctx, request, streams)
	switch {
	case err != nil && (ctx.Err() != nil || errors.Is(err, syscall.EPIPE)):
		return exit.Interrupted
	case err == nil && code != 0:
		return exit.Status(code)
	}
	return err
}

// terminalRequest describes the terminal that the input is, or a plain one if it is none.
func terminalRequest(input io.Reader) *messages.TerminalRequest {
	request := &messages.TerminalRequest{
		Name: cmp.Or(os.Getenv("TERM"), "xterm"), Size: &messages.TerminalSize{Columns: 80, Rows: 24},
	}
	if terminal, typed := terminalOf(input); typed {
		request.Size = cmp.Or(sizeOf(terminal), request.Size)
	}
	return request
}

// takeTerminal has every key and every change of size passed on, if the streams' input is a terminal.
func takeTerminal(ctx context.Context, streams *api.ExecStreams) (restore func(), _ error) {
	terminal, typed := terminalOf(streams.Stdin)
	if !typed {
		return func() {}, nil
	}
	before, err := term.MakeRaw(terminal)
	if err != nil {
		return nil, err
	}
	streams.Resized = watchSize(ctx, terminal)
	return func() { _ = term.Restore(terminal, before) }, nil // It may have hung up.
}

// sizeOf returns nil for a terminal that has none.
func sizeOf(terminal int) *messages.TerminalSize {
	if columns, rows, err := term.GetSize(terminal); err == nil && columns > 0 && rows > 0 {
		return &messages.TerminalSize{Columns: uint32(columns), Rows: uint32(rows)}
	}
	return nil
}

func watchSize(ctx context.Context, terminal int) <-chan *messages.TerminalSize {
	changes := make(chan os.Signal, 1)
	sizes := make(chan *messages.TerminalSize)
	signal.Notify(changes, syscall.SIGWINCH)
	go func() {
		defer signal.Stop(changes)
		for ctx.Err() == nil {
			select {
			case <-changes:
				select {
				case sizes <- sizeOf(terminal):
				case <-ctx.Done():
				}
			case <-ctx.Done():
			}
		}
	}()
	return sizes
}
