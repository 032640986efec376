package place

import (
	"cmp"
	"container/heap"
	"math"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/internal/pack"
)

// ranking orders the nodes that fit a service's next task. It looks at them once for a whole batch, and
// reuses its memory from one batch to the next.
type ranking struct {
	salt uint64

	draft      *Draft
	scorer     *pack.Scorer
	colocation *colocation
	// withDependents holds the nodes that other services' dependents are about to go to, as they will be then.
	withDependents map[uint64]*fit.ProjectedNode
	nodes          []rankedNode
	domains        []*domain
}

// rankedNode is a node that fits. Its scores are in the order in which they decide, and less is better.
type rankedNode struct {
	node fit.ProjectedNode

	startFailures uint32
	causesMove    bool
	// dependents is the colocation's score, negated.
	dependents int
	// blocksDependent is set where the task would take the room of a dependent that has yet to join its partner.
	blocksDependent bool
	avoidedTasks    int64
	domain          *domain
	ownTasks        int64
	// unreliable is set where the tasks of several services have just failed to start.
	unreliable bool
	// cost is the capacity that the task would strand. It is zero unless the service is packed.
	cost float64
	// fullness is the sum of the shares of CPU and of memory in use, with one more task. Packing negates it,
	// and tasks too.
	fullness float64
	tasks    int64
	tie      uint64
}

// domain is the nodes that share a value of the key to spread over, as a heap with the best first.
type domain struct {
	// tasks counts the service's tasks on all of them.
	tasks int64
	nodes []*rankedNode
}

// SpreadDomain returns the name of a node's domain for a key to spread over, and the count of tasks that the
// domain starts from. That is very high for the nodes without the key, which makes them a last resort.
func SpreadDomain(node *plumbing.Provider, key string) (name string, tasks int64) {
	if key == "" {
		return "", 0
	}
	value, has := node.Attribute(key)
	if !has {
		return "", 1 << 40
	}
	return "=" + value, 0
}

// build ranks the nodes for a batch of so many tasks. The scorer and the colocation may be nil.
func (r *ranking) build(d *Draft, scorer *pack.Scorer, colocation *colocation, tasks int) {
	*r = ranking{
		salt: r.salt, draft: d, scorer: scorer, colocation: colocation, withDependents: d.nodesWithDependents(),
		nodes: r.nodes[:0], domains: r.domains[:0],
	}
	key := d.Spec.Placement.Spread
	byName := make(map[string]*domain)
	domainOf := func(node *plumbing.Provider) *domain {
		if key == "" && len(r.domains) > 0 {
			return r.domains[0]
		}
		name, count := SpreadDomain(node, key)
		if byName[name] == nil {
			byName[name] = &domain{tasks: count}
			r.domains = append(r.domains, byName[name])
		}
		return byName[name]
	}

	infos := d.snapshot.AllNodeResources()
	asStored := len(d.changed)+len(d.inFlight.onNode) == 0 && d.reservedFor == nil
	if tasks == 1 && scorer != nil && colocation == nil && key == "" && asStored {
		infos = slices.Values(r.shortlist())
	}
	for info := range infos {
		if !info.Schedulable || !info.Free().Covers(d.Need.Amount) {
			continue
		}
		// Checking the node where it lies in the list saves an allocation for each.
		r.nodes = append(r.nodes, rankedNode{node: d.Node(info)})
		if last := &r.nodes[len(r.nodes)-1]; d.Fits(&last.node) {
			last.domain = domainOf(info.Provider)
		} else {
			r.nodes = r.nodes[:len(r.nodes)-1]
		}
	}
	// Both lists are in order of node.
	rest := r.nodes
	for id, counts := range d.snapshot.CountsByNode(d.Id) {
		for len(rest) > 0 && rest[0].node.ID < id {
			rest = rest[1:]
		}
		if len(rest) > 0 && rest[0].node.ID == id && scorer == nil {
			rest[0].ownTasks = counts.Staying
		}
		if key != "" && counts.Staying > 0 {
			domainOf(d.snapshot.NodeResources(id).Provider).tasks += counts.Staying
		}
	}

	for i := range r.nodes {
		ranked := &r.nodes[i]
		r.score(ranked)
		ranked.domain.nodes = append(ranked.domain.nodes, ranked)
	}
	for _, domain := range r.domains {
		heap.Init(domain)
	}
}

// shortlist returns a few nodes among which is the best for packing one task. It needs a draft that finds every
// node as the snapshot has it, with no dependents and nothing to spread over. A node's cost is far cheaper to
// find than whether it meets the rules, so it checks only the nodes that could beat the best so far. That makes
// `troupe simulate` about three times as fast on 1,200 nodes.
func (r *ranking) shortlist() (nodes []fit.NodeResources) {
	d := r.draft
	best := rankedNode{domain: &domain{}, cost: math.MaxFloat64}
	for info := range d.snapshot.AllNodeResources() {
		if !info.Schedulable || !info.Total.Minus(info.Used).Covers(d.Need.Amount) {
			continue
		}
		cost := r.scorer.Cost(&info)
		if cost > best.cost {
			continue
		}
		full := -fullness(&info, d.Need.Amount)
		losesTie := full == best.fullness && -info.Tasks == best.tasks && r.tieBreak(info.ID) > best.tie
		if cost == best.cost && (full > best.fullness || losesTie) {
			continue
		}
		ranked := rankedNode{node: d.Node(info), domain: best.domain}
		if !d.Fits(&ranked.node) {
			continue
		}
		// A node with anything against it may lose to a costlier one, so it rules out no other.
		r.score(&ranked)
		if ranked.before(&best) {
			best = ranked
		}
		nodes = append(nodes, info)
	}
	return nodes
}

func (r *ranking) score(ranked *rankedNode) {
	d := r.draft
	node := &ranked.node
	later := r.withDependents[node.ID]
	ranked.startFailures = d.hints.GetStartFailures()[node.ID]
	ranked.causesMove = CausesMove(d.ServiceRules, node)
	ranked.dependents = -r.colocation.score(node)
	ranked.blocksDependent = later != nil && !d.Fits(later)
	ranked.avoidedTasks = d.Avoided.TasksOn(node)
	_, ranked.unreliable = slices.BinarySearch(d.hints.GetUnreliableNodes(), node.ID)
	ranked.fullness = fullness(&node.NodeResources, d.Need.Amount)
	ranked.tasks = node.Tasks
	ranked.tie = r.tieBreak(node.ID)
	if r.scorer != nil {
		ranked.cost = r.scorer.Cost(&node.NodeResources)
		ranked.fullness *= -1
		ranked.tasks *= -1
	}
}

func fullness(node *fit.NodeResources, need fit.Amount) float64 {
	used := node.Used.Plus(need)
	return float64(used.CPU)/float64(max(node.Total.CPU, 1)) + float64(used.Memory)/float64(max(node.Total.Memory, 1))
}

// tieBreak scatters nearby IDs, by multiplying with 2⁶⁴ over the golden ratio.
func (r *ranking) tieBreak(node uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	n := (node ^ r.salt) * golden
	return (n ^ n>>32) * golden
}

// best returns the node for the next task, or nil.
func (r *ranking) best() (best *rankedNode) {
	for _, domain := range r.domains {
		if len(domain.nodes) > 0 && (best == nil || domain.nodes[0].before(best)) {
			best = domain.nodes[0]
		}
	}
	return best
}

func (r *ranking) devices(best *rankedNode) []*messages.DeviceGrant {
	if r.scorer != nil {
		return r.scorer.Devices(&best.node.NodeResources)
	}
	return best.node.ChooseDevices(r.draft.Need)
}

// update ranks the best node again, once it has taken a task.
func (r *ranking) update(best *rankedNode) {
	d := r.draft
	best.domain.tasks++
	if !d.Fits(&best.node) {
		heap.Pop(best.domain)
		return
	}
	if r.scorer == nil {
		best.ownTasks++
	}
	if later := r.withDependents[best.node.ID]; later != nil {
		later.AddTasks(d.Id, d.Need, 1, later.ChooseDevices(d.Need))
	}
	r.score(best)
	heap.Fix(best.domain, 0)
}

func (a *rankedNode) before(b *rankedNode) bool {
	switch {
	case a.startFailures != b.startFailures:
		return a.startFailures < b.startFailures
	case a.causesMove != b.causesMove:
		return b.causesMove
	case a.dependents != b.dependents:
		return a.dependents < b.dependents
	case a.blocksDependent != b.blocksDependent:
		return b.blocksDependent
	case a.avoidedTasks != b.avoidedTasks:
		return a.avoidedTasks < b.avoidedTasks
	case a.domain.tasks != b.domain.tasks:
		return a.domain.tasks < b.domain.tasks
	case a.ownTasks != b.ownTasks:
		return a.ownTasks < b.ownTasks
	case a.unreliable != b.unreliable:
		return b.unreliable
	case a.cost != b.cost:
		return a.cost < b.cost
	case a.fullness != b.fullness:
		return a.fullness < b.fullness
	}
	return cmp.Or(cmp.Compare(a.tasks, b.tasks), cmp.Compare(a.tie, b.tie)) < 0
}

func (d *domain) Less(i, j int) bool { return d.nodes[i].before(d.nodes[j]) }
func (d *domain) Len() int           { return len(d.nodes) }
func (d *domain) Swap(i, j int)      { d.nodes[i], d.nodes[j] = d.nodes[j], d.nodes[i] }
func (d *domain) Push(node any)      { d.nodes = append(d.nodes, node.(*rankedNode)) }

func (d *domain) Pop() any {
	d.nodes = d.nodes[:len(d.nodes)-1]
	return nil
}
