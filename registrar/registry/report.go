package registry

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

const (
	maxReasonBytes = 1024
	noHealthCheck  = messages.Health_HEALTH_UNSPECIFIED
)

func (w *Writer) report(report *plumbing.Report, outcome *plumbing.Outcome) {
	for _, status := range report.GetStatuses() {
		task := w.live.taskAt(status.GetTask())
		if task == nil {
			continue
		}
		if task.Node != report.Node {
			failure := messages.Failf(forbidden, "task %d is not on node %d", task.Id, report.Node)
			outcome.Refusals = append(outcome.Refusals, &plumbing.Refusal{Task: task.Id, Failure: failure})
			continue
		}
		if len(status.ImageVolumes) > 0 && task.LiveAndWanted() {
			status = w.keepImageVolumes(task, status)
			task = w.live.taskAt(task.Ref())
		}
		if isNew(task, status) {
			w.noteForeignPorts(task, status.PortsInUse)
			w.applyStatus(task, w.live.withoutFalseSuccess(task, status))
		}
	}
}

// withoutFalseSuccess makes a task lost if it has succeeded without storing its outputs, as one has that an agent
// adopted without a journal.
func (s *Snapshot) withoutFalseSuccess(task *messages.Task, status *messages.TaskStatus) *messages.TaskStatus {
	lacksFiles := status.State == taskSucceeded && len(status.Result.GetFiles()) == 0
	if !lacksFiles || len(s.taskSpec(task).GetTemplate().GetOutputs()) == 0 {
		return status
	}
	status = proto.CloneOf(status)
	status.State, status.Reason = taskLost, "its outputs were not stored"
	return status
}

// isNew reports whether a status tells anything that is not stored yet. A task that has no node can only fail.
func isNew(task *messages.Task, status *messages.TaskStatus) bool {
	_, known := messages.TaskState_name[int32(status.State)]
	if !known || task.Ended() || task.Node == 0 && status.State != taskFailed {
		return false
	}
	return status.State > task.State || status.State == task.State &&
		(status.Restarts > task.Restarts || changesHealth(task, status) || changesProgress(task, status))
}

// changesHealth reports whether a status has a new result of a running task's health check.
func changesHealth(task *messages.Task, status *messages.TaskStatus) bool {
	_, known := messages.Health_name[int32(status.Health)]
	return known && task.Health != noHealthCheck && status.Health != noHealthCheck &&
		status.State == taskRunning && status.Restarts == task.Restarts &&
		(status.Health != task.Health || task.LiveAndWanted() && reasonOf(status) != task.Reason)
}

// changesProgress reports whether a status says something new about how a task's start is going, or about what
// holds it up as it runs. The reason of a health check is not cleared by a status without one.
func changesProgress(task *messages.Task, status *messages.TaskStatus) bool {
	early := status.State == taskAssigned || status.State == taskStarting
	heldUp := status.State == taskRunning && status.Health == noHealthCheck &&
		(task.Health == noHealthCheck || status.Reason != "")
	return (early || heldUp) && task.LiveAndWanted() && reasonOf(status) != task.Reason
}

func reasonOf(status *messages.TaskStatus) string {
	return units.Truncate(status.Reason, maxReasonBytes)
}

// applyStatus raises a task's state. If that ends it, its slot is updated in the same change, so that
// there is no moment at which an exhausted slot looks free.
func (w *Writer) applyStatus(old *messages.Task, status *messages.TaskStatus) {
	task := old.ShallowCopy()
	task.State = status.State
	task.StartedAt = cmp.Or(old.StartedAt, status.StartedAt)
	if status.Restarts > old.Restarts {
		task.Restarts = status.Restarts
		task.StartedAt = cmp.Or(status.StartedAt, old.StartedAt)
	}
	switch {
	case task.Ended():
		task.EndedAt, task.ExitCode = cmp.Or(status.EndedAt, w.now), status.ExitCode
		task.Result = status.Result
		// Whoever asked for a stop knows why better than the node does.
		if task.State != taskStopped || old.Desired != desireStop || old.Reason == "" {
			task.Reason = reasonOf(status)
		}
		w.leaveQueue(task)
	case task.State == taskRunning:
		if old.State < taskRunning && task.LiveAndWanted() {
			task.Reason = ""
		}
		w.noteHealth(old, task, status)
		if changesProgress(task, status) {
			task.Reason = reasonOf(status)
		}
	case changesProgress(task, status):
		task.Reason = reasonOf(status)
	}
	taskTable.Put(w.tx, task)
	w.markVolumesUsed(task)
	if task.Ended() {
		w.releaseSuccessors(task)
		w.recordEnd(task)
	}
}

// noteHealth sets the health of a running task, which is the caller's own copy.
func (w *Writer) noteHealth(old, task *messages.Task, status *messages.TaskStatus) {
	fresh := old.State != taskRunning || task.Restarts > old.Restarts
	if fresh && w.live.taskSpec(task).GetTemplate().GetHealth() != nil {
		task.Health = messages.Health_HEALTH_STARTING
	}
	if changesHealth(task, status) {
		task.Health = status.Health
		if task.LiveAndWanted() {
			task.Reason = reasonOf(status)
		}
	}
	if task.Handover.GetPredecessor() != nil && task.Healthy() && (fresh || !old.Healthy()) {
		task.Handover = proto.CloneOf(task.Handover)
		task.Handover.RunningSince = w.now
	}
}

// recordEnd records what an ended task means for its slot.
func (w *Writer) recordEnd(task *messages.Task) {
	service := w.live.ServiceView(task.Service)
	w.recordNodeOf(service, task)
	if task.Superseded {
		return
	}
	// A job's slots beyond its count count too, since scaling up brings them back.
	counted := service.HasSlot(task.Slot) || service.Spec.IsJob() && !service.Spec.Itemised
	if task.Iteration != service.Iteration {
		w.recordEarlierEnd(service, task)
		return
	}
	if service.Removed || !counted {
		return
	}
	if service.Spec.Gang {
		w.recordGangEnd(service, task)
		return
	}
	failedAsSuccessor := service.failedAsSuccessor(task)
	// The failure of a task that was updated in place does not count against the update, unless it is its first task.
	ofUpdate := !task.Refreshed || task.Id == service.Rollout.GetFirstTask().GetId()
	failsUpdate := failedAsSuccessor && service.Rollout.Active() && service.UpToDate(task) && ofUpdate
	if failsUpdate {
		w.markRevisionsFailed(service, true)
	}
	if finishes(task, service.Spec) || failsUpdate && service.continuesPastFailure() {
		w.takeOver(task)
	}
	if other := w.live.LastTask(task.Service, task.Slot); !other.LiveAndWanted() || other.Id > task.Id {
		w.recordSlotEnd(service, task)
		if !other.Ended() && w.live.SlotOutcome(task.Service, task.Slot) != noOutcome {
			w.stopTask(other, "its slot has finished")
		}
	} else if failedAsSuccessor {
		w.backOffSuccessor(service, task)
	}
	if failsUpdate && !service.continuesPastFailure() {
		cause := cmp.Or(task.Reason, "it exited with code 0 before it had taken over")
		w.failRollout(w.live.ServiceView(task.Service), describe.Slot(task)+": "+cause)
	}
}

// finishes reports whether a task's end is a success that calls for no other task under a spec.
func finishes(task *messages.Task, spec *messages.ServiceSpec) bool {
	return task.State == taskSucceeded && spec.Restart.Condition != messages.RestartCondition_RESTART_CONDITION_ANY
}

func (w *Writer) recordSlotEnd(service *ServiceView, task *messages.Task) {
	stored := w.live.Attempts(task.Service, task.Slot)
	switch {
	case w.live.SlotOutcome(task.Service, task.Slot) != noOutcome:
	case task.State == taskStopped && task.Desired == desireStop && w.live.NodeResources(task.Node).Schedulable:
	case task.State == taskStopped || task.State == taskLost:
		// No attempt is spent, but the next task is a restart, which `after` does not hold up.
		if stored == nil && task.StartedAt != 0 {
			attemptsTable.Put(w.tx, &plumbing.Attempts{Service: task.Service, Slot: task.Slot})
		}
	case finishes(task, service.Spec):
		attemptsTable.Delete(w.tx, stored)
		w.finishSlot(service, task.Slot, succeeded, task)
	default:
		w.spendAttempt(service, task)
	}
}

// copyOfAttempts returns what a task's slot has spent, for the caller to change and store.
func (w *Writer) copyOfAttempts(task *messages.Task) *plumbing.Attempts {
	stored := w.live.Attempts(task.Service, task.Slot)
	return cmp.Or(proto.CloneOf(stored), &plumbing.Attempts{Service: task.Service, Slot: task.Slot})
}

func (w *Writer) spendAttempt(service *ServiceView, task *messages.Task) {
	kind, outcome := "task.failed", failed
	if task.State == taskSucceeded {
		kind, outcome = "task.exited", succeeded
	}
	attempts := w.copyOfAttempts(task)
	again, next := w.countAttempt(service.Spec.Restart, task, attempts)
	if raiseMemory(service.Spec.Restart, task, attempts) && again {
		next += ", with more memory"
	}
	if !again {
		w.finishSlot(service, task.Slot, outcome, task)
	}
	attemptsTable.Put(w.tx, attempts)
	w.eventOf(service, kind, "%s, attempt %d: %s; %s", describe.Slot(task), task.Attempt, describe.End(task), next)
}

// backOff sets when the slot's next task may start.
func (w *Writer) backOff(
	policy *messages.RestartPolicy, task *messages.Task, attempts *plumbing.Attempts,
) time.Duration {
	if policy.ResetsDelay(time.Duration(task.EndedAt-task.StartedAt)) && task.StartedAt != 0 {
		attempts.Streak = 0
	}
	delay := policy.DelayAfter(attempts.Streak)
	attempts.Streak++
	attempts.NotBefore = w.now + int64(delay)
	return delay
}

// countAttempt adds an ended task to its slot's attempts. It reports whether the slot gets another task, and says
// when or why not.
func (w *Writer) countAttempt(
	policy *messages.RestartPolicy, task *messages.Task, attempts *plumbing.Attempts,
) (again bool, next string) {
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
		return false, "it is not restarted"
	case task.ExitCode != nil && slices.Contains(policy.FatalExitCodes, *task.ExitCode):
		return false, "that exit code is fatal"
	case limit > 0 && attempts.Spent >= limit:
		return false, "no attempts are left"
	}
	return true, "the next starts in " + units.Duration(w.backOff(policy, task, attempts))
}
