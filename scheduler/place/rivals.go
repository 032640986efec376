package place

import (
	"slices"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/registrar/registry"
)

// Rivals are the services that wait for room, and have as good a claim to it as a job. The job's queued tasks keep its
// seats from the broker, so it must not go on queueing where a rival could use them. The zero value has none.
type Rivals struct {
	snapshot *registry.Snapshot
	// frees has the reasons for not fitting that the end of the job's tasks could remove.
	frees    fit.Failure
	services []*registry.ServiceRules
}

// RivalsOf returns those of a job.
func RivalsOf(job *registry.ServiceView) Rivals {
	r := Rivals{snapshot: job.Snapshot(), frees: fit.HasConflict}
	need := fit.NeedOf(job.Spec.Template)
	if need.CPU > 0 {
		r.frees |= fit.LacksCPU
	}
	if need.Memory > 0 {
		r.frees |= fit.LacksMemory
	}
	if len(need.Devices) > 0 {
		r.frees |= fit.LacksDevices
	}
	for id := range r.snapshot.ServicesAwaitingNodes() {
		if id == job.Id || r.snapshot.SpecOf(id).GetPriority() < job.Spec.Priority {
			continue
		}
		other := r.snapshot.PlacementRules(id)
		if other.All.Unplaced > other.All.FirstInSlot || other.BlockedBy() == nil {
			r.services = append(r.services, other)
		}
	}
	return r
}

// On returns the highest priority among the rivals that could use the job's room on a node, if any could.
func (r Rivals) On(id uint64) (priority uint32, contested bool) {
	const mayPass = fit.HasConflict | fit.LacksPartner | fit.LacksCPU | fit.LacksMemory | fit.LacksDevices |
		fit.PortTaken
	for _, other := range r.services {
		node := fit.ProjectedNode{NodeResources: r.snapshot.NodeResources(id)}
		tooFew := func(want fit.DeviceNeed) bool {
			return want.Millis > node.Provider.GetNode().GetResources().GetDeviceMillis()[want.Kind]
		}
		failure := other.FitFailure(&node)
		if failure&^mayPass != 0 || !node.Total.Covers(other.Need.Amount) ||
			slices.ContainsFunc(other.Need.Devices, tooFew) {
			continue
		}
		// Room for one task is not enough for a gang, nor for a retry that asks for more than its template.
		if failure&r.frees != 0 || other.Spec.Gang || other.All.Unplaced > other.All.FirstInSlot {
			priority, contested = max(priority, other.Spec.Priority), true
		}
	}
	return priority, contested
}

// RoomFor counts the further tasks of a service that the nodes have room for, up to the limit.
func RoomFor(service *registry.ServiceRules, limit int) (tasks int) {
	for info := range service.Snapshot().AllNodeResources() {
		if tasks == limit {
			break
		}
		tasks += Fill(service, &fit.ProjectedNode{NodeResources: info}, limit-tasks)
	}
	return tasks
}
