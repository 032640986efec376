package scheduler

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Promises counts the room taken by plans that have been sent on, and are not yet in the snapshot.
// The zero value is empty.
type Promises struct {
	plans  []*plumbing.Plan
	onNode map[uint64][]parcel
}

// parcel is the tasks of one service that one plan sends to one node.
type parcel struct {
	plan    *plumbing.Plan
	service uint64
	need    *registry.Need
	tasks   int
	devices []*messages.DeviceGrant
	victims []*messages.TaskRef
}

// add promises a berth of a plan, or of one of its moves. A plan's berths are added one after another.
func (p *Promises) add(plan *plumbing.Plan, service *registry.ServiceRules, berth *plumbing.TaskPlacement) {
	if p.onNode == nil {
		p.onNode = make(map[uint64][]parcel)
	}
	if n := len(p.plans); n == 0 || p.plans[n-1] != plan {
		p.plans = append(p.plans, plan)
	}
	parcels := p.onNode[berth.Node]
	if n := len(parcels); n == 0 || parcels[n-1].plan != plan || parcels[n-1].service != service.Id {
		parcels = append(parcels, parcel{plan: plan, service: service.Id, need: &service.Need})
		p.onNode[berth.Node] = parcels
	}
	last := &parcels[len(parcels)-1]
	last.tasks, last.devices, last.victims = last.tasks+1, append(last.devices, berth.Devices...), append(last.victims, berth.Victims...)
}

func (p *Promises) addPlan(snapshot *registry.Snapshot, service *registry.ServiceRules, plan *plumbing.Plan) {
	for _, move := range plan.Moves {
		p.add(plan, snapshot.Rules(move.Service), move.Placement)
	}
	for _, berth := range plan.Placements {
		p.add(plan, service, berth)
	}
}

// Drop forgets a plan that has been answered, whatever the answer.
func (p *Promises) Drop(plan *plumbing.Plan) {
	at := slices.Index(p.plans, plan)
	if at < 0 {
		return
	}
	p.plans = slices.Delete(p.plans, at, at+1)
	forget := func(node uint64) {
		if left := slices.DeleteFunc(p.onNode[node], func(made parcel) bool { return made.plan == plan }); len(left) > 0 {
			p.onNode[node] = left
		} else {
			delete(p.onNode, node)
		}
	}
	for _, move := range plan.Moves {
		forget(move.Placement.Node)
	}
	for _, berth := range plan.Placements {
		forget(berth.Node)
	}
}

// catchUp forgets the plans that a snapshot shows before their answers have come, which would
// otherwise count twice.
func (p *Promises) catchUp(snapshot *registry.Snapshot) {
	for len(p.plans) > 0 && shows(snapshot, p.plans[0]) {
		p.Drop(p.plans[0])
	}
}

// shows looks at one task of a plan, since a plan is stored at one version.
func shows(snapshot *registry.Snapshot, plan *plumbing.Plan) bool {
	if len(plan.Placements) == 0 {
		move := plan.Moves[0]
		return snapshot.LastTask(move.Service, move.Placement.Slot).GetId() != move.Placement.Task
	}
	return snapshot.Task(plan.Service, plan.Placements[0].Slot, plan.Placements[0].Task).GetNode() != 0
}

// site returns a node as it will be once the promises are kept.
func (p *Promises) site(room registry.NodeResources) registry.ProjectedNode {
	site := registry.ProjectedNode{NodeResources: room}
	if len(p.onNode) > 0 {
		for _, made := range p.onNode[room.ID] {
			site.AddTasks(made.service, *made.need, made.tasks, made.devices)
		}
	}
	return site
}

// dooms reports whether a promised placement names a task as its victim.
func (p *Promises) dooms(task *messages.Task) bool {
	return slices.ContainsFunc(p.onNode[task.Node], func(made parcel) bool {
		return slices.ContainsFunc(made.victims, func(ref *messages.TaskRef) bool { return ref.Id == task.Id })
	})
}
