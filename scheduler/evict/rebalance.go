package evict

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

// movesPerRound bounds the tasks that a service has on top of its own while it is rebalanced.
const movesPerRound = 64

// rebalance returns the next step of each service that is being rebalanced. One whose tasks are changing is
// dropped until the next commit that changes them.
func (w *RuleWatcher) rebalance(snapshot *registry.Snapshot, now time.Time) (ops []*plumbing.Operation) {
	for _, id := range w.rebalancing.Keys() {
		service := snapshot.PlacementRules(id)
		if service == nil || !service.Rebalancing || isChanging(service.ServiceView) {
			w.rebalancing.Delete(id)
			continue
		}
		hints, _ := w.failures.Hints(service.ServiceView, now)
		failing := func(node uint64) bool { return hints.StartFailures[node] > 0 }
		if moves := nextMoves(service, failing); len(moves) > 0 {
			ops = append(ops, planOf(service, moves, "its service is rebalanced"))
		} else {
			end := &plumbing.EndRebalance{Service: id, Generation: service.Generation, Shortfall: shortfall(service)}
			ops = append(ops, &plumbing.Operation{Kind: &plumbing.Operation_EndRebalance{EndRebalance: end}})
		}
	}
	return ops
}

func planOf(service *registry.ServiceRules, moves []*plumbing.Move, reason string) *plumbing.Operation {
	for _, move := range moves {
		move.Reason = reason
	}
	plan := &plumbing.Plan{Service: service.Id, Priority: service.Spec.Priority, AllAtOnce: true, Moves: moves}
	return &plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}}
}

// isChanging reports whether a task is starting, moving or stopping, which may change what is even.
func isChanging(service *registry.ServiceView) bool {
	if !service.MayStartTasks() {
		return false
	}
	if all := service.All; all.Live > all.Running+all.HeldOnNode {
		return true
	}
	snapshot := service.Snapshot()
	for task := range snapshot.Tasks(service.Id, 0) {
		if task.LiveAndWanted() && snapshot.NodeResources(task.Node).Provider != nil && snapshot.SharesSlot(task) {
			return true
		}
	}
	return false
}

// nextMoves returns the next moves that even a service out. Every move takes from the fullest node and gives to
// the emptiest, so no task moves twice and none moves that could have stayed. None goes to a node that is excluded.
func nextMoves(service *registry.ServiceRules, excluded func(node uint64) bool) (moves []*plumbing.Move) {
	if !service.MayStartTasks() {
		return nil
	}
	loads := nodeLoads(service, excluded)
	limit := movesPerRound
	switch {
	case !service.StopsToMove():
	case service.Spec.Template.Actor != nil:
		limit = int(min(cmp.Or(service.SlotsAtOnce(), movesPerRound), movesPerRound))
	default:
		limit = 1
	}
	for len(moves) < limit {
		from, to := bestPair(loads, service)
		if from == nil {
			break
		}
		task := from.movable[len(from.movable)-1]
		from.movable = from.movable[:len(from.movable)-1]
		from.add(-1)
		to.add(1)
		devices := to.node.ChooseDevices(service.Need)
		to.node.AddTasks(service.Id, service.Need, 1, devices)
		moves = append(moves, &plumbing.Move{
			Service:   service.Id,
			Placement: &plumbing.TaskPlacement{Slot: task.Slot, Task: task.Id, Node: to.node.ID, Devices: devices},
		})
	}
	return moves
}

// shortfall says which nodes a finished rebalance has left out for their start failures, if that mattered.
func shortfall(service *registry.ServiceRules) string {
	var nodes []string
	for _, move := range nextMoves(service, func(uint64) bool { return false }) {
		nodes = append(nodes, service.Snapshot().Provider(move.Placement.Node).Name)
	}
	if len(nodes) == 0 {
		return ""
	}
	slices.Sort(nodes)
	return "its tasks fail as they start on " + units.List(slices.Compact(nodes)) + ", so none was moved there"
}

// nodeLoad is a node with the tasks that it has of the service that is rebalanced.
type nodeLoad struct {
	node  fit.ProjectedNode
	tasks int64
	// domainTasks counts the service's tasks on all the nodes that share the value to spread over.
	domainTasks *int64
	movable     []*messages.Task
	// accepts is set if tasks may move there while they fit.
	accepts bool
}

func (l *nodeLoad) add(tasks int64) {
	l.tasks += tasks
	*l.domainTasks += tasks
}

func (l *nodeLoad) compare(o *nodeLoad) int {
	return cmp.Or(cmp.Compare(*l.domainTasks, *o.domainTasks), cmp.Compare(l.tasks, o.tasks))
}

// nodePair holds the fullest node that can give a task, and the emptiest that can take one.
type nodePair struct{ from, to *nodeLoad }

func (p *nodePair) consider(l *nodeLoad, service *registry.ServiceRules) {
	if len(l.movable) > 0 && (p.from == nil || l.compare(p.from) > 0) {
		p.from = l
	}
	emptier := p.to == nil || cmp.Or(l.compare(p.to), cmp.Compare(l.node.Tasks, p.to.node.Tasks)) < 0
	if l.accepts && emptier && service.Fits(&l.node) {
		p.to = l
	}
}

// bestPair returns nodes between which a move evens out the domains, or else evens out the nodes and leaves the
// domains as even as they were. It returns nil if there are none.
func bestPair(loads []*nodeLoad, service *registry.ServiceRules) (from, to *nodeLoad) {
	overall := &nodePair{}
	byDomain := make(map[*int64]*nodePair)
	pairs := []*nodePair{overall}
	for _, l := range loads {
		if byDomain[l.domainTasks] == nil {
			byDomain[l.domainTasks] = &nodePair{}
			pairs = append(pairs, byDomain[l.domainTasks])
		}
		overall.consider(l, service)
		byDomain[l.domainTasks].consider(l, service)
	}
	for _, p := range pairs {
		if p.from == nil || p.to == nil {
			continue
		}
		gap := *p.from.domainTasks - *p.to.domainTasks
		if gap > 1 || (gap == 1 || p.from.domainTasks == p.to.domainTasks) && p.from.tasks-p.to.tasks > 1 {
			return p.from, p.to
		}
	}
	return nil, nil
}

func nodeLoads(service *registry.ServiceRules, excluded func(node uint64) bool) (loads []*nodeLoad) {
	snapshot := service.Snapshot()
	avoided := func(l *nodeLoad) int {
		names := service.Avoided.NamesOn(&l.node)
		return len(slices.DeleteFunc(names, func(name string) bool { return name == service.Name }))
	}
	// No task moves beside more services that it avoids than the worst placed task is beside already.
	tolerated := 0
	byNode := make(map[uint64]*nodeLoad)
	domains := make(map[string]*int64)
	for info := range snapshot.AllNodeResources() {
		name, tasks := place.SpreadDomain(info.Provider, service.Spec.Placement.Spread)
		domains[name] = cmp.Or(domains[name], &tasks)
		byNode[info.ID] = &nodeLoad{node: fit.ProjectedNode{NodeResources: info}, domainTasks: domains[name]}
		loads = append(loads, byNode[info.ID])
	}
	for task := range snapshot.Tasks(service.Id, 0) {
		if l := byNode[task.Node]; task.LiveAndWanted() && l != nil {
			l.add(1)
			if l.tasks == 1 {
				tolerated = max(tolerated, avoided(l))
			}
			if l.node.Reachable && service.Movable(task) {
				l.movable = append(l.movable, task)
			}
		}
	}
	for _, l := range loads {
		l.accepts = !excluded(l.node.ID) && !place.CausesMove(service, &l.node) && avoided(l) <= tolerated
		// One task stays wherever there are dependents.
		isThere := func(dependent uint64) bool { return fit.HasTaskOn(snapshot, &l.node, dependent) }
		if len(l.movable) > 0 && slices.ContainsFunc(service.Dependents, isThere) {
			l.movable = l.movable[1:]
		}
	}
	return loads
}
