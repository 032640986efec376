package fit

import (
	"iter"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Cluster is what the rules read of a registry's snapshot, where the methods are described.
type Cluster interface {
	// Version is zero for a cluster that may change from one call to the next.
	Version() uint64
	Service(id uint64) *plumbing.Service
	ServiceID(namespace, name string) uint64
	SpecOf(service uint64) *messages.ServiceSpec
	ServicesMatching(namespace string, patterns []string) []uint64
	ServicesReferringTo(namespace, name string) iter.Seq2[uint64, *messages.ServiceSpec]
	NodeResources(node uint64) NodeResources
	TasksOn(node uint64) iter.Seq[*messages.Task]
	CountsOn(service, node uint64) NodeCounts
	CountsByNode(service uint64) iter.Seq2[uint64, NodeCounts]
}

// Rules decides where a service's tasks may go. It is not safe for concurrent use.
type Rules struct {
	Need Need
	// Partners has the ID of each service under `with`, or zero for one that does not exist. Dependents
	// are the services that name this one there, and Replaced those that it names under `replaces`.
	Partners, Dependents, Replaced []uint64
	// `conflicts` and `avoid` bind both ways, so Conflicting and Avoided include the services whose own rules name
	// this one. Replacers are the services that name it under `replaces`.
	Conflicting, Avoided, Replacers ServiceGroup

	cluster Cluster
	spec    *messages.ServiceSpec
	// externalVolumes names those that a node must have.
	externalVolumes []string
	needsFiles      bool
}

// NewRules returns the rules of the service that has this spec.
func NewRules(cluster Cluster, spec *messages.ServiceSpec) Rules {
	r := Rules{cluster: cluster}
	r.SetSpec(spec)
	for _, partner := range spec.Placement.With {
		r.Partners = append(r.Partners, cluster.ServiceID(spec.Namespace, partner))
	}
	for _, replaced := range spec.Placement.Replaces {
		if other := cluster.ServiceID(spec.Namespace, replaced); other != 0 {
			r.Replaced = append(r.Replaced, other)
		}
	}

	var replacers, dependents []uint64
	conflicting := cluster.ServicesMatching(spec.Namespace, spec.Placement.Conflicts)
	avoided := cluster.ServicesMatching(spec.Namespace, spec.Placement.Avoid)
	for other, theirs := range cluster.ServicesReferringTo(spec.Namespace, spec.Name) {
		conflicting = appendIf(conflicting, other, messages.Matches(theirs.Placement.Conflicts, spec.Name))
		avoided = appendIf(avoided, other, messages.Matches(theirs.Placement.Avoid, spec.Name))
		replacers = appendIf(replacers, other, slices.Contains(theirs.Placement.Replaces, spec.Name))
		dependents = appendIf(dependents, other, slices.Contains(theirs.Placement.With, spec.Name))
	}
	r.Conflicting = ServiceGroup{cluster: cluster, members: sortedSet(conflicting)}
	r.Avoided = ServiceGroup{cluster: cluster, members: sortedSet(avoided)}
	r.Replacers = ServiceGroup{cluster: cluster, members: sortedSet(replacers)}
	r.Dependents = sortedSet(dependents)
	return r
}

func appendIf(ids []uint64, id uint64, wanted bool) []uint64 {
	if wanted {
		return append(ids, id)
	}
	return ids
}

func sortedSet(ids []uint64) []uint64 {
	slices.Sort(ids)
	return slices.Compact(ids)
}

// SetSpec makes these the rules for a spec that has the same placement, but may have another template.
func (r *Rules) SetSpec(spec *messages.ServiceSpec) {
	r.spec = spec
	r.Need = NeedOf(spec.Template)
	r.needsFiles = spec.Template.HasFiles()
	r.externalVolumes = nil
	for _, mount := range spec.Template.Mounts() {
		if mount.External {
			r.externalVolumes = append(r.externalVolumes, mount.GetVolume())
		}
	}
}

// DependsOnOthers reports whether the rules of other services, or their tasks, can keep this one off a node.
func (r *Rules) DependsOnOthers() bool {
	return len(r.Conflicting.members)+len(r.Partners)+len(r.spec.Placement.Replaces) > 0
}

// PreemptionGap is how much lower the priority of a victim must be.
const PreemptionGap = 10

// MayPreempt reports whether the service may stop a task to take its room.
func (r *Rules) MayPreempt(task *messages.Task) bool {
	return r.spec.Preempt && r.cluster.SpecOf(task.Service).GetPriority()+PreemptionGap <= r.spec.Priority
}

// ServiceGroup is the services whose tasks a rule is about.
type ServiceGroup struct {
	cluster Cluster
	// members is in order.
	members []uint64
	// liveByNode counts their tasks. It is made after a few lookups, when it pays for itself.
	liveByNode map[uint64]int64
	lookups    int
}

func (g *ServiceGroup) has(service uint64) bool {
	_, found := slices.BinarySearch(g.members, service)
	return found
}

// TasksOn counts the group's tasks on a node, those that are stopping included. All the tasks that were added
// for one service count as one.
func (g *ServiceGroup) TasksOn(node *ProjectedNode) int64 {
	if len(g.members) == 0 {
		return 0
	}
	tasks := g.liveOn(node.ID)
	for _, task := range node.removed {
		if g.has(task.Service) {
			tasks--
		}
	}
	for _, added := range [][]uint64{node.added.few[:], node.added.more} {
		for _, service := range added {
			if g.has(service) {
				tasks++
			}
		}
	}
	return tasks
}

func (g *ServiceGroup) liveOn(node uint64) (tasks int64) {
	const lookupsBeforeCaching = 8
	g.lookups++
	if g.lookups == lookupsBeforeCaching && g.cluster.Version() != 0 {
		g.liveByNode = make(map[uint64]int64)
		for _, service := range g.members {
			for id, counts := range g.cluster.CountsByNode(service) {
				g.liveByNode[id] += counts.Live
			}
		}
	}
	if g.liveByNode != nil {
		return g.liveByNode[node]
	}
	for _, service := range g.members {
		tasks += g.cluster.CountsOn(service, node).Live
	}
	return tasks
}

// NamesOn returns the names of the group's services that have tasks on a node.
func (g *ServiceGroup) NamesOn(node *ProjectedNode) (names []string) {
	for _, service := range g.members {
		if g.cluster.CountsOn(service, node.ID).Live > 0 || node.added.has(service) {
			names = append(names, g.cluster.Service(service).GetName())
		}
	}
	return names
}
