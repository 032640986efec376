package place

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// firstWidening is the age at which a reservation first takes in more nodes.
const firstWidening = 2 * time.Second

// Reserve returns the room to keep for a large task or a gang, or nil if keeping any would not help yet.
//
// What starves it is the jobs' tasks that were placed since it began to wait. So room is kept only
// where it would fit without those: until the tasks that came before it have ended, small ones go on
// using the gaps, and afterwards it waits for one more round of them at most. lastPlaced gives the time
// at which each node last took a job's task.
//
// The nodes of its current reservation, which may be nil, stay reserved. One of their tasks may run for days, so as
// the reservation ages it takes in more nodes, those whose tasks are the youngest: as many again for each doubling
// of its age.
func Reserve(
	service *registry.ServiceRules, waitingSince int64, lastPlaced map[uint64]int64,
	current *plumbing.Reservation, age time.Duration,
) *plumbing.Reservation {
	type option struct {
		node uint64
		// tasks is how many of the service's would fit without the newer ones, which were placed while it waited.
		tasks, newer int
		// oldest is when the first of the newer tasks was placed, if there is one.
		oldest int64
	}
	snapshot := service.Snapshot()
	isNewer := func(task *messages.Task) bool {
		return task.PlacedAt > waitingSince && task.Service != service.Id &&
			Yields(snapshot.SpecOf(task.Service), service.Spec)
	}
	wanted := TasksAtOnce(service.ServiceView)
	var options []option
	for info := range NewDraft(service, nil).WantedNodes(snapshot.AllNodeResources()) {
		node := fit.ProjectedNode{NodeResources: info}
		if service.MayBePinned() && !service.Spec.Gang && service.Fits(&node) {
			// The task that belongs here is not waiting for room. A voter holds it back, perhaps for ever.
			continue
		}
		o := option{node: info.ID, oldest: math.MaxInt64}
		if lastPlaced[info.ID] > waitingSince && info.Schedulable {
			for _, task := range RemoveTasks(snapshot, &node, isNewer) {
				o.newer++
				o.oldest = min(o.oldest, task.PlacedAt)
			}
		}
		o.tasks = Fill(service, &node, wanted)
		if o.tasks > 0 {
			options = append(options, o)
		}
	}
	slices.SortStableFunc(options, func(a, b option) int {
		if current == nil {
			return cmp.Compare(a.newer*b.tasks, b.newer*a.tasks)
		}
		return cmp.Or(cmp.Compare(current.Tasks[b.node], current.Tasks[a.node]), cmp.Compare(b.oldest, a.oldest))
	})

	limit := wanted * (1 + bits.Len64(uint64(max(age, 0)/firstWidening)))
	if service.Spec.IsGlobal() {
		limit = len(options)
	}
	reservation := &plumbing.Reservation{Service: service.Id, Tasks: make(map[uint64]uint32)}
	reserved := 0
	for _, o := range options {
		if tasks := min(o.tasks, limit-reserved); tasks > 0 {
			reservation.Tasks[o.node] = uint32(tasks)
			reserved += tasks
		}
	}
	if reserved < wanted {
		return nil
	}
	return reservation
}

// Yields reports whether a service must leave what is reserved for another. Only jobs do, since a
// service that waited would be down. Jobs that are loaded do not, since their tasks never end.
func Yields(service, holder *messages.ServiceSpec) bool {
	return service.IsJob() && !service.Loaded && service.Priority <= holder.GetPriority()
}
