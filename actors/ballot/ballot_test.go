package ballot

import (
	"testing"
	"time"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestATaskThatNeedsNothingPassesWithoutACommitAndIsForgotten(t *testing.T) {
	b := newBench(rig.New(t, 1))
	job := b.Job("render", 1)
	before := b.Snapshot().Version()
	b.passed(b.Create(job, 0))
	rig.Equal(b.Rig, "commits, the creation included", b.Snapshot().Version()-before, 1)
	rig.Equal(b.Rig, "backlogs", len(b.ballot.backlogs), 0)
	rig.Equal(b.Rig, "timers", b.Timers(), 0)
}

func TestTaskWaitsUntilEveryVoterSaysYes(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.says(wait("not today"))
	task := b.task("render")
	b.Advance(time.Minute)
	b.passed()
	rig.Equal(b.Rig, "reason", b.why(task), "not today")
	rig.Equal(b.Rig, "ballots", b.third.ballots, 1)

	b.says(yes)
	b.passed(task)
}

func TestBallotOfADeletedTaskIsForgotten(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.says(wait("not today"))
	b.Withdraw(b.task("render"))
	rig.Equal(b.Rig, "backlogs", len(b.ballot.backlogs), 0)
}

func TestHeldReplacementIsVotedOnOnlyOnceReleased(t *testing.T) {
	b := newBench(rig.New(t, 1))
	web := b.Service("web", 1)
	b.Report(b.place(b.passed(b.Create(web, 0))[0]), messages.TaskState_TASK_STATE_FAILED)
	held := b.Create(web, 0)
	b.passed()
	b.Pass(&plumbing.Reconcile{Service: web, Release: []*messages.TaskRef{held.Ref()}})
	b.passed(held)
}

func TestRepeatedVotesCountOnce(t *testing.T) {
	rig.Seeds(t, 10, func(r *rig.Rig) {
		b := newBench(r)
		b.third.repeats = 2
		b.Pool("none", rig.CountPool(0))
		b.task("blocked", rig.Claims("none"))
		b.passed(b.task("render"))
	})
}

func TestAVoterThatIsNotRegisteredIsRefused(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.says(wait("not today"))
	task, unknown := b.task("render"), b.Probe("unknown")
	b.third.vote = yes
	b.Send(unknown.PID, b.pid, &plumbing.Votes{Votes: []*plumbing.Vote{yes}})
	b.Send(unknown.PID, b.pid, &plumbing.Reconsider{All: true})
	b.Send(nil, b.pid, &plumbing.Reconsider{All: true})
	b.passed()
	rig.Equal(b.Rig, "reason", b.why(task), "not today")
}

func TestNoFailsTheTaskEvenWhileAnotherVoterSaysWait(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Pool("none", rig.CountPool(0))
	b.says(&plumbing.Vote{Verdict: plumbing.Verdict_VERDICT_NO, Reason: "there is no such secret"})
	task := b.task("render", rig.Claims("none"))
	b.passed()
	rig.Equal(b.Rig, "state", task.State, messages.TaskState_TASK_STATE_FAILED)
	rig.Equal(b.Rig, "reason", task.Reason, "there is no such secret")
	rig.Equal(b.Rig, "backlogs", len(b.ballot.backlogs), 0)
}

func TestVoterThatCrashesOnABallotIsAskedAgain(t *testing.T) {
	for _, voter := range []string{"after", "pools", "third"} {
		t.Run(voter, func(t *testing.T) {
			b := newBench(rig.New(t, 1))
			b.Pool("one", rig.CountPool(1))
			task := b.task("render", rig.Claims("one"))
			b.passed(task)
			b.CrashAtNextMessage("ballot/voter-" + voter)
			b.Send(nil, b.pid, &plumbing.Resend{})
			b.passed()
			b.Advance(voteTimeout + retryPause)
			b.place(b.passed(task)[0])
		})
	}
}

func TestSilentVoterIsTheReasonForAsLongAsItIsSilent(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.third.vote = nil
	task := b.task("render")
	b.Advance(voteTimeout)
	for range 10 {
		rig.Equal(b.Rig, "reason", b.why(task), "voter third is not answering")
		b.Advance(voteTimeout / 3)
	}
	b.passed()
	rig.Equal(b.Rig, "ballots", b.third.ballots, 5)

	b.third.vote = yes
	b.Advance(voteTimeout + retryPause)
	b.passed(task)
	rig.Equal(b.Rig, "timers", b.Timers(), 0)
}

func TestWakeUpDuringAPollIsNotLost(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Pool("p", rig.CountPool(0))
	b.third.vote = nil
	task := b.task("render", rig.Claims("p"))
	// The pools have said wait, and change their mind while the poll is still open.
	b.Pool("p", rig.CountPool(1))
	b.third.vote = yes
	b.Advance(voteTimeout + retryPause)
	b.passed(task)
}

func TestRefusedTaskIsVotedOnAgainAfterAPause(t *testing.T) {
	b := newBench(rig.New(t, 1))
	task := b.task("render")
	b.passed(task)
	b.Send(nil, b.pid, &plumbing.Return{Service: task.Service, Tasks: []*messages.Task{task}})
	b.passed()
	b.Advance(refusalPause)
	b.passed(task)
}

func TestStoppingTwiceDuringAPollLeavesNothingBehind(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.third.vote = nil
	task := b.task("render")
	b.Stop("ballot")
	b.Stop("ballot")
	rig.Equal(b.Rig, "timers", b.Timers(), 0)

	b.third.vote = yes
	b.start()
	b.passed(task)
}
