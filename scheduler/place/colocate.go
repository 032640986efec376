package place

import (
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// A service that names another under `with` is that one's dependent, and the one that it names is its partner.

// maxDependentTasks bounds the tasks of one dependent that room is sought for on one node.
const maxDependentTasks = 64

// colocation is the services that are to share a node with one that is being placed: its dependents, theirs,
// and the other partners of all those.
type colocation struct {
	snapshot *registry.Snapshot
	service  *registry.ServiceRules
	// members has every partner before its dependents.
	members []colocated
}

type colocated struct {
	*registry.ServiceRules
	isDependent bool
	// tasks is how many of its tasks should have room beside each task of the service.
	tasks int
}

// newColocation returns nil for a service without dependents. If fromNode is not zero, the task to be placed
// moves from that node, and only the dependents that it would leave behind count.
func newColocation(service *registry.ServiceRules, fromNode uint64) *colocation {
	if len(service.Dependents) == 0 {
		return nil
	}
	c := &colocation{snapshot: service.Snapshot(), service: service}
	dependents := slices.Clone(service.Dependents)
	for i := 0; i < len(dependents); i++ {
		for _, indirect := range c.snapshot.PlacementRules(dependents[i]).Dependents {
			if !slices.Contains(dependents, indirect) {
				dependents = append(dependents, indirect)
			}
		}
	}

	seen := map[uint64]bool{0: true, service.Id: true}
	var add func(ids []uint64)
	add = func(ids []uint64) {
		for _, id := range ids {
			if seen[id] {
				continue
			}
			seen[id] = true
			member := colocated{
				ServiceRules: c.snapshot.PlacementRules(id), isDependent: slices.Contains(dependents, id),
			}
			member.tasks = int(min(member.TasksToPlace(), 1))
			if member.isDependent {
				member.tasks = c.dependentTasks(member.ServiceRules, fromNode)
			}
			add(member.Partners)
			c.members = append(c.members, member)
		}
	}
	add(dependents)
	return c
}

// dependentTasks shares out, over the service's tasks that are still to be placed, those of a dependent that
// have no node or are about to lose it.
func (c *colocation) dependentTasks(dependent *registry.ServiceRules, fromNode uint64) int {
	tasks := dependent.TasksToPlace()
	partners := max(c.service.TasksToPlace(), 1)
	switch {
	case fromNode != 0 && c.snapshot.CountsOn(c.service.Id, fromNode).Staying > 1:
		return 0
	case fromNode != 0:
		tasks = c.snapshot.CountsOn(dependent.Id, fromNode).Staying
		partners = 1
	default:
		for node, counts := range c.snapshot.CountsByNode(dependent.Id) {
			if c.snapshot.CountsOn(c.service.Id, node).Staying == 0 {
				tasks += counts.Staying
			}
		}
	}
	if dependent.Spec.IsGlobal() {
		return int(min(tasks, 1))
	}
	return tasksPerPartner(tasks, partners)
}

func tasksPerPartner(tasks, partners int64) int {
	return int(min((tasks+partners-1)/partners, maxDependentTasks))
}

// score rates a node for the service's first task there: by the dependents' tasks that it would have beside it,
// and then by those that are there already and so need not be stopped.
func (c *colocation) score(node *fit.ProjectedNode) int {
	const firstWeight = 1 << 20
	if c == nil || fit.HasTaskOn(c.snapshot, node, c.service.Id) {
		return 0
	}
	present, added := c.fill(*node, true)
	return firstWeight*(present+added) + present
}

// fill adds a task of the service to a node and then the members, and counts the dependents' tasks that fit.
// With countPresent, those that are there already are counted too, and need no more room.
func (c *colocation) fill(node fit.ProjectedNode, countPresent bool) (present, added int) {
	Fill(c.service, &node, 1)
	for _, member := range c.members {
		switch {
		case member.isDependent && countPresent:
			staying := int(c.snapshot.CountsOn(member.Id, node.ID).Staying)
			present += staying
			added += Fill(member.ServiceRules, &node, member.tasks-staying)
		case member.isDependent:
			added += Fill(member.ServiceRules, &node, member.tasks)
		case !fit.HasTaskOn(c.snapshot, &node, member.Id):
			Fill(member.ServiceRules, &node, member.tasks)
		}
	}
	return present, added
}

// fits reports whether all the dependents' tasks would fit a node after a task of the service.
func (c *colocation) fits(node *fit.ProjectedNode) bool {
	if c == nil {
		return true
	}
	wanted := 0
	for _, member := range c.members {
		if member.isDependent {
			wanted += member.tasks
		}
	}
	_, added := c.fill(*node, false)
	return added == wanted
}

// nodesWithDependents returns the nodes on which other services' waiting dependents could join their partners,
// as they would be afterwards.
func (d *Draft) nodesWithDependents() map[uint64]*fit.ProjectedNode {
	nodes := make(map[uint64]*fit.ProjectedNode)
	for id, spec := range d.snapshot.ServicesUsingWithOrReplaces() {
		if len(spec.Placement.With) == 0 || id == d.Id || d.snapshot.ServiceView(id).TasksToPlace() == 0 {
			continue
		}
		partner := d.snapshot.ServiceViewNamed(spec.Namespace, spec.Placement.With[0])
		if partner == nil || partner.All.Live == 0 {
			continue
		}
		dependent := d.snapshot.PlacementRules(id)
		tasks := tasksPerPartner(dependent.TasksToPlace(), partner.All.Live)
		for node, counts := range d.snapshot.CountsByNode(partner.Id) {
			if counts.Staying == 0 {
				continue
			}
			if nodes[node] == nil {
				projected := d.Node(d.snapshot.NodeResources(node))
				nodes[node] = &projected
			}
			Fill(dependent, nodes[node], tasks)
		}
	}
	return nodes
}

// HasWaitingDependents reports whether a service has dependents that may be waiting for it. Such a service is best
// planned while nothing else is, or another could take the room that it chose its node for.
func HasWaitingDependents(snapshot *registry.Snapshot, partner *messages.ServiceSpec) bool {
	for id, spec := range snapshot.ServicesReferringTo(partner.GetNamespace(), partner.GetName()) {
		if slices.Contains(spec.Placement.With, partner.GetName()) && snapshot.ServiceView(id).TasksToPlace() > 0 {
			return true
		}
	}
	return false
}

// PreferApart reports whether one of two services avoids or replaces the other. The arbiter does not check
// preferences, so they are best planned one after the other.
func PreferApart(a, b *messages.ServiceSpec) bool {
	names := func(rules *messages.Placement, name string) bool {
		return messages.Matches(rules.GetAvoid(), name) || slices.Contains(rules.GetReplaces(), name)
	}
	return a.GetNamespace() == b.GetNamespace() &&
		(names(a.GetPlacement(), b.GetName()) || names(b.GetPlacement(), a.GetName()))
}
