package scheduler

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const firstWidening = 2 * time.Second

// Reserve returns the room to keep for a large task or a gang, or nil if keeping any would not help yet.
//
// What starves it is the jobs' tasks that were placed since it began to wait. So room is kept only
// where it would fit without those: until the tasks that came before it have ended, small ones go on
// using the gaps, and afterwards it waits for one more round of them at most. Overtaken says which
// nodes may have such tasks.
//
// Nodes that are kept already stay so. One of their tasks may run for days, so as the reservation ages
// it takes in more nodes, those whose tasks are the youngest: as many again for each doubling of its age.
func Reserve(snapshot *registry.Snapshot, service *registry.ServiceRules, since int64, overtaken func(node uint64) bool, kept *plumbing.Reservation, age time.Duration) *plumbing.Reservation {
	type prospect struct {
		node              uint64
		tasks, overtakers int
		// oldest is when the first of the overtakers was placed, if there is one.
		oldest int64
	}
	wanted := 1
	if service.Spec.Gang {
		wanted = int(service.Slots)
	}
	var prospects []prospect
	for room := range newDraft(snapshot, service, &Promises{}, nil).waitingRooms(snapshot.AllNodeResources()) {
		site, p := registry.ProjectedNode{NodeResources: room}, prospect{node: room.ID, oldest: math.MaxInt64}
		if service.MayBePinned() && !service.Spec.Gang && service.Fits(&site) {
			// The task that belongs here is not waiting for room. A voter holds it, and may for good.
			continue
		}
		if overtaken(p.node) && room.Schedulable {
			overtakers := overtakersOn(snapshot, service, p.node, since)
			site.RemoveTasks(overtakers...)
			for _, task := range overtakers {
				p.overtakers, p.oldest = p.overtakers+1, min(p.oldest, task.PlacedAt)
			}
		}
		p.tasks = fill(service, &site, wanted)
		if p.tasks > 0 {
			prospects = append(prospects, p)
		}
	}
	slices.SortStableFunc(prospects, func(a, b prospect) int {
		if kept == nil {
			return cmp.Compare(a.overtakers*b.tasks, b.overtakers*a.tasks)
		}
		return cmp.Or(cmp.Compare(kept.Tasks[b.node], kept.Tasks[a.node]), cmp.Compare(b.oldest, a.oldest))
	})

	room := wanted * (1 + bits.Len64(uint64(max(age, 0)/firstWidening)))
	if service.Spec.IsGlobal() {
		room = len(prospects)
	}
	reservation := &plumbing.Reservation{Service: service.Id, Tasks: make(map[uint64]uint32)}
	for _, p := range prospects {
		if tasks := min(p.tasks, room); tasks > 0 {
			reservation.Tasks[p.node], room, wanted = uint32(tasks), room-tasks, wanted-tasks
		}
	}
	if wanted > 0 {
		return nil
	}
	return reservation
}

func overtakersOn(snapshot *registry.Snapshot, service *registry.ServiceRules, node uint64, since int64) []*messages.Task {
	return liveOn(snapshot, node, func(task *messages.Task) bool {
		return task.PlacedAt > since && task.Service != service.Id && Yields(snapshot.Spec(snapshot.Service(task.Service)), service.Spec)
	})
}

// Yields reports whether a service must leave what is reserved for another. Only jobs do, since a
// service that waited would be down, and those that are loaded never end.
func Yields(service, holder *messages.ServiceSpec) bool {
	return service.IsJob() && !service.Loaded && service.Priority <= holder.GetPriority()
}
