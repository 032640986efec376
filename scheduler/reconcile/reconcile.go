// Package reconcile decides which tasks a service should have: which to create, release, stop, replace and prune.
//
// Begin with [Reconciler.Pass]. A pass examines the slots that have changed (slot.go), gives tasks to those that
// have none, and moves an update or a drain along (rollout.go). A slot is judged from its stored tasks alone.
// The reconciler's memory only says where to look, so a new reconciler decides the same.
package reconcile

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/deadline"
)

const (
	// maxUnplaced bounds a service's tasks that wait for a node, however many slots it has.
	maxUnplaced = 1024
	// passLimit bounds the work of one pass, and so the size of its operation.
	passLimit = 4096
	// clockCheck bounds a wait for a scheduled run, since timers do not follow a wall clock that is set or suspended.
	clockCheck = time.Minute
	// expiryCheck does the same for the wait until output expires.
	expiryCheck = 24 * time.Hour
	// noSlot is the value of a cursor that has passed every slot.
	noSlot    = math.MaxUint64
	noOutcome = messages.ServiceState_SERVICE_STATE_UNSPECIFIED
)

// History bounds the records of ended tasks.
type History struct {
	// PerSlot includes the slot's live task. PerService does not count the last task of each
	// failed slot, which is always kept.
	PerSlot, PerService int
}

// Reconciler decides which tasks one service should have. It remembers where to look, so that a pass
// costs what has changed and not what exists. After a pass that was not stored, make a new one.
type Reconciler struct {
	serviceID uint64
	history   History
	// dryRun has it wait for nothing, and replace tasks in large batches.
	dryRun bool
	// mayQueue lets it hand a job's tasks to nodes ahead of time.
	mayQueue bool
	// startedAt is the time of the first pass.
	startedAt int64
	inputs    inputs

	// Slots from examineFrom on have not been examined since the inputs changed, and slots
	// from createFrom on have not been offered a task.
	examineFrom, createFrom uint64
	// upstreamSerial is that of the last result that upstream jobs may have had when slots were last offered tasks.
	upstreamSerial uint64
	// dirty slots need examining, and vacant ones, all below createFrom, need a task.
	dirty, vacant btree.Set[uint64]
	// timers lists slots by when they are to be examined, and prunable gives the slots of ended tasks by task ID.
	timers   btree.Map[int64, []uint64]
	prunable btree.Map[uint64, uint64]

	rollout rollout
	queues  queues
	// nextTick is the first time of the schedule after lastTick.
	lastTick int64
	nextTick time.Time
}

// inputs is what can change the decision on every slot at once.
type inputs struct {
	generation uint64
	mayStart   bool
	// wholeUpstream is set once the jobs that every slot needs whole have succeeded.
	wholeUpstream bool
	// updateHeld is set while a pause or `after` holds up a rollout, and the old tasks are to carry on.
	updateHeld bool
}

// New returns a reconciler whose first pass examines the whole service.
func New(service uint64, history History) *Reconciler {
	return &Reconciler{serviceID: service, history: history}
}

// NewDryRun returns a reconciler that waits for nothing. It prunes nothing either, so that what was stopped can be
// counted afterwards.
func NewDryRun(service uint64) *Reconciler {
	return &Reconciler{serviceID: service, history: History{math.MaxInt32, math.MaxInt32}, dryRun: true}
}

// MarkDirty has the next pass examine slots. It is for those in which a task has ended, is held or takes over from
// another, and those whose node has come, gone, or begun or ceased to drain.
func (r *Reconciler) MarkDirty(slots ...uint64) {
	for _, slot := range slots {
		r.dirty.Insert(slot)
	}
}

// pass is the state of one call of Pass.
type pass struct {
	*Reconciler
	changes  *plumbing.Reconcile
	snapshot *registry.Snapshot
	service  *registry.ServiceView
	now      int64
	wake     time.Time
	// excessUnplaced is how many more unplaced tasks must go for the job to be within its concurrency.
	// excessHeld is the same for tasks that are held on nodes, which would otherwise all start together.
	excessUnplaced, excessHeld int64
	// tasks holds those of the slot that is being examined, and again the slots for the next pass to examine.
	tasks []*messages.Task
	again []uint64
}

func (p *pass) size() int {
	c := p.changes
	return len(c.Create) + len(c.Release) + len(c.Stop) + len(c.Refresh) + len(c.StopAndHold) + len(c.TakeOver) +
		len(c.Prune) + len(c.Replace) + len(c.Overdue) + len(c.Queue) + len(c.Recall)
}

func (p *pass) wakeAt(at int64) { p.wake = deadline.Earlier(p.wake, time.Unix(0, at)) }

// Pass returns the next changes, or nil if there are none. The snapshot must include those of the
// pass before. If wake is not zero, another pass is due then.
func (r *Reconciler) Pass(snapshot *registry.Snapshot, now time.Time) (changes *plumbing.Reconcile, wake time.Time) {
	service := snapshot.ServiceView(r.serviceID)
	if service == nil {
		return nil, time.Time{}
	}
	r.resetIfChanged(service, now)
	changes = &plumbing.Reconcile{Service: service.Id, Generation: service.Generation}
	p := &pass{Reconciler: r, changes: changes, snapshot: snapshot, service: service, now: now.UnixNano()}
	p.excessUnplaced = -service.ConcurrencyLeft()
	if limit := int64(service.Spec.Concurrency); limit > 0 {
		p.excessHeld = service.All.Live - service.All.Stopping - limit
	}

	p.checkSchedule()
	if changes.Tick == 0 {
		p.checkExpiry()
	}
	if changes.Tick != 0 || changes.Expire != 0 {
		return changes, time.Time{}
	}
	if complete := p.examineAll(); complete {
		queues := p.planQueues()
		p.createTasks(queues.extra)
		p.fillQueues(queues)
		p.replaceTasks()
		p.trimHistory()
		p.endProbationAndRollout()
	}
	r.MarkDirty(p.again...)
	for _, stop := range changes.Stop {
		// A task that was not placed is simply deleted, and nothing else would mark its slot.
		r.MarkDirty(stop.Task.Slot)
	}
	if at, _, ok := r.timers.Min(); ok {
		p.wakeAt(at)
	}

	if service.Removed {
		changes.Purge = p.size() == 0 && service.All.Active() == 0 && !HasTasks(snapshot, service.Id)
	} else {
		changes.Conclude = service.Outcome == noOutcome && service.FinalOutcome() != noOutcome
	}
	if p.size() == 0 && !changes.Purge && !changes.Conclude && !changes.EndProbation && !changes.EndRollout {
		return nil, p.wake
	}
	return changes, p.wake
}

// resetIfChanged forgets all that is known of the slots once the inputs have changed.
func (r *Reconciler) resetIfChanged(service *registry.ServiceView, now time.Time) {
	current := inputs{generation: service.Generation, mayStart: service.MayStartTasks()}
	current.wholeUpstream = service.Upstream().WholeSucceeded()
	current.updateHeld = service.All.Active() > service.Current.Active() && service.UpdateHeld()
	if current != r.inputs {
		*r = Reconciler{
			serviceID: r.serviceID, history: r.history, dryRun: r.dryRun, mayQueue: r.mayQueue,
			startedAt: cmp.Or(r.startedAt, now.UnixNano()), inputs: current,
			upstreamSerial: service.Snapshot().Meta().GetLastResult(),
		}
	}
}

// HasTasks reports whether any task of a service is on record, ended or not.
func HasTasks(snapshot *registry.Snapshot, service uint64) bool {
	for range snapshot.Tasks(service, 0) {
		return true
	}
	return false
}

// checkSchedule makes the pass a tick of the job's schedule if one is due.
func (p *pass) checkSchedule() {
	job := p.service
	if job.LastTick != p.lastTick {
		p.lastTick = job.LastTick
		p.nextTick = job.NextTick()
	}
	switch now := time.Unix(0, p.now); {
	case p.nextTick.IsZero() || p.dryRun:
	case p.nextTick.After(now):
		p.wake = deadline.Earlier(p.nextTick, now.Add(clockCheck))
	case job.Outcome != noOutcome || job.FinalOutcome() == noOutcome:
		// Otherwise the last run is over, and its outcome is stored first.
		p.changes.Tick = p.now
	}
}

// checkExpiry makes the pass an expiry of the job's output, if one is due.
func (p *pass) checkExpiry() {
	switch due, held := p.service.NextExpiry(); {
	case due == 0 || p.dryRun:
	case due > p.now:
		p.wakeAt(min(due, p.now+int64(expiryCheck)))
	case held:
		p.wakeAt(p.now + int64(clockCheck))
	default:
		p.changes.Expire = p.now
	}
}

// examineAll examines the slots that need it, and reports whether it got through them before the pass was full.
func (p *pass) examineAll() bool {
	for at, slots, ok := p.timers.Min(); ok && at <= p.now; at, slots, ok = p.timers.Min() {
		p.timers.Delete(at)
		p.MarkDirty(slots...)
	}
	if p.examineFrom != noSlot {
		for task := range p.snapshot.Tasks(p.serviceID, p.examineFrom) {
			if task.Slot < p.examineFrom {
				continue
			}
			if p.size() >= passLimit {
				return false
			}
			p.examineFrom = task.Slot + 1
			p.dirty.Delete(task.Slot)
			p.examine(task.Slot)
		}
		p.examineFrom = noSlot
	}
	for p.dirty.Len() > 0 && p.size() < passLimit {
		slot, _ := p.dirty.PopMin()
		p.examine(slot)
	}
	return p.dirty.Len() == 0
}

// createTasks fills the lowest ready slots that need a task, as far as the concurrency and maxUnplaced allow.
// It takes so many extra slots for fillQueues.
func (p *pass) createTasks(extra int64) {
	service := p.service
	if !p.inputs.mayStart {
		return
	}
	if service.Spec.Gang {
		if service.All.Active() == 0 {
			p.changes.Create = slices.Collect(service.ReadySlots(0))
		}
		return
	}
	budget := min(service.ConcurrencyLeft()+extra, passLimit)
	if !service.Spec.IsGlobal() {
		// A global task that waits for its own node says nothing of the others.
		budget = min(budget, maxUnplaced-(service.All.Unplaced-service.All.HeldUnplaced))
	}
	full := func() bool { return int64(len(p.changes.Create)) >= budget }
	create := func(slot uint64) {
		if last := p.snapshot.LastTask(service.Id, slot); last == nil || last.Ended() {
			p.changes.Create = append(p.changes.Create, slot)
		}
	}

	upstream := service.Upstream()
	p.noteUpstreamResults(upstream)
	for !full() && p.vacant.Len() > 0 {
		if slot, _ := p.vacant.PopMin(); service.IsOpen(slot) && upstream.Allows(slot) {
			create(slot)
		}
	}
	if full() || p.createFrom == noSlot {
		return
	}
	for slot := range service.ReadySlots(p.createFrom) {
		if full() {
			p.createFrom = slot
			return
		}
		create(slot)
	}
	p.createFrom = noSlot
}

// noteUpstreamResults goes back to the slots that were passed over, once they have finished in an upstream job.
func (p *pass) noteUpstreamResults(upstream registry.Upstream) {
	for _, job := range upstream.BySlot {
		for slot := range job.FinishedAfter(p.upstreamSerial) {
			if slot < p.createFrom {
				p.vacant.Insert(slot)
			}
		}
	}
	p.upstreamSerial = p.snapshot.Meta().GetLastResult()
}

func (p *pass) trimHistory() {
	for p.prunable.Len() > p.history.PerService && p.size() < passLimit {
		id, slot, _ := p.prunable.PopMin()
		p.changes.Prune = append(p.changes.Prune, &messages.TaskRef{Service: p.serviceID, Slot: slot, Id: id})
	}
}
