// Package seats lets a driver start a job's next task the moment that another has ended.
//
// For a task of a millisecond, even the way from a driver to its agent and back is too long. So an agent gives a
// driver a few more of a job's tasks than may run at once, each with a limit. The driver keeps them in a [Gate].
// It returns to the agent those that do not soon get a seat, so no task has to be called back.
package seats

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// CheckInterval is the time between two calls of Gate.TakeOverdue, while any task waits.
const CheckInterval = 40 * time.Millisecond

const reasonReturned = "no seat came free"

// Returned is the status with which a driver says that it has not started a task, and no longer holds it.
func Returned(task *messages.TaskRef) *messages.TaskStatus {
	return &messages.TaskStatus{Task: task, State: messages.TaskState_TASK_STATE_ASSIGNED, Reason: reasonReturned}
}

// IsReturned reports whether a status is one that Returned has made.
func IsReturned(status *messages.TaskStatus) bool {
	return status.State == messages.TaskState_TASK_STATE_ASSIGNED && status.Reason == reasonReturned
}

// Gate has the tasks that were launched with a limit, from then until their ends.
type Gate[T comparable] struct {
	// Holds reports whether the driver holds a task, which may have ended.
	Holds func(*messages.TaskRef) bool

	groups []*group[T]
	byTask map[T]*group[T]
	// vacated has the tasks that have given up their seats, and have not ended yet.
	vacated []T
}

// group is the tasks of one revision of a job.
type group[T comparable] struct {
	service uint64
	limit   *plumbing.SeatLimit
	running int
	// waiting is in the order of the slots.
	waiting []waiter[T]
}

type waiter[T comparable] struct {
	task T
	slot uint64
	// behind is the task that was launched before it, and may yet be on its way.
	behind *messages.TaskRef
	// checked is set once it has waited through a call of TakeOverdue.
	checked bool
}

// Add has a task wait for a seat, and returns the tasks that are to start now.
func (g *Gate[T]) Add(task T, ref *messages.TaskRef, limit *plumbing.SeatLimit) []T {
	at := slices.IndexFunc(g.groups, func(other *group[T]) bool {
		return other.service == ref.Service && other.limit.Revision == limit.Revision
	})
	if at < 0 {
		at = len(g.groups)
		g.groups = append(g.groups, &group[T]{service: ref.Service, limit: limit})
	}
	own := g.groups[at]
	// Launches may overtake each other. Within one version, the count only rises.
	if cmp.Or(cmp.Compare(limit.Version, own.limit.Version), cmp.Compare(limit.Count, own.limit.Count)) > 0 {
		own.limit = limit
	}
	if g.byTask == nil {
		g.byTask = make(map[T]*group[T])
	}
	g.byTask[task] = own
	bySlot := func(w waiter[T], slot uint64) int { return cmp.Compare(w.slot, slot) }
	at, _ = slices.BinarySearchFunc(own.waiting, ref.Slot, bySlot)
	own.waiting = slices.Insert(own.waiting, at, waiter[T]{task: task, slot: ref.Slot, behind: limit.Behind})
	return own.fill(g.Holds)
}

// Remove is called as any task ends, whether or not it has started. It returns the tasks that are to start now.
func (g *Gate[T]) Remove(task T) []T {
	own := g.byTask[task]
	if own == nil {
		return nil
	}
	delete(g.byTask, task)
	if at := own.indexOf(task); at >= 0 {
		own.waiting = slices.Delete(own.waiting, at, at+1)
	} else if at := slices.Index(g.vacated, task); at >= 0 {
		g.vacated = slices.Delete(g.vacated, at, at+1)
	} else {
		own.running--
	}
	defer g.dropEmptyGroups()
	return own.fill(g.Holds)
}

// Vacate frees the seat of a task that has no process left, so that the next need not wait while the driver clears up
// after it. It returns the tasks that are to start now. Remove must still follow.
func (g *Gate[T]) Vacate(task T) []T {
	own := g.byTask[task]
	if own == nil || own.indexOf(task) >= 0 || slices.Contains(g.vacated, task) {
		return nil
	}
	g.vacated = append(g.vacated, task)
	own.running--
	return own.fill(g.Holds)
}

func (g *group[T]) indexOf(task T) int {
	return slices.IndexFunc(g.waiting, func(w waiter[T]) bool { return w.task == task })
}

func (g *group[T]) fill(holds func(*messages.TaskRef) bool) (starting []T) {
	for len(g.waiting) > 0 && g.running < int(g.limit.Count) {
		if behind := g.waiting[0].behind; behind != nil && !holds(behind) {
			break
		}
		starting = append(starting, g.waiting[0].task)
		g.waiting = slices.Delete(g.waiting, 0, 1)
		g.running++
	}
	return starting
}

func (g *Gate[T]) dropEmptyGroups() {
	g.groups = slices.DeleteFunc(g.groups, func(own *group[T]) bool { return own.running+len(own.waiting) == 0 })
}

// TakeOverdue removes and returns the tasks that have waited since its last call. Those behind them go too, since
// they must not start first.
func (g *Gate[T]) TakeOverdue() (overdue []T) {
	for _, own := range g.groups {
		if slices.ContainsFunc(own.waiting, func(w waiter[T]) bool { return w.checked }) {
			overdue = append(overdue, g.takeWaiting(own)...)
		}
		for i := range own.waiting {
			own.waiting[i].checked = true
		}
	}
	g.dropEmptyGroups()
	return overdue
}

// TakeBehind removes and returns the tasks that wait for the seat of one that is being stopped. Whatever stops that
// one may be meant for them too.
func (g *Gate[T]) TakeBehind(task T) []T {
	own := g.byTask[task]
	if own == nil || own.indexOf(task) >= 0 {
		return nil
	}
	return g.takeWaiting(own)
}

func (g *Gate[T]) takeWaiting(own *group[T]) (taken []T) {
	for _, w := range own.waiting {
		taken = append(taken, w.task)
		delete(g.byTask, w.task)
	}
	own.waiting = nil
	return taken
}

// Waiting counts the tasks that have no seat yet.
func (g *Gate[T]) Waiting() (tasks int) {
	for _, own := range g.groups {
		tasks += len(own.waiting)
	}
	return tasks
}

// HasPlentyBehind reports whether more tasks wait for a task's seats than there are of those.
func (g *Gate[T]) HasPlentyBehind(task T) bool {
	own := g.byTask[task]
	return own != nil && len(own.waiting) > int(own.limit.Count)
}
