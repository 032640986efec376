package registry

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const maxReasonBytes = 1024

const unchecked = messages.Health_HEALTH_UNSPECIFIED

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
		if len(status.ImageVolumes) > 0 && task.Staying() {
			status = w.keepImageVolumes(task, status)
			task = w.live.taskAt(task.Ref())
		}
		news := status.State > task.State || status.State == task.State && (status.Restarts > task.Restarts || tellsOfHealth(task, status) || tellsOfProgress(task, status))
		_, known := messages.TaskState_name[int32(status.State)]
		if news && known && !task.Ended() && (task.Node != 0 || status.State == taskFailed) {
			w.noteForeignPorts(task, status.PortsInUse)
			w.observe(task, status)
		}
	}
}

// tellsOfHealth reports whether a status has news of a running task's health check.
func tellsOfHealth(task *messages.Task, status *messages.TaskStatus) bool {
	_, known := messages.Health_name[int32(status.Health)]
	return known && task.Health != unchecked && status.Health != unchecked && status.State == taskRunning && status.Restarts == task.Restarts &&
		(status.Health != task.Health || task.Staying() && reasonOf(status) != task.Reason)
}

// tellsOfProgress reports whether a status has news of what a task waits for, or how its start is going.
func tellsOfProgress(task *messages.Task, status *messages.TaskStatus) bool {
	early := status.State == taskAssigned || status.State == messages.TaskState_TASK_STATE_STARTING
	return early && task.Staying() && reasonOf(status) != task.Reason
}

func reasonOf(status *messages.TaskStatus) string {
	return units.Truncate(status.Reason, maxReasonBytes)
}

// observe raises a task's state. If that ends it, its slot is settled in the same change, so that
// there is no moment at which an exhausted slot looks free.
func (w *Writer) observe(old *messages.Task, status *messages.TaskStatus) {
	task := old.Edit()
	task.State, task.StartedAt = status.State, cmp.Or(old.StartedAt, status.StartedAt)
	if status.Restarts > old.Restarts {
		task.Restarts, task.StartedAt = status.Restarts, cmp.Or(status.StartedAt, old.StartedAt)
	}
	switch {
	case task.Ended():
		task.EndedAt, task.ExitCode = cmp.Or(status.EndedAt, w.now), status.ExitCode
		// Whoever asked for a stop knows why better than the node does.
		if task.State != taskStopped || old.Desired != desireStop || old.Reason == "" {
			task.Reason = reasonOf(status)
		}
	case task.State == taskRunning:
		if old.State < taskRunning && task.Staying() {
			task.Reason = ""
		}
		w.noteHealth(old, task, status)
	case tellsOfProgress(task, status):
		task.Reason = reasonOf(status)
	}
	w.tasks.put(task)
	w.markVolumes(task)
	if task.Ended() {
		w.handOver(task)
		w.settle(task)
	}
}

// noteHealth completes a running task, which is the caller's own copy.
func (w *Writer) noteHealth(old, task *messages.Task, status *messages.TaskStatus) {
	fresh := old.State != taskRunning || task.Restarts > old.Restarts
	if fresh && w.live.Revision(task.Service, task.Revision).GetSpec().GetTemplate().GetHealth() != nil {
		task.Health = messages.Health_HEALTH_STARTING
	}
	if tellsOfHealth(task, status) {
		task.Health = status.Health
		if task.Staying() {
			task.Reason = reasonOf(status)
		}
	}
	if task.Handover.GetPredecessor() != nil && task.Healthy() && (fresh || !old.Healthy()) {
		task.Handover = proto.CloneOf(task.Handover)
		task.Handover.RunningSince = w.now
	}
}

// settle records what an ended task means for its slot.
func (w *Writer) settle(task *messages.Task) {
	service := w.live.ServiceView(task.Service)
	// A job's slots beyond its count are settled too, since scaling up brings them back.
	counted := service.HasSlot(task.Slot) || service.Spec.IsJob() && !service.Spec.Itemised
	if task.Iteration != service.Iteration {
		w.settleEarlier(service, task)
		return
	}
	if service.Removed || !counted {
		return
	}
	if service.Spec.Gang {
		w.settleGang(service, task)
		return
	}
	short := service.fellShort(task)
	// A task that took the update as it ran says nothing of it, unless it is the one that the update is trying.
	ofUpdate := !task.Refreshed || task.Id == service.Rollout.GetFirstTask().GetId()
	failsUpdate := short && service.Rollout.Active() && service.UpToDate(task) && ofUpdate
	if failsUpdate {
		w.markFailed(service, true)
	}
	if service.finishedBy(task) || failsUpdate && service.carriesOn() {
		w.relieve(task)
	}
	if other := w.live.LastTask(task.Service, task.Slot); !other.Staying() || other.Id > task.Id {
		w.settleSlot(service, task)
		if !other.Ended() && w.live.SlotOutcome(task.Service, task.Slot) != noOutcome {
			w.stopTask(other, "its slot has finished")
		}
	} else if short {
		w.didNotTakeOver(service, task)
	}
	if failsUpdate && !service.carriesOn() {
		w.failRollout(w.live.ServiceView(task.Service), causeOf(task))
	}
}

// finishedBy reports whether a task's end is a success that calls for no other task.
func (v *ServiceView) finishedBy(task *messages.Task) bool {
	return task.State == taskSucceeded && v.Spec.Restart.Condition != messages.RestartCondition_RESTART_CONDITION_ANY
}

func (w *Writer) settleSlot(service *ServiceView, task *messages.Task) {
	stored := w.live.Attempts(task.Service, task.Slot)
	switch {
	case w.live.SlotOutcome(task.Service, task.Slot) != noOutcome:
	case task.State == taskStopped && task.Desired == desireStop && w.live.NodeResources(task.Node).Schedulable:
	case task.State == taskStopped || task.State == taskLost:
		// No attempt is spent, but the next task is a restart, which `after` does not hold up.
		if stored == nil && task.StartedAt != 0 {
			w.attempts.put(&plumbing.Attempts{Service: task.Service, Slot: task.Slot})
		}
	case service.finishedBy(task):
		w.attempts.delete(stored)
		w.markSlot(task.Service, task.Slot, succeeded)
	default:
		w.spend(service, task, stored)
	}
}

func (w *Writer) spend(service *ServiceView, task *messages.Task, stored *plumbing.Attempts) {
	policy := service.Spec.Restart
	attempts := cmp.Or(proto.CloneOf(stored), &plumbing.Attempts{Service: task.Service, Slot: task.Slot})
	final := w.countAttempt(policy, task, attempts)
	next := final
	switch {
	case final == "":
		next = "the next starts in " + units.Duration(w.backOff(policy, task, attempts))
	case task.State == taskSucceeded:
		w.markSlot(task.Service, task.Slot, succeeded)
	default:
		w.markSlot(task.Service, task.Slot, failed)
	}
	w.attempts.put(attempts)

	kind := "task.failed"
	if task.State == taskSucceeded {
		kind = "task.exited"
	}
	w.event(kind, service.Namespace, service.Name, "%s, attempt %d: %s; %s", slotName(task), task.Attempt, cmp.Or(task.Reason, "exit code 0"), next)
}

// backOff sets when the slot's next task may start.
func (w *Writer) backOff(policy *messages.RestartPolicy, task *messages.Task, attempts *plumbing.Attempts) time.Duration {
	if policy.Steady(time.Duration(task.EndedAt-task.StartedAt)) && task.StartedAt != 0 {
		attempts.Streak = 0
	}
	delay := policy.DelayAfter(attempts.Streak)
	attempts.Streak++
	attempts.NotBefore = w.now + int64(delay)
	return delay
}

func slotName(task *messages.Task) string {
	if task.Item == "" {
		return fmt.Sprintf("slot %d", task.Slot)
	}
	return fmt.Sprintf("slot %d (%.80s)", task.Slot, task.Item)
}
