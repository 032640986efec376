package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

func (a *app) nodesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "nodes",
		Short:   "List the nodes, with what is in use on each.",
		Example: "  troupe nodes -o json",
		Args:    noArguments,
	}
	a.outputFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		nodes, err := query.Nodes(ctx, client, false)
		if err != nil {
			return err
		}
		rows := view.Map(nodes, view.NewNode)
		return printList(a, view.NodeColumns(rows), rows)
	})
}

func (a *app) nodeCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "node",
		Short:   "Drain, resume, label or remove a node.",
		Example: "  troupe node drain n1 --wait\n  troupe node resume n1",
	}, a.drainNodeCommand(), a.labelNodeCommand(),
		a.withNodeVerb(&cobra.Command{
			Use:     "resume NAME",
			Short:   "End a drain, so that the node takes tasks again.",
			Example: "  troupe node resume n1",
		}, messages.NodeVerb_NODE_VERB_RESUME),
		a.withNodeVerb(&cobra.Command{
			Use:   "rm NAME",
			Short: "Remove a node for good.",
			Long: `Remove a node for good. Its tasks are lost and replaced, so drain it first if it is alive. Its agent
stops them and exits, and the machine can only join again with an empty data directory.`,
			Example:    "  troupe node rm n1",
			SuggestFor: []string{"remove", "delete"},
		}, messages.NodeVerb_NODE_VERB_REMOVE),
	)
}

func (a *app) changeNode(ctx context.Context, client *api.Client, request *messages.ChangeNodeRequest) error {
	reply, err := client.ChangeNode(ctx, request)
	return a.confirm(err, "node %s %s", request.Name, reply.GetChange().GetAction())
}

// withNodeVerb has a command send a verb that needs nothing but a node's name.
func (a *app) withNodeVerb(command *cobra.Command, verb messages.NodeVerb) *cobra.Command {
	command.Args = names(1, 1)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		return a.changeNode(ctx, client, &messages.ChangeNodeRequest{Name: args[0], Verb: verb})
	})
}

func (a *app) drainNodeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "drain NAME",
		Short: "Move a node's tasks away, and give it no more.",
		Long: `Move a node's tasks away, and give it no more until it is resumed. Services' tasks are replaced as in an
update, so a single replica stays up. Jobs' tasks may finish until the deadline. Whatever is left then is
stopped, and spends no attempt.`,
		Example: "  troupe node drain n1 --deadline 10m --wait",
		Args:    names(1, 1),
	}
	request := &messages.ChangeNodeRequest{Verb: messages.NodeVerb_NODE_VERB_DRAIN}
	command.Flags().Var(flagOf(&request.Deadline, "TIME", parseProtoDuration), "deadline",
		"how long tasks may stay (default: 1h)")
	wait := command.Flags().Bool("wait", false, "wait until the node has no live tasks")
	a.timeoutFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		request.Name = args[0]
		if err := a.changeNode(ctx, client, request); err != nil || !*wait {
			return err
		}
		return follow.NodeDrained(ctx, client, a.Console, request.Name)
	})
}

func (a *app) labelNodeCommand() *cobra.Command {
	var request *messages.ChangeNodeRequest
	return a.withClient(&cobra.Command{
		Use:   "label NAME {KEY=VALUE | KEY-}...",
		Short: "Set a node's labels, or take them away.",
		Long: `Set a node's labels with KEY=VALUE, or take them away with KEY-. Both override the agent's --label,
and last through its restarts.`,
		Example: "  troupe node label n1 zone=b disk-",
		Args: cobra.MatchAll(arguments("a name, and then KEY=VALUE or KEY-", 2, many),
			func(_ *cobra.Command, args []string) (err error) {
				request, err = labelRequest(args[0], args[1:])
				return err
			}),
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		return a.changeNode(ctx, client, request)
	})
}

func labelRequest(name string, edits []string) (*messages.ChangeNodeRequest, error) {
	request := &messages.ChangeNodeRequest{
		Name: name, Verb: messages.NodeVerb_NODE_VERB_LABEL, SetLabels: map[string]string{},
	}
	for _, edit := range edits {
		key, value, set := strings.Cut(edit, "=")
		unset := false
		if !set {
			key, unset = strings.CutSuffix(edit, "-")
		}
		_, repeated := request.SetLabels[key]
		switch {
		case key == "" || !set && !unset:
			return nil, fmt.Errorf("%q is neither KEY=VALUE, which sets a label, nor KEY-, which takes it away", edit)
		case !utf8.ValidString(edit):
			return nil, fmt.Errorf("%q is not UTF-8", edit)
		case repeated || slices.Contains(request.UnsetLabels, key):
			return nil, fmt.Errorf("the label %q is given twice", key)
		case set:
			request.SetLabels[key] = value
		default:
			request.UnsetLabels = append(request.UnsetLabels, key)
		}
	}
	return request, validate.Name(name)
}
