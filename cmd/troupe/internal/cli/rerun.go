package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
)

func (a *app) rerunCommand() *cobra.Command {
	var (
		failed bool
		slots  []*messages.SlotRange
		node   string
	)
	command := &cobra.Command{
		Use:   "rerun NAME...",
		Short: "Run jobs again: in full, where they failed, or in some slots.",
		Long: `Run jobs again: in full, where they failed, or in some slots. Jobs that take their items or outputs run
again as far as they depend on those slots.`,
		Example: `  troupe rerun render --failed && troupe wait render
  troupe rerun render --slot 3,7-9`,
		SuggestFor: []string{"retry"},
		Args: cobra.MatchAll(names(1, many), func(*cobra.Command, []string) error {
			if failed && (slots != nil || node != "") || slots != nil && node != "" {
				return errors.New("give only one of --failed, --slot and --node")
			}
			return nil
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&failed, "failed", false,
		"run only the slots that have not succeeded, and those that failed upstream")
	flags.Var(flagOf(&slots, "LIST", func(text string) ([]*messages.SlotRange, error) {
		more, err := parseSlotRanges(text)
		return append(slots, more...), err
	}), "slot", "run only these slots, such as 3,7-9")
	flags.Var(textFlag(&node, "NAME"), "node", "run only the slots whose output is on this node, which may be gone")
	a.namespaceFlag(command)
	return a.withClient(command, func(ctx context.Context, client *api.Client, args []string) error {
		verb := messages.Verb_VERB_RERUN
		if failed {
			verb = messages.Verb_VERB_RERUN_FAILED
		} else if slots != nil || node != "" {
			verb = messages.Verb_VERB_RERUN_SLOTS
		}
		actions := a.actions(verb, args)
		for _, action := range actions {
			action.Slots, action.Node = slots, node
		}
		_, err := a.act(ctx, client, actions...)
		return err
	})
}

func parseSlotRanges(text string) (ranges []*messages.SlotRange, err error) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(part), "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 64)
		last, lastErr := strconv.ParseUint(to, 10, 64)
		if firstErr != nil || lastErr != nil || first > last {
			return nil, fmt.Errorf("%q is not a slot or a range of slots, such as 3 or 7-9", part)
		}
		ranges = append(ranges, &messages.SlotRange{First: first, Last: last})
	}
	return ranges, nil
}
