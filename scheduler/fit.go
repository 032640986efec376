package scheduler

import (
	"iter"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// waitingRooms narrows rooms to those that a waiting task of the service could go to, if it fitted.
func (d *draft) waitingRooms(rooms iter.Seq[registry.NodeResources]) iter.Seq[registry.NodeResources] {
	homes := d.homes()
	if !d.Spec.IsGlobal() && homes == nil {
		return rooms
	}
	return func(yield func(registry.NodeResources) bool) {
		for room := range rooms {
			awaited := homes[room.ID]
			if homes == nil {
				task := d.snapshot.LastTask(d.Id, room.ID)
				awaited = task != nil && task.Placeable()
			}
			if awaited && !yield(room) {
				return
			}
		}
	}
}

// FitsAny reports whether a planner would place a waiting task of the service, given that only these
// rooms may have changed since it last could not.
func FitsAny(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints, rooms iter.Seq[registry.NodeResources]) bool {
	return newDraft(snapshot, service, &Promises{}, guidance).fitsAny(rooms, snapshot.AllNodeResources())
}

// FitsIn reports whether a planner would place a waiting task of the service in one of these rooms.
func FitsIn(snapshot *registry.Snapshot, service *registry.ServiceRules, guidance *plumbing.PlacementHints, rooms iter.Seq[registry.NodeResources]) bool {
	return newDraft(snapshot, service, &Promises{}, guidance).fitsAny(rooms, rooms)
}

// fitsAny looks for free room among the first rooms, and for a global service's takeover among the others.
func (d *draft) fitsAny(rooms, takeovers iter.Seq[registry.NodeResources]) bool {
	snapshot, service := d.snapshot, d.ServiceRules
	if d.capacity(d.waitingRooms(rooms), 1) > 0 {
		return !service.Spec.Gang || d.capacity(snapshot.AllNodeResources(), int(service.Slots)) == int(service.Slots)
	}
	if service.Current.Successors > 0 && d.fitsAtHome(rooms) {
		return true
	}
	if !takesOver(service) {
		return false
	}
	// Room anywhere may be what lets a replaced task move.
	candidates := []*plumbing.Candidate{{Task: &messages.Task{}}}
	if service.Spec.IsGlobal() {
		candidates = nil
		for room := range d.waitingRooms(takeovers) {
			candidates = append(candidates, &plumbing.Candidate{Task: &messages.Task{Slot: room.ID}})
		}
	}
	d.takeOverAny(candidates)
	return len(d.plan.Placements) > 0
}

// capacity counts the tasks that the rooms have space for, up to the limit, with all preempted that may be.
func (d *draft) capacity(rooms iter.Seq[registry.NodeResources], limit int) (tasks int) {
	for room := range rooms {
		site := d.cleared(room)
		tasks += fill(d.ServiceRules, &site, limit-tasks)
		if tasks == limit {
			break
		}
	}
	return tasks
}

// cleared returns a node without the tasks whose room the service may take.
func (d *draft) cleared(room registry.NodeResources) registry.ProjectedNode {
	site := d.site(room)
	leaving, pool := d.quarry(&site, hunt{})
	for _, victim := range pool {
		leaving = append(leaving, victim.Task)
	}
	site.RemoveTasks(leaving...)
	return site
}
