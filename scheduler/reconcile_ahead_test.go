package scheduler_test

import (
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// shortJob has one seat, which slot 1 holds after slot 0 has succeeded at once. Its next pass may queue two tasks.
func shortJob(t *testing.T, agentQueues bool, options ...option) *testService {
	c := newCluster(t)
	node := &plumbing.Node{
		Key: "n1", Resources: &messages.Resources{CpuMillis: 1000, MemoryBytes: 8 * mib},
		Drivers: []*messages.DriverState{{Name: messages.ProcessDriver, Queues: agentQueues}},
	}
	provider := &plumbing.Provider{Name: "n1", Kind: &plumbing.Provider_Node{Node: node}}
	c.do(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: provider}})
	job := c.job("short", 6, append([]option{concurrency(1), needs(1000, mib)}, options...)...)
	job.reconciler.AllowQueues()
	job.start().end(succeeded, 0)
	return job.start()
}

func (s *testService) queued() (slots []uint64) {
	for _, task := range s.tasks(func(task *messages.Task) bool { return task.Live() && task.Queued }) {
		slots = append(slots, task.Slot)
	}
	return slots
}

func TestASeatIsFreedOnlyWhenNothingIsQueuedForIt(t *testing.T) {
	job := shortJob(t, true)
	job.settle()
	equalSlice(t, "queued slots", job.queued(), 2, 3)
	node := job.last(1).Node
	for _, slot := range span(1, 3) {
		equal(t, "CPU held", job.c.NodeResources(node).Used.CPU, 1000)
		job.end(succeeded, slot)
	}
	equal(t, "CPU held at last", job.c.NodeResources(node).Used.CPU, 0)
}

func TestAnAgentThatKnowsNoSeatsGetsNoQueue(t *testing.T) {
	job := shortJob(t, false)
	job.settle()
	equalSlice(t, "slots with tasks", job.slots(run), 1)

	queue := []*plumbing.QueueTasks{{Behind: job.last(1).Ref(), Slots: []uint64{2}}}
	job.c.do(reconcileOp(&plumbing.Reconcile{Service: job.id, Generation: job.view().Generation, Queue: queue}))
	equalSlice(t, "slots with tasks after a pass that asks for more", job.slots(run), 1)
}

func TestRetriesThatCameTooLateForTheirQueueAreOfferedAgain(t *testing.T) {
	job := shortJob(t, true, attempts(2), delay(0))
	job.settle()
	job.end(succeeded, 1)
	job.end(failed, 2)
	late := job.decide()
	equal(t, "the first slot to be queued", late.Queue[0].Slots[0], 2)
	job.end(succeeded, 3)
	job.c.do(reconcileOp(late))
	equalSlice(t, "slots with tasks", job.slots(run))
	job.settle()
	equalSlice(t, "slots with tasks after the next pass", job.slots(run), 2)
}

func TestNothingIsQueuedForTheSeatOfARetryWithMoreMemory(t *testing.T) {
	job := shortJob(t, true, attempts(2), delay(0), func(s *messages.ServiceSpec) { s.Restart.MemoryFactor = 2 })
	status := &messages.TaskStatus{
		Task: job.last(1).Ref(), State: failed, Result: &messages.TaskResult{OutOfMemory: true},
	}
	job.c.do(&plumbing.Operation{Kind: &plumbing.Operation_Report{
		Report: &plumbing.Report{Node: job.last(1).Node, Statuses: []*messages.TaskStatus{status}},
	}})
	job.start().settle()
	equal(t, "the memory of the retry", job.last(1).MemoryBytes, 2*mib)
	equalSlice(t, "slots with tasks", job.slots(run), 1)
}
