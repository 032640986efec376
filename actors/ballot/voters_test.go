package ballot

import (
	"testing"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestAfterHoldsAFirstStartUntilItsDependencyIsHealthy(t *testing.T) {
	b := newBench(rig.New(t, 1))
	db := b.place(b.passed(b.Create(b.Service("db", 1), 0))[0])
	task := b.task("query", rig.After("db"))
	rig.Equal(b.Rig, "reason", b.why(task), "waits for db to be healthy (0 of 1 running)")
	b.passed()
	b.Report(db, messages.TaskState_TASK_STATE_RUNNING)
	b.passed()
	b.Pass(&plumbing.Reconcile{Service: db.Service, EndProbation: true})
	b.passed(task)
}

func TestAfterLetsGoWhenTheDependencyIsDropped(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Job("never", 1)
	task := b.task("query", rig.After("never"))
	b.Job("query", 1)
	b.passed(task)
}

func TestAfterDoesNotHoldARestart(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Job("never", 1)
	web := b.Service("web", 2)
	b.Report(b.place(b.passed(b.Create(web, 0))[0]), messages.TaskState_TASK_STATE_FAILED)
	b.Service("web", 2, rig.After("never"))
	b.Advance(voteTimeout)
	b.Create(web, 1)
	b.passed(b.Create(web, 0))
}

func TestVotersForgetAServiceThatIsGone(t *testing.T) {
	r := rig.New(t, 1)
	afterRule, poolsRule := &after{}, &pools{}
	r.Spawn("after", builtin("after", r.Registry, func() rule { return afterRule }).produce)
	r.Spawn("pools", builtin("pools", r.Registry, func() rule { return poolsRule }).produce)
	r.Pool("none", rig.CountPool(0))
	r.Job("never", 1)
	job := r.Job("render", 1, rig.After("never"), rig.Claims("none"))
	task := r.Create(job, 0)

	// The ballot may be on its way as the service is removed.
	r.Act(job, messages.Verb_VERB_REMOVE)
	for _, voter := range []string{"after", "pools"} {
		r.Send(nil, r.PID(voter), &plumbing.Ballot{Service: job, Tasks: []*messages.Task{task}})
	}
	r.Pass(&plumbing.Reconcile{Service: job, Stop: []*messages.TaskStop{{Task: task.Ref()}}, Purge: true})
	rig.Equal(r, "services waiting for a pool", len(poolsRule.waiting), 0)
	rig.Equal(r, "blocked services", len(afterRule.waiting), 0)
}
