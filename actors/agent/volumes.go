package agent

import (
	"path"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// volumeRequestInterval is the pause between two requests for the volumes of an image.
const volumeRequestInterval = time.Second

// awaitsImageVolumes reports whether a task's image has a volume that no server has assigned to it.
func (r *record) awaitsImageVolumes() bool {
	return slices.ContainsFunc(r.status.GetImageVolumes(), func(wanted *messages.Volume) bool {
		return !slices.ContainsFunc(r.task.Volumes, func(given *messages.Volume) bool {
			return given.ImagePath == path.Clean(wanted.ImagePath)
		})
	})
}

// markVolumesUsed journals that a task has run with its volumes. A server that learns of them from the journal
// then knows that they have data.
func (t *tasks) markVolumesUsed(r *record) {
	ran := registry.HasRun(r.status.State, r.status.ExitCode)
	if !ran || !slices.ContainsFunc(r.task.Volumes, func(volume *messages.Volume) bool { return !volume.Used }) {
		return
	}
	r.task = r.task.ShallowCopy()
	r.task.Volumes = slices.Clone(r.task.Volumes)
	for i, volume := range r.task.Volumes {
		r.task.Volumes[i] = proto.CloneOf(volume)
		r.task.Volumes[i].Used = true
	}
	if r.phase == journaled {
		t.writes.updated = append(t.writes.updated, r)
	}
}

// requestVolumes repeats the status of a task for as long as it waits for its image's volumes. After a restore
// a server makes none until it has heard from every node, and it does not remember who asked.
func (t *tasks) requestVolumes(c *kit.Context, r *record) {
	waits := func() bool { return r.status.GetState() == stateStarting && !r.unassigned && r.awaitsImageVolumes() }
	if r.volumeRequest.Waiting() || !waits() {
		return
	}
	r.volumeRequest = c.After(volumeRequestInterval, func() {
		if waits() {
			t.unreported = append(t.unreported, r.status)
			t.flush(c)
			t.requestVolumes(c, r)
		}
	})
}
