package registry

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// A job's short tasks are handed to nodes ahead of time. What a placed task holds is a seat. A queued task is on a
// node and holds nothing, and the node's agent runs no more of the job's tasks at once than it sees seats. It picks
// them in the order of their slots, whichever of them hold the seats.
//
// That is safe because of one rule: a seat is not freed while a task is queued for it. When its holder ends, it passes
// to a queued task in the same change. So however old the agent's view, the tasks that it may be running never
// outnumber the seats that are counted here. Only seats count towards a node's resources and a job's concurrency.

// queuedTasks has the live tasks that hold no seat, by service, node and ID.
var queuedTasks = table.NewIndex[key, *messages.Task](schema)

func deriveQueued(db *table.DB, old, next *messages.Task) {
	switch {
	case next.GetQueued() && next.Live():
		queuedTasks.Set(db, key{next.Service, next.Node, next.Id}, next)
	case old.GetQueued() && old.Live():
		queuedTasks.Set(db, key{old.Service, old.Node, old.Id}, nil)
	}
}

// ServicesAwaitingNodes visits the IDs of the services that have tasks to place.
func (s *Snapshot) ServicesAwaitingNodes() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		var last uint64
		for at, counts := range taskCounts.Rows(s.db) {
			if at.a == last || counts.Unplaced == counts.HeldUnplaced {
				continue
			}
			last = at.a
			if !yield(last) {
				return
			}
		}
	}
}

// MayQueue reports whether the service is a job whose tasks may be queued now. No voter is asked about a queued task,
// and it is given nothing of its own, so the job must need nothing but its seats.
func (v *ServiceView) MayQueue() bool {
	spec, template := v.Spec, v.Spec.Template
	needsOnlySeats := len(template.Claims)+len(template.Ports)+len(template.Mounts()) == 0 && !template.Leased
	independent := !spec.Gang && len(spec.Placement.With)+len(spec.Placement.Replaces) == 0 && !spec.Conflicts(spec)
	steady := !spec.Loaded && v.All.Stopping+v.All.HeldOnNode == 0 && v.ConcurrencyLeft() >= 0
	return spec.Mode == messages.Mode_MODE_JOB && needsOnlySeats && independent && steady && v.MayStartTasks() &&
		v.BlockedBy() == nil && !v.snapshot.Meta().GetRestoring() && v.snapshot.OutdatedServer() == ""
}

// MayQueueBehind reports whether new tasks could follow one on its node, for the same seats.
func (v *ServiceView) MayQueueBehind(task *messages.Task) bool {
	if task == nil || !task.Live() || task.Desired != desireRun || task.Recalled || !v.UpToDate(task) {
		return false
	}
	// The seat of a retry with more memory is for that task alone.
	if task.MemoryBytes != v.Spec.Template.Resources.GetMemoryBytes() {
		return false
	}
	node := v.snapshot.NodeResources(task.Node)
	driver := node.Driver(v.Spec.Template.Driver())
	return node.Schedulable && driver.GetQueues() && driver.Problem == "" &&
		plumbing.MeetsPlacement(v.Spec.Placement, node.Provider)
}

// MayQueueSlot reports whether a slot's next task could start at once in any of the job's seats.
func (v *ServiceView) MayQueueSlot(slot uint64, now int64) bool {
	attempts := v.snapshot.Attempts(v.Id, slot)
	_, pinned := v.PinnedNode(slot)
	return !pinned && attempts.GetNotBefore() <= now && attempts.GetMemoryBytes() == 0
}

// queueAndRecall carries out those parts of a pass.
func (w *Writer) queueAndRecall(pass *plumbing.Reconcile) {
	for _, ref := range pass.Recall {
		if task := w.live.Task(pass.Service, ref.GetSlot(), ref.GetId()); task != nil && task.Live() {
			next := task.ShallowCopy()
			next.Recalled = true
			taskTable.Put(w.tx, next)
		}
	}
	if len(pass.Queue) == 0 {
		return
	}
	job := w.live.ServiceView(pass.Service)
	if !job.MayQueue() || !w.raiseLevel() {
		return
	}
	for _, queue := range pass.Queue {
		if behind := w.ownTask(job.Service, queue.Behind); job.MayQueueBehind(behind) {
			w.queueBehind(job, behind, queue.Slots)
		}
	}
}

// queueBehind skips the slots that have ceased to be ready, or have found a node, since the pass was made.
func (w *Writer) queueBehind(job *ServiceView, behind *messages.Task, slots []uint64) {
	need := fit.NeedOf(job.Spec.Template)
	seat := &plumbing.TaskPlacement{Node: behind.Node, Devices: behind.Devices}
	for _, slot := range slots {
		if !job.IsReady(slot) || !job.MayQueueSlot(slot, w.now) {
			continue
		}
		var task *messages.Task
		switch last := w.live.LastTask(job.Id, slot); {
		case last == nil || last.Ended():
			task = w.newTask(job, slot)
		case last.Placeable() && job.wants(last):
			task = last.ShallowCopy()
		default:
			continue
		}
		w.setNode(task, need, seat)
		task.Ahead, task.Queued = true, true
		taskTable.Put(w.tx, task)
	}
}

// leaveQueue does what a task's end means for the others of its job. The task is the caller's own copy, which the
// caller stores.
func (w *Writer) leaveQueue(ended *messages.Task) {
	if !ended.Queued {
		w.passSeat(ended)
	}
	if plumbing.Withdrawn(ended) {
		w.deleteUnplacedAfter(ended)
	}
}

func (w *Writer) passSeat(ended *messages.Task) {
	// A silent node's queue is lost with its seats. A task that waits for victims has no room to pass on yet.
	if ended.Reason == reasonNodeSilent || w.live.LiveVictim(ended) != nil {
		return
	}
	heir := w.live.heirOf(ended)
	if heir == nil {
		return
	}
	heir = heir.ShallowCopy()
	heir.Queued = false
	taskTable.Put(w.tx, heir)

	// Whoever waits for the seat now waits for the heir, which may have started in it before its node heard.
	for _, ref := range ended.Handover.GetSuccessors() {
		if successor := w.live.taskAt(ref); successor != nil && successor.LiveAndWanted() {
			successor = successor.ShallowCopy()
			successor.Handover = proto.CloneOf(successor.Handover)
			isEnded := func(victim *messages.TaskRef) bool { return victim.Id == ended.Id }
			successor.Handover.Victims = slices.DeleteFunc(successor.Handover.Victims, isEnded)
			w.stopAndWaitFor(w.live.taskAt(heir.Ref()), successor, "stopped to make room for another task")
			taskTable.Put(w.tx, successor)
		}
	}
}

// heirOf returns the queued task that gets a seat, or nil. One that runs has the best claim, since a victim is chosen
// among the holders. Otherwise it is the last, which will keep it longest.
func (s *Snapshot) heirOf(holder *messages.Task) (heir *messages.Task) {
	for task := range queuedTasks.Group(s.db, key{a: holder.Service, b: holder.Node}) {
		if task.Node != holder.Node {
			break
		}
		if plumbing.SameSeat(task, holder) {
			heir = task
			if task.State > taskAssigned {
				break
			}
		}
	}
	return heir
}

// deleteUnplacedAfter keeps later slots from overtaking that of a withdrawn task. They get new tasks after it has.
func (w *Writer) deleteUnplacedAfter(withdrawn *messages.Task) {
	if _, all := w.live.TaskCounts(w.live.Service(withdrawn.Service)); all.FirstInSlot == 0 {
		return
	}
	var later []*messages.Task
	for task := range w.live.Tasks(withdrawn.Service, withdrawn.Slot) {
		if task.Placeable() && !task.Replacement {
			later = append(later, task)
		}
	}
	taskTable.DeleteAll(w.tx, slices.Values(later))
}

// reinstateQueued gives a node that returns its lost tasks that held no seat, once the others have had their turn.
// It returns how many.
//
// Any of them may be running, in a seat of one of the others. So for each seat that has not come back, one of them
// must take a seat of its own before the rest may follow. One that has ended on the node needs none.
func (w *Writer) reinstateQueued(node uint64, survived func(*messages.Task) bool, ended map[uint64]bool) (count int) {
	var queued, lostSeats []*messages.Task
	for task := range w.live.TasksOn(node) {
		if task.State == taskLost && !task.Queued {
			lostSeats = append(lostSeats, task)
		}
		if survived(task) && (task.Queued || task.Ahead && ended[task.Id]) {
			queued = append(queued, task)
		}
	}
	for _, lost := range queued {
		lostTogether := func(seat *messages.Task) bool {
			return plumbing.SameSeat(seat, lost) && seat.EndedAt == lost.EndedAt
		}
		missing := slices.IndexFunc(lostSeats, lostTogether)
		task := lost.ShallowCopy()
		task.Queued = ended[task.Id] || missing < 0
		job := w.live.ServiceView(task.Service)
		if !job.MayStartTasks() || job.Spec.Loaded || !job.mayReinstate(task) || !w.live.canHoldAgain(task) {
			continue
		}
		w.reinstate(job, task)
		count++
		if !task.Queued {
			lostSeats = slices.Delete(lostSeats, missing, missing+1)
		}
	}
	return count
}
