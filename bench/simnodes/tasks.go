package main

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const running = messages.TaskState_TASK_STATE_RUNNING

func (n *node) converge(assignments *plumbing.Assignments) {
	if assignments.From == 0 {
		wanted := make(map[uint64]bool, len(assignments.Tasks))
		for _, assigned := range assignments.Tasks {
			wanted[assigned.Id] = true
		}
		for id := range n.tasks {
			if !wanted[id] {
				n.forget(id)
			}
		}
		if !n.synced {
			n.totals.connected.Add(1)
		}
		n.synced = true
	}
	for _, ref := range assignments.Ended {
		n.forget(ref.Id)
	}

	for _, assigned := range assignments.Tasks {
		held, known := n.tasks[assigned.Id]
		switch {
		case !known && assigned.State >= running:
			n.report(assigned.Ref(), messages.TaskState_TASK_STATE_LOST)
		case !known && assigned.Desired == messages.DesiredState_DESIRED_STATE_RUN:
			n.start(assigned, assignments.Revisions)
		case !known && assigned.Desired == messages.DesiredState_DESIRED_STATE_STOP:
			n.report(assigned.Ref(), messages.TaskState_TASK_STATE_STOPPED)
		case held.state == running && assigned.Desired == messages.DesiredState_DESIRED_STATE_STOP:
			n.end(assigned.Ref(), messages.TaskState_TASK_STATE_STOPPED)
		case assignments.From == 0 && held.state > assigned.State:
			n.report(assigned.Ref(), held.state)
		}
	}
}

func (n *node) start(assigned *messages.Task, revisions []*messages.Revision) {
	at := slices.IndexFunc(revisions, func(r *messages.Revision) bool {
		return r.Service == assigned.Service && r.Number == assigned.Revision
	})
	template := revisions[at].Spec.Template
	started := task{template.Resources.CpuMillis, template.Resources.MemoryBytes, running}
	n.tasks[assigned.Id], n.cpu, n.memory = started, n.cpu+started.cpu, n.memory+started.memory
	if n.cpu > n.hello.Resources.CpuMillis || n.memory > n.hello.Resources.MemoryBytes {
		n.totals.overcommitted.Add(1)
	}
	n.totals.started.Add(1)
	n.totals.running.Add(1)
	n.report(assigned.Ref(), running)

	if text := template.Env["TAKES"]; text != "" {
		takes, _ := time.ParseDuration(text)
		end := ending{assigned.Ref(), time.Now().Add(takes)}
		place, _ := slices.BinarySearchFunc(n.ending, end, func(a, b ending) int { return a.at.Compare(b.at) })
		n.ending = slices.Insert(n.ending, place, end)
	}
}

func (n *node) end(ref *messages.TaskRef, state messages.TaskState) {
	if n.tasks[ref.Id].state == running {
		n.forget(ref.Id)
		n.tasks[ref.Id] = task{state: state}
		n.report(ref, state)
	}
}

func (n *node) forget(id uint64) {
	if held := n.tasks[id]; held.state == running {
		n.cpu, n.memory = n.cpu-held.cpu, n.memory-held.memory
		n.totals.running.Add(-1)
	}
	delete(n.tasks, id)
}

func (n *node) report(ref *messages.TaskRef, state messages.TaskState) {
	n.outbox = append(n.outbox, &messages.TaskStatus{Task: ref, State: state, StartedAt: time.Now().UnixNano()})
}
