package collect

import (
	"testing"
	"time"

	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

var now = time.Unix(1e9, 0)

// ago returns the zero time for zero.
func ago(hours int) time.Time {
	if hours == 0 {
		return time.Time{}
	}
	return now.Add(-time.Duration(hours) * time.Hour)
}

func TestABlobGoesInTwoStepsUnlessSomethingMayNeedIt(t *testing.T) {
	for _, test := range []struct {
		name                     string
		needed                   bool
		used, marked, unreported int
		want                     Verdict
	}{
		{"needed", true, 100, 0, 0, Keep},
		{"needed again", true, 100, 50, 0, Unmark},
		{"used lately", false, 11, 0, 0, Keep},
		{"not used", false, 13, 0, 0, Mark},
		{"marked lately", false, 100, 11, 0, Keep},
		{"marked long ago", false, 100, 13, 0, Delete},
		{"used since a task began", false, 100, 13, 101, Keep},
		{"used as a task began", false, 100, 13, 100, Keep},
		{"used before a task began", false, 100, 13, 99, Delete},
	} {
		view := View{At: now, Unreported: ago(test.unreported)}
		if got := view.Decide(blob.Entry{Used: ago(test.used), Marked: ago(test.marked)}, test.needed, Wait); got != test.want {
			t.Errorf("%s: got the verdict %d, want %d", test.name, got, test.want)
		}
	}
}

func TestATaskMayReportOutputsUntilItEndsOrIsReplaced(t *testing.T) {
	const (
		waiting   = messages.TaskState_TASK_STATE_NEW
		running   = messages.TaskState_TASK_STATE_RUNNING
		succeeded = messages.TaskState_TASK_STATE_SUCCEEDED
		lost      = messages.TaskState_TASK_STATE_LOST
	)
	for _, test := range []struct {
		outputs []string
		// slot has the tasks of one slot. The first is two hours old, and the second one.
		slot []messages.TaskState
		want int
	}{
		{nil, []messages.TaskState{running}, 0},
		{[]string{"out"}, []messages.TaskState{running}, 2},
		{[]string{"out"}, []messages.TaskState{waiting}, 0},
		{[]string{"out"}, []messages.TaskState{succeeded}, 0},
		{[]string{"out"}, []messages.TaskState{lost}, 2},
		{[]string{"out"}, []messages.TaskState{lost, waiting}, 2},
		{[]string{"out"}, []messages.TaskState{lost, running}, 1},
		{[]string{"out"}, []messages.TaskState{lost, succeeded}, 0},
	} {
		spec := &messages.ServiceSpec{Name: "job", Template: &messages.TaskTemplate{Outputs: test.outputs}}
		objects := &plumbing.Objects{
			Services:  []*plumbing.Service{{Id: 1, Name: "job", Revision: 1}},
			Revisions: []*messages.Revision{{Service: 1, Number: 1, Spec: spec}},
			Providers: []*plumbing.Provider{{Id: 1, Name: "n1", Kind: &plumbing.Provider_Node{Node: &plumbing.Node{}}}},
		}
		for i, state := range test.slot {
			task := &messages.Task{Service: 1, Revision: 1, Id: uint64(i + 1), State: state, CreatedAt: ago(2 - i).UnixNano()}
			task.EndedAt = task.CreatedAt
			if state != waiting {
				task.Node = 1
			}
			objects.Tasks = append(objects.Tasks, task)
		}
		expect := func(when string, at, want time.Time) {
			writer := registry.NewWriter()
			writer.Replay(&plumbing.Effects{Put: objects})
			_, snapshot := writer.EndBatch(1)
			if got := ViewOf(snapshot, at).Unreported; !got.Equal(want) {
				t.Errorf("%v with outputs %v, %s: got %v, want %v", test.slot, test.outputs, when, got, want)
			}
		}
		expect("at once", now, ago(test.want))
		if test.slot[0] == lost && test.want == 2 {
			expect("much later", now.Add(2*lostWait), time.Time{})
			objects.Providers = nil
			expect("without its node", now, time.Time{})
		}
	}
}
