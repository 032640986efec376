package scheduler_test

import (
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

func TestFirstPassFillsTheConcurrency(t *testing.T) {
	job := largeCluster(t).job("render", 30, concurrency(10))
	job.pass()
	equalSlice(t, "slots", job.slots(run), span(0, 9)...)
	for _, task := range job.records() {
		equal(t, "iteration", task.Iteration, 0)
		equal(t, "attempt", task.Attempt, 1)
	}
	equal(t, "the next pass", job.pass(), nil)
}

func TestPassFillsTheLowestFreeSlots(t *testing.T) {
	job := largeCluster(t).job("render", 30, concurrency(10))
	job.create(0, 2, 4, 6, 8, 10)
	equalSlice(t, "created", job.pass().GetCreate(), 1, 3, 5, 7)
}

func TestTasksToldToStopHoldTheirSlotsUntilTheyEnd(t *testing.T) {
	job := largeCluster(t).job("render", 30, concurrency(10)).start()
	job.act(messages.Verb_VERB_STOP)
	job.settle()
	job.act(messages.Verb_VERB_START)
	equal(t, "a pass while they stop", job.pass(), nil)

	job.end(stopped, span(0, 9)...)
	equalSlice(t, "created", job.pass().GetCreate(), span(0, 9)...)
	equal(t, "records", len(job.records()), 20)
	equal(t, "attempt after an interruption", job.last(0).Attempt, 1)
}

func TestFailuresAreHeldForRetryAndSuccessesAreNotRepeated(t *testing.T) {
	job := largeCluster(t).job("render", 30, concurrency(10), attempts(2)).start()
	job.end(succeeded, span(0, 9)...)
	job.start()
	job.end(failed, span(10, 14)...)
	job.end(succeeded, span(15, 19)...)
	job.pass()
	equalSlice(t, "held", job.slots(hold), span(10, 14)...)
	equalSlice(t, "new", job.slots(run), span(20, 24)...)
}

func TestAlmostCompleteJobRunsTheRestAndSucceeds(t *testing.T) {
	job := largeCluster(t).job("render", 30, concurrency(10))
	job.start().end(succeeded, span(0, 9)...)
	job.start().end(succeeded, span(10, 19)...)
	equalSlice(t, "created", job.pass().GetCreate(), span(20, 29)...)

	job.start().end(succeeded, span(20, 28)...)
	job.settle()
	equal(t, "outcome with one to go", job.view().Outcome, undecided)
	job.end(succeeded, 29)
	job.settle()
	equal(t, "outcome", job.view().Outcome, jobSucceeded)
}

func TestNewIterationStartsOnlyAsTheOldOneEnds(t *testing.T) {
	job := largeCluster(t).job("render", 30, concurrency(10)).start()
	job.change(command("other work"))
	job.settle()
	equalSlice(t, "told to stop", job.slots(stop), span(0, 9)...)
	equalSlice(t, "started meanwhile", job.slots(run))

	// A success of the old iteration is none of the new one's.
	job.end(succeeded, 3)
	equalSlice(t, "created", job.pass().GetCreate(), 3)
	equal(t, "iteration", job.last(3).Iteration, 1)

	job.end(stopped, job.slots(stop)...)
	job.settle()
	equalSlice(t, "slots", job.slots(run), span(0, 9)...)
}

func TestJobOverItsConcurrencyCreatesNothing(t *testing.T) {
	for name, tc := range map[string]struct{ completions, active, limit uint32 }{
		"far over": {30, 30, 10},
		"one over": {10, 3, 2},
	} {
		t.Run(name, func(t *testing.T) {
			job := largeCluster(t).job("render", tc.completions, concurrency(tc.active)).start()
			job.change(concurrency(tc.limit), count(40))
			equal(t, "pass", job.pass(), nil)

			over := uint64(tc.active - tc.limit)
			job.end(succeeded, span(0, over-1)...)
			equal(t, "pass at the limit", job.pass(), nil)
			job.end(succeeded, over)
			equalSlice(t, "created under the limit", job.pass().GetCreate(), uint64(tc.active))
		})
	}
}

func TestJobOverItsConcurrencyStillStopsAndRetries(t *testing.T) {
	job := largeCluster(t).job("render", 6, concurrency(6), attempts(2), delay(0)).start()
	job.end(failed, 0)
	job.change(concurrency(2), count(4))
	job.settle()
	equalSlice(t, "told to stop", job.slots(stop), 4, 5)
	equalSlice(t, "running", job.slots(run), 1, 2, 3)

	job.end(stopped, 4, 5)
	job.end(succeeded, 1, 2)
	equalSlice(t, "retried", job.pass().GetCreate(), 0)
}

func TestLoweredConcurrencyWithdrawsUnplacedTasksAndRunsThemLater(t *testing.T) {
	c := newCluster(t)
	c.node("small", 1000, 0)
	job := c.job("render", 5, concurrency(5), needs(1000, 0)).start()
	job.change(concurrency(2))
	job.settle()
	equal(t, "active", job.view().All.Active(), 2)
	equalSlice(t, "told to stop", job.slots(stop))

	for range 5 {
		c.report(succeeded, nil, job.tasks((*messages.Task).Live)...)
		job.start()
	}
	equal(t, "outcome", job.view().Outcome, jobSucceeded)
}

func TestHeldTaskWaitsForThoseThatStillRunOverALoweredConcurrency(t *testing.T) {
	c := largeCluster(t)
	job := c.job("render", 2, concurrency(2)).start()
	first, second := job.last(0), job.last(1)
	job.change(concurrency(1))
	job.act(messages.Verb_VERB_LOAD)
	job.settle()
	// Each has a held task to keep its place, and one of those is too many.
	c.report(stopped, nil, job.last(0))
	job.act(messages.Verb_VERB_START)
	job.settle()
	equalSlice(t, "held", job.slots(hold), 1)

	c.report(stopped, nil, second)
	job.settle()
	equalSlice(t, "started beside the first", job.slots(run))
	c.report(stopped, nil, first)
	job.settle()
	equalSlice(t, "started once that has ended", job.slots(run), 1)
}

func TestCompletionsLoweredBelowWhatIsDoneEndTheJob(t *testing.T) {
	job := largeCluster(t).job("render", 12, concurrency(11)).start()
	job.end(succeeded, span(0, 10)...)
	job.change(count(10), concurrency(5))
	equalSlice(t, "created", job.pass().GetCreate())
	equal(t, "outcome", job.view().Outcome, jobSucceeded)

	job.change(count(12))
	equalSlice(t, "created after raising them again", job.pass().GetCreate(), 11)
}

func TestZeroConcurrencyIsBoundedByOneCPUPerTask(t *testing.T) {
	c := newCluster(t)
	c.node("small", 4000, 0)
	job := c.job("render", 30).start()
	equal(t, "running", job.view().All.Running, 4)
}

func TestConditionNoneNeverRestarts(t *testing.T) {
	job := largeCluster(t).job("render", 1, attempts(3),
		condition(messages.RestartCondition_RESTART_CONDITION_NONE)).start()
	job.end(failed, 0)
	job.settle()
	job.restartReconciler()
	job.settle()
	equal(t, "records", len(job.records()), 1)
	equal(t, "outcome", job.view().Outcome, jobFailed)
}

func TestJobFailsAfterExactlyItsAttempts(t *testing.T) {
	c := largeCluster(t)
	job := c.job("render", 1, attempts(3))
	for attempt := uint32(1); attempt < 3; attempt++ {
		job.start().end(failed, 0)
		job.settle()
		equalSlice(t, "held", job.slots(hold), 0)
		equal(t, "attempt", job.last(0).Attempt, attempt+1)
		c.now = job.wake
	}
	job.start().end(failed, 0)
	job.settle()
	equal(t, "records", len(job.records()), 3)
	equal(t, "outcome", job.view().Outcome, jobFailed)
}

func TestExhaustionSurvivesSiblingsAndAFreshReconciler(t *testing.T) {
	job := largeCluster(t).job("render", 3, attempts(2), delay(0))
	job.start().end(failed, 0)
	job.start().end(failed, 0)
	job.end(succeeded, 1)
	job.settle()
	job.restartReconciler()
	job.settle()
	equalSlice(t, "slots", job.slots(run), 2)

	job.end(succeeded, 2)
	job.settle()
	equal(t, "outcome", job.view().Outcome, jobFailed)
}

func TestGlobalJobFillsOnlyTheNodesThatHaveNotRunIt(t *testing.T) {
	c := newCluster(t)
	nodes := c.nodes(2, 1000, 0)
	job := c.globalJob("sweep").start()
	job.end(succeeded, nodes[1])
	job.settle()
	third := c.node("n3", 1000, 0)
	equalSlice(t, "created", job.pass().GetCreate(), third)
	equal(t, "records", len(job.records()), 3)
}

func TestGlobalJobRunsOutOfAttempts(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	job := c.globalJob("sweep", attempts(2), delay(0))
	job.start().end(failed, node)
	job.start().end(failed, node)
	job.settle()
	equal(t, "outcome", job.view().Outcome, jobFailed)
}

func TestTaskLostWithItsNodeIsReplacedAtOnceAndSpendsNoAttempt(t *testing.T) {
	c := newCluster(t)
	node := c.node("n1", 1000, 0)
	job := c.job("render", 1, attempts(1)).start()
	first := job.last(0).Id
	c.lose(node)
	job.settle()
	equal(t, "it has a new task", job.last(0).Id > first, true)
	equalSlice(t, "slots", job.slots(run), 0)
	equal(t, "attempt", job.last(0).Attempt, 1)
}

func TestMaxFailuresLetsRunningTasksFinishAndStartsNoMore(t *testing.T) {
	c := newCluster(t)
	c.node("small", 3000, 0)
	job := c.job("render", 10, maxFailures(2)).start()
	job.end(failed, 0)
	job.start().end(failed, 1)
	job.settle()
	equalSlice(t, "left", job.slots(run), 2, 3)
	equal(t, "outcome while they run", job.view().Outcome, undecided)

	job.end(succeeded, 2, 3)
	job.settle()
	equal(t, "outcome", job.view().Outcome, jobFailed)
}

func TestFatalExitCodeFailsTheSlotAtOnce(t *testing.T) {
	c := largeCluster(t)
	job := c.job("render", 2, attempts(5), func(s *messages.ServiceSpec) {
		s.Restart.FatalExitCodes = []int32{2}
	}).start()
	c.report(failed, proto.Int32(1), job.last(0))
	c.report(failed, proto.Int32(2), job.last(1))
	equalSlice(t, "retried", job.pass().GetCreate(), 0)
	equal(t, "failed slots", job.view().Failed, 1)
}

func TestRerunOfFailedSlotsRunsOnlyThoseWithTheNewResources(t *testing.T) {
	job := largeCluster(t).job("render", 4, needs(1000, mib)).start()
	job.end(succeeded, 0, 2)
	job.end(failed, 1, 3)
	job.settle()
	job.change(needs(1000, 2*mib))
	equal(t, "pass after the change", job.pass(), nil)

	job.act(messages.Verb_VERB_RERUN_FAILED)
	equalSlice(t, "slots", job.start().slots(run), 1, 3)
	equal(t, "memory", job.last(1).MemoryBytes, 2*mib)
}

func TestPassFromAnOldSnapshotIsRefused(t *testing.T) {
	for name, meanwhile := range map[string]func(*testService){
		"the job changed":       func(job *testService) { job.change(command("other work")) },
		"the pass was stored":   func(job *testService) { job.create(0, 1) },
		"concurrency was taken": func(job *testService) { job.create(5) },
		"a slot succeeded": func(job *testService) {
			job.create(1)
			job.launch()
			job.end(succeeded, 1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := largeCluster(t)
			job := c.job("render", 10, concurrency(2))
			old := job.decide()
			meanwhile(job)
			before := job.records()
			c.now = c.now.Add(time.Second)
			equal(t, "failure", c.try(reconcileOp(old)).Failure.GetCode(), stale)
			equal(t, "tasks are as before", slices.Equal(job.records(), before), true)
		})
	}
}
