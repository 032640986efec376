package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// act does the same to each of some services, all or none.
func (a *app) act(ctx context.Context, client query.Client, verb messages.Verb, names []string) ([]*messages.Change, error) {
	return a.send(ctx, client, view.Map(distinct(names), func(name string) *messages.Action {
		return &messages.Action{Namespace: a.namespace, Name: name, Verb: verb}
	}))
}

func (a *app) send(ctx context.Context, client query.Client, actions []*messages.Action) ([]*messages.Change, error) {
	reply, err := client.Act(ctx, &messages.ActRequest{Actions: actions, AppliedBy: applier()})
	view.Changes(a.Out, reply.GetChanges())
	return reply.GetChanges(), err
}

func distinct(names []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		again := seen[name]
		seen[name] = true
		return again
	})
}

// acting makes a command one that sends a verb, which its flags may have changed.
func (a *app) acting(command *cobra.Command, verb func() messages.Verb) *cobra.Command {
	command.Args = names(1, many)
	a.namespaceFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		_, err := a.act(ctx, client, verb(), args)
		return err
	})
}

// waiter returns when the changes of a write have taken effect.
type waiter func(context.Context, query.Client, []*messages.Change) error

// following makes a waiter of what follows the services that were changed.
func (a *app) following(watch func(context.Context, query.Client, *console.Console, []*messages.ServiceStatus) error) waiter {
	return func(ctx context.Context, client query.Client, changes []*messages.Change) error {
		services, err := follow.Statuses(ctx, client, changes)
		if err != nil {
			return err
		}
		return watch(ctx, client, a.Console, services)
	}
}

// awaiting makes a command one that sends a verb, and waits for the tasks to do what its goal says.
func (a *app) awaiting(command *cobra.Command, verb messages.Verb, goal string, wait waiter) *cobra.Command {
	command.Args = names(1, many)
	noWait := command.Flags().Bool("no-wait", false, "return without waiting for the tasks to "+goal)
	a.timeoutFlag(command)
	a.namespaceFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, args []string) error {
		changes, err := a.act(ctx, client, verb, args)
		if err != nil || *noWait {
			return err
		}
		return wait(ctx, client, changes)
	})
}

func (a *app) start() *cobra.Command {
	return a.acting(&cobra.Command{
		Use:     "start NAME...",
		Short:   "Start services or jobs that are stopped or loaded.",
		Long:    "Start services or jobs that are stopped or loaded, or resume an update that is paused.",
		Example: "  troupe start web",
	}, func() messages.Verb { return messages.Verb_VERB_START })
}

func (a *app) restart() *cobra.Command {
	return a.acting(&cobra.Command{
		Use:     "restart NAME...",
		Short:   "Replace every task of services.",
		Example: "  troupe restart web",
	}, func() messages.Verb { return messages.Verb_VERB_RESTART })
}

func (a *app) rerun() *cobra.Command {
	command := &cobra.Command{
		Use:        "rerun NAME...",
		Short:      "Run jobs again, in full or only where they failed.",
		Example:    "  troupe rerun render --failed && troupe wait render",
		SuggestFor: []string{"retry"},
	}
	failed := command.Flags().Bool("failed", false, "run only the slots that have not succeeded")
	return a.acting(command, func() messages.Verb {
		if *failed {
			return messages.Verb_VERB_RERUN_FAILED
		}
		return messages.Verb_VERB_RERUN
	})
}

func (a *app) stop() *cobra.Command {
	return a.awaiting(&cobra.Command{
		Use:     "stop NAME...",
		Short:   "Stop the tasks of services or jobs, and keep their specs.",
		Example: "  troupe stop web --timeout 30s",
	}, messages.Verb_VERB_STOP, "end", follow.Drain)
}

func (a *app) load() *cobra.Command {
	return a.awaiting(&cobra.Command{
		Use:   "load NAME...",
		Short: "Place the tasks of services or jobs, without starting them.",
		Long: `Place the tasks of services or jobs without starting them, and wait until all are placed. They hold
their room on their nodes, and troupe start runs them there. Tasks that are running are stopped, and
keep their places.`,
		Example: "  troupe load web --timeout 30s && troupe start web",
	}, messages.Verb_VERB_LOAD, "be placed", a.following(follow.Wait))
}

func (a *app) rebalance() *cobra.Command {
	return a.awaiting(&cobra.Command{
		Use:   "rebalance NAME...",
		Short: "Even the tasks of services out over the nodes, in the fewest moves.",
		Long: `Even the tasks of services out over the nodes, in the fewest moves, and say how they lie afterwards.
Each new task starts before the old one stops. It is for replicated services that are not gangs.`,
		Example:    "  troupe rebalance web --timeout 5m",
		SuggestFor: []string{"balance"},
	}, messages.Verb_VERB_REBALANCE, "move", a.following(follow.Rebalance))
}

func (a *app) remove() *cobra.Command {
	return a.awaiting(&cobra.Command{
		Use:        "rm NAME...",
		Short:      "Stop services or jobs, and forget them.",
		Example:    "  troupe rm web render",
		SuggestFor: []string{"remove", "delete"},
	}, messages.Verb_VERB_REMOVE, "end", follow.Drain)
}

func (a *app) scale() *cobra.Command {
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
				count, err := parseCount(number)
				if err = cmp.Or(validate.Name(name), err); err != nil {
					return fmt.Errorf("%s: %w", arg, err)
				}
				actions = append(actions, &messages.Action{Namespace: a.namespace, Name: name, Verb: messages.Verb_VERB_SCALE, Count: count})
			}
			return nil
		}),
	}
	a.namespaceFlag(command)
	return a.calling(command, func(ctx context.Context, client query.Client, _ []string) error {
		_, err := a.send(ctx, client, actions)
		return err
	})
}

func (a *app) removePool() *cobra.Command {
	return a.calling(&cobra.Command{
		Use:     "rm NAME",
		Short:   "Remove a pool that nothing claims.",
		Example: "  troupe pools rm licences",
		Args:    names(1, 1),
	}, func(ctx context.Context, client query.Client, args []string) error {
		if _, err := client.RemovePool(ctx, &messages.RemovePoolRequest{Name: args[0]}); err != nil {
			return err
		}
		a.Out.Linef("pool %s removed", args[0])
		return nil
	})
}
