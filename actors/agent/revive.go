package agent

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// revivable reports whether an ended task is one to restart in place while no server can replace it.
// Only a task that this agent saw running is: one that ended while the agent was away has probably
// been replaced already.
func (r *record) revivable() bool {
	spec, status := r.revision.GetSpec(), r.status
	if spec == nil || spec.IsJob() || spec.Gang || r.leased() || r.lacksSecrets() || !r.sawRunning || r.dismissed || r.task.Desired != messages.DesiredState_DESIRED_STATE_RUN {
		return false
	}
	policy := spec.Restart
	if limit := policy.GetMaxAttempts(); limit > 0 && r.task.Attempt+r.restarts >= limit {
		return false
	}
	switch status.State {
	case messages.TaskState_TASK_STATE_SUCCEEDED:
		return policy.Condition == messages.RestartCondition_RESTART_CONDITION_ANY
	case messages.TaskState_TASK_STATE_FAILED:
		return policy.Condition != messages.RestartCondition_RESTART_CONDITION_NONE && !slices.Contains(policy.FatalExitCodes, status.GetExitCode())
	}
	return false
}

// considerRevival restarts the task after its delay, unless a server has been reached by then.
func (t *tasks) considerRevival(c *kit.Context, r *record) {
	if t.synced && (len(r.task.Grants) > 0 || r.revision.GetSpec().GetTemplate().WritesData()) {
		// A server that stores this end gives the task's values of pools and its data to another, so it is as good
		// as replaced.
		r.sawRunning = false
	}
	wanted := func() bool { return !t.synced && t.interrupt == nil && r.revivable() && t.strayInTheWay(r) == "" }
	if r.revival.Waiting() || !wanted() {
		return
	}
	policy := r.revision.Spec.Restart
	if r.status.StartedAt != 0 && policy.Steady(time.Duration(r.status.EndedAt-r.status.StartedAt)) {
		r.streak = 0
	}
	r.revival = c.After(policy.DelayAfter(r.streak), func() {
		if !wanted() {
			return
		}
		// The driver is about to forget the task. Without this end in the journal, a crash would make it
		// look like one that has yet to start.
		run := &plumbing.JournalEntry{Task: r.task, Instance: r.instance, Restarts: r.restarts, Result: r.status}
		edit := &plumbing.EditJournal{Put: []*plumbing.JournalEntry{run}, Revisions: []*messages.Revision{r.revision}}
		r.revival = t.Journal.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_EditJournal{EditJournal: edit}}, func(outcome *plumbing.Outcome) {
			if outcome.Failure != nil {
				c.Fail(fmt.Errorf("write the journal: %w", outcome.Failure))
			}
			if wanted() {
				t.revive(c, r)
			}
		})
	})
}

func (t *tasks) revive(c *kit.Context, r *record) {
	c.Log().Info("restarting a task in place, since no server can be reached",
		"service", r.revision.Spec.Name, "slot", r.task.Slot, "reason", r.status.Reason)
	r.phase, r.status, r.told, r.held, r.confirmed = writing, nil, nil, false, true
	t.usage = nil
	r.restarts++
	r.streak++
	forget, refs := t.Driver.Forget, []*messages.TaskRef{r.task.Ref()}
	c.Do("forget", driverTimeout, func(ctx context.Context) error { return forget(ctx, refs) }, func(err error) {
		if err != nil {
			c.Fail(fmt.Errorf("restart a task in place: %w", err))
		}
		t.enter(r)
		t.flush(c)
	})
}
