package scheduler

import (
	"slices"

	"github.com/troupe/troupe/messages"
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

	open, records := p.service.IsOpen(slot), len(p.records)
	ended := slices.DeleteFunc(p.records, func(task *messages.Task) bool {
		if !task.Ended() {
			r.steer(p, task)
		}
		return !task.Ended()
	})
	if len(ended) == records && open && slot < r.cursor {
		r.vacant.Insert(slot)
	}

	keep := r.history.PerSlot
	switch {
	case p.service.Removed:
		keep = 0
	case open || len(ended) < records:
		keep--
	}
	failed := p.snapshot.SlotOutcome(r.service, slot) == messages.ServiceState_SERVICE_STATE_FAILED
	for i, task := range ended {
		switch age := len(ended) - i; {
		case age > keep:
			r.ended.Delete(task.Id)
			p.Prune = append(p.Prune, task.Ref())
		case age > 1 || !failed:
			r.ended.Set(task.Id, slot)
		}
	}
}

// steer decides what is to become of a task that has not ended.
func (r *Reconciler) steer(p *pass, task *messages.Task) {
	if task.Desired == messages.DesiredState_DESIRED_STATE_STOP {
		return
	}
	if reason := r.whyStop(p, task); reason != "" {
		p.Stop = append(p.Stop, &messages.Halt{Task: task.Ref(), Reason: reason})
		if task.Node == 0 {
			p.surplus--
		}
		return
	}
	held := task.Desired == messages.DesiredState_DESIRED_STATE_HOLD
	switch loaded := p.service.Spec.Loaded; {
	case task.Node == 0:
	case loaded && !held:
		p.Unstart = append(p.Unstart, task.Ref())
	case held && !loaded && p.snapshot.Awaited(task) == nil:
		p.Release = append(p.Release, task.Ref())
	}
	switch {
	case task.Iteration != p.service.Iteration:
	case task.Revision != p.service.TemplateRevision:
		p.Refresh = append(p.Refresh, task.Ref())
	case task.Node == 0 && held:
		until, _ := p.service.NotBefore(task.Slot)
		if until <= p.now {
			p.Release = append(p.Release, task.Ref())
		} else if slots, _ := r.held.Get(until); !slices.Contains(slots, task.Slot) {
			r.held.Set(until, append(slots, task.Slot))
		}
	}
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
		return "its slot was removed"
	case outdated && !r.basis.gated:
		return "it was replaced"
	case task.Node == 0 && (outdated || task.Revision != service.TemplateRevision || !r.basis.starting || p.surplus > 0):
		return "it is not wanted as it is"
	}
	return ""
}
