package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler"
)

func TestJobIsBarredOnlyForRoomThatWillComeFree(t *testing.T) {
	c := newCluster(t)
	c.node("full", 1000, 0)
	other := c.job("other", 1, needs(1000, 0)).start()
	broken := c.node("broken", 1000, 0)
	job := c.job("render", 9, needs(1000, 0))
	var strikes scheduler.Strikes
	failure := &messages.Task{Service: job.id, Node: broken, State: failed}
	strikes.Note(&plumbing.Effects{Put: &plumbing.Objects{Tasks: []*messages.Task{failure, failure, failure}}}, c.now)
	barred := func() []uint64 {
		guidance, _ := strikes.Guide(c.Snapshot, job.standing(), c.now)
		return guidance.ExcludedNodes
	}
	same(t, "while the other job runs", barred(), broken)
	other.act(messages.Verb_VERB_LOAD)
	same(t, "once that is loaded", barred())
}
