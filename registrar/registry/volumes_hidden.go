package registry

import (
	"iter"
	"slices"
	"strconv"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// checkHiddenData refuses a spec under which a slot would find an empty volume where it has data now, unless
// the user has plainly asked for another volume by changing its name. The spec has its defaults.
func (s *Snapshot) checkHiddenData(spec *messages.ServiceSpec) *messages.Failure {
	if volumeTable.Len(s.db) == 0 {
		return nil
	}
	was := s.Spec(s.ServiceNamed(spec.Namespace, spec.Name))
	if was == nil {
		// A service that was removed has left its anonymous volumes under its name.
		was = &messages.ServiceSpec{Mode: spec.Mode, Itemised: spec.Itemised}
	}
	for _, mount := range slices.Concat(spec.Template.Mounts(), s.scratchedImageVolumes(spec)) {
		old := mountAt(was, spec.Name, mount.Target)
		if !s.changesKind(was, spec, old, mount) {
			continue
		}
		// An item may look like the number of a slot, but it is not that slot.
		otherOwners := (spec.Itemised && mount.PerSlot()) != (was.Itemised && old.PerSlot())
		for volume := range s.copiesOf(spec.Namespace, old.GetVolume()) {
			if volume.Used && mayReach(was, old, volume) && (otherOwners || !mayReach(spec, mount, volume)) {
				return messages.Failf(conflict, "%s", describe.HiddenData(spec, mount.Target, volume))
			}
		}
	}
	return nil
}

// scratchedImageVolumes returns a scratch mount for each kept volume of an image that a spec would no longer keep.
func (s *Snapshot) scratchedImageVolumes(spec *messages.ServiceSpec) (mounts []*messages.Mount) {
	if !spec.Template.Container.GetScratchImageVolumes() {
		return nil
	}
	for _, volumeName := range s.anonymousVolumeNames(spec) {
		for volume := range s.copiesOf(spec.Namespace, volumeName) {
			if volume.ImagePath != "" && spec.Template.MountAt(volume.ImagePath) == nil {
				mounts = append(mounts, &messages.Mount{Target: volume.ImagePath, Scratch: true})
				break
			}
		}
	}
	return mounts
}

// mountAt returns a spec's mount at a target. Where it has none, there may be an anonymous volume.
func mountAt(spec *messages.ServiceSpec, service, target string) *messages.Mount {
	mount := spec.Template.MountAt(target)
	if mount == nil && !spec.Template.GetContainer().GetScratchImageVolumes() {
		return &messages.Mount{Source: &messages.Mount_Volume{Volume: messages.AnonymousVolume(service, target)}}
	}
	return mount
}

// changesKind reports whether a mount takes the place of a volume of another kind.
func (s *Snapshot) changesKind(was, spec *messages.ServiceSpec, old, mount *messages.Mount) bool {
	anonymous := messages.AnonymousVolume(spec.Name, mount.Target)
	switch {
	case old.GetVolume() == "" || mount.GetPath() != "":
		return false
	case mount.Scratch:
		return old.GetVolume() == anonymous
	case old.External != mount.External:
		return true
	case old.GetVolume() != mount.GetVolume():
		// Going back to a volume that has data starts nothing empty.
		eitherAnonymous := old.GetVolume() == anonymous || mount.GetVolume() == anonymous
		copies := slices.Collect(s.copiesOf(spec.Namespace, mount.GetVolume()))
		return eitherAnonymous && !slices.ContainsFunc(copies, (*messages.Volume).GetUsed)
	}
	return old.Shared != mount.Shared || old.PerSlot() && was.Itemised != spec.Itemised
}

// droppedVolume returns the volume with data that a task's slot had at a path in an earlier revision, or nil.
// An apply cannot tell that the image would put an empty volume there.
func (s *Snapshot) droppedVolume(task *messages.Task, target string) *messages.Volume {
	for revision := range s.Revisions(task.Service) {
		mount := revision.Spec.Template.MountAt(target)
		if mount.GetVolume() == "" {
			continue
		}
		if volume := s.storedVolume(volumeFor(revision.Spec, task, mount)); volume.GetUsed() {
			return volume
		}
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
		for volume := range volumeTable.Group(s.db, volumeKey(namespace, volumeName, "")) {
			if volume.Name != volumeName || !yield(volume) {
				return
			}
		}
	}
}
