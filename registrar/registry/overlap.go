package registry

import (
	"path"
	"slices"

	"github.com/troupe/troupe/messages"
)

// By default two tasks of a slot run together only where that is known to be safe. This file says when it is not.

// AnyNode stands for the node of a task that has not been placed.
const AnyNode = 0

// StopsFirst reports whether a task must end before its successor starts on a node. With AnyNode it reports whether
// that is so wherever the successor goes.
func (v *ServiceView) StopsFirst(old *messages.Task, node uint64) bool {
	template := v.Spec.Template
	switch {
	case v.Spec.Loaded || template.Exclusive() || v.templateOf(old).Exclusive() || v.mustNotOverlap(old, old.Slot, node):
		return true
	case v.startsFirstByRequest():
		return false
	}
	// A task that is up to date is only changing nodes, and its port is no obstacle to that.
	return len(template.Claims) > 0 || !v.UpToDate(old) && template.SharedPort(template) != 0
}

// StopsToMove reports whether a task that moves must end before its successor starts. A move has no
// ballot, so the two would hold the same grants.
func (v *ServiceView) StopsToMove() bool {
	template := v.Spec.Template
	return template.Exclusive() || len(template.Claims) > 0 || v.Spec.Loaded ||
		v.Spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST ||
		template.WritesData() && !v.startsFirstByRequest()
}

func (v *ServiceView) startsFirstByRequest() bool {
	return v.Spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_START_FIRST
}

// mustNotOverlap reports whether a slot's new task, on a node, could damage the data of an old task that does the
// same work. The old one may be of a service that had the same name.
func (v *ServiceView) mustNotOverlap(old *messages.Task, slot, node uint64) bool {
	switch {
	case v.Spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST || v.HasOwnVolumes(slot):
		return true
	case v.startsFirstByRequest():
		return false
	}
	was, next := v.templateOf(old), v.Spec.Template
	if was.WritesData() || next.WritesData() {
		return true
	}
	// A process can write anywhere on its node. Only a service whose replicas may share a node has said that
	// copies of it get along.
	process := was.Driver() == messages.ProcessDriver || next.Driver() == messages.ProcessDriver
	return process && node == old.Node && (v.Slots == 1 || v.Spec.IsGlobal())
}

// sharesDirectory reports whether a new task mounts a volume or a path that a task on its node does, and one of the
// two writes there.
func (v *ServiceView) sharesDirectory(task, other *messages.Task) bool {
	s := v.snapshot
	theirs := s.Revision(other.Service, other.Revision).GetSpec()
	if !v.Spec.Template.WritesData() && !theirs.GetTemplate().WritesData() {
		return false
	}
	for _, mount := range v.Spec.Template.Mounts() {
		for _, their := range theirs.GetTemplate().Mounts() {
			if mount.GetPath() != "" && path.Clean(mount.GetPath()) == path.Clean(their.GetPath()) &&
				(mount.WritesData() || their.WritesData()) {
				return true
			}
		}
	}
	mounted := s.VolumesMountedBy(other, theirs)
	return slices.ContainsFunc(s.VolumesOf(task, v.Spec), func(volume *messages.Volume) bool {
		return slices.Contains(mounted, volume)
	})
}
