package reconcile

import (
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

// A seat that waits for its next task to be created, placed and journaled stands idle for three commits. So where a
// job's tasks end quickly, its next ones are queued on the node (registry/ahead.go). This file decides how many.
//
// Nothing here need take back a queue that has stopped moving: an agent gives back what has waited too long.

const (
	// queueTime is how long a node's queue is to last. It outlasts a report, a pass and a write to the journal, each
	// on a slow disk. Tasks that take longer than this are not queued.
	queueTime = 200 * time.Millisecond
	// maxQueue bounds the tasks that wait for one set of seats.
	maxQueue = 1024
	// successesAfterWithdrawal must end on a node that has given tasks back, before it is given more.
	successesAfterWithdrawal = 32
)

// queues is what a reconciler remembers of its job's queues.
type queues struct {
	// paces is by node. It has those on which a task has ended quickly.
	paces map[uint64]*pace
	// active has the slots that may have a task which has not ended.
	active btree.Set[uint64]
	// sent is what the last pass queued.
	sent []*plumbing.QueueTasks
}

// pace is how fast a job's tasks end on one node.
type pace struct {
	// duration is a moving average, and ends has the times at which the recent successes were seen.
	duration time.Duration
	ends     []int64
	// owed counts the successes that are still to come before anything is queued.
	owed int
}

// depth returns how many tasks should wait for so many seats. The rate at which they have been ending bounds it too,
// since a task's own times leave out what it takes to start one. So a queue begins short, and grows while it runs dry.
func (p *pace) depth(seats int, now int64) int {
	if p == nil || p.owed > 0 || p.duration > queueTime {
		return 0
	}
	p.forgetOldEnds(now)
	byDuration := seats * int(queueTime) / int(max(p.duration, time.Microsecond))
	return min(byDuration, 2*len(p.ends), maxQueue)
}

func (p *pace) forgetOldEnds(now int64) {
	for len(p.ends) > 0 && (now-p.ends[0] > int64(queueTime) || len(p.ends) > maxQueue) {
		p.ends = p.ends[1:]
	}
}

// AllowQueues lets the reconciler hand a job's tasks to nodes ahead of time. No voter is asked about those.
func (r *Reconciler) AllowQueues() { r.mayQueue = true }

// wasGivenBack reports whether a task's record can go at once. A lost one stays, since its node may return with it.
func wasGivenBack(task *messages.Task) bool {
	return task.State == messages.TaskState_TASK_STATE_STOPPED && plumbing.Withdrawn(task)
}

func (p *pass) tracksQueues() bool {
	return p.mayQueue && p.service.Spec.Mode == messages.Mode_MODE_JOB
}

// notePace learns from the last task of the slot that is being examined.
func (p *pass) notePace() {
	if !p.tracksQueues() || len(p.tasks) == 0 {
		return
	}
	q, task := &p.queues, p.tasks[len(p.tasks)-1]
	if !task.Ended() {
		q.active.Insert(task.Slot)
		return
	}
	q.active.Delete(task.Slot)
	if p.examineFrom != noSlot {
		return
	}
	node, took := q.paces[task.Node], time.Duration(task.EndedAt-task.StartedAt)
	succeeded := task.State == messages.TaskState_TASK_STATE_SUCCEEDED
	switch {
	case plumbing.Withdrawn(task):
		p.noteWithdrawal(task)
	case node == nil && succeeded && took <= queueTime:
		if q.paces == nil {
			q.paces = make(map[uint64]*pace)
		}
		q.paces[task.Node] = &pace{duration: took, ends: []int64{p.now}}
	case node == nil:
	case succeeded:
		const weight = 8
		node.duration += (min(took, weight*queueTime) - node.duration) / weight
		node.ends = append(node.ends, p.now)
		node.forgetOldEnds(p.now)
		node.owed = max(node.owed-1, 0)
		if node.duration > queueTime {
			delete(q.paces, task.Node)
		}
	default:
		// The queue of a node on which tasks keep failing runs out, and the broker can then avoid that node.
		node.ends = node.ends[(len(node.ends)+1)/2:]
	}
}

func (p *pass) noteWithdrawal(task *messages.Task) {
	if node := p.queues.paces[task.Node]; node != nil {
		node.owed = successesAfterWithdrawal
	}
	p.offerAgainFrom(task.Slot)
}

// offerAgainFrom has the slots from one on offered a task again, in order.
func (p *pass) offerAgainFrom(slot uint64) {
	if lowest, found := p.vacant.Min(); found {
		slot = min(slot, lowest)
	}
	p.vacant.Clear()
	p.createFrom = min(p.createFrom, slot)
}

// lane is the tasks of a job on one node that can use the same seats.
type lane struct {
	// last is the task of the highest slot.
	last         *messages.Task
	seats, tasks int
	// hasAhead is set if any was handed ahead, and recalled if the node has been asked for them back.
	hasAhead, recalled bool
	// wanted is how many more are to be queued, and slots has those that are found.
	wanted int
	slots  []uint64
}

// queuePlan is what one pass is to queue.
type queuePlan struct {
	lanes []*lane
	// unplaced has the slots whose tasks exist already, and wait for room. extra is how many are to be created beyond
	// the job's concurrency.
	unplaced []uint64
	extra    int64
}

// planQueues decides which lanes get how many tasks, and recalls those that should have none. It comes before
// createTasks, and fillQueues after.
func (p *pass) planQueues() (plan queuePlan) {
	p.reviewSent()
	if len(p.queues.paces) == 0 && p.service.All.Queued == 0 {
		return plan
	}
	lanes, unplaced := p.findLanes()
	mayQueue := p.mayQueue && p.service.MayQueue()
	var rivals place.Rivals
	if mayQueue {
		rivals = place.RivalsOf(p.service)
	}
	wanted := 0
	for _, l := range lanes {
		open := mayQueue && p.service.MayQueueBehind(l.last)
		priority, contested := rivals.On(l.last.Node)
		switch {
		case l.recalled:
		case !open || contested && priority > p.service.Spec.Priority:
			if l.tasks > l.seats && l.last.State == messages.TaskState_TASK_STATE_ASSIGNED {
				p.changes.Recall = append(p.changes.Recall, l.last.Ref())
			}
		case contested && l.hasAhead:
			// Among equals a job gets one queue for each turn that the broker gives it.
		default:
			depth := p.queues.paces[l.last.Node].depth(l.seats, p.now)
			// A queue that is nearly full is not worth a commit.
			if waiting := l.tasks - l.seats; 4*waiting < 3*depth {
				l.wanted = min(depth-waiting, passLimit-wanted)
				wanted += l.wanted
				plan.lanes = append(plan.lanes, l)
			}
		}
	}
	if wanted == 0 {
		return queuePlan{}
	}
	// The first tasks that wait are left to the broker, as far as it has room for them.
	left := place.RoomFor(p.snapshot.PlacementRules(p.serviceID), len(unplaced))
	plan.unplaced = unplaced[left:min(len(unplaced), left+wanted)]
	if p.service.Spec.Concurrency > 0 {
		plan.extra = int64(wanted - len(plan.unplaced))
	}
	return plan
}

// reviewSent finds the slots that the last pass took and the registry did not queue.
func (p *pass) reviewSent() {
	for _, queue := range p.queues.sent {
		for _, slot := range queue.Slots {
			last := p.snapshot.LastTask(p.serviceID, slot)
			if (last == nil || last.Ended()) && slot < p.createFrom && p.service.IsOpen(slot) {
				p.vacant.Insert(slot)
			}
		}
	}
	p.queues.sent = nil
}

// findLanes also returns the slots whose tasks wait for a node, and could be queued.
func (p *pass) findLanes() (lanes []*lane, unplaced []uint64) {
	byNode := make(map[uint64][]*lane)
	for _, slot := range p.queues.active.Keys() {
		task := p.snapshot.LastTask(p.serviceID, slot)
		if task == nil || task.Ended() {
			p.queues.active.Delete(slot)
		}
		switch {
		case task == nil:
		case task.Placeable():
			if !task.Replacement || p.service.MayQueueSlot(task.Slot, p.now) {
				unplaced = append(unplaced, task.Slot)
			}
		case task.Live():
			here := byNode[task.Node]
			at := slices.IndexFunc(here, func(l *lane) bool { return plumbing.SameSeat(l.last, task) })
			if at < 0 {
				at, here = len(here), append(here, &lane{})
				byNode[task.Node] = here
				lanes = append(lanes, here[at])
			}
			here[at].add(task)
		case plumbing.Withdrawn(task):
			// The snapshot may be ahead of the slots that are marked dirty.
			if p.service.IsOpen(task.Slot) {
				p.noteWithdrawal(task)
			}
		}
	}
	return lanes, unplaced
}

func (l *lane) add(task *messages.Task) {
	l.last = task
	l.tasks++
	if !task.Queued {
		l.seats++
	}
	l.hasAhead = l.hasAhead || task.Ahead
	l.recalled = l.recalled || task.Recalled && task.State == messages.TaskState_TASK_STATE_ASSIGNED
}

// fillQueues takes out of the pass the tasks that were created beyond the concurrency. It deals those and the
// unplaced ones to the lanes in turn, so that slots start in order across nodes.
func (p *pass) fillQueues(plan queuePlan) {
	changes := p.changes
	if p.tracksQueues() {
		for _, slot := range changes.Create {
			p.queues.active.Insert(slot)
		}
	}
	if len(plan.lanes) == 0 {
		return
	}
	within := min(p.service.ConcurrencyLeft(), int64(len(changes.Create)))
	extra := changes.Create[within:]
	changes.Create = changes.Create[:within]
	// A slot that needs a placement of its own gets it once the queues before it have run out.
	needsPlacement := func(slot uint64) bool { return !p.service.MayQueueSlot(slot, p.now) }
	if at := slices.IndexFunc(extra, needsPlacement); at >= 0 {
		p.offerAgainFrom(slices.Min(extra[at:]))
		extra = extra[:at]
	}

	slots := slices.Concat(plan.unplaced, extra)
	for lanes := slices.Clone(plan.lanes); len(slots) > 0; {
		lanes = slices.DeleteFunc(lanes, func(l *lane) bool { return len(l.slots) == l.wanted })
		for _, l := range lanes[:min(len(lanes), len(slots))] {
			l.slots, slots = append(l.slots, slots[0]), slots[1:]
		}
	}
	for _, l := range plan.lanes {
		if len(l.slots) > 0 {
			changes.Queue = append(changes.Queue, &plumbing.QueueTasks{Behind: l.last.Ref(), Slots: l.slots})
		}
	}
	p.queues.sent = changes.Queue
}
