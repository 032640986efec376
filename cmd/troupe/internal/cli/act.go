package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// act calls Act, which does all of the actions or none, and prints what changed.
func (a *app) act(ctx context.Context, client *api.Client, actions ...*messages.Action) ([]*messages.Change, error) {
	reply, err := client.Act(ctx, &messages.ActRequest{Actions: actions, AppliedBy: userAtHost()})
	view.Changes(a.Out, reply.GetChanges())
	return reply.GetChanges(), err
}

// actions returns the same action for each of some services.
func (a *app) actions(verb messages.Verb, names []string) []*messages.Action {
	return view.Map(distinct(names), func(name string) *messages.Action {
		return &messages.Action{Namespace: a.namespace, Name: name, Verb: verb}
	})
}

func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		again := seen[name]
		seen[name] = true
		return again
	})
}

// withVerb has a command send a verb for each service that it names. The verb may depend on its flags.
func (a *app) withVerb(command *cobra.Command, verb func() messages.Verb) *cobra.Command {
	command.Args = names(1, many)
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		_, err := a.act(ctx, client, a.actions(verb(), args)...)
		return err
	})
}

// waiter returns when the changes of a write have taken effect.
type waiter func(context.Context, query.Client, *console.Console, []*messages.Change) error

// withVerbAndWait is withVerb for a command that then waits. The goal says in the help what it waits for.
func (a *app) withVerbAndWait(command *cobra.Command, verb messages.Verb, goal string, wait waiter) *cobra.Command {
	command.Args = names(1, many)
	noWait := command.Flags().Bool("no-wait", false, "return without waiting for the tasks to "+goal)
	a.timeoutFlag(command)
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		changes, err := a.act(ctx, client, a.actions(verb, args)...)
		if err == nil && !*noWait {
			err = wait(ctx, client, a.Console, changes)
		}
		if err == nil && verb == messages.Verb_VERB_REMOVE {
			a.noteKeptState(ctx, client, args)
		}
		return err
	})
}

func (a *app) startCommand() *cobra.Command {
	return a.withVerb(&cobra.Command{
		Use:     "start NAME...",
		Short:   "Start services or jobs that are stopped or loaded.",
		Long:    "Start services or jobs that are stopped or loaded, or resume an update that is paused.",
		Example: "  troupe start web",
	}, func() messages.Verb { return messages.Verb_VERB_START })
}

func (a *app) restartCommand() *cobra.Command {
	return a.withVerb(&cobra.Command{
		Use:     "restart NAME...",
		Short:   "Replace every task of services.",
		Example: "  troupe restart web",
	}, func() messages.Verb { return messages.Verb_VERB_RESTART })
}

func (a *app) stopCommand() *cobra.Command {
	return a.withVerbAndWait(&cobra.Command{
		Use:     "stop NAME...",
		Short:   "Stop the tasks of services or jobs, and keep their specs.",
		Example: "  troupe stop web --timeout 30s",
	}, messages.Verb_VERB_STOP, "end", follow.Stopped)
}

func (a *app) loadCommand() *cobra.Command {
	return a.withVerbAndWait(&cobra.Command{
		Use:   "load NAME...",
		Short: "Place the tasks of services or jobs, without starting them.",
		Long: `Place the tasks of services or jobs without starting them, and wait until all are placed. They hold
their room on their nodes, and troupe start runs them there. Tasks that are running are stopped, and
keep their places.`,
		Example: "  troupe load web --timeout 30s && troupe start web",
	}, messages.Verb_VERB_LOAD, "be placed", follow.Loaded)
}

func (a *app) rebalanceCommand() *cobra.Command {
	return a.withVerbAndWait(&cobra.Command{
		Use:   "rebalance NAME...",
		Short: "Even the tasks of services out over the nodes, in the fewest moves.",
		Long: `Even the tasks of services out over the nodes, in the fewest moves, and say how they lie afterwards.
Each new task starts before the old one stops. It is for replicated services that are not gangs.`,
		Example:    "  troupe rebalance web --timeout 5m",
		SuggestFor: []string{"balance"},
	}, messages.Verb_VERB_REBALANCE, "move", follow.Rebalanced)
}

func (a *app) removeCommand() *cobra.Command {
	return a.withVerbAndWait(&cobra.Command{
		Use:        "rm NAME...",
		Short:      "Stop services or jobs, and forget them.",
		Example:    "  troupe rm web render",
		SuggestFor: []string{"remove", "delete"},
	}, messages.Verb_VERB_REMOVE, "end", follow.Stopped)
}

func (a *app) scaleCommand() *cobra.Command {
	var actions []*messages.Action
	command := &cobra.Command{
		Use:     "scale NAME=N...",
		Short:   "Set the replicas of services, or the completions of jobs.",
		Example: "  troupe scale web=5 worker=0",
		Args: cobra.MatchAll(arguments("NAME=N", 1, many), func(_ *cobra.Command, args []string) error {
			for _, arg := range args {
				name, number, ok := strings.Cut(arg, "=")
				if !ok {
					return fmt.Errorf("%q is not NAME=N, such as web=3", arg)
				}
				count, countErr := parseCount(number)
				if err := cmp.Or(validate.Name(name), countErr); err != nil {
					return fmt.Errorf("%s: %w", arg, err)
				}
				actions = append(actions,
					&messages.Action{Namespace: a.namespace, Name: name, Verb: messages.Verb_VERB_SCALE, Count: count})
			}
			return nil
		}),
	}
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		_, err := a.act(ctx, client, actions...)
		return err
	})
}

func (a *app) rollbackCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Take a service or a job back to an earlier revision.",
		Long: `Take a service or a job back to an earlier revision, and wait for a service to be healthy again. It keeps
its count, its items and its state. Without --to, that is the last revision that differs and did not fail as an ` +
			"update.",
		Example:    "  troupe rollback web\n  troupe revisions web && troupe rollback web --to 3",
		Args:       names(1, 1),
		SuggestFor: []string{"undo", "revert"},
	}
	action := &messages.Action{Verb: messages.Verb_VERB_ROLLBACK}
	parseRevision := within(parseCount, 1, math.MaxUint32, "revisions begin at 1, and troupe revisions lists them")
	command.Flags().Var(flagOf(&action.Revision, "N", parseRevision), "to", "the revision to go back to")
	noWait := command.Flags().Bool("no-wait", false, "return without waiting for the tasks to be replaced")
	a.timeoutFlag(command)
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		action.Namespace, action.Name = a.namespace, args[0]
		changes, err := a.act(ctx, client, action)
		if err != nil || *noWait || changes[0].Kind == "job" {
			return err
		}
		return follow.Applied(ctx, client, a.Console, changes)
	})
}
