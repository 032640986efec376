package scheduler

import (
	"cmp"
	"fmt"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// probation is how long a task must have been healthy before anything is staked on it.
	probation = time.Second
	// hearing is the least that a new reconciler waits before it finds a task overdue, since its node may
	// have had no leader to tell.
	hearing = 15 * time.Second
	// lastChance is how long a successor has to find a node once a drain's deadline has passed.
	lastChance = 2 * time.Second
)

// roll knows which of a service's slots are having their tasks replaced, and which are still to. It is
// complete once every slot has been examined.
type roll struct {
	// stale slots wait for an update, and leaving ones for a task on a node that is not draining.
	stale, leaving btree.Set[uint64]
	// changing slots count towards the parallelism, and an update has not finished with those that are behind.
	changing, behind btree.Set[uint64]
	// complete is since when the service has had all its tasks, and calm since when it has had none to replace.
	complete, calm int64
}

// frozen reports whether tasks that are out of date are to carry on for now.
func (r *Reconciler) frozen(p *pass) bool { return r.basis.gated || p.service.Rollout.Paused() }

// wanted reports whether a task is of a revision that its slot is to run for now.
func (r *Reconciler) wanted(p *pass, task *messages.Task) bool {
	return p.service.UpToDate(task) || r.basis.gated && p.service.ContinuesEarlierIteration(task)
}

// keptAsItIs reports whether a task stays because the update that would replace it is held.
func (r *Reconciler) keptAsItIs(p *pass, task *messages.Task) bool {
	return r.basis.gated && task.Iteration != p.service.Iteration
}

// whyReplace says why a task that is staying needs a successor, or returns nothing.
func (r *Reconciler) whyReplace(p *pass, task *messages.Task) (reason string, stale bool) {
	if obstacle := p.service.ReplaceReason(task); obstacle != "" && !r.keptAsItIs(p, task) {
		return obstacle, true
	}
	if drainDeadline(p, task) != 0 {
		return draining, false
	}
	return "", false
}

// drainDeadline is zero unless the task is one to move off a draining node.
func drainDeadline(p *pass, task *messages.Task) int64 {
	if p.service.Spec.IsGlobal() {
		return 0
	}
	return p.snapshot.NodeResources(task.Node).Provider.GetNode().GetDrainDeadline()
}

// drains reports whether a task is a successor only because of a drain.
func drains(task *messages.Task) bool { return task.Handover.GetPredecessor().GetReason() == draining }

// track notes how far a slot has got, from its records. It runs after its tasks have been steered.
func (r *Reconciler) track(p *pass, slot uint64) {
	r.roll.stale.Delete(slot)
	r.roll.leaving.Delete(slot)
	r.roll.changing.Delete(slot)
	r.roll.behind.Delete(slot)
	var first, last *messages.Task
	tried := false
	for _, task := range p.records {
		if task.Ended() {
			tried = tried || first != nil && drains(task)
			continue
		}
		first, last = cmp.Or(first, task), task
		if !p.service.UpToDate(task) || task.Handover.GetPredecessor() != nil && !drains(task) {
			r.roll.behind.Insert(slot)
		}
	}
	if first == nil {
		return
	}

	onTrial := last.Handover.GetPredecessor() != nil && last.Desired != messages.DesiredState_DESIRED_STATE_STOP
	if onTrial {
		r.try(p, last)
	}
	switch {
	case first != last || onTrial && (last.Node != 0 || !drains(last)) || !last.Staying() && last.Live() && !p.service.UpToDate(last):
		// What an update that is paused has left behind must not hold up a drain.
		if !p.service.Rollout.Paused() || drainDeadline(p, first) != 0 {
			r.roll.changing.Insert(slot)
		}
	case first.Staying():
		switch reason, stale := r.whyReplace(p, first); {
		case stale && (r.frozen(p) || drainDeadline(p, first) == 0):
			r.roll.stale.Insert(slot)
		case reason != "":
			r.roll.leaving.Insert(slot)
		}
	}

	if deadline := drainDeadline(p, first); deadline != 0 && first.Staying() && r.due(p, slot, deadline) && (tried || r.stranded(p, first, last)) {
		p.Stop = append(p.Stop, &messages.TaskStop{Task: first.Ref(), Reason: drainEnded})
	}
}

// stranded reports whether a slot is getting no task on another node.
func (r *Reconciler) stranded(p *pass, first, last *messages.Task) bool {
	if first == last {
		return r.roll.stale.Contains(first.Slot)
	}
	return last.Node == 0 && (r.due(p, last.Slot, last.CreatedAt+int64(lastChance)) || !FitsAny(p.snapshot, p.snapshot.Rules(r.service).ForTask(last), nil, p.snapshot.AllNodeResources()))
}

// try judges a successor that has yet to take over.
func (r *Reconciler) try(p *pass, task *messages.Task) {
	service := p.service
	switch {
	case !r.wanted(p, task):
		// A later change has overtaken it. If it is all that its slot has, it needs a successor of its own.
		if old := p.snapshot.Predecessor(task); task.Serving() && (old == nil || !old.Staying()) {
			p.TakeOver, r.again = append(p.TakeOver, task.Ref()), append(r.again, task.Slot)
		}
	case task.Serving():
		if r.hasty || r.due(p, task.Slot, r.provenAt(p, task)) {
			p.TakeOver = append(p.TakeOver, task.Ref())
		}
	case r.hasty || task.Healthy() || service.Rollout.Paused() || task.Node == 0 && (drains(task) || !service.Rollout.Active()):
	default:
		limit := service.Spec.Update.Limit()
		deadline := task.CreatedAt + int64(limit)
		for _, ref := range task.Handover.Victims {
			// The time that they take to stop is not held against it, even once their records are pruned.
			victim := p.snapshot.Task(ref.Service, ref.Slot, ref.Id)
			grace := p.snapshot.Revision(ref.Service, victim.GetRevision()).GetSpec().GetTemplate().GetStop().GetGrace()
			deadline = max(deadline, task.PlacedAt+int64(cmp.Or(grace, service.Spec.Template.Stop.Grace).AsDuration()+limit))
		}
		if task == service.FirstTask() && task.Handover.RunningSince != 0 {
			// It has been healthy, and the time that it must stay so is not held against it either.
			deadline += int64(service.Spec.Update.MinHealthyTime())
		}
		if r.due(p, task.Slot, max(deadline, r.since+int64(min(limit, hearing)))) {
			reason := fmt.Sprintf("was not healthy within %s: %s", units.Duration(limit), whatAils(p, task))
			p.Overdue = append(p.Overdue, &messages.TaskStop{Task: task.Ref(), Reason: reason})
			r.again = append(r.again, task.Slot)
		}
	}
}

// provenAt returns when a successor that serves may take over, if it stays healthy until then.
func (r *Reconciler) provenAt(p *pass, task *messages.Task) int64 {
	since := task.Handover.RunningSince
	if task != p.service.FirstTask() {
		return since + int64(probation)
	}
	// It may have crashed while its node had no leader to tell.
	span := max(p.service.Spec.Update.MinHealthyTime(), probation)
	return max(since+int64(span), r.since+int64(min(span, hearing)))
}

func whatAils(p *pass, task *messages.Task) string {
	switch {
	case task.State == messages.TaskState_TASK_STATE_RUNNING:
		return cmp.Or(task.Reason, "its health check has not passed")
	case task.Node != 0 && p.snapshot.LiveVictim(task) != nil:
		return "the task whose place it takes has not stopped"
	case task.Node != 0:
		return cmp.Or(task.Reason, "it has not started on "+p.snapshot.Provider(task.Node).GetName())
	case !task.Placeable():
		return "it waits out a restart delay"
	}
	service := p.snapshot.Rules(task.Service).ForTask(task)
	for _, pool := range service.Claims(task) {
		if !NewGranter().HasFree(p.snapshot, pool) {
			return WhyExhausted(p.snapshot, pool, 1)
		}
	}
	if FitsAny(p.snapshot, service, nil, p.snapshot.AllNodeResources()) {
		return "a voter has held it back"
	}
	return Explain(p.snapshot, service, nil).Reason
}

// replace gives the next slots their successors, as far as the parallelism allows.
func (r *Reconciler) replace(p *pass) {
	limit := int(min(cmp.Or(p.service.Spec.Update.Slots(), window), window))
	if r.hasty {
		const rounds = 16
		limit = max(limit, (r.roll.stale.Len()+r.roll.leaving.Len())/rounds)
	}
	// Until an update's first task has taken over, only drains go on. They do not wait for that task.
	awaitsFirst := p.service.Rollout.GetAwaitsFirstTask() && !r.hasty
	first := p.service.FirstTask()
	trying := awaitsFirst && first != nil
	if trying && r.roll.changing.Contains(first.Slot) {
		limit++
	}
	for r.roll.changing.Len() < limit {
		slot, ok := r.roll.leaving.PopMin()
		if !ok && !r.frozen(p) && !trying {
			slot, ok = r.roll.stale.PopMin()
		}
		if !ok {
			return
		}
		task := p.snapshot.LastTask(r.service, slot)
		if task == nil || !task.Staying() || !p.service.IsOpen(slot) {
			continue
		}
		if reason, _ := r.whyReplace(p, task); reason != "" {
			p.Replace = append(p.Replace, &messages.TaskStop{Task: task.Ref(), Reason: reason})
			r.roll.changing.Insert(slot)
			r.again = append(r.again, slot)
			trying = trying || awaitsFirst && reason != draining
		} else {
			// While it waited for its turn, its node has got the room to update it in place.
			r.examine(p, slot)
		}
	}
}

// vouch ends a service's probation and its rollout, in a pass that has nothing else to do. A task that
// crashes is replaced by a pass, so none has crashed while every pass found the service complete.
func (r *Reconciler) vouch(p *pass) (wake int64) {
	service, roll := p.service, &r.roll
	if !service.OnProbation && !service.Rollout.Active() && !service.Rollout.Paused() {
		roll.complete = 0
		return 0
	}
	// lasted reports whether something has held for so long, and keeps since when.
	lasted := func(holds bool, since *int64, span time.Duration) bool {
		if !holds {
			*since = 0
			return false
		}
		// A clock that is set back starts the span again, and does not add to it.
		*since = min(cmp.Or(*since, p.now), p.now)
		if r.hasty || p.now-*since >= int64(span) {
			return true
		}
		if at := *since + int64(span); wake == 0 || at < wake {
			wake = at
		}
		return false
	}
	complete, idle := service.Complete(), p.size() == 0
	p.EndProbation = lasted(service.OnProbation && complete && service.All.Live > 0, &roll.complete, probation) && idle

	done := roll.behind.Len() == 0 && service.All.Live == service.Current.Live && service.FirstTask() == nil
	proven := complete && (!service.OnProbation || p.EndProbation)
	switch service.Rollout.GetState() {
	case messages.RolloutState_ROLLOUT_STATE_UPDATING:
		p.EndRollout = done && idle
	case messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK:
		p.EndRollout = (lasted(done, &roll.calm, service.Spec.Update.Limit()) || done && proven) && idle
	case messages.RolloutState_ROLLOUT_STATE_PAUSED:
		p.EndRollout = done && proven && idle
	}
	return wake
}

// outlived says why a task that is out of date, and cannot be refreshed, is stopped without waiting for a
// successor, or returns nothing.
func (r *Reconciler) outlived(p *pass, task *messages.Task) string {
	service := p.service
	obstacle := service.ReplaceReason(task)
	old := p.snapshot.Predecessor(task)
	switch {
	case obstacle == "" || service.Spec.IsJob():
		return ""
	case old != nil && old.Staying() && !r.wanted(p, task):
		return obstacle
	case r.keptAsItIs(p, task) || service.UsesSuccessors() && task.Serving():
		return ""
	}
	return obstacle
}
