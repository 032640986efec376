package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// The order of obstacles that are in the way on as many nodes.
const (
	orderDevices = iota
	orderCPU
	orderMemory
	orderRule
	orderTemporary
	orderUnreachable
	orderDraining
)

// obstacle is one thing that keeps a task off some nodes.
type obstacle struct {
	// verb and object follow the name of a node. Nodes with the same object are counted together.
	verb, object string
	// detail takes their place in the verdict on one node, if there is more to say of that one.
	detail       string
	order, nodes int
	// node is the one that has the most free of what is short, or else the first by name.
	node string
	// advice is the remedy, unless the obstacle is a shortage or a missing partner.
	advice, partner string

	// format writes the amounts of a shortage.
	format func(int64) string
	// total is what that node has in all, and largest the most that any of the nodes has.
	need, free, total, largest int64
}

func newObstacle(order int, verb, object, advice string) *obstacle {
	return &obstacle{verb: verb, object: object, order: order, nodes: 1, advice: advice}
}

func newShortage(order int, resource string, format func(int64) string, need, free, total int64) *obstacle {
	return &obstacle{
		verb: "lacks", object: resource, order: order, nodes: 1,
		format: format, need: need, free: max(free, 0), total: total, largest: total,
	}
}

// onOneNode returns words that follow the name of the node.
func (o *obstacle) onOneNode() string {
	if o.format != nil {
		return fmt.Sprintf("lacks %s (needs %s, has %s free)", o.object, o.format(o.need), o.format(o.free))
	}
	return cmp.Or(o.detail, o.verb+" "+o.object)
}

// addObstacle counts the obstacle of one node.
func addObstacle(obstacles []*obstacle, next *obstacle) []*obstacle {
	at := slices.IndexFunc(obstacles, func(o *obstacle) bool { return o.object == next.object })
	if at < 0 {
		return append(obstacles, next)
	}
	o := obstacles[at]
	o.nodes++
	o.largest = max(o.largest, next.largest)
	if next.free > o.free || next.free == o.free && next.node < o.node {
		o.node, o.free, o.total = next.node, next.free, next.total
	}
	return obstacles
}

var pluralVerbs = map[string]string{"is": "are", "has": "have", "lacks": "lack", "fails": "fail", "runs": "run"}

func listObstacles(obstacles []*obstacle) string {
	var parts []string
	others := 0
	for i, o := range obstacles {
		if i >= maxObstacles {
			others += o.nodes
			continue
		}
		verb := o.verb
		if o.nodes > 1 {
			verb = pluralVerbs[verb]
		}
		part := fmt.Sprintf("%d %s %s", o.nodes, verb, o.object)
		if o.format != nil {
			part += fmt.Sprintf(" (needs %s, the most free is %s on %s)", o.format(o.need), o.format(o.free), o.node)
		}
		parts = append(parts, part)
	}
	if others > 0 {
		parts = append(parts, fmt.Sprintf("%d for other reasons", others))
	}
	return strings.Join(parts, ", ")
}

func keptFor(holder *registry.ServiceRules) string {
	return "kept for " + holder.Name + ", which has waited longer"
}

// firstObstacleOn returns the first thing that keeps the service's next task off a node. Info is the node as it is
// stored, and node is as the planner would find it.
func (r *report) firstObstacleOn(info fit.NodeResources, node fit.ProjectedNode) (o *obstacle) {
	// An exclusion makes the node look as if it were draining.
	node.Schedulable = info.Schedulable
	fitsAsStored := r.Fits(&fit.ProjectedNode{NodeResources: info})
	withoutReplaced, replaced := r.WithoutReplaced(node)
	switch holder := r.ReservedFor(info.ID); {
	case fitsAsStored && r.Excludes(info.ID):
		o = newObstacle(orderTemporary, "has", "just failed every start",
			"see why its tasks fail on "+info.Provider.Name+", which is tried again within minutes")
	case fitsAsStored && holder != nil:
		const advice = "wait until %s is placed, or raise the priority above its %d"
		o = newObstacle(orderTemporary, "is", keptFor(holder), fmt.Sprintf(advice, holder.Name, holder.Spec.Priority))
	case len(replaced) > 0 && r.Fits(&withoutReplaced) && !r.Spec.Gang:
		name := r.snapshot.Service(replaced[0].Service).Name
		o = newObstacle(orderRule, "runs", name+", which cannot move (replaces)",
			"give "+name+" another node to go to, or stop it: a job, a gang or a global service never moves")
	default:
		o = r.describe(&node, r.FitFailure(&node).First())
	}
	o.node = info.Provider.Name
	return o
}

// allObstaclesOn lists every hard rule that a node fails, in words that follow its name.
func (r *report) allObstaclesOn(info fit.NodeResources) (details []string) {
	node := &fit.ProjectedNode{NodeResources: info}
	for failures := r.FitFailure(node); failures != 0; failures &^= failures.First() {
		details = append(details, r.describe(node, failures.First()).onOneNode())
	}
	return details
}

// describe puts one hard rule that a node fails into words.
func (r *report) describe(node *fit.ProjectedNode, failure fit.Failure) *obstacle {
	name := node.Provider.Name
	state := node.Provider.GetNode()
	template := r.Spec.Template
	switch failure {
	case fit.Unreachable:
		o := newObstacle(orderUnreachable, "is", "unreachable", "bring "+name+" back")
		if state.GetState() == messages.NodeState_NODE_STATE_JOINING {
			o.detail = "has yet to connect"
		}
		return o
	case fit.Silent:
		o := newObstacle(orderUnreachable, "is", "silent", "bring "+name+" back")
		o.detail = "has missed its heartbeats or lost its actors link, and takes no shards until it answers"
		return o
	case fit.Draining:
		return newObstacle(orderDraining, "is", "draining", "resume "+name)
	case fit.FailsConstraint:
		o := r.describeConstraint(node.Provider)
		o.detail = fit.DescribeUnmet(r.Spec.Placement, node.Provider)
		return o
	case fit.LacksActorKind:
		remedy := "start a host that registers the actor kind " + template.Actor.Text()
		if template.Actor.OnDemand {
			remedy += " with troupe.Kinds"
		}
		return newObstacle(orderRule, "lacks", state.ActorHost().DescribeMissing(template.Actor), remedy)
	case fit.LacksDriver:
		driver := template.Driver()
		return newObstacle(orderRule, "has", "no "+driver+" driver ("+state.DriverProblem(driver)+")",
			"get the "+driver+" driver working on "+name+", or add a node that has it")
	case fit.LacksFeature:
		return newObstacle(orderRule, "has", r.MissingFeature(node), "upgrade the agent on "+name+", or add a node")
	case fit.LacksVolume:
		missing := r.MissingVolume(node)
		return newObstacle(orderRule, "has", missing, "see to "+name+", which has "+missing)
	case fit.LacksPartner:
		o := newObstacle(orderRule, "has", "no task of "+r.MissingPartner(node)+" (with)", "")
		o.partner = r.MissingPartner(node)
		return o
	case fit.HasConflict:
		others := units.List(r.Conflicting.NamesOn(node))
		return newObstacle(orderRule, "runs", others+" (conflicts)", "add a node, or free "+name+" of "+others)
	case fit.LacksDevices:
		want := r.MissingDevices(node)
		total := int64(node.DeviceCount(want.Kind)) * messages.WholeDevice
		return newShortage(orderDevices, want.Kind, units.CPU, want.Millis, node.UsableMillis(want), total)
	case fit.LacksCPU:
		return newShortage(orderCPU, resourceCPU, units.CPU, r.Need.CPU, node.Free().CPU, node.Total.CPU)
	case fit.LacksMemory:
		return newShortage(orderMemory, "memory", units.Bytes, r.Need.Memory, node.Free().Memory, node.Total.Memory)
	}
	if port := r.TakenPort(node); port != 0 {
		return newObstacle(orderRule, "has", fmt.Sprintf("port %d in use", port),
			fmt.Sprintf("add a node, or leave out static to take any free port in place of %d", port))
	}
	return newObstacle(orderRule, "has", "no free ports left", "add a node")
}

func (r *report) describeConstraint(node *plumbing.Provider) *obstacle {
	if constraint := fit.FailedConstraint(r.Spec.Placement, node); constraint != nil {
		text := constraint.Text()
		return newObstacle(orderRule, "fails", text, "provide a node with "+text+", or drop that constraint")
	}
	wanted := r.Spec.Placement.Node
	advice := "leave out placement.node, to let it use other nodes than " + wanted
	if r.snapshot.NodeNamed(wanted) == nil {
		advice = "there is no node " + wanted + ": start an agent of that name, or correct placement.node"
	}
	return newObstacle(orderRule, "is", "not "+wanted+" (node)", advice)
}

func (r *report) remedy(o *obstacle) string {
	switch {
	case o.partner != "":
		return r.partnerRemedy(o.partner)
	case o.format == nil:
		return o.advice
	case r.gangShortfall > 0:
		tasks := units.Count(r.gangShortfall, "more task")
		return "add or free room for " + tasks + ", or make the gang or its tasks smaller"
	}
	remedy := fmt.Sprintf("add a node with %s of %s free", o.format(o.need), o.object)
	if o.total >= o.need {
		remedy += fmt.Sprintf(", or free %s more on %s", o.format(o.need-o.free), o.node)
	}
	if o.free > 0 {
		remedy += ", or ask for at most " + o.format(o.free)
	}
	return remedy
}

func (r *report) partnerRemedy(name string) string {
	partner := r.snapshot.ServiceViewNamed(r.Namespace, name)
	switch {
	case partner == nil:
		return "there is no service " + name + ": apply it, or correct placement.with"
	case partner.All.Live == 0:
		return name + " has no task on any node: see why " + name
	}
	both := r.Need.Plus(fit.AmountOf(partner.Spec.Template.Resources))
	for node := range r.snapshot.AllNodeResources() {
		if node.Total.Covers(both) {
			return "scale " + name + " up, or restart it, which places it where both fit if a node has that much free"
		}
	}
	return "add a node that is large enough for it and " + name + " together"
}
