package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/follow"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
)

// family makes a command that only holds others.
func family(command *cobra.Command, members ...*cobra.Command) *cobra.Command {
	command.Args = knownCommand
	command.RunE = func(command *cobra.Command, _ []string) error { return command.Help() }
	command.SuggestionsMinimumDistance = 2
	command.Flags().SetInterspersed(false)
	command.AddCommand(members...)
	return command
}

// parseOptionalDuration is for a flag whose absence differs from zero.
func parseOptionalDuration(text string) (*durationpb.Duration, error) {
	d, err := jobfile.ParseDuration(text)
	return durationpb.New(d), err
}

func (a *app) node() *cobra.Command {
	return family(&cobra.Command{
		Use:     "node",
		Short:   "Drain, resume, label or remove a node.",
		Example: "  troupe node drain n1 --wait\n  troupe node resume n1",
	}, a.drainNode(), a.labelNode(),
		a.changingNode(&cobra.Command{
			Use:     "resume NAME",
			Short:   "End a drain, so that the node takes tasks again.",
			Example: "  troupe node resume n1",
		}, messages.NodeVerb_NODE_VERB_RESUME),
		a.changingNode(&cobra.Command{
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
	if err == nil {
		a.Out.Linef("node %s %s", request.Name, reply.GetChange().GetAction())
	}
	return err
}

// changingNode makes a command one that sends a verb which needs nothing but a node's name.
func (a *app) changingNode(command *cobra.Command, verb messages.NodeVerb) *cobra.Command {
	command.Args = names(1, 1)
	return a.operating(command, func(ctx context.Context, client *api.Client, args []string) error {
		return a.changeNode(ctx, client, &messages.ChangeNodeRequest{Name: args[0], Verb: verb})
	})
}

func (a *app) drainNode() *cobra.Command {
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
	command.Flags().Var(flagOf(&request.Deadline, "TIME", parseOptionalDuration), "deadline", "how long tasks may stay (default: 1h)")
	wait := command.Flags().Bool("wait", false, "wait until the node has no live tasks")
	a.timeoutFlag(command)
	return a.operating(command, func(ctx context.Context, client *api.Client, args []string) error {
		request.Name = args[0]
		if err := a.changeNode(ctx, client, request); err != nil || !*wait {
			return err
		}
		return follow.Vacate(ctx, client, a.Console, request.Name)
	})
}

func (a *app) labelNode() *cobra.Command {
	var request *messages.ChangeNodeRequest
	return a.operating(&cobra.Command{
		Use:   "label NAME {KEY=VALUE | KEY-}...",
		Short: "Set a node's labels, or take them away.",
		Long: `Set a node's labels with KEY=VALUE, or take them away with KEY-. Both override the agent's --label,
and last through its restarts.`,
		Example: "  troupe node label n1 zone=b disk-",
		Args: cobra.MatchAll(arguments("a name, and then KEY=VALUE or KEY-", 2, many), func(_ *cobra.Command, args []string) (err error) {
			request, err = labelRequest(args[0], args[1:])
			return err
		}),
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		return a.changeNode(ctx, client, request)
	})
}

func labelRequest(name string, edits []string) (*messages.ChangeNodeRequest, error) {
	request := &messages.ChangeNodeRequest{Name: name, Verb: messages.NodeVerb_NODE_VERB_LABEL, SetLabels: map[string]string{}}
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
