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
	return state == messages.RolloutState_ROLLOUT_STATE_UPDATING || state == messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK
}

// mayStopFirst is false for a service that is to start first, and whose two tasks would fit any node.
func (a *Audit) mayStopFirst(old, next *task) bool {
	s := old.service
	template := next.spec.Template
	asked := template.Resources
	switch {
	case s.spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST || s.mounts() || s.rivals(s):
		return true
	case template.Leased || old.spec.Template.Leased:
		return true
	case len(template.Claims)+len(template.Ports)+len(asked.DeviceMillis) > 0 || asked.CpuMillis+asked.MemoryBytes > 0:
		return true
	case startsFirst(s.spec):
		return false
	}
	single := s.global() || len(a.slotsOf(s)) == 1
	return writesData(template) || writesData(old.spec.Template) || single && isProcess(template) && next.node == old.node
}

func minHealthy(spec *messages.ServiceSpec) time.Duration {
	if given := spec.Update.GetMinHealthy(); given != nil {
		return given.AsDuration()
	}
	return 10 * time.Second
}

// carriesOn reports whether an update goes on past a failure, because it is to or has nothing to go back to.
func (s *service) carriesOn() bool {
	return s.spec.Update.GetOnFailure() == messages.UpdateFailure_UPDATE_FAILURE_CONTINUE || s.unproven
}

func (t *task) upToDate() bool {
	return t.current() && t.record.Revision == t.service.record.TemplateRevision
}

func serves(record *messages.Task) bool {
	health := record.GetHealth()
	return record.GetState() == running && (health == 0 || health == messages.Health_HEALTH_HEALTHY)
}

// handedOver says why an update, a drain or a move may stop a task that serves, or returns nothing.
func (a *Audit) handedOver(t *task) string {
	s := t.service
	inSlot := func(wanted func(*task) bool) bool {
		return a.anyTask(func(other *task) bool {
			return other != t && other.service == s && other.record.Slot == t.record.Slot && wanted(other)
		})
	}
	switch deadline := t.node.record.DrainDeadline; {
	case inSlot(func(other *task) bool {
		return serves(other.record) || serves(other.before) && other.changed == a.version || other.record.State == succeeded
	}):
		return "its successor serves"
	case inSlot(func(other *task) bool { return other.node != nil && other.waitsFor(t) && a.mayStopFirst(t, other) }):
		return "its successor has a node"
	case inSlot(func(other *task) bool { return other.node != nil }) && s.carriesOn():
		return "its update carries on"
	case deadline != 0 && (s.global() || s.mounts() || s.spec.Placement.Node != "" || a.Latest().UnixNano() >= deadline):
		return "drained"
	case t.node.overdrained > t.placed && t.record.Reason == "its node's drain reached its deadline":
		// That was decided just before the node was resumed.
		return "drained"
	}
	return ""
}

func (t *task) waitsFor(victim *task) bool {
	return slices.ContainsFunc(t.record.Handover.GetVictims(), func(ref *messages.TaskRef) bool { return ref.Id == victim.record.Id })
}

// checkParallelism judges each successor that an update creates.
func (a *Audit) checkParallelism(t *task) {
	s := t.service
	updates := func(t *task) bool {
		old := a.tasks[t.record.Handover.GetPredecessor().GetTask().GetId()]
		return old != nil && old.live() && !old.upToDate() && t.upToDate() && t.record.Desired != wantStop
	}
	if t.before != nil || !updates(t) || s.changed == a.version || s.paused() {
		return
	}
	a.Seen["successors in updates"]++
	limit := 1
	if policy := s.spec.Update; policy != nil && policy.Parallelism != nil {
		limit = int(*policy.Parallelism)
	}
	drains := func(t *task) bool {
		n := a.tasks[t.record.Handover.Predecessor.Task.Id].node
		return n.record.DrainDeadline != 0 || n.changed >= t.born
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
