package registry

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// countAttempt adds an ended task to its slot's attempts. It says why the slot gets no other, or returns nothing.
func (w *Writer) countAttempt(policy *messages.RestartPolicy, task *messages.Task, attempts *plumbing.Attempts) string {
	attempts.Runs += 1 + task.Restarts
	attempts.Spent += 1 + task.Restarts
	limit := policy.GetMaxAttempts()
	if window := policy.Window.AsDuration(); window > 0 && limit > 0 {
		attempts.Ends = slices.DeleteFunc(attempts.Ends, func(at int64) bool { return at <= w.now-int64(window) })
		attempts.Ends = append(attempts.Ends, w.now)
		attempts.Spent = uint32(len(attempts.Ends))
	}

	switch {
	case policy.Condition == messages.RestartCondition_RESTART_CONDITION_NONE:
		return "it is not restarted"
	case task.ExitCode != nil && slices.Contains(policy.FatalExitCodes, *task.ExitCode):
		return "that exit code is fatal"
	case limit > 0 && attempts.Spent >= limit:
		return "no attempts are left"
	}
	return ""
}
