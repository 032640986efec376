package scheduler

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/pack"
)

// ranking orders the nodes that fit a service's next task. It surveys them once for a whole batch, and
// keeps its memory from one batch to the next.
type ranking struct {
	salt uint64

	draft  *draft
	scorer *pack.Scorer
	party  *party
	// awaited holds the nodes on which followers of other services are due, as they will be then.
	awaited map[uint64]*registry.ProjectedNode
	nodes   []choice
	domains []*domain
}

// choice is a node that fits. Its measures are in the order in which they decide, and less is better.
type choice struct {
	site   registry.ProjectedNode
	domain *domain

	strikes uint32
	// ousts is set beside a task that replaces this one, or that this one replaces.
	ousts bool
	// company is negative: it counts the followers that could be with the task there.
	company int
	// crowds is set where the task would take the room of a follower that has yet to join its partner.
	crowds   bool
	disliked int64
	// After the count of the domain comes the service's own tasks on the node, whether the tasks of others
	// fail there and, when packing, the capacity that the task would strand.
	own     int64
	suspect bool
	cost    float64
	// fullness is the sum of the shares of CPU and of memory in use, with one more task. Packing turns
	// its sign, and that of tasks.
	fullness float64
	tasks    int64
	tie      uint64
}

// domain is the nodes that share a value of the key to spread over, as a heap with the best first.
type domain struct {
	tasks int64
	nodes []*choice
}

// unlabelled is added to the count of the nodes without the key, which makes them a last resort.
const unlabelled = 1 << 40

// domainOf returns the name of a node's domain, and the count that it starts from.
func domainOf(node *plumbing.Provider, key string) (name string, count int64) {
	if key == "" {
		return "", 0
	}
	value, has := node.Attribute(key)
	if !has {
		return "", unlabelled
	}
	return "=" + value, 0
}

func (r *ranking) survey(d *draft, scorer *pack.Scorer, party *party, tasks int) {
	r.draft, r.scorer, r.party, r.awaited = d, scorer, party, awaitedBy(d)
	r.nodes, r.domains = r.nodes[:0], r.domains[:0]
	key, byName := d.Spec.Placement.Spread, make(map[string]*domain)
	in := func(node *plumbing.Provider) *domain {
		name, count := domainOf(node, key)
		if key == "" && len(r.domains) > 0 {
			return r.domains[0]
		}
		if byName[name] == nil {
			byName[name] = &domain{tasks: count}
			r.domains = append(r.domains, byName[name])
		}
		return byName[name]
	}

	rooms := d.snapshot.AllNodeResources()
	if tasks == 1 && scorer != nil && party == nil && key == "" && d.plain() {
		rooms = slices.Values(r.shortlist())
	}
	for room := range rooms {
		if !room.Schedulable || !room.Free().Covers(d.Need.Amount) {
			continue
		}
		r.nodes = append(r.nodes, choice{site: d.site(room)})
		if node := &r.nodes[len(r.nodes)-1]; d.Fits(&node.site) {
			node.domain, node.tie, node.strikes = in(room.Provider), mix(room.ID^r.salt), d.guidance.GetStartFailures()[room.ID]
		} else {
			r.nodes = r.nodes[:len(r.nodes)-1]
		}
	}
	// Both lists are in order of node.
	rest := r.nodes
	for node, presence := range d.snapshot.CountsByNode(d.Id) {
		for len(rest) > 0 && rest[0].site.ID < node {
			rest = rest[1:]
		}
		if len(rest) > 0 && rest[0].site.ID == node && scorer == nil {
			rest[0].own = presence.Staying
		}
		if key != "" && presence.Staying > 0 {
			in(d.snapshot.NodeResources(node).Provider).tasks += presence.Staying
		}
	}

	for i := range r.nodes {
		node := &r.nodes[i]
		r.measure(node)
		node.domain.nodes = append(node.domain.nodes, node)
	}
	for _, domain := range r.domains {
		heap.Init(domain)
	}
}

func (r *ranking) measure(node *choice) {
	d, site := r.draft, &node.site
	_, node.suspect = slices.BinarySearch(d.guidance.GetUnreliableNodes(), site.ID)
	node.ousts = ousts(d.snapshot, d.ServiceRules, site)
	due := r.awaited[site.ID]
	node.crowds = due != nil && !d.Fits(due)
	node.company, node.disliked = -r.party.company(site), d.AvoidedTasksOn(site)

	node.fullness, node.tasks = fullness(&site.NodeResources, d.Need.Amount), site.Tasks
	if r.scorer != nil {
		node.cost, node.fullness, node.tasks = r.scorer.Cost(&site.NodeResources), -node.fullness, -node.tasks
	}
}

func fullness(room *registry.NodeResources, need registry.Amount) float64 {
	after := room.Used.Plus(need)
	return float64(after.CPU)/float64(max(room.Total.CPU, 1)) + float64(after.Memory)/float64(max(room.Total.Memory, 1))
}

// best returns the node for the next task, or nil.
func (r *ranking) best() (best *choice) {
	for _, domain := range r.domains {
		if len(domain.nodes) > 0 && (best == nil || domain.nodes[0].before(best)) {
			best = domain.nodes[0]
		}
	}
	return best
}

func (r *ranking) devices(best *choice) []*messages.DeviceGrant {
	if r.scorer != nil && len(r.draft.Need.Devices) > 0 {
		return r.scorer.Devices(&best.site.NodeResources)
	}
	return best.site.ChooseDevices(r.draft.Need)
}

// taken ranks the best node again, once its site has taken a task.
func (r *ranking) taken(best *choice) {
	d := r.draft
	best.domain.tasks++
	if !d.Fits(&best.site) {
		heap.Pop(best.domain)
		return
	}
	if r.scorer == nil {
		best.own++
	}
	if due := r.awaited[best.site.ID]; due != nil {
		due.AddTasks(d.Id, d.Need, 1, due.ChooseDevices(d.Need))
	}
	r.measure(best)
	heap.Fix(best.domain, 0)
}

func (a *choice) before(b *choice) bool {
	switch {
	case a.strikes != b.strikes:
		return a.strikes < b.strikes
	case a.ousts != b.ousts:
		return b.ousts
	case a.company != b.company:
		return a.company < b.company
	case a.crowds != b.crowds:
		return b.crowds
	case a.disliked != b.disliked:
		return a.disliked < b.disliked
	case a.domain.tasks != b.domain.tasks:
		return a.domain.tasks < b.domain.tasks
	case a.own != b.own:
		return a.own < b.own
	case a.suspect != b.suspect:
		return b.suspect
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
func (d *domain) Push(node any)      { d.nodes = append(d.nodes, node.(*choice)) }

func (d *domain) Pop() any {
	d.nodes = d.nodes[:len(d.nodes)-1]
	return nil
}

// mix scatters nearby numbers, by multiplying with 2⁶⁴ over the golden ratio.
func mix(n uint64) uint64 {
	const golden = 0x9e3779b97f4a7c15
	n *= golden
	return (n ^ n>>32) * golden
}
