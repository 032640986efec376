package scheduler

import (
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// party is the services that are to share a node with one that is being placed: its followers, theirs,
// and the other partners of all those.
type party struct {
	snapshot *registry.Snapshot
	leader   *registry.ServiceRules
	// members has every partner before its followers.
	members []member
}

type member struct {
	*registry.ServiceRules
	follows bool
	// tasks is how many of its tasks should have room beside each of the leader's.
	tasks int
}

// maxEscort bounds the tasks of one follower that room is sought for on one node.
const maxEscort = 64

// partyOf returns nil for a service without followers. If leaving is not zero, the task to be placed
// moves from that node, and only the followers that it would leave behind count.
func partyOf(snapshot *registry.Snapshot, leader *registry.ServiceRules, leaving uint64) *party {
	if len(leader.Dependents) == 0 {
		return nil
	}
	p := &party{snapshot: snapshot, leader: leader}
	followers := slices.Clone(leader.Dependents)
	known := make(map[uint64]*registry.ServiceRules)
	for i := 0; i < len(followers); i++ {
		known[followers[i]] = snapshot.Rules(followers[i])
		for _, further := range known[followers[i]].Dependents {
			if !slices.Contains(followers, further) {
				followers = append(followers, further)
			}
		}
	}

	seen := map[uint64]bool{0: true, leader.Id: true}
	var enlist func(id uint64)
	enlist = func(id uint64) {
		if seen[id] {
			return
		}
		seen[id] = true
		m := member{ServiceRules: known[id], follows: known[id] != nil}
		if m.follows {
			m.tasks = p.escort(m.ServiceRules, leaving)
		} else {
			m.ServiceRules = snapshot.Rules(id)
			m.tasks = int(min(m.TasksToPlace(), 1))
		}
		for _, partner := range m.Partners {
			enlist(partner)
		}
		p.members = append(p.members, m)
	}
	for _, follower := range followers {
		enlist(follower)
	}
	return p
}

// escort shares out, over the leader's tasks that are still to be placed, those of a follower that
// have no node or are about to lose it.
func (p *party) escort(follower *registry.ServiceRules, leaving uint64) int {
	tasks, leaders := follower.TasksToPlace(), max(p.leader.TasksToPlace(), 1)
	switch {
	case leaving != 0 && p.snapshot.CountsOn(p.leader.Id, leaving).Staying > 1:
		return 0
	case leaving != 0:
		tasks, leaders = p.snapshot.CountsOn(follower.Id, leaving).Staying, 1
	default:
		for node, presence := range p.snapshot.CountsByNode(follower.Id) {
			if p.snapshot.CountsOn(p.leader.Id, node).Staying == 0 {
				tasks += presence.Staying
			}
		}
	}
	if follower.Spec.IsGlobal() {
		return int(min(tasks, 1))
	}
	return int(min((tasks+leaders-1)/leaders, maxEscort))
}

// company rates a site for a first task of the leader: by the followers that it would have there, and
// then by those that are there already and so need not be stopped.
func (p *party) company(site *registry.ProjectedNode) int {
	const housed = 1 << 20
	if p == nil || p.snapshot.HasTaskOn(site, p.leader.Id) {
		return 0
	}
	there, coming := p.seat(*site, true)
	return housed*(there+coming) + there
}

// seat counts the followers on a site, and those that fit it besides after a task of the leader. Those
// that are there may be among the tasks that need room.
func (p *party) seat(site registry.ProjectedNode, among bool) (there, coming int) {
	fill(p.leader, &site, 1)
	for _, m := range p.members {
		switch staying := int(p.snapshot.CountsOn(m.Id, site.ID).Staying); {
		case m.follows && among:
			there, coming = there+staying, coming+fill(m.ServiceRules, &site, m.tasks-staying)
		case m.follows:
			coming += fill(m.ServiceRules, &site, m.tasks)
		case !p.snapshot.HasTaskOn(&site, m.Id):
			fill(m.ServiceRules, &site, m.tasks)
		}
	}
	return there, coming
}

// fits reports whether every follower that counts would fit a site after a task of the leader.
func (p *party) fits(site *registry.ProjectedNode) bool {
	if p == nil {
		return true
	}
	wanted := 0
	for _, m := range p.members {
		if m.follows {
			wanted += m.tasks
		}
	}
	_, coming := p.seat(*site, false)
	return coming == wanted
}

// awaitedBy returns the nodes on which other services' followers could join their partners, as they
// would be afterwards.
func awaitedBy(d *draft) map[uint64]*registry.ProjectedNode {
	var sites map[uint64]*registry.ProjectedNode
	for id, spec := range d.snapshot.ServicesUsingWithOrReplaces() {
		if len(spec.Placement.With) == 0 || id == d.Id || d.snapshot.ServiceView(id).TasksToPlace() == 0 {
			continue
		}
		partner := d.snapshot.ServiceView(d.snapshot.ServiceNamed(spec.Namespace, spec.Placement.With[0]).GetId())
		if partner == nil || partner.All.Live == 0 {
			continue
		}
		follower := d.snapshot.Rules(id)
		each := int(min((follower.TasksToPlace()+partner.All.Live-1)/partner.All.Live, maxEscort))
		for node, presence := range d.snapshot.CountsByNode(partner.Id) {
			if presence.Staying == 0 {
				continue
			}
			if sites == nil {
				sites = make(map[uint64]*registry.ProjectedNode)
			}
			if sites[node] == nil {
				site := d.site(d.snapshot.NodeResources(node))
				sites[node] = &site
			}
			fill(follower, sites[node], each)
		}
	}
	return sites
}

// Leads reports whether a service has followers that may be waiting for it. Such a one is best planned
// while nothing else is, or another could take the room that it was placed to have for them.
func Leads(snapshot *registry.Snapshot, leader *messages.ServiceSpec) bool {
	for id, spec := range snapshot.ServicesReferringTo(leader.GetNamespace(), leader.GetName()) {
		if slices.Contains(spec.Placement.With, leader.GetName()) && snapshot.ServiceView(id).TasksToPlace() > 0 {
			return true
		}
	}
	return false
}

// Shy reports whether two services would rather be apart. The arbiter does not check preferences, so
// they are best planned one after the other.
func Shy(a, b *messages.ServiceSpec) bool {
	minds := func(a, b *messages.ServiceSpec) bool {
		return messages.Matches(a.GetPlacement().GetAvoid(), b.GetName()) || slices.Contains(a.GetPlacement().GetReplaces(), b.GetName())
	}
	return a.GetNamespace() == b.GetNamespace() && (minds(a, b) || minds(b, a))
}
