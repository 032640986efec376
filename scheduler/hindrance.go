package scheduler

import (
	"fmt"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// hindrance is one thing that keeps a task off some nodes.
type hindrance struct {
	// verbs is for one node and for several, and what follows. Nodes with the same what are counted together.
	verbs [2]string
	what  string
	// order breaks ties between hindrances of as many nodes.
	order int
	nodes int
	// where is the node that has the most of what is short, or else the first by name.
	where string
	// advice is the remedy for anything but a shortage.
	advice string
	// missing is set for a gang of which some would fit: how many would not.
	missing int

	// A shortage has a way to write its amounts.
	format     func(int64) string
	need, free int64
	// size is what that node has in all, and largest the most that any of them has.
	size, largest int64
}

func (h *hindrance) merge(other *hindrance) {
	h.nodes, h.largest = h.nodes+1, max(h.largest, other.largest)
	if other.free > h.free || other.free == h.free && other.where < h.where {
		h.free, h.size, h.where = other.free, other.size, other.where
	}
}

func (h *hindrance) String() string {
	text := fmt.Sprintf("%d %s %s", h.nodes, agree(h.nodes, h.verbs[0], h.verbs[1]), h.what)
	if h.format != nil {
		text += fmt.Sprintf(" (needs %s, the most free is %s on %s)", h.format(h.need), h.format(h.free), h.where)
	}
	return text
}

func (h *hindrance) remedy() string {
	if h.missing > 0 && h.format != nil {
		return fmt.Sprintf("add or free room for %s, or make the gang or its tasks smaller", units.Count(h.missing, "more task"))
	}
	if h.format == nil {
		return h.advice
	}
	remedy := fmt.Sprintf("add a node with %s of %s free", h.format(h.need), h.what)
	if h.size >= h.need {
		remedy += fmt.Sprintf(", or free %s more on %s", h.format(h.need-h.free), h.where)
	}
	if h.free > 0 {
		remedy += ", or ask for at most " + h.format(h.free)
	}
	return remedy
}

func agree(n int, one, many string) string {
	if n == 1 {
		return one
	}
	return many
}

// hindranceOn returns the first thing that keeps the service's next task off a node, which is the site.
func (d *draft) hindranceOn(room registry.NodeResources, site *registry.ProjectedNode) *hindrance {
	node, placement := room.Provider.Name, d.Spec.Placement
	is, lacks := [2]string{"is", "are"}, [2]string{"lacks", "lack"}
	rule := func(order int, verbs [2]string, what, advice string, args ...any) *hindrance {
		return &hindrance{verbs: verbs, what: what, order: order, nodes: 1, where: node, advice: fmt.Sprintf(advice, args...)}
	}
	shortage := func(order int, what string, format func(int64) string, need, free, size int64) *hindrance {
		return &hindrance{verbs: lacks, what: what, order: order, nodes: 1, where: node, format: format, need: need, free: max(free, 0), size: size, largest: size}
	}

	if plain := (registry.ProjectedNode{NodeResources: room}); d.Fits(&plain) && d.barred(room.ID) {
		return rule(4, [2]string{"has", "have"}, "just failed every start", "see why its tasks fail on %s, which is tried again within minutes", node)
	} else if d.Fits(&plain) && d.reserved(room.ID) > 0 {
		return rule(4, is, "kept for "+d.holder.Name+", which has waited longer", "wait until %s is placed, or raise the priority above its %d", d.holder.Name, d.holder.Spec.Priority)
	}
	site.Schedulable = room.Schedulable
	if old, vacated := d.withoutReplaced(*site); len(old) > 0 && d.Fits(&vacated) && !d.Spec.Gang {
		name := d.snapshot.Service(old[0].Service).Name
		return rule(3, [2]string{"runs", "run"}, name+", which cannot move (replaces)", "give %s another node to go to, or stop it: a job, a gang or a global service never moves", name)
	}
	switch d.FitFailure(site).First() {
	case registry.Unreachable:
		return rule(5, is, "unreachable", "bring %s back", node)
	case registry.Draining:
		return rule(6, is, "draining", "resume %s", node)
	case registry.FailsConstraint:
		if constraint := registry.FailedConstraint(placement, room.Provider); constraint != nil {
			return rule(3, [2]string{"fails", "fail"}, constraint.Text(), "provide a node with %s, or drop that constraint", constraint.Text())
		}
		return rule(3, is, "not "+placement.Node+" (node)", "%s", d.pinAdvice())
	case registry.LacksActorKind:
		wanted := d.Spec.Template.Actor
		return rule(3, [2]string{"lacks", "lack"}, room.Provider.GetNode().ActorHost().Lack(wanted), "start a host that registers the actor kind %s", wanted.Text())
	case registry.LacksDriver:
		driver := d.Spec.Template.Driver()
		problem := room.Provider.GetNode().DriverProblem(driver)
		return rule(3, [2]string{"has", "have"}, "no "+driver+" driver ("+problem+")", "get the %s driver working on %s, or add a node that has it", driver, node)
	case registry.LacksVolume:
		missing := d.MissingVolume(site)
		return rule(3, [2]string{"has", "have"}, missing, "see to %s, which has %s", node, missing)
	case registry.LacksPartner:
		partner := d.MissingPartner(site)
		return rule(3, [2]string{"has", "have"}, "no task of "+partner+" (with)", "%s", d.partnerAdvice(partner))
	case registry.HasConflict:
		rivals := d.ConflictingOn(site)
		return rule(3, [2]string{"runs", "run"}, units.List(rivals)+" (conflicts)", "add a node, or free %s of %s", node, units.List(rivals))
	case registry.LacksDevices:
		want := d.MissingDevices(site)
		return shortage(0, want.Kind, units.CPU, want.Millis, site.UsableMillis(want), int64(site.DeviceCount(want.Kind))*messages.WholeDevice)
	case registry.LacksCPU:
		return shortage(1, "CPU", units.CPU, d.Need.CPU, site.Free().CPU, site.Total.CPU)
	case registry.LacksMemory:
		return shortage(2, "memory", units.Bytes, d.Need.Memory, site.Free().Memory, site.Total.Memory)
	}
	if port := d.TakenPort(site); port != 0 {
		return rule(3, [2]string{"has", "have"}, fmt.Sprintf("port %d in use", port), "add a node, or leave out static to take any free port in place of %d", port)
	}
	return rule(3, [2]string{"has", "have"}, "no free ports left", "add a node")
}

func (d *draft) pinAdvice() string {
	name := d.Spec.Placement.Node
	if d.snapshot.NodeNamed(name) == nil {
		return "there is no node " + name + ": start an agent of that name, or correct placement.node"
	}
	return "leave out placement.node, to let it use other nodes than " + name
}

func (d *draft) partnerAdvice(name string) string {
	switch partner := d.snapshot.ServiceView(d.snapshot.ServiceNamed(d.Namespace, name).GetId()); {
	case partner == nil:
		return "there is no service " + name + ": apply it, or correct placement.with"
	case partner.All.Live == 0:
		return name + " has no task on any node: see why " + name
	}
	both := d.Need.Plus(registry.AmountOf(d.snapshot.Spec(d.snapshot.ServiceNamed(d.Namespace, name)).Template.Resources))
	for room := range d.snapshot.AllNodeResources() {
		if room.Total.Covers(both) {
			return "scale " + name + " up, or restart it, which places it where both fit if a node has that much free"
		}
	}
	return "add a node that is large enough for it and " + name + " together"
}
