package audit

import (
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// seatedJob is a history of a job whose task 1 holds a seat, for which tasks 2 and 3 are queued.
type seatedJob struct{ *rollout }

func newSeatedJob() seatedJob {
	h := seatedJob{newRollout(&messages.TaskTemplate{})}
	h.spec.Mode = messages.Mode_MODE_JOB
	h.revise(1, 0, 0)
	h.put(h.task(1, false), h.task(2, true), h.task(3, true))
	return h
}

func (seatedJob) task(id uint64, queued bool) *messages.Task {
	return &messages.Task{
		Service: 1, Id: id, Slot: id, Revision: 1, Node: 1, State: messages.TaskState_TASK_STATE_ASSIGNED,
		Desired: wantRun, Ahead: id > 1, Queued: queued,
	}
}

func (h seatedJob) put(tasks ...*messages.Task) { h.store(&plumbing.Objects{Tasks: tasks}) }

func (h seatedJob) run(id uint64) { h.Started(Start{Machine: "n1", Task: id}) }

// endHolder stores that task 1 was given back, together with other changes.
func (h seatedJob) endHolder(others ...*messages.Task) {
	holder := h.task(1, false)
	holder.State = stopped
	h.put(append(others, holder)...)
}

func TestAQueuedTaskRunsOnlyInASeatThatIsCounted(t *testing.T) {
	for name, test := range map[string]struct {
		history func(seatedJob)
		want    string
	}{
		"the seat is passed on":       {func(h seatedJob) { h.run(2); h.endHolder(h.task(3, false)) }, ""},
		"the seat is freed under it":  {func(h seatedJob) { h.run(2); h.endHolder() }, "1 run in 0 seats"},
		"two run in the one seat":     {func(h seatedJob) { h.run(1); h.run(2) }, "2 run in 1 seats"},
		"it is queued behind no seat": {func(h seatedJob) { h.endHolder(h.task(4, true)) }, "has no seat there"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newSeatedJob()
			test.history(h)
			h.expect(t, test.want)
		})
	}
}
