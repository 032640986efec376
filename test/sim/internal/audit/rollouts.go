package audit

import (
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// rolls reports whether a service's tasks are replaced by successors, and not just stopped.
func (s *service) rolls() bool { return !s.job() && !s.spec.Gang && !s.spec.Loaded && !s.idle() }

func (s *service) paused() bool {
	return s.record.Rollout.GetState() == messages.RolloutState_ROLLOUT_STATE_PAUSED
}

func (s *service) rolling() bool {
	state := s.record.Rollout.GetState()
	return state == messages.RolloutState_ROLLOUT_STATE_UPDATING ||
		state == messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK
}

// mayStopFirst is false for a service that is to start first, and whose two tasks would fit any node.
func (a *Audit) mayStopFirst(old, next *task) bool {
	s := old.service
	template := next.spec.Template
	asked := template.Resources
	switch {
	case s.spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST || s.mounts() || s.conflictsWith(s):
		return true
	case template.Leased || old.spec.Template.Leased:
		return true
	case len(template.Claims)+len(template.Ports)+len(asked.DeviceMillis) > 0 || asked.CpuMillis+asked.MemoryBytes > 0:
		return true
	case startsFirst(s.spec):
		return false
	}
	single := s.global() || len(a.slotsOf(s)) == 1
	return writesData(template) || writesData(old.spec.Template) ||
		single && isProcess(template) && next.node == old.node
}

func minHealthy(spec *messages.ServiceSpec) time.Duration {
	if given := spec.Update.GetMinHealthy(); given != nil {
		return given.AsDuration()
	}
	return 10 * time.Second
}

// ignoresFailures reports whether an update continues past a failure, because its policy says so or it has no revision
// to go back to.
func (s *service) ignoresFailures() bool {
	return s.spec.Update.GetOnFailure() == messages.UpdateFailure_UPDATE_FAILURE_CONTINUE || s.unproven
}

func (t *task) upToDate() bool {
	return t.current() && t.record.Revision == t.service.record.TemplateRevision
}

func serves(record *messages.Task) bool {
	health := record.GetHealth()
	return record.GetState() == running && (health == 0 || health == messages.Health_HEALTH_HEALTHY)
}

// handedOver returns the reason for which an update, a drain or a move may stop a task that serves, or "" if there is
// none.
func (a *Audit) handedOver(t *task) string {
	s := t.service
	inSlot := func(wanted func(*task) bool) bool {
		return a.anyTask(func(other *task) bool {
			return other != t && other.service == s && other.record.Slot == t.record.Slot && wanted(other)
		})
	}
	switch deadline := t.node.record.DrainDeadline; {
	case inSlot(func(other *task) bool {
		return serves(other.record) || serves(other.before) && other.changed == a.version ||
			other.record.State == succeeded
	}):
		return "its successor serves"
	case inSlot(func(other *task) bool { return other.node != nil && other.waitsFor(t) && a.mayStopFirst(t, other) }):
		return "its successor has a node"
	case inSlot(func(other *task) bool { return other.node != nil }) && s.ignoresFailures():
		return "its update carries on"
	case deadline != 0 &&
		(s.global() || s.mounts() || s.spec.Placement.Node != "" || a.Latest().UnixNano() >= deadline):
		return "drained"
	case t.node.overdrained > t.placed && t.record.Reason == "its node's drain reached its deadline":
		// That was decided just before the node was resumed.
		return "drained"
	}
	return ""
}

func (t *task) waitsFor(victim *task) bool {
	return slices.ContainsFunc(t.record.Handover.GetVictims(), func(ref *messages.TaskRef) bool {
		return ref.Id == victim.record.Id
	})
}

// checkMinHealthy checks a new successor in an update. Until one new task has lasted for min_healthy, only one slot may
// be tried, unless a drain forces another.
func (a *Audit) checkMinHealthy(t *task) {
	s := t.service
	old := a.tasks[t.record.Handover.Predecessor.Task.Id]
	updating := s.record.Rollout.GetState() == messages.RolloutState_ROLLOUT_STATE_UPDATING
	restoring := a.versions.restoring[revisionID{s.record.Id, t.record.Revision}]
	if !updating || restoring || s.ignoresFailures() || minHealthy(s.spec) == 0 ||
		old.node.everDrainedSince(s.changed) {
		return
	}
	var tried *task
	for _, other := range a.tasks {
		if other.service != s || other == t || !other.upToDate() {
			continue
		}
		if other.node != nil && (a.Now()-other.placedAt >= minHealthy(s.spec) || other.record.State == succeeded) {
			a.Seen["successors after min_healthy"]++
			return
		}
		replaced := a.tasks[other.record.Handover.GetPredecessor().GetTask().GetId()]
		ofUpdate := replaced != nil && !replaced.node.everDrainedSince(s.changed) && !replaced.upToDate()
		if ofUpdate && !other.ended() && other.record.Desired != wantStop &&
			(tried == nil || other.record.Id < tried.record.Id) {
			tried = other
		}
	}
	if tried != nil && !a.anyClockJumped() {
		a.Fail(Availability, "%s follows %s, and no new task has been there for %v", t, tried, minHealthy(s.spec))
	}
}

func (n *node) everDrainedSince(version uint64) bool {
	return n.record.DrainDeadline != 0 || n.changed >= version
}

// checkHeldUpdate checks a slot's first task of an update that `after` holds up. A slot whose old task has ended since
// then, and was due to restart, must not get one.
func (a *Audit) checkHeldUpdate(t *task) {
	s := t.service
	if !t.current() && t.record.Replacement {
		a.Seen["tasks of an earlier revision created"]++
	}
	policy := s.spec.Restart
	endless := policy.Condition == messages.RestartCondition_RESTART_CONDITION_ANY && policy.GetMaxAttempts() == 0
	if t.record.Replacement || !s.rolls() || !endless || len(s.spec.After) == 0 {
		return
	}
	var last *task
	for _, other := range a.tasks {
		if other.service == s && other != t && other.record.Slot == t.record.Slot &&
			(last == nil || other.record.Id > last.record.Id) {
			last = other
		}
	}
	if last != nil && last.node != nil && !last.current() && last.changed > s.changed {
		a.Fail(Availability, "%s is to wait for %v, in place of %s, which has ended", t, s.spec.After, last)
	}
}

// checkParallelism judges each task that is created for a service, and above all the successors of an update.
func (a *Audit) checkParallelism(t *task) {
	s := t.service
	if t.before == nil {
		a.checkHeldUpdate(t)
	}
	updates := func(t *task) bool {
		old := a.tasks[t.record.Handover.GetPredecessor().GetTask().GetId()]
		return old != nil && old.live() && !old.upToDate() && t.upToDate() && t.record.Desired != wantStop
	}
	if t.before != nil || !updates(t) || s.changed == a.version || s.paused() {
		return
	}
	a.Seen["successors in updates"]++
	a.checkMinHealthy(t)
	limit := 1
	if policy := s.spec.Update; policy != nil && policy.Parallelism != nil {
		limit = int(*policy.Parallelism)
	}
	drains := func(t *task) bool {
		return a.tasks[t.record.Handover.Predecessor.Task.Id].node.everDrainedSince(t.born)
	}
	under := filter(a.tasksOf(s), updates)
	if limit > 0 && minHealthy(s.spec) > 0 && slices.ContainsFunc(under, drains) {
		// A drain does not wait for the update's first task.
		limit++
	}
	if limit > 0 && len(under) > limit {
		a.Fail(Availability, "%s updates %d slots at a time, and has these successors: %v", s, limit, under)
	}
}
