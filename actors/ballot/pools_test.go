package ballot

import (
	"testing"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestFreshBallotsNeverGiveAnAddressTwice(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Pool("net", &messages.Pool{Kind: &messages.Pool_Cidr{Cidr: "192.0.2.0/24"}})
	job := b.Job("render", 100, rig.Claims("net"))
	addresses := make(map[string]bool)
	for slot := range uint64(100) {
		b.Stop("ballot")
		task := b.Create(job, slot)
		b.start()
		addresses[b.place(b.passed(task)[0]).Grants[0].Value] = true
	}
	rig.Equal(b.Rig, "addresses", len(addresses), 100)
}

func TestWaitingTaskGetsAValueOnceThereIsOne(t *testing.T) {
	for name, free := range map[string]func(b *bench, holder *plumbing.Candidate){
		"its holder ends":       func(b *bench, holder *plumbing.Candidate) { b.Succeed(b.place(holder)) },
		"its holder is deleted": func(b *bench, holder *plumbing.Candidate) { b.Withdraw(holder.Task) },
		"the pool grows":        func(b *bench, _ *plumbing.Candidate) { b.Pool("one", rig.CountPool(2)) },
		"its holder finds no room": func(b *bench, holder *plumbing.Candidate) {
			returned := &plumbing.Return{
				Service: holder.Task.Service, Tasks: []*messages.Task{holder.Task}, Parked: true,
			}
			b.Send(nil, b.pid, returned)
		},
	} {
		t.Run(name, func(t *testing.T) {
			rig.Seeds(t, 5, func(r *rig.Rig) {
				b := newBench(r)
				b.Pool("one", rig.CountPool(1))
				holder := b.passed(b.task("holder", rig.Claims("one")))[0]
				waiter := b.task("waiter", rig.Claims("one"))
				rig.Equal(r, "reason", b.why(waiter), "pool one is exhausted: 0 of 1 free, and each task needs 1")
				free(b, holder)
				b.place(b.passed(waiter)[0])
			})
		})
	}
}

func TestGrantGoesBackWhenAnotherVoterSaysWait(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Pool("one", rig.CountPool(1))
	b.Job("never", 1)
	b.task("blocked", rig.Claims("one"), rig.After("never"))
	b.passed(b.task("free", rig.Claims("one")))
}

func TestTaskVotedOnAgainKeepsItsGrant(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Pool("p", rig.CountPool(5))
	task := b.task("render", rig.Claims("p"))
	first := b.passed(task)[0].Grants[0].Value
	b.Send(nil, b.pid, &plumbing.Resend{})
	rig.Equal(b.Rig, "value", b.passed(task)[0].Grants[0].Value, first)
}

func TestTwoTasksNeverDeadlockOnTwoPools(t *testing.T) {
	rig.Seeds(t, 20, func(r *rig.Rig) {
		b := newBench(r)
		b.Pool("a", rig.CountPool(1))
		b.Pool("b", rig.CountPool(1))
		b.Stop("ballot")
		b.task("first", rig.Claims("a", "b"))
		b.task("second", rig.Claims("b", "a"))
		b.start()
		for range 2 {
			candidates := b.candidates()
			rig.Equal(r, "tasks that passed", len(candidates), 1)
			b.Succeed(b.place(candidates[0]))
		}
	})
}

func TestFreedValueGoesByPriorityAndThenInTurn(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		b := newBench(r)
		b.Pool("one", rig.CountPool(1))
		large := b.Job("large", 3, rig.Claims("one"))
		first, second, third := b.Create(large, 0), b.Create(large, 1), b.Create(large, 2)
		small := b.task("small", rig.Claims("one"))
		urgent := b.task("urgent", rig.Claims("one"), rig.Priority(90))
		for _, next := range []*messages.Task{first, urgent, second, small, third} {
			b.Succeed(b.place(b.passed(next)[0]))
		}
	})
}

func TestParkedServiceHasNoBallotsUntilItIsResumed(t *testing.T) {
	b := newBench(rig.New(t, 1))
	b.Pool("p", rig.CountPool(2))
	job := b.Job("render", 2, rig.Claims("p"))
	first := b.Create(job, 0)
	b.passed(first)
	b.Send(nil, b.pid, &plumbing.Return{Service: job, Tasks: []*messages.Task{first}, Parked: true})
	second := b.Create(job, 1)
	b.passed()
	b.Send(nil, b.pid, &plumbing.Resume{Service: job})
	b.passed(first, second)
}
