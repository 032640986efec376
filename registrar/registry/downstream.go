package registry

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A change to a job reaches its downstream jobs in the same operation. So in every snapshot:
//
//   - A slot that has run, or has a task whose end will count, has all that it needs upstream (upstream.go).
//   - A slot that needs a failed slot is blocked, and no other is.
//   - An open slot needs no outputs that have expired.
//
// A job that is merely `after` one that runs again is only marked as stale, and begins again if a request asks.

const reasonInputsChanged = "its inputs have changed"

// edits remembers services as they were before a user's request, in the order in which it came to them.
type edits struct {
	order []uint64
	// was has nil for a new service.
	was map[uint64]*ServiceView
}

// note ignores a service that it has seen.
func (e *edits) note(id uint64, was *ServiceView) {
	if e.was == nil {
		e.was = make(map[uint64]*ServiceView)
	}
	if _, seen := e.was[id]; !seen {
		e.order, e.was[id] = append(e.order, id), was
	}
}

// settleEdits checks what a request has done to pipelines, and passes it on.
func (w *Writer) settleEdits(e *edits) *messages.Failure {
	if failure := w.live.checkPipelines(e.order); failure != nil {
		return failure
	}
	for _, id := range e.order {
		w.settle(e.was[id], id)
	}
	return nil
}

// completeChanges adds to a request's answer what its jobs have done to each other.
func (w *Writer) completeChanges(e *edits, changes []*messages.Change) {
	for _, change := range changes {
		was, job := e.was[change.Id], w.live.ServiceView(change.Id)
		if change.Kind != "job" {
			continue
		}
		change.Revision, change.Iteration = job.Revision, job.Iteration
		if change.Action != "unchanged" || was == nil || was.Generation == job.Generation {
			continue
		}
		change.Action = "updated"
		reopened := job.Succeeded+job.Failed < was.Succeeded+was.Failed && job.Slots >= was.Slots
		if reopened || job.Iteration != was.Iteration {
			change.Action = "rerun"
		}
	}
}

// settle restores the rules above once a job has changed. Was is the job before that, or nil if it is new.
func (w *Writer) settle(was *ServiceView, id uint64) {
	job := w.live.ServiceView(id)
	if !job.Spec.IsJob() || job.Removed {
		return
	}
	w.followItems(job)
	for _, dependent := range w.live.dependentsOf(job) {
		before, size := w.live.ServiceView(dependent), w.tx.Size()
		w.passOn(was, w.live.ServiceView(id), before)
		if w.tx.Size() != size {
			w.settle(before, dependent)
		}
	}
	w.renewExpiredInputs(id)
}

// passOn changes one job that depends on a job that has changed.
func (w *Writer) passOn(was, job, dependent *ServiceView) {
	beganAgain := was == nil || was.Iteration != job.Iteration
	switch {
	case !dependent.needs(job):
		runsAgain := job.Outcome != succeeded && (was == nil || was.Outcome == succeeded)
		if runsAgain && !dependent.IsStale() && dependent.Spec.Schedule == nil && dependent.hasRun() {
			w.updateService(dependent.Id, func(service *plumbing.Service) { service.StaleAfter = job.Name })
		}
	case dependent.SharesItemsWith(job):
		if beganAgain && dependent.hasBegun() {
			w.beginAgain(dependent, job.Name+" has begun again")
		}
		w.followItems(w.live.ServiceView(dependent.Id))
	case !beganAgain && job.Outcome == succeeded && job.Succeeded == was.Succeeded:
		// Its outputs are the same.
	case dependent.Spec.Schedule != nil && dependent.Outcome != noOutcome:
		// Its next run takes the outputs as they are then.
		if dependent.Outcome != scheduled && !dependent.ChangeAwaitsTick {
			w.updateService(dependent.Id, deferToTick)
		}
	default:
		if dependent.hasBegun() {
			w.beginAgain(dependent, "the outputs of "+job.Name+" have changed")
		}
		// It may have shared that job's items until now.
		w.followItems(w.live.ServiceView(dependent.Id))
	}
}

// hasBegun reports whether a job has done anything in its present iteration, if only to create a task.
func (v *ServiceView) hasBegun() bool { return v.Current.Active() > 0 || v.hasRun() }

// hasRun reports whether a job's present iteration has got further than tasks that wait for a node.
func (v *ServiceView) hasRun() bool {
	if v.Outcome == succeeded || v.Succeeded+v.Failed > v.Blocked || v.Current.Live > 0 {
		return true
	}
	for task := range v.snapshot.Tasks(v.Id, 0) {
		if task.Iteration == v.Iteration && task.Ended() {
			return true
		}
	}
	for range attemptsTable.Group(v.snapshot.db, key{a: v.Id}) {
		return true
	}
	return false
}

// beginAgain begins a job's next iteration on account of another job.
func (w *Writer) beginAgain(job *ServiceView, because string) {
	service := proto.CloneOf(job.Service)
	w.nextIteration(service)
	w.storeService(service, job.Spec, job.Spec, nil)
	w.eventOf(service, "job.rerun", "iteration %d, because %s", service.Iteration, because)
}

// followItems makes the slots of a job with items_from agree with those of its upstream jobs.
func (w *Writer) followItems(job *ServiceView) {
	if job.ItemsFrom == 0 {
		return
	}
	owner := w.live.Service(w.live.itemOwner(job.Id))
	if spec := w.live.withItemFormat(job.Spec); spec != job.Spec {
		declared := &messages.ServiceDeclaration{Spec: spec, Source: job.Source}
		w.storeSpec(declared, &messages.Revision{AppliedBy: owner.AppliedBy})
		job = w.live.ServiceView(job.Id)
	}
	size, upstream := w.tx.Size(), job.Upstream()
	for page := uint64(0); page*slotsPerPage < max(job.SlotLimit, owner.SlotLimit); page++ {
		w.followPage(job.Id, upstream.BySlot, page)
	}
	w.discardAttempts(job.Id, func(slot uint64) bool { return job.HasSlot(slot) && !upstream.Allows(slot) })

	job = w.live.ServiceView(job.Id)
	sameSlots := job.SlotLimit == owner.SlotLimit && job.Slots == owner.Slots
	sameOutcome := job.Outcome == noOutcome || job.Outcome == job.FinalOutcome()
	if w.tx.Size() != size || !sameSlots || !sameOutcome {
		service := proto.CloneOf(job.Service)
		service.SlotLimit, service.Slots = owner.SlotLimit, owner.Slots
		w.storeService(service, job.Spec, job.Spec, nil)
	}
}

// followPage opens the slots of a page that no longer have what they needed, and blocks those that need a failed slot.
func (w *Writer) followPage(job uint64, upstream []*ServiceView, page uint64) {
	var anyFailed pageBits
	for _, other := range upstream {
		anyFailed = bitsOf(anyFailed[:], w.live.progress(other.Id, page).GetFailed())
	}
	own := w.live.progress(job, page)
	blocked := bitsOf(own.GetBlocked())
	ranInVain := finishedIn(own).and(blocked.not()).and(w.live.succeededInAll(upstream, page).not())
	unblocked := blocked.and(anyFailed.not())
	for slot := range bitsOf(ranInVain[:], unblocked[:]).slots(page, 0) {
		w.reopenSlot(job, slot)
	}
	for _, other := range upstream {
		open := finishedIn(w.live.progress(job, page)).not()
		for slot := range open.and(bitsOf(w.live.progress(other.Id, page).GetFailed())).slots(page, 0) {
			w.blockSlot(job, slot, other)
		}
	}
}

// reopenSlot makes a slot as if it had never run.
func (w *Writer) reopenSlot(service, slot uint64) {
	w.markSlot(service, slot, noOutcome)
	attemptsTable.Delete(w.tx, w.live.Attempts(service, slot))
}

// discardAttempts is for slots whose inputs have changed. It stops their tasks, and sees to it that none of those
// finishes its slot or is reinstated.
func (w *Writer) discardAttempts(service uint64, changed func(slot uint64) bool) {
	iteration, isJob := w.live.Service(service).GetIteration(), w.live.SpecOf(service).IsJob()
	for _, task := range slices.Collect(w.live.Tasks(service, 0)) {
		counts := (!task.Ended() || task.State == taskLost) && (task.Iteration >= iteration || !isJob)
		if !counts || task.Superseded || !changed(task.Slot) {
			continue
		}
		w.stopTask(task, reasonInputsChanged)
		if task.Node != 0 {
			next := w.live.taskAt(task.Ref()).ShallowCopy()
			next.Desired, next.Superseded = desireStop, true
			taskTable.Put(w.tx, next)
		}
	}
	for _, attempts := range slices.Collect(attemptsTable.Group(w.live.db, key{a: service})) {
		if changed(attempts.Slot) {
			attemptsTable.Delete(w.tx, attempts)
		}
	}
}

func (w *Writer) blockSlot(job, slot uint64, upstream *ServiceView) {
	reason := fmt.Sprintf("not run, because slot %d of %s has failed", slot, upstream.Name)
	if cause := w.live.storedResult(upstream.Id, slot); cause.GetBlocked() {
		reason = cause.Reason
	}
	w.putMarks(job, slot, failed, true)
	w.addResult(job, slot, &messages.SlotResult{State: taskFailed, Blocked: true, Reason: reason, EndedAt: w.now})
}

// blockDownstream blocks the slots that need one that has just failed.
func (w *Writer) blockDownstream(job *ServiceView, slot uint64) {
	for _, id := range w.live.dependentsOf(job) {
		if other := w.live.ServiceView(id); other.needs(job) && other.SharesItemsWith(job) && other.IsOpen(slot) {
			w.blockSlot(id, slot, job)
			w.blockDownstream(other, slot)
		}
	}
}

// renewExpiredInputs has upstream slots run again if a job needs their outputs, and those have expired.
func (w *Writer) renewExpiredInputs(id uint64) {
	for _, name := range w.live.SpecOf(id).Upstream() {
		job := w.live.ServiceView(id)
		other := w.live.ServiceViewNamed(job.Namespace, name)
		if other == nil || !other.HasExpiredSlots || job.Outcome != noOutcome || !job.takesOutputsOf(other) {
			continue
		}
		bySlot := job.SharesItemsWith(other)
		slots := other.chooseFinished(func(slot uint64) bool {
			expired := w.live.serialOf(other.Id, slot) == 0 && w.live.SlotOutcome(other.Id, slot) == succeeded
			return expired && (!bySlot || job.IsOpen(slot))
		})
		if w.rerunSlots(other, slots, "their outputs have expired, and "+job.Name+" needs them") {
			w.settle(other, other.Id)
		}
	}
}

// rerunStale begins again those of some jobs that are stale, which makes the jobs after them stale in turn.
func (w *Writer) rerunStale(services []uint64) {
	included := setOf(services)
	for queue := slices.Clone(services); len(queue) > 0; queue = queue[1:] {
		job := w.live.ServiceView(queue[0])
		if !included[job.Id] || !job.IsStale() {
			continue
		}
		w.beginAgain(job, job.StaleAfter+", which it is after, has run again")
		w.settle(job, job.Id)
		queue = append(queue, w.live.allDependentsOf(job)...)
	}
}

// StaleJobs returns those of some services that would run again if a request for them had rerun_stale, each with the
// name of a job that it would wait for.
func (s *Snapshot) StaleJobs(services []uint64) map[uint64]string {
	w := NewWriterFrom(s)
	w.rerunStale(services)
	stale := make(map[uint64]string)
	for _, id := range services {
		job := w.live.ServiceView(id)
		if job.Generation == s.Service(id).Generation {
			continue
		}
		stale[id] = s.Service(id).StaleAfter
		if blocker := cmp.Or(job.BlockedBy(), job.UpstreamBlocker()); blocker != nil {
			stale[id] = cmp.Or(stale[id], blocker.Name)
		}
	}
	return stale
}

// IsStale reports whether the job is `after` one that has run again since this one began.
func (v *ServiceView) IsStale() bool {
	return v.Spec.Schedule == nil && slices.Contains(v.Spec.After, v.StaleAfter)
}

// allDependentsOf returns the jobs that depend on one, directly or not.
func (s *Snapshot) allDependentsOf(job *ServiceView) []uint64 {
	all := s.dependentsOf(job)
	seen := setOf(all)
	for i := 0; i < len(all); i++ {
		for _, id := range s.dependentsOf(s.Service(all[i])) {
			if !seen[id] {
				seen[id] = true
				all = append(all, id)
			}
		}
	}
	return all
}
