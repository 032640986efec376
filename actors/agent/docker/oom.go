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
	// ampleCache is more than a process takes in that time. The kernel frees the cache before it kills.
	ampleCache = 32 << 20
)

// follow watches the cgroup of a container. Only the first that is found counts.
func (t *task) follow(group cgroup) {
	t.guard.Lock()
	id, first := t.record.Container, t.cgroup == "" && group != ""
	if first {
		t.cgroup = group
	}
	t.guard.Unlock()
	if first {
		t.inBackground(func() { t.watchMemory(id, group) })
	}
}

// startWatched starts a container. One with a limit on memory is watched from before its first instruction,
// since it may lose a process and end before the engine has answered.
func (t *task) startWatched(id string) error {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	switch {
	case t.snapshot().Limits.Memory == 0:
	case !t.engine.Podman():
		go func() { t.follow(awaitDockerCgroup(ctx, id)) }()
	case t.engine.Prepare(ctx, id) == nil:
		found, _ := t.engine.Inspect(ctx, id) // Otherwise it is watched once it runs.
		t.follow(cgroupOf(found.State.Pid, id))
	}
	return t.engine.Start(ctx, id)
}

// awaitDockerCgroup looks where Docker makes a container's cgroup v2 by default, until the context ends.
func awaitDockerCgroup(ctx context.Context, id string) cgroup {
	for pause(ctx, 5*time.Millisecond) {
		for _, dir := range []string{"system.slice/docker-" + id + ".scope", "docker/" + id} {
			if group := cgroup(filepath.Join(cgroupRoot, dir)); group.read("memory.events") != nil {
				return group
			}
		}
	}
	return ""
}

// watchMemory kills a container once the kernel has killed any of its processes for memory.
func (t *task) watchMemory(id string, group cgroup) {
	if !awaitMemoryKill(t.ctx, group) {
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
// milliseconds of a kill. So while a kill may be near, it does not wait for a notice that the kernel may hold back.
func awaitMemoryKill(ctx context.Context, group cgroup) (killed bool) {
	err := awaitChanges(ctx, filepath.Join(string(group), "memory.events"), func() bool {
		killed = group.killedForMemory()
		near := group.reclaimable() < ampleCache
		for end := time.Now().Add(noticeDelay); near && !killed && time.Now().Before(end); {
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
