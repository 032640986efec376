package scheduler

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// finalists is how many nodes are searched for fewer victims than a first pass found, and
	// searchLimit how many sets are tried on each.
	finalists   = 8
	searchLimit = 2048
	// preemptLimit bounds the berths of one plan, unless it is a gang's.
	preemptLimit = 64
)

// prey is a task that could be stopped, and what that would cost.
type prey struct {
	*messages.Task
	// priority is the highest of the tasks that would end with it, and weight counts those in units of oneTask.
	priority uint32
	weight   uint64
}

const oneTask = 1 << 12

// hunt is what the berths of one plan have taken so far.
type hunt struct {
	// tasks and gangs are those that are stopped already.
	tasks, gangs map[uint64]bool
	// wanted is how many berths are still to be found.
	wanted uint64
}

// raid is a way to make room for one task on one node.
type raid struct {
	site registry.ProjectedNode
	// leaving tasks end in any case, and cost nothing. pool is those that could be victims, cheapest first.
	leaving       []*messages.Task
	pool, victims []prey
}

// toll is the cost of a set of victims. Its parts are in the order in which they decide.
type toll struct{ highest, tasks, priorities uint64 }

func tollOf(victims []prey) (t toll) {
	for _, victim := range victims {
		t = toll{max(t.highest, uint64(victim.priority)), t.tasks + victim.weight, t.priorities + uint64(victim.priority)}
	}
	return t
}

func (t toll) compare(o toll) int {
	return cmp.Or(cmp.Compare(t.highest, o.highest), cmp.Compare(t.tasks, o.tasks), cmp.Compare(t.priorities, o.priorities))
}

// preempt places each candidate where its victims cost least.
func (d *draft) preempt(candidates []*plumbing.Candidate) {
	doomed, rescout := hunt{tasks: make(map[uint64]bool), gangs: make(map[uint64]bool)}, true
	var raids []*raid
	scout := func(room registry.NodeResources) {
		if r := d.raid(d.site(room), doomed); r != nil {
			raids = append(raids, r)
		}
	}
	byToll := func(a, b *raid) int {
		strikes := d.guidance.GetStartFailures()
		return cmp.Or(cmp.Compare(strikes[a.site.ID], strikes[b.site.ID]), tollOf(a.victims).compare(tollOf(b.victims)))
	}

	for i, candidate := range candidates {
		doomed.wanted = uint64(len(candidates) - i)
		if rescout || d.MayBePinned() {
			raids, rescout = raids[:0], false
			for room := range d.roomsFor(candidate) {
				scout(room)
			}
		}
		if len(raids) == 0 {
			continue
		}
		slices.SortStableFunc(raids, byToll)
		for _, r := range raids[:min(len(raids), finalists)] {
			r.search(d.ServiceRules)
		}
		best := slices.MinFunc(raids, byToll)
		victims, devices := best.settle(d.ServiceRules)
		for _, victim := range victims {
			doomed.tasks[victim.Id] = true
			if !doomed.gangs[victim.Service] && d.snapshot.Spec(d.snapshot.Service(victim.Service)).Gang {
				doomed.gangs[victim.Service], rescout = true, true
			}
		}
		d.put(candidate, &best.site, devices, victims)
		if len(d.plan.Placements) >= preemptLimit && !d.Spec.Gang {
			return
		}
		raids = slices.DeleteFunc(raids, func(r *raid) bool { return r == best })
		scout(best.site.NodeResources)
	}
}

// quarry returns the tasks of a node that end in any case, and those that the service may preempt.
func (d *draft) quarry(site *registry.ProjectedNode, doomed hunt) (leaving []*messages.Task, pool []prey) {
	if !d.Spec.Preempt || !site.Schedulable || !plumbing.MeetsPlacement(d.Spec.Placement, site.Provider) {
		return nil, nil
	}
	var followers []*messages.ServiceSpec
	for task := range d.snapshot.TasksOn(site.ID) {
		if !task.Live() {
			continue
		}
		if !task.Staying() || doomed.tasks[task.Id] || doomed.gangs[task.Service] || d.promises.dooms(task) {
			leaving = append(leaving, task)
			continue
		}
		service := d.snapshot.Service(task.Service)
		spec := d.snapshot.Spec(service)
		if len(spec.Placement.With) > 0 {
			followers = append(followers, spec)
		}
		if !d.MayPreempt(task) || slices.Contains(d.Partners, task.Service) {
			continue
		}
		p := prey{task, spec.Priority, oneTask}
		if shared := min(service.Slots, doomed.wanted); spec.Gang && shared > 1 {
			// Its other members make room for the next berths, which single tasks would not.
			p.weight = oneTask*service.Slots/shared - 1
		} else if spec.Gang {
			p.weight *= service.Slots
		}
		pool = append(pool, p)
	}
	if len(followers) == 0 {
		return leaving, pool
	}
	for i := range pool {
		pool[i].addFollowers(d.snapshot.Spec(d.snapshot.Service(pool[i].Service)), slices.Clone(followers))
	}
	return leaving, slices.DeleteFunc(pool, func(p prey) bool { return p.priority+registry.PreemptionGap > d.Spec.Priority })
}

// addFollowers counts the tasks that would be evicted for want of a partner. It uses the list up.
func (p *prey) addFollowers(partner *messages.ServiceSpec, followers []*messages.ServiceSpec) {
	for i, follower := range followers {
		if follower != nil && follower.Namespace == partner.Namespace && slices.Contains(follower.Placement.With, partner.Name) {
			p.priority, p.weight, followers[i] = max(p.priority, follower.Priority), p.weight+oneTask, nil
			p.addFollowers(follower, followers)
		}
	}
}

// raid returns victims of the lowest priorities that will do, none of which could be spared, or nil.
func (d *draft) raid(site registry.ProjectedNode, doomed hunt) *raid {
	r := &raid{site: site}
	r.leaving, r.pool = d.quarry(&site, doomed)
	if len(r.leaving)+len(r.pool) == 0 {
		return nil
	}
	slices.SortFunc(r.pool, func(a, b prey) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.weight, b.weight), cmp.Compare(b.Id, a.Id))
	})
	site.RemoveTasks(r.leaving...)
	n := 0
	for !d.Fits(&site) {
		if n == len(r.pool) {
			return nil
		}
		for level := r.pool[n].priority; n < len(r.pool) && r.pool[n].priority == level; n++ {
			site.RemoveTasks(r.pool[n].Task)
		}
	}
	r.pool = r.pool[:n]

	// Sparing the smallest first leaves few.
	size := func(p prey) float64 {
		return shareOf(p.CpuMillis, d.Need.CPU) + shareOf(p.MemoryBytes, d.Need.Memory) + float64(len(p.Devices))
	}
	order := slices.Clone(r.pool)
	slices.Reverse(order)
	slices.SortStableFunc(order, func(a, b prey) int { return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(size(a), size(b))) })
	for _, p := range order {
		if !spare(d.ServiceRules, &site, p.Task) {
			r.victims = append(r.victims, p)
		}
	}
	return r
}

func shareOf(held, needed int64) float64 {
	if needed == 0 {
		return 0
	}
	return float64(held) / float64(needed)
}

// spare lets a task that has been taken off a site stay, if the service still fits then.
func spare(service *registry.ServiceRules, site *registry.ProjectedNode, task *messages.Task) bool {
	trial := *site
	trial.RestoreTask(task)
	if !service.Fits(&trial) {
		return false
	}
	*site = trial
	return true
}

// search tries sets of victims, smallest first, for one that costs less. It does so once.
func (r *raid) search(service *registry.ServiceRules) {
	site, budget, pool, found := r.site, searchLimit, r.pool, false
	r.pool = nil
	site.RemoveTasks(r.leaving...)
	var try func(site registry.ProjectedNode, chosen []prey, from, more int)
	try = func(site registry.ProjectedNode, chosen []prey, from, more int) {
		if more == 0 {
			// At equal cost the first set wins, which has the youngest.
			if order := tollOf(chosen).compare(tollOf(r.victims)); (order < 0 || order == 0 && !found) && service.Fits(&site) {
				r.victims, found = slices.Clone(chosen), true
			}
			return
		}
		for i := from; i+more <= len(pool) && budget > 0; i++ {
			budget--
			next := site
			next.RemoveTasks(pool[i].Task)
			try(next, append(chosen, pool[i]), i+1, more-1)
		}
	}
	for size := 1; size <= len(pool) && uint64(size-1)*oneTask < tollOf(r.victims).tasks; size++ {
		try(site, nil, 0, size)
	}
}

// settle returns every task to wait for, and the devices that are free once they have ended.
func (r *raid) settle(service *registry.ServiceRules) (victims []*messages.Task, devices []*messages.DeviceGrant) {
	for _, victim := range r.victims {
		victims = append(victims, victim.Task)
	}
	site := r.site
	site.RemoveTasks(slices.Concat(victims, r.leaving)...)
	for _, task := range r.leaving {
		if !spare(service, &site, task) {
			victims = append(victims, task)
		}
	}
	return victims, site.ChooseDevices(service.Need)
}
