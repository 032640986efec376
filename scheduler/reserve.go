package scheduler

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Reserve returns the room to keep for a large task or a gang, or nil if keeping any would not help yet.
//
// What starves it is the jobs' tasks that were placed since it began to wait. So room is kept only
// where it would fit without those: until the tasks that came before it have ended, small ones go on
// using the gaps, and afterwards it waits for one more round of them at most. Overtaken says which
// nodes may have such tasks. Nodes that are kept already come first, so that the choice holds.
func Reserve(snapshot *registry.Snapshot, service *registry.Rules, since int64, overtaken func(node uint64) bool, kept *messages.Reservation) *messages.Reservation {
	type prospect struct {
		node              uint64
		tasks, overtakers int
	}
	wanted := 1
	if service.Spec.Gang {
		wanted = int(service.Slots)
	}
	var prospects []prospect
	for room := range newDraft(snapshot, service, &Promises{}, nil).waitingRooms(snapshot.Rooms()) {
		site, p := registry.Site{Room: room}, prospect{node: room.Node.Id}
		if overtaken(p.node) && room.Ready {
			overtakers := overtakersOn(snapshot, service, p.node, since)
			site.Vacate(overtakers...)
			p.overtakers = len(overtakers)
		}
		if p.tasks = fill(service, &site, wanted); p.tasks > 0 {
			prospects = append(prospects, p)
		}
	}
	slices.SortStableFunc(prospects, func(a, b prospect) int {
		return cmp.Or(cmp.Compare(kept.GetTasks()[b.node], kept.GetTasks()[a.node]), cmp.Compare(a.overtakers*b.tasks, b.overtakers*a.tasks))
	})

	if service.Spec.IsGlobal() {
		wanted = max(len(prospects), 1)
	}
	reservation := &messages.Reservation{Service: service.Id, Tasks: make(map[uint64]uint32)}
	for _, p := range prospects {
		tasks := min(p.tasks, wanted)
		reservation.Tasks[p.node] = uint32(tasks)
		if wanted -= tasks; wanted == 0 {
			return reservation
		}
	}
	return nil
}

func overtakersOn(snapshot *registry.Snapshot, service *registry.Rules, node uint64, since int64) []*messages.Task {
	return slices.DeleteFunc(slices.Collect(snapshot.TasksOn(node)), func(task *messages.Task) bool {
		return !task.Live() || task.PlacedAt <= since || task.Service == service.Id ||
			!Yields(snapshot.Spec(snapshot.Service(task.Service)), service.Spec)
	})
}

// Yields reports whether a service must leave what is reserved for another. Only jobs do, since a
// service that waited would be down, and those that are loaded never end.
func Yields(service, holder *messages.ServiceSpec) bool {
	return service.IsJob() && !service.Loaded && service.Priority <= holder.GetPriority()
}
