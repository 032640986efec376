package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/reconcile"
)

func TestAMillionCompletionsKeepAWindowOfUnplacedTasks(t *testing.T) {
	c := newCluster(t)
	c.node("n1", 8000, 0)
	job := c.job("render", 1_000_000).start()
	equal(t, "records", len(job.records()), 1024)
	equalSlice(t, "created for the eight that were placed", job.pass().GetCreate(), span(1024, 1031)...)
	job.restartReconciler()
	equal(t, "pass of a fresh reconciler", job.pass(), nil)
}

func TestPassLooksOnlyAtTheSlotsThatWereTouched(t *testing.T) {
	c := largeCluster(t)
	web := c.service("web", 100).start()
	web.settle()
	c.services = nil
	web.end(failed, 3, 40, 70)
	web.reconciler.MarkDirty(40)
	equalSlice(t, "created", web.pass().GetCreate(), 40)
}

func TestPassAllocatesNoMoreForALargeJobThanForASmallOne(t *testing.T) {
	allocations := func(slots uint32) float64 {
		job := largeCluster(t).job("render", 1_000_000, concurrency(slots)).start()
		job.settle()
		return testing.AllocsPerRun(10, func() {
			job.reconciler.MarkDirty(5)
			job.decide()
		})
	}
	small, large := allocations(10), allocations(1000)
	if large > small {
		t.Errorf("a pass allocates %v times among 1,000 tasks, and %v among 10", large, small)
	}
}

func TestLargeChangeIsSplitIntoBoundedPasses(t *testing.T) {
	const replicas = 5000
	web := largeCluster(t).service("web", replicas)
	for range 5 {
		web.start()
	}
	web.act(messages.Verb_VERB_STOP)
	equal(t, "stops of the first pass", len(web.pass().GetStop()), 4096)
	web.settle()
	equal(t, "told to stop", len(web.slots(stop)), replicas)
}

func TestHistoryOfASlotIsBounded(t *testing.T) {
	web := largeCluster(t).service("web", 1, delay(0))
	web.keep(reconcile.History{PerSlot: 3, PerService: 100})
	for range 10 {
		web.start().end(failed, 0)
	}
	web.settle()
	var kept []uint32
	for _, task := range web.records() {
		kept = append(kept, task.Attempt)
	}
	equalSlice(t, "attempts on record", kept, 9, 10, 11)
}

func TestFailedSlotKeepsASuccessorThatEndedFirst(t *testing.T) {
	web := largeCluster(t).service("web", 1, attempts(1), func(s *messages.ServiceSpec) {
		s.Update = &messages.UpdatePolicy{Order: messages.UpdateOrder_UPDATE_ORDER_START_FIRST}
	})
	web.keep(reconcile.History{PerSlot: 2, PerService: 1})
	old := web.start().last(0)
	web.change(command("new"))
	web.start().end(failed, 0)
	web.settle()
	web.c.report(failed, nil, old)
	web.settle()
	equal(t, "failed slots", web.view().Failed, 1)
	equal(t, "tasks on record", len(web.records()), 2)
}

func TestPruningKeepsFailedSlotsAndChangesNoOutcome(t *testing.T) {
	job := largeCluster(t).job("render", 20, concurrency(1))
	job.keep(reconcile.History{PerSlot: 3, PerService: 2})
	job.start().end(failed, 0)
	for slot := uint64(1); slot < 20; slot++ {
		if slot == 10 {
			job.restartReconciler()
		}
		job.start().end(succeeded, slot)
	}
	job.settle()
	var kept []uint64
	for _, task := range job.records() {
		kept = append(kept, task.Slot)
	}
	equalSlice(t, "slots on record", kept, 0, 18, 19)
	equal(t, "succeeded", job.view().Succeeded, 19)
	equal(t, "outcome", job.view().Outcome, jobFailed)
}

func TestOldIterationsArePruned(t *testing.T) {
	job := largeCluster(t).job("render", 2)
	job.keep(reconcile.History{PerSlot: 2, PerService: 100})
	for range 6 {
		job.act(messages.Verb_VERB_RERUN)
		job.start().end(failed, 0, 1)
		job.settle()
	}
	var kept []uint32
	for _, task := range job.records() {
		kept = append(kept, task.Iteration)
	}
	equalSlice(t, "iterations on record", kept, 5, 6, 5, 6)
}
