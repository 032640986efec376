package registry

import (
	"iter"
	"strconv"

	"github.com/troupe/troupe/messages"
)

// checkHiddenData refuses a spec under which a slot would find an empty volume where it has data now, unless
// the user has plainly asked for another volume by changing its name. The spec has its defaults.
func (s *Snapshot) checkHiddenData(spec *messages.ServiceSpec) *messages.Failure {
	if !spec.Template.HasVolumes() {
		return nil
	}
	was := s.Spec(s.ServiceNamed(spec.Namespace, spec.Name))
	if was == nil {
		return nil
	}
	for _, mount := range spec.Template.Mounts() {
		old := changedKind(was, spec, mount)
		if old == nil {
			continue
		}
		// An item may look like the number of a slot, but it is not that slot.
		otherOwners := (spec.Itemised && mount.PerSlot()) != (was.Itemised && old.PerSlot())
		for volume := range s.copiesOf(spec.Namespace, old.GetVolume()) {
			if volume.Used && mayReach(was, old, volume) && (otherOwners || !mayReach(spec, mount, volume)) {
				return messages.Failf(conflict,
					"%s would no longer see the data at %s, which is in volume %s (%s on %s): go on mounting that, or stop %[1]s, copy what you need, and run `%[6]s`",
					spec.Name, mount.Target, volume.Name, volume.EngineName, volume.NodeName, volume.ForgetCommand())
			}
		}
	}
	return nil
}

// changedKind returns what was at a mount's target, if that was a volume of another kind. Otherwise it returns nil.
func changedKind(was, spec *messages.ServiceSpec, mount *messages.Mount) *messages.Mount {
	anonymous := messages.AnonymousVolume(spec.Name, mount.Target)
	old := was.Template.MountAt(mount.Target)
	if old == nil && was.Template.KeepsImageVolumes() {
		old = &messages.Mount{Source: &messages.Mount_Volume{Volume: anonymous}}
	}
	switch {
	case old.GetVolume() == "" || mount.GetVolume() == "":
		return nil
	case old.External != mount.External:
		return old
	case old.GetVolume() != mount.GetVolume():
		if old.GetVolume() == anonymous {
			return old
		}
	case old.Shared != mount.Shared || old.PerSlot() && was.Itemised != spec.Itemised:
		return old
	}
	return nil
}

// mayReach reports whether some slot that a spec could have would get a copy through a mount.
func mayReach(spec *messages.ServiceSpec, mount *messages.Mount, volume *messages.Volume) bool {
	switch {
	case volume.Name != mount.GetVolume() || volume.External != mount.External:
		return false
	case mount.Shared && !mount.External:
		return volume.Owner == sharedOwner
	case mount.External || spec.IsGlobal() || spec.Itemised:
		return true
	}
	_, err := strconv.ParseUint(volume.Owner, 10, 64)
	return err == nil
}

// copiesOf visits every slot's copy of a volume.
func (s *Snapshot) copiesOf(namespace, volumeName string) iter.Seq[*messages.Volume] {
	return func(yield func(*messages.Volume) bool) {
		for _, volume := range s.volumes.from(volumeKey(namespace, volumeName, "")) {
			if volume.Namespace != namespace || volume.Name != volumeName || !yield(volume) {
				return
			}
		}
	}
}
