package link

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// copyEntry is in the journal of an agent that the leader has found to be a copy of another. It holds the refusal.
	copyEntry = "refused-as-copy"
	// volumesPerFrame keeps a frame to about 4 MiB even if every volume belongs to the longest item.
	volumesPerFrame = 256
)

// store runs then once an operation is in the journal. If it cannot be stored, the actor fails.
func (a *agentEnd) store(c *kit.Context, what string, operation *plumbing.Operation, then func()) {
	a.Journal.Submit(c, operation, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.Fail(fmt.Errorf("store %s: %w", what, outcome.Failure))
		}
		then()
	})
}

func (a *agentEnd) storeIdentity(c *kit.Context, identity *plumbing.AgentIdentity, then func()) {
	edit := &plumbing.Operation_EditJournal{EditJournal: &plumbing.EditJournal{Identity: identity}}
	a.store(c, "the agent's identity", &plumbing.Operation{Kind: edit}, then)
}

// journaledTasks lists the tasks that may be running, or that have ended by themselves, and then the latter alone.
func (a *agentEnd) journaledTasks() (ids, ended []uint64) {
	for entry := range a.Journal.Snapshot().JournalEntries() {
		state := entry.Result.GetState()
		if state == messages.TaskState_TASK_STATE_STOPPED || state == messages.TaskState_TASK_STATE_LOST {
			continue
		}
		ids = append(ids, entry.Task.Id)
		if state.Ended() {
			ended = append(ended, entry.Task.Id)
		}
	}
	return ids, ended
}

// listVolumes tells a server that was restored from a backup which volumes the node has.
func (a *agentEnd) listVolumes(c *kit.Context) {
	for part := range slices.Chunk(slices.Collect(a.Journal.Snapshot().JournaledVolumes()), volumesPerFrame) {
		a.flow.send(c, a.flow.wrapped(&plumbing.VolumeList{Volumes: part}))
	}
	a.flow.send(c, a.flow.wrapped(&plumbing.VolumeList{Last: true}))
}

// refusedAsCopy ends the link for good. The refusal is journaled first, so that the copy cannot take the
// node at some later start, while the original happens to be restarting.
func (a *agentEnd) refusedAsCopy(c *kit.Context, refusal *messages.Failure) {
	a.disconnect(c)
	a.outage.warning.Cancel()
	a.isCopy = true
	edit := &plumbing.EditEntries{Put: []*messages.Entry{{Key: copyEntry, Value: []byte(refusal.Message)}}}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: edit}}
	a.store(c, "that the agent is a copy", operation, func() { c.Send(c.Parent(), refusal) })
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
