package audit

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

const stopped = messages.TaskState_TASK_STATE_STOPPED

// A job's short tasks are queued on nodes. A queued task holds nothing, and may run only in the seat of another.

func (t *task) seated() bool { return !t.record.Queued }

// sharesSeatsWith reports whether two tasks of one node could run on the same resources, one after the other.
func (t *task) sharesSeatsWith(other *task) bool {
	return t.service == other.service && t.node == other.node && t.record.Revision == other.record.Revision
}

func (a *Audit) seatsFor(t *task) int {
	return len(filter(a.active, func(other *task) bool { return other.seated() && t.sharesSeatsWith(other) }))
}

// checkQueued wants a task to be queued only if it needs nothing of its own, and only behind a seat.
func (a *Audit) checkQueued(t *task) {
	switch was := t.before; {
	case was.GetQueued() && t.live() && t.seated():
		a.Seen["seats passed on"]++
	case was.GetQueued() && t.record.State == stopped && len(t.runs) == 0:
		a.Seen["queued tasks given back"]++
	case was.GetNode() != 0 || t.seated() || !t.live():
	case !t.service.job() || t.spec.Gang || len(t.spec.Template.Claims)+len(t.spec.Template.Ports) > 0:
		a.Fail(Capacity, "%s is queued, and needs more than a seat", t)
	case a.seatsFor(t) == 0:
		a.Fail(Capacity, "%s is queued, and its job has no seat there", t)
	default:
		a.Seen["tasks queued"]++
	}
}

// checkSeats wants no more of a job's tasks to run on a node than the registry counts there at this moment. Whatever
// it does not count may be granted to another.
func (a *Audit) checkSeats(t *task) {
	if !t.live() || !t.node.present() {
		return
	}
	runs := filter(a.running, func(r *run) bool { return r.task.live() && r.counts() && t.sharesSeatsWith(r.task) })
	if !slices.ContainsFunc(runs, func(r *run) bool { return !r.task.seated() }) {
		return
	}
	a.Seen["runs in the seat of another"]++
	if seats := a.seatsFor(t); len(runs) > seats {
		a.Fail(Capacity, "%d run in %d seats: %v", len(runs), seats, runs)
	}
}

// checkAllSeats is for each record, since that may free a seat in which a queued task runs.
func (a *Audit) checkAllSeats() {
	for _, r := range a.running {
		if !r.task.seated() {
			a.checkSeats(r.task)
		}
	}
}
