package reconciler

import (
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/scheduler/reconcile"
)

const (
	hold = messages.DesiredState_DESIRED_STATE_HOLD
	run  = messages.DesiredState_DESIRED_STATE_RUN
	stop = messages.DesiredState_DESIRED_STATE_STOP
)

var history = reconcile.History{PerSlot: 5, PerService: 100}

func start(r *rig.Rig) *rig.Rig {
	r.Spawn("services", func() kit.Actor { return New(r.Registry, nil, history, false) })
	return r
}

func pathOf(service uint64) string { return fmt.Sprint("services/reconciler-", service) }

func unplaced(r *rig.Rig, service uint64) int64 {
	return r.Snapshot().ServiceView(service).All.Unplaced
}

func TestJobIsRunToItsEndAndLeavesNoTimerOnceItHasExpired(t *testing.T) {
	rig.Seeds(t, 5, func(r *rig.Rig) {
		node, job := r.Node("n1", 9), r.Job("render", 5, rig.Concurrency(2))
		start(r)
		for slot := range uint64(5) {
			rig.Equal(r, "unplaced", unplaced(r, job), min(2, 5-int64(slot)))
			r.Succeed(r.Place(r.Last(job, slot), node))
		}
		rig.Equal(r, "outcome", r.Snapshot().Service(job).Outcome, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
		rig.Equal(r, "timers", r.Timers(), 1)
		r.Advance(7*24*time.Hour - time.Minute)
		rig.Equal(r, "expired early", r.Snapshot().Service(job).Expired, false)
		r.Advance(time.Minute)
		rig.Equal(r, "expired", r.Snapshot().Service(job).Expired, true)
		rig.Equal(r, "timers", r.Timers(), 0)
	})
}

func TestReplacementIsReleasedOnTime(t *testing.T) {
	for name, crashed := range map[string]string{
		"undisturbed": "", "its reconciler crashes": pathOf(1), "their parent crashes": "services",
	} {
		t.Run(name, func(t *testing.T) {
			r := start(rig.New(t, 1))
			node, web := r.Node("n1", 1), r.Service("web", 1)
			r.Report(r.Place(r.Last(web, 0), node), messages.TaskState_TASK_STATE_FAILED)
			if crashed != "" {
				r.Crash(crashed)
			}
			r.Advance(100*time.Millisecond - 1)
			rig.Equal(r, "desired just before", r.Last(web, 0).Desired, hold)
			r.Advance(1)
			rig.Equal(r, "desired", r.Last(web, 0).Desired, run)
			rig.Equal(r, "timers", r.Timers(), 0)
		})
	}
}

func TestPlacementRefillsTheWindow(t *testing.T) {
	r := start(rig.New(t, 1))
	node, job := r.Node("n1", 1), r.Job("render", 1_000_000)
	window := unplaced(r, job)
	r.Place(r.Last(job, 0), node)
	rig.Equal(r, "unplaced", unplaced(r, job), window)
}

func TestGlobalServiceHearsOfNodes(t *testing.T) {
	r := start(rig.New(t, 1))
	logs := r.Job("logs", 0, rig.Mode(messages.Mode_MODE_GLOBAL))
	r.Node("n1", 1)
	rig.Equal(r, "tasks with a node", unplaced(r, logs), 1)
	remove := &messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_REMOVE}
	r.Submit(&plumbing.Operation{Kind: &plumbing.Operation_ChangeNode{ChangeNode: remove}})
	rig.Equal(r, "tasks without", unplaced(r, logs), 0)
}

func TestRolloutBeginsWhenItsDependencyIsHealthy(t *testing.T) {
	r := start(rig.New(t, 1))
	node, db, web := r.Node("n1", 2), r.Service("db", 1), r.Service("web", 1)
	r.Place(r.Last(web, 0), node)
	r.Service("web", 1, rig.After("db"), rig.Command("query"))
	starting := r.Place(r.Last(db, 0), node)
	rig.Equal(r, "desired before", r.Last(web, 0).Desired, run)
	r.Report(starting, messages.TaskState_TASK_STATE_RUNNING)
	rig.Equal(r, "desired while the dependency may yet crash", r.Last(web, 0).Desired, run)
	r.Advance(time.Second)
	rig.Equal(r, "desired", r.Last(web, 0).Desired, stop)
}

func TestCrashedReconcilerDisturbsNoOtherAndCatchesUp(t *testing.T) {
	r := start(rig.New(t, 1))
	web, db := r.Service("web", 1), r.Service("db", 1)
	r.CrashAtNextMessage(pathOf(web))
	r.Service("web", 3)
	r.Service("db", 3)
	rig.EqualSlice(r, "tasks", []int64{unplaced(r, web), unplaced(r, db)}, 1, 3)
	r.Advance(time.Second)
	rig.Equal(r, "tasks after the restart", unplaced(r, web), 3)
}

func TestPassThatWasNotStoredIsMadeAgainAfterAPause(t *testing.T) {
	r := rig.New(t, 1)
	store := r.Probe("failing")
	r.Job("render", 2)
	r.Spawn("services", func() kit.Actor {
		return New(registrar.Client{PID: store.PID, Handle: r.Registry.Handle}, nil, history, false)
	})
	for range 3 {
		rig.EqualSlice(r, "created", rig.One[*plumbing.Operation](r, store).GetReconcile().Create, 0, 1)
		r.Send(nil, store.Sender, &plumbing.Outcome{
			Failure: messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, "busy"),
		})
		rig.Equal(r, "passes without a pause", len(rig.Take[*plumbing.Operation](store)), 0)
		r.Advance(time.Second)
	}
}

// A pass can outlive the reconciler that made it, so the next one cannot know of every deletion.
func TestSlotEmptiedByAnEarlierReconcilersPassIsFilledAgain(t *testing.T) {
	r := start(rig.New(t, 1))
	job := r.Job("render", 2)
	r.Withdraw(r.Last(job, 0))
	rig.Equal(r, "unplaced", unplaced(r, job), 2)
}

func TestRemovedServiceTakesItsReconcilerWithIt(t *testing.T) {
	r := start(rig.New(t, 1))
	web := r.Service("web", 2)
	r.Act(web, messages.Verb_VERB_REMOVE)
	rig.Equal(r, "service", r.Snapshot().Service(web), nil)

	before := r.Deliveries
	r.Send(nil, r.PID("nobody"), &plumbing.SlotsChanged{})
	toNobody := r.Deliveries - before
	r.Send(nil, r.PID(pathOf(web)), &plumbing.SlotsChanged{})
	rig.Equal(r, "deliveries", r.Deliveries-before, 2*toNobody)
}
