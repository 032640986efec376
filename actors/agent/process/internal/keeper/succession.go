package keeper

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process/internal/cgroup"
	"github.com/troupe/troupe/actors/agent/process/internal/host"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
)

// orphanLimit is how long to wait for killed orphans to die.
const orphanLimit = 5 * time.Second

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
	reason := "the machine was restarted while the task ran"
	if last.owner != nil && last.owner.Boot == boot && !last.closed {
		reason = "the node's keeper was killed while the task ran"
		if left := last.killOrphans(); left > 0 {
			k.log.Warn("some processes of the last keeper's tasks will not die", "count", left)
		}
		if tree, err := cgroup.Find(); err == nil {
			if err := tree.Sweep(groupPrefix(last.owner.Instance)); err != nil {
				k.log.Warn("cannot remove the last keeper's cgroups", "error", err)
			}
		}
	}
	for key, held := range last.held {
		t := &task{key: key, status: held.Status}
		if !t.ended() {
			t.status = lost(key, held.Status.GetStartedAt(), reason)
			k.vacate(key, &habitat{transient: held.SecretFiles})
		}
		k.held[key] = t
	}
	k.state = &stateFile{path: k.dir.State(), owner: &wire.Owner{
		Version: wire.Version, Instance: k.instance, Boot: boot, Session: int64(k.self.Session),
	}}
	k.rewriteState()
	return nil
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
// the keeper's mark, those doomed before, and the descendants of all these. A number alone proves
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
	mark, _ := host.Variable(p.PID, markVariable)
	_, ours := parseMark(l.owner.Instance, mark)
	return ours
}
