package registry

import (
	"cmp"
	"iter"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// A job's upstream jobs are those whose items or outputs it takes. If the two have the same items, each of its slots
// needs only the slot of that number. Otherwise every slot needs the whole upstream job. An open slot is ready once
// all that it needs has succeeded, and only a ready slot gets a task. downstream.go keeps that true through changes.

// dependents has the revisions of jobs that name another service under `after`, `each` or `inputs`.
var dependents = table.NewIndex[name, *messages.Revision](schema) // namespace and that name, revision

func deriveDependents(db *table.DB, old, next *messages.Revision) {
	revision := cmp.Or(next, old)
	if spec := revision.Spec; spec.IsJob() {
		for _, other := range slices.Concat(spec.After, spec.Upstream()) {
			dependents.Set(db, name{spec.Namespace + "/" + other, revisionName(revision)}, next)
		}
	}
}

// dependentsOf returns the IDs of the jobs that name a service under `after`, `each` or `inputs`, in order.
func (s *Snapshot) dependentsOf(service namespaced) (jobs []uint64) {
	for revision := range dependents.Group(s.db, name{scope: service.GetNamespace() + "/" + service.GetName()}) {
		if s.isCurrent(revision) && !s.Service(revision.Service).Removed {
			jobs = append(jobs, revision.Service)
		}
	}
	slices.Sort(jobs)
	return jobs
}

// Upstream is the upstream jobs of a job.
type Upstream struct {
	// BySlot have the job's items, and Whole are the others.
	BySlot, Whole []*ServiceView
}

// Upstream returns the job's upstream jobs.
func (v *ServiceView) Upstream() (upstream Upstream) {
	for _, name := range v.Spec.Upstream() {
		switch other := v.snapshot.ServiceViewNamed(v.Namespace, name); {
		case other == nil:
			// The two were removed together.
		case v.SharesItemsWith(other):
			upstream.BySlot = append(upstream.BySlot, other)
		default:
			upstream.Whole = append(upstream.Whole, other)
		}
	}
	return upstream
}

// SharesItemsWith reports whether the job takes from another the items that the given one has.
func (v *ServiceView) SharesItemsWith(other *ServiceView) bool {
	return v.ItemsFrom != 0 && v.snapshot.itemOwner(v.Id) == v.snapshot.itemOwner(other.Id)
}

// needs reports whether another job is upstream of this one.
func (v *ServiceView) needs(other *ServiceView) bool {
	return v.Spec.ItemsFrom == other.Name || v.takesOutputsOf(other)
}

func (v *ServiceView) takesOutputsOf(other *ServiceView) bool {
	return slices.ContainsFunc(v.Spec.Template.Inputs, func(in *messages.Input) bool { return in.Job == other.Name })
}

// All returns the jobs of both kinds.
func (u Upstream) All() []*ServiceView { return slices.Concat(u.BySlot, u.Whole) }

// WholeSucceeded reports whether all the jobs that are needed whole have succeeded.
func (u Upstream) WholeSucceeded() bool {
	return !slices.ContainsFunc(u.Whole, func(job *ServiceView) bool { return job.Outcome != succeeded })
}

// Allows reports whether all that a slot needs has succeeded.
func (u Upstream) Allows(slot uint64) bool {
	awaited := func(job *ServiceView) bool { return job.snapshot.SlotOutcome(job.Id, slot) != succeeded }
	return u.WholeSucceeded() && !slices.ContainsFunc(u.BySlot, awaited)
}

// IsReady reports whether a slot is open, and all that it needs has succeeded.
func (v *ServiceView) IsReady(slot uint64) bool { return v.IsOpen(slot) && v.Upstream().Allows(slot) }

// ReadySlots visits the ready slots from the given one on, whether or not they have a task.
func (v *ServiceView) ReadySlots(from uint64) iter.Seq[uint64] {
	upstream := v.Upstream()
	if !upstream.WholeSucceeded() {
		return slices.Values([]uint64(nil))
	}
	return v.openSlots(from, upstream.BySlot)
}

// ReadySlotCount counts the ready slots.
func (v *ServiceView) ReadySlotCount() int64 {
	upstream := v.Upstream()
	switch {
	case !upstream.WholeSucceeded():
		return 0
	case len(upstream.BySlot) == 0:
		return v.OpenSlotCount()
	}
	return v.openAndSucceededIn(upstream.BySlot)
}

// openAndSucceededIn counts the open slots that have succeeded in all of some upstream jobs with the same items.
func (v *ServiceView) openAndSucceededIn(upstream []*ServiceView) int64 {
	both := upstream[0].Succeeded
	if len(upstream) > 1 {
		both = 0
		for page := range progressTable.Group(v.snapshot.db, key{a: upstream[0].Id}) {
			both += v.snapshot.succeededInAll(upstream, page.Page).count()
		}
	}
	// A slot that has run has succeeded in all of them. One that is blocked may have, if these are not all.
	for page := range progressTable.Group(v.snapshot.db, key{a: v.Id}) {
		if v.Blocked == 0 {
			break
		}
		both -= v.snapshot.succeededInAll(upstream, page.Page).and(bitsOf(page.Blocked)).count()
	}
	return both - (v.Succeeded + v.Failed - v.Blocked)
}

// succeededInAll returns every slot of the page if there are no jobs.
func (s *Snapshot) succeededInAll(jobs []*ServiceView, page uint64) pageBits {
	all := pageBits{}.not()
	for _, job := range jobs {
		all = all.and(bitsOf(s.progress(job.Id, page).GetSucceeded()))
	}
	return all
}

// AbandonedBy returns an upstream job that has given up without running its slots, if all the job's open slots need
// such slots. Otherwise it returns nil. That job may have been abandoned in turn.
func (v *ServiceView) AbandonedBy() *ServiceView {
	if v.ItemsFrom == 0 || v.OpenSlotCount() == 0 {
		return nil
	}
	gaveUp := slices.DeleteFunc(v.Upstream().BySlot, func(job *ServiceView) bool {
		return job.Outcome != failed || job.OpenSlotCount() == 0
	})
	if len(gaveUp) == 0 || v.openAndSucceededIn(gaveUp) > 0 {
		return nil
	}
	return gaveUp[0]
}

// GaveUpUpstream names the job whose max_failures has left this one with nothing to do, or returns nothing.
func (v *ServiceView) GaveUpUpstream() (name string) {
	for job := v; !job.reachedMaxFailures(); name = job.Name {
		job = job.AbandonedBy()
		if job == nil {
			break
		}
	}
	return name
}

// UpstreamBlocker returns the upstream job that the job's slots wait for, or nil. It is permanent only once the job
// has nothing else to do.
func (v *ServiceView) UpstreamBlocker() *Blocker { return v.upstreamBlocker(nil) }

// upstreamBlocker skips the services that it has seen, as blockedBy does. The map may be nil.
func (v *ServiceView) upstreamBlocker(seen map[uint64]bool) (first *Blocker) {
	upstream := v.Upstream()
	if len(upstream.BySlot)+len(upstream.Whole) == 0 || v.Outcome != noOutcome {
		return nil
	}
	if seen == nil {
		seen = make(map[uint64]bool)
	}
	idle := v.ReadySlotCount() == 0 && v.OpenSlotCount() > 0
	for i, other := range upstream.All() {
		// The slots that have failed in a job with the same items have blocked their own already.
		bySlot := i < len(upstream.BySlot)
		if seen[other.Id] || bySlot && other.OpenSlotCount() == 0 || !bySlot && other.Outcome == succeeded {
			continue
		}
		blocker := &Blocker{Name: other.Name, Service: other}
		// A job with the same items that has given up fails this one instead: see AbandonedBy.
		if gaveUp := bySlot && other.Outcome == failed; idle && !gaveUp {
			blocker.findCause(seen)
		}
		if blocker.Permanent() {
			return blocker
		}
		first = cmp.Or(first, blocker)
	}
	return first
}

// inputsOf returns the files that a ready slot's task gets beside those of its template.
func (v *ServiceView) inputsOf(slot uint64) (inputs []*messages.TaskInput) {
	s, template := v.snapshot, v.Spec.Template
	if template.SendItems {
		inputs = append(inputs, &messages.TaskInput{Tree: s.itemFiles(v.Id, slot)})
	}
	for _, input := range template.Inputs {
		if input.Job == "" {
			continue
		}
		other := s.ServiceViewNamed(v.Namespace, input.Job)
		own := &messages.TaskInput{Directory: input.Job}
		if v.SharesItemsWith(other) {
			own.Tree = s.storedResult(other.Id, slot).GetResult().GetFiles()
		} else {
			own.Job = other.Id
		}
		inputs = append(inputs, own)
	}
	return inputs
}

// outputsAwaited reports whether a job that takes this one's outputs has yet to end, or runs on a schedule.
func (v *ServiceView) outputsAwaited() bool {
	return slices.ContainsFunc(v.snapshot.dependentsOf(v), func(id uint64) bool {
		other := v.snapshot.ServiceView(id)
		return other.takesOutputsOf(v) && (other.Outcome == noOutcome || other.Spec.Schedule != nil)
	})
}
