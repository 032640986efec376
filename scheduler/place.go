package scheduler

import (
	"container/heap"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Planner chooses nodes for tasks.
type Planner struct {
	// Promises holds the planner's own plans until they are answered.
	Promises
	salt    uint64
	choices choices
}

// NewPlanner returns a planner that breaks ties by its salt, so that planners with different salts
// seldom want the same node.
func NewPlanner(salt uint64) *Planner { return &Planner{salt: salt} }

// Plan places as many of a service's candidates as fit, in their order, and adds the plan to the
// promises. It returns nil only if none fits the snapshot itself.
func (p *Planner) Plan(snapshot *registry.Snapshot, service *registry.Standing, candidates []*messages.Candidate) *messages.Plan {
	p.catchUp(snapshot)
	berths := p.place(snapshot, service, candidates, &p.Promises)
	if len(berths) == 0 && len(p.plans) > 0 {
		// The promises may yet be refused, and nothing would wake tasks that were parked on their
		// account. The arbiter knows, and answers once the plans before this one are settled.
		berths = p.place(snapshot, service, candidates, &Promises{})
	}
	if len(berths) == 0 {
		return nil
	}
	plan := &messages.Plan{Service: service.Id, Priority: service.Spec.Priority, Berths: berths}
	p.add(plan, service.Needs())
	return plan
}

func (p *Planner) place(snapshot *registry.Snapshot, service *registry.Standing, candidates []*messages.Candidate, promises *Promises) []*messages.Berth {
	need := service.Needs()
	var berths []*messages.Berth
	put := func(candidate *messages.Candidate, node uint64) {
		berths = append(berths, &messages.Berth{Slot: candidate.Task.Slot, Task: candidate.Task.Id, Node: node, Grants: candidate.Grants})
	}

	if service.Spec.IsGlobal() {
		for _, candidate := range candidates {
			if node := candidate.Task.Slot; promises.deduct(snapshot.Room(node)).Fits(need) {
				put(candidate, node)
			}
		}
		return berths
	}

	p.survey(snapshot, service, promises)
	for _, candidate := range candidates {
		if len(p.choices.nodes) == 0 {
			break
		}
		put(candidate, p.choices.nodes[0].id)
		p.choices.take(need)
	}
	return berths
}

// survey ranks the nodes that fit, once for the whole batch.
func (p *Planner) survey(snapshot *registry.Snapshot, service *registry.Standing, promises *Promises) {
	need, all := service.Needs(), &p.choices
	// Packing tasks that ask for nothing would put every one of them on the same node.
	all.pack = service.Spec.Placement.Strategy == messages.Strategy_STRATEGY_PACK && need != registry.Amount{}
	all.nodes = all.nodes[:0]
	for room := range snapshot.Rooms() {
		if room = promises.deduct(room); room.Fits(need) {
			node := choice{id: room.Node.Id, total: room.Total, used: room.Used, tasks: room.Tasks, tie: mix(room.Node.Id ^ p.salt)}
			node.measure(need)
			all.nodes = append(all.nodes, node)
		}
	}
	if !all.pack {
		// Both lists are in order of node.
		rest := all.nodes
		for node, presence := range snapshot.Presence(service.Id) {
			for len(rest) > 0 && rest[0].id < node {
				rest = rest[1:]
			}
			if len(rest) > 0 && rest[0].id == node {
				rest[0].own = presence.Live
			}
		}
	}
	heap.Init(all)
}

type choice struct {
	id          uint64
	total, used registry.Amount
	// own counts the service's tasks on the node, and tasks counts everyone's.
	own, tasks int64
	// fullness is the sum of the shares of CPU and of memory in use, with one more task.
	fullness float64
	tie      uint64
}

func (c *choice) measure(need registry.Amount) {
	after := c.used.Plus(need)
	c.fullness = float64(after.CPU)/float64(max(c.total.CPU, 1)) + float64(after.Memory)/float64(max(c.total.Memory, 1))
}

// choices is a heap with the best node first.
type choices struct {
	nodes []choice
	pack  bool
}

// take puts a task on the best node.
func (c *choices) take(need registry.Amount) {
	best := &c.nodes[0]
	best.used, best.own, best.tasks = best.used.Plus(need), best.own+1, best.tasks+1
	if !best.total.Minus(best.used).Covers(need) {
		heap.Pop(c)
		return
	}
	best.measure(need)
	heap.Fix(c, 0)
}

func (c *choices) Less(i, j int) bool {
	a, b := &c.nodes[i], &c.nodes[j]
	switch {
	case !c.pack && a.own != b.own:
		return a.own < b.own
	case a.fullness != b.fullness:
		return (a.fullness > b.fullness) == c.pack
	case a.tasks != b.tasks:
		return (a.tasks > b.tasks) == c.pack
	}
	return a.tie < b.tie
}

func (c *choices) Len() int      { return len(c.nodes) }
func (c *choices) Swap(i, j int) { c.nodes[i], c.nodes[j] = c.nodes[j], c.nodes[i] }
func (c *choices) Push(node any) { c.nodes = append(c.nodes, node.(choice)) }

func (c *choices) Pop() any {
	c.nodes = c.nodes[:len(c.nodes)-1]
	return nil
}

// mix scatters nearby numbers, by multiplying with 2⁶⁴ over the golden ratio.
func mix(n uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	n *= golden
	return (n ^ n>>32) * golden
}
