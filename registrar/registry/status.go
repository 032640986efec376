package registry

import (
	"fmt"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// State sums up the service.
func (v *ServiceView) State() messages.ServiceState {
	switch {
	case v.Outcome != noOutcome && v.Spec.Schedule == nil:
		return v.Outcome
	case v.Removed || v.Spec.Stopped:
		return messages.ServiceState_SERVICE_STATE_STOPPED
	case v.Outcome != noOutcome:
		return scheduled
	case v.Spec.Loaded:
		return messages.ServiceState_SERVICE_STATE_LOADED
	case v.Spec.IsJob() && v.Current.Live > 0:
		return messages.ServiceState_SERVICE_STATE_RUNNING
	case v.Spec.IsJob():
		return messages.ServiceState_SERVICE_STATE_WAITING
	case v.All.Live > v.Current.Live || v.Rollout.Active():
		return messages.ServiceState_SERVICE_STATE_UPDATING
	case v.Current.Running > 0:
		return messages.ServiceState_SERVICE_STATE_RUNNING
	case v.OpenSlotCount() > 0, v.Spec.IsGlobal() && v.Succeeded+v.Failed == 0:
		return messages.ServiceState_SERVICE_STATE_WAITING
	case v.Failed > 0:
		return failed
	case v.Succeeded > 0:
		return succeeded
	}
	return messages.ServiceState_SERVICE_STATE_RUNNING
}

// Ready reports whether a job has succeeded, or a service is complete and has been seen to work.
func (v *ServiceView) Ready() bool {
	if v.Spec.IsJob() {
		return v.Outcome == succeeded
	}
	return !v.Rollout.Active() && !v.Rollout.Paused() && (!v.OnProbation || v.All.Live == 0) && v.Complete()
}

// Complete reports whether a service has exactly the tasks that it should, all of them healthy. Without a
// health check, running is healthy.
func (v *ServiceView) Complete() bool {
	if v.Removed || v.Spec.Stopped || v.Spec.Loaded || v.Failed > 0 || v.All.Active() != v.Current.Healthy {
		return false
	}
	// Just after one item is swapped for another the counts agree, but the newest slot has no task.
	if newest := v.SlotLimit - 1; v.Spec.Itemised && v.IsOpen(newest) && v.snapshot.LastTask(v.Id, newest).GetState() != taskRunning {
		return false
	}
	open := v.OpenSlotCount()
	return v.Current.Running == open && (open+v.Succeeded > 0 || !v.Spec.IsGlobal())
}

// FullyLoaded reports whether a loaded service has placed all its tasks, or a loaded job its first ones.
// The rest of a job may have to wait for those to end.
func (v *ServiceView) FullyLoaded() bool {
	if !v.Spec.Loaded || !v.MayStartTasks() || v.All.Live != v.Current.HeldOnNode {
		return false
	}
	return v.Spec.IsJob() && v.All.Live > 0 || v.TasksToPlace() == 0 && v.All.Unplaced == 0
}

// StuckReason says why the service will not be ready unless someone acts, or returns nothing.
func (v *ServiceView) StuckReason() string {
	if reason := v.ownTrouble(); reason != "" {
		return v.Name + " " + reason
	}
	for _, partner := range v.Spec.Placement.With {
		if v.Outcome == noOutcome && v.snapshot.ServiceNamed(v.Namespace, partner) == nil {
			return fmt.Sprintf("%s runs only beside %s (with), which does not exist", v.Name, partner)
		}
	}
	gated := v.Current.FirstInSlot > 0 || v.All.Active()-v.All.Stopping > v.Current.Active()-v.Current.Stopping
	if !gated || v.IsRollback() || v.Spec.IsJob() && v.All.Live > 0 {
		return ""
	}
	if reason, never := v.Blocker(); never {
		return reason
	}
	return ""
}

func (v *ServiceView) ownTrouble() string {
	switch {
	case v.Outcome == failed:
		return "has failed"
	case v.Outcome == succeeded && v.Spec.Schedule == nil:
		return ""
	case v.Removed:
		return "was removed"
	case v.Spec.Stopped:
		return "is stopped"
	case v.Rollout.Paused():
		return v.RolloutFailure()
	case !v.Spec.IsJob() && v.Failed > 0:
		return fmt.Sprintf("has given up on %d of %d slots", v.Failed, v.OpenSlotCount()+v.Succeeded+v.Failed)
	}
	return ""
}

// Blocker says which service of `after` holds up first starts and rollouts, or returns nothing.
// Never is set if that will not change unless someone acts.
func (v *ServiceView) Blocker() (reason string, never bool) {
	if len(v.Spec.After) == 0 {
		return "", false
	}
	return v.blocker(make(map[uint64]bool))
}

// blocker skips the services that it has seen, since many paths can lead to one.
func (v *ServiceView) blocker(seen map[uint64]bool) (reason string, never bool) {
	for _, after := range v.Spec.After {
		other := v.snapshot.ServiceView(v.snapshot.serviceIDs.get(name{v.Namespace, after}))
		if other == nil {
			return fmt.Sprintf("waits for %s, which does not exist", after), true
		}
		if other.Rollout.Undone() && other.Rollout.BeganAt == v.UpdatedAt {
			// The two were applied together, so this one may need what the other has given up.
			return fmt.Sprintf("waits for %s, which %s", after, other.RolloutFailure()), true
		}
		if seen[other.Id] || other.Ready() {
			continue
		}
		seen[other.Id] = true
		if trouble := other.ownTrouble(); trouble != "" {
			return fmt.Sprintf("waits for %s, which %s", after, trouble), true
		}
		if other.Spec.Loaded {
			return fmt.Sprintf("waits for %s, which is loaded and has not been started", after), true
		}
		if other.Current.FirstInSlot > 0 && other.Current.Live == 0 {
			if further, never := other.blocker(seen); never {
				return fmt.Sprintf("waits for %s, which %s", after, further), true
			}
		}
		switch open := other.OpenSlotCount(); {
		case reason != "":
		case other.Outcome == scheduled:
			reason = fmt.Sprintf("waits for the first run of %s, which has a schedule: troupe rerun runs it now", after)
		case other.Spec.IsJob():
			reason = fmt.Sprintf("waits for %s to succeed (%d of %d done)", after, other.Succeeded, open+other.Succeeded+other.Failed)
		case other.Current.Running > open:
			reason = fmt.Sprintf("waits for %s, which still has %s that it no longer needs or cannot reach", after, units.Count(int(other.Current.Running-open), "task"))
		case other.Spec.Template.Health != nil:
			reason = fmt.Sprintf("waits for %s to be healthy (%d of %d pass their check)", after, other.Current.Healthy, open)
		case other.OnProbation && other.Complete():
			reason = fmt.Sprintf("waits for %s, which has just started, to stay up", after)
		default:
			reason = fmt.Sprintf("waits for %s to be healthy (%d of %d running)", after, other.Current.Running, open)
		}
	}
	return reason, false
}
