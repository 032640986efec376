package reconcile

import (
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Nothing else need change of such a job, or of the job before it, and it may have to end.
func TestAJobIsAffectedWhenAFailureUpstreamBlocksItsSlots(t *testing.T) {
	var index AfterIndex
	index.Set(3, &messages.ServiceSpec{ItemsFrom: "between"})
	effects := &plumbing.Effects{Deleted: &plumbing.Objects{}, Put: &plumbing.Objects{
		ProgressPages: []*plumbing.ProgressPage{
			{Service: 1, Failed: []uint64{1}}, {Service: 3, Failed: []uint64{1}, Blocked: []uint64{1}},
		},
	}}
	if got := index.Affected(nil, effects); !slices.Equal(got, []uint64{3}) {
		t.Errorf("got %v, want only job 3", got)
	}
}
