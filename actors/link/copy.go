package link

import (
	"fmt"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// copyEntry is in the journal of an agent that the leader has found to be a copy of another. It holds the refusal.
const copyEntry = "refused-as-copy"

// refusedAsCopy ends the link for good. The refusal is journaled first, so that the copy cannot take the
// node at some later start, while the original happens to be restarting.
func (a *agentEnd) refusedAsCopy(c *kit.Context, refusal *messages.Failure) {
	a.disconnect(c)
	a.outage.warning.Cancel()
	a.isCopy = true
	edit := &plumbing.EditEntries{Put: []*messages.Entry{{Key: copyEntry, Value: []byte(refusal.Message)}}}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: edit}}
	a.Journal.Submit(c, operation, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.Fail(fmt.Errorf("store that the agent is a copy: %w", outcome.Failure))
		}
		c.Send(c.Parent(), refusal)
	})
}

// wasRefusedAsCopy repeats the refusal that the journal has, if any.
func (a *agentEnd) wasRefusedAsCopy(c *kit.Context) bool {
	entry := a.Journal.Snapshot().Entry(copyEntry)
	if entry == nil {
		return false
	}
	a.isCopy = true
	c.Log().Warn("the leader has refused this agent", "reason", string(entry.Value))
	c.Send(c.Parent(), messages.Failf(messages.FailureCode_FAILURE_CODE_FORBIDDEN, "%s", entry.Value))
	return true
}
