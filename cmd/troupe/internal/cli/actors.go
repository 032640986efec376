package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/console"
	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// keptStateTime is the longest that `troupe rm` waits to learn whether it leaves state behind.
const keptStateTime = 2 * time.Second

func (a *app) actorCommand() *cobra.Command {
	return withSubcommands(&cobra.Command{
		Use:     "actor",
		Short:   "Call actors by name, and list or delete their stored state.",
		Example: "  troupe actor call accounts alice bank.Deposit '{\"cents\": 500}'\n  troupe actor ls",
	}, a.callActorCommand(), a.listActorStateCommand(), a.removeActorStateCommand())
}

func (a *app) callActorCommand() *cobra.Command {
	request := &messages.CallActorRequest{}
	command := &cobra.Command{
		Use:   "call SERVICE ID TYPE JSON",
		Short: "Give an actor a message, and print its reply.",
		Long: `Give an actor a message, and print its reply as JSON. ID is an identity, an item or the number of a slot,
or '' for a service of one slot. TYPE is the full name of a protobuf message. A JSON of - is standard input.

Exit status 4 says that the call may have taken effect. After 1, 2 or 3 it has not, and never will.`,
		Example: `  troupe actor call accounts alice bank.Deposit '{"cents": 500}' --request-id invoice-17
  troupe actor call accounts alice bank.Deposit - --no-reply <deposit.json`,
		SuggestFor: []string{"send", "ask", "request"},
		Args:       arguments("a service, an ID, a type and JSON", 4, 4),
		PreRunE: func(_ *cobra.Command, args []string) error {
			return exit.Usage.Wrap(a.completeCall(request, args))
		},
	}
	flags := command.Flags()
	flags.Var(textFlag(&request.RequestId, "ID"), "request-id",
		"makes it safe to repeat the command for an hour, if the actor has state")
	flags.BoolVar(&request.NoReply, "no-reply", false, "wait only until the actor has handled the message")
	flags.Var(flagOf(&request.Timeout, "TIME", parseProtoDuration), "timeout",
		"give up after this long (default: "+units.Duration(named.DefaultTimeout)+")")
	withType := flags.Bool("with-type", false, `print {"type": TYPE, "reply": JSON}`)
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, _ []string) error {
		ctx, _, release := catchSignals(ctx)
		defer release()
		response, err := client.CallActor(ctx, request)
		switch {
		case err != nil:
			return explainFailedCall(ctx, err)
		case request.NoReply:
			return nil
		}
		if err := a.printReply(response, *withType); err != nil {
			return exit.InDoubt.Errorf("the actor has replied, but its reply cannot be printed: %w", err)
		}
		return nil
	})
}

// completeCall adds the arguments to what the flags have set, and checks the whole.
func (a *app) completeCall(request *messages.CallActorRequest, args []string) error {
	request.Namespace = a.namespace
	request.Service, request.Id, request.Type, request.Json = args[0], args[1], args[2], args[3]
	if request.Json == "-" {
		text, err := io.ReadAll(io.LimitReader(a.stdin, named.MaxMessageBytes+1))
		if err != nil {
			return err
		}
		request.Json = string(text)
	}
	if failure := named.CheckRequest(request); failure != nil {
		return failure
	}
	return nil
}

func (a *app) printReply(response *messages.CallActorResponse, withType bool) error {
	reply := json.RawMessage(response.Json)
	if !withType {
		return console.JSON(a.Out, reply)
	}
	return console.JSON(a.Out, struct {
		Type  string          `json:"type"`
		Reply json.RawMessage `json:"reply"`
	}{response.Type, reply})
}

// explainFailedCall has both the message and the exit status say whether the call may have taken effect.
func explainFailedCall(ctx context.Context, err error) error {
	status, message := exit.Explain(err)
	if ctx.Err() != nil {
		status, message = exit.Interrupted, context.Cause(ctx).Error()
	}
	failure, _ := errors.AsType[*messages.Failure](err)
	if failure.GetCode() != messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN {
		return status.Errorf("%s\nthe call has not taken effect", message)
	}
	if status != exit.Interrupted {
		status = exit.InDoubt
	}
	return status.Errorf("%s\nthe call may have taken effect", message)
}

func (a *app) listActorStateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:        "ls [SERVICE]",
		Short:      "List the services whose actors have stored state.",
		Example:    "  troupe actor ls -A",
		SuggestFor: []string{"list"},
	}
	a.listingFlags(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		stored, err := a.storedActorState(ctx, client, args)
		if err != nil {
			return err
		}
		return printList(a, view.ActorStateColumns, view.Map(stored, view.NewActorState))
	})
}

// storedActorState returns what some services have stored. With no names, that is all of them.
func (a *app) storedActorState(
	ctx context.Context, client *api.Client, names []string,
) ([]*messages.ActorStateInfo, error) {
	request := &messages.ListActorStateRequest{Namespace: a.namespace, AllNamespaces: a.allNamespaces}
	reply, err := client.ListActorState(ctx, request)
	return slices.DeleteFunc(reply.GetServices(), func(info *messages.ActorStateInfo) bool {
		return len(names) > 0 && !slices.Contains(names, info.Service)
	}), err
}

func (a *app) removeActorStateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rm SERVICE",
		Short: "Delete the stored state of a service that has been removed.",
		Long: `Delete the state and the reminders of all the actors of a service that has been removed.
Only a backup can bring them back. It asks first.`,
		Example:    "  troupe rm accounts && troupe actor rm accounts",
		SuggestFor: []string{"remove", "delete"},
		Args:       names(1, 1),
	}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask")
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		name := view.Name(a.namespace, args[0])
		stored, err := a.storedActorState(ctx, client, args)
		switch {
		case err != nil:
			return err
		case len(stored) == 0:
			return exit.Failed.Errorf("no state is stored for %s: troupe actor ls -A lists what is", name)
		case !stored[0].Removed:
			return exit.Failed.Errorf("%s still exists: first run troupe rm %s",
				name, view.NameArgs(a.namespace, args[0]))
		}
		what := view.DescribeActorState(stored[0])
		if !*yes {
			if err := a.askToDelete(what); err != nil {
				return err
			}
		}
		request := &messages.RemoveActorStateRequest{Namespace: a.namespace, Service: args[0]}
		_, err = client.RemoveActorState(ctx, request)
		return a.confirm(err, "deleted %s", what)
	})
}

// askToDelete returns nil if a user at a terminal agrees.
func (a *app) askToDelete(what string) error {
	if _, terminal := terminalOf(a.stdin); !terminal {
		return exit.Usage.Errorf("this would delete %s for good: give --yes", what)
	}
	a.Err.Linef("delete %s for good? [y/N]", what)
	answer, _ := bufio.NewReader(a.stdin).ReadString('\n') // No answer is a no.
	if word := strings.ToLower(strings.TrimSpace(answer)); word != "y" && word != "yes" {
		return exit.Failed.Errorf("nothing was deleted")
	}
	return nil
}

// noteKeptState says which of some removed services have left state. It is only a note, so it reports no error.
func (a *app) noteKeptState(ctx context.Context, client *api.Client, names []string) {
	ctx, cancel := context.WithTimeout(ctx, keptStateTime)
	defer cancel()
	stored, _ := a.storedActorState(ctx, client, names)
	for _, info := range stored {
		if info.Actors > 0 {
			a.Err.Linef("%s is kept: troupe actor rm %s deletes it",
				view.DescribeActorState(info), view.NameArgs(info.Namespace, info.Service))
		}
	}
}

// actorStateNames is a nameLister.
func (a *app) actorStateNames(ctx context.Context, client *api.Client) []string {
	stored, _ := a.storedActorState(ctx, client, nil)
	return view.Map(stored, (*messages.ActorStateInfo).GetService)
}
