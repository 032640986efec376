package place

import (
	"iter"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// FitsAny reports whether a planner would place a waiting task of the service, given that only these
// nodes may have changed since it last could not.
func FitsAny(service *registry.ServiceRules, hints *plumbing.PlacementHints, changed iter.Seq[fit.NodeResources]) bool {
	return NewDraft(service, hints).fitsAny(changed, service.Snapshot().AllNodeResources())
}

// FitsOneOf reports whether a planner would place one of these candidates, which share a template.
func FitsOneOf(service *registry.ServiceRules, hints *plumbing.PlacementHints, candidates []*plumbing.Candidate) bool {
	d := NewDraft(service, hints)
	nodes := d.nodesFor(candidates...)
	return d.fitsAny(nodes, nodes)
}

// fitsAny looks for room on the first nodes. On the others it looks for tasks that a global service can replace.
func (d *Draft) fitsAny(nodes, replaceOn iter.Seq[fit.NodeResources]) bool {
	if d.hasRoomFor(1, d.WantedNodes(nodes)) {
		return !d.Spec.Gang || d.hasRoomFor(int(d.Slots), d.snapshot.AllNodeResources())
	}
	if d.Current.Successors > 0 && d.fitsWithoutPredecessor(nodes) {
		return true
	}
	if !movesOthers(d.ServiceRules) {
		return false
	}
	// Room on any node may be what lets a replaced task move.
	candidates := []*plumbing.Candidate{{Task: &messages.Task{}}}
	if d.Spec.IsGlobal() {
		candidates = nil
		for info := range d.WantedNodes(replaceOn) {
			candidates = append(candidates, &plumbing.Candidate{Task: &messages.Task{Slot: info.ID}})
		}
	}
	d.replaceAny(candidates)
	return len(d.plan.Placements) > 0
}

// hasRoomFor reports whether the nodes would hold so many tasks, if all were preempted that may be.
func (d *Draft) hasRoomFor(tasks int, nodes iter.Seq[fit.NodeResources]) bool {
	for info := range nodes {
		node := d.NodeAfterPreemption(info)
		tasks -= Fill(d.ServiceRules, &node, tasks)
		if tasks == 0 {
			break
		}
	}
	return tasks == 0
}

// fitsWithoutPredecessor reports whether stopPredecessors would place a successor on one of the nodes.
func (d *Draft) fitsWithoutPredecessor(nodes iter.Seq[fit.NodeResources]) bool {
	for info := range nodes {
		if d.snapshot.CountsOn(d.Id, info.ID).Live == 0 {
			continue
		}
		for old := range d.snapshot.TasksOn(info.ID) {
			if old.Service != d.Id || !old.Live() {
				continue
			}
			if next := d.snapshot.LastTask(d.Id, old.Slot); next.Placeable() && d.snapshot.Predecessor(next) == old {
				d.putWithPredecessor(&plumbing.Candidate{Task: next}, old, true)
			}
			if len(d.plan.Placements) > 0 {
				return true
			}
		}
	}
	return false
}
