package explain

import (
	"fmt"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/registrar/registry"
)

// addUpstream accounts for the slots that wait for the jobs whose items or outputs they take.
func (w *waitList) addUpstream(job *registry.ServiceView) {
	blocker := job.UpstreamBlocker()
	if blocker == nil {
		return
	}
	reason := After(blocker)
	if other := blocker.Service; !blocker.Permanent() && job.SharesItemsWith(other) && other.Spec.Schedule == nil {
		reason = fmt.Sprintf("waits for its item in %s (%d of %d done)", other.Name, other.Succeeded, allSlots(other))
	}
	w.add(StageAfter, job.OpenSlotCount()-job.ReadySlotCount(), reason)
}

// failedSlots says what became of the slots of a job that has failed.
func failedSlots(job *registry.ServiceView) string {
	text := fmt.Sprintf("%d of %s failed", job.Failed, units.Count(int(allSlots(job)), "slot"))
	if job.Blocked > 0 {
		text += fmt.Sprintf(", %d of them upstream", job.Blocked)
	}
	switch open, upstream := job.OpenSlotCount(), job.GaveUpUpstream(); {
	case upstream != "":
		text += fmt.Sprintf(", and %d did not run because %s gave up", open, upstream)
	case open > 0:
		text += fmt.Sprintf(", so it gave up (max_failures) with %d not run", open)
	}
	return text
}

// upstreamRemedies names the upstream jobs that have not succeeded.
func upstreamRemedies(job *registry.ServiceView) (remedies []string) {
	for _, other := range job.Upstream().All() {
		if !other.Ready() {
			remedies = append(remedies, "see troupe why "+other.Name)
		}
	}
	return remedies
}
