package agent

import (
	"path"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// askAgain is the pause between two requests for the volumes of an image.
const askAgain = time.Second

// lacksVolumes reports whether a task's image has a volume that no server has assigned to it.
func (r *record) lacksVolumes() bool {
	return slices.ContainsFunc(r.status.GetImageVolumes(), func(wanted *messages.Volume) bool {
		return !slices.ContainsFunc(r.task.Volumes, func(given *messages.Volume) bool {
			return given.ImagePath == path.Clean(wanted.ImagePath)
		})
	})
}

// askForVolumes repeats the status of a task for as long as it waits for its image's volumes. After a restore
// a server makes none until it has heard from every node, and it does not remember who asked.
func (t *tasks) askForVolumes(c *kit.Context, r *record) {
	waits := func() bool {
		return r.status.GetState() == messages.TaskState_TASK_STATE_STARTING && !r.dismissed && r.lacksVolumes()
	}
	if r.asking.Waiting() || !waits() {
		return
	}
	r.asking = c.After(askAgain, func() {
		if waits() {
			t.outbox = append(t.outbox, r.status)
			t.flush(c)
			t.askForVolumes(c, r)
		}
	})
}
