package keeper

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

// The state file is lost when the keeper's directory is deleted, but the volumes are not, nor the processes that write
// to them. So a list outside the directory names each keeper that may still have processes. A new keeper kills those
// of the keepers that are dead. One that is alive is stopping its tasks, and tasks with volumes wait for it.

// predecessorCheck is how often to look whether an earlier keeper has exited.
const predecessorCheck = 50 * time.Millisecond

type predecessors struct {
	// alive are the earlier keepers that are still stopping their tasks.
	alive []*wire.Owner
	// waiting are the tasks to start when those are gone.
	waiting []*task
}

// clearPredecessors deals with the listed keepers that are not among those finished, and puts this one on the list.
// It returns the instances whose processes have now ended.
func (k *keeper) clearPredecessors(finished []string) (ended []string) {
	path := os.Getenv(wire.ListVariable)
	if path == "" {
		return nil
	}
	records, err := readRecords(path)
	if err != nil {
		k.log.Warn("cannot read the list of earlier keepers", "error", err)
	}
	self := &wire.Owner{
		Instance: k.instance, Boot: host.Boot(), Directory: identityOf(filepath.Dir(path)),
		Keeper: &wire.Process{Pid: int64(k.self.PID), Start: k.self.Start},
	}
	list := appendRecord(nil, &wire.Record{Kind: &wire.Record_Owner{Owner: self}})
	for _, record := range records {
		owner := record.GetOwner()
		// The list of a copied directory names the keepers of the original.
		if owner.GetBoot() != self.Boot || owner.GetDirectory() != self.Directory {
			continue
		}
		switch {
		case slices.Contains(finished, owner.Instance):
		case keeperAlive(owner):
			k.predecessors.alive = append(k.predecessors.alive, owner)
			list = appendRecord(list, record)
		case k.killLeftovers(legacy{owner: owner}):
			ended = append(ended, owner.Instance)
		default:
			list = appendRecord(list, record)
		}
	}
	file, err := replaceFile(path, list)
	if err != nil {
		k.log.Warn("cannot write the list of keepers", "error", err)
		return ended
	}
	file.Close()
	return ended
}

// identityOf tells a directory from its copies, for the length of a boot.
func identityOf(dir string) string {
	var info syscall.Stat_t
	_ = syscall.Stat(dir, &info) // a directory that is missing has no list
	return fmt.Sprintf("%d-%d", info.Dev, info.Ino)
}

func keeperAlive(owner *wire.Owner) bool {
	return host.Alive(int(owner.Keeper.GetPid()), owner.Keeper.GetStart())
}

// awaitPredecessors starts the tasks that wait, once the earlier keepers and their processes are gone.
func (k *keeper) awaitPredecessors() {
	for _, owner := range k.predecessors.alive {
		k.log.Info("tasks with volumes wait until an earlier keeper has stopped its own", "pid", owner.Keeper.Pid)
		for keeperAlive(owner) {
			time.Sleep(predecessorCheck)
		}
		k.killLeftovers(legacy{owner: owner})
	}
	k.locked(func() {
		k.queue = append(k.queue, k.predecessors.waiting...)
		k.predecessors = predecessors{}
		k.queued.Broadcast()
	})
}

// mustWait reports whether a task of an earlier keeper could still be using a volume of this launch.
func (p *predecessors) mustWait(launch *wire.Launch) bool {
	hasData := func(mount *wire.Mount) bool { return len(mount.Source) > 0 }
	return len(p.alive) > 0 && slices.ContainsFunc(launch.Mounts, hasData)
}
