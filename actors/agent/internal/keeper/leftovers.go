package keeper

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

// Leftovers are the processes that a task's command leaves running when it exits 0. Those of a job may still be writing
// its results, as in `tee >(xz >out.xz)`, for which bash does not wait. So if the task has outputs, or while they hold
// its standard output, they get its grace to end by themselves. Only then are they stopped, as any others are at once.

const (
	// closeToExit is how long leftovers still get once they have closed the standard output, as many do just before
	// they exit.
	closeToExit = 100 * time.Millisecond
	// maxPrograms is how many programs a reason names.
	maxPrograms = 3
	// leftProcessesLine explains the end of a program that has put itself in the background.
	leftProcessesLine = "troupe: the command exited, so the processes that it left in the background were stopped\n"
)

// leftovers is what a task knows of its own.
type leftovers struct {
	// deadline is zero unless they have been waited for.
	deadline time.Time
	// interruption is the first request to stop the task, even one that came after its command had exited.
	interruption *stopRequest
	// ended is set if they were waited for, and ended by themselves.
	ended exitTime
	// stopped is set if they had to be stopped. result then replaces the success of a task that has outputs.
	stopped bool
	result  *stopRequest
}

// mayAwaitLeftovers reports whether the main tree, whose leader has exited, is for now to get no signal.
func (t *task) mayAwaitLeftovers() bool {
	return t.ofJob && t.main.exit == 0 && t.leftovers.interruption == nil && !t.main.stopping() && !closed(t.main.gone)
}

// checkLeftovers stops a task's leftovers, unless they have more time.
func (k *keeper) checkLeftovers(t *task) {
	left := &t.leftovers
	if t.mayAwaitLeftovers() && time.Now().Before(t.updateLeftoversDeadline()) {
		return
	}
	left.stopped = t.stop == nil || !left.deadline.IsZero()
	if t.hasOutputs {
		left.result = left.interruption
		if left.result == nil {
			left.result = t.ownStop(messages.TaskState_TASK_STATE_FAILED, k.leftoversReason(t))
		}
	}
	k.stopTreeByPolicy(t.main)
}

// updateLeftoversDeadline returns when the wait for the leftovers ends. A later call can only bring that forward.
func (t *task) updateLeftoversDeadline() time.Time {
	left := &t.leftovers
	if left.deadline.IsZero() {
		left.deadline = time.Now().Add(t.policy.grace)
	}
	soon := time.Now().Add(closeToExit)
	if !t.hasOutputs && soon.Before(left.deadline) && !t.sandbox.output.stdoutIsHeld() {
		left.deadline = soon
	}
	return left.deadline
}

// noteLeftoversEnded is called once a task's main tree is gone. A shutdown may have ended the leftovers, so their end
// is confirmed as the exit of a command is.
func (k *keeper) noteLeftoversEnded(t *task) {
	if t.hasOutputs && !t.leftovers.deadline.IsZero() && !t.main.stopping() {
		t.leftovers.ended = k.exitTimeOf(t.main)
	}
}

func (k *keeper) leftoversReason(t *task) string {
	return fmt.Sprintf("its outputs may be cut short: %s still ran %v after its command had exited, and had to be "+
		"stopped; wait for it in the script, or end it there", k.programsOf(t.main), t.policy.grace)
}

// programsOf names some of the programs that a tree runs.
func (k *keeper) programsOf(tree *procTree) string {
	members := k.members(tree)
	if len(members) == 0 {
		// On macOS the keeper has no orphans, and knows of them only by their group.
		members = slices.DeleteFunc(host.All(), func(p host.Process) bool { return p.Group != tree.pid })
	}
	var names []string
	// Children come first, since a parent is often a shell that only waits for them.
	for _, p := range slices.Backward(members) {
		name := `"` + wire.Text(p.Name, maxName) + `"`
		if !p.Zombie && len(names) < maxPrograms && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return "a process"
	}
	return strings.Join(names, ", ")
}
