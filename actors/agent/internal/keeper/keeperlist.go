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
// to them. So a list outside the directory names each keeper that may still have processes. A new keeper kills the
// processes of the listed keepers that are dead. One that is alive is stopping its tasks, and tasks with volumes wait
// until it has exited.

// earlierKeeperPoll is how often to look whether an earlier keeper has exited.
const earlierKeeperPoll = 50 * time.Millisecond

// updateKeeperList deals with the listed keepers that are not among those finished, and puts this one on the list.
// It returns the instances whose processes it has killed.
func (k *keeper) updateKeeperList(finished []string) (ended []string) {
	path := os.Getenv(wire.ListVariable)
	if path == "" {
		return nil
	}
	records, err := readRecords(path)
	if err != nil {
		k.log.Warn("cannot read the list of earlier keepers", "error", err)
	}
	// Within one boot, the device and the inode tell a directory from its copies.
	var dir syscall.Stat_t
	_ = syscall.Stat(filepath.Dir(path), &dir) // a directory that is missing has no list
	self := &wire.Owner{
		Instance: k.instance, Boot: host.BootID(),
		Directory: fmt.Sprintf("%d-%d", dir.Dev, dir.Ino), Keeper: k.identity(),
	}
	list := appendRecord(nil, &wire.Record{Kind: &wire.Record_Owner{Owner: self}})
	for _, record := range records {
		owner := record.GetOwner()
		// The list in a copied directory names the keepers of the original.
		if owner.GetBoot() != self.Boot || owner.GetDirectory() != self.Directory {
			continue
		}
		if slices.Contains(finished, owner.Instance) {
			continue
		}
		if owner.Keeper.Alive() {
			k.earlierKeepers = append(k.earlierKeepers, owner)
		} else if ok := k.killLeftovers(savedState{owner: owner}); ok {
			ended = append(ended, owner.Instance)
			continue
		}
		list = appendRecord(list, record)
	}
	file, err := replaceFile(path, list)
	if err != nil {
		k.log.Warn("cannot write the list of keepers", "error", err)
		return ended
	}
	file.Close()
	return ended
}

// awaitEarlierKeepers queues the tasks that wait for their volumes, once those keepers and their processes are gone.
func (k *keeper) awaitEarlierKeepers() {
	for _, owner := range k.earlierKeepers {
		k.log.Info("tasks with volumes wait until an earlier keeper has stopped its own", "pid", owner.Keeper.Pid)
		for owner.Keeper.Alive() {
			time.Sleep(earlierKeeperPoll)
		}
		k.killLeftovers(savedState{owner: owner})
	}
	k.locked(func() {
		k.queue = append(k.queue, k.awaitingVolumes...)
		k.earlierKeepers, k.awaitingVolumes = nil, nil
		k.queued.Broadcast()
	})
}

// mustAwaitVolumes reports whether a task of an earlier keeper could still be using a volume of this launch.
func (k *keeper) mustAwaitVolumes(launch *wire.Launch) bool {
	hasData := func(mount *wire.Mount) bool { return len(mount.Source) > 0 }
	return len(k.earlierKeepers) > 0 && slices.ContainsFunc(launch.Mounts, hasData)
}
