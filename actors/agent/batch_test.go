package agent

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/internal/rig"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// countingDriver reports every task as running, and counts the calls for each. Its first Runs fail.
type countingDriver struct {
	driver.Driver
	failures      int
	starts, stops map[uint64]int
}

func (*countingDriver) Open(context.Context) ([]driver.Known, error) { return nil, nil }
func (*countingDriver) Instance() string                             { return "present" }

func (d *countingDriver) Run(_ context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	if d.failures > 0 {
		d.failures--
		return errors.New("not now")
	}
	if launch.Instance == d.Instance() {
		d.starts[launch.Task.Id]++
	}
	report(&messages.TaskStatus{Task: launch.Task, State: stateRunning})
	return nil
}

func (d *countingDriver) Stop(_ context.Context, task *messages.TaskRef, _ driver.Stop) error {
	d.stops[task.Id]++
	return nil
}

// actorNode is an agent that has been assigned enough simple actors for three batches.
type actorNode struct {
	*rig.Rig
	agent       *tasks
	driver      *countingDriver
	assignments *plumbing.Assignments
}

const actorCount = 2*maxBatch + 1

func newActorNode(r *rig.Rig, failures int) *actorNode {
	n := &actorNode{
		Rig: r, driver: &countingDriver{failures: failures, starts: map[uint64]int{}, stops: map[uint64]int{}},
	}
	n.agent = New(Config{Journal: r.Registry, Driver: n.driver, Link: r.Probe("link").PID}).(*tasks)
	spec := &messages.ServiceSpec{Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: "k"}}}
	n.assignments = &plumbing.Assignments{To: 1, Revisions: []*messages.Revision{{Service: 1, Number: 1, Spec: spec}}}
	for slot := range uint64(actorCount) {
		n.assignments.Tasks = append(n.assignments.Tasks, &messages.Task{
			Service: 1, Revision: 1, Slot: slot, Id: slot + 1, State: stateAssigned, Desired: desiredRun,
		})
	}
	r.Send(nil, r.Spawn("tasks", func() kit.Actor { return n.agent }), n.assignments)
	return n
}

func (n *actorNode) runners() (count int) {
	for _, r := range n.agent.records.Values() {
		if r.runner != nil {
			count++
		}
	}
	return count
}

func (n *actorNode) expectEachStartedOnce() {
	n.T.Helper()
	for _, task := range n.assignments.Tasks {
		rig.Equal(n.Rig, fmt.Sprint("starts of task ", task.Id), n.driver.starts[task.Id], 1)
	}
}

func TestASimpleActorGetsARunnerOnlyOnceItIsToStop(t *testing.T) {
	rig.Seeds(t, 3, func(r *rig.Rig) {
		n := newActorNode(r, 0)
		n.expectEachStartedOnce()
		rig.Equal(r, "runners", n.runners(), 0)

		task := n.assignments.Tasks[0].ShallowCopy()
		task.Desired = desiredStop
		change := &plumbing.Assignments{
			From: 1, To: 2, Tasks: []*messages.Task{task}, Revisions: n.assignments.Revisions,
		}
		r.Send(nil, r.PID("tasks"), change)
		rig.Equal(r, "runners", n.runners(), 1)
		rig.Equal(r, "stops", fmt.Sprint(n.driver.stops), "map[1:1]")
		n.expectEachStartedOnce()
	})
}

func TestABatchThatCannotReachTheDriverIsStartedByRunners(t *testing.T) {
	n := newActorNode(rig.New(t, 1), 1)
	n.expectEachStartedOnce()
	rig.Equal(n.Rig, "runners", n.runners(), maxBatch)
}
