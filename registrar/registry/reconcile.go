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

	standing := w.live.ServiceView(service.Id)
	if pass.Tick != 0 {
		return w.tick(standing, pass.Tick)
	}
	for _, halt := range pass.Stop {
		if task := w.task(service, halt.Task); !standing.awaitsSuccessor(task, halt.Reason) && !standing.regainedSlot(task, halt.Reason) {
			w.stopTask(task, halt.Reason)
		}
	}
	for _, ref := range pass.Release {
		if task := w.task(service, ref); task.GetDesired() == desireHold && task.Node == 0 {
			w.desire(task, desireRun)
		} else if task != nil && task.Live() {
			w.release(task)
		}
	}
	for _, ref := range pass.Refresh {
		w.refresh(standing, w.task(service, ref))
	}
	for _, ref := range pass.TakeOver {
		if task := w.task(service, ref); task != nil && task.Serving() {
			w.relieve(task)
		}
	}
	for _, halt := range pass.Replace {
		w.replace(standing, halt)
	}
	for _, ref := range pass.StopAndHold {
		w.unstart(w.live.ServiceView(service.Id), w.task(service, ref))
	}
	for _, ref := range pass.Prune {
		if task := w.task(service, ref); task.GetState().Ended() {
			w.tasks.delete(task)
		}
	}
	if failure := w.create(w.live.ServiceView(service.Id), pass.Create); failure != nil {
		return failure
	}
	if pass.EndProbation && w.live.ServiceView(service.Id).Complete() {
		w.setProbation(service.Id, false)
	}
	if pass.EndRollout {
		w.endRollout(w.live.ServiceView(service.Id))
	}
	for _, halt := range pass.Overdue {
		w.overdue(w.live.ServiceView(service.Id), halt)
	}
	w.pruneRevisions(w.live.Service(service.Id))

	switch {
	case pass.Purge:
		return w.purge(service)
	case pass.Conclude:
		return w.conclude(w.live.ServiceView(service.Id))
	}
	return nil
}

// ReasonSlotRemoved is the reason to stop a task whose service no longer has its slot.
const ReasonSlotRemoved = "its slot was removed"

// regainedSlot reports whether a global task has been placed since a reconciler found its node closed to it.
// Nodes change within a generation, and a task that is on one is the evictor's to stop.
func (v *ServiceView) regainedSlot(task *messages.Task, reason string) bool {
	return reason == ReasonSlotRemoved && v.Spec.IsGlobal() && task.GetNode() != 0
}

// task finds a task among the service's own.
func (w *Writer) task(service *plumbing.Service, ref *messages.TaskRef) *messages.Task {
	return w.live.Task(service.Id, ref.GetSlot(), ref.GetId())
}

func (w *Writer) desire(task *messages.Task, desired messages.DesiredState) {
	next := task.Edit()
	next.Desired = desired
	w.tasks.put(next)
}

func (w *Writer) stopTask(task *messages.Task, reason string) {
	switch {
	case task == nil || task.Ended() || task.Desired == desireStop:
	case task.Node == 0:
		w.tasks.delete(task)
	default:
		next := task.Edit()
		next.Desired, next.Reason = desireStop, reason
		w.tasks.put(next)
	}
}

func (w *Writer) create(service *ServiceView, slots []uint64) *messages.Failure {
	switch {
	case len(slots) == 0:
		return nil
	case !service.MayStartTasks():
		return messages.Failf(stale, "%s starts no more tasks", service.Name)
	case service.Spec.Gang && (service.All.Active() > 0 || uint64(len(slots)) != service.Slots):
		return messages.Failf(stale, "%s is a gang, whose tasks are created together once the last have ended", service.Name)
	case int64(len(slots)) > service.ConcurrencyLeft():
		return messages.Failf(stale, "%s would exceed its concurrency of %d", service.Name, service.Spec.Concurrency)
	}
	for _, slot := range slots {
		if !service.IsOpen(slot) {
			return messages.Failf(stale, "slot %d of %s has finished or is gone", slot, service.Name)
		}
		last := w.live.LastTask(service.Id, slot)
		if last != nil && !last.Ended() {
			return messages.Failf(stale, "slot %d of %s has a task", slot, service.Name)
		}
		task := w.newTask(service, slot)
		w.tasks.put(task)
		w.tryInEmptySlot(task, last)
	}
	w.setProbation(service.Id, needsProbation(service.Spec))
	return nil
}

// newTask returns the next task of a slot that has none.
func (w *Writer) newTask(service *ServiceView, slot uint64) *messages.Task {
	attempts := w.live.Attempts(service.Id, slot)
	if revision := service.earlierRevisionFor(attempts); revision != 0 {
		return w.taskOf(service, slot, revision, attempts.EarlierIteration)
	}
	return w.presentTask(service, slot)
}

// presentTask returns a task that is up to date. What its slot's earlier tasks have spent is not held against it.
func (w *Writer) presentTask(service *ServiceView, slot uint64) *messages.Task {
	attempts := w.live.Attempts(service.Id, slot)
	followsEarlier := attempts.GetEarlierRevision() != 0
	if followsEarlier {
		w.attempts.delete(attempts)
	}
	task := w.taskOf(service, slot, service.TemplateRevision, service.Iteration)
	task.Replacement = task.Replacement || followsEarlier && !service.UpdateHeld()
	return task
}

func (w *Writer) taskOf(service *ServiceView, slot uint64, revision, iteration uint32) *messages.Task {
	attempts := w.live.Attempts(service.Id, slot)
	task := &messages.Task{
		Service: service.Id, Slot: slot, Id: issue(&w.editMeta().LastTask), Revision: revision, Iteration: iteration,
		Attempt: attempts.GetRuns() + 1, Replacement: attempts != nil || service.IsRollback(),
		State: taskNew, Desired: desireRun, CreatedAt: w.now,
	}
	if service.Spec.Itemised {
		task.Item = w.live.item(service.Id, slot)
	}
	if at, _ := service.NotBefore(slot); at > w.now {
		task.Desired = desireHold
	}
	return task
}

func (w *Writer) conclude(job *ServiceView) *messages.Failure {
	if job.Outcome != noOutcome {
		return nil
	}
	next := proto.CloneOf(job.Service)
	next.Outcome, next.EndedAt = job.FinalOutcome(), w.now
	took := units.Duration(time.Duration(w.now - job.StartedAt))
	switch next.Outcome {
	case succeeded:
		w.event("job.succeeded", job.Namespace, job.Name, "%s in %s", units.Count(uint64(job.Succeeded), "slot"), took)
	case failed:
		w.event("job.failed", job.Namespace, job.Name, "%d failed, %d succeeded and %d not run, in %s", job.Failed, job.Succeeded, job.OpenSlotCount(), took)
	default:
		return messages.Failf(stale, "%s has not ended", job.Name)
	}
	w.services.put(next)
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
	for _, revision := range slices.Collect(under(w.live.revisions, key{a: service.Id})) {
		w.deleteRevision(revision)
	}
	w.musters.delete(w.live.GangPlacement(service.Id))
	w.services.delete(service)
	return nil
}
