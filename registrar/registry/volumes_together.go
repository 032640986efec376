package registry

import (
	"iter"
	"strconv"

	"github.com/troupe/troupe/messages"
)

// A service that mounts two volumes can run only if they are on one node. Other services may be the first to
// mount each of them, so a new volume is made where those that it is mounted with already are.

// jointScope is where the index of mentions has the revisions that mount a volume together with another.
// No name has a space in it.
func jointScope(namespace, volume string) string { return namespace + "/volume " + volume }

// indexJointMounts files a revision under each of its volumes if it has several. Next is nil if it is deleted.
func (s *Snapshot) indexJointMounts(revision, next *messages.Revision) {
	volumes := revision.Spec.GetTemplate().VolumeNames()
	if len(volumes) < 2 || revision.Spec.IsGlobal() {
		return
	}
	for _, volume := range volumes {
		s.mentions.set(name{jointScope(revision.Spec.Namespace, volume), revisionName(revision)}, next)
	}
}

// PinningVolumes returns the volumes that tie a slot to a node: those of its own that exist, or if there are none,
// one that some service mounts together with them.
func (v *ServiceView) PinningVolumes(slot uint64) []*messages.Volume {
	own := v.SlotVolumes(slot)
	if len(own) > 0 || !v.Spec.Template.HasVolumes() || v.snapshot.volumes.len() == 0 {
		return own
	}
	queue := volumesFor(v.Spec, v.taskOfSlot(slot))
	seen := make(map[name]bool)
	for ; len(queue) > 0; queue = queue[1:] {
		key := volumeKind.key(queue[0])
		if seen[key] {
			continue
		}
		seen[key] = true
		if found := v.snapshot.volumes.get(key); found != nil && v.CanMount(found) {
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
		scope := jointScope(volume.Namespace, volume.Name)
		for at, revision := range s.mentions.from(name{scope: scope}) {
			if at.scope != scope {
				return
			}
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
		if volumeKind.key(mounted) == volumeKind.key(volume) {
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
