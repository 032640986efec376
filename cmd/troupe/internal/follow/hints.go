package follow

import (
	"errors"
	"fmt"
	"strings"

	"github.com/troupe/troupe/cmd/troupe/internal/view"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// maxRanges bounds the ranges of slots that one message names, and maxGaps the reasons for missing output.
const maxRanges, maxGaps = 20, 20

// hints words the commands that get a job's output.
type hints struct {
	job *messages.ServiceStatus
	// local is nil for a job on a cluster.
	local *Local
}

// kept reports whether the output outlasts the command.
func (h hints) kept() bool { return h.local == nil || h.local.DataDir != "" }

func (h hints) logs(flags string) string {
	command := strings.TrimSpace("troupe logs " + view.NameArgs(h.job.Namespace, h.job.Name) + " " + flags)
	if h.local != nil {
		command += " --data-dir " + units.ShellWord(h.local.DataDir)
	}
	return command
}

// describe returns lines that name the missing output, and say what to do.
func (h hints) describe(gaps []delivery.Gap) (lines []string) {
	for _, gap := range gaps[:min(len(gaps), maxGaps)] {
		slots, all := slotRanges(gap.Slots)
		which := "slot " + slots
		if len(gap.Slots) > 1 {
			which = fmt.Sprintf("%d slots (%s)", len(gap.Slots), slots)
		}
		lines = append(lines,
			fmt.Sprintf("%s: the output of %s is missing: %s", name(h.job), which, exit.Message(gap.Why)),
			"  "+h.remedy(gap, slots, all))
	}
	if len(gaps) > maxGaps {
		lines = append(lines, fmt.Sprintf("and more, for %d other reasons", len(gaps)-maxGaps))
	}
	return lines
}

func (h hints) remedy(gap delivery.Gap, slots string, all bool) string {
	job := view.NameArgs(h.job.Namespace, h.job.Name)
	rerun := "troupe rerun " + job
	switch {
	case all:
		rerun += " --slot " + slots
	case gap.Node != "":
		rerun += " --node " + units.ShellWord(gap.Node)
	}
	switch {
	case !h.kept():
		return "run the command again"
	case errors.Is(gap.Why, delivery.ErrDiffers):
		return fmt.Sprintf("`%s` prints all the output afresh", h.logs("--no-prefix"))
	case h.local != nil:
		return fmt.Sprintf("`%s` runs that work again, while `troupe dev --data-dir %s` runs",
			rerun, units.ShellWord(h.local.DataDir))
	case delivery.MayPass(gap.Why):
		return fmt.Sprintf("once the node is back, `%s` prints all the output; or `%s` runs that work again",
			h.logs("--no-prefix"), rerun)
	}
	return fmt.Sprintf("`%s` runs that work again, and `%s` then prints all the output", rerun, h.logs("--no-prefix"))
}

// slotRanges writes sorted slots as in "3,7-9", and reports whether there was room for all.
func slotRanges(slots []uint64) (text string, all bool) {
	var ranges []string
	for len(slots) > 0 && len(ranges) < maxRanges {
		count := 1
		for count < len(slots) && slots[count] == slots[0]+uint64(count) {
			count++
		}
		if count == 1 {
			ranges = append(ranges, fmt.Sprint(slots[0]))
		} else {
			ranges = append(ranges, fmt.Sprintf("%d-%d", slots[0], slots[count-1]))
		}
		slots = slots[count:]
	}
	if len(slots) > 0 {
		return strings.Join(ranges, ",") + ",…", false
	}
	return strings.Join(ranges, ","), true
}
