package scheduler

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Rehearsal is a private registry on which the real reconciler, planner and judge work at once, with
// nodes that do as they are told. Only pools and ports have a vote.
type Rehearsal struct {
	writer   *registry.Writer
	seal     func(version uint64) (*plumbing.Effects, *registry.Snapshot)
	snapshot *registry.Snapshot
	now      time.Time
	planner  *Planner
	granter  *Granter
	// hear, if set, is told of every commit.
	hear func(*plumbing.Effects)
	// budget is how many more tasks may be placed.
	budget int
}

const unlimited = math.MaxInt32

// NewRehearsal starts from a snapshot, which it leaves alone, or from nothing if that is nil.
func NewRehearsal(from *registry.Snapshot, now time.Time) *Rehearsal {
	r := &Rehearsal{writer: registry.NewWriter(), now: now, planner: NewPlanner(0), granter: NewGranter(), budget: unlimited}
	if from != nil {
		r.writer = registry.NewWriterFrom(from)
	}
	r.seal = r.writer.EndBatch
	_, r.snapshot = r.seal(1)
	return r
}

// InPlace makes commits cheaper, and from now on each snapshot good only until the next.
func (r *Rehearsal) InPlace() *Rehearsal {
	r.seal = r.writer.EndBatchInPlace
	return r
}

// Snapshot returns the registry as it is now.
func (r *Rehearsal) Snapshot() *registry.Snapshot { return r.snapshot }

// Do commits an operation.
func (r *Rehearsal) Do(op *plumbing.Operation) *plumbing.Outcome {
	outcome := r.writer.Apply(op, r.now)
	if r.writer.Size() > 0 {
		var effects *plumbing.Effects
		effects, r.snapshot = r.seal(r.snapshot.Version() + 1)
		if r.hear != nil {
			r.hear(effects)
		}
	}
	return outcome
}

// settle gives a service the tasks that it should have, and places those that fit.
func (r *Rehearsal) settle(service uint64) {
	if change, _ := Publish(r.snapshot, r.snapshot.Service(service)); change != nil {
		r.Do(&plumbing.Operation{Kind: &plumbing.Operation_Publish{Publish: change}})
	}
	// A history this long prunes nothing, so that what was stopped can be counted afterwards.
	reconciler := NewReconciler(service, History{PerSlot: unlimited, PerService: unlimited})
	reconciler.hasty = true
	for stuck := false; r.budget > 0; {
		changes, _ := reconciler.Pass(r.snapshot, r.now)
		stored := changes != nil && r.Do(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}}).Failure == nil
		// What did not fit is planned again only after a change.
		stuck = stuck && !stored || !r.place(service, 0)
		if stuck && !stored {
			return
		}
	}
}

// Fill gives a task to the last slot of a job if it has none, places it if it fits, and returns it.
// Unlike settle, it costs no more for a job with many slots.
func (r *Rehearsal) Fill(job uint64) *messages.Task {
	service := r.snapshot.Service(job)
	slot := service.SlotLimit - 1
	if r.snapshot.LastTask(job, slot) == nil {
		create := &plumbing.Reconcile{Service: job, Generation: service.Generation, Create: []uint64{slot}}
		r.Do(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: create}})
	}
	r.place(job, slot)
	return r.snapshot.LastTask(job, slot)
}

func (r *Rehearsal) place(id, fromSlot uint64) bool {
	service := r.snapshot.Rules(id)
	if service == nil || service.All.Unplaced == service.All.HeldUnplaced {
		return false
	}
	portless, firstOnly := AwaitsPorts(r.snapshot, service.Service)
	var candidates []*plumbing.Candidate
	for task := range r.snapshot.Tasks(id, fromSlot) {
		if !task.Placeable() || portless != "" && (!firstOnly || !task.Replacement) {
			continue
		}
		grants, exhausted := r.granter.Grant(r.snapshot, task.Id, service.ForTask(task).Claims(task))
		if exhausted != "" {
			break
		}
		candidates = append(candidates, &plumbing.Candidate{Task: task, Grants: grants})
	}
	plan := r.planner.Plan(r.snapshot, service, candidates, nil)
	for _, candidate := range candidates {
		r.granter.Release(candidate.Task.Id)
	}
	r.planner.Drop(plan)
	return plan != nil && r.commit(plan)
}

// commit reports whether any of a plan was stored.
func (r *Rehearsal) commit(plan *plumbing.Plan) bool {
	accepted, _ := Judge(r.snapshot, &Promises{}, plan)
	if accepted == nil {
		return false
	}
	before := r.snapshot
	r.Do(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: accepted}})
	r.budget -= len(accepted.Placements) + len(accepted.Moves)
	return r.snapshot != before
}

// playOut goes on until nothing more happens, or the budget is spent. Tasks that are told to start run,
// those told to stop end, and the rules are kept. It begins with these services.
func (r *Rehearsal) playOut(services []uint64) {
	vigil, involved := &Vigil{}, make(map[uint64]bool)
	vigil.learnNames(r.snapshot)
	for _, service := range services {
		involved[service] = true
		vigil.noteService(r.snapshot, service)
	}
	var told []*messages.Task
	r.hear = func(effects *plumbing.Effects) {
		vigil.Note(r.snapshot, effects, r.now)
		for _, task := range effects.Put.Tasks {
			if !involved[task.Service] {
				involved[task.Service], services = true, append(services, task.Service)
			}
			told = append(told, task)
		}
	}

	for before := uint64(0); before != r.snapshot.Version() && r.budget > 0; {
		before = r.snapshot.Version()
		priority := func(id uint64) uint32 { return r.snapshot.Spec(r.snapshot.Service(id)).GetPriority() }
		for _, service := range slices.SortedStableFunc(slices.Values(services), func(a, b uint64) int { return cmp.Compare(priority(b), priority(a)) }) {
			r.settle(service)
		}
		obeying := told
		told = nil
		r.obey(obeying)
		r.now = r.now.Add(probation)

		ops, wake := vigil.Round(r.snapshot, r.now)
		for _, op := range ops {
			if plan := op.GetPlace(); plan != nil {
				r.commit(plan)
			} else {
				r.Do(op)
			}
		}
		if before == r.snapshot.Version() && !wake.IsZero() {
			r.now, before = wake, 0
			r.budget--
		}
	}
}

// obey reports what the nodes would.
func (r *Rehearsal) obey(tasks []*messages.Task) {
	for _, task := range tasks {
		status := &messages.TaskStatus{
			Task: task.Ref(), State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: r.now.UnixNano(),
			Restarts: task.Restarts, Health: messages.Health_HEALTH_HEALTHY,
		}
		if !task.Staying() {
			status.State = messages.TaskState_TASK_STATE_STOPPED
		}
		if task.Live() && task.Desired != messages.DesiredState_DESIRED_STATE_HOLD {
			r.writer.Apply(&plumbing.Operation{Kind: &plumbing.Operation_Report{Report: &plumbing.Report{Node: task.Node, Statuses: []*messages.TaskStatus{status}}}}, r.now)
		}
	}
	r.Do(&plumbing.Operation{})
}
