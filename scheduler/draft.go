package scheduler

import (
	"iter"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// draft is a plan in the making, and the cluster as its service would find it.
type draft struct {
	*registry.ServiceRules
	snapshot *registry.Snapshot
	promises *Promises
	guidance *plumbing.PlacementHints
	// holder is the service that the guidance reserves room for.
	holder *registry.ServiceRules
	// sites holds the nodes that the plan has added tasks to.
	sites map[uint64]*registry.ProjectedNode
	plan  *plumbing.Plan
}

func newDraft(snapshot *registry.Snapshot, service *registry.ServiceRules, promises *Promises, guidance *plumbing.PlacementHints) *draft {
	d := &draft{
		ServiceRules: service, snapshot: snapshot, promises: promises, guidance: guidance, sites: make(map[uint64]*registry.ProjectedNode),
		plan: &plumbing.Plan{Service: service.Id, Priority: service.Spec.Priority, AllAtOnce: service.Spec.Gang},
	}
	if reservation := guidance.GetReservation(); reservation != nil && !slices.Contains(service.Partners, reservation.Service) {
		d.holder = snapshot.Rules(reservation.Service)
	}
	return d
}

// site returns a node as the service's next task would find it. One that is barred is not ready.
func (d *draft) site(room registry.NodeResources) registry.ProjectedNode {
	node := room.ID
	if changed := d.sites[node]; changed != nil {
		return *changed
	}
	site := d.promises.site(room)
	if tasks := d.reserved(node); tasks > 0 {
		// Which devices will come free is not known, so it is kept from all of those kinds.
		var devices []*messages.DeviceGrant
		for _, want := range d.holder.Need.Devices {
			for index := range room.DeviceCount(want.Kind) {
				devices = append(devices, &messages.DeviceGrant{Kind: want.Kind, Index: uint32(index), Millis: messages.WholeDevice})
			}
		}
		site.AddTasks(d.holder.Id, d.holder.Need, tasks, devices)
	}
	site.Schedulable = site.Schedulable && !d.barred(node)
	return site
}

func (d *draft) reserved(node uint64) int {
	if d.holder == nil {
		return 0
	}
	return int(d.guidance.Reservation.Tasks[node])
}

func (d *draft) barred(node uint64) bool { return slices.Contains(d.guidance.GetExcludedNodes(), node) }

// put adds a berth on a site, which takes the task and is the draft's from then on.
func (d *draft) put(candidate *plumbing.Candidate, site *registry.ProjectedNode, devices []*messages.DeviceGrant, victims []*messages.Task) {
	berth := &plumbing.TaskPlacement{Slot: candidate.Task.Slot, Task: candidate.Task.Id, Node: site.ID, Grants: candidate.Grants, Devices: devices}
	for _, victim := range victims {
		berth.Victims = append(berth.Victims, victim.Ref())
	}
	d.plan.Placements = append(d.plan.Placements, berth)
	site.AddTasks(d.Id, d.Need, 1, devices)
	d.sites[berth.Node] = site
}

// roomsFor visits the nodes that a task could go to: its own, if its slot has one.
func (d *draft) roomsFor(candidate *plumbing.Candidate) iter.Seq[registry.NodeResources] {
	if home, bound := d.PinnedNode(candidate.Task.Slot); bound {
		return slices.Values([]registry.NodeResources{d.snapshot.NodeResources(home)})
	}
	return d.snapshot.AllNodeResources()
}

// fill adds tasks of a service to a site for as long as they fit, up to the limit, and counts them.
func fill(service *registry.ServiceRules, site *registry.ProjectedNode, limit int) (tasks int) {
	for ; tasks < limit && service.Fits(site); tasks++ {
		site.AddTasks(service.Id, service.Need, 1, site.ChooseDevices(service.Need))
	}
	return tasks
}

// liveOn returns those of a node's live tasks that are chosen.
func liveOn(snapshot *registry.Snapshot, node uint64, chosen func(*messages.Task) bool) (tasks []*messages.Task) {
	for task := range snapshot.TasksOn(node) {
		if task.Live() && chosen(task) {
			tasks = append(tasks, task)
		}
	}
	return tasks
}
