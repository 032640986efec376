package audit

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// The checkers here go by the processes that really run, and not by the registry. So they alone still hold
// once the registry has been put back to a backup.

// data is the audit's account of where users' data is.
type data struct {
	// copies has the place of each volume that a process has run with, until a user gives it up.
	copies map[volume]location
	// givenUp holds the tasks that had a volume which has since been forgotten.
	givenUp map[uint64]bool
	running []*Process
	// restoredAt is zero unless a backup has been restored. The tasks of the old cluster have IDs up to lastOldTask.
	restoredAt  time.Duration
	lastOldTask uint64
}

// location is a directory on a machine.
type location struct{ machine, directory string }

// Process is a task's process, with all that it was given.
type Process struct {
	Machine string
	Spec    *messages.ServiceSpec
	Task    *messages.Task
}

func (p *Process) String() string {
	return fmt.Sprintf("task %d (%s slot %d) on %s", p.Task.Id, p.Spec.Name, p.Task.Slot, p.Machine)
}

func (p *Process) volume() volume { return volumeOf(p.Spec, p.Task.Slot, p.Task.Item) }

func (p *Process) sameSlot(other *Process) bool {
	return p.Spec.Name == other.Spec.Name && p.Task.Item == other.Task.Item &&
		(p.Task.Item != "" || p.Task.Slot == other.Task.Slot)
}

// Running is called as each process starts. It returns the function to call when the process has ended.
func (a *Audit) Running(p *Process) (ended func()) {
	if hasVolume(p.Spec.Template) {
		a.checkData(p)
	}
	if a.data.restoredAt != 0 && p.Task.Id > a.data.lastOldTask {
		a.checkAfterRestore(p)
	}
	a.data.running = append(a.data.running, p)
	return func() {
		a.data.running = slices.DeleteFunc(a.data.running, func(other *Process) bool { return other == p })
	}
}

// checkData checks that a slot starts on the data that it last had, and that no other process of the slot is writing to
// it.
func (a *Audit) checkData(p *Process) {
	v := p.volume()
	at := slices.IndexFunc(p.Task.Volumes, func(given *messages.Volume) bool { return given.Name == v.name })
	if at < 0 {
		a.Fail(Data, "%v starts without its volume %v", p, v)
		return
	}
	here := location{p.Machine, p.Task.Volumes[at].EngineName}
	shared := namedMount(p.Spec.Template).GetShared()
	for _, other := range a.data.running {
		if !shared && other.Machine == p.Machine && other.sameSlot(p) && hasVolume(other.Spec.Template) &&
			other.volume() == v {
			a.Fail(Data, "%v starts on volume %v, to which %v still writes", p, v, other)
		}
	}
	if a.data.givenUp[p.Task.Id] {
		return
	}
	last, exists := a.data.copies[v]
	switch {
	case !exists:
		a.data.copies[v] = here
	case last != here:
		a.Fail(Data, "%v starts on %v, and the data of volume %v is at %v", p, here, v, last)
	case a.data.restoredAt != 0:
		a.Seen["starts on data after a restore"]++
	default:
		a.Seen["starts on data"]++
	}
}

// checkAfterRestore compares a task of the restored cluster with every process, whichever cluster started it.
func (a *Audit) checkAfterRestore(p *Process) {
	a.Seen["runs after a restore"]++
	for _, other := range a.data.running {
		if p.sameSlot(other) && p.Spec.Template.Leased && other.Spec.Template.Leased {
			a.Fail(Restores, "a slot with a lease runs twice: %v, and %v", p, other)
		}
		// A node that is cut off, or was removed, may run on with a value that is given out again.
		if a.machine(other.Machine).troubledFor(a.data.restoredAt, a.Now()) > 0 {
			continue
		}
		for _, grant := range p.Task.Grants {
			same := func(theirs *messages.Grant) bool {
				return theirs.Pool == grant.Pool && theirs.Value == grant.Value
			}
			if slices.ContainsFunc(other.Task.Grants, same) {
				a.Fail(Restores, "%v and %v both have %s of pool %s", p, other, grant.Value, grant.Pool)
			}
		}
	}
}

// Restored notes that the servers have been put back to a backup. The audit's mirror of the registry ends here.
func (a *Audit) Restored() {
	a.data.restoredAt = a.Now()
	for id := range a.tasks {
		a.data.lastOldTask = max(a.data.lastOldTask, id)
	}
}

// GaveUp notes that a user has removed a node, and so given up the data on it.
func (a *Audit) GaveUp(machine string) {
	for v, at := range a.data.copies {
		if at.machine == machine {
			delete(a.data.copies, v)
		}
	}
}

// Removed reports whether the registry had removed a node when it was last mirrored.
func (a *Audit) Removed(machine string) bool {
	return slices.ContainsFunc(a.nodes, func(n *node) bool { return n.name == machine && (n.gone || n.record.Removed) })
}

// applies reports whether a checker still has the information that it needs. Most do not after a restore.
func (a *Audit) applies(check Check) bool {
	return a.data.restoredAt == 0 ||
		slices.Contains([]Check{Data, Restores, Convergence, Replies, Bounds, ProductError}, check)
}
