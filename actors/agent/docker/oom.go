package docker

import (
	"context"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/internal/units"
)

// An engine says only at a container's end whether it lost a process for memory, and can miss that. So the driver
// watches the container's cgroup too, and supervise.sh looks at it from inside.

const (
	// memoryPause is the time between two looks at a cgroup that does not announce its changes.
	memoryPause = time.Second
	// noticeDelay is more than the 10 ms for which the kernel holds back a change that closely follows another.
	noticeDelay = 15 * time.Millisecond
)

// follow finds the cgroup of a container whose first process exists, and watches it. Only the first call counts.
func (t *task) follow(pid int) {
	t.guard.Lock()
	id, known := t.record.Container, t.cgroup != ""
	if !known {
		t.cgroup = cgroupOf(pid, id)
	}
	group := t.cgroup
	t.guard.Unlock()
	if !known && group != "" {
		t.inBackground(func() { t.watchMemory(id, group) })
	}
}

// engineMissesKills reports whether the engine may never say that a process was killed for memory.
func (t *task) engineMissesKills() bool { return t.engine.Podman() && !t.engine.PodmanSince(5, 0) }

// followEarly watches a container from before its start, if it could otherwise lose a process and end unnoticed.
func (t *task) followEarly(id string) {
	// If it cannot be prepared, its start says why.
	if !t.engineMissesKills() || t.snapshot().Limits.Memory == 0 || t.engine.Prepare(t.ctx, id) != nil {
		return
	}
	if found, err := t.engine.Inspect(t.ctx, id); err == nil {
		t.follow(found.State.Pid)
	}
}

// watchMemory kills a container once the kernel has killed any of its processes for memory.
func (t *task) watchMemory(id string, group cgroup) {
	if !awaitMemoryKill(t.ctx, group, t.engineMissesKills()) {
		return
	}
	t.guard.Lock()
	ended, stopping := t.record.Result != nil, t.record.Stop != nil
	if !ended {
		t.record.OutOfMemory = true
		t.saveOrWarn()
	}
	t.guard.Unlock()
	if !ended && !stopping {
		t.signal(t.ctx, id, "KILL")
	}
}

// awaitMemoryKill returns false if the context ends first. The cgroup goes with its last process, perhaps within
// milliseconds of a kill. If eager, it does not leave that to a notice that the kernel may be holding back.
func awaitMemoryKill(ctx context.Context, group cgroup, eager bool) (killed bool) {
	err := awaitChanges(ctx, filepath.Join(string(group), "memory.events"), func() bool {
		killed = group.killedForMemory()
		for end := time.Now().Add(noticeDelay); eager && !killed && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
			killed = group.killedForMemory()
		}
		return !killed
	})
	for err != nil && !killed && pause(ctx, memoryPause) {
		killed = group.killedForMemory()
	}
	return killed
}

func memoryReason(limits engine.Limits) string {
	if limits.Memory == 0 || limits.Memory == allMemory {
		return "killed because its node ran out of memory"
	}
	return "killed for using more than its " + units.Bytes(limits.Memory) + " of memory"
}
