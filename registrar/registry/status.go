package registry

import (
	"cmp"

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
	newest := v.SlotLimit - 1
	if v.Spec.Itemised && v.IsOpen(newest) && v.snapshot.LastTask(v.Id, newest).GetState() != taskRunning {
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

// Stuck reports whether the service will not be ready unless someone acts. The cause is its Trouble, or else its
// AbsentPartner, or else its UpstreamBlocker, or else what it is BlockedBy.
func (v *ServiceView) Stuck() bool {
	if v.Trouble() != NoTrouble || v.AbsentPartner() != "" || v.UpstreamBlocker().Permanent() {
		return true
	}
	// `after` holds up only the first task of a slot, and the replacement of tasks of earlier iterations.
	gated := v.Current.FirstInSlot > 0 || v.All.Active()-v.All.Stopping > v.Current.Active()-v.Current.Stopping
	if !gated || v.IsRollback() || v.Spec.IsJob() && v.All.Live > 0 {
		return false
	}
	return v.BlockedBy().Permanent()
}

// AbsentPartner names the first service under `with` that does not exist. It is empty for a job that has ended.
func (v *ServiceView) AbsentPartner() string {
	for _, partner := range v.Spec.Placement.With {
		if v.Outcome == noOutcome && v.snapshot.ServiceID(v.Namespace, partner) == 0 {
			return partner
		}
	}
	return ""
}

// Trouble is something about a service itself that keeps it from being ready until someone acts.
type Trouble int

// The kinds of trouble.
const (
	NoTrouble Trouble = iota
	TroubleFailed
	TroubleRemoved
	TroubleStopped
	TroublePaused
	TroubleSlotsFailed
)

// Trouble returns the first trouble that the service has.
func (v *ServiceView) Trouble() Trouble {
	switch {
	case v.Outcome == failed:
		return TroubleFailed
	case v.Outcome == succeeded && v.Spec.Schedule == nil:
		return NoTrouble
	case v.Removed:
		return TroubleRemoved
	case v.Spec.Stopped:
		return TroubleStopped
	case v.Rollout.Paused():
		return TroublePaused
	case !v.Spec.IsJob() && v.Failed > 0:
		return TroubleSlotsFailed
	}
	return NoTrouble
}

// Blocker is a service under `after` that holds up another's first tasks and its updates, or an upstream job.
type Blocker struct {
	Name string
	// Service is nil for BlockMissing.
	Service *ServiceView
	Cause   BlockCause
	// Next is what holds up this service in turn. It is set for BlockIndirect.
	Next *Blocker
}

// BlockCause says why a service is a blocker.
type BlockCause int

// The causes. Only the first can pass by itself.
const (
	BlockNotReady BlockCause = iota
	BlockMissing
	BlockRolledBack
	BlockTrouble
	BlockLoaded
	BlockIndirect
)

// Permanent reports whether there is a blocker, and it will stay until someone acts.
func (b *Blocker) Permanent() bool { return b != nil && b.Cause != BlockNotReady }

// BlockedBy returns the first permanent blocker under `after`, or else the first of any kind, or nil.
func (v *ServiceView) BlockedBy() *Blocker {
	if len(v.Spec.After) == 0 {
		return nil
	}
	return v.blockedBy(make(map[uint64]bool))
}

// blockedBy skips the services that it has seen, since many paths can lead to one.
func (v *ServiceView) blockedBy(seen map[uint64]bool) (first *Blocker) {
	for _, after := range v.Spec.After {
		other := v.snapshot.ServiceViewNamed(v.Namespace, after)
		blocker := &Blocker{Name: after, Service: other}
		switch {
		case other == nil:
			blocker.Cause = BlockMissing
		case other.Rollout.RolledBack() && other.Rollout.BeganAt == v.UpdatedAt:
			// The two were applied together, so this one may need what the other has given up.
			blocker.Cause = BlockRolledBack
		case seen[other.Id] || other.Ready():
			continue
		default:
			blocker.findCause(seen)
		}
		if blocker.Permanent() {
			return blocker
		}
		first = cmp.Or(first, blocker)
	}
	return first
}

// findCause sets the cause of a blocker that exists and is not ready.
func (b *Blocker) findCause(seen map[uint64]bool) {
	other := b.Service
	switch {
	case other.Trouble() != NoTrouble:
		b.Cause = BlockTrouble
		return
	case other.Spec.Loaded:
		b.Cause = BlockLoaded
		return
	}
	seen[other.Id] = true
	next := other.upstreamBlocker(seen)
	if !next.Permanent() && other.Current.FirstInSlot > 0 && other.Current.Live == 0 {
		next = other.blockedBy(seen)
	}
	if next.Permanent() {
		b.Cause, b.Next = BlockIndirect, next
	}
}
