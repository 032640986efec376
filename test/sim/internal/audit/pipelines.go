package audit

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A slot's sources are the upstream tasks whose successes it rests on, written as text. They are empty while any
// slot that it needs has not succeeded. A success counts only for as long as the sources are those that its task had.

// mirrorResults keeps the results of each job, by slot.
func (a *Audit) mirrorResults(put, deleted *plumbing.Objects) {
	const pageSize = 16
	for _, page := range slices.Concat(deleted.GetResultPages(), put.GetResultPages()) {
		s := a.service(page.Service)
		for at := 0; s != nil && at < pageSize; at++ {
			slot, result := page.Page*pageSize+uint64(at), &messages.SlotResult{}
			delete(s.results, slot)
			if at < len(page.Serials) && page.Serials[at] != 0 && proto.Unmarshal(page.Results[at], result) == nil {
				s.results[slot] = result
				if t := a.tasks[result.Task]; t != nil {
					t.hadResult = true
				}
			}
		}
	}
}

// itemOwner returns the job that has the list of a service's items.
func (a *Audit) itemOwner(s *service) *service {
	if from := a.service(s.record.ItemsFrom); from != nil {
		return a.itemOwner(from)
	}
	return s
}

// upstreamOf returns the jobs whose items or outputs a service takes.
func (a *Audit) upstreamOf(s *service) (jobs []*service) {
	if s.record.Removed {
		return nil
	}
	if s.spec.ItemsFrom != "" {
		jobs = append(jobs, a.named(s.spec.ItemsFrom))
	}
	for _, input := range s.spec.Template.Inputs {
		if input.Job != "" {
			jobs = append(jobs, a.named(input.Job))
		}
	}
	if slices.Contains(jobs, nil) {
		a.Fail(Files, "%s has lost an upstream job", s)
		return nil
	}
	return jobs
}

func (a *Audit) sharesItems(s, upstream *service) bool {
	return a.itemOwner(s) == a.itemOwner(upstream)
}

func (a *Audit) sourcesOf(s *service, slot uint64) (sources string) {
	for _, upstream := range a.upstreamOf(s) {
		needed := []uint64{slot}
		if !a.sharesItems(s, upstream) {
			if upstream.record.Outcome != messages.ServiceState_SERVICE_STATE_SUCCEEDED {
				return ""
			}
			needed = a.slotsOf(upstream)
		}
		sources += upstream.record.Name + ":"
		for _, slot := range needed {
			account := upstream.slot(slot)
			if !account.succeeded {
				return ""
			}
			sources += fmt.Sprint(" ", account.task.record.Id)
		}
	}
	return sources
}

// awaitsUpstream reports whether a slot needs one that has not succeeded.
func (a *Audit) awaitsUpstream(s *service, slot uint64) bool {
	return len(a.upstreamOf(s)) > 0 && a.sourcesOf(s, slot) == ""
}

// failedUpstream reports whether a slot's own item has failed in an upstream job.
func (a *Audit) failedUpstream(s *service, slot uint64) bool {
	return slices.ContainsFunc(a.upstreamOf(s), func(upstream *service) bool {
		_, failed := upstream.marks(slot)
		return failed && a.sharesItems(s, upstream)
	})
}

// reopenSlots clears the accounts of the slots that are to run again: those of a job whose rerun was announced, and
// those whose sources have changed. Any other slot that loses its success is found by checkMarks.
func (a *Audit) reopenSlots(put *plumbing.Objects) {
	for _, event := range put.GetEvents() {
		if event.Kind != "job.rerun" {
			continue
		}
		// It may have been removed in the same record.
		if s := a.named(event.Name); s != nil {
			for slot, account := range s.slots {
				succeeded, _ := s.marks(slot)
				account.succeeded, account.recent = account.succeeded && succeeded, 0
			}
		}
	}
	for _, s := range a.services {
		a.followSources(s)
	}
}

func (a *Audit) followSources(s *service) {
	upstream := a.upstreamOf(s)
	if len(upstream) == 0 {
		return
	}
	for _, other := range upstream {
		a.followSources(other)
	}
	for _, number := range a.slotsOf(s) {
		account, sources := s.slot(number), a.sourcesOf(s, number)
		if account.sources == sources {
			continue
		}
		if succeeded, _ := s.marks(number); succeeded {
			a.Fail(Files, "slot %d of %s stays succeeded on %q, and its sources are now %q", number, s, account.sources,
				sources)
		}
		if account.succeeded {
			a.Seen["slots rerun for their sources"]++
		}
		*account = slot{sources: sources}
	}
}

// checkInputs checks that a new task has what it needs, and is given the outputs that its upstream jobs have now.
func (a *Audit) checkInputs(t *task) {
	s, slot := t.service, t.record.Slot
	if t.before != nil || len(a.upstreamOf(s)) == 0 || !t.counts() || !slices.Contains(a.slotsOf(s), slot) {
		return
	}
	t.sources = a.sourcesOf(s, slot)
	if t.sources == "" {
		a.Fail(Files, "%s was created before all that it needs had succeeded", t)
		return
	}
	for _, input := range t.spec.Template.Inputs {
		if input.Job == "" {
			continue
		}
		upstream := a.named(input.Job)
		given := find(t.record.Inputs, func(given *messages.TaskInput) bool { return given.Directory == input.Job })
		switch {
		case a.sharesItems(s, upstream) && bytes.Equal(given.GetTree(), upstream.slot(slot).task.outputs):
			a.Seen["tasks given their item's outputs"]++
		case !a.sharesItems(s, upstream) && given.GetJob() == upstream.record.Id &&
			!slices.ContainsFunc(a.slotsOf(upstream), func(slot uint64) bool { return upstream.results[slot] == nil }):
			a.Seen["tasks given all of a job's outputs"]++
		default:
			a.Fail(Files, "%s is given %v, which is not what %s has made", t, given, upstream)
		}
	}
}

// checkSources checks a task whose end counts for its slot.
func (a *Audit) checkSources(t *task) {
	s := t.service
	now := s.slot(t.record.Slot).sources
	if len(a.upstreamOf(s)) > 0 && slices.Contains(a.slotsOf(s), t.record.Slot) && t.record.State == succeeded &&
		t.sources != now {
		a.Fail(Files, "%s has succeeded on %q, and its slot's sources are now %q", t, t.sources, now)
	}
}

// checkResults checks that a job's slots have the results of their last tasks, until those expire.
func (a *Audit) checkResults(s *service) {
	if !s.job() || s.record.Removed {
		return
	}
	keep := 7 * 24 * time.Hour
	if s.spec.Keep != nil {
		keep = s.spec.Keep.AsDuration()
	}
	if s.record.Expired {
		a.Seen["expired jobs"]++
		if kept := time.Duration(a.Latest().UnixNano() - s.record.EndedAt); kept < keep {
			a.Fail(Files, "%s has expired after %v, and keep is %v", s, kept, keep)
		}
	}
	for _, slot := range a.slotsOf(s) {
		account, result := s.slot(slot), s.results[slot]
		switch _, failed := s.marks(slot); {
		case a.failedUpstream(s, slot) && !failed, result != nil && result.Blocked != a.failedUpstream(s, slot):
			a.Fail(Outcomes, "slot %d of %s has failed upstream: %t, and its result is %v", slot, s,
				a.failedUpstream(s, slot), result)
		case result == nil && s.record.HasExpiredSlots:
		case s.finished(slot) != (result != nil):
			a.Fail(Files, "slot %d of %s has finished: %t, and its result is %v", slot, s, s.finished(slot), result)
		case result.GetBlocked():
			a.Seen["slots seen to have failed upstream"]++
		case account.succeeded && (result.GetTask() != account.task.record.Id ||
			!bytes.Equal(result.GetResult().GetFiles(), account.task.outputs)):
			a.Fail(Files, "slot %d of %s has the result %v, and not that of %s", slot, s, result, account.task)
		}
	}
}
