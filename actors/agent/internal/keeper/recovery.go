package keeper

import (
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/internal/backoff"
)

const (
	// leftoverTimeout is how long to wait for a dead keeper's processes to die, once they are killed.
	leftoverTimeout = 5 * time.Second
	// keeperExitTimeout is how long a keeper that was killed may take to disappear.
	keeperExitTimeout = time.Second
	// maxFinished bounds how many earlier keepers are remembered.
	maxFinished = 32
)

// recoverState takes over the tasks that the previous keeper held. It replaces that keeper's state file only after
// killing its processes, in case this keeper is killed too.
func (k *keeper) recoverState() error {
	saved, err := readState(k.dir.State())
	if err != nil {
		return fmt.Errorf("cannot read the last keeper's state: %w", err)
	}
	if version := saved.owner.GetVersion(); version > wire.Version {
		return fmt.Errorf("%s has format %d, and this program reads up to %d: use a newer one",
			k.dir.State(), version, wire.Version)
	}
	directory := k.directoryID()
	copied := saved.owner.GetDirectory() != "" && saved.owner.Directory != directory
	reason, allEnded := k.endPreviousTasks(saved, copied)
	var needPostStop []*task
	for key, held := range saved.held {
		t := &task{key: key, status: held.Status}
		k.held[key] = t
		switch {
		case t.ended():
		case held.Cleanup != nil && allEnded && !copied:
			k.recoverForPostStop(t, held)
			needPostStop = append(needPostStop, t)
		default:
			t.status = lostStatus(key, held.Status.GetStartedAt(), reason)
			t.status.MayStillRun = !allEnded
			k.closeSandbox(&sandbox{key: key, transient: held.SecretFiles})
		}
	}
	finished := saved.owner.GetFinished()
	if allEnded {
		finished = append(finished[max(0, len(finished)-maxFinished):], saved.owner.Instance)
	}
	finished = append(finished, k.updateKeeperList(finished)...)
	k.state = &stateFile{path: k.dir.State(), owner: &wire.Owner{
		Version: wire.Version, Instance: k.instance, Boot: host.BootID(), Session: int64(k.self.Session),
		Keeper: k.identity(), Directory: directory, Finished: finished,
	}}
	k.rewriteState()
	for _, t := range needPostStop {
		go t.lifecycle.runRecovered(t.recovered, reason)
	}
	return nil
}

// directoryID differs between a directory and its copy, on this machine or on another.
func (k *keeper) directoryID() string {
	machine, _ := os.ReadFile("/etc/machine-id") // not every system has one
	return fmt.Sprintf("%x-%d", crc32.ChecksumIEEE(machine), k.lockFile.Sys().(*syscall.Stat_t).Ino)
}

// endPreviousTasks kills the previous keeper's processes, if it is dead and may have left any. It returns why that
// keeper's tasks are lost, and whether they have certainly ended.
func (k *keeper) endPreviousTasks(saved savedState, copied bool) (reason string, allEnded bool) {
	const (
		restarted = "the machine was restarted while the task ran"
		elsewhere = "the node's data directory is a copy, and the task belongs to the keeper of the original"
	)
	sameBoot := saved.owner.GetBoot() == host.BootID()
	switch {
	case saved.owner == nil:
		return restarted, false
	case saved.closed, !sameBoot && !copied:
		return restarted, true
	case !sameBoot, saved.keeperRuns(copied):
		return elsewhere, false
	}
	return "the node's keeper was killed while the task ran", k.killLeftovers(saved)
}

// keeperRuns reports whether the keeper that wrote the state is alive, in another directory.
func (s savedState) keeperRuns(copied bool) bool {
	if s.owner.Keeper != nil {
		return copied && s.owner.Keeper.Alive()
	}
	// An outdated keeper recorded only its session. It leads that session, and is older than any of its tasks.
	p, exists := host.Find(int(s.owner.Session))
	if !exists || p.Session != p.PID || p.PID == os.Getpid() {
		return false
	}
	for _, held := range s.held {
		if start := held.Process.GetStart(); start != 0 && start < p.Start {
			return false
		}
	}
	// A keeper that was killed releases the directory's lock just before it is gone.
	for deadline := time.Now().Add(keeperExitTimeout); host.Alive(p.PID, p.Start); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
	}
	return false
}

// killLeftovers kills the processes of a dead keeper and removes its cgroups. It reports whether they have all ended.
// It is called without the lock.
func (k *keeper) killLeftovers(saved savedState) bool {
	survivors := saved.killProcesses()
	if survivors > 0 {
		k.log.Warn("some processes of the last keeper's tasks will not die", "count", survivors)
	}
	if tree, err := k.cgroups(); err == nil {
		if err := tree.RemoveGroups(cgroupPrefix(saved.owner.Instance)); err != nil {
			k.log.Warn("cannot remove the last keeper's cgroups", "error", err)
		}
	}
	return survivors == 0
}

// killProcesses kills what is left of the keeper's tasks, and returns how many processes it gave up on.
func (s savedState) killProcesses() int {
	killed := map[int]uint64{}
	deadline := time.Now().Add(leftoverTimeout)
	poll := backoff.Policy{First: time.Millisecond, Cap: 100 * time.Millisecond}
	for round := 0; ; round++ {
		alive := 0
		for _, p := range s.leftovers(host.All(), killed) {
			killed[p.PID] = p.Start
			if err := syscall.Kill(p.PID, syscall.SIGKILL); err == nil && !p.Zombie {
				alive++
			}
		}
		if alive == 0 || time.Now().After(deadline) {
			return alive
		}
		time.Sleep(poll.Exact(round))
	}
}

// leftovers picks the processes of the keeper's tasks: the main ones, their process groups, whatever has the keeper's
// tag or marker, those killed in an earlier round, and the descendants of all these. A PID alone proves nothing, since
// it may have been reused. The keeper must have run in this boot, or start times prove nothing either.
func (s savedState) leftovers(all []host.Process, killed map[int]uint64) []host.Process {
	mains := map[int]uint64{}
	for _, held := range s.held {
		if held.Process != nil {
			mains[int(held.Process.Pid)] = held.Process.Start
		}
	}
	sessionReused := false
	for _, p := range all {
		if start, ok := mains[p.PID]; ok && start != p.Start {
			delete(mains, p.PID)
		}
		if int64(p.PID) == s.owner.Session && s.owner.Keeper != nil && p.Start > s.owner.Keeper.Start {
			sessionReused = true
		}
	}
	others := slices.DeleteFunc(all, func(p host.Process) bool { return p.PID == os.Getpid() })
	return host.WithDescendants(others, func(p host.Process) bool {
		_, isMain := mains[p.PID]
		_, inGroup := mains[p.Group]
		inSession := int64(p.Session) == s.owner.Session && !sessionReused
		start, wasKilled := killed[p.PID]
		return isMain || inGroup && inSession || wasKilled && start == p.Start || isMarkedBy(s.owner.Instance, p.PID)
	})
}

// isMarkedBy reports whether a process has a tag or a marker of the named keeper.
func isMarkedBy(instance string, pid int) bool {
	if isTagOf(instance, host.Tag(pid)) {
		return true
	}
	value, _ := host.Getenv(pid, markerVariable)
	_, marked := parseMarker(instance, value)
	return marked
}

// IsOutdated reports whether a directory's state is that of a running keeper from before wire.Revision.
func IsOutdated(dir layout.Dir) bool {
	saved, _ := readState(dir.State()) // a state that cannot be read shows nothing
	if saved.owner == nil || saved.owner.Keeper != nil || saved.closed || saved.owner.Boot != host.BootID() {
		return false
	}
	leader, exists := host.Find(int(saved.owner.Session))
	return exists && !leader.Zombie
}
