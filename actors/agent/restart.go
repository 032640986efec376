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

// restartable reports whether an ended task is one to restart in place while no server can replace it. Only a task
// that this agent saw running is: one that ended while the agent was away has probably been replaced already.
func (r *record) restartable() bool {
	spec := r.revision.GetSpec()
	wanted := r.sawRunning && !r.unassigned && r.task.Desired == desiredRun
	if !wanted || spec == nil || spec.IsJob() || spec.Gang || r.leased() || r.lacksSecrets() {
		return false
	}
	if r.status.GetMayStillRun() {
		// An abandoned actor must not share its fence and its PID with its successor.
		return false
	}
	policy := spec.Restart
	if limit := policy.GetMaxAttempts(); limit > 0 && r.task.Attempt+r.restarts >= limit {
		return false
	}
	switch r.status.GetState() {
	case stateSucceeded:
		return policy.Condition == messages.RestartCondition_RESTART_CONDITION_ANY
	case stateFailed:
		fatal := slices.Contains(policy.FatalExitCodes, r.status.GetExitCode())
		return policy.Condition != messages.RestartCondition_RESTART_CONDITION_NONE && !fatal
	}
	return false
}

// considerRestart restarts an ended task in place after its delay, unless a server has been reached by then.
func (t *tasks) considerRestart(c *kit.Context, r *record) {
	if t.synced && (len(r.task.Grants) > 0 || r.template().WritesData()) {
		// A server that stores this end gives the task's grants and its data to another, so it is as good as replaced.
		r.sawRunning = false
	}
	wanted := func() bool { return !t.synced && t.interrupt == nil && r.restartable() && t.unwantedInTheWay(r) == "" }
	if r.restart.Waiting() || !wanted() {
		return
	}
	policy := r.revision.Spec.Restart
	if r.status.StartedAt != 0 && policy.ResetsDelay(time.Duration(r.status.EndedAt-r.status.StartedAt)) {
		r.restartsInARow = 0
	}
	r.restart = c.After(policy.DelayAfter(r.restartsInARow), func() {
		if !wanted() {
			return
		}
		// The driver is about to forget the task. Without this end in the journal, a crash would make it look like one
		// that has yet to start.
		edit := &plumbing.EditJournal{}
		r.addTo(edit)
		r.restart = t.editJournal(c, edit, func() {
			if wanted() {
				t.restartInPlace(c, r)
			}
		})
	})
}

func (t *tasks) restartInPlace(c *kit.Context, r *record) {
	c.Log().Info("restarting a task in place, since no server can be reached",
		"service", r.revision.Spec.Name, "slot", r.task.Slot, "reason", r.status.Reason)
	r.phase = writing
	r.status, r.sent = nil, nil
	r.adopted = false
	r.confirmed = true
	r.restarts++
	r.restartsInARow++
	t.unwanted.usage = nil
	d, refs := t.Driver, []*messages.TaskRef{r.task.Ref()}
	c.Do("forget", driverTimeout, func(ctx context.Context) error { return d.Forget(ctx, refs) }, func(err error) {
		if err != nil {
			c.Fail(fmt.Errorf("restart a task in place: %w", err))
		}
		t.journalStart(r)
		t.flush(c)
	})
}
