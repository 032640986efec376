package registry

import (
	"path"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// Only a node can see which volumes an image declares. So the first task of a slot reports them as it starts,
// and waits until the registry has tied them to its node. From then on they are like the slot's named volumes.

// maxImageVolumes bounds the volumes of one image.
const maxImageVolumes = 64

// imageVolumeNames returns the names of the volumes that any slot of a service may have kept for its image.
func (s *Snapshot) imageVolumeNames(spec *messages.ServiceSpec) []string {
	if volumeTable.Len(s.db) == 0 || !spec.GetTemplate().KeepsImageVolumes() {
		return nil
	}
	return s.anonymousVolumeNames(spec)
}

// anonymousVolumeNames returns the names of the anonymous volumes that any slot of a service has.
func (s *Snapshot) anonymousVolumeNames(spec *messages.ServiceSpec) (names []string) {
	prefix := messages.AnonymousVolumePrefix(spec.Name)
	for from := prefix; ; {
		var first *messages.Volume
		for first = range volumeTable.Group(s.db, name{spec.Namespace, from}) {
			break
		}
		if !strings.HasPrefix(first.GetName(), prefix) {
			return names
		}
		names = append(names, first.Name)
		// A space follows the name in each slot's key, so this skips them all.
		from = first.Name + "!"
	}
}

// imageVolumesOf returns the volumes that a slot has kept for its image, apart from those that a mount covers.
func (s *Snapshot) imageVolumesOf(task *messages.Task, spec *messages.ServiceSpec) (volumes []*messages.Volume) {
	for _, volumeName := range s.imageVolumeNames(spec) {
		volume := volumeTable.Get(s.db, volumeKey(spec.Namespace, volumeName, ownerOf(spec, task)))
		// Another service's name may begin with this one's prefix.
		own := volume.GetImagePath() != "" && messages.AnonymousVolume(spec.Name, volume.ImagePath) == volumeName
		if own && spec.Template.MountAt(volume.ImagePath) == nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes
}

// keepImageVolumes makes the volumes that a task's status asks for. It returns the status to store in its place.
func (w *Writer) keepImageVolumes(task *messages.Task, status *messages.TaskStatus) *messages.TaskStatus {
	spec := w.live.taskSpec(task)
	// A task that has started without waiting has volumes already, which the status names.
	waits := status.State < taskRunning
	if !spec.GetTemplate().KeepsImageVolumes() || waits && !task.LiveAndWanted() {
		return status
	}
	if problem := imageVolumeProblem(spec, status.ImageVolumes); problem != "" {
		if waits {
			return &messages.TaskStatus{Task: status.Task, State: taskFailed, Reason: problem}
		}
		return status
	}

	changed := false
	for _, wanted := range status.ImageVolumes {
		if !waits && wanted.EngineName == "" {
			continue
		}
		volume := &messages.Volume{
			Namespace: spec.Namespace, Name: messages.AnonymousVolume(spec.Name, wanted.ImagePath),
			Owner: ownerOf(spec, task), ImagePath: path.Clean(wanted.ImagePath),
			EngineName: wanted.EngineName, Used: !waits,
		}
		stored := w.live.storedVolume(volume)
		if stored != nil && stored.ImagePath == "" {
			// It was made for an anonymous mount at the same path, which the spec no longer has.
			stored = proto.CloneOf(stored)
			stored.ImagePath = volume.ImagePath
			volumeTable.Put(w.tx, stored)
			changed = true
		}
		switch {
		case stored == nil && waits && w.live.VolumesUnknown() != "":
			return &messages.TaskStatus{Task: status.Task, State: status.State, Reason: w.live.VolumesUnknown()}
		case stored == nil:
			if dropped := w.live.droppedVolume(task, volume.ImagePath); dropped != nil && waits {
				reason := describe.HiddenData(spec, volume.ImagePath, dropped)
				return &messages.TaskStatus{Task: status.Task, State: taskFailed, Reason: reason}
			}
			w.makeVolume(volume, task, spec)
			changed = true
		case stored.Node != task.Node:
			if waits {
				w.stopTask(task, "its volume "+stored.Name+" is on "+stored.NodeName)
			}
			return status
		}
	}
	if changed && waits {
		// Storing the task has it sent to its node again, now with the volumes.
		taskTable.Put(w.tx, task.ShallowCopy())
	}
	return status
}

// imageVolumeProblem says why a spec's tasks cannot keep their image's volumes, or returns nothing.
func imageVolumeProblem(spec *messages.ServiceSpec, volumes []*messages.Volume) string {
	if len(volumes) > maxImageVolumes {
		return "its image declares too many volumes to keep: set image_volumes: scratch"
	}
	for _, volume := range volumes {
		if !path.IsAbs(volume.GetImagePath()) || volume.EngineName != "" && !messages.IsEngineName(volume.EngineName) {
			return "its image declares a volume that cannot be kept: set image_volumes: scratch"
		}
	}
	if spec.Gang || len(spec.Placement.GetReplaces()) > 0 {
		return "its image declares the volume " + volumes[0].ImagePath +
			", and a slot that must be free to move cannot keep one: mount a path there, or set image_volumes: scratch"
	}
	return ""
}
