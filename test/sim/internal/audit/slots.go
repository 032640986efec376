package audit

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// checkEnd compares the end that is stored for a task with what really became of it.
func (a *Audit) checkEnd(t *task) {
	state := t.record.State
	if state >= running && t.record.Reason == Forged {
		a.Fail(Access, "another node's report on %s was believed", t)
	}
	if state == running {
		a.markWorked(t.service)
	}
	if state <= running || t.before.GetState() > running {
		return
	}
	a.Seen["tasks "+word(state)]++
	if state == lost {
		a.checkLost(t)
		return
	}
	if a.copyMayMistake(t) {
		t.mistaken = true
		return
	}
	reported := cmp.Or(t.reported(), t.lastRun())
	switch {
	case reported != nil && reported.result == "":
		a.Fail(Observed, "%s is stored as %s, and still runs", t, word(state))
	case state == succeeded && (reported == nil || reported.result != "ok"):
		a.Fail(Outcomes, "%s is stored as succeeded, but its run was %v", t, reported)
	case state == succeeded && reported.overran(0) && !a.machine(reported.machine).jumpedSince(reported.began):
		a.Fail(Outcomes, "%s is stored as succeeded, but its run outlasted its timeout: %v", t, reported)
	case state == failed && reported != nil && reported.result != "failed" && !reported.condemned &&
		!reported.overran(-time.Millisecond) && !a.machine(reported.machine).jumpedSince(reported.began):
		a.Fail(Outcomes, "%s is stored as failed, but its run was %v", t, reported)
	case state == succeeded:
		a.checkOutputs(t)
	case state != failed && reported != nil && reported.result == "ok" && t.service.job() &&
		!a.stoppedWhileStoring(t) && !a.machine(reported.machine).rebootedSince(reported.began):
		a.Fail(Slots, "%s is stored as %s, but its run was %v", t, word(state), reported)
	}
	if t.service.job() && t.counts() {
		a.checkSources(t)
		a.settle(t)
	}
}

// reported returns the run that the task's record describes. A later run may have been started in place since.
func (t *task) reported() *run {
	return find(t.runs, func(r *run) bool { return r.attempt == t.record.Attempt+t.record.Restarts })
}

func (a *Audit) checkLost(t *task) {
	m := a.machine(t.node.name)
	// An agent that has restarted cannot tell a task that it was about to start from one whose process it has lost.
	mislaid := t.reported() == nil && m.troubledFor(t.placedAt, a.Now()) > 0
	explained := m.rebootedSince(t.placedAt) || mislaid || a.copyMayTakeOver(t.node.name)
	if t.node.present() && t.node.changed != a.version && !explained {
		a.Fail(Undisturbed, "%s is stored as lost, though its node is ready and has not been rebooted", t)
	}
}

// settle updates the audit's own account of a job's slots.
func (a *Audit) settle(t *task) {
	s := t.service
	account := s.slot(t.record.Slot)
	if t.record.State == succeeded {
		account.task = t
	}
	switch {
	case t.record.State == failed:
		account.failures++
		account.recent++
	case t.record.State != succeeded:
	case !t.spec.Gang:
		account.succeeded = true
	case a.wholeRoundSucceeded(t):
		for _, slot := range a.slotsOf(s) {
			s.slot(slot).succeeded = true
		}
	}
}

func (a *Audit) wholeRoundSucceeded(member *task) bool {
	good := 0
	for _, t := range a.tasks {
		if t.service == member.service && t.born == member.born && t.record.State == succeeded {
			good++
		}
	}
	return good == len(a.slotsOf(member.service))
}

func (a *Audit) checkNew(t *task) {
	s := t.service
	if t.before != nil || !s.job() || !t.current() {
		return
	}
	account, limit := s.slot(t.record.Slot), s.spec.Restart.GetMaxAttempts()
	duplicate := find(a.tasksOf(s), func(other *task) bool {
		return other != t && other.record.Slot == t.record.Slot && other.staying()
	})
	switch {
	case len(t.record.Handover.GetVictims()) > 0:
		// The new task takes the place of one that was told to stop, and that may yet turn out to have finished.
	case account.succeeded:
		a.Fail(Slots, "%s was created in a slot that has succeeded", t)
	case duplicate != nil:
		a.Fail(Slots, "%s was created beside %s", t, duplicate)
	case limit > 0 && account.recent >= limit && !s.spec.Gang:
		a.Fail(Slots, "%s was created after %d failures, and max_attempts is %d", t, account.recent, limit)
	}
}

// checkMarks compares what the registry has of a job's slots with the audit's account.
func (a *Audit) checkMarks(s *service) {
	slots := a.slotsOf(s)
	outcome := s.record.Outcome
	if !s.job() && (len(slots) == 0 || s.progress != nil) || outcome == messages.ServiceState_SERVICE_STATE_SUCCEEDED {
		a.markWorked(s)
	}
	if !s.job() || s.record.Removed {
		return
	}
	var gangFailures uint32
	for _, slot := range slots {
		gangFailures += s.slot(slot).failures
	}
	policy := s.spec.Restart
	needed := policy.GetMaxAttempts()
	if len(policy.FatalExitCodes) > 0 || policy.Condition == messages.RestartCondition_RESTART_CONDITION_NONE {
		needed = 1
	}
	for _, slot := range slots {
		account, check := s.slot(slot), Slots
		failures := account.failures
		if s.spec.Gang {
			failures, check = gangFailures, Gangs
		}
		switch succeeded, failed := s.marks(slot); {
		case succeeded != account.succeeded:
			a.Fail(check, "slot %d of %s has succeeded: %t by the registry, and %t by its tasks", slot, s, succeeded,
				account.succeeded)
		case failed && (needed == 0 || failures < needed) && !a.failedUpstream(s, slot):
			a.Fail(Outcomes, "slot %d of %s has failed for good after %d failures, with max_attempts %d", slot, s,
				failures, policy.GetMaxAttempts())
		case outcome == messages.ServiceState_SERVICE_STATE_SUCCEEDED && !succeeded && !s.global() &&
			s.spec.Schedule == nil:
			a.Fail(Outcomes, "%s has succeeded, and its slot %d has not", s, slot)
		}
	}
	// A job with a schedule keeps the outcome of its last run, whatever becomes of its slots afterwards.
	if outcome == messages.ServiceState_SERVICE_STATE_FAILED && (s.spec.Schedule == nil || s.concluded == a.version) &&
		len(s.progress.GetFailed()) == 0 {
		a.Fail(Outcomes, "%s has failed, and none of its slots has", s)
	}
	if outcome != 0 && slices.ContainsFunc(a.tasksOf(s), func(t *task) bool { return t.staying() && t.current() }) {
		a.Fail(Outcomes, "%s has ended, and still has %v", s, a.tasksOf(s))
	}
}

func (a *Audit) markWorked(s *service) {
	if !s.job() || s.record.Outcome == messages.ServiceState_SERVICE_STATE_SUCCEEDED {
		a.worked[s.record.Name] = true
	}
}
