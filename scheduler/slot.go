package scheduler

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// examine decides what one slot needs, from its records alone.
func (r *Reconciler) examine(p *pass, slot uint64) {
	p.records = p.records[:0]
	for task := range p.snapshot.Tasks(r.service, slot) {
		if task.Slot != slot {
			break
		}
		p.records = append(p.records, task)
	}

	stops := len(p.Stop)
	for _, task := range p.records {
		if !task.Ended() {
			r.steer(p, task)
		}
	}
	if p.service.UsesSuccessors() {
		r.track(p, slot)
		if len(p.Stop) > stops {
			// It is examined again after this pass, and until then gets no successor.
			r.roll.stale.Delete(slot)
			r.roll.leaving.Delete(slot)
		}
	}

	open, records := p.service.IsOpen(slot), len(p.records)
	ended := slices.DeleteFunc(p.records, func(task *messages.Task) bool { return !task.Ended() })
	if len(ended) == records && open && slot < r.cursor {
		r.vacant.Insert(slot)
	}

	keep := r.history.PerSlot
	switch {
	case p.service.Removed:
		keep = 0
	case open || len(ended) < records:
		keep -= max(records-len(ended), 1)
	}
	failed := p.snapshot.SlotOutcome(r.service, slot) == messages.ServiceState_SERVICE_STATE_FAILED
	for i, task := range ended {
		switch age := len(ended) - i; {
		case age > keep:
			r.ended.Delete(task.Id)
			p.Prune = append(p.Prune, task.Ref())
		case age > 1 || !failed:
			r.ended.Set(task.Id, slot)
		default:
			// A successor may have ended, and been listed, before the task that failed the slot.
			r.ended.Delete(task.Id)
		}
	}
}

// steer decides what is to become of a task that has not ended.
func (r *Reconciler) steer(p *pass, task *messages.Task) {
	if task.Desired == messages.DesiredState_DESIRED_STATE_STOP {
		return
	}
	if reason := r.whyStop(p, task); reason != "" {
		p.Stop = append(p.Stop, &messages.TaskStop{Task: task.Ref(), Reason: reason})
		if task.Node == 0 {
			p.surplus--
		}
		return
	}
	held := task.Desired == messages.DesiredState_DESIRED_STATE_HOLD
	switch loaded := p.service.Spec.Loaded; {
	case task.Node == 0:
	case loaded && !held:
		p.StopAndHold = append(p.StopAndHold, task.Ref())
	case held && !loaded:
		r.unhold(p, task)
	}
	switch {
	case task.Node == 0 && held:
		if until, _ := p.service.NotBefore(task.Slot); r.due(p, task.Slot, until) {
			p.Release = append(p.Release, task.Ref())
		}
	case task.Node != 0 && !p.service.UpToDate(task) && p.service.ReplaceReason(task) == "":
		// The others of this pass may take the room that it needs.
		p.Refresh, r.again = append(p.Refresh, task.Ref()), append(r.again, task.Slot)
	}
}

// unhold lets a task that is held on its node start, if nothing holds it still.
func (r *Reconciler) unhold(p *pass, task *messages.Task) {
	if p.snapshot.LiveVictim(task) == nil && !p.service.AtConcurrency() {
		p.Release = append(p.Release, task.Ref())
	}
	if limit := int64(p.service.Spec.Concurrency); limit > 0 && p.service.All.Live > limit && !p.service.Spec.Gang {
		// It may have to wait for the end of a task in any slot.
		r.again = append(r.again, task.Slot)
	}
}

// due reports whether a time has come, and if not has the slot examined then.
func (r *Reconciler) due(p *pass, slot uint64, at int64) bool {
	if slots, _ := r.held.Get(at); at > p.now && !slices.Contains(slots, slot) {
		r.held.Set(at, append(slots, slot))
	}
	return at <= p.now
}

func (r *Reconciler) whyStop(p *pass, task *messages.Task) string {
	service, noun := p.service, p.service.Spec.Noun()
	outdated := task.Iteration != service.Iteration
	switch {
	case service.Removed:
		return "its " + noun + " was removed"
	case service.Spec.Stopped:
		return "its " + noun + " was stopped"
	case outdated && service.Spec.IsJob():
		return "its job began again"
	case !service.HasSlot(task.Slot) && (task.Node == 0 || !service.Spec.IsGlobal()):
		// A global task whose node is draining or silent is the evictor's to deal with.
		return registry.ReasonSlotRemoved
	case task.Node != 0 && task.Desired == messages.DesiredState_DESIRED_STATE_HOLD && p.crowd > 0:
		p.crowd--
		return "its job's concurrency was lowered before it started"
	case task.Node != 0:
		return r.outlived(p, task)
	case !r.wanted(p, task) || !r.basis.starting || p.surplus > 0:
		return unwanted
	}
	if old := p.snapshot.Predecessor(task); old != nil && old.Staying() {
		if reason, _ := r.whyReplace(p, old); reason == "" || !service.UsesSuccessors() {
			return unwanted
		}
	}
	return ""
}

const unwanted = "it is not wanted as it is"
