package registry

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// A version or an ID is an epoch above epochBits, and a count below. The count may run over into the
// next epoch: epochs are seconds, and no cluster issues a million of anything in each. A restore begins
// as far into its epoch as the clock is into its second, so that holds for any fraction of one too.
const epochBits = 20

// blindJump is how many epochs a restore skips if the clock is behind the backup, and so is no guide.
const blindJump = 1 << 12

// leastLease is assumed of a cluster whose backup shows none longer: the default node timeout.
const leastLease = 15 * time.Second

var firstEpoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// BeginEpoch makes a registry that was loaded from a backup, of the given version, fit to start a cluster
// again. It returns the snapshot to store.
//
// The cluster went on after the backup, and its agents remember that. So every sequence jumps to an
// epoch that is taken from the time, which is above whatever was issued since, even by an earlier
// restore of the same backup.
func (w *Writer) BeginEpoch(version uint64, now time.Time) *Snapshot {
	w.now, w.draft = now.UnixNano(), nil
	meta := w.editMeta()
	highest := max(version, meta.LastService, meta.LastTask, meta.LastProvider, meta.LastEvent)
	age := max(now.Sub(firstEpoch), 0)
	base := uint64(age/time.Second)<<epochBits + uint64(age%time.Second<<epochBits/time.Second)
	if base <= highest {
		base = (highest>>epochBits + blindJump) << epochBits
	}
	lastEvent := meta.LastEvent
	meta.Writer, meta.LastService, meta.LastTask, meta.LastProvider, meta.LastEvent = "", base, base, base, base

	lease := int64(leastLease)
	for room := range w.live.AllNodeResources() {
		lease = max(lease, room.Provider.GetNode().Lease)
	}
	meta.OldLeasesEnd = w.now + lease

	meta.Restoring = true
	for _, room := range slices.Collect(w.live.AllNodeResources()) {
		node := proto.CloneOf(room.Provider)
		// One that is still awaited from an earlier restore may have volumes from before this backup too.
		if record := node.GetNode(); !record.VolumesUnlisted {
			record.VolumesUnlisted, record.VolumesKnownUntil = true, lastEvent
			w.providers.put(node)
		}
	}

	for _, server := range slices.Collect(w.live.servers.values()) {
		w.servers.delete(server)
	}
	// A task that had not started by the backup may have since, and must not start again.
	for _, task := range slices.Collect(w.live.tasks.values()) {
		switch task.State {
		case taskNew:
			w.tasks.delete(task)
		case taskAssigned:
			next := task.Edit()
			next.State = messages.TaskState_TASK_STATE_STARTING
			w.tasks.put(next)
		}
	}
	w.event("cluster.restored", "", "cluster", "from a backup of version %d", version)
	_, snapshot := w.EndBatch(base)
	return snapshot
}
