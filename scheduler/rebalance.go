package scheduler

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// movesPerRound bounds the tasks that a service has on top of its own while it is rebalanced.
const movesPerRound = 64

// pile is a node in a rebalance.
type pile struct {
	site  registry.ProjectedNode
	tasks int64
	// domain counts the service's tasks on all the nodes that share the value to spread over.
	domain  *int64
	movable []*messages.Task
	// open is set if tasks may move there while they fit.
	open bool
}

func (p *pile) compare(o *pile) int {
	return cmp.Or(cmp.Compare(*p.domain, *o.domain), cmp.Compare(p.tasks, o.tasks))
}

// ends holds the fullest node that can give a task, and the emptiest that can take one.
type ends struct{ from, to *pile }

func (e *ends) consider(p *pile, service *registry.ServiceRules) {
	if len(p.movable) > 0 && (e.from == nil || p.compare(e.from) > 0) {
		e.from = p
	}
	if p.open && (e.to == nil || cmp.Or(p.compare(e.to), cmp.Compare(p.site.Tasks, e.to.site.Tasks)) < 0) && service.Fits(&p.site) {
		e.to = p
	}
}

// useful reports whether a move evens out the domains, or else the nodes and leaves the domains as even.
func (e *ends) useful() bool {
	if e.from == nil || e.to == nil {
		return false
	}
	gap := *e.from.domain - *e.to.domain
	return gap > 1 || (gap == 1 || e.from.domain == e.to.domain) && e.from.tasks-e.to.tasks > 1
}

// nextMoves returns the next moves that even a service out, or nil. Done is set once there are no more
// to make; until then nil means that earlier ones have yet to finish.
//
// Every move takes from the fullest and gives to the emptiest, so no task moves twice and none moves
// that could have stayed.
func nextMoves(snapshot *registry.Snapshot, service *registry.ServiceRules, strikes map[uint64]uint32) (plan *plumbing.Plan, done bool) {
	piles, busy := pilesOf(snapshot, service, strikes)
	if busy {
		return nil, false
	}
	limit := movesPerRound
	if service.StopsToMove() {
		limit = 1
	}
	plan = &plumbing.Plan{Service: service.Id, Priority: service.Spec.Priority, AllAtOnce: true}
	for len(plan.Moves) < limit {
		e := bestEnds(piles, service)
		if e == nil {
			break
		}
		task, devices := e.from.movable[len(e.from.movable)-1], e.to.site.ChooseDevices(service.Need)
		e.from.movable = e.from.movable[:len(e.from.movable)-1]
		e.to.site.AddTasks(service.Id, service.Need, 1, devices)
		e.from.tasks, e.to.tasks = e.from.tasks-1, e.to.tasks+1
		*e.from.domain--
		*e.to.domain++
		plan.Moves = append(plan.Moves, &plumbing.Move{
			Service: service.Id, Reason: "its service is rebalanced",
			Placement: &plumbing.TaskPlacement{Slot: task.Slot, Task: task.Id, Node: e.to.site.ID, Devices: devices},
		})
	}
	if len(plan.Moves) == 0 {
		return nil, true
	}
	return plan, false
}

// shortfall says which nodes a finished rebalance has left out for their strikes, if that mattered.
func shortfall(snapshot *registry.Snapshot, service *registry.ServiceRules) string {
	plan, _ := nextMoves(snapshot, service, nil)
	var nodes []string
	for _, move := range plan.GetMoves() {
		nodes = append(nodes, snapshot.Provider(move.Placement.Node).Name)
	}
	if len(nodes) == 0 {
		return ""
	}
	return "its tasks fail as they start on " + units.List(slices.Compact(slices.Sorted(slices.Values(nodes)))) + ", so none was moved there"
}

func bestEnds(piles []*pile, service *registry.ServiceRules) *ends {
	across, within := &ends{}, make(map[*int64]*ends)
	all := []*ends{across}
	for _, p := range piles {
		if within[p.domain] == nil {
			within[p.domain] = &ends{}
			all = append(all, within[p.domain])
		}
		across.consider(p, service)
		within[p.domain].consider(p, service)
	}
	if at := slices.IndexFunc(all, (*ends).useful); at >= 0 {
		return all[at]
	}
	return nil
}

// pilesOf reports busy while a task is starting, moving or stopping, which may change what is even.
func pilesOf(snapshot *registry.Snapshot, service *registry.ServiceRules, strikes map[uint64]uint32) (piles []*pile, busy bool) {
	if !service.MayStartTasks() {
		return nil, false
	}
	if all := service.All; all.Live > all.Running+all.HeldOnNode {
		return nil, true
	}
	byNode, domains := make(map[uint64]*pile), make(map[string]*int64)
	others := func(site *registry.ProjectedNode) int {
		return len(slices.DeleteFunc(service.AvoidedOn(site), func(name string) bool { return name == service.Name }))
	}
	for room := range snapshot.AllNodeResources() {
		name, count := domainOf(room.Provider, service.Spec.Placement.Spread)
		if domains[name] == nil {
			domains[name] = &count
		}
		p := &pile{site: registry.ProjectedNode{NodeResources: room}, domain: domains[name]}
		p.open = strikes[room.ID] == 0 && !ousts(snapshot, service, &p.site)
		piles, byNode[room.ID] = append(piles, p), p
	}
	for task := range snapshot.Tasks(service.Id, 0) {
		if p := byNode[task.Node]; task.Staying() && p != nil {
			if snapshot.SharesSlot(task) {
				return nil, true
			}
			p.tasks++
			*p.domain++
			if p.site.Reachable && service.Movable(task) {
				p.movable = append(p.movable, task)
			}
		}
	}

	// No task moves beside more that it avoids than the worst placed has now.
	tolerated := 0
	for _, p := range piles {
		if p.tasks > 0 {
			tolerated = max(tolerated, others(&p.site))
		}
	}
	for _, p := range piles {
		p.open = p.open && others(&p.site) <= tolerated
		// One stays for the followers.
		if len(p.movable) > 0 && slices.ContainsFunc(service.Dependents, func(follower uint64) bool { return snapshot.HasTaskOn(&p.site, follower) }) {
			p.movable = p.movable[1:]
		}
	}
	return piles, false
}
