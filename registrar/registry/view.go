package registry

import (
	"iter"
	"time"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// ServiceView is a service with its current spec and totals, in one snapshot.
type ServiceView struct {
	*plumbing.Service
	Spec *messages.ServiceSpec
	// Current counts the tasks of this iteration, and All those of earlier ones too.
	Current, All TaskCounts
	// Succeeded and Failed count slots. Blocked counts those of the failed ones that did not run, because a slot that
	// they need has failed.
	Succeeded, Failed, Blocked int64

	snapshot *Snapshot
	// comparedReason caches why the tasks of comparedRevision cannot be updated in place.
	comparedRevision uint32
	comparedReason   string
}

// ServiceView returns the view of a service by ID, or nil.
func (s *Snapshot) ServiceView(id uint64) *ServiceView {
	service := s.Service(id)
	if service == nil {
		return nil
	}
	v := &ServiceView{Service: service, Spec: s.Spec(service), snapshot: s}
	v.Current, v.All = s.TaskCounts(service)
	finished := finishedSlots.Get(s.db, key{a: id})
	v.Succeeded, v.Failed, v.Blocked = finished.succeeded, finished.failed, finished.blocked
	return v
}

// ServiceViewNamed returns the view of the service that has the name now, or nil.
func (s *Snapshot) ServiceViewNamed(namespace, service string) *ServiceView {
	return s.ServiceView(s.ServiceID(namespace, service))
}

// Snapshot returns the snapshot that the view is of.
func (v *ServiceView) Snapshot() *Snapshot { return v.snapshot }

// HasSlot reports whether the slot is one of the service's.
func (v *ServiceView) HasSlot(slot uint64) bool {
	switch {
	case v.Spec.IsGlobal():
		return v.coversNode(v.snapshot.NodeResources(slot))
	case v.Spec.Itemised:
		return v.snapshot.Item(v.Id, slot) != ""
	}
	return slot < v.SlotLimit
}

// coversNode reports whether a node is a slot of a global service.
func (v *ServiceView) coversNode(resources fit.NodeResources) bool {
	if !resources.Schedulable || !plumbing.MeetsPlacement(v.Spec.Placement, resources.Provider) {
		return false
	}
	// A node that is restarting keeps its slot, or a job would end without it.
	node := resources.Provider.GetNode()
	driver := v.Spec.Template.Driver()
	return node.HasWorkingDriver(driver) || node.DriverProblem(driver) == plumbing.ShuttingDown
}

// IsOpen reports whether the slot is the service's, and has not finished.
func (v *ServiceView) IsOpen(slot uint64) bool {
	return v.HasSlot(slot) && v.snapshot.SlotOutcome(v.Id, slot) == noOutcome
}

// OpenSlots visits the open slots from the given one on, whether or not they have a task.
func (v *ServiceView) OpenSlots(from uint64) iter.Seq[uint64] { return v.openSlots(from, nil) }

// openSlots visits those of the open slots that have succeeded in all the given jobs.
func (v *ServiceView) openSlots(from uint64, upstream []*ServiceView) iter.Seq[uint64] {
	s := v.snapshot
	return func(yield func(uint64) bool) {
		if v.Spec.IsGlobal() {
			for node := range nodeResources.From(s.db, key{a: from}) {
				if v.coversNode(node) && s.SlotOutcome(v.Id, node.ID) == noOutcome && !yield(node.ID) {
					return
				}
			}
			return
		}
		for page := from / slotsPerPage; page*slotsPerPage < v.SlotLimit; page++ {
			open := finishedIn(s.progress(v.Id, page)).not().and(s.succeededInAll(upstream, page))
			if open == (pageBits{}) || v.Spec.Itemised && !s.hasItemsIn(v.Id, page) {
				continue
			}
			for slot := range open.slots(page, from) {
				if slot >= v.SlotLimit || v.HasSlot(slot) && !yield(slot) {
					return
				}
			}
		}
	}
}

// OpenSlotCount counts the open slots. A global job that has ended has none, whatever nodes join later.
func (v *ServiceView) OpenSlotCount() int64 {
	if !v.Spec.IsGlobal() {
		return int64(v.Slots) - v.Succeeded - v.Failed
	}
	var open int64
	if v.Outcome == noOutcome {
		for range v.OpenSlots(0) {
			open++
		}
	}
	return open
}

func (v *ServiceView) reachedMaxFailures() bool {
	return v.Spec.MaxFailures > 0 && v.Failed-v.Blocked >= int64(v.Spec.MaxFailures)
}

// MayStartTasks reports whether the service may start tasks at all.
func (v *ServiceView) MayStartTasks() bool {
	return !v.Removed && !v.Spec.Stopped && v.Outcome == noOutcome && !v.reachedMaxFailures()
}

// ConcurrencyLeft returns how many tasks may be created within a job's concurrency. It is negative if
// there are too many already.
func (v *ServiceView) ConcurrencyLeft() int64 {
	const unlimited = 1 << 40
	if v.Spec.Concurrency == 0 {
		return unlimited
	}
	return int64(v.Spec.Concurrency) - v.All.Unplaced - v.All.Live
}

// AtConcurrency reports whether a task that is held on its node must wait for another of its job to end. That is
// so only after the concurrency was lowered. A gang's members start together, and were placed within it.
func (v *ServiceView) AtConcurrency() bool {
	return v.Spec.Concurrency > 0 && !v.Spec.Gang && v.All.Live-v.All.HeldOnNode >= int64(v.Spec.Concurrency)
}

// FinalOutcome returns the outcome of a job that has nothing left to do, and otherwise the zero state.
func (v *ServiceView) FinalOutcome() messages.ServiceState {
	switch {
	case !v.Spec.IsJob() || v.All.Active() > 0:
		return noOutcome
	case v.reachedMaxFailures() || v.AbandonedBy() != nil:
		return failed
	case v.OpenSlotCount() > 0, v.Spec.IsGlobal() && v.Succeeded+v.Failed == 0:
		return noOutcome
	case v.Failed > 0:
		return failed
	}
	return succeeded
}

// TasksToPlace returns how many tasks the service could start now, beyond those that are staying on nodes.
func (v *ServiceView) TasksToPlace() int64 {
	if !v.MayStartTasks() {
		return 0
	}
	wanted := v.ReadySlotCount()
	if v.Spec.Concurrency > 0 {
		wanted = min(wanted, int64(v.Spec.Concurrency))
	}
	return max(wanted-(v.All.Live-v.All.Stopping), 0)
}

// LeaseMargin covers the drift of two clocks over a lease, and the time that a kill takes.
const LeaseMargin = 2 * time.Second

// NotBefore returns when a slot's next task may start, which is after its restart delay. After a restore, a task with
// a lease also waits until any copy that the backup does not know must have stopped; restored says if that is later.
func (v *ServiceView) NotBefore(slot uint64) (at int64, restored bool) {
	at, end := v.snapshot.Attempts(v.Id, slot).GetNotBefore(), v.snapshot.OldLeasesEnd(v.Spec)
	return max(at, end), end > at
}

// OldLeasesEnd returns when any task of a spec that ran before the last restore must have stopped. It is zero if the
// spec has no lease, or there has been no restore.
func (s *Snapshot) OldLeasesEnd(spec *messages.ServiceSpec) int64 {
	if !spec.Template.Leased || s.Meta().GetOldLeasesEnd() == 0 {
		return 0
	}
	return s.Meta().OldLeasesEnd + int64(spec.Template.Stop.Grace.AsDuration()+LeaseMargin)
}

// TaskCounts counts tasks that have not ended.
type TaskCounts struct {
	// Unplaced tasks have no node. Of those, HeldUnplaced wait for a restart delay, and FirstInSlot follow no other
	// task of their slot.
	Unplaced, HeldUnplaced, FirstInSlot int64
	// Live tasks are on nodes. Of those, Stopping were told to stop, and HeldOnNode wait until their victims have
	// ended or their service is started.
	Live, Running, Stopping, HeldOnNode int64
	// Healthy tasks are those that are Running and pass their health check, if they have one.
	Healthy int64
	// Successors are unplaced tasks that are to replace others.
	Successors int64
	// Queued tasks are on nodes and hold no seat (ahead.go). They are not among the Live, but may be Running.
	Queued int64
}

// Active is how many tasks hold a slot.
func (t TaskCounts) Active() int64 { return t.Unplaced + t.Live + t.Queued }

// Plus adds two sets of counts.
func (t TaskCounts) Plus(o TaskCounts) TaskCounts { return t.plus(o, 1) }

func (t TaskCounts) plus(o TaskCounts, sign int64) TaskCounts {
	return TaskCounts{
		t.Unplaced + sign*o.Unplaced, t.HeldUnplaced + sign*o.HeldUnplaced, t.FirstInSlot + sign*o.FirstInSlot,
		t.Live + sign*o.Live, t.Running + sign*o.Running, t.Stopping + sign*o.Stopping,
		t.HeldOnNode + sign*o.HeldOnNode, t.Healthy + sign*o.Healthy, t.Successors + sign*o.Successors,
		t.Queued + sign*o.Queued,
	}
}

func countsOf(task *messages.Task) (key, TaskCounts) {
	if task == nil || task.Ended() {
		return key{}, TaskCounts{}
	}
	at := key{task.Service, uint64(task.Iteration), uint64(task.Revision)}
	held := count(task.Desired == desireHold)
	switch {
	case task.Node == 0:
		first, successor := count(!task.Replacement), count(task.Handover != nil)
		return at, TaskCounts{Unplaced: 1, HeldUnplaced: held, FirstInSlot: first, Successors: successor}
	case task.Queued:
		running := count(task.State == taskRunning && task.Desired != desireStop)
		return at, TaskCounts{Queued: 1, Running: running, Healthy: running * count(task.Healthy())}
	case task.Desired == desireStop:
		return at, TaskCounts{Live: 1, Stopping: 1}
	}
	running := count(task.State == taskRunning)
	return at, TaskCounts{Live: 1, HeldOnNode: held, Running: running, Healthy: count(task.Healthy())}
}

func deriveTaskCounts(db *table.DB, old, next *messages.Task) {
	from, before := countsOf(old)
	to, after := countsOf(next)
	if from == to {
		before, after = TaskCounts{}, after.plus(before, -1)
	}
	if before != (TaskCounts{}) {
		taskCounts.Set(db, from, taskCounts.Get(db, from).plus(before, -1))
	}
	if after != (TaskCounts{}) {
		taskCounts.Set(db, to, taskCounts.Get(db, to).plus(after, 1))
	}
}

// TaskCounts counts a service's tasks: those of its current iteration, and all of them.
func (s *Snapshot) TaskCounts(service *plumbing.Service) (current, all TaskCounts) {
	for at, counts := range taskCounts.GroupRows(s.db, key{a: service.Id}) {
		all = all.plus(counts, 1)
		if at.b == uint64(service.Iteration) {
			current = current.plus(counts, 1)
		}
	}
	return current, all
}

// hasOutdatedTasks reports whether a task that is staying is of another iteration or template than its service.
func (s *Snapshot) hasOutdatedTasks(service *plumbing.Service) bool {
	current := key{service.Id, uint64(service.Iteration), uint64(service.TemplateRevision)}
	for at, counts := range taskCounts.GroupRows(s.db, key{a: service.Id}) {
		if at != current && counts.Live > counts.Stopping {
			return true
		}
	}
	return false
}

// revisionInUse reports whether a task that has not ended, or an entry of a journal, refers to the revision.
func (s *Snapshot) revisionInUse(revision *messages.Revision) bool {
	for at := range taskCounts.GroupRows(s.db, key{a: revision.Service}) {
		if at.c == uint64(revision.Number) {
			return true
		}
	}
	return false
}
