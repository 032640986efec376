package keeper

import (
	"fmt"
	"hash/crc32"
	"os"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const (
	// orphanLimit is how long to wait for killed orphans to die, and dyingLimit for a killed keeper.
	orphanLimit, dyingLimit = 5 * time.Second, time.Second
	// maxFinished bounds the earlier keepers that are remembered.
	maxFinished = 32
)

// legacy is what the last keeper left.
type legacy struct {
	owner  *wire.Owner
	held   map[layout.Key]*wire.Held
	closed bool
}

func legacyOf(records []*wire.Record) legacy {
	l := legacy{held: map[layout.Key]*wire.Held{}}
	for _, record := range records {
		switch kind := record.Kind.(type) {
		case *wire.Record_Owner:
			l.owner = kind.Owner
		case *wire.Record_Held:
			l.held[layout.KeyOf(kind.Held.Status.GetTask())] = kind.Held
		case *wire.Record_Released:
			for _, ref := range kind.Released.Tasks {
				delete(l.held, layout.KeyOf(ref))
			}
		case *wire.Record_Closed:
			l.closed = true
		}
	}
	return l
}

// succeed takes over what the last keeper held. Its file stands until its orphans are dead, in case
// this keeper is killed too.
func (k *keeper) succeed() error {
	records, err := readRecords(k.dir.State())
	if err != nil {
		return fmt.Errorf("cannot read the last keeper's state: %w", err)
	}
	last, boot := legacyOf(records), host.Boot()
	if version := last.owner.GetVersion(); version > wire.Version {
		return fmt.Errorf("%s has format %d, and this program reads up to %d: use a newer one",
			k.dir.State(), version, wire.Version)
	}
	directory := k.directoryID()
	copied := last.owner.GetDirectory() != "" && last.owner.Directory != directory
	reason, allEnded := k.clearUp(last, boot, copied)
	var toClean []*task
	for key, held := range last.held {
		t := &task{key: key, status: held.Status}
		k.held[key] = t
		switch {
		case t.ended():
		case held.Cleanup != nil && allEnded && !copied:
			toClean = append(toClean, t)
			t.inherited, t.ensemble, t.born = held, newEnsemble(), host.Now()
			t.policy, t.limits = policyOf(held.Cleanup.Launch), limitsOf(held.Cleanup.Launch.Limits)
			k.live++
		default:
			t.status = lost(key, held.Status.GetStartedAt(), reason)
			t.status.MayStillRun = !allEnded
			k.vacate(key, &habitat{transient: held.SecretFiles})
		}
	}
	finished := last.owner.GetFinished()
	if allEnded {
		finished = append(finished[max(0, len(finished)-maxFinished):], last.owner.Instance)
	}
	finished = append(finished, k.clearPredecessors(finished)...)
	k.state = &stateFile{path: k.dir.State(), owner: &wire.Owner{
		Version: wire.Version, Instance: k.instance, Boot: boot, Session: int64(k.self.Session),
		Keeper: &wire.Process{Pid: int64(k.self.PID), Start: k.self.Start}, Directory: directory, Finished: finished,
	}}
	k.rewriteState()
	for _, t := range toClean {
		go k.cleanUpAfter(t, t.inherited, reason)
	}
	return nil
}

// directoryID differs between a directory and its copy, on this machine or on another.
func (k *keeper) directoryID() string {
	machine, _ := os.ReadFile("/etc/machine-id") // not every system has one
	return fmt.Sprintf("%x-%d", crc32.ChecksumIEEE(machine), k.lock.Sys().(*syscall.Stat_t).Ino)
}

// clearUp kills what the last keeper left. It says why its tasks are lost, and whether they have surely ended.
func (k *keeper) clearUp(last legacy, boot string, copied bool) (reason string, allEnded bool) {
	const (
		restarted = "the machine was restarted while the task ran"
		elsewhere = "the node's data directory is a copy, and the task belongs to the keeper of the original"
	)
	sameBoot := last.owner.GetBoot() == boot
	switch {
	case last.owner == nil:
		return restarted, false
	case last.closed, !sameBoot && !copied:
		return restarted, true
	case !sameBoot, last.keeperRuns(copied):
		return elsewhere, false
	}
	return "the node's keeper was killed while the task ran", k.killLeftovers(last)
}

// killLeftovers kills the processes of a dead keeper and removes its cgroups. It reports whether they have all ended.
func (k *keeper) killLeftovers(last legacy) bool {
	left := last.killOrphans()
	if left > 0 {
		k.log.Warn("some processes of the last keeper's tasks will not die", "count", left)
	}
	if tree, err := k.cgroups(); err == nil {
		if err := tree.Sweep(groupPrefix(last.owner.Instance)); err != nil {
			k.log.Warn("cannot remove the last keeper's cgroups", "error", err)
		}
	}
	return left == 0
}

// keeperRuns reports whether the keeper that wrote the state is alive, in another directory.
func (l legacy) keeperRuns(copied bool) bool {
	if keeper := l.owner.Keeper; keeper != nil {
		return copied && host.Alive(int(keeper.Pid), keeper.Start)
	}
	// An earlier release wrote down only the session, which its keeper leads. That is older than any of its tasks.
	p, exists := host.Find(int(l.owner.Session))
	if !exists || p.Session != p.PID || p.PID == os.Getpid() {
		return false
	}
	for _, held := range l.held {
		if start := held.Process.GetStart(); start != 0 && start < p.Start {
			return false
		}
	}
	// A keeper that was killed lets go of the directory just before it is gone.
	for deadline := time.Now().Add(dyingLimit); host.Alive(p.PID, p.Start); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return true
		}
	}
	return false
}

// killOrphans kills what is left of the tasks, and returns how many processes it gave up on.
func (l legacy) killOrphans() int {
	doomed := map[int]uint64{}
	deadline := time.Now().Add(orphanLimit)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		alive := 0
		for _, p := range l.orphans(host.All(), doomed) {
			doomed[p.PID] = p.Start
			if syscall.Kill(p.PID, syscall.SIGKILL) == nil && !p.Zombie {
				alive++
			}
		}
		if alive == 0 || time.Now().After(deadline) {
			return alive
		}
		time.Sleep(pause)
	}
}

// orphans picks the processes of the last keeper's tasks: the main ones, their groups, whatever has
// the keeper's tag or mark, those doomed before, and the descendants of all these. A number alone proves
// nothing, since it may have been reused.
func (l legacy) orphans(all []host.Process, doomed map[int]uint64) []host.Process {
	mains := map[int]uint64{}
	for _, held := range l.held {
		if held.Process != nil {
			mains[int(held.Process.Pid)] = held.Process.Start
		}
	}
	children := map[int][]host.Process{}
	for _, p := range all {
		if start, ok := mains[p.PID]; ok && start != p.Start {
			delete(mains, p.PID)
		}
		children[p.Parent] = append(children[p.Parent], p)
	}

	var found []host.Process
	seen := map[int]bool{os.Getpid(): true}
	var add func(p host.Process)
	add = func(p host.Process) {
		if !seen[p.PID] {
			seen[p.PID], found = true, append(found, p)
			for _, child := range children[p.PID] {
				add(child)
			}
		}
	}
	for _, p := range all {
		_, isMain := mains[p.PID]
		_, inGroup := mains[p.Group]
		start, wasDoomed := doomed[p.PID]
		if isMain || inGroup && int64(p.Session) == l.owner.Session || wasDoomed && start == p.Start || l.marks(p) {
			add(p)
		}
	}
	return found
}

func (l legacy) marks(p host.Process) bool {
	if isTagOf(l.owner.Instance, host.Tag(p.PID)) {
		return true
	}
	mark, _ := host.Variable(p.PID, markVariable)
	_, ours := parseMark(l.owner.Instance, mark)
	return ours
}

// IsOutdated reports whether a directory's state is that of a living keeper from before wire.Revision.
func IsOutdated(dir layout.Dir) bool {
	records, _ := readRecords(dir.State()) // a state that cannot be read shows nothing
	last := legacyOf(records)
	if last.owner == nil || last.owner.Keeper != nil || last.closed || last.owner.Boot != host.Boot() {
		return false
	}
	leader, exists := host.Find(int(last.owner.Session))
	return exists && !leader.Zombie
}
