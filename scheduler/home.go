package scheduler

import (
	"iter"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// stayHome puts successors on the nodes of the tasks that they replace, so that an update leaves a service
// lying as it lay. One whose followers have no room there goes where they have.
func (d *draft) stayHome(candidates []*plumbing.Candidate) {
	if Leads(d.snapshot, d.Spec) {
		return
	}
	for _, candidate := range candidates {
		if old := d.snapshot.Predecessor(candidate.Task); old != nil && d.guidance.GetStartFailures()[old.Node] == 0 {
			d.putHome(candidate, old, d.StopsFirst(old, old.Node))
		}
	}
}

// giveWay is for successors that fit nowhere while the tasks that they replace run. Those stop first.
func (d *draft) giveWay(candidates []*plumbing.Candidate) {
	for _, candidate := range candidates {
		if old := d.snapshot.Predecessor(candidate.Task); old != nil {
			d.putHome(candidate, old, true)
		}
	}
}

func (d *draft) putHome(candidate *plumbing.Candidate, old *messages.Task, stopFirst bool) {
	site := d.site(d.snapshot.NodeResources(old.Node))
	vacated := site
	var victims []*messages.Task
	if stopFirst {
		victims = append(victims, old)
		vacated.RemoveTasks(old)
	}
	if d.Fits(&vacated) && d.mayGo(old.Slot, old.Node) {
		d.put(candidate, &site, vacated.ChooseDevices(d.Need), victims)
	}
}

// fitsAtHome reports whether giveWay would place a successor in one of the rooms.
func (d *draft) fitsAtHome(rooms iter.Seq[registry.NodeResources]) bool {
	for room := range rooms {
		if d.snapshot.CountsOn(d.Id, room.ID).Live == 0 {
			continue
		}
		for old := range d.snapshot.TasksOn(room.ID) {
			if old.Service != d.Id || !old.Live() {
				continue
			}
			if next := d.snapshot.LastTask(d.Id, old.Slot); next.Placeable() && d.snapshot.Predecessor(next) == old && d.mayGo(old.Slot, old.Node) {
				site := d.site(room)
				site.RemoveTasks(old)
				if d.Fits(&site) {
					return true
				}
			}
		}
	}
	return false
}
