package scheduler

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// takesOver reports whether a service can be placed by moving what it replaces. A gang finds free room,
// and the evictor then moves what it can.
func takesOver(service *registry.ServiceRules) bool {
	return len(service.Replaced) > 0 && !service.Spec.Gang
}

// ousts reports whether a task on a site would have to move, or would make another.
func ousts(snapshot *registry.Snapshot, service *registry.ServiceRules, site *registry.ProjectedNode) bool {
	for _, other := range service.Replaced {
		if snapshot.HasTaskOn(site, other) {
			return true
		}
	}
	return service.HasReplacerOn(site)
}

// supplant has a new service take the place of tasks that were there before it, even if it has room
// elsewhere. Its later tasks do not, or each restart would chase those from node to node.
func (d *draft) supplant(candidates []*plumbing.Candidate) {
	if first := candidates[0]; d.Iteration == 0 && !first.Task.Replacement && !d.Spec.IsGlobal() {
		d.takeOver(first, func(site *registry.ProjectedNode, old *messages.Task) bool {
			return old.Id < first.Task.Id && !d.snapshot.HasTaskOn(site, d.Id)
		})
	}
}

// takeOverAny places one candidate where it fits only once others have moved.
func (d *draft) takeOverAny(candidates []*plumbing.Candidate) {
	for _, candidate := range candidates {
		if d.takeOver(candidate, func(*registry.ProjectedNode, *messages.Task) bool { return true }) || !d.Spec.IsGlobal() {
			return
		}
	}
}

// takeOver places a task on the first node from which all that it replaces can move, with those moves.
func (d *draft) takeOver(candidate *plumbing.Candidate, suits func(*registry.ProjectedNode, *messages.Task) bool) bool {
	for room := range d.roomsFor(candidate) {
		if !slices.ContainsFunc(d.Replaced, func(old uint64) bool { return d.snapshot.CountsOn(old, room.ID).Staying > 0 }) {
			continue
		}
		site := d.site(room)
		old, vacated := d.withoutReplaced(site)
		if !d.Fits(&vacated) || !suits(&site, old[0]) {
			continue
		}
		mover := relocation{snapshot: d.snapshot, promises: d.promises}
		moves := make([]*plumbing.Move, 0, len(old))
		for _, task := range old {
			if move := mover.move(task, nil, d.Name+" replaces it"); move != nil {
				moves = append(moves, move)
			}
		}
		if len(moves) < len(old) {
			continue
		}
		d.plan.Moves, d.plan.AllAtOnce = moves, true
		if d.Fits(&site) {
			vacated, old = site, nil
		}
		d.put(candidate, &site, vacated.ChooseDevices(d.Need), old)
		return true
	}
	return false
}

// withoutReplaced returns the tasks of a site that the service replaces, and the site without them.
func (d *draft) withoutReplaced(site registry.ProjectedNode) ([]*messages.Task, registry.ProjectedNode) {
	if len(d.Replaced) == 0 {
		return nil, site
	}
	old := liveOn(d.snapshot, site.ID, func(task *messages.Task) bool {
		return task.Staying() && slices.Contains(d.Replaced, task.Service)
	})
	site.RemoveTasks(old...)
	return old, site
}

// relocation finds new nodes for tasks that are replaced, and counts each move towards the next.
type relocation struct {
	snapshot *registry.Snapshot
	promises *Promises
	sites    map[uint64]registry.ProjectedNode
}

// move returns nil unless there is a node where the task qualifies, with its followers, and would not
// be replaced again or drive another away.
func (m *relocation) move(task *messages.Task, strikes map[uint64]uint32, reason string) *plumbing.Move {
	service := m.snapshot.Rules(task.Service)
	if !service.Movable(task) {
		return nil
	}
	d := newDraft(m.snapshot, service, m.promises, &plumbing.PlacementHints{ExcludedNodes: append(slices.Sorted(maps.Keys(strikes)), task.Node)})
	for node, site := range m.sites {
		site.Schedulable = !d.barred(node)
		d.sites[node] = &site
	}
	var ranks ranking
	party := partyOf(m.snapshot, service, task.Node)
	ranks.survey(d, nil, nil, 1)
	var best *choice
	for i := range ranks.nodes {
		if node := &ranks.nodes[i]; !node.ousts && (best == nil || node.before(best)) && party.fits(&node.site) {
			best = node
		}
	}
	if best == nil {
		return nil
	}
	d.put(&plumbing.Candidate{Task: task}, &best.site, ranks.devices(best), nil)
	if m.sites == nil {
		m.sites = make(map[uint64]registry.ProjectedNode)
	}
	m.sites[best.site.ID] = best.site
	return &plumbing.Move{Service: task.Service, Placement: d.plan.Placements[0], Reason: reason}
}

// displaced returns the tasks of a node that are beside one that replaces them, and should move if they
// can, each with the reason.
func displaced(snapshot *registry.Snapshot, node uint64, replacers func(*plumbing.Service) []uint64) (tasks []*messages.Task, reasons []string) {
	for task := range snapshot.TasksOn(node) {
		if !task.Staying() {
			continue
		}
		service := snapshot.Service(task.Service)
		var names []string
		for _, replacer := range replacers(service) {
			if snapshot.CountsOn(replacer, node).Staying > 0 {
				names = append(names, snapshot.Service(replacer).Name)
			}
		}
		if spec := snapshot.Spec(service); len(names) > 0 && spec.Mode == messages.Mode_MODE_REPLICATED && !spec.Gang {
			tasks, reasons = append(tasks, task), append(reasons, units.List(names)+agree(len(names), " replaces it", " replace it"))
		}
	}
	return tasks, reasons
}
