package registry

import (
	"iter"
	"strconv"

	"github.com/troupe/troupe/messages"
)

// A service that mounts two volumes can run only if they are on one node. Other services may be the first to
// mount each of them, so a new volume is made where those that it is mounted with already are.

// PinningVolumes returns the volumes that tie a slot to a node: those of its own that exist, or if there are none,
// one that some service mounts together with them.
func (v *ServiceView) PinningVolumes(slot uint64) []*messages.Volume {
	own := v.SlotVolumes(slot)
	if len(own) > 0 || !v.Spec.Template.HasVolumes() || volumeTable.Len(v.snapshot.db) == 0 {
		return own
	}
	queue := volumesFor(v.Spec, v.taskOfSlot(slot))
	seen := make(map[name]bool)
	for ; len(queue) > 0; queue = queue[1:] {
		key := volumeTable.Key(queue[0])
		if seen[key] {
			continue
		}
		seen[key] = true
		if found := volumeTable.Get(v.snapshot.db, key); found != nil && v.CanMount(found) {
			return []*messages.Volume{found}
		}
		for together := range v.snapshot.mountedWith(queue[0]) {
			queue = append(queue, together...)
		}
	}
	return nil
}

// mountedWith visits the volumes of each slot that mounts this one together with others. None need exist.
func (s *Snapshot) mountedWith(volume *messages.Volume) iter.Seq[[]*messages.Volume] {
	return func(yield func([]*messages.Volume) bool) {
		for revision := range jointMounts.Group(s.db, name{scope: volume.Namespace + "/" + volume.Name}) {
			if !s.isCurrent(revision) || s.Service(revision.Service).Removed {
				continue
			}
			task := taskMounting(revision.Spec, volume)
			if task != nil && !yield(volumesFor(revision.Spec, task)) {
				return
			}
		}
	}
}

// taskMounting returns the slot or item of a spec that would get a volume, or nil. For a volume that all slots
// share it is the first.
func taskMounting(spec *messages.ServiceSpec, volume *messages.Volume) *messages.Task {
	task := &messages.Task{Item: volume.Owner}
	if slot, err := strconv.ParseUint(volume.Owner, 10, 64); err == nil && slot < uint64(spec.GetCount()) {
		task.Slot = slot
	}
	for _, mounted := range volumesFor(spec, task) {
		if volumeTable.Key(mounted) == volumeTable.Key(volume) {
			return task
		}
	}
	return nil
}

// volumesFor returns the volumes that a task's mounts name, whether they exist or not.
func volumesFor(spec *messages.ServiceSpec, task *messages.Task) (volumes []*messages.Volume) {
	for _, mount := range spec.GetTemplate().Mounts() {
		if mount.GetVolume() != "" {
			volumes = append(volumes, volumeFor(spec, task, mount))
		}
	}
	return volumes
}
