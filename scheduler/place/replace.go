package place

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// movesOthers reports whether a service can be placed by moving the tasks that it names under `replaces`.
// A gang cannot: it finds free room, and the evictor then moves what it can.
func movesOthers(service *registry.ServiceRules) bool {
	return len(service.Replaced) > 0 && !service.Spec.Gang
}

// CausesMove reports whether a node has a task that the service replaces, or one that replaces the service.
func CausesMove(service *registry.ServiceRules, node *fit.ProjectedNode) bool {
	isThere := func(other uint64) bool { return fit.HasTaskOn(service.Snapshot(), node, other) }
	return slices.ContainsFunc(service.Replaced, isThere) || service.Replacers.TasksOn(node) > 0
}

// replaceOlder has a new service take the place of tasks that were there before it, even if it has room
// elsewhere. Its later tasks do not, or each restart would chase those from node to node.
func (d *Draft) replaceOlder(candidates []*plumbing.Candidate) {
	if first := candidates[0]; d.Iteration == 0 && !first.Task.Replacement && !d.Spec.IsGlobal() {
		d.replace(first, true)
	}
}

// replaceAny places one candidate where it fits only once others have moved.
func (d *Draft) replaceAny(candidates []*plumbing.Candidate) {
	for _, candidate := range candidates {
		d.replace(candidate, false)
		if len(d.plan.Placements) > 0 || !d.Spec.IsGlobal() {
			return
		}
	}
}

// replace places a task on the first node from which all that it replaces can move, and adds those moves.
// With onlyOlder, those tasks must be older than it is, and the service must have no task on that node yet.
func (d *Draft) replace(candidate *plumbing.Candidate, onlyOlder bool) {
	for info := range d.nodesFor(candidate) {
		isThere := func(service uint64) bool { return d.snapshot.CountsOn(service, info.ID).Staying > 0 }
		if !slices.ContainsFunc(d.Replaced, isThere) {
			continue
		}
		node := d.Node(info)
		after, old := d.WithoutReplaced(node)
		if !d.Fits(&after) || onlyOlder && (old[0].Id >= candidate.Task.Id || fit.HasTaskOn(d.snapshot, &node, d.Id)) {
			continue
		}
		mover := NewMover(d.snapshot)
		mover.inFlight = d.inFlight
		var moves []*plumbing.Move
		for _, task := range old {
			moves = append(moves, mover.Move(task, nil, d.Name+" replaces it"))
		}
		if slices.Contains(moves, nil) {
			continue
		}
		d.plan.Moves = moves
		d.plan.AllAtOnce = true
		if d.Fits(&node) {
			// It need not wait for them to stop.
			d.put(candidate, &node, node.ChooseDevices(d.Need), nil)
		} else {
			d.put(candidate, &node, after.ChooseDevices(d.Need), old)
		}
		return
	}
}

// WithoutReplaced returns a node without the tasks that the service replaces, and those tasks.
func (d *Draft) WithoutReplaced(node fit.ProjectedNode) (fit.ProjectedNode, []*messages.Task) {
	if len(d.Replaced) == 0 {
		return node, nil
	}
	old := RemoveTasks(d.snapshot, &node, func(task *messages.Task) bool {
		return task.LiveAndWanted() && slices.Contains(d.Replaced, task.Service)
	})
	return node, old
}

// Mover finds new nodes for tasks that are replaced. Each move counts the room that the earlier ones take.
type Mover struct {
	snapshot *registry.Snapshot
	inFlight *InFlight
	changed  map[uint64]fit.ProjectedNode
}

// NewMover returns a mover that has made no moves.
func NewMover(snapshot *registry.Snapshot) *Mover {
	return &Mover{snapshot, &InFlight{}, make(map[uint64]fit.ProjectedNode)}
}

// Move returns nil unless there is a node where the task qualifies, with its dependents, and would neither be
// replaced again nor drive another away. It uses no node that has start failures.
func (m *Mover) Move(task *messages.Task, failures map[uint64]uint32, reason string) *plumbing.Move {
	service := m.snapshot.PlacementRules(task.Service)
	if !service.Movable(task) {
		return nil
	}
	excluded := append(slices.Sorted(maps.Keys(failures)), task.Node)
	d := newDraft(service, m.inFlight, &plumbing.PlacementHints{ExcludedNodes: excluded})
	for _, node := range m.changed {
		node.Schedulable = !d.Excludes(node.ID)
		d.changed[node.ID] = &node
	}
	var ranks ranking
	ranks.build(d, nil, nil, 1)
	dependents := newColocation(service, task.Node)
	var best *rankedNode
	for i := range ranks.nodes {
		next := &ranks.nodes[i]
		if !next.causesMove && (best == nil || next.before(best)) && dependents.fits(&next.node) {
			best = next
		}
	}
	if best == nil {
		return nil
	}
	d.put(&plumbing.Candidate{Task: task}, &best.node, ranks.devices(best), nil)
	m.changed[best.node.ID] = best.node
	return &plumbing.Move{Service: task.Service, Placement: d.plan.Placements[0], Reason: reason}
}
