package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// window bounds a service's tasks that wait for a node, however many slots it has.
	window = 1024
	// passLimit bounds the work of one pass, and so the size of its operation.
	passLimit = 4096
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
	service uint64
	history History
	basis   basis
	// since is the time of the first pass. A hasty reconciler is a rehearsal's, and waits for nothing.
	since int64
	hasty bool

	// Slots with records from sweep on have not been examined since the basis changed, and slots
	// from cursor on have not been offered a task.
	sweep, cursor uint64
	// dirty slots need examining, and vacant ones, all below the cursor, need a task.
	dirty, vacant btree.Set[uint64]
	// held lists slots by when their delay ends, and ended gives the slots of prunable tasks by ID.
	held  btree.Map[int64, []uint64]
	ended btree.Map[uint64, uint64]
	// again holds the slots to examine after the pass in hand.
	again []uint64

	roll roll
	// nextTick is the first after lastTick.
	lastTick int64
	nextTick time.Time
}

// basis is what can change the verdict on every slot at once.
type basis struct {
	generation uint64
	starting   bool
	// gated is set while a pause or `after` holds up a rollout, and the old tasks are to carry on.
	gated bool
}

const exhausted = math.MaxUint64

// NewReconciler returns a reconciler whose first pass examines the whole service.
func NewReconciler(service uint64, history History) *Reconciler {
	return &Reconciler{service: service, history: history}
}

// Touch notes slots in which a task has ended, is held or takes over from another, or whose node has come, gone,
// or begun or ceased to drain.
func (r *Reconciler) Touch(slots []uint64) {
	for _, slot := range slots {
		r.dirty.Insert(slot)
	}
}

// pass is one call of Pass.
type pass struct {
	*plumbing.Reconcile
	snapshot *registry.Snapshot
	service  *registry.ServiceView
	now      int64
	// surplus is how many more unplaced tasks must go for the job to be within its concurrency.
	surplus int64
	// crowd is the same for tasks that are held on nodes, which would otherwise all start together.
	crowd   int64
	records []*messages.Task
}

func (p *pass) size() int {
	return len(p.Create) + len(p.Release) + len(p.Stop) + len(p.Refresh) + len(p.StopAndHold) + len(p.TakeOver) + len(p.Prune) +
		len(p.Replace) + len(p.Overdue)
}

// Pass returns the next changes, or nil if there are none. The snapshot must include those of the
// pass before. If wake is not zero, another pass is due then.
func (r *Reconciler) Pass(snapshot *registry.Snapshot, now time.Time) (changes *plumbing.Reconcile, wake time.Time) {
	service := snapshot.ServiceView(r.service)
	if service == nil {
		return nil, time.Time{}
	}
	if current := basisOf(service); current != r.basis {
		*r = Reconciler{service: r.service, history: r.history, basis: current, since: cmp.Or(r.since, now.UnixNano()), hasty: r.hasty}
	}
	p := &pass{
		Reconcile: &plumbing.Reconcile{Service: r.service, Generation: service.Generation},
		snapshot:  snapshot, service: service, now: now.UnixNano(), surplus: -service.ConcurrencyLeft(),
	}

	wake = r.watchSchedule(p)
	if p.Tick != 0 {
		return p.Reconcile, wake
	}
	if limit := int64(service.Spec.Concurrency); limit > 0 {
		p.crowd = service.All.Live - service.All.Stopping - limit
	}
	for at, slots, ok := r.held.Min(); ok && at <= p.now; at, slots, ok = r.held.Min() {
		r.held.Delete(at)
		r.Touch(slots)
	}
	if r.examineAll(p) {
		r.fill(p)
		r.replace(p)
		r.trimHistory(p)
		if at := r.vouch(p); at != 0 {
			wake = earlier(wake, time.Unix(0, at))
		}
	}
	r.Touch(r.again)
	r.again = nil
	for _, halt := range p.Stop {
		// A task that was not placed is simply deleted, and nothing else would tell of that.
		r.dirty.Insert(halt.Task.Slot)
	}
	if at, _, ok := r.held.Min(); ok {
		wake = earlier(wake, time.Unix(0, at))
	}

	if service.Removed {
		p.Purge = p.size() == 0 && service.All.Active() == 0 && !hasRecords(snapshot, r.service)
	} else {
		p.Conclude = service.Outcome == noOutcome && service.FinalOutcome() != noOutcome
	}
	if p.size() == 0 && !p.Purge && !p.Conclude && !p.EndProbation && !p.EndRollout {
		return nil, wake
	}
	return p.Reconcile, wake
}

// clockCheck bounds a wait for a tick, since timers do not follow a wall clock that is set or suspended.
const clockCheck = time.Minute

// watchSchedule makes the pass a tick if one is due, and otherwise returns when to look again.
func (r *Reconciler) watchSchedule(p *pass) (wake time.Time) {
	job, now := p.service, time.Unix(0, p.now)
	if job.LastTick != r.lastTick {
		r.lastTick, r.nextTick = job.LastTick, job.NextTick()
	}
	switch {
	case r.nextTick.IsZero() || r.hasty:
		return wake
	case r.nextTick.After(now):
		return earlier(r.nextTick, now.Add(clockCheck))
	case job.Outcome != noOutcome || job.FinalOutcome() == noOutcome:
		// A run that is over is concluded first.
		p.Tick = p.now
	}
	return wake
}

const noOutcome = messages.ServiceState_SERVICE_STATE_UNSPECIFIED

func basisOf(service *registry.ServiceView) basis {
	b := basis{generation: service.Generation, starting: service.MayStartTasks()}
	b.gated = service.All.Active() > service.Current.Active() && service.UpdateHeld()
	return b
}

func hasRecords(snapshot *registry.Snapshot, service uint64) bool {
	for range snapshot.Tasks(service, 0) {
		return true
	}
	return false
}

// examineAll reports whether it got through everything before the pass was full.
func (r *Reconciler) examineAll(p *pass) bool {
	swept := r.sweep
	if swept != exhausted {
		r.sweep = exhausted
		last := uint64(exhausted)
		for task := range p.snapshot.Tasks(r.service, swept) {
			if task.Slot == last {
				continue
			}
			if p.size() >= passLimit {
				r.sweep = task.Slot
				return false
			}
			last = task.Slot
			r.dirty.Delete(last)
			r.examine(p, last)
		}
	}
	for r.dirty.Len() > 0 && p.size() < passLimit {
		slot, _ := r.dirty.PopMin()
		r.examine(p, slot)
	}
	return r.dirty.Len() == 0
}

// fill creates tasks in the lowest slots that need one, as far as concurrency and the window allow.
func (r *Reconciler) fill(p *pass) {
	service := p.service
	if !r.basis.starting {
		return
	}
	if service.Spec.Gang {
		if service.All.Active() == 0 {
			p.Create = slices.Collect(service.OpenSlots(0))
		}
		return
	}
	budget := min(service.ConcurrencyLeft(), passLimit)
	if !service.Spec.IsGlobal() {
		// A global task that waits for its own node says nothing of the others.
		budget = min(budget, window-(service.All.Unplaced-service.All.HeldUnplaced))
	}
	wanted := func() bool { return int64(len(p.Create)) < budget }
	offer := func(slot uint64) {
		if last := p.snapshot.LastTask(r.service, slot); last == nil || last.Ended() {
			p.Create = append(p.Create, slot)
		}
	}

	for wanted() && r.vacant.Len() > 0 {
		if slot, _ := r.vacant.PopMin(); service.IsOpen(slot) {
			offer(slot)
		}
	}
	if !wanted() || r.cursor == exhausted {
		return
	}
	for slot := range service.OpenSlots(r.cursor) {
		if !wanted() {
			r.cursor = slot
			return
		}
		offer(slot)
	}
	r.cursor = exhausted
}

func (r *Reconciler) trimHistory(p *pass) {
	for r.ended.Len() > r.history.PerService && p.size() < passLimit {
		id, slot, _ := r.ended.PopMin()
		p.Prune = append(p.Prune, &messages.TaskRef{Service: r.service, Slot: slot, Id: id})
	}
}
