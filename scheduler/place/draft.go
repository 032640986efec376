package place

import (
	"iter"
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Draft is a plan in the making, and the cluster as its service's next task would find it.
type Draft struct {
	*registry.ServiceRules
	snapshot *registry.Snapshot
	inFlight *InFlight
	hints    *plumbing.PlacementHints
	// reservedFor is the service that the hints reserve room for, if this one must respect that.
	reservedFor *registry.ServiceRules
	// changed holds the nodes that the plan has added tasks to.
	changed map[uint64]*fit.ProjectedNode
	plan    *plumbing.Plan
}

// NewDraft returns a draft that has placed nothing, and counts no plans in flight. The hints may be nil.
func NewDraft(service *registry.ServiceRules, hints *plumbing.PlacementHints) *Draft {
	return newDraft(service, &InFlight{}, hints)
}

func newDraft(service *registry.ServiceRules, inFlight *InFlight, hints *plumbing.PlacementHints) *Draft {
	d := &Draft{
		ServiceRules: service, snapshot: service.Snapshot(), inFlight: inFlight, hints: hints,
		changed: make(map[uint64]*fit.ProjectedNode),
		plan:    &plumbing.Plan{Service: service.Id, Priority: service.Spec.Priority, AllAtOnce: service.Spec.Gang},
	}
	if reserved := hints.GetReservation(); reserved != nil && !slices.Contains(service.Partners, reserved.Service) {
		d.reservedFor = d.snapshot.PlacementRules(reserved.Service)
	}
	return d
}

// Node returns a node as the service's next task would find it. One that is excluded is not schedulable.
func (d *Draft) Node(info fit.NodeResources) fit.ProjectedNode {
	if changed := d.changed[info.ID]; changed != nil {
		return *changed
	}
	node := d.inFlight.project(info)
	if other := d.ReservedFor(info.ID); other != nil {
		// Which devices will come free is not known, so all devices of the kinds that it needs are reserved.
		var devices []*messages.DeviceGrant
		for _, want := range other.Need.Devices {
			for index := range uint32(info.DeviceCount(want.Kind)) {
				whole := &messages.DeviceGrant{Kind: want.Kind, Index: index, Millis: messages.WholeDevice}
				devices = append(devices, whole)
			}
		}
		node.AddTasks(other.Id, other.Need, int(d.hints.Reservation.Tasks[info.ID]), devices)
	}
	node.Schedulable = node.Schedulable && !d.Excludes(info.ID)
	return node
}

// NodeAfterPreemption is Node without the tasks whose room the service may take.
func (d *Draft) NodeAfterPreemption(info fit.NodeResources) fit.ProjectedNode {
	node := d.Node(info)
	ending, victims := d.preemptible(&node, preempted{})
	removeVictims(&node, append(ending, victims...))
	return node
}

// ReservedFor returns the other service for which room on a node is reserved, or nil.
func (d *Draft) ReservedFor(node uint64) *registry.ServiceRules {
	if d.reservedFor == nil || d.hints.Reservation.Tasks[node] == 0 {
		return nil
	}
	return d.reservedFor
}

// Excludes reports whether the service is kept off a node because its tasks fail to start there.
func (d *Draft) Excludes(node uint64) bool { return slices.Contains(d.hints.GetExcludedNodes(), node) }

// put adds a placement on a node. The node takes the task, and belongs to the draft from then on.
func (d *Draft) put(
	candidate *plumbing.Candidate, node *fit.ProjectedNode, devices []*messages.DeviceGrant, victims []*messages.Task,
) {
	placement := &plumbing.TaskPlacement{
		Slot: candidate.Task.Slot, Task: candidate.Task.Id, Node: node.ID, Grants: candidate.Grants, Devices: devices,
	}
	for _, victim := range victims {
		placement.Victims = append(placement.Victims, victim.Ref())
	}
	d.plan.Placements = append(d.plan.Placements, placement)
	node.AddTasks(d.Id, d.Need, 1, devices)
	d.changed[node.ID] = node
}

// nodesFor visits the nodes that candidates could go to: their own if all are pinned, and otherwise every node.
func (d *Draft) nodesFor(candidates ...*plumbing.Candidate) iter.Seq[fit.NodeResources] {
	var nodes []fit.NodeResources
	for _, candidate := range candidates {
		id, pinned := d.PinnedNode(candidate.Task.Slot)
		if !pinned {
			return d.snapshot.AllNodeResources()
		}
		nodes = append(nodes, d.snapshot.NodeResources(id))
	}
	return slices.Values(nodes)
}

// PinnedSlots returns the waiting slots that are pinned by their volumes, with the nodes that those are on.
// Nodes is nil unless every waiting slot is pinned.
func PinnedSlots(service *registry.ServiceView) (slots []uint64, nodes map[uint64]bool) {
	if service.Spec.IsGlobal() || !service.MayBePinned() {
		return nil, nil
	}
	nodes = make(map[uint64]bool)
	allPinned := true
	for task := range service.Snapshot().Tasks(service.Id, 0) {
		if !task.Placeable() {
			continue
		}
		id, pinned := service.PinnedNode(task.Slot)
		allPinned = allPinned && pinned
		if pinned {
			slots = append(slots, task.Slot)
			nodes[id] = true
		}
	}
	if !allPinned || len(slots) == 0 {
		return slots, nil
	}
	return slots, nodes
}

// WantedNodes narrows nodes to those that a waiting task of the service could go to, if it fitted.
func (d *Draft) WantedNodes(nodes iter.Seq[fit.NodeResources]) iter.Seq[fit.NodeResources] {
	_, pinned := PinnedSlots(d.ServiceView)
	if !d.Spec.IsGlobal() && pinned == nil {
		return nodes
	}
	return func(yield func(fit.NodeResources) bool) {
		for info := range nodes {
			wanted := pinned[info.ID]
			if d.Spec.IsGlobal() {
				task := d.snapshot.LastTask(d.Id, info.ID)
				wanted = task != nil && task.Placeable()
			}
			if wanted && !yield(info) {
				return
			}
		}
	}
}

// Fill adds tasks of a service to a node for as long as they fit, up to the limit, and counts them.
func Fill(service *registry.ServiceRules, node *fit.ProjectedNode, limit int) (tasks int) {
	for ; tasks < limit && service.Fits(node); tasks++ {
		node.AddTasks(service.Id, service.Need, 1, node.ChooseDevices(service.Need))
	}
	return tasks
}

// RemoveTasks takes the live tasks that match off a node, and returns them.
func RemoveTasks(s *registry.Snapshot, node *fit.ProjectedNode, match func(*messages.Task) bool) []*messages.Task {
	var tasks []*messages.Task
	for task := range s.TasksOn(node.ID) {
		if task.Live() && match(task) {
			tasks = append(tasks, task)
		}
	}
	node.RemoveTasks(tasks...)
	return tasks
}
