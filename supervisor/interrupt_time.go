package supervisor

import (
	"time"

	"github.com/troupe/troupe/messages"
)

// InterruptTime returns the longest that the specs of the node's tasks let [Agent.Interrupt] take.
// It fails, in a way that can be retried, until the agent has read its journal.
func (a *Agent) InterruptTime() (time.Duration, error) {
	handle := a.journal.Load()
	if handle == nil {
		return 0, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the agent has not recovered its journal")
	}
	journal := handle.Snapshot()
	var longest time.Duration
	for run := range journal.Runs() {
		policy := journal.Revision(run.Task.Service, run.Task.Revision).GetSpec().GetTemplate().GetStop()
		// The command, the sidecars and the post_stop hooks have the grace in turn.
		longest = max(longest, policy.DrainTime()+3*policy.GetGrace().AsDuration())
	}
	return longest, nil
}
