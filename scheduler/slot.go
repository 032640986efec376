package scheduler

import (
	"slices"
	"time"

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
		if until, _ := p.service.NotBefore(task.Slot); r.due(p, task.Slot, until) {
			p.Release = append(p.Release, task.Ref())
		}
	}
	if old := task.Handover.GetPredecessor().GetTask(); old != nil && task.State == messages.TaskState_TASK_STATE_RUNNING {
		if old := p.snapshot.Task(old.Service, old.Slot, old.Id); old != nil && old.Staying() && r.due(p, task.Slot, task.Handover.RunningSince+int64(probation)) {
			p.Relieve = append(p.Relieve, task.Ref())
		}
	}
}

// probation is how long a task that has moved must run before the one that it replaces is stopped.
const probation = time.Second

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
		return "its slot was removed"
	case outdated && !r.basis.gated:
		return "it was replaced"
	case task.Node == 0 && (outdated || task.Revision != service.TemplateRevision || !r.basis.starting || p.surplus > 0):
		return "it is not wanted as it is"
	}
	return ""
}
