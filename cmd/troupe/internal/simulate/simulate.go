// Package simulate places tasks on imagined nodes, one at a time, with the code that a cluster runs.
// Nothing ends or moves, and a task that does not fit when it comes is skipped for good.
package simulate

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/jobfile"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// Placement is where a task went.
type Placement struct {
	Name string `json:"name"`
	// Node is empty if the task did not fit.
	Node string `json:"node"`
	// Devices has the indexes of the node's devices, by kind.
	Devices map[string][]uint32 `json:"devices"`
}

// Result is the end of a simulation.
type Result struct {
	// Placements are in the order of the tasks.
	Placements []Placement

	tasks    []jobfile.SimulatedTask
	snapshot *registry.Snapshot
}

// Run places the tasks in order. It fails only on what a cluster would refuse to store.
func Run(nodes []*plumbing.Hello, tasks []jobfile.SimulatedTask) (*Result, error) {
	s := &simulation{Rehearsal: scheduler.NewRehearsal(nil, time.Unix(0, 0)).InPlace(), jobs: newJobs()}
	for _, node := range nodes {
		provider := &plumbing.Provider{Name: node.Name, Kind: &plumbing.Provider_Node{
			Node: &plumbing.Node{Key: node.Name, Resources: node.Resources, Labels: node.Labels},
		}}
		if failure := s.Do(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: provider}}).Failure; failure != nil {
			return nil, fmt.Errorf("node %s: %s", node.Name, failure.Message)
		}
	}
	result := &Result{Placements: make([]Placement, len(tasks)), tasks: tasks}
	for i, task := range tasks {
		placed, err := s.place(task)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", task.At, err)
		}
		result.Placements[i] = Placement{task.Name, s.Snapshot().Provider(placed.GetNode()).GetName(), indexes(placed.GetDevices())}
	}
	result.snapshot = s.Snapshot()
	return result, nil
}

type simulation struct {
	*scheduler.Rehearsal
	jobs *jobs
}

// place returns the task on its node, or nil.
func (s *simulation) place(written jobfile.SimulatedTask) (*messages.Task, error) {
	job := s.jobs.of(written)
	if job == nil {
		return nil, nil
	}
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: job.grown()}}}
	outcome := s.Do(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}})
	if outcome.Failure != nil {
		return nil, asWritten(outcome.Failure.Message)
	}
	task := s.Fill(outcome.Changes[0].Id)
	if task.GetNode() == 0 {
		return nil, nil
	}
	s.jobs.count(job)
	return task, nil
}

func indexes(grants []*messages.DeviceGrant) map[string][]uint32 {
	byKind := map[string][]uint32{}
	for _, grant := range grants {
		byKind[grant.Kind] = append(byKind[grant.Kind], grant.Index)
	}
	for _, list := range byKind {
		slices.Sort(list)
	}
	return byKind
}
