package registry

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

func (w *Writer) reconcile(pass *plumbing.Reconcile) *messages.Failure {
	service := w.live.Service(pass.GetService())
	if service == nil {
		return messages.Failf(notFound, "service %d is gone", pass.GetService())
	}
	if service.Generation != pass.Generation {
		return messages.Failf(stale, "%s has changed since generation %d", service.Name, pass.Generation)
	}

	view := w.live.ServiceView(service.Id)
	if pass.Tick != 0 {
		return w.tick(view, pass.Tick)
	}
	if pass.Expire != 0 {
		return w.expire(view, pass.Expire)
	}
	for _, stop := range pass.Stop {
		task := w.ownTask(service, stop.Task)
		if !view.awaitsSuccessor(task, stop.Reason) && !view.regainedSlot(task, stop.Reason) {
			w.stopTask(task, stop.Reason)
		}
	}
	for _, ref := range pass.Release {
		if task := w.ownTask(service, ref); task.GetDesired() == desireHold && task.Node == 0 {
			w.setDesired(task, desireRun)
		} else if task != nil && task.Live() {
			w.releaseHeld(task)
		}
	}
	for _, ref := range pass.Refresh {
		w.refresh(view, w.ownTask(service, ref))
	}
	for _, ref := range pass.TakeOver {
		if task := w.ownTask(service, ref); task != nil && task.Serving() {
			w.takeOver(task)
		}
	}
	for _, stop := range pass.Replace {
		w.replace(view, stop)
	}
	for _, ref := range pass.StopAndHold {
		w.stopAndHold(w.live.ServiceView(service.Id), w.ownTask(service, ref))
	}
	for _, ref := range pass.Prune {
		if task := w.ownTask(service, ref); task.GetState().Ended() {
			taskTable.Delete(w.tx, task)
		}
	}
	if failure := w.create(w.live.ServiceView(service.Id), pass.Create); failure != nil {
		return failure
	}
	w.queueAndRecall(pass)
	if pass.EndProbation && w.live.ServiceView(service.Id).Complete() {
		w.setProbation(service.Id, false)
	}
	if pass.EndRollout {
		w.endRollout(w.live.ServiceView(service.Id))
	}
	for _, stop := range pass.Overdue {
		w.handleOverdue(w.live.ServiceView(service.Id), stop)
	}
	w.pruneRevisions(w.live.Service(service.Id))

	switch {
	case pass.Purge:
		return w.purge(service)
	case pass.Conclude:
		return w.endJob(w.live.ServiceView(service.Id))
	}
	return nil
}

// ReasonSlotRemoved is the reason to stop a task whose service no longer has its slot.
const ReasonSlotRemoved = "its slot was removed"

// regainedSlot reports whether a global task has been placed since its reconciler found that its node was no slot.
// Nodes change without a new generation, and only the evictor stops a placed task on account of its node.
func (v *ServiceView) regainedSlot(task *messages.Task, reason string) bool {
	return reason == ReasonSlotRemoved && v.Spec.IsGlobal() && task.GetNode() != 0
}

func (w *Writer) ownTask(service *plumbing.Service, ref *messages.TaskRef) *messages.Task {
	return w.live.Task(service.Id, ref.GetSlot(), ref.GetId())
}

func (w *Writer) setDesired(task *messages.Task, desired messages.DesiredState) {
	next := task.ShallowCopy()
	next.Desired = desired
	taskTable.Put(w.tx, next)
}

func (w *Writer) stopTask(task *messages.Task, reason string) {
	switch {
	case task == nil || task.Ended() || task.Desired == desireStop:
	case task.Node == 0:
		taskTable.Delete(w.tx, task)
	default:
		next := task.ShallowCopy()
		next.Desired, next.Reason = desireStop, reason
		taskTable.Put(w.tx, next)
	}
}

func (w *Writer) create(service *ServiceView, slots []uint64) *messages.Failure {
	switch {
	case len(slots) == 0:
		return nil
	case !service.MayStartTasks():
		return messages.Failf(stale, "%s starts no more tasks", service.Name)
	case service.Spec.Gang && (service.All.Active() > 0 || uint64(len(slots)) != service.Slots):
		return messages.Failf(stale, "%s is a gang, whose tasks are created together once the last have ended",
			service.Name)
	case int64(len(slots)) > service.ConcurrencyLeft():
		return messages.Failf(stale, "%s would exceed its concurrency of %d", service.Name, service.Spec.Concurrency)
	}
	upstream := service.Upstream()
	for _, slot := range slots {
		if !service.IsOpen(slot) {
			return messages.Failf(stale, "slot %d of %s has finished or is gone", slot, service.Name)
		}
		if !upstream.Allows(slot) {
			return messages.Failf(stale, "slot %d of %s waits for an upstream job", slot, service.Name)
		}
		last := w.live.LastTask(service.Id, slot)
		if last != nil && !last.Ended() {
			return messages.Failf(stale, "slot %d of %s has a task", slot, service.Name)
		}
		task := w.newTask(service, slot)
		taskTable.Put(w.tx, task)
		w.firstTaskInEmptySlot(task, last)
	}
	w.setProbation(service.Id, needsProbation(service.Spec))
	return nil
}

// newTask returns the next task of a slot that has none.
func (w *Writer) newTask(service *ServiceView, slot uint64) *messages.Task {
	attempts := w.live.Attempts(service.Id, slot)
	if revision := service.earlierRevisionFor(attempts); revision != 0 {
		return w.buildTask(service, slot, revision, attempts.EarlierIteration)
	}
	return w.upToDateTask(service, slot)
}

// upToDateTask returns a task of the current template. Attempts that earlier iterations spent in its slot do not count.
func (w *Writer) upToDateTask(service *ServiceView, slot uint64) *messages.Task {
	attempts := w.live.Attempts(service.Id, slot)
	followsEarlier := attempts.GetEarlierRevision() != 0
	if followsEarlier {
		attemptsTable.Delete(w.tx, attempts)
	}
	task := w.buildTask(service, slot, service.TemplateRevision, service.Iteration)
	task.Replacement = task.Replacement || followsEarlier && !service.UpdateHeld()
	return task
}

func (w *Writer) buildTask(service *ServiceView, slot uint64, revision, iteration uint32) *messages.Task {
	attempts := w.live.Attempts(service.Id, slot)
	task := &messages.Task{
		Service: service.Id, Slot: slot, Id: nextID(&w.editMeta().LastTask), Revision: revision, Iteration: iteration,
		Attempt: attempts.GetRuns() + 1, Replacement: attempts != nil || service.IsRollback(),
		State: taskNew, Desired: desireRun, CreatedAt: w.now,
	}
	if service.Spec.Itemised {
		task.Item = w.live.Item(service.Id, slot)
	}
	task.Inputs = service.inputsOf(slot)
	if attempts.GetMemoryBytes() > 0 {
		task.MemoryBytes = service.RaisedMemory(slot)
	}
	if at, _ := service.NotBefore(slot); at > w.now {
		task.Desired = desireHold
	}
	return task
}

func (w *Writer) endJob(job *ServiceView) *messages.Failure {
	if job.Outcome != noOutcome {
		return nil
	}
	next := proto.CloneOf(job.Service)
	next.Outcome, next.EndedAt = job.FinalOutcome(), w.now
	took := w.since(job.StartedAt)
	switch next.Outcome {
	case succeeded:
		w.eventOf(job, "job.succeeded", "%s in %s", units.Count(uint64(job.Succeeded), "slot"), took)
	case failed:
		w.eventOf(job, "job.failed", "%d failed, %d succeeded and %d not run, in %s", job.Failed, job.Succeeded,
			job.OpenSlotCount(), took)
	default:
		return messages.Failf(stale, "%s has not ended", job.Name)
	}
	serviceTable.Put(w.tx, next)
	return nil
}

func (w *Writer) purge(service *plumbing.Service) *messages.Failure {
	if !service.Removed {
		return messages.Failf(stale, "%s has not been removed", service.Name)
	}
	for range w.live.Tasks(service.Id, 0) {
		return messages.Failf(stale, "%s still has tasks", service.Name)
	}
	w.forgetSlots(service.Id, 0)
	w.dropItems(proto.CloneOf(service))
	for _, revision := range slices.Collect(w.live.Revisions(service.Id)) {
		w.deleteRevision(revision)
	}
	endedRunTable.DeleteAll(w.tx, endedRunTable.Group(w.live.db, key{a: service.Id}))
	serviceNodeTable.DeleteAll(w.tx, serviceNodeTable.Group(w.live.db, key{a: service.Id}))
	gangTable.Delete(w.tx, w.live.GangPlacement(service.Id))
	serviceTable.Delete(w.tx, service)
	return nil
}

// NextTick returns when a job's schedule ticks next, which may have passed, or the zero time for never.
func (v *ServiceView) NextTick() time.Time {
	if v.Spec.Schedule == nil || v.Spec.Stopped || v.Removed {
		return time.Time{}
	}
	return v.Spec.Schedule.Next(time.Unix(0, v.LastTick))
}

// tick handles all of a schedule's ticks up to a time. That time is stored in the same change as the run that they
// begin, so no leader can run a tick again, whatever its clock says.
func (w *Writer) tick(job *ServiceView, through int64) *messages.Failure {
	due := job.NextTick()
	if due.IsZero() || due.UnixNano() > through {
		return messages.Failf(stale, "%s has no tick due", job.Name)
	}
	service := proto.CloneOf(job.Service)
	service.LastTick = through
	when := due.Format("2006-01-02 15:04:05 MST")
	if job.Spec.Schedule.Next(due).UnixNano() <= through {
		when += " and all since"
	}
	if job.Outcome == noOutcome && !job.Spec.Schedule.Replace {
		w.eventOf(job, "job.skipped", "the tick of %s, because iteration %d has been going for %s (overlap: forbid)",
			when, job.Iteration, w.since(job.StartedAt))
	} else {
		w.nextIteration(service)
		service.Generation++
		w.eventOf(job, "job.ticked", "iteration %d, for the tick of %s", service.Iteration, when)
	}
	serviceTable.Put(w.tx, service)
	w.settle(job, job.Id)
	return nil
}

// resetSlots begins a new iteration, because the slots are no longer the same. With a schedule it waits for a tick.
func (w *Writer) resetSlots(service *plumbing.Service, spec *messages.ServiceSpec) {
	w.nextIteration(service)
	if spec.Schedule != nil {
		service.Outcome, service.StartedAt = scheduled, 0
	}
}
