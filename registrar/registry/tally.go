package registry

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// TaskCounts counts tasks that have not ended.
type TaskCounts struct {
	// Unplaced tasks include those that are Held for a restart delay, and the First of their slots.
	Unplaced, HeldUnplaced, FirstInSlot int64
	// Live tasks are on nodes. They include those that are Running, those told to stop, and those that
	// are Resting until their victims have ended or their service is started.
	Live, Running, Stopping, HeldOnNode int64
	// Healthy tasks are those that are Running and pass their health check, if they have one.
	Healthy int64
	// Successors are unplaced tasks that are to replace others.
	Successors int64
}

// Active is how many tasks hold a slot.
func (t TaskCounts) Active() int64 { return t.Unplaced + t.Live }

// Plus adds two tallies.
func (t TaskCounts) Plus(o TaskCounts) TaskCounts { return t.plus(o, 1) }

func (t TaskCounts) plus(o TaskCounts, sign int64) TaskCounts {
	return TaskCounts{
		t.Unplaced + sign*o.Unplaced, t.HeldUnplaced + sign*o.HeldUnplaced, t.FirstInSlot + sign*o.FirstInSlot,
		t.Live + sign*o.Live, t.Running + sign*o.Running, t.Stopping + sign*o.Stopping, t.HeldOnNode + sign*o.HeldOnNode,
		t.Healthy + sign*o.Healthy, t.Successors + sign*o.Successors,
	}
}

func tallyOf(task *messages.Task) (key, TaskCounts) {
	if task == nil || task.Ended() {
		return key{}, TaskCounts{}
	}
	at := key{task.Service, uint64(task.Iteration), uint64(task.Revision)}
	if task.Node == 0 {
		return at, TaskCounts{Unplaced: 1, HeldUnplaced: count(task.Desired == desireHold), FirstInSlot: count(!task.Replacement), Successors: count(task.Handover != nil)}
	}
	stopping := task.Desired == desireStop
	return at, TaskCounts{
		Live: 1, Running: count(task.State == taskRunning && !stopping), Healthy: count(task.Healthy() && !stopping),
		Stopping: count(stopping), HeldOnNode: count(task.Desired == desireHold),
	}
}

func (s *Snapshot) deriveTally(old, next *messages.Task) {
	from, before := tallyOf(old)
	to, after := tallyOf(next)
	if from == to {
		before, after = TaskCounts{}, after.plus(before, -1)
	}
	if before != (TaskCounts{}) {
		s.tallies.set(from, s.tallies.get(from).plus(before, -1))
	}
	if after != (TaskCounts{}) {
		s.tallies.set(to, s.tallies.get(to).plus(after, 1))
	}
}

// TaskCounts counts a service's tasks: those of its current iteration, and all of them.
func (s *Snapshot) TaskCounts(service *plumbing.Service) (current, all TaskCounts) {
	for at, tally := range s.tallies.from(key{a: service.Id}) {
		if at.a != service.Id {
			break
		}
		all = all.plus(tally, 1)
		if at.b == uint64(service.Iteration) {
			current = current.plus(tally, 1)
		}
	}
	return current, all
}

// keepsOutdated reports whether a task that is staying is of another iteration or template than its service.
func (s *Snapshot) keepsOutdated(service *plumbing.Service) bool {
	current := key{service.Id, uint64(service.Iteration), uint64(service.TemplateRevision)}
	for at, tally := range s.tallies.from(key{a: service.Id}) {
		if at.a != service.Id {
			break
		}
		if at != current && tally.Live > tally.Stopping {
			return true
		}
	}
	return false
}

// inUse reports whether a task that has not ended, or a run in a journal, refers to the revision.
func (s *Snapshot) inUse(revision *messages.Revision) bool {
	for at := range s.tallies.from(key{a: revision.Service}) {
		if at.a != revision.Service {
			break
		}
		if at.c == uint64(revision.Number) {
			return true
		}
	}
	return false
}
