package broker

import (
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestParkedServiceIsWokenOnlyByRoomThatItFits(t *testing.T) {
	b := newFixture(rig.New(t, 1))
	job := b.Job("render", 1, rig.CPUs(4))
	rig.Equal(b.Rig, "parked", b.queues().ServicesParked, 1)

	evaluations, observe := 0, b.OnDelivery
	b.OnDelivery = func(path, label string, message proto.Message) {
		if _, ok := message.(*plumbing.Evaluate); ok {
			evaluations++
		}
		observe(path, label, message)
	}
	b.Node("small", 2)
	rig.Equal(b.Rig, "evaluations after a small node", evaluations, 0)
	b.Node("large", 4)
	rig.EqualSlice(b.Rig, "placed after a large one", b.live(job), 1)
	rig.Equal(b.Rig, "entries", b.broker.entries.Len(), 0)
}

func TestRoomThatAppearsDuringAnEvaluationIsNotMissed(t *testing.T) {
	r := rig.New(t, 1)
	slow := r.Probe("slow")
	b := newFixture(r)
	b.broker.planners[0].pid = slow.PID
	job := b.Job("render", 1)
	rig.One[*plumbing.Evaluate](r, slow)
	b.broker.planners[0].pid = b.PID("broker/planner-0")

	b.Node("n1", 1)
	b.Send(nil, slow.Sender, &plumbing.Evaluated{NoRoom: true})
	rig.EqualSlice(r, "placed", b.live(job), 1)
	rig.Equal(r, "parked", b.queues().ServicesParked, 0)
}

func TestNoWakeUpIsLostWhereverRoomAppears(t *testing.T) {
	rig.Seeds(t, 40, func(r *rig.Rig) {
		b := newFixture(r)
		b.Pool("p", rig.CountPool(9))
		plain, claiming := b.Job("plain", 3), b.Job("claiming", 3, rig.Claims("p"))
		for cpus := range int64(6) {
			b.Begin(rig.RegisterNodeOp("n1", cpus+1))
			b.Steps(int(b.Random() % 30))
		}
		b.Settle()
		rig.EqualSlice(r, "placed", b.live(plain, claiming), 3, 3)
	})
}

func TestParkedServiceIsWokenByAskingForLess(t *testing.T) {
	b := newFixture(rig.New(t, 1))
	b.Node("n1", 1)
	b.Pool("p", rig.CountPool(1))
	job := b.Job("render", 1, rig.CPUs(4), rig.Claims("p"))
	b.Job("render", 1, rig.CPUs(1), rig.Claims("p"))
	b.Advance(time.Second)
	rig.EqualSlice(b.Rig, "placed", b.live(job), 1)
}

func TestParkedTasksGiveTheirGrantsToOneThatFitsAndComeToRest(t *testing.T) {
	rig.Seeds(t, 10, func(r *rig.Rig) {
		b := newFixture(r)
		b.Node("small", 1)
		b.Pool("one", rig.CountPool(1))
		wide := b.Job("wide", 2, rig.CPUs(4), rig.Claims("one"), rig.Priority(90))
		b.Job("wider", 2, rig.CPUs(8), rig.Claims("one"), rig.Priority(90))
		b.atRest()
		narrow := b.Job("narrow", 1, rig.Claims("one"))
		rig.EqualSlice(r, "placed", b.live(wide, narrow), 0, 1)

		b.Node("large", 4)
		b.Succeed(b.Live(narrow)[0])
		rig.EqualSlice(r, "placed with room and the grant", b.live(wide), 1)
	})
}

func TestGlobalTaskWithoutRoomHoldsUpNoOtherNode(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		b := newFixture(r)
		b.Pool("p", rig.CountPool(2))
		b.Node("small", 1)
		logs := b.Job("logs", 0, rig.Mode(messages.Mode_MODE_GLOBAL), rig.CPUs(2), rig.Claims("p"))
		b.Node("a", 2)
		b.Node("b", 2)
		rig.EqualSlice(r, "placed", b.live(logs), 2)
		b.atRest()

		b.Pool("p", rig.CountPool(3))
		b.Node("small", 2)
		rig.EqualSlice(r, "placed once its node has grown", b.live(logs), 3)
	})
}

func TestParkedTasksAreExplainedWithNumbers(t *testing.T) {
	b := newFixture(rig.New(t, 1))
	b.Node("n1", 3)
	job := b.Job("render", 5, rig.CPUs(2))
	waits := b.explain(&plumbing.Explain{Explanations: []*plumbing.Explanation{{Service: job}}}).Explanations[0].Waits
	rig.Equal(b.Rig, "waits", len(waits), 1)
	rig.Equal(b.Rig, "count", waits[0].Count, 4)
	rig.Equal(b.Rig, "reason", waits[0].Reason, "0 of 1 node fit: 1 lacks CPU (needs 2, the most free is 1 on n1)")
	b.atRest()
}

func TestRemovedServiceLeavesNoEntry(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		b := newFixture(r)
		b.Pool("p", rig.CountPool(1))
		b.Act(b.Job("plain", 2), messages.Verb_VERB_REMOVE)
		b.Act(b.Job("claiming", 2, rig.Claims("p")), messages.Verb_VERB_REMOVE)
		rig.Equal(r, "entries", b.broker.entries.Len(), 0)
		b.atRest()
	})
}

func TestParkedTasksSurviveACrash(t *testing.T) {
	for _, path := range []string{"broker", "broker/planner-0", "arbiter", "ballot", "ballot/voter-pools"} {
		t.Run(path, func(t *testing.T) {
			b := newFixture(rig.New(t, 1))
			b.Pool("p", rig.CountPool(2))
			plain, claiming := b.Job("plain", 2), b.Job("claiming", 2, rig.Claims("p"))
			b.CrashAtNextMessage(path)
			b.Node("n1", 4)
			b.Advance(2 * evaluationTimeout)
			rig.EqualSlice(b.Rig, "placed", b.live(plain, claiming), 2, 2)
			b.atRest()
		})
	}
}
