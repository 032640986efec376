package registry

import (
	"iter"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// A version or an ID is an epoch above epochBits, and a count below. The count may run over into the
// next epoch: epochs are seconds, and no cluster issues a million of anything in each. A restore begins
// as far into its epoch as the clock is into its second, so that holds for any fraction of one too.
const epochBits = 20

// epochsWithoutClock is how many epochs a restore skips if the clock is behind the backup, and so is no guide.
const epochsWithoutClock = 1 << 12

// minLease is assumed of a cluster whose backup shows none longer: the default node timeout.
const minLease = 15 * time.Second

var firstEpoch = time.Date(2026, time.January, 1, 0, 0, 0, 0, time.UTC)

// firstIDAt returns a number that is above every ID that was issued before a time.
func firstIDAt(now time.Time) uint64 {
	age := max(now.Sub(firstEpoch), 0)
	return uint64(age/time.Second)<<epochBits + uint64(age%time.Second<<epochBits/time.Second)
}

// BeginEpoch makes a registry that was loaded from a backup, of the given version, fit to start a cluster
// again. It returns the snapshot to store.
//
// The cluster went on after the backup, and its agents remember that. So every sequence jumps to an
// epoch that is taken from the time, which is above whatever was issued since, even by an earlier
// restore of the same backup.
func (w *Writer) BeginEpoch(version uint64, now time.Time) *Snapshot {
	w.now = now.UnixNano()
	w.meta = nil
	meta := w.editMeta()
	highest := max(version, meta.LastService, meta.LastTask, meta.LastProvider, meta.LastEvent)
	base := firstIDAt(now)
	if base <= highest {
		base = (highest>>epochBits + epochsWithoutClock) << epochBits
	}
	lastEvent := meta.LastEvent
	meta.Writer = ""
	meta.SkippedServices = append(meta.SkippedServices, &plumbing.IDRange{First: meta.LastService + 1, Last: base})
	meta.LastResult = serialFloor + base
	meta.LastService, meta.LastTask, meta.LastProvider, meta.LastEvent = base, base, base, base

	lease := int64(minLease)
	for _, node := range slices.Collect(w.live.AllNodeResources()) {
		lease = max(lease, node.Provider.GetNode().Lease)
		// One that is still awaited from an earlier restore may have volumes from before this backup too.
		if !node.Provider.GetNode().VolumesUnlisted {
			w.updateNode(node.Provider, func(n *plumbing.Node) {
				n.VolumesUnlisted, n.VolumesKnownUntil = true, lastEvent
			})
		}
	}
	meta.OldLeasesEnd = w.now + lease
	meta.Restoring = true

	serverTable.DeleteAll(w.tx, serverTable.Values(w.live.db))
	// A task that had not started by the backup may have since, and must not start again.
	for _, task := range slices.Collect(taskTable.Values(w.live.db)) {
		switch task.State {
		case taskNew:
			taskTable.Delete(w.tx, task)
		case taskAssigned:
			next := task.ShallowCopy()
			next.State = taskStarting
			taskTable.Put(w.tx, next)
		}
	}
	w.event("cluster.restored", "", "cluster", "from a backup of version %d", version)
	_, snapshot := w.EndBatch(base)
	return snapshot
}

// A backup knows nothing of the volumes that were made after it, or of the tasks that took over values of
// pools. The nodes do: each agent journals the volumes of its tasks, and lists them after a restore. Until
// then, work that needs a volume or a pool waits.

// journalVolumes keeps a task's volumes in an agent's journal, where they outlast the task.
func (w *Writer) journalVolumes(task *messages.Task) {
	for _, volume := range task.GetVolumes() {
		if old := w.live.storedVolume(volume); old == nil || isLater(volume, old) {
			volumeTable.Put(w.tx, volume)
		}
	}
}

// isLater reports whether a record of a volume says something new: that it has been made again, or used.
func isLater(volume, old *messages.Volume) bool {
	return old.Serial < volume.Serial || old.Serial == volume.Serial && volume.Used && !proto.Equal(old, volume)
}

// JournaledVolumes visits the volumes that an agent's journal knows of. Some may come twice.
func (s *Snapshot) JournaledVolumes() iter.Seq[*messages.Volume] {
	volumes := slices.Collect(volumeTable.Values(s.db))
	// A journal of format 1 has them only in its entries.
	for entry := range s.JournalEntries() {
		volumes = append(volumes, entry.Task.Volumes...)
	}
	return slices.Values(volumes)
}

// HasJournaledVolumes reports whether JournaledVolumes would visit any.
func (s *Snapshot) HasJournaledVolumes() bool { return len(slices.Collect(s.JournaledVolumes())) > 0 }

// adoptVolumes accepts a node's list only while that is awaited. Otherwise a forgotten volume would come back.
func (w *Writer) adoptVolumes(list *plumbing.AdoptVolumes) {
	node := w.live.Provider(list.GetNode())
	if !node.GetNode().GetVolumesUnlisted() {
		return
	}
	var moved []name
	for _, volume := range list.Volumes {
		if validate.Volume(volume) == nil && w.adoptVolume(volume, node) {
			moved = append(moved, name{volume.Namespace, volume.Name})
		}
	}
	for _, volume := range slices.Compact(moved) {
		w.touchServicesMounting(volume.scope, volume.text)
	}
	if list.Last {
		w.updateNode(node, func(n *plumbing.Node) { n.VolumesUnlisted = false })
	}
}

// adoptVolume reports whether the slot has changed copies. Of two, the one that was made later is the slot's:
// the other was given up with `volume forget`. So was one that is older than the backup, and not in it.
func (w *Writer) adoptVolume(listed *messages.Volume, node *plumbing.Provider) bool {
	old := w.live.storedVolume(listed)
	volume := proto.CloneOf(listed)
	volume.Node, volume.NodeName = node.Id, node.Name
	switch {
	case old == nil:
		if listed.Serial != 0 && listed.Serial <= node.GetNode().VolumesKnownUntil {
			return false
		}
	case old.Node == node.Id && old.EngineName == listed.EngineName && old.Driver == listed.Driver:
		// The slot may have been away and come back. Then the copy that it had meanwhile must not pass for the later.
		if isLater(volume, old) {
			volumeTable.Put(w.tx, volume)
		}
		return false
	case old.Serial >= listed.Serial:
		if old.Node != node.Id {
			w.eventOf(old, "volume.duplicate", "slot %.80s has it on %s, and an older copy stays on %s as %s",
				old.Owner, old.NodeName, node.Name, listed.EngineName)
		}
		return false
	}
	if old != nil {
		for _, task := range w.live.usersOf(old) {
			w.stopTask(task, "its volume "+volume.Name+" has moved to "+node.Name)
		}
	}
	volumeTable.Put(w.tx, volume)
	w.eventOf(volume, "volume.found", "slot %.80s has it on %s", volume.Owner, node.Name)
	return true
}

func (w *Writer) endRestore() {
	if w.live.Meta().GetRestoring() {
		w.editMeta().Restoring = false
		w.event("cluster.settled", "", "cluster", "the nodes have had time to return since the restore")
	}
}

// VolumesUnknown says why a volume that the registry lacks may exist all the same, or is empty. It is the reason
// of a task that waits on that account.
func (s *Snapshot) VolumesUnknown() string {
	if s.Meta().GetRestoring() {
		return "the cluster was restored, and its nodes have yet to return and stop the tasks that the backup " +
			"does not know"
	}
	for node := range s.AllNodeResources() {
		if record := node.Provider.GetNode(); record.VolumesUnlisted && !record.Removed {
			return "its volume may be on " + node.Provider.Name + ", which has not been heard since the restore: " +
				"bring that back, or give its data up with `troupe node rm " + node.Provider.Name + "`"
		}
	}
	return ""
}

// HeldByRestore reports, for each of a service's tasks, whether it must wait on account of a restore. The list may
// be nil if none must.
func (v *ServiceView) HeldByRestore(tasks []*messages.Task) (held []bool) {
	template := v.Spec.Template
	if v.snapshot.Meta().GetRestoring() {
		// Even a volume that the backup has may have been given up since, and made again on another node.
		if len(template.Claims) > 0 || v.hasVolumes() {
			return slices.Repeat([]bool{true}, len(tasks))
		}
		return nil
	}
	if !template.HasVolumes() || v.Spec.IsGlobal() || v.snapshot.VolumesUnknown() == "" {
		return nil
	}
	for _, task := range tasks {
		held = append(held, v.snapshot.lacksVolume(v.taskOfSlot(task.Slot), v.Spec))
	}
	return held
}
