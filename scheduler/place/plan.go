// Package place decides where tasks go, and which values of pools and which published ports they get.
//
// Begin with [Planner.Plan], which tries one method of placing after another on a [Draft]. [Judge] checks a plan
// against the plans in flight. [FitsAny] says whether planning is worthwhile, and must agree with Plan: if it said
// yes where Plan finds nothing the broker would spin, and in the opposite case a task would wait for ever.
package place

import (
	"iter"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/pack"
)

// Planner chooses nodes for tasks.
type Planner struct {
	// InFlight holds the planner's own plans until they are answered.
	InFlight
	ranking ranking
	packing pack.Model
}

// NewPlanner returns a planner that breaks ties by its salt, so that planners with different salts
// seldom want the same node.
func NewPlanner(salt uint64) *Planner { return &Planner{ranking: ranking{salt: salt}} }

// Plan places as many of a service's candidates as fit, or of a gang all or none, and adds the plan to
// those in flight. It returns nil only if FitsAny would say no. The hints may be nil.
func (p *Planner) Plan(
	service *registry.ServiceRules, candidates []*plumbing.Candidate, hints *plumbing.PlacementHints,
) *plumbing.Plan {
	p.dropStored(service.Snapshot())
	assumptions := []*InFlight{&p.InFlight}
	if len(p.plans) > 0 {
		// The plans in flight may yet be refused, and nothing would wake tasks that were parked because of them.
		// So the planner also tries without them. The arbiter answers once the earlier plans are decided.
		assumptions = append(assumptions, &InFlight{})
	}
	for rules, group := range service.ByTemplate(candidates) {
		for _, method := range p.methods(rules) {
			for _, inFlight := range assumptions {
				d := newDraft(rules, inFlight, hints)
				method(d, group)
				if placed := len(d.plan.Placements); placed == len(group) || placed > 0 && !rules.Spec.Gang {
					p.addPlan(rules, d.plan)
					return d.plan
				}
			}
		}
	}
	return nil
}

// method adds placements for some of the candidates to a draft.
type method func(*Draft, []*plumbing.Candidate)

// methods lists the ways in which a service may get room, the first choice first.
func (p *Planner) methods(service *registry.ServiceRules) []method {
	methods := []method{p.useFreeRoom}
	if movesOthers(service) {
		methods = []method{(*Draft).replaceOlder, p.useFreeRoom, (*Draft).replaceAny}
	}
	if service.Current.Successors > 0 {
		methods = slices.Concat([]method{(*Draft).keepNodes}, methods, []method{(*Draft).stopPredecessors})
	}
	if service.Spec.Preempt {
		methods = append(methods, func(d *Draft, candidates []*plumbing.Candidate) {
			if d.Spec.Gang {
				p.useFreeRoom(d, candidates)
			}
			d.preempt(candidates[len(d.plan.Placements):])
		})
	}
	return methods
}

// useFreeRoom puts each pinned task on its node, and each other task on the best node that it fits.
func (p *Planner) useFreeRoom(d *Draft, candidates []*plumbing.Candidate) {
	candidates = d.placePinned(candidates)
	if len(candidates) == 0 {
		return
	}
	var scorer *pack.Scorer
	// Packing tasks that ask for nothing would put every one of them on the same node.
	asksForRoom := d.Need.Amount != fit.Amount{} || len(d.Need.Devices) > 0
	if d.Spec.Placement.Strategy == messages.Strategy_STRATEGY_PACK && asksForRoom {
		p.packing.Learn(d.snapshot)
		scorer = p.packing.For(d.Spec)
	}
	p.ranking.build(d, scorer, newColocation(d.ServiceRules, 0), len(candidates))
	for _, candidate := range candidates {
		best := p.ranking.best()
		if best == nil {
			return
		}
		d.put(candidate, &best.node, p.ranking.devices(best), nil)
		p.ranking.update(best)
	}
}

// placePinned places the candidates that only one node will do for, and returns the others.
func (d *Draft) placePinned(candidates []*plumbing.Candidate) (unpinned []*plumbing.Candidate) {
	if !d.MayBePinned() {
		return candidates
	}
	for _, candidate := range candidates {
		id, pinned := d.PinnedNode(candidate.Task.Slot)
		if !pinned {
			unpinned = append(unpinned, candidate)
		} else if node := d.Node(d.snapshot.NodeResources(id)); d.Fits(&node) {
			d.put(candidate, &node, node.ChooseDevices(d.Need), nil)
		}
	}
	return unpinned
}

// keepNodes puts successors on the nodes of their predecessors, so that an update does not move a service.
// A service with waiting dependents is left to the other methods, which look for room for those too.
func (d *Draft) keepNodes(candidates []*plumbing.Candidate) {
	if HasWaitingDependents(d.snapshot, d.Spec) {
		return
	}
	for _, candidate := range candidates {
		if old := d.snapshot.Predecessor(candidate.Task); old != nil && d.hints.GetStartFailures()[old.Node] == 0 {
			d.putWithPredecessor(candidate, old, d.StopsFirst(old, old.Node))
		}
	}
}

// stopPredecessors places successors that fit nowhere while their predecessors run, by stopping those first.
func (d *Draft) stopPredecessors(candidates []*plumbing.Candidate) {
	for _, candidate := range candidates {
		if old := d.snapshot.Predecessor(candidate.Task); old != nil {
			d.putWithPredecessor(candidate, old, true)
		}
	}
}

func (d *Draft) putWithPredecessor(candidate *plumbing.Candidate, old *messages.Task, stopFirst bool) {
	node := d.Node(d.snapshot.NodeResources(old.Node))
	after := node
	var victims []*messages.Task
	if stopFirst {
		victims = append(victims, old)
		after.RemoveTasks(old)
	}
	if id, pinned := d.PinnedNode(old.Slot); d.Fits(&after) && (!pinned || id == old.Node) {
		d.put(candidate, &node, after.ChooseDevices(d.Need), victims)
	}
}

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
