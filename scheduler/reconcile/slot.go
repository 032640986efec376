package reconcile

import (
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	reasonUnwanted = "it is not wanted as it is"
	// memoryCheck is how often a waiting task whose memory was raised is compared with the nodes.
	memoryCheck = 30 * time.Second
)

// examine decides what one slot needs, from its tasks alone.
func (p *pass) examine(slot uint64) {
	p.tasks = p.tasks[:0]
	for task := range p.snapshot.Tasks(p.serviceID, slot) {
		if task.Slot != slot {
			break
		}
		p.tasks = append(p.tasks, task)
	}

	p.notePace()
	stops := len(p.changes.Stop)
	for _, task := range p.tasks {
		if !task.Ended() && task.Desired != messages.DesiredState_DESIRED_STATE_STOP {
			p.examineTask(task)
		}
	}
	if p.service.UsesSuccessors() {
		p.trackRollout(slot)
		if len(p.changes.Stop) > stops {
			// It is examined again after this pass, and until then gets no successor.
			p.rollout.outdated.Delete(slot)
			p.rollout.draining.Delete(slot)
		}
	}

	total := len(p.tasks)
	ended := slices.DeleteFunc(p.tasks, func(task *messages.Task) bool { return !task.Ended() })
	active := total - len(ended)
	open := p.service.IsOpen(slot)
	if active == 0 && open && slot < p.createFrom {
		p.vacant.Insert(slot)
	}

	keep := p.history.PerSlot
	switch {
	case p.service.Removed:
		keep = 0
	case open || active > 0:
		keep -= max(active, 1)
	}
	failed := p.snapshot.FailedItself(p.serviceID, slot)
	// The results of a gang are made from its tasks, once the last of them has succeeded.
	awaitsGang := open && active == 0 && p.service.Spec.Gang && p.service.Spec.IsJob() && p.inputs.mayStart
	if awaitsGang {
		keep = max(keep, 1)
	}
	for i, task := range ended {
		switch age := len(ended) - i; {
		case age > keep || wasGivenBack(task):
			p.prunable.Delete(task.Id)
			p.changes.Prune = append(p.changes.Prune, task.Ref())
		case age > 1 || !failed && !awaitsGang:
			p.prunable.Set(task.Id, slot)
		default:
			// A successor may have ended, and been listed, before the task that failed the slot.
			p.prunable.Delete(task.Id)
		}
	}
}

// examineTask decides what is to become of a task that has neither ended nor been told to stop.
func (p *pass) examineTask(task *messages.Task) {
	held := task.Desired == messages.DesiredState_DESIRED_STATE_HOLD
	if reason := p.stopReason(task); reason != "" {
		p.stop(task, reason)
		if task.Node == 0 {
			p.excessUnplaced--
		}
		return
	}
	if task.Node == 0 {
		if held {
			p.releaseAfterDelay(task)
		}
		if task.MemoryBytes > 0 {
			// The nodes that could give it so much may go while it waits.
			p.dueOrWait(task.Slot, (p.now/int64(memoryCheck)+1)*int64(memoryCheck))
		}
		return
	}
	switch loaded := p.service.Spec.Loaded; {
	case loaded && task.Queued:
		p.stop(task, "its job was set to loaded")
	case loaded && !held:
		p.changes.StopAndHold = append(p.changes.StopAndHold, task.Ref())
	case held && !loaded:
		p.releaseOnNode(task)
	}
	if !p.service.UpToDate(task) && p.service.ReplaceReason(task) == "" {
		// A seat keeps its size while tasks are queued for it.
		if p.service.All.Queued == 0 {
			p.changes.Refresh = append(p.changes.Refresh, task.Ref())
		}
		// The others of this pass may take the room that it needs.
		p.again = append(p.again, task.Slot)
	}
}

func (p *pass) stop(task *messages.Task, reason string) {
	p.changes.Stop = append(p.changes.Stop, &messages.TaskStop{Task: task.Ref(), Reason: reason})
}

func (p *pass) releaseAfterDelay(task *messages.Task) {
	if until, _ := p.service.NotBefore(task.Slot); p.dueOrWait(task.Slot, until) {
		p.changes.Release = append(p.changes.Release, task.Ref())
	}
}

// releaseOnNode lets a task that is held on its node start, if nothing holds it still.
func (p *pass) releaseOnNode(task *messages.Task) {
	if !p.dueOrWait(task.Slot, p.snapshot.OldLeasesEnd(p.service.Spec)) {
		return
	}
	if p.snapshot.LiveVictim(task) == nil && !p.service.AtConcurrency() {
		p.changes.Release = append(p.changes.Release, task.Ref())
	}
	if limit := int64(p.service.Spec.Concurrency); limit > 0 && p.service.All.Live > limit && !p.service.Spec.Gang {
		// It may have to wait for the end of a task in any slot.
		p.again = append(p.again, task.Slot)
	}
}

// dueOrWait reports whether a time has come, and if not has the slot examined then.
func (p *pass) dueOrWait(slot uint64, at int64) bool {
	if slots, _ := p.timers.Get(at); at > p.now && !slices.Contains(slots, slot) {
		p.timers.Set(at, append(slots, slot))
	}
	return at <= p.now
}

// stopReason says why a task must stop, or returns nothing.
func (p *pass) stopReason(task *messages.Task) string {
	service := p.service
	switch {
	case service.Removed:
		return "its " + service.Spec.KindName() + " was removed"
	case service.Spec.Stopped:
		return "its " + service.Spec.KindName() + " was stopped"
	case task.Iteration != service.Iteration && service.Spec.IsJob():
		return "its job began again"
	case !service.HasSlot(task.Slot) && (task.Node == 0 || !service.Spec.IsGlobal()):
		// A global task whose node is draining or silent is the evictor's to deal with.
		return registry.ReasonSlotRemoved
	case task.Node != 0 && task.Desired == messages.DesiredState_DESIRED_STATE_HOLD && p.excessHeld > 0:
		p.excessHeld--
		return "its job's concurrency was lowered before it started"
	case task.Node != 0:
		return p.outdatedReason(task)
	case !p.hasWantedRevision(task) || !p.inputs.mayStart || p.excessUnplaced > 0:
		return reasonUnwanted
	case task.MemoryBytes > 0 && task.MemoryBytes != service.RaisedMemory(task.Slot):
		return reasonUnwanted
	}
	if old := p.snapshot.Predecessor(task); old != nil && old.LiveAndWanted() {
		if reason, _ := p.replaceReason(old); reason == "" || !service.UsesSuccessors() {
			return reasonUnwanted
		}
	}
	return ""
}

// outdatedReason says why a task that is out of date, and cannot be updated in place, is stopped without waiting
// for a successor, or returns nothing.
func (p *pass) outdatedReason(task *messages.Task) string {
	reason := p.service.ReplaceReason(task)
	if reason == "" || p.service.Spec.IsJob() {
		return ""
	}
	old := p.snapshot.Predecessor(task)
	superseded := old != nil && old.LiveAndWanted() && !p.hasWantedRevision(task)
	if !superseded && (p.keptByHeldUpdate(task) || p.service.UsesSuccessors() && task.Serving()) {
		return ""
	}
	return reason
}
