package place

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// searchedNodes is how many nodes are searched for fewer victims than a first pass found, and
	// searchLimit how many sets are tried on each.
	searchedNodes = 8
	searchLimit   = 2048
	// preemptLimit bounds the placements of one plan, unless it is a gang's.
	preemptLimit = 64
	// oneTask is the weight of a victim that takes no other task with it.
	oneTask = 1 << 12
)

// victim is a task that could be stopped, and what that would cost.
type victim struct {
	*messages.Task
	// priority is the highest of the tasks that would end with it, and weight counts those in units of oneTask.
	priority uint32
	weight   uint64
}

func removeVictims(node *fit.ProjectedNode, victims []victim) {
	tasks := make([]*messages.Task, len(victims))
	for i, v := range victims {
		tasks[i] = v.Task
	}
	node.RemoveTasks(tasks...)
}

// preempted is what the placements of one plan have stopped so far.
type preempted struct {
	tasks, gangs map[uint64]bool
	// remaining is how many tasks the plan has yet to place.
	remaining uint64
}

// preemption is a way to make room for one task on one node.
type preemption struct {
	node fit.ProjectedNode
	// ending tasks stop in any case, and cost nothing.
	ending []victim
	// eligible holds the tasks that could be victims, cheapest first, until they have been searched.
	eligible, victims []victim
}

// victimCost is the cost of a set of victims. Its parts are in the order in which they decide.
type victimCost struct{ highestPriority, weight, priorities uint64 }

func costOf(victims []victim) (cost victimCost) {
	for _, v := range victims {
		cost.highestPriority = max(cost.highestPriority, uint64(v.priority))
		cost.weight += v.weight
		cost.priorities += uint64(v.priority)
	}
	return cost
}

func (c victimCost) compare(o victimCost) int {
	return cmp.Or(cmp.Compare(c.highestPriority, o.highestPriority), cmp.Compare(c.weight, o.weight),
		cmp.Compare(c.priorities, o.priorities))
}

// preempt places each candidate where its victims cost least.
func (d *Draft) preempt(candidates []*plumbing.Candidate) {
	stopped := preempted{tasks: make(map[uint64]bool), gangs: make(map[uint64]bool)}
	var options []*preemption
	consider := func(info fit.NodeResources) {
		if option := d.preemptionOn(d.Node(info), stopped); option != nil {
			options = append(options, option)
		}
	}
	failures := d.hints.GetStartFailures()
	byCost := func(a, b *preemption) int {
		byFailures := cmp.Compare(failures[a.node.ID], failures[b.node.ID])
		return cmp.Or(byFailures, costOf(a.victims).compare(costOf(b.victims)))
	}

	// A placement changes only its own node's option, unless it stops a gang, whose members are on other nodes too.
	outdated := true
	for i, candidate := range candidates {
		stopped.remaining = uint64(len(candidates) - i)
		if outdated || d.MayBePinned() {
			outdated = false
			options = options[:0]
			for info := range d.nodesFor(candidate) {
				consider(info)
			}
		}
		if len(options) == 0 {
			continue
		}
		slices.SortStableFunc(options, byCost)
		for _, option := range options[:min(len(options), searchedNodes)] {
			option.search(d.ServiceRules)
		}
		best := slices.MinFunc(options, byCost)
		victims, devices := best.result(d.ServiceRules)
		for _, task := range victims {
			stopped.tasks[task.Id] = true
			if !stopped.gangs[task.Service] && d.snapshot.SpecOf(task.Service).Gang {
				stopped.gangs[task.Service] = true
				outdated = true
			}
		}
		d.put(candidate, &best.node, devices, victims)
		if len(d.plan.Placements) >= preemptLimit && !d.Spec.Gang {
			return
		}
		options = slices.DeleteFunc(options, func(option *preemption) bool { return option == best })
		consider(best.node.NodeResources)
	}
}

// preemptible returns the tasks of a node that end in any case, and those that the service may preempt.
func (d *Draft) preemptible(node *fit.ProjectedNode, stopped preempted) (ending, victims []victim) {
	if !d.Spec.Preempt || !node.Schedulable || !plumbing.MeetsPlacement(d.Spec.Placement, node.Provider) {
		return nil, nil
	}
	var dependents []*messages.ServiceSpec
	for task := range d.snapshot.TasksOn(node.ID) {
		if !task.Live() || task.Queued {
			continue
		}
		if !task.LiveAndWanted() || stopped.tasks[task.Id] || stopped.gangs[task.Service] || d.inFlight.preempts(task) {
			ending = append(ending, victim{Task: task})
			continue
		}
		service := d.snapshot.Service(task.Service)
		spec := d.snapshot.Spec(service)
		if len(spec.Placement.With) > 0 {
			dependents = append(dependents, spec)
		}
		if !d.MayPreempt(task) || slices.Contains(d.Partners, task.Service) {
			continue
		}
		v := victim{task, spec.Priority, oneTask}
		if shared := min(service.Slots, stopped.remaining); spec.Gang && shared > 1 {
			// The gang's other members make room for the next placements, which single tasks would not.
			v.weight = oneTask*service.Slots/shared - 1
		} else if spec.Gang {
			v.weight *= service.Slots
		}
		victims = append(victims, v)
	}
	if len(dependents) == 0 {
		return ending, victims
	}
	for i := range victims {
		victims[i].addDependents(d.snapshot.SpecOf(victims[i].Service), slices.Clone(dependents))
	}
	tooHigh := func(v victim) bool { return v.priority+fit.PreemptionGap > d.Spec.Priority }
	return ending, slices.DeleteFunc(victims, tooHigh)
}

// addDependents counts the tasks that would be evicted for want of a partner. It sets those to nil in the list.
func (v *victim) addDependents(partner *messages.ServiceSpec, dependents []*messages.ServiceSpec) {
	for i, spec := range dependents {
		if spec != nil && spec.Namespace == partner.Namespace && slices.Contains(spec.Placement.With, partner.Name) {
			v.priority = max(v.priority, spec.Priority)
			v.weight += oneTask
			dependents[i] = nil
			v.addDependents(spec, dependents)
		}
	}
}

// preemptionOn chooses victims of the lowest priorities that will do, none of which could be spared.
// It returns nil if no victims would make enough room.
func (d *Draft) preemptionOn(node fit.ProjectedNode, stopped preempted) *preemption {
	ending, eligible := d.preemptible(&node, stopped)
	if len(ending)+len(eligible) == 0 {
		return nil
	}
	p := &preemption{node: node, ending: ending}
	slices.SortFunc(eligible, func(a, b victim) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.weight, b.weight), cmp.Compare(b.Id, a.Id))
	})
	removeVictims(&node, ending)
	n := 0
	for !d.Fits(&node) {
		if n == len(eligible) {
			return nil
		}
		for level := eligible[n].priority; n < len(eligible) && eligible[n].priority == level; n++ {
			node.RemoveTasks(eligible[n].Task)
		}
	}
	p.eligible = eligible[:n]

	// Sparing the smallest tasks first leaves few victims.
	size := func(v victim) float64 {
		return shareOf(v.CpuMillis, d.Need.CPU) + shareOf(v.MemoryBytes, d.Need.Memory) + float64(len(v.Devices))
	}
	order := slices.Clone(p.eligible)
	slices.Reverse(order)
	slices.SortStableFunc(order, func(a, b victim) int {
		return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(size(a), size(b)))
	})
	p.victims = spare(d.ServiceRules, &node, order)
	return p
}

func shareOf(held, needed int64) float64 {
	if needed == 0 {
		return 0
	}
	return float64(held) / float64(needed)
}

// spare puts tasks that were taken off a node back, in order, if the service still fits. It returns the others.
func spare(service *registry.ServiceRules, node *fit.ProjectedNode, removed []victim) (needed []victim) {
	for _, v := range removed {
		with := *node
		with.RestoreTask(v.Task)
		if service.Fits(&with) {
			*node = with
		} else {
			needed = append(needed, v)
		}
	}
	return needed
}

// search tries sets of victims, smallest first, for one that costs less. A second call does nothing.
func (p *preemption) search(service *registry.ServiceRules) {
	budget := searchLimit
	found := false
	var try func(node fit.ProjectedNode, chosen []victim, from, more int)
	try = func(node fit.ProjectedNode, chosen []victim, from, more int) {
		if more == 0 {
			// At equal cost the first set wins, which has the youngest tasks.
			order := costOf(chosen).compare(costOf(p.victims))
			if (order < 0 || order == 0 && !found) && service.Fits(&node) {
				p.victims = slices.Clone(chosen)
				found = true
			}
			return
		}
		for i := from; i+more <= len(p.eligible) && budget > 0; i++ {
			budget--
			next := node
			next.RemoveTasks(p.eligible[i].Task)
			try(next, append(chosen, p.eligible[i]), i+1, more-1)
		}
	}
	node := p.node
	removeVictims(&node, p.ending)
	for size := 1; size <= len(p.eligible) && uint64(size-1)*oneTask < costOf(p.victims).weight; size++ {
		try(node, nil, 0, size)
	}
	p.eligible = nil
}

// result returns every task to wait for, and the devices that are free once those have ended.
func (p *preemption) result(service *registry.ServiceRules) (awaited []*messages.Task, _ []*messages.DeviceGrant) {
	node := p.node
	removeVictims(&node, slices.Concat(p.victims, p.ending))
	for _, v := range slices.Concat(p.victims, spare(service, &node, p.ending)) {
		awaited = append(awaited, v.Task)
	}
	return awaited, node.ChooseDevices(service.Need)
}
