package registry

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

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
}

// Active is how many tasks hold a slot.
func (t TaskCounts) Active() int64 { return t.Unplaced + t.Live }

// Plus adds two sets of counts.
func (t TaskCounts) Plus(o TaskCounts) TaskCounts { return t.plus(o, 1) }

func (t TaskCounts) plus(o TaskCounts, sign int64) TaskCounts {
	return TaskCounts{
		t.Unplaced + sign*o.Unplaced, t.HeldUnplaced + sign*o.HeldUnplaced, t.FirstInSlot + sign*o.FirstInSlot,
		t.Live + sign*o.Live, t.Running + sign*o.Running, t.Stopping + sign*o.Stopping,
		t.HeldOnNode + sign*o.HeldOnNode, t.Healthy + sign*o.Healthy, t.Successors + sign*o.Successors,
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
