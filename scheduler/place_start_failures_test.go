package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

func TestJobIsExcludedOnlyForRoomThatWillComeFree(t *testing.T) {
	c := newCluster(t)
	c.node("full", 1000, 0)
	other := c.job("other", 1, needs(1000, 0)).start()
	broken := c.node("broken", 1000, 0)
	job := c.job("render", 9, needs(1000, 0))
	var failures place.StartFailures
	failure := &messages.Task{Service: job.id, Node: broken, State: failed}
	failures.Observe(&plumbing.Effects{
		Put: &plumbing.Objects{Tasks: []*messages.Task{failure, failure, failure}},
	}, c.now)
	excluded := func() []uint64 {
		hints, _ := failures.Hints(job.view(), c.now)
		return hints.ExcludedNodes
	}
	equalSlice(t, "while the other job runs", excluded(), broken)
	other.act(messages.Verb_VERB_LOAD)
	equalSlice(t, "once that is loaded", excluded())
}
