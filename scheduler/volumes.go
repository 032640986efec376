package scheduler

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// placeRooted places the candidates that only one node will do for, and returns the others.
func (d *draft) placeRooted(candidates []*plumbing.Candidate) (free []*plumbing.Candidate) {
	if !d.MayBePinned() {
		return candidates
	}
	for _, candidate := range candidates {
		if home, bound := d.PinnedNode(candidate.Task.Slot); !bound {
			free = append(free, candidate)
		} else if site := d.site(d.snapshot.NodeResources(home)); d.Fits(&site) {
			d.put(candidate, &site, site.ChooseDevices(d.Need), nil)
		}
	}
	return free
}

// mayGo reports whether a slot is free to be on a node.
func (d *draft) mayGo(slot, node uint64) bool {
	home, bound := d.PinnedNode(slot)
	return !bound || home == node
}

// waitingForHome returns the slots that wait for the node with their volumes, and whether any other waits.
func (d *draft) waitingForHome() (slots []uint64, others bool) {
	if d.Spec.IsGlobal() || !d.MayBePinned() {
		return nil, true
	}
	for task := range d.snapshot.Tasks(d.Id, 0) {
		if !task.Placeable() {
			continue
		}
		if _, bound := d.PinnedNode(task.Slot); bound {
			slots = append(slots, task.Slot)
		} else {
			others = true
		}
	}
	return slots, others
}

// homes returns the only nodes that the service's waiting tasks can go to, or nil if any may do.
func (d *draft) homes() map[uint64]bool {
	slots, others := d.waitingForHome()
	if others || len(slots) == 0 {
		return nil
	}
	homes := make(map[uint64]bool, len(slots))
	for _, slot := range slots {
		home, _ := d.PinnedNode(slot)
		homes[home] = true
	}
	return homes
}

// homesick says which slots cannot go where their volumes are and why, and what would mend that.
func (d *draft) homesick() (reason string, remedies []string) {
	const told = 3
	var reasons []string
	slots, _ := d.waitingForHome()
	slots = slices.DeleteFunc(slots, func(slot uint64) bool {
		home, _ := d.PinnedNode(slot)
		site := d.cleared(d.snapshot.NodeResources(home))
		return home != 0 && d.Fits(&site)
	})
	for _, slot := range slots[:min(len(slots), told)] {
		volumes := d.PinningVolumes(slot)
		home, _ := d.PinnedNode(slot)
		first, room := volumes[0], d.snapshot.NodeResources(home)
		forget := "give the data up with `" + first.ForgetCommand() + "`, and it starts on an empty volume"
		var obstacle string
		foreign := slices.IndexFunc(volumes, func(volume *messages.Volume) bool { return !d.CanMount(volume) })
		switch {
		case foreign >= 0:
			first, obstacle = volumes[foreign], "but a process and a container cannot mount the same volume"
			remedies = append(remedies, "give volume "+first.Name+" another name, or mount a path in both")
		case home == 0:
			apart := volumes[slices.IndexFunc(volumes, func(volume *messages.Volume) bool { return volume.Node != first.Node })]
			obstacle = fmt.Sprintf("but volume %s on %s", apart.Name, apart.NodeName)
			remedies = append(remedies, "mount only one of them, or "+forget)
		case room.Provider == nil || room.Provider.GetNode().Removed:
			obstacle = "which was removed"
			remedies = append(remedies, forget)
		default:
			site := d.cleared(room)
			hindrance := d.hindranceOn(room, &site)
			obstacle = "which " + hindrance.verbs[0] + " " + hindrance.what
			if objections := d.FailureReasons(&registry.ProjectedNode{NodeResources: room}); len(objections) > 0 {
				obstacle = "which " + objections[0]
			}
			remedies = append(remedies, d.homeRemedy(room)+", or "+forget)
		}
		tie := "has"
		if len(d.SlotVolumes(slot)) == 0 {
			tie = "has a volume that another service mounts together with"
		}
		reasons = append(reasons, fmt.Sprintf("slot %d %s volume %s on %s, %s", slot, tie, first.Name, first.NodeName, obstacle))
	}
	if more := len(slots) - len(reasons); more > 0 {
		reasons = append(reasons, units.Count(more, "more slot")+" likewise")
	}
	return strings.Join(reasons, "; "), remedies
}

func (d *draft) homeRemedy(room registry.NodeResources) string {
	switch node := room.Provider.Name; {
	case !room.Reachable:
		return "bring " + node + " back"
	case !room.Schedulable:
		return "resume " + node
	default:
		return "let it fit " + node
	}
}
