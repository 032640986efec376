package registry

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// chooseFinished returns the chosen ones of a job's finished slots. It offers them in order.
func (v *ServiceView) chooseFinished(chosen func(slot uint64) bool) []uint64 {
	return slices.DeleteFunc(slices.Collect(v.FinishedSlots(0)), func(slot uint64) bool { return !chosen(slot) })
}

// rerunSlots opens those of some finished slots that have run, and reports whether there were any. A gang runs only
// as a whole, and so begins again.
func (w *Writer) rerunSlots(job *ServiceView, slots []uint64, because string) bool {
	slots = slices.DeleteFunc(slots, func(slot uint64) bool { return w.live.IsBlocked(job.Id, slot) })
	switch {
	case len(slots) == 0:
		return false
	case job.Spec.Gang:
		w.beginAgain(job, because)
		return true
	}
	for _, slot := range slots {
		w.reopenSlot(job.Id, slot)
	}
	service := proto.CloneOf(job.Service)
	if service.Outcome != noOutcome {
		w.reopen(service)
	}
	w.storeService(service, job.Spec, job.Spec, nil)
	w.eventOf(job, "job.rerun", "%s of iteration %d, because %s",
		units.Count(len(slots), "slot"), job.Iteration, because)
	return true
}

// rerunNamedSlots applies VERB_RERUN_SLOTS.
func (w *Writer) rerunNamedSlots(job *ServiceView, action *messages.Action) (*messages.Change, *messages.Failure) {
	choose := job.chooseByNumber
	if action.Node != "" {
		choose = job.chooseByNode
	}
	chosen, failure := choose(action)
	failure = cmp.Or(w.live.NeedCurrentLevel("some slots of "+job.Name+" are to run again"), failure)
	if failure != nil {
		return nil, failure
	}
	slots := job.chooseFinished(chosen)
	if len(slots) == 0 {
		return changeOf(job.Service, job.Spec, "unchanged"), nil
	}
	first := w.live.SlotResult(job.Id, slots[0])
	if !w.rerunSlots(job, slots, "a user asked for it") {
		return nil, messages.Failf(conflict, "slot %d of %s was %s: `troupe rerun %[2]s --failed` tries both again",
			first.Slot, job.Name, cmp.Or(first.Reason, "not run, because a slot that it needs has failed"))
	}
	// The slots would lose their results, and get no others.
	if w.live.ServiceView(job.Id).reachedMaxFailures() {
		return nil, messages.Failf(conflict, "%s has reached max_failures, and starts no more tasks: "+
			"`troupe rerun %[1]s --failed` has it go on", job.Name)
	}
	return changeOf(w.live.Service(job.Id), job.Spec, "rerun"), nil
}

// chooseByNumber refuses a range that has none of the job's slots. Items that were removed may leave gaps in one.
func (v *ServiceView) chooseByNumber(action *messages.Action) (func(slot uint64) bool, *messages.Failure) {
	ranges := slices.SortedFunc(slices.Values(action.Slots), func(a, b *messages.SlotRange) int {
		return cmp.Compare(a.First, b.First)
	})
	for _, slots := range ranges {
		finished := v.snapshot.SlotOutcome(v.Id, slots.First) != noOutcome
		if slots.Last >= v.SlotLimit || slots.First == slots.Last && !finished && !v.HasSlot(slots.First) {
			return nil, messages.Failf(notFound, "%s has no slot %d", v.Name, slots.Last)
		}
	}
	// The slots are offered in order.
	return func(slot uint64) bool {
		for len(ranges) > 0 && ranges[0].Last < slot {
			ranges = ranges[1:]
		}
		return len(ranges) > 0 && ranges[0].First <= slot
	}, nil
}

// chooseByNode takes every node that has had the name, unless it is given an ID.
func (v *ServiceView) chooseByNode(action *messages.Action) (func(slot uint64) bool, *messages.Failure) {
	nodes := make(map[uint64]bool)
	for id, name := range v.snapshot.NodesOf(v.Id) {
		if name == action.Node || strconv.FormatUint(id, 10) == action.Node {
			nodes[id] = true
		}
	}
	if len(nodes) == 0 {
		return nil, messages.Failf(notFound, "%s has no results on a node %q", v.Name, action.Node)
	}
	return func(slot uint64) bool { return nodes[v.snapshot.SlotResult(v.Id, slot).Node] }, nil
}

// rerunFailedUpstream gives the failed slots of all of a job's upstream jobs their attempts again.
func (w *Writer) rerunFailedUpstream(job *ServiceView, seen map[uint64]bool) {
	for _, other := range job.Upstream().All() {
		if seen[other.Id] {
			continue
		}
		seen[other.Id] = true
		w.rerunFailedUpstream(other, seen)
		if was := w.live.ServiceView(other.Id); was.Failed > was.Blocked {
			service := proto.CloneOf(was.Service)
			detail := w.rerunFailed(was, service)
			w.storeService(service, was.Spec, was.Spec, nil)
			w.eventOf(was, "job.rerun", "%s, for %s", detail, job.Name)
			w.settle(was, was.Id)
		}
	}
}

// rerunFailed changes the caller's copy of a job, and says what it did.
func (w *Writer) rerunFailed(was *ServiceView, service *plumbing.Service) string {
	w.reopen(service)
	w.resetFailedSlots(service.Id)
	return fmt.Sprintf("iteration %d goes on, with %d failed slots to run again", service.Iteration, was.Failed)
}
