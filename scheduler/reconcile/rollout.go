package reconcile

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/evict"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
)

const (
	// Probation is how long a task must have been healthy before anything relies on it.
	Probation = time.Second
	// reportGrace is the least that a new reconciler waits before it finds a task overdue, since its node may
	// have had no leader to report to.
	reportGrace = 15 * time.Second
	// placementGrace is how long a successor has to find a node once a drain's deadline has passed.
	placementGrace = 2 * time.Second
)

// rollout knows which of a service's slots are having their tasks replaced, and which are still to. It is
// complete once every slot has been examined.
type rollout struct {
	// outdated slots wait for an update, and draining ones for a task on a node that is not draining.
	outdated, draining btree.Set[uint64]
	// changing slots count towards the parallelism. The update is not done while there are unfinished ones.
	changing, unfinished btree.Set[uint64]
	// completeSince is since when the service has had all its tasks, and doneSince since when it has had none to
	// replace. Each is zero while that is not so.
	completeSince, doneSince int64
}

// updatesWait reports whether tasks that are out of date are to carry on for now.
func (p *pass) updatesWait() bool { return p.inputs.updateHeld || p.service.Rollout.Paused() }

// hasWantedRevision reports whether a task is of a revision that its slot is to run for now.
func (p *pass) hasWantedRevision(task *messages.Task) bool {
	return p.service.UpToDate(task) || p.inputs.updateHeld && p.service.ContinuesEarlierIteration(task)
}

// keptByHeldUpdate reports whether a task stays because the update that would replace it is held.
func (p *pass) keptByHeldUpdate(task *messages.Task) bool {
	return p.inputs.updateHeld && task.Iteration != p.service.Iteration
}

// replaceReason says why a task that is staying needs a successor, or returns nothing.
func (p *pass) replaceReason(task *messages.Task) (reason string, outdated bool) {
	if reason := p.service.ReplaceReason(task); reason != "" && !p.keptByHeldUpdate(task) {
		return reason, true
	}
	if p.drainDeadline(task) != 0 {
		return registry.ReasonDraining, false
	}
	return "", false
}

// drainDeadline is zero unless the task is one to move off a draining node.
func (p *pass) drainDeadline(task *messages.Task) int64 {
	if p.service.Spec.IsGlobal() {
		return 0
	}
	return p.snapshot.NodeResources(task.Node).Provider.GetNode().GetDrainDeadline()
}

// isForDrain reports whether a task is a successor only because of a drain.
func isForDrain(task *messages.Task) bool {
	return task.Handover.GetPredecessor().GetReason() == registry.ReasonDraining
}

// trackRollout notes how far a slot has got. It runs after the slot's tasks have been examined.
func (p *pass) trackRollout(slot uint64) {
	r := &p.rollout
	r.outdated.Delete(slot)
	r.draining.Delete(slot)
	r.changing.Delete(slot)
	r.unfinished.Delete(slot)
	// first and last are the oldest and the newest task that have not ended.
	var first, last *messages.Task
	drainFailed := false
	for _, task := range p.tasks {
		if task.Ended() {
			drainFailed = drainFailed || first != nil && isForDrain(task)
			continue
		}
		first = cmp.Or(first, task)
		last = task
		if !p.service.UpToDate(task) || task.Handover.GetPredecessor() != nil && !isForDrain(task) {
			r.unfinished.Insert(slot)
		}
	}
	if first == nil {
		return
	}

	isSuccessor := last.Handover.GetPredecessor() != nil && last.Desired != messages.DesiredState_DESIRED_STATE_STOP
	if isSuccessor {
		p.examineSuccessor(last)
	}
	drainEnds := p.drainDeadline(first)
	outdatedIsStopping := !last.LiveAndWanted() && last.Live() && !p.service.UpToDate(last)
	switch {
	case first != last || isSuccessor && (last.Node != 0 || !isForDrain(last)) || outdatedIsStopping:
		// What an update that is paused has left behind must not hold up a drain.
		if !p.service.Rollout.Paused() || drainEnds != 0 {
			r.changing.Insert(slot)
		}
	case first.LiveAndWanted():
		switch reason, outdated := p.replaceReason(first); {
		case outdated && (p.updatesWait() || drainEnds == 0):
			r.outdated.Insert(slot)
		case reason != "":
			r.draining.Insert(slot)
		}
	}

	if drainEnds != 0 && first.LiveAndWanted() && p.dueOrWait(slot, drainEnds) &&
		(drainFailed || p.cannotMove(first, last)) {
		p.stop(first, evict.ReasonDrainDeadline)
	}
}

// cannotMove reports whether a slot is getting no task on another node.
func (p *pass) cannotMove(first, last *messages.Task) bool {
	if first == last {
		return p.rollout.outdated.Contains(first.Slot)
	}
	return last.Node == 0 && (p.dueOrWait(last.Slot, last.CreatedAt+int64(placementGrace)) ||
		!place.FitsAny(p.snapshot.PlacementRules(p.serviceID).ForTask(last), nil, p.snapshot.AllNodeResources()))
}

// examineSuccessor decides whether a successor takes over, is overdue, or has more time.
func (p *pass) examineSuccessor(task *messages.Task) {
	state := p.service.Rollout
	switch {
	case !p.hasWantedRevision(task):
		// A later change has overtaken it. If it is all that its slot has, it needs a successor of its own.
		if old := p.snapshot.Predecessor(task); task.Serving() && (old == nil || !old.LiveAndWanted()) {
			p.changes.TakeOver = append(p.changes.TakeOver, task.Ref())
			p.again = append(p.again, task.Slot)
		}
	case task.Serving():
		if p.dryRun || p.dueOrWait(task.Slot, p.takeOverTime(task)) {
			p.changes.TakeOver = append(p.changes.TakeOver, task.Ref())
		}
	case p.dryRun || task.Healthy() || state.Paused() || task.Node == 0 && (isForDrain(task) || !state.Active()):
		// It has no deadline.
	case p.dueOrWait(task.Slot, p.healthDeadline(task)):
		reason := explain.Overdue(p.service, task)
		p.changes.Overdue = append(p.changes.Overdue, &messages.TaskStop{Task: task.Ref(), Reason: reason})
		p.again = append(p.again, task.Slot)
	}
}

// takeOverTime returns when a successor that serves may take over, if it stays healthy until then.
func (p *pass) takeOverTime(task *messages.Task) int64 {
	since := task.Handover.RunningSince
	if task != p.service.FirstTask() {
		if p.service.Spec.OnDemand() {
			// A shard starts with no actors, so a moment more would show nothing.
			return since
		}
		return since + int64(Probation)
	}
	// It may have crashed while its node had no leader to report to.
	span := max(p.service.Spec.Update.MinHealthyTime(), Probation)
	return max(since+int64(span), p.startedAt+int64(min(span, reportGrace)))
}

// healthDeadline returns when a successor that is not healthy is overdue.
func (p *pass) healthDeadline(task *messages.Task) int64 {
	spec := p.service.Spec
	limit := spec.Update.DeadlineTime()
	at := task.CreatedAt + int64(limit)
	for _, ref := range task.Handover.Victims {
		// The time that they take to stop is not held against it, even once their records are pruned.
		victim := p.snapshot.Task(ref.Service, ref.Slot, ref.Id)
		grace := p.snapshot.Revision(ref.Service, victim.GetRevision()).GetSpec().GetTemplate().GetStop().GetGrace()
		at = max(at, task.PlacedAt+int64(cmp.Or(grace, spec.Template.Stop.Grace).AsDuration()+limit))
	}
	if task == p.service.FirstTask() && task.Handover.RunningSince != 0 {
		// It has been healthy, and the time that it must stay so is not held against it either.
		at += int64(spec.Update.MinHealthyTime())
	}
	return max(at, p.startedAt+int64(min(limit, reportGrace)))
}

// replaceTasks gives the next slots their successors, as far as the parallelism allows.
func (p *pass) replaceTasks() {
	r := &p.rollout
	limit := int(min(cmp.Or(p.service.SlotsAtOnce(), maxUnplaced), maxUnplaced))
	if p.dryRun {
		const batches = 16
		limit = max(limit, (r.outdated.Len()+r.draining.Len())/batches)
	}
	// Until an update's first task has taken over, only drains go on. They do not wait for that task.
	awaitsFirst := p.service.Rollout.GetAwaitsFirstTask()
	first := p.service.FirstTask()
	tryingFirst := awaitsFirst && first != nil
	if tryingFirst && r.changing.Contains(first.Slot) {
		limit++
	}
	for r.changing.Len() < limit {
		slot, ok := r.draining.PopMin()
		if !ok && !p.updatesWait() && !tryingFirst {
			slot, ok = r.outdated.PopMin()
		}
		if !ok {
			return
		}
		task := p.snapshot.LastTask(p.serviceID, slot)
		if task == nil || !task.LiveAndWanted() || !p.service.IsOpen(slot) {
			continue
		}
		if reason, _ := p.replaceReason(task); reason != "" {
			p.changes.Replace = append(p.changes.Replace, &messages.TaskStop{Task: task.Ref(), Reason: reason})
			r.changing.Insert(slot)
			p.again = append(p.again, slot)
			tryingFirst = tryingFirst || awaitsFirst && reason != registry.ReasonDraining
		} else {
			// While the slot waited, its node has got the room to update the task in place.
			p.examine(slot)
		}
	}
}

// endProbationAndRollout ends them only in a pass that has nothing else to do. A task that crashes is
// replaced by a pass, so none has crashed while every pass found the service complete.
func (p *pass) endProbationAndRollout() {
	service, r := p.service, &p.rollout
	if !service.OnProbation && !service.Rollout.Active() && !service.Rollout.Paused() {
		r.completeSince = 0
		return
	}
	complete := service.Complete()
	idle := p.size() == 0
	survived := p.hasLasted(service.OnProbation && complete && service.All.Live > 0, &r.completeSince, Probation)
	p.changes.EndProbation = survived && idle

	done := r.unfinished.Len() == 0 && service.All.Live == service.Current.Live && service.FirstTask() == nil
	proven := done && complete && (!service.OnProbation || survived)
	switch service.Rollout.GetState() {
	case messages.RolloutState_ROLLOUT_STATE_UPDATING:
		p.changes.EndRollout = done && idle
	case messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK:
		timedOut := p.hasLasted(done, &r.doneSince, service.Spec.Update.DeadlineTime())
		p.changes.EndRollout = (timedOut || proven) && idle
	case messages.RolloutState_ROLLOUT_STATE_PAUSED:
		p.changes.EndRollout = proven && idle
	}
}

// hasLasted reports whether a condition has held for a span of time. It keeps since when, and asks for a pass
// at the end of the span.
func (p *pass) hasLasted(holds bool, since *int64, span time.Duration) bool {
	if !holds {
		*since = 0
		return false
	}
	// A clock that is set back starts the span again, and does not add to it.
	*since = min(cmp.Or(*since, p.now), p.now)
	if p.dryRun || p.now-*since >= int64(span) {
		return true
	}
	p.wakeAt(*since + int64(span))
	return false
}
